"""Geometry as tables: per-item terms that `stats.estimate` can sum by scene."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lockin_measure.arrays import Array
from lockin_utils.analysis.geometry import captured, energy, held_out, layer_shares
from lockin_utils.analysis.stats import bootstrap, estimate, ratio

SCENE_GROUPS = 10


def concentration_terms(trials: pd.DataFrame, displacements: Array, rank: int) -> dict[str, Array]:
    """The `part` and `whole` of C_disp, each tenth of the scenes scored by a fit on the other nine."""
    groups = pd.factorize(trials.scene, sort=True)[0] % SCENE_GROUPS
    return layer_shares(held_out(displacements, groups, rank), energy(displacements))


def compactness(items: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Concentration, and packing efficiency = concentration / relative displacement, with their intervals."""

    def packing(part: Array, whole: Array, relative: Array, count: Array) -> Array:
        return ratio(part, whole) / ratio(relative, count)

    table = estimate(items.rename(columns={"part": "concentration"}), "concentration", by, per="whole")
    intervals = []
    for _, group in items.groupby(list(by), sort=False, dropna=False):
        sums = group.assign(count=1).groupby("scene")[["part", "whole", "relative", "count"]].sum()
        intervals.append(bootstrap(packing, *sums.to_numpy().T))
    table[["packing", "packing_low", "packing_high"]] = np.reshape(intervals, (-1, 3))
    return table


def recurrence_terms(
    pairs: pd.DataFrame, basis: Array, displacements: Array, states: Array, ranks: Sequence[int]
) -> pd.DataFrame:
    """For held-out pairs and each rank: the terms of C_disp = Σ c_disp / Σ moved and O_state = Σ o_state / Σ size."""
    columns = {name: np.tile(pairs[name].to_numpy(), len(ranks)) for name in ("item", "scene")}
    columns["rank"] = np.repeat(ranks, len(pairs))
    for part, whole, vectors in (("c_disp", "moved", displacements), ("o_state", "size", states)):
        inside, total = captured(basis, vectors), energy(vectors)
        shares = [layer_shares(inside[..., rank - 1], total) for rank in ranks]
        columns[part], columns[whole] = (np.concatenate([share[key] for share in shares]) for key in ("part", "whole"))
    return pd.DataFrame(columns)
