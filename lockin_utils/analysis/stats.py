"""Estimates with 95% intervals. Every estimate is a ratio of sums, and the scene is the unit that is resampled."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import factorial

import numpy as np
import pandas as pd
import scipy.stats

from lockin_utils.arrays import Array
from lockin_utils.errors import LockinError

RESAMPLES = 2000
# A bootstrap is too sure of a rate whose successes, or failures, lie in fewer scenes. Of none it has no doubt at all.
FEWEST_EVENTS = 5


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


def estimate(
    table: pd.DataFrame, values: str | Sequence[str], by: str | Sequence[str] = (), per: str | None = None
) -> pd.DataFrame:
    """For each group, the mean of each of `values`, or its sum over the sum of `per`, with `_low` and `_high`."""
    values, by = ([names] if isinstance(names, str) else list(names) for names in (values, by))
    if gaps := [value for value in values if table[value].isna().any()]:
        raise LockinError(f"`{gaps[0]}` has missing values. Drop or fill those rows first.")
    rows = []
    for key, group in table.groupby(by, sort=False, dropna=False) if by else [((), table)][: len(table)]:
        scenes = group.groupby("scene")
        bottom = (scenes[per].sum() if per else scenes.size()).to_numpy(float)
        row = [*key, group.item.nunique(), len(bottom)]
        for value in values:
            row += _interval(scenes[value].sum().to_numpy(float), bottom, group[value].dtype == bool and not per)
        rows.append(row)
    columns = [*by, "n", "scenes", *(value + end for value in values for end in ("", "_low", "_high"))]
    return pd.DataFrame(rows, columns=columns)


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
    by = [by] if isinstance(by, str) else list(by)
    one, other = (
        table[table[column] == level].groupby([*by, "scene", "item"], sort=False)[[value, *filter(None, [per])]].mean()
        for level in (first, second)
    )
    paired = one.assign(difference=one[value] - other[value]).dropna(subset="difference").reset_index()
    result = estimate(paired, "difference", by, per)
    if table[value].dtype == bool:  # rates that differ alike in every scene still leave doubt
        for row in result.index[np.isclose(*result[["difference_low", "difference_high"]].to_numpy(float).T)]:
            doubt = _wilson(0, int(result.scenes[row]))[1]
            result.loc[row, ["difference_low", "difference_high"]] = np.clip(
                result.difference[row] + np.array([-doubt, doubt]), -1, 1
            )
    return result


def auroc(scores: Array | pd.Series, positive: Array | pd.Series) -> float:
    scores, positive = np.asarray(scores, float), np.asarray(positive, bool)
    if positive.all() or not positive.any():
        return np.nan
    ranks, count = scipy.stats.rankdata(scores), positive.sum()
    return float((ranks[positive].sum() - count * (count + 1) / 2) / (count * (~positive).sum()))


def auroc_interval(table: pd.DataFrame, score: str, positive: str) -> pd.Series:
    """AUROC with its interval, scenes resampled."""
    members = list(table.groupby("scene").indices.values())
    scores, labels = table[score].to_numpy(), table[positive].to_numpy()

    def resampled(chosen: Array) -> float:
        rows = np.concatenate([members[index] for index in chosen])
        return auroc(scores[rows], labels[rows])

    low, high = np.nanpercentile([resampled(chosen) for chosen in _draws(len(members))], [2.5, 97.5])
    return pd.Series({"scenes": len(members), "auroc": auroc(scores, labels), "auroc_low": low, "auroc_high": high})


def rank_correlation(x: Array | pd.Series, y: Array | pd.Series) -> tuple[float, float]:
    """Spearman's rho and its two-sided permutation p, which is exact for up to eight points."""
    x, y = (np.asarray(scipy.stats.rankdata(values)) for values in (x, y))
    if len(x) < 2 or not (np.ptp(x) > 0 and np.ptp(y) > 0):
        return np.nan, np.nan
    test = scipy.stats.pearsonr(x, y, method=scipy.stats.PermutationMethod(factorial(8), rng=np.random.default_rng(0)))
    return float(test.statistic), float(test.pvalue)
