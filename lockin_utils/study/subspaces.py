"""The subspaces that edits use: what each is fitted on, and its basis, which never meets the scene that it edits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError
from lockin_kit.files import digest
from lockin_measure.arrays import Array
from lockin_measure.jobs.job import Job
from lockin_measure.jobs.measurements import Measurements
from lockin_measure.params import Params
from lockin_measure.stimuli import design
from lockin_utils.analysis import geometry

ALL_FOLDS = -1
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


def is_odd(items: pd.DataFrame) -> pd.Series:
    """Whether each one's old number is."""
    return items.outdated_place.str.endswith(tuple("13579"))


def _pairs_of_parity(odd: bool, params: Params, items: pd.DataFrame) -> Sides:
    return _stale_pairs(params, items[is_odd(items) == odd])


def _top_and_bottom_pairs(params: Params, items: pd.DataFrame) -> Sides:
    stale, reference = (design.about_halves(params, items, "vertical", name) for name in ("stale", "irrelevant"))
    return stale, reference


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
    stale ones. Or give both sides as `trials`. It comes from the geometry scenes outside the edited case's fold, or
    from the behavior cohort.
    """

    name: str
    vectors: Callable[[Sample], Array] = _displacements
    notes: str | Sequence[str] = ()
    cohort: str = "geometry"
    trials: Sides | None = None  # under a note, and under the reference: one of each for every item of the cohort
    pairs: Callable[[Params, pd.DataFrame], Sides] = _stale_pairs
    draws: int = 1  # above 1, each draw is a random subspace, whose directions have no order
    at_every_depth: bool = False  # such states are too large to keep with the study

    def sides(self, params: Params, items: pd.DataFrame) -> Sides:
        if self.trials:
            noted, reference = (items[["item"]].merge(side) for side in self.trials)
            if not len(noted) == len(reference) == len(items):
                raise LockinError(f"The fit `{self.name}` needs one trial of each {self.cohort} item on either side.")
            return noted, reference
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
        Fit("odd_numbers", pairs=partial(_pairs_of_parity, True)),
        Fit("even_numbers", pairs=partial(_pairs_of_parity, False)),
        Fit("top_and_bottom", pairs=_top_and_bottom_pairs, cohort="behavior"),
        Fit("every_depth", cohort="behavior", at_every_depth=True),
    )
}


def _resolved(fit: Fit | str, fold: int) -> tuple[Fit, int]:
    if isinstance(fit, str) and fit not in FITS:
        raise LockinError(f"There is no fit named {fit!r}. Give a `Fit`, or one of {', '.join(FITS)}.")
    fit = FITS[fit] if isinstance(fit, str) else fit
    if fit.cohort not in ("geometry", "behavior"):
        raise LockinError(f"A fit's cohort is geometry or behavior, not {fit.cohort!r}.")
    return fit, int(fold) if fit.cohort == "geometry" else ALL_FOLDS


class Subspaces:
    """Each fit is made once. A fit may be given by its name in `FITS`."""

    def __init__(self, params: Params, items: pd.DataFrame, measurements: Measurements) -> None:
        self.params = params
        self.items = items
        self.measurements = measurements
        self.prepare = cache(self._measure)
        self._sides = cache(self._find_sides)
        self._name = cache(self._find_name)
        self._basis = cache(self._find_basis)
        self.mean_reference = cache(self._find_mean_reference)

    def _find_sides(self, fit: Fit, fold: int) -> Sides:
        items = self.items[self.items.cohort == fit.cohort]
        if items.empty:
            raise LockinError("This study has no geometry cohort to fit directions on. It needs cohorts.geometry.")
        return fit.sides(self.params, items if fold == ALL_FOLDS else items[items.fold != fold])

    def pairs(self, fit: Fit | str, fold: int = ALL_FOLDS) -> Sides:
        """The two sets of trials whose states the fit compares."""
        return self._sides(*_resolved(fit, fold))

    def _find_name(self, fit: Fit, fold: int) -> str:
        return digest([fit.name, *(self.measurements.keys(trials) for trials in self._sides(fit, fold))])

    def name(self, fit: Fit, fold: int, rank: int, layers: tuple[int, ...]) -> str:
        """By its trials, if they say all of it. A user's function may be rewritten, so that is named by its result."""
        if FITS.get(fit.name) is fit or (fit.trials and fit.vectors is _displacements):
            return self._name(*_resolved(fit, fold))
        bases = [self.basis(fit, fold, rank, layers, draw) for draw in range(fit.draws)]
        return digest(np.array(bases, np.float32).tobytes())

    def jobs(self, fit: Fit | str, layers: tuple[int, ...], fold: int = ALL_FOLDS) -> list[Job]:
        """The states that the fit needs."""
        fit, fold = _resolved(fit, fold)
        trials = pd.concat(self._sides(fit, fold))
        if fit.at_every_depth:
            return self.measurements.trial_jobs(trials, range(self.measurements.model_info["depth"]), keep=False)
        return self.measurements.trial_jobs(trials, layers)

    def _measure(self, fit: Fit, fold: int, layers: tuple[int, ...]) -> None:
        self.measurements.measure(self.jobs(fit, layers, fold))

    def _states(self, fit: Fit, fold: int, layers: tuple[int, ...]) -> list[Array]:
        self.prepare(fit, fold, layers)
        return [self.measurements.states(self.measurements.keys(trials), layers) for trials in self._sides(fit, fold)]

    def _find_basis(self, fit: Fit, fold: int, rank: int, layers: tuple[int, ...], draw: int) -> Array:
        widest = max(self.params.analysis.ranks)
        if fit.draws == 1 and rank < widest:
            return self._basis(fit, fold, widest, layers, draw)[:, :rank].copy()  # safetensors scrambles a slice
        noted, reference = self._states(fit, fold, layers)
        trials = self._sides(fit, fold)[0]
        vectors = np.asarray(fit.vectors(Sample(trials, noted, reference, layers, rank, fold, self.params.seed, draw)))
        if vectors.shape[1:] != noted.shape[1:]:
            raise LockinError(
                f"The fit `{fit.name}` must give vectors [any number, {len(layers)}, {noted.shape[2]}], "
                f"not {list(vectors.shape)}."
            )
        return geometry.fit(vectors, rank)

    def basis(self, fit: Fit | str, fold: int, rank: int, layers: tuple[int, ...], draw: int = 0) -> Array:
        """[layers, rank, d]. Lower ranks are slices of one fit, except for random draws."""
        fit, fold = _resolved(fit, fold)
        return self._basis(fit, fold, rank, layers, draw)

    def _find_mean_reference(self, fold: int, layers: tuple[int, ...]) -> Array:
        _, reference = self._states(FITS["stale"], fold, layers)
        return reference.mean(axis=0)
