"""Intervals, decision rules and verdicts, on planted tables."""

import numpy as np
import pandas as pd
import pytest

from lockin_utils import contrast, estimate
from lockin_utils.analysis.claims import Gate, judge_across_models
from lockin_utils.analysis.scoring import TIE, answer_offsets, decide
from lockin_utils.analysis.stats import auroc, rank_correlation


def table(values, per_scene=1):
    values = np.repeat(values, per_scene)
    return pd.DataFrame({"item": range(len(values)), "scene": np.arange(len(values)) // per_scene, "x": values})


def test_copies_within_a_scene_do_not_narrow_an_interval():
    values = np.random.default_rng(0).normal(size=100)
    once, copied = (estimate(table(values, copies), "x").iloc[0] for copies in (1, 8))
    assert (copied.x_low, copied.x_high) == pytest.approx((once.x_low, once.x_high))
    assert once.x_high - once.x_low == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)


def test_a_perfect_rate_gets_wilsons_interval_on_scenes():
    row = estimate(table([True] * 20, 4), "x").iloc[0]
    assert (row.n, row.x, row.x_low, row.x_high) == pytest.approx((80, 1, 20 / (20 + 1.96**2), 1), abs=1e-4)


def test_one_failure_leaves_more_doubt_than_none():
    none, one = (
        estimate(table([True] * k + [False] * (160 - k)).assign(scene=np.arange(160) // 4), "x") for k in (0, 1)
    )
    assert one.x_low[0] < one.x[0] < none.x_high[0] < one.x_high[0]


def test_a_contrast_is_paired():
    base = table(np.random.default_rng(0).normal(0, 100, 30))
    both = pd.concat([base.assign(arm="a", x=base.x + 1), base.assign(arm="b").iloc[::-1]])
    row = contrast(both, "x", "arm", "a", "b").iloc[0]
    assert (row.difference_low, row.difference_high) == pytest.approx((1, 1))


def test_auroc_counts_ties_as_half():
    assert auroc(np.array([0, 1, 1, 2]), np.array([False, False, True, True])) == 3.5 / 4


def test_a_tie_is_no_answer():
    assert list(decide(np.array([[1.0, 1], [0, 1]]), np.array(["top", "bottom"]))) == [TIE, "bottom"]


def test_an_offset_is_balanced_over_answers_and_blind_to_its_own_scene():
    trials = pd.DataFrame({"scene": list("abcd"), "correct": list("xxxy"), "logit_x": [100, 2, 4, 9]})
    assert answer_offsets(trials).logit_x["a"] == ((2 + 4) / 2 + 9) / 2


@pytest.mark.parametrize(
    ("lows", "highs", "scenes", "grounds", "verdict"),
    [
        ([0.1, 0.2], [1, 1], 10, True, "holds"),
        ([0.1, -0.2], [1, 1], 10, True, "undecided"),
        ([0.1, -2], [1, -1], 10, True, "fails"),
        ([0.1], [1], 9, True, "undecided"),
        ([], [], 10, True, "undecided"),
        ([0.1], [1], 10, False, "no verdict"),
    ],
)
def test_verdicts(lows, highs, scenes, grounds, verdict):
    result = pd.DataFrame({"difference": lows, "difference_low": lows, "difference_high": highs, "scenes": scenes})
    assert Gate(grounds, "", "").judge("recur", "", result).verdict[0] == verdict


@pytest.mark.parametrize(("models", "p", "verdict"), [(4, 2 / 24, "undecided"), (5, 2 / 120, "holds")])
def test_a_perfect_order_of_models_needs_five(models, p, verdict):
    rho, found = rank_correlation(np.arange(models), -np.arange(models))
    assert (rho, found) == pytest.approx((-1, p))
    assert judge_across_models("smaller", rho, found, models, -1).verdict[0] == verdict


@pytest.mark.parametrize(("accuracy", "hopeful"), [([0.7, 0.9], True), ([0.4, 0.9], False)])
def test_a_failed_gate_says_when_more_scenes_could_help(accuracy, hopeful):
    rows = {"rule": "raw", "answer": ["top", "bottom"], "n": 8, "accuracy": accuracy, "chance": 0.5, "clears": False}
    gate = Gate.from_table(pd.DataFrame(rows).assign(accuracy_low=0.2, accuracy_high=1), "raw")
    assert not gate.passed
    assert ("more scenes" in gate.detail) == hopeful
