"""Estimates with 95% intervals. Every estimate is a ratio of sums, and the scene is the unit that is resampled."""

import warnings
from collections.abc import Callable, Sequence
from math import factorial

import numpy as np
import pandas as pd
import scipy  # which loads `stats` on first use

from lockin_kit.errors import LockinError
from lockin_measure.arrays import Array

RESAMPLES = 2000
NEWTON_STEPS = 30  # of a logistic regression, which needs about ten
EXACT_UP_TO = 8  # points, in a permutation test
# A bootstrap is too sure of a rate whose successes, or failures, lie in fewer scenes. Of none it has no doubt at all.
FEWEST_EVENTS = 5
# Columns that tell one trial or edit of an item from another. A refusal names these before any other.
LEVELS = ("rule", "condition", "force", "family", "mode", "arm", "rank", "strength", "layer")
REPEATS = ("draw", "seed")  # rows that differ in these repeat one measurement, and are averaged
TRUE_NOTES = {"valid", "other"}  # two conditions that count as one
Names = str | Sequence[str]


def ratio(top: Array, bottom: Array) -> Array:
    total = bottom.sum(-1)
    return top.sum(-1) / np.where(total == 0, np.nan, total)


def bootstrap(statistic: Callable[..., Array], *samples: Array) -> tuple[float, float, float]:
    """A statistic of arrays with one entry per scene, and its percentile interval. It must reduce the last axis."""
    value = float(statistic(*samples))
    if len(samples[0]) < 2 or np.isnan(value):
        return value, np.nan, np.nan
    # A resample with a zero denominator has no value. SciPy then gives no interval, and we leave that resample out.
    with warnings.catch_warnings(action="ignore", category=scipy.stats.DegenerateDataWarning):
        result = scipy.stats.bootstrap(
            samples,
            lambda *resamples, axis: statistic(*resamples),
            paired=True,
            n_resamples=RESAMPLES,
            method="percentile",
            rng=np.random.default_rng(0),
        )
    low, high = np.nanpercentile(result.bootstrap_distribution, [2.5, 97.5])
    return value, float(low), float(high)


def _wilson(rate: float, scenes: int) -> tuple[float, float]:
    pull = 1.96**2 / scenes
    half = np.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    low, high = np.clip((rate + pull / 2 + np.array([-half, half])) / (1 + pull), 0, 1)
    return float(low), float(high)


def _interval(top: Array, bottom: Array, is_rate: bool) -> tuple[float, float, float]:
    """From per-scene sums."""
    value = float(ratio(top, bottom))
    if is_rate and min((top > 0).sum(), (top < bottom).sum()) < FEWEST_EVENTS:
        return value, *_wilson(value, len(top))
    return bootstrap(ratio, top, bottom)


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _require_columns(table: pd.DataFrame, *names: str) -> None:
    if absent := [name for name in ("item", "scene", *names) if name not in table]:
        raise LockinError(f"The table has no column `{absent[0]}`. It has {', '.join(map(str, table))}.")


def _is_label(column: pd.Series, rows_per_item: int) -> bool:
    """Whether a column names a setting. Booleans are outcomes, and so are fractions that vary from item to item."""
    if column.name in LEVELS:
        return True
    if column.dtype.kind == "f":
        return column.nunique() <= rows_per_item
    return column.dtype.kind != "b"


def _mixed_label(table: pd.DataFrame, values: list[str], keys: list[str]) -> str | None:
    """A label in which the rows of one item differ, although they agree in `keys`."""
    cases = table.groupby([*keys, "scene", "item"], sort=False, dropna=False).ngroup().to_numpy()
    rows_per_item = int(np.bincount(cases).max(initial=0))
    if rows_per_item < 2:
        return None
    for name in dict.fromkeys([*LEVELS, *table]):
        if name in table and name not in values and _is_label(table[name], rows_per_item):
            levels_per_item = table[name].astype(str).groupby(cases).nunique(dropna=False)
            if levels_per_item.max() > 1:
                return name
    return None


def _require_no_pooling(table: pd.DataFrame, values: list[str], by: list[str], over: list[str]) -> None:
    """Refuse a group that mixes the decision rules, or that holds unlike trials or edits of one item."""
    repeats = [name for name in REPEATS if name in table]
    if "prompt" in table and "layer" in table and "margin_change" not in table:
        repeats.append("layer")  # of one trial's states, which are averaged as in C_disp; not of several edits
    if "condition" in table and set(table.condition) <= TRUE_NOTES:
        repeats.append("condition")
    if "rule" in table and "rule" not in over and any(group.rule.nunique() > 1 for _, group in _groups(table, by)):
        mixed: str | None = "rule"
    else:
        mixed = _mixed_label(table, values, [*by, *over, *repeats])
    if mixed:
        raise LockinError(
            f"These rows differ in `{mixed}`, and one number for them all would mix its levels. "
            f"Keep one {mixed}, or group by it, as with by={mixed!r}. To average on purpose, pass over={mixed!r}."
        )


def _groups(table: pd.DataFrame, by: list[str]) -> list[tuple[tuple[object, ...], pd.DataFrame]]:
    if table.empty:
        return []
    return list(table.groupby(by, sort=False, dropna=False)) if by else [((), table)]


def estimate(
    table: pd.DataFrame, values: Names, by: Names = (), per: str | None = None, over: Names = ()
) -> pd.DataFrame:
    """For each group, the mean of each of `values`, or its sum over the sum of `per`, with `_low` and `_high`.

    An item's rows in a group may differ only in their draw, their seed, and the columns `over`.
    """
    values, by, over = _listed(values), _listed(by), _listed(over)
    summed = [*values, per] if per else values
    _require_columns(table, *summed, *by, *over)
    if gaps := [name for name in (*summed, "scene") if table[name].isna().any()]:
        raise LockinError(f"`{gaps[0]}` has missing values. Drop or fill those rows first.")
    _require_no_pooling(table, summed, by, over)
    rows = []
    for key, group in _groups(table, by):
        scenes = group.groupby("scene")
        bottom = (scenes[per].sum() if per else scenes.size()).to_numpy(float)
        row = [*key, group.item.nunique(), len(bottom)]
        for value in values:
            is_rate = group[value].dtype == bool and not per
            row += _interval(scenes[value].sum().to_numpy(float), bottom, is_rate)
        rows.append(row)
    columns = [*by, "n", "scenes", *(value + end for value in values for end in ("", "_low", "_high"))]
    return pd.DataFrame(rows, columns=columns)


def _side(
    table: pd.DataFrame, column: str, level: object, values: list[str], by: list[str], over: list[str]
) -> pd.DataFrame:
    """One row per item and group, of the rows at `level`. A column of `by` that they leave empty is dropped."""
    rows = table[table[column] == level]
    if rows.empty and not table.empty:
        known = ", ".join(map(repr, table[column].dropna().unique().tolist()))
        raise LockinError(f"`{column}` has no level {level!r}. Its levels are {known}.")
    keys = [name for name in by if rows.empty or rows[name].notna().any()]
    _require_no_pooling(rows, values, keys, over)
    return rows.groupby([*keys, "scene", "item"], sort=False)[values].mean().reset_index()


def contrast(
    table: pd.DataFrame,
    value: str,
    column: str,
    first: object,
    second: object,
    by: Names = (),
    per: str | None = None,
    over: Names = (),
) -> pd.DataFrame:
    """The `difference` in `value` between two levels of `column`, paired by item.

    An item's draws, its seeds and its levels of `over` are averaged first.
    """
    by, over = _listed(by), _listed(over)
    summed = [value, per] if per and per != value else [value]
    _require_columns(table, *summed, column, *by, *over)
    one = _side(table, column, first, summed, by, over)
    other = _side(table, column, second, [value], by, over).rename(columns={value: "subtracted"})
    paired = one.merge(other)
    paired = paired.assign(difference=paired[value] - paired.subtracted).dropna(subset="difference")
    result = estimate(paired, "difference", by, per)
    if table[value].dtype == bool:  # rates that differ alike in every scene still leave doubt
        low, high = result.difference_low.to_numpy(float), result.difference_high.to_numpy(float)
        for row in result.index[np.isclose(low, high)]:
            _, doubt = _wilson(0, int(result.scenes[row]))
            result.loc[row, "difference_low"] = max(result.difference[row] - doubt, -1)
            result.loc[row, "difference_high"] = min(result.difference[row] + doubt, 1)
    return result


def auroc(scores: Array | pd.Series, positive: Array | pd.Series) -> float:
    """The chance that a positive scores above a negative, with ties as half: Mann and Whitney's U, as a share."""
    scores, positive = np.asarray(scores, float), np.asarray(positive, bool)
    if positive.all() or not positive.any():
        return np.nan
    positives, negatives = scores[positive], scores[~positive]
    test = scipy.stats.mannwhitneyu(positives, negatives, method="asymptotic")
    return float(test.statistic / (len(positives) * len(negatives)))


def auroc_interval(table: pd.DataFrame, score: str, positive: str, over: Names = ()) -> pd.Series:
    """AUROC with its interval: scenes resampled, or Wilson's where the classes overlap in only a few scenes."""
    over = _listed(over)
    _require_columns(table, score, positive, *over)
    _require_no_pooling(table, [score], [positive], over)
    members = list(table.groupby("scene").indices.values())
    scores, labels = table[score].to_numpy(), table[positive].to_numpy(bool)

    def of_scenes(chosen: Array) -> float:
        rows = np.concatenate([members[int(index)] for index in chosen])
        return auroc(scores[rows], labels[rows])

    value = auroc(scores, labels)
    scenes = table.scene.to_numpy()
    too_low = labels & (scores <= scores[~labels].max(initial=-np.inf))
    too_high = ~labels & (scores >= scores[labels].min(initial=np.inf))
    if min(len(set(scenes[too_low])), len(set(scenes[too_high]))) < FEWEST_EVENTS:
        low, high = _wilson(value, len(members))
    else:
        _, low, high = bootstrap(np.vectorize(of_scenes, signature="(scenes)->()"), np.arange(len(members)))
    return pd.Series({"scenes": len(members), "auroc": value, "auroc_low": low, "auroc_high": high})


def rank_correlation(x: Array | pd.Series, y: Array | pd.Series) -> tuple[float, float]:
    """Spearman's rho and its two-sided permutation p, which is exact for up to eight points."""
    x, y = (np.asarray(scipy.stats.rankdata(values)) for values in (x, y))
    if len(x) < 2 or not (np.ptp(x) > 0 and np.ptp(y) > 0):
        return np.nan, np.nan
    method = scipy.stats.PermutationMethod(factorial(EXACT_UP_TO), rng=np.random.default_rng(0))
    test = scipy.stats.pearsonr(x, y, method=method)
    return float(test.statistic), float(test.pvalue)


def partial_rank_correlation(x: Array | pd.Series, y: Array | pd.Series, given: Array | pd.Series) -> float:
    """Spearman's rho of x and y, beyond what both have in common with `given`."""
    rho = pd.DataFrame(np.transpose([x, y, given]), columns=["x", "y", "given"]).corr("spearman")
    unexplained = (1 - rho.x.given**2) * (1 - rho.y.given**2)
    if np.isclose(unexplained, 0):
        return np.nan
    return float((rho.x.y - rho.x.given * rho.y.given) / np.sqrt(unexplained))


def held_out_chance(table: pd.DataFrame, outcome: str, predictors: Names, folds: int = 10) -> Array:
    """Each row's chance of the `outcome`, by a logistic regression that was fitted on other scenes.

    The predictors are standardised, and their weights have a ridge penalty of 1.
    """
    _require_columns(table, outcome, *_listed(predictors))
    values, happened = table[_listed(predictors)].to_numpy(float), table[outcome].to_numpy(float)
    spread = values.std(axis=0)
    standardised = (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)
    inputs = np.column_stack([np.ones(len(table)), standardised])
    penalty = np.diag([0.01, *np.ones(values.shape[1])])  # a little on the intercept, in case nothing happened
    fold_of_row = pd.factorize(table.scene, sort=True)[0] % folds

    chances = np.zeros(len(table))
    for fold in np.unique(fold_of_row):
        is_held_out = fold_of_row == fold
        known, weights = inputs[~is_held_out], np.zeros(inputs.shape[1])
        for _ in range(NEWTON_STEPS):
            fitted = scipy.special.expit(known @ weights)
            gradient = known.T @ (fitted - happened[~is_held_out]) + penalty @ weights
            curvature = (known.T * fitted * (1 - fitted)) @ known + penalty
            weights -= np.linalg.solve(curvature, gradient)
        chances[is_held_out] = scipy.special.expit(inputs[is_held_out] @ weights)
    return chances
