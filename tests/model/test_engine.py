"""The fast path against the plain forward, on tiny random-weight models."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from PIL import Image

from lockin_measure.jobs.keys import query_of
from lockin_measure.model import tree
from lockin_measure.model.engine import Engine
from lockin_measure.model.forward import Pass
from lockin_measure.model.prompt_runs import read
from lockin_measure.model.prompts import Prompter, Query
from lockin_measure.model.self_check import self_check
from lockin_measure.params import ModelParams, parse_params
from lockin_measure.stimuli.prompts import ask
from lockin_measure.stimuli.scenes import draw_scene
from lockin_utils import Edit, LockinError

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


def prompt_runs_on(engine, queries=QUERIES, image=IMAGES[0]):
    return engine.prompt_runs(queries, {"": image, "old": IMAGES[1]})


def after_edits(prompt_run, edits):
    entry = min(
        (edit.first_layer_to_rerun for edit in edits if edit.layers), default=len(prompt_run._tree.decoder.layers)
    )
    return read([prompt_run.edited((edit,), entry=entry) for edit in edits])


def assert_equals_plain(engine):
    by_image = [
        prompt_runs_on(engine, image=image) for image in IMAGES
    ]  # the model has now seen another than the first
    for image, prompt_runs in zip(IMAGES, by_image, strict=True):
        for prompt_run, reading in zip(prompt_runs, read(prompt_runs), strict=True):
            logits, states = plain.forward(engine.model, engine.prompter.inputs(image, prompt_run.prompt.text))
            options = prompt_run.prompt.axis_tokens
            assert_allclose(reading.logits, logits[0, options], atol=1e-4)
            assert_allclose(reading.vectors, states[0], atol=1e-4, rtol=1e-4)
            assert_allclose(reading.mass, torch.tensor(logits[0]).softmax(0)[options].sum(), rtol=1e-3)
        inputs, edits = engine.prompter.inputs(image, prompt_runs[1].prompt.text), some_edits()
        for batch in (edits, edits[2:]):  # the second starts at a later layer
            for edit, reading in zip(batch, after_edits(prompt_runs[1], batch), strict=True):
                logits, _ = plain.forward(engine.model, inputs, plain.applying(edit))
                assert_allclose(reading.logits, logits[0, options], atol=1e-4)
    first, second = (prompt_runs[0].reading.logits for prompt_runs in by_image)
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
    reference, noted = prompt_runs_on(engine, QUERIES[::2])
    whole = Edit((3,), vector=(noted.reading.vectors - reference.reading.vectors)[3:])
    replaced, *idle = after_edits(noted, [whole, *(replace(edit, strength=0) for edit in some_edits())])
    assert np.abs(reference.reading.logits - noted.reading.logits).max() > 0.01
    assert_allclose(replaced.logits, reference.reading.logits, atol=1e-5)
    assert_allclose([reading.logits for reading in idle], [noted.reading.logits] * len(idle), atol=1e-5)


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3"])
def test_the_answer_axis_alone_decides_the_sign_of_the_margin(family):
    engine = make_engine(family)
    [case] = prompt_runs_on(engine, QUERIES[:1])
    axis = engine.head.answer_axes(case.prompt.axis_tokens)
    along = axis * (axis @ case.reading.vectors[3]) / (axis**2).sum()
    [reading] = after_edits(case, [Edit((3,), along)])
    assert abs(np.ptp(reading.logits)) < 1e-5 < abs(np.ptp(case.reading.logits))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_self_check_passes_a_sound_fast_path_and_stops_a_wrong_one(monkeypatch, family, dtype):
    engine = make_engine(family, dtype=dtype)
    self_check(engine, IMAGES[0], QUERIES)
    position, finish = tree.next_position, Pass.finish

    def stretched(forward, head):
        finish(forward, head)
        for output in {id(node): node.output for node in forward.nodes if node.output and not node.original}.values():
            output.vectors[0] *= 1.1

    sabotages = {
        "positions": (tree, "next_position", lambda *given: position(*given) + 3),
        "states": (Pass, "finish", stretched),
    }
    for said, sabotage in sabotages.items():
        with monkeypatch.context() as patch, pytest.raises(LockinError, match=f"differs from a plain forward.*{said}"):
            patch.setattr(*sabotage)
            self_check(engine, IMAGES[0], QUERIES)


def test_half_precision_passes_the_self_check_with_fp32_logits():
    engine = make_engine(dtype=torch.bfloat16)
    self_check(engine, IMAGES[0], QUERIES)
    logits = torch.tensor(prompt_runs_on(engine)[0].reading.logits)
    assert not torch.equal(logits, logits.bfloat16().float())


def test_running_out_of_memory_is_said_and_leaves_no_hook():
    engine = make_engine("gemma3")
    layers = engine.decoder.layers

    def small_device(_module, _args):
        raise torch.OutOfMemoryError("CUDA out of memory")

    layers[2].mlp.register_forward_pre_hook(small_device)
    with pytest.raises(LockinError, match="ran out of memory"):
        read(prompt_runs_on(engine))
    assert not any(layer._forward_hooks for layer in layers)
    assert not any("forward" in vars(module) for module in engine.model.modules())
    assert len(layers[2].mlp._forward_pre_hooks) == 1


def test_a_users_text_never_becomes_a_command():
    prompter = make_engine().prompter
    prompt = prompter.render(Query('Where is "<|image_pad|> {x} <s>"?', "<|vision_end|> is at the", ()))
    assert not {2, tiny.IMAGE, tiny.END} & set(prompter.suffix(prompt))
    assert '"<|image_pad|> {x} <s>"' in prompt.replace("\u200b", "")


@pytest.mark.parametrize("options", [("top", "zzz"), ("top", "top")])
def test_an_option_must_have_tokens_of_its_own(options):
    with pytest.raises(LockinError, match="has no tokens of its own"):
        make_engine().prompter.encode(Query("Where?", "at the", options))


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
    prompt_run = prompt_runs_on(engine)[0]
    arrays = some_edits()[3]
    given = replace(arrays, **{name: wrap(torch.tensor(getattr(arrays, name))) for name in ("basis", "reference")})
    expected, found = after_edits(prompt_run, [arrays, given])
    assert_allclose(found.logits, expected.logits, atol=0.02)


def test_a_templates_marker_is_a_command_and_the_same_in_a_label_is_not():
    prompts = {"prefill": "{Control} is <|vision_end|>", "question": "Say <|video_pad|> for {control}."}
    params = parse_params({"model": {"name": "glm"}, "prompts": prompts}, "")
    query = query_of(ask(params, {"target": "<|vision_end|>"}) | {"note": "<|video_pad|>", "image": ""})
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

    encode = prompter._encode
    monkeypatch.setattr(prompter, "_encode", lambda text: seen.append(text) or [*encode(text[:-1]), ord(text[-1])])
    prompter.encode(Query("Where?", prefill, ("B",), commands=(prefill,)))
    assert [text for text in seen if text.endswith("B")][-1].endswith(prefill + follows)


def test_a_prompt_that_is_too_long_is_not_blamed_on_the_image():
    engine = make_engine()
    with pytest.raises(LockinError, match="Shorten its text"):
        prompt_runs_on(engine, [Query("Save " * 20_000, "at the", ("top", "bottom"))])
