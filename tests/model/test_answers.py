"""Conversations and whole answers against plain `generate` and the plain forward, on tiny random-weight models."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from lockin_kit.clicks import Written
from lockin_measure.chat import CURRENT, Message, Shot, shots
from lockin_measure.model.prompt_runs import generate, read
from lockin_measure.model.prompts import Query
from lockin_measure.model.self_check import self_check
from lockin_utils import Edit, LockinError
from lockin_utils.analysis import geometry
from lockin_utils.study.arms import Arm, Pair, prompt_runs_of

from .. import plain, tiny
from .test_engine import IMAGES, after_edits, make_engine, prompt_runs_on

OLDER = {"old": IMAGES[1]}
CLICKS = (Written("(35,72)", 1, 4), Written("(7,100)", 1, 3))
LONGEST = 5
LAYERS = (1, 3)
BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(2, 64, 24)))[0].swapaxes(1, 2)


def asking(*chat):
    return Query("", "", (), system="Click", chat=chat, answers=CLICKS, longest_reply=LONGEST)


def after_a_step(reply, *shown, target="Save"):
    earlier = Message("user", (*shown, "Click Save")), Message("assistant", (reply,))
    return asking(*earlier, Message("user", (CURRENT, f"Click {target}")))


BEFORE = [after_a_step("(7,100)", Shot("old"), target=target) for target in ("Save", "Open top")]
AFTER = [asking(Message("user", (CURRENT, "Step 1", Shot("old"), text))) for text in ("(7,100) Save", "Save")]


def plain_inputs(engine, query, answer=()):
    images = [OLDER.get(shot.path, IMAGES[0]) for shot in shots(query.messages)]
    inputs = engine.prompter.inputs(images, engine.prompter.render(query))
    fillers = {"input_ids": answer, "attention_mask": [1] * len(answer)}
    for name in inputs.keys() & {"input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids"}:
        more = torch.tensor([fillers.get(name, [0] * len(answer))], dtype=torch.long)
        inputs[name] = torch.cat([inputs[name], more], dim=1)
    return inputs


def plain_run(engine, query, answer, change=lambda layer, states: states):
    """Log-probabilities [tokens, vocabulary] and states [depth, tokens, d], from the last prompt token on."""
    return plain.forward_over(engine.model, plain_inputs(engine, query, answer), len(answer) + 1, change)


def score_of(log_probs, answer):
    return log_probs[np.arange(len(answer)), answer].sum()


@pytest.mark.parametrize("queries", [BEFORE, AFTER], ids=["before", "after"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_replies_scores_and_states_equal_the_plain_ones_with_two_images(family, queries):
    engine = make_engine(family, budget=20 if queries is AFTER else 4096)
    assert self_check(engine, IMAGES[0], queries) < 1e-4
    asked = prompt_runs_on(engine, queries)
    replies = generate(asked)
    for query, each, reply in zip(queries, asked, replies, strict=True):
        inputs = plain_inputs(engine, query)
        written = engine.model.generate(**inputs, max_new_tokens=LONGEST, do_sample=False)[
            0, inputs["input_ids"].shape[1] :
        ]
        assert list(reply) == [token for token in written.tolist() if token not in engine.head.stops]
        assert each.reading.reply == engine.prompter.tokenizer.decode(reply)
        runs = [plain_run(engine, query, answer) for answer in each.prompt.answers]
        scores = [score_of(log_probs, answer) for (log_probs, _), answer in zip(runs, each.prompt.answers, strict=True)]
        assert_allclose(each.reading.logits, scores, atol=1e-3)
        assert_allclose(each.reading.vectors, runs[0][1][:, [1, 4]].mean(axis=1), atol=1e-4, rtol=1e-4)


def plain_arm(engine, arm, stale, reference, answer):
    """The arm's formula, on every token at once."""
    toward, unedited = (plain_run(engine, query, answer)[1] for query in (reference, stale))

    def change(layer, states):
        if layer not in LAYERS:
            return states
        basis = torch.tensor(BASIS[LAYERS.index(layer)]).float()
        moved = (states if arm.mode == "live" else torch.tensor(unedited[layer])) - torch.tensor(toward[layer])
        return states - arm.strength * moved @ basis.T @ basis

    return plain_run(engine, stale, answer, change)[0]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_an_arm_edits_every_token_against_the_reference_fed_the_same_answer(family):
    engine = make_engine(family)
    stale, reference = BEFORE[0], after_a_step("(99,11)")
    edited, toward = prompt_runs_on(engine, [stale, reference])
    subspaces = SimpleNamespace(basis=lambda *_: BASIS)
    answer_basis = geometry.fit(engine.head.answer_axes(edited.prompt.axis_tokens)[:, None], 9)

    def pair_at(answer):
        states = [
            lambda layers, prompt_run=prompt_run: prompt_run.at(answer).vectors[list(layers)]
            for prompt_run in (edited, toward)
        ]
        return Pair(subspaces, 0, *states, answer_basis, 3, [0], 2)

    arms = [Arm("prior_directions", mode, 24, 0.8, LAYERS) for mode in ("live", "recorded")]
    others = [Arm("whole_state", "live", 0, 1.0, (3,)), Arm("random", "live", 24, 0.8, LAYERS)]
    *results, [whole], random = map(read, prompt_runs_of([*arms, *others], pair_at, edited, [toward]))

    for arm, [reading] in zip(arms, results, strict=True):
        scores = [
            score_of(plain_arm(engine, arm, stale, reference, answer), answer) for answer in edited.prompt.answers
        ]
        assert_allclose(reading.logits, scores, atol=1e-3)
        assert np.abs(reading.logits - edited.reading.logits).max() > 0.01
    reply, has_an_image = [], False
    while (
        len(reply) < LONGEST
        and (best := plain_arm(engine, arms[0], stale, reference, reply)[-1].argmax()) not in engine.head.stops
    ):
        reply.append(best)
        if has_an_image := best == engine.model.config.image_token_id:  # a plain forward cannot go on from that
            break
    written = engine.prompter.tokenizer.decode(reply)
    assert results[0][0].reply.startswith(written) if has_an_image else results[0][0].reply == written
    assert (whole.reply, whole.logits) == (toward.reading.reply, pytest.approx(toward.reading.logits, abs=1e-3))
    assert len({tuple(reading.logits) for reading in random}) == 2


@pytest.mark.parametrize("family", ["qwen3_vl", "qwen3_5", "gemma3"])
@pytest.mark.parametrize("options", [("top left", "bottom", "top right Save"), ("the top", "the bottom left")])
def test_an_option_of_several_tokens_is_scored_and_edited_whole(family, options):
    engine, query = make_engine(family), Query("Where is Save?", "Save is at", options)
    [prompt_run], edit = prompt_runs_on(engine, [query]), Edit(LAYERS, BASIS[:, 0] * 3)
    answers = [engine.prompter.tokenizer.encode(option, add_special_tokens=False) for option in options]
    shared = int(options[0].startswith("the"))  # that token is part of the prompt, and so is not edited

    def change(layer, states):
        states[shared:] = plain.applying(edit)(layer, states[shared:])
        return states

    for reading, changes in ((prompt_run.reading, ()), (prompt_run.edited((edit,)).reading, (change,))):
        scores = np.array(
            [score_of(plain_run(engine, query, own, *changes)[0][shared:], own[shared:]) for own in answers]
        )
        assert_allclose(reading.logits - reading.logits[0], scores - scores[0], atol=1e-4)
        assert reading.mass == pytest.approx(np.exp(scores).sum(), rel=1e-3)


def test_an_option_that_another_begins_with_must_end_there():
    engine = make_engine()
    queries = [Query("Where?", "at the", options) for options in (("top", "bottom"), ("top", "bottom", "top left"))]
    two, three = (prompt_run.reading for prompt_run in prompt_runs_on(engine, queries))
    assert three.mass == pytest.approx(two.mass)
    assert np.logaddexp(three.logits[0], three.logits[2]) == pytest.approx(two.logits[0], abs=1e-5)
    assert three.logits[0] < two.logits[0]


def test_a_screenshot_is_encoded_once_however_many_conversations_show_it():
    engine = make_engine()
    calls = []
    engine.model.base_model.visual.register_forward_hook(lambda *_: calls.append(1))
    for queries in (BEFORE, AFTER, [after_a_step("(1,2)")]):
        assert prompt_runs_on(engine, queries)[0].reading.reply is not None
    assert len(calls) == 2
    assert "get_image_features" not in vars(engine.model.base_model)


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3"])
def test_options_and_their_edits_work_after_a_conversation(family):
    engine = make_engine(family)
    query = Query("", "Save is at the", ("top", "bottom"), system="Click", chat=BEFORE[0].chat)
    [prompt_run] = prompt_runs_on(engine, [query])
    edit = Edit(LAYERS, BASIS[:, 0] * 3)
    logits, _ = plain.forward(engine.model, plain_inputs(engine, query), plain.applying(edit))
    assert_allclose(after_edits(prompt_run, [edit])[0].logits, logits[0, prompt_run.prompt.axis_tokens], atol=1e-4)


def test_the_self_check_notices_screenshots_in_the_wrong_order(monkeypatch):
    engine = make_engine()
    prefix = engine.vision._prefix
    monkeypatch.setattr(engine.vision, "_prefix", lambda query, shown, features: prefix(query, shown[::-1], features))
    with pytest.raises(LockinError, match="differs from a plain forward"):
        self_check(engine, IMAGES[0], BEFORE)


def test_a_sure_token_has_a_probability_of_one_in_half_precision():
    head = make_engine(dtype=torch.bfloat16).head
    tokens = list(range(20, 60))
    head.linear.weight.data *= 5  # logits of about 40, which bfloat16 rounds to a quarter
    states = head.linear.weight[tokens].detach().float()
    with torch.inference_mode():
        best, log_totals = head.summarise(states)
    assert best.tolist() == tokens
    assert_allclose(
        [head.logits_of(state, [token])[0] for state, token in zip(states.numpy(), tokens, strict=True)],
        log_totals,
        atol=1e-3,
    )
