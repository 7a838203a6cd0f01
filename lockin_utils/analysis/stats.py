"""Estimates with 95% intervals. Every estimate is a ratio of sums, and the scene is the unit that is resampled."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import factorial

import numpy as np
import pandas as pd
import scipy  # which loads `stats` on first use

from lockin_kit.errors import LockinError
from lockin_utils.arrays import Array

RESAMPLES = 2000
EXACT_UP_TO = 8  # points, in a permutation test
# A bootstrap is too sure of a rate whose successes, or failures, lie in fewer scenes. Of none it has no doubt at all.
FEWEST_EVENTS = 5
# Columns that tell one trial or edit of an item from another. A mean over them is never what was meant.
LEVELS = ("rule", "condition", "force", "family", "mode", "arm", "rank", "strength", "layer")


@lru_cache(maxsize=8)
def _draws(scenes: int) -> Array:
    return np.random.default_rng(0).integers(scenes, size=(RESAMPLES, scenes))


def ratio(top: Array, bottom: Array) -> Array:
    total = bottom.sum(-1)
    return top.sum(-1) / np.where(total == 0, np.nan, total)


def bootstrap(statistic: Callable[..., Array], *sums: Array) -> tuple[float, float, float]:
    """A statistic of per-scene sums, and its percentile interval. It must reduce the last axis."""
    value = float(statistic(*sums))
    if len(sums[0]) < 2 or np.isnan(value):
        return value, np.nan, np.nan
    draws = _draws(len(sums[0]))
    low, high = np.nanpercentile(statistic(*(part[draws] for part in sums)), [2.5, 97.5])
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


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _require_columns(table: pd.DataFrame, *names: str | None) -> None:
    if absent := [name for name in ("item", "scene", *names) if name and name not in table]:
        raise LockinError(f"The table has no column `{absent[0]}`. It has {', '.join(map(str, table))}.")


def _groups(table: pd.DataFrame, by: list[str]) -> list[tuple[tuple[object, ...], pd.DataFrame]]:
    if table.empty:
        return []
    return list(table.groupby(by, sort=False, dropna=False)) if by else [((), table)]


def estimate(
    table: pd.DataFrame, values: str | Sequence[str], by: str | Sequence[str] = (), per: str | None = None
) -> pd.DataFrame:
    """For each group, the mean of each of `values`, or its sum over the sum of `per`, with `_low` and `_high`."""
    values, by = _listed(values), _listed(by)
    _require_columns(table, *values, *by, per)
    if gaps := [value for value in values if table[value].isna().any()]:
        raise LockinError(f"`{gaps[0]}` has missing values. Drop or fill those rows first.")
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


def _side(table: pd.DataFrame, column: str, level: object, by: list[str], values: list[str]) -> pd.DataFrame:
    """One row per item and group, of the rows at `level`. A column of `by` that they leave empty is dropped."""
    rows = table[table[column] == level]
    if rows.empty and not table.empty:
        known = ", ".join(map(repr, table[column].dropna().unique().tolist()))
        raise LockinError(f"`{column}` has no level {level!r}. Its levels are {known}.")
    keys = [name for name in by if rows.empty or rows[name].notna().any()]
    items = rows.groupby([*keys, "scene", "item"], sort=False)
    for name in LEVELS:
        if name in rows and name not in keys and (items[name].nunique() > 1).any():
            raise LockinError(
                f"An item has several rows at {column} = {level!r}, which differ in `{name}`. "
                f"Keep one {name}, or pass by={name!r}."
            )
    return items[values].mean().reset_index()


def contrast(
    table: pd.DataFrame,
    value: str,
    column: str,
    first: object,
    second: object,
    by: str | Sequence[str] = (),
    per: str | None = None,
) -> pd.DataFrame:
    """The `difference` in `value` between two levels of `column`, paired by item. Draws are averaged first."""
    by = _listed(by)
    _require_columns(table, value, column, *by, per)
    one = _side(table, column, first, by, [value, per] if per else [value])
    other = _side(table, column, second, by, [value]).rename(columns={value: "subtracted"})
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
    scores, positive = np.asarray(scores, float), np.asarray(positive, bool)
    if positive.all() or not positive.any():
        return np.nan
    ranks, count = scipy.stats.rankdata(scores), positive.sum()
    return float((ranks[positive].sum() - count * (count + 1) / 2) / (count * (~positive).sum()))


def auroc_interval(table: pd.DataFrame, score: str, positive: str) -> pd.Series:
    """AUROC with its interval: scenes resampled, or Wilson's where the classes overlap in only a few scenes."""
    members = list(table.groupby("scene").indices.values())
    scores, labels = table[score].to_numpy(), table[positive].to_numpy(bool)

    def resampled(chosen: Array) -> float:
        rows = np.concatenate([members[index] for index in chosen])
        return auroc(scores[rows], labels[rows])

    value = auroc(scores, labels)
    scenes = table.scene.to_numpy()
    too_low = labels & (scores <= scores[~labels].max(initial=-np.inf))
    too_high = ~labels & (scores >= scores[labels].min(initial=np.inf))
    if min(len(set(scenes[too_low])), len(set(scenes[too_high]))) < FEWEST_EVENTS:
        low, high = _wilson(value, len(members))
    else:
        low, high = np.nanpercentile([resampled(chosen) for chosen in _draws(len(members))], [2.5, 97.5])
    return pd.Series({"scenes": len(members), "auroc": value, "auroc_low": low, "auroc_high": high})


def rank_correlation(x: Array | pd.Series, y: Array | pd.Series) -> tuple[float, float]:
    """Spearman's rho and its two-sided permutation p, which is exact for up to eight points."""
    x, y = (np.asarray(scipy.stats.rankdata(values)) for values in (x, y))
    if len(x) < 2 or not (np.ptp(x) > 0 and np.ptp(y) > 0):
        return np.nan, np.nan
    method = scipy.stats.PermutationMethod(factorial(EXACT_UP_TO), rng=np.random.default_rng(0))
    test = scipy.stats.pearsonr(x, y, method=method)
    return float(test.statistic), float(test.pvalue)
