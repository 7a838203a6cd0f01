"""The fast path against the plain forward, on tiny random-weight models."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from PIL import Image

from lockin_utils import Edit, LockinError
from lockin_utils.model.engine import Engine
from lockin_utils.model.prompting import Prompter, Query
from lockin_utils.model.self_check import self_check
from lockin_utils.params import ModelParams, parse_params
from lockin_utils.stimuli.design import ask
from lockin_utils.stimuli.scenes import draw_scene
from lockin_utils.study.keys import query_of

from .. import plain, tiny

IMAGES = [Image.open(io.BytesIO(draw_scene(level, [0]).current)).convert("RGB") for level in ("easy", "medium")]
NOTES = [
    "",
    "Earlier, Save was at the top.",
    "Earlier, Save was at the bottom. That is certain, so rely on it.",
    "Open",
]
QUERIES = [Query(f"{note}\nWhere is Save?", "Save is at the", ("top", "bottom")) for note in NOTES]


def make_engine(family="qwen3_vl", budget=4096, **settings):
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {family}")
    params = ModelParams(name=family, token_budget=budget)
    return Engine(tiny.build(family, **settings), Prompter(tiny.StandInProcessor(family), params), params)


def some_edits():
    rng = np.random.default_rng(0)
    basis, vectors = np.linalg.qr(rng.normal(size=(3, 64, 5)))[0].swapaxes(1, 2), rng.normal(size=(3, 64))
    live = Edit((1, 2, 3), basis=basis, reference=vectors, strength=0.7)
    return [Edit(), Edit((2, 0), vectors[:2]), Edit((3,), vectors[:1]), live, replace(live, complement=True)]


def assert_equals_plain(engine):
    screens = [engine.see(image) for image in IMAGES]  # the model has now seen another image than the first
    for image, screen in zip(IMAGES, screens, strict=True):
        cases = engine.read(screen, QUERIES)
        for case in cases:
            logits, states = plain.forward(engine.model, engine.prompter.inputs(image, case.prompt))
            assert_allclose(case.reading.logits, logits[0, case.options], atol=1e-4)
            assert_allclose(case.reading.vectors, states[0], atol=1e-4, rtol=1e-4)
            assert_allclose(case.reading.mass, torch.tensor(logits[0]).softmax(0)[case.options].sum(), rtol=1e-3)
        case, edits = cases[1], some_edits()
        for batch in (edits, edits[2:]):  # the second starts at a later layer
            for edit, reading in zip(batch, engine.replay(case, batch), strict=True):
                logits, _ = plain.forward(
                    engine.model, engine.prompter.inputs(image, case.prompt), plain.applying(edit)
                )
                assert_allclose(reading.logits, logits[0, case.options], atol=1e-4)
    first, second = (engine.read(screen, QUERIES[:1])[0].reading.logits for screen in screens)
    assert np.abs(first - second).max() > 1e-3, "the image must matter, or the comparison above shows little"


@pytest.mark.parametrize("budget", [1, 4096])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_states_logits_and_edits_equal_the_plain_forward(family, budget):
    engine = make_engine(family, budget)
    assert self_check(engine, IMAGES[0], QUERIES) < 1e-4
    assert_equals_plain(engine)


def test_eager_attention_reads_the_packed_mask():
    assert_equals_plain(make_engine(attn_implementation="eager"))


def test_no_strength_changes_nothing_and_the_whole_last_state_gives_the_reference():
    engine = make_engine()
    reference, noted = engine.read(engine.see(IMAGES[0]), QUERIES[::2])
    whole = Edit((3,), vector=(noted.reading.vectors - reference.reading.vectors)[3:])
    replaced, *idle = engine.replay(noted, [whole, *(replace(edit, strength=0) for edit in some_edits())])
    assert np.abs(reference.reading.logits - noted.reading.logits).max() > 0.01
    assert_allclose(replaced.logits, reference.reading.logits, atol=1e-5)
    assert_allclose([reading.logits for reading in idle], [noted.reading.logits] * len(idle), atol=1e-5)


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3"])
def test_the_answer_axis_alone_decides_the_sign_of_the_margin(family):
    engine = make_engine(family)
    [case] = engine.read(engine.see(IMAGES[0]), QUERIES[:1])
    axis = engine.head.answer_axes(case.options)
    along = axis * (axis @ case.reading.vectors[3]) / (axis**2).sum()
    [reading] = engine.replay(case, [Edit((3,), along)])
    assert abs(np.ptp(reading.logits)) < 1e-5 < abs(np.ptp(case.reading.logits))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_self_check_passes_a_sound_fast_path_and_stops_a_wrong_one(monkeypatch, family, dtype):
    engine = make_engine(family, dtype=dtype)
    see, read = engine.see, engine.read
    self_check(engine, IMAGES[0], QUERIES)

    def shifted(image):
        screen = see(image)
        return replace(screen, position=screen.position + 3)

    def stretched(screen, queries):
        primed = read(screen, queries)
        primed[0].reading.vectors[0] *= 1.1
        return primed

    for name, sabotage, said in (("see", shifted, "positions"), ("read", stretched, "states")):
        with monkeypatch.context() as patch, pytest.raises(LockinError, match=f"differs from a plain forward.*{said}"):
            patch.setattr(engine, name, sabotage)
            self_check(engine, IMAGES[0], QUERIES)


def test_half_precision_passes_the_self_check_with_fp32_logits():
    engine = make_engine(dtype=torch.bfloat16)
    self_check(engine, IMAGES[0], QUERIES)
    logits = torch.tensor(engine.read(engine.see(IMAGES[0]), QUERIES)[0].reading.logits)
    assert not torch.equal(logits, logits.bfloat16().float())


def test_running_out_of_memory_halves_the_batch_and_leaves_no_hook():
    engine, room = make_engine("gemma3"), [1]
    expected = [case.reading.logits for case in engine.read(engine.see(IMAGES[0]), QUERIES)]

    def small_device(_module, args):
        if len(args[0]) > room[0]:
            raise torch.OutOfMemoryError("CUDA out of memory")

    engine.layers[2].mlp.register_forward_pre_hook(small_device)
    screen = engine.see(IMAGES[0])
    assert_allclose([case.reading.logits for case in engine.read(screen, QUERIES)], expected, atol=1e-5)
    assert engine.budget < 100
    room[0] = 0
    with pytest.raises(LockinError, match="ran out of memory"):
        engine.read(screen, QUERIES)
    assert not any(layer._forward_hooks for layer in engine.layers)
    assert not any("forward" in vars(module) for module in engine.model.modules())
    assert len(engine.layers[2].mlp._forward_pre_hooks) == 1


def test_a_users_text_never_becomes_a_command():
    prompter = make_engine().prompter
    prompt = prompter.render(Query('Where is "<|image_pad|> {x} <s>"?', "<|vision_end|> is at the", ()))
    assert not {2, tiny.IMAGE, tiny.END} & set(prompter.suffix(prompt))
    assert '"<|image_pad|> {x} <s>"' in prompt.replace("\u200b", "")


@pytest.mark.parametrize("options", [("top", "bottom left"), ("top", "zzz"), ("top", "top")])
def test_an_option_must_be_one_distinct_token(options):
    with pytest.raises(LockinError, match=r"prompts\.options: .* not one distinct token"):
        make_engine().prompter.option_ids(Query("Where?", "at the", options))


def test_an_open_think_block_is_refused_unless_the_template_can_close_it():
    processor, params = tiny.StandInProcessor("qwen3_vl"), ModelParams(name="thinker")
    processor.chat_template += "<think>"
    with pytest.raises(LockinError, match="<think>"):
        Prompter(processor, params).render(QUERIES[0])
    processor.chat_template += "{% if enable_thinking is false %}</think>{% endif %}"
    assert "</think>" in Prompter(processor, params).render(QUERIES[0])


@pytest.mark.parametrize("edit", [Edit((4,), np.ones((1, 64))), Edit((1,), np.ones(64)), Edit((1,))])
def test_a_misshapen_edit_is_refused(edit):
    with pytest.raises(LockinError, match=r"[Aa]n edit"):
        edit.check(4, 64)


def test_a_borrowed_model_is_left_as_it_was_found():
    model = tiny.build("qwen3_vl").train()
    model.model.visual.eval().requires_grad_(False)
    model.model.rope_deltas = deltas = torch.tensor([[5]])

    def state():
        modules = [(module.training, len(module._forward_hooks), set(vars(module))) for module in model.modules()]
        return modules, [weight.requires_grad for weight in model.parameters()]

    before, params = state(), ModelParams(name="own")
    engine = Engine(model, Prompter(tiny.StandInProcessor("qwen3_vl"), params), params)
    assert self_check(engine, IMAGES[0], QUERIES) < 1e-4
    engine.head.answer_axes([1, 2])
    assert state() == before
    assert model.model.rope_deltas is deltas


@pytest.mark.parametrize("wrap", [lambda values: values.bfloat16(), torch.nn.Parameter, torch.Tensor.tolist])
def test_an_edit_takes_tensors_and_lists(wrap):
    engine = make_engine()
    primed = engine.read(engine.see(IMAGES[0]), QUERIES)[0]
    arrays = some_edits()[3]
    given = replace(arrays, **{name: wrap(torch.tensor(getattr(arrays, name))) for name in ("basis", "reference")})
    expected, found = engine.replay(primed, [arrays, given])
    assert_allclose(found.logits, expected.logits, atol=0.02)


def test_a_templates_marker_is_a_command_and_the_same_in_a_label_is_not():
    prompts = {"prefill": "{Control} is <|vision_end|>", "question": "Say <|video_pad|> for {control}."}
    params = parse_params({"model": {"name": "glm"}, "prompts": prompts}, "")
    query = query_of(ask(params, "vertical", "<|vision_end|>") | {"note": "<|video_pad|>", "image": ""})
    prompter = make_engine().prompter
    ids = prompter.suffix(prompter.render(query))
    assert (ids.count(tiny.END), ids.count(tiny.VIDEO), ids[-1]) == (1, 1, tiny.END)


@pytest.mark.parametrize(
    ("prefill", "follows"),
    [
        *((prefill, "B") for prefill in ("It is (", "It is <|vision_end|>", 'It is "', "It is **", "答案是")),
        *((prefill, " B") for prefill in ("It is", "Answer:", 'Of "Save"', "It (Save)")),
    ],
)
def test_an_option_gets_a_space_only_where_one_belongs(monkeypatch, prefill, follows):
    prompter, seen = make_engine().prompter, []

    def encode(text):
        seen.append(text)
        return [9] * len(seen)

    monkeypatch.setattr(prompter, "_encode", encode)
    prompter.option_ids(Query("Where?", prefill, ("B",), commands=(prefill,)))
    assert seen[-1].endswith(prefill + follows)


def test_a_prompt_that_is_too_long_is_not_blamed_on_the_image():
    engine = make_engine()
    with pytest.raises(LockinError, match="Shorten its note or its label"):
        engine.read(engine.see(IMAGES[0]), [Query("Save " * 20_000, "at the", ("top", "bottom"))])
