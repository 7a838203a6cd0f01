"""`Model`, as a user calls it, against plain transformers on tiny random-weight models."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from numpy.testing import assert_allclose

from lockin_utils import Block, Edit, LockinError, Model

from .. import plain, tiny
from .test_engine import IMAGES, some_edits

TOP, BOTTOM = (f"Save was in the {place}. Where is Open?" for place in ("top", "bottom"))
PROMPTS = [TOP, BOTTOM, "Where is Save?"]
every_family = pytest.mark.parametrize("family", tiny.FAMILIES)
with_and_without_an_image = pytest.mark.parametrize("image", [IMAGES[0], None], ids=["image", "text"])


class Both:
    """One model, behind `Model` and by itself."""

    def __init__(self, family="qwen3_vl", **settings):
        if family not in transformers.CONFIG_MAPPING:
            pytest.skip(f"transformers {transformers.__version__} has no {family}")
        self.plain, self.processor = tiny.build(family, attn_implementation="eager"), tiny.StandInProcessor(family)
        self.model = Model(self.plain, self.processor, **settings)

    def inputs(self, images, prompt, answer=""):
        images = [image for image in (images if isinstance(images, list) else [images]) if image]
        if isinstance(prompt, str):
            prompt = [{"role": "user", "content": [*({"type": "image"} for _ in images), text(prompt)]}]
        rendered = f"{self.processor.apply_chat_template(prompt, tokenize=False)} {answer}"
        if not images:
            return self.processor.tokenizer([rendered], return_tensors="pt", return_token_type_ids=False)
        return self.processor([rendered], [images], return_tensors="pt")


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture(scope="module")
def both():
    return Both()


@with_and_without_an_image
@every_family
def test_logits_and_states_are_those_of_a_plain_forward_with_and_without_edits(family, image):
    both, edits = Both(family), some_edits()
    result = both.model.run(image, PROMPTS, layers=[1, -1], prefill="It is")
    assert (result.logits.shape, result.states.shape, result.layers) == ((3, 300), (3, 2, 64), [1, 3])
    for row, prompt in enumerate(PROMPTS):
        logits, states = plain.forward(both.plain, both.inputs(image, prompt, "It is"))
        assert_allclose(result.logits[row], logits[0], atol=1e-4)
        assert_allclose(result.states[row], states[0, [1, 3]], atol=1e-4)
    edited = both.model.run(image, TOP, edits=edits)
    for row, edit in enumerate(edits):
        logits, states = plain.forward(both.plain, both.inputs(image, TOP), plain.applying(edit))
        assert_allclose(edited.logits[row], logits[0], atol=1e-4)
        assert_allclose(edited.states[row], states[0], atol=1e-4)


@every_family
def test_a_conversation_may_have_its_images_anywhere_and_end_with_the_start_of_the_answer(family):
    both = Both(family)
    turns = [
        {"role": "system", "content": [text("Click")]},
        {"role": "user", "content": [text("Save"), {"type": "image", "image": IMAGES[1]}, {"type": "image"}]},
        {"role": "assistant", "content": [text("top")]},
        {"role": "user", "content": [text("Where is Open?")]},
    ]
    found = both.model.run(IMAGES[0], [*turns, {"role": "assistant", "content": "It is"}]).logits
    assert_allclose(found, plain.forward(both.plain, both.inputs(IMAGES[::-1], turns, "It is"))[0], atol=1e-4)


@with_and_without_an_image
@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3", "qwen3_5"])
def test_patches_blocks_attention_and_writes_equal_plain_hooks(family, image):
    both = Both(family)
    model, inputs = both.model, both.inputs(image, TOP)
    tokens = model.tokens(image, TOP)
    place, end = tokens.index("top"), len(tokens)
    assert end == inputs["input_ids"].shape[1]
    _, states, writes = plain.forward_with(both.plain, inputs)
    _, others, _ = plain.forward_with(both.plain, both.inputs(image, BOTTOM))

    def patch(layer, own):
        if layer == 1:
            own[place] = others[1][place]

    patched = plain.forward_with(both.plain, inputs, patch)[0]
    spellings = [
        Edit([1], span=span) for span in ("top", place, range(place, place + 1), slice(place - end, place + 1))
    ]
    assert_allclose(model.run(image, TOP, edits=spellings, toward=BOTTOM).logits, [patched] * 4, atol=1e-4)
    pairs = [(list(range(end - 3, end)), [place])]
    blocked = plain.forward_with(both.plain, inputs, blocked=lambda layer: pairs if layer == 1 else [])[0]
    block = Block([1], readers=slice(-3, None), source="top")
    assert_allclose(model.run(image, TOP, edits=block).logits[0], blocked, atol=1e-4)
    assert min(np.abs(own - model.run(image, TOP).logits[0]).max() for own in (patched, blocked)) > 1e-3

    [at_the_place] = model.states(image, TOP, "the top", layers=[2])
    assert_allclose(at_the_place[0], states[2][place - 1 : place + 1], atol=1e-4)
    assert_allclose(model.writes(image, TOP, [(3, 1)])[0, 0], writes[3][1, -1], atol=1e-4)
    seen = []
    with both.plain.get_decoder().layers[1].self_attn.register_forward_hook(lambda *call: seen.append(call[2][1])):
        plain.forward(both.plain, inputs)
    as_it_is, under_the_block = model.attention(image, TOP, [(1, 2)], edits=[None, block])
    assert_allclose(as_it_is[0], seen[0][0, 2, -1], atol=1e-5)
    assert under_the_block[0, place] == 0 < as_it_is[0, place]


def test_an_image_can_be_patched_from_another(both):
    other = IMAGES[0].rotate(180)
    whole = Edit(range(4), span=slice(None))
    patched = both.model.run(IMAGES[0], TOP, edits=[whole, Edit([3], span="image"), None], toward_image=other).logits
    assert_allclose(patched[0], both.model.run(other, TOP).logits[0], atol=1e-4)
    assert_allclose(patched[1], patched[2], atol=1e-4)  # nothing reads the last layer's output there
    assert np.abs(patched[0] - patched[2]).max() > 1e-3


@with_and_without_an_image
@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3"])
def test_scores_and_replies_are_those_of_plain_transformers(family, image):
    both, answers = Both(family), ["top", "top left", "bottom right A"]
    scores = both.model.score(image, PROMPTS[:2], answers, prefill="It is ")
    for column, answer in enumerate(answers):
        inputs, count = both.inputs(image, BOTTOM, f"It is {answer}"), len(answer.split())
        log_probs, _ = plain.forward_over(both.plain, inputs, count + 1, lambda _layer, states: states)
        expected = log_probs[range(count), inputs["input_ids"][0, -count:]].sum()
        assert scores[1, column] == pytest.approx(expected, abs=1e-4)

    edit = replace(some_edits()[2], strength=100)
    replies = both.model.generate(image, TOP, max_new_tokens=5, edits=[None, edit])
    inputs = both.inputs(image, TOP)
    written = Both(family).plain.generate(**inputs, max_new_tokens=5, do_sample=False)[
        0, inputs["input_ids"].shape[1] :
    ]
    assert replies[0] == both.model.tokenizer.decode(written) != replies[1]


def test_the_lens_reads_a_last_state_as_the_model_does(both):
    result = both.model.run(IMAGES[0], TOP)
    top = both.model.lens(result.states[0, -1], top=3)
    assert top.ids == np.argsort(-result.logits[0])[:3].tolist()
    assert_allclose(top.logits, result.logits[0, top.ids], atol=1e-4)


def test_a_model_by_its_folder_takes_images_of_any_kind_and_stores_nothing(tmp_path, monkeypatch):
    tiny.save_llava(tmp_path / "model")
    IMAGES[0].save(tmp_path / "screen.png")
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.rglob("*"))
    model = Model(tmp_path / "model", dtype=torch.float32, device="cpu", token_budget=1)
    images = ["screen.png", tmp_path / "screen.png", np.array(IMAGES[0]), IMAGES[0].convert("RGBA"), IMAGES[1]]
    logits = model.run(images, pd.Series([TOP] * 5)).logits
    assert_allclose(logits[1:4], [logits[0]] * 3, atol=1e-5)
    assert np.abs(logits[4] - logits[0]).max() > 1e-3
    assert set(tmp_path.rglob("*")) == before
    assert (model.depth, model.width, model.heads[-1]) == (4, 64, (3, 3))


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda model: model.run(IMAGES, PROMPTS), "2 for `image`, 3 for `prompts`"),
        (lambda model: model.run(None, []), "0 for `prompts`"),
        (lambda model: model.run("absent.png", TOP), "absent.png.*cannot be read"),
        (lambda model: model.run(TOP, IMAGES[0]), "A prompt is a text"),
        (lambda model: model.run(None, [{"role": "user", "content": [{"type": "image"}]}]), "a place for an image"),
        (lambda model: model.run(None, TOP, layers=[4]), "layers are 0 to 3"),
        (lambda model: model.run(None, TOP, edits=Edit([1], span="top")), "needs the prompts `toward`"),
        (lambda model: model.run(None, TOP, edits=Edit([1], reference=0, span="left")), "is not in the prompt"),
        (lambda model: model.states(None, "top or top", "top"), "stands 2 times"),
        (lambda model: model.states(None, TOP, 99), "and so not 99"),
        (lambda model: model.states(None, TOP, "image"), "has no image"),
        (lambda model: model.run(None, TOP, edits=Edit([1], span=slice(None)), toward="Save"), "more tokens in one"),
        (lambda model: model.attention(None, TOP, [(1, 9)]), "heads of layer 1 are 0 to 3"),
        (lambda model: model.score(None, TOP, [""]), "none of them empty"),
        (lambda _: Model("a/b", dtype="int3"), "dtype"),
        (lambda _: Model(3), "a name, a folder or a transformers model"),
    ],
)
def test_a_slip_is_named(both, call, said):
    with pytest.raises(LockinError, match=said):
        call(both.model)
