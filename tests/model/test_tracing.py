"""Spans, edits at a span or head, and blocks, against plain hooks on tiny random-weight models."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from lockin_measure.chat import CURRENT, Message
from lockin_measure.jobs.evaluator import Evaluate
from lockin_measure.model.prompt_runs import read
from lockin_measure.model.prompts import Query
from lockin_measure.model.self_check import check_tracing
from lockin_measure.stimuli import spans
from lockin_utils import Block, Edit, LockinError
from lockin_utils.study.tracing import DescribeSpans, traced_prompt_runs

from .. import plain, tiny
from .test_answers import CLICKS, plain_inputs
from .test_engine import IMAGES, make_engine, prompt_runs_on

RNG = np.random.default_rng(0)
BASIS = np.linalg.qr(RNG.normal(size=(2, 64, 20)))[0].swapaxes(1, 2)
VECTORS = RNG.normal(size=(2, 64))
LATER = ("question", "answer")
# Layers 1 and 3 have attention in every family.
INTERVENTIONS = [
    *([Edit([layer], span=span)] for span in ("image", "note", "place", "question", "answer") for layer in (0, 2, 3)),
    [Edit([0, 2], VECTORS, span="image")],
    [Edit([1, 2], RNG.normal(size=(2, 3, 64)), span="place", strength=0.5)],
    [Edit([1, 2], basis=BASIS, span=LATER, strength=0.7)],
    [Edit([0, 1], basis=BASIS, reference=VECTORS, complement=True, span="note")],
    [Edit([1], reference=0)],
    [Edit([1, 3], span=LATER, head=2)],
    [Edit([1], reference=0, span="question", head=0), Edit([1, 3], basis=BASIS, head=3)],
    [Block([1], LATER, "note")],
    [Block([1, 3], ("note", *LATER), "image")],
    [Block([1], ("image", "note"), "note"), Edit([2], span="place")],
]


def noted(place):
    marks = (("note", "Earlier, Save was "), ("place", f"in the {place}"), ("note", ". That is certain."))
    text = "".join(piece for _, piece in marks) + "\nWhere is Save?"
    return Query(text, "Save is in the", ("top", "bottom")), (*marks, ("question", "Where is Save?"))


def after_a_step(reply):
    """The history stands before the screenshot, so the screenshot's states depend on it."""
    chat = (Message("user", ("Click Save",)), Message("assistant", (reply,)), Message("user", (CURRENT, "Click Save")))
    answers = (CLICKS[0], CLICKS[0]._replace(text="(35,12)"))
    query = Query("", "", (), system="Click", chat=chat, answers=answers, longest_reply=5)
    return query, (("note", "Click Save"), ("place", reply), ("question", "Click Save"))


def traced(engine, *sides, image=IMAGES[0]):
    prompt_runs = prompt_runs_on(engine, [spans.traced(query, pieces) for query, pieces in sides], image)
    for prompt_run in prompt_runs:
        spans.name_spans(prompt_run, prompt_run.prompt.query)
    return prompt_runs


def logits_under(prompt_run, interventions, toward=None):
    """With the unedited run's first."""
    [rows] = traced_prompt_runs(list(map(tuple, interventions)), prompt_run, toward)
    read(list(filter(None, rows)))
    return Evaluate(traced_prompt_runs).record(rows, [prompt_run])["logits"]


def plain_logits(engine, inputs, spans, parts, other_states, other_writes):
    """The formula of `Edit`, and the mask of `Block`, on a whole forward."""

    def tokens(span):
        return [-1] if span is None else sorted({int(token) for name in span for token in spans[name]})

    def edit(part, layer, states, others):
        slot, at = part.layers.index(layer), tokens(part.span)
        if part.vector is not None:
            states[at] -= part.strength * torch.tensor(part.vector[slot]).float()
            return
        if part.reference is None:
            moved = states[at] - others[at]
        else:
            moved = states[at] - (torch.tensor(part.reference[slot]).float() if part.reference.ndim else 0)
        if part.basis is not None:
            inside = moved @ torch.tensor(part.basis[slot].T @ part.basis[slot]).float()
            moved = moved - inside if part.complement else inside
        states[at] -= part.strength * moved

    edits = [part for part in parts if isinstance(part, Edit)]

    def on_states(layer, states):
        for part in edits:
            if layer in part.layers and part.head is None:
                edit(part, layer, states, other_states[layer])

    def on_heads(layer, writes):
        for part in edits:
            if layer in part.layers and part.head is not None:
                edit(part, layer, writes[part.head], other_writes[layer][part.head])

    def blocked(layer):
        blocks = [part for part in parts if isinstance(part, Block) and layer in part.layers]
        return [(tokens(block.readers), tokens(block.source)) for block in blocks]

    return plain.forward_with(engine.model, inputs, on_states, on_heads, blocked)[0]


@pytest.mark.parametrize("is_click", [False, True], ids=["note", "history"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_intervention_and_state_equals_plain_hooks(family, is_click):
    engine = make_engine(family, budget=4096 if is_click else 70, attn_implementation="eager")
    sides = [after_a_step("1 2 3"), after_a_step("7 8 9")] if is_click else [noted("top"), noted("bottom")]
    (query, _), (other_query, _) = sides
    fed = engine.prompter.tokenizer.encode("(35,", add_special_tokens=False) if is_click else ()
    own, other = traced(engine, *sides)
    found = logits_under(own, INTERVENTIONS, other)

    inputs = plain_inputs(engine, query, fed)
    _, *others = plain.forward_with(engine.model, plain_inputs(engine, other_query, fed))
    expected = [plain_logits(engine, inputs, own.spans, parts, *others) for parts in ([], *INTERVENTIONS)]
    assert own.prefix.ids + own.prompt.ids == inputs["input_ids"][0].tolist()
    assert_allclose(found, np.array(expected)[:, own.prompt.axis_tokens], atol=1e-4)
    assert (np.abs(found[-10:] - found[0]).max(axis=1) > 5e-4).all(), "or that tolerance shows little"

    _, states, writes = plain.forward_with(engine.model, inputs)
    assert_allclose(own.states([2], "place")[0], states[2][own.spans["place"]], atol=1e-4)
    assert_allclose(own.states([3], None, 1)[0], writes[3][1, -1:], atol=1e-4)


@pytest.mark.parametrize("family", ["qwen3_vl", "llava_next"])
def test_the_spans_hold_their_own_words(family):
    engine = make_engine(family)
    for (query, marks), words in (
        (noted("top"), ["Earlier , Save was in the top . That is certain .", "in the top", "Where is Save ?"]),
        (after_a_step("1 2"), ["Click Save assistant : 1 2", "1 2", "user : … Click Save"]),
    ):
        image, *texts, answer = DescribeSpans().record([], traced(engine, (query, marks)))["spans"]
        assert image["tokens"] == engine.prompter.inputs(IMAGES[0], "<|image_pad|>")["input_ids"].shape[1] + 2
        assert [span["text"] for span in texts] == words
        assert answer["text"] == ("assistant : ( 3 5 ," if query.answers else "assistant : Save is in the")


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3"])
def test_nothing_of_a_source_gets_past_a_block_of_all_the_other_spans(family):
    engine, layers = make_engine(family), range(4)

    def logits(image, reply, *block):
        return logits_under(*traced(engine, after_a_step(reply), image=image), [[Block(layers, *block)]])

    by_note = [logits(IMAGES[0], reply, ("image", *LATER), "note") for reply in ("1 2", "8 9")]
    by_image = [logits(image, "1 2", ("note", *LATER), "image") for image in (IMAGES[0], IMAGES[0].rotate(180))]
    for one, other in (by_note, by_image):
        unblocked, blocked = np.abs(one - other).max(axis=1)
        assert blocked < 1e-5 < 1e-3 < unblocked


def test_a_replay_begins_at_the_first_layer_and_token_that_change():
    engine = make_engine()
    own, other = traced(engine, noted("top"), noted("bottom"))
    read([own, other])
    calls = []
    for index, layer in enumerate(engine.decoder.layers):
        layer.self_attn.register_forward_hook(
            lambda _m, _a, output, index=index: calls.append((index, output[0].shape[1]))
        )
    logits_under(own, [[Edit([1], span="note")], [Edit([2], span="note")], [Edit([0], span="image")]], other)
    changed = len(own.leading_nodes) + 1 - own.spans["place"][-1]  # “in the” is the same in both runs
    assert calls == [(2, changed), (3, changed), (3, changed)]


def test_a_patch_of_another_length_is_left_out_and_a_later_span_is_not():
    own, other = traced(make_engine(), noted("top"), noted("bottom left"))
    _, uneven, even = logits_under(own, [[Edit([0], span="place")], [Edit([3], span="answer")]], other)
    assert np.isnan(uneven).all()
    assert_allclose(even, other.reading.logits, atol=1e-5)


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3"])
def test_a_patch_of_the_answer_gives_the_other_run_on_options_of_several_tokens(family):
    options = ("top left", "bottom", "top right", "left", "right", "A", "B", "C", "D Save Open")
    own, other = traced(
        make_engine(family), *((replace(q, options=options), m) for q, m in map(noted, ["top", "left"]))
    )
    unedited, patched = logits_under(own, [[Edit([3], span="answer")]], other)
    assert_allclose(patched, other.reading.logits, atol=1e-4)
    assert np.abs(patched - unedited).min() > 1e-3


@pytest.mark.parametrize(
    ("family", "part", "said"),
    [
        ("qwen3_5", Block([0], "answer", "note"), "Layer 0 is recurrent.*Use 1, 3"),
        ("qwen3_5", Edit([2], reference=0, head=0), "Layer 2 is recurrent"),
        ("qwen3_vl", Edit([2], reference=0, head=4), "0 to 3, not 4"),
        ("qwen3_vl", Edit([2], np.ones((1, 2, 64)), span="place"), "for 2 tokens, and its span has 3"),
    ],
)
def test_what_cannot_be_done_is_said(family, part, said):
    engine = make_engine(family)
    with pytest.raises(LockinError, match=said):
        logits_under(*traced(engine, noted("top")), [[part]])
    assert engine.decoder.module.config._attn_implementation == "sdpa"


def test_a_model_whose_replay_would_be_wrong_is_refused():
    engine = make_engine()
    check_tracing(engine, *traced(engine, noted("top")))
    engine.decoder.layers[2].mlp.register_forward_hook(lambda _m, _a, output: output + output.shape[1])
    with pytest.raises(LockinError, match="run again from its middle"):
        check_tracing(engine, *traced(engine, noted("top")))
