"""The gate's three outcomes, on planted trials."""

import re

import numpy as np
import pandas as pd
import pytest

from lockin_utils.analysis.gate import DOES_NOT, GROUNDS, TOO_FEW, Gate, grounding
from lockin_utils.analysis.scoring import answer_offsets, score


def gate(scenes, accuracy, lean=0.0, rule="raw", answers=("top", "bottom")):
    """Each scene has one item per answer. An even share of the scenes is answered rightly."""
    is_right = np.diff(np.floor(np.arange(scenes + 1) * accuracy + 0.5)) > 0
    rows = []
    for scene, right in enumerate(is_right):
        for answer in answers:
            says_top = (answer == "top") == right
            rows.append(
                (f"{scene}{answer}", scene, answer, "bottom" if answer == "top" else "top", lean + 2 * says_top - 1, 0)
            )
    trials = pd.DataFrame(rows, columns=["item", "scene", "correct", "outdated", "logit_top", "logit_bottom"])
    return Gate.from_table(grounding(score(trials, answer_offsets(trials))), rule)


@pytest.mark.parametrize(
    ("scenes", "accuracy", "outcome"),
    [
        (100, 0.8, GROUNDS),
        (8, 0.75, TOO_FEW),
        (1, 1, TOO_FEW),
        (10, 0.5, TOO_FEW),
        (200, 0.5, DOES_NOT),
        (8, 0, DOES_NOT),
    ],
)
def test_outcomes(scenes, accuracy, outcome):
    assert gate(scenes, accuracy).outcome == outcome


@pytest.mark.parametrize(("accuracy", "outcome"), [(0.7, GROUNDS), (0.5, DOES_NOT)])
def test_about_as_many_more_scenes_as_it_asks_for_settle_it(accuracy, outcome):
    more = int(re.search(r"About (\d+) more scenes", gate(10, accuracy).detail)[1])
    assert gate(10 + more // 3, accuracy).outcome == TOO_FEW
    assert gate(10 + 2 * more, accuracy).outcome == outcome


def test_a_model_that_sees_but_leans_is_pointed_to_the_calibrated_rule():
    leaning = gate(12, 1, lean=3)
    assert leaning.outcome == DOES_NOT
    assert "`rule: calibrated` its lowest accuracy is 1.00, and the gate says “grounds”" in leaning.detail


def test_an_answer_that_no_item_has_is_asked_for():
    assert "Add scenes whose right answer is bottom" in gate(30, 1, answers=["top"]).detail


@pytest.mark.parametrize("seed", range(5))
def test_offsets_are_each_answers_mean_on_the_other_scenes(seed):
    rng = np.random.default_rng(seed)
    logits = np.where(rng.random((30, 8)) < np.linspace(0, 0.95, 8), np.nan, rng.normal(size=(30, 8)))
    columns = [f"logit_{option}" for option in range(8)]
    trials = pd.DataFrame(logits, columns=columns).assign(
        scene=rng.integers(7, size=30), correct=rng.integers(5, size=30)
    )
    for scene, offsets in answer_offsets(trials).iterrows():
        expected = trials[trials.scene != scene].groupby("correct")[columns].mean().mean()
        assert offsets.tolist() == pytest.approx(expected.fillna(expected.mean()).tolist())
