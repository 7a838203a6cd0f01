"""What a subspace is fitted on: which trials, and which vectors of their states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lockin_utils.analysis import geometry
from lockin_utils.arrays import Array
from lockin_utils.params import Params
from lockin_utils.stimuli import design

Sides = tuple[pd.DataFrame, pd.DataFrame]  # trials under a note, and the reference trial of each


@dataclass(frozen=True, eq=False)
class Sample:
    """The training pairs of one fit. States are [pairs, layers, d]."""

    trials: pd.DataFrame
    noted: Array
    reference: Array
    layers: tuple[int, ...]
    rank: int
    fold: int
    seed: int
    draw: int


def _displacements(sample: Sample) -> Array:
    return sample.noted - sample.reference


def _wrongly_paired(sample: Sample) -> Array:
    return sample.noted - sample.reference[geometry.permutation(len(sample.reference), sample.seed, sample.fold)]


def _mean_displacement(sample: Sample) -> Array:
    return _displacements(sample).mean(axis=0, keepdims=True)


def _mean_per_place(sample: Sample) -> Array:
    return geometry.group_means(_displacements(sample), sample.trials.outdated.to_numpy())


def _centred_references(sample: Sample) -> Array:
    return geometry.centred(sample.reference)


def _gaussian_mixes(sample: Sample) -> Array:
    states = geometry.centred(np.concatenate([sample.noted, sample.reference]))
    mixes = []
    for slot, layer in enumerate(sample.layers):
        rng = np.random.default_rng([sample.seed, 3, sample.fold + 1, layer, sample.draw])
        mixes.append(rng.standard_normal((sample.rank, len(states))) @ states[:, slot])
    return np.stack(mixes, axis=1)


def _reference(params: Params, items: pd.DataFrame) -> pd.DataFrame:
    return design.framed(params, items, "irrelevant")


def _stale_pairs(params: Params, items: pd.DataFrame) -> Sides:
    return design.framed(params, items, "stale"), _reference(params, items)


def _valid_pairs(params: Params, items: pd.DataFrame) -> Sides:
    return design.framed(params, items, "valid"), _reference(params, items)


def _priming_pairs(params: Params, items: pd.DataFrame) -> Sides:
    return design.priming_trials(params, items), _reference(params, items)


def _place_word_pairs(params: Params, items: pd.DataFrame) -> Sides:
    return design.place_word_trials(params, items), _reference(params, items)


def _image_pairs(params: Params, items: pd.DataFrame) -> Sides:
    """Each reference trial with one from another screenshot whose answer differs: to the same prompt, if any is."""
    reference = _reference(params, items)
    same_prompt = [group for _, group in reference.groupby(["note", "question"], sort=False)]
    groups = [group for group in same_prompt if group.correct.nunique() > 1] or [reference]
    ones, others = [], []
    for group in groups:
        for turn, (index, answer) in enumerate(group.correct.items()):
            unlike = group.index[group.correct != answer]
            if len(unlike):
                ones.append(index)
                others.append(unlike[turn % len(unlike)])
    return reference.loc[ones], reference.loc[others]


@dataclass(frozen=True, eq=False)
class Fit:
    """A subspace: the top directions of `vectors(sample)`, an array [any number, layers, d].

    The sample pairs the reference trials with those under `notes`, templates as for `run.ask`; by default, with the
    stale ones. It comes from the geometry scenes outside the edited case's fold, or from the behavior cohort.
    """

    name: str
    vectors: Callable[[Sample], Array] = _displacements
    notes: str | Sequence[str] = ()
    cohort: str = "geometry"
    pairs: Callable[[Params, pd.DataFrame], Sides] = _stale_pairs
    draws: int = 1  # above 1, each draw is a random subspace, whose directions have no order
    at_every_depth: bool = False  # such states are too large to keep with the study

    def sides(self, params: Params, items: pd.DataFrame) -> Sides:
        if not self.notes:
            return self.pairs(params, items)
        notes = [self.notes] if isinstance(self.notes, str) else self.notes
        return design.with_notes(params, items, self.name, notes), _reference(params, items)


# A name here is part of the keys of stored edits. Give a changed fit a new one.
FITS = {
    fit.name: fit
    for fit in (
        Fit("stale"),
        Fit("permuted", _wrongly_paired),
        Fit("mean", _mean_displacement),
        Fit("place_means", _mean_per_place),
        Fit("reference", _centred_references),
        Fit("covariance", _gaussian_mixes, draws=5),
        Fit("image", pairs=_image_pairs),
        Fit("valid", pairs=_valid_pairs),
        Fit("priming", pairs=_priming_pairs, cohort="behavior"),
        Fit("place_word", pairs=_place_word_pairs, cohort="behavior"),
        Fit("every_depth", cohort="behavior", at_every_depth=True),
    )
}
