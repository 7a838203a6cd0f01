"""Intervals, decision rules and verdicts, on planted tables."""

import numpy as np
import pandas as pd
import pytest

from lockin_utils import LockinError, contrast, estimate
from lockin_utils.analysis.claims import judge, judge_across_models
from lockin_utils.analysis.concentration import compactness
from lockin_utils.analysis.gate import GROUNDS, TOO_FEW, Gate
from lockin_utils.analysis.scoring import TIE, answer_offsets, decide
from lockin_utils.analysis.stats import (
    auroc,
    auroc_interval,
    held_out_chance,
    partial_rank_correlation,
    rank_correlation,
)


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
    assert Gate(GROUNDS if grounds else TOO_FEW).judge("recur", "", result).verdict[0] == verdict


@pytest.mark.parametrize(("models", "p", "verdict"), [(4, 2 / 24, "undecided"), (5, 2 / 120, "holds")])
def test_a_perfect_order_of_models_needs_five(models, p, verdict):
    rho, found = rank_correlation(np.arange(models), -np.arange(models))
    assert (rho, found) == pytest.approx((-1, p))
    assert judge_across_models("smaller", rho, found, models, -1).verdict[0] == verdict


@pytest.mark.parametrize("claim", ["smaller", "concentrated", "packed"])
def test_an_order_of_models_can_fail_or_be_void(claim):
    assert judge_across_models(claim, -1, 0.01, 6, 1).verdict[0] == "fails"
    assert judge_across_models(claim, 1, 0.2, 6, 1).verdict[0] == "undecided"
    assert judge_across_models(claim, 1, 0.01, 6, 1, scenes=9).verdict[0] == "undecided"
    assert judge_across_models(claim, 1, 0.01, 6, 1, scenes=10).verdict[0] == "holds"
    assert "p < 0.001" in judge_across_models(claim, 1, 0.0002, 12, 1).remark[0]
    assert judge_across_models(claim, 1, 0.01, 6, 1, void="unlike ranks").verdict[0] == "no verdict"


@pytest.mark.parametrize(
    ("low", "high", "verdict"), [(0, 0.01, "holds"), (0.01, 0.03, "undecided"), (0.03, 0.05, "fails")]
)
def test_a_claim_of_an_upper_limit(low, high, verdict):
    result = pd.DataFrame({"x": [low], "x_low": low, "x_high": high, "scenes": 200})
    assert judge("It is rare", "", result, "x", below=0.02).verdict[0] == verdict


def test_a_perfect_auroc_keeps_its_doubt():
    scores = table(np.arange(80.0)).assign(scene=np.arange(80) % 40, stale=np.arange(80) >= 40)
    row = auroc_interval(scores, "x", "stale")
    assert (row.auroc, row.auroc_low) == pytest.approx((1, 40 / (40 + 1.96**2)))


def swept():
    reference = table([0.0] * 12).assign(condition="irrelevant", force=np.nan)
    stale = [reference.assign(condition="stale", force=force, x=float(force)) for force in (0, 3)]
    return pd.concat([reference, *stale])


def test_a_contrast_does_not_pool_forces():
    with pytest.raises(LockinError, match="differ in `force`"):
        contrast(swept(), "x", "condition", "stale", "irrelevant")
    by_force = contrast(swept(), "x", "condition", "irrelevant", "stale", by="force")
    assert by_force.set_index("force").difference.to_dict() == {0: 0, 3: -3}


def test_a_mistyped_level_or_column_is_named():
    with pytest.raises(LockinError, match=r"no level 'irelevant'.*'irrelevant', 'stale'"):
        contrast(swept(), "x", "condition", "irelevant", "stale")
    with pytest.raises(LockinError, match="no column `margin`"):
        contrast(swept(), "margin", "force", 3, 0)


def under_two(name, levels):
    """Twelve items, each once under both levels of a column."""
    base = table(np.linspace(0, 1, 12))
    return pd.concat([base.assign(**{name: level}, x=base.x + shift) for shift, level in enumerate(levels)])


STATISTICS = {
    "estimate": lambda rows: estimate(rows, "x"),
    "contrast": lambda rows: contrast(pd.concat([rows.assign(side=0), rows.assign(side=1)]), "x", "side", 0, 1),
    "auroc_interval": lambda rows: auroc_interval(rows.assign(odd=rows.item % 2 == 1), "x", "odd"),
    "compactness": lambda rows: compactness(rows.assign(part=1.0, whole=2.0, relative=1.0, group=0), ["group"]),
}


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("rule", ["raw", "calibrated"]),
        ("force", [np.nan, 3]),
        ("mode", ["recorded", "live"]),
        ("arm", ["none", "random"]),
        ("layer", [20, 23]),
        ("run", ["one model", "another"]),
        ("intervention", ["patch", "block"]),
        ("a_dose_of_my_own", [0.5, 1.5]),
    ],
)
def test_no_statistic_pools_unlike_rows_of_an_item(statistic, name, levels):
    with pytest.raises(LockinError, match=f"differ in `{name}`"):
        STATISTICS[statistic](under_two(name, levels))


def test_the_rules_are_not_pooled_even_on_different_items():
    with pytest.raises(LockinError, match="differ in `rule`"):
        estimate(table([0.0, 1.0]).assign(rule=["raw", "calibrated"]), "x")


def test_draws_are_averaged_and_so_is_what_the_caller_names():
    assert estimate(under_two("draw", [0, 1]), "x").x[0] == pytest.approx(1)
    forces = under_two("force", [0, 3])
    assert estimate(forces, "x", over="force").x[0] == pytest.approx(1)
    assert list(estimate(forces, "x", by="force").x) == pytest.approx([0.5, 1.5])
    assert contrast(swept(), "x", "condition", "stale", "irrelevant", over="force").difference[0] == 1.5


def test_a_ratio_refuses_a_missing_denominator_and_skips_resamples_without_one():
    rows = table([1.0, 0.0, 0.0]).assign(whole=[2.0, 0.0, 0.0])
    assert estimate(rows, "x", per="whole").loc[0, ["x", "x_low", "x_high"]].tolist() == [0.5] * 3
    with pytest.raises(LockinError, match="`whole` has missing values"):
        estimate(rows.assign(whole=[2, np.nan, 1]), "x", per="whole")


def test_a_correlation_that_a_third_measure_explains_decides_nothing():
    share = np.repeat(np.arange(6), 2)
    locked, measure = 2 * share + [0, 1] * 6, 2 * share + [1, 0] * 6
    rho, p = rank_correlation(locked, measure)
    partial = partial_rank_correlation(locked, measure, given=share)
    assert rho > 0.9
    assert partial == pytest.approx(-1)
    assert judge_across_models("concentrated", rho, p, 12, 1, given_share=partial).verdict[0] == "undecided"
    assert judge_across_models("concentrated", rho, p, 12, 1, given_share=0.4).verdict[0] == "undecided"
    assert judge_across_models("concentrated", rho, p, 12, 1).verdict[0] == "holds"


def test_a_held_out_prediction_finds_a_planted_cause_and_gains_nothing_from_a_scenes_own_outcomes():
    rng = np.random.default_rng(0)
    cause, scene = rng.normal(size=2000), np.arange(2000) % 10
    true_chance = 1 / (1 + np.exp(-2 * cause))
    rows = pd.DataFrame({"item": range(2000), "scene": scene, "cause": cause, "y": rng.random(2000) < true_chance})
    assert held_out_chance(rows, "y", "cause") == pytest.approx(true_chance, abs=0.05)
    only_in_one_scene = rows.assign(y=scene == 3, flag=1.0 * (scene == 3))
    assert held_out_chance(only_in_one_scene, "y", "flag")[scene == 3].max() < 0.01


def test_a_contrast_may_be_a_share_of_its_own_first_level():
    rows = pd.concat([table([4.0] * 12).assign(arm="none"), table([1.0] * 12).assign(arm="edit")])
    assert contrast(rows, "x", "arm", "none", "edit", per="x").difference.item() == 0.75
