"""The subspaces that edits use, each fitted on a fold's training scenes and never on the scene that it edits."""

from functools import cache

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError
from lockin_kit.files import digest
from lockin_utils.analysis import geometry
from lockin_utils.arrays import Array
from lockin_utils.params import Params
from lockin_utils.study.fits import FITS, Fit, Sample, Sides
from lockin_utils.study.jobs import Job
from lockin_utils.study.measuring import Meter

ALL_FOLDS = -1


def _resolved(fit: Fit | str, fold: int) -> tuple[Fit, int]:
    if isinstance(fit, str) and fit not in FITS:
        raise LockinError(f"There is no fit named {fit!r}. Give a `Fit`, or one of {', '.join(FITS)}.")
    fit = FITS[fit] if isinstance(fit, str) else fit
    if fit.cohort not in ("geometry", "behavior"):
        raise LockinError(f"A fit's cohort is geometry or behavior, not {fit.cohort!r}.")
    return fit, int(fold) if fit.cohort == "geometry" else ALL_FOLDS


class Subspaces:
    """Each fit is made once. A fit may be given by its name in `FITS`."""

    def __init__(self, params: Params, items: pd.DataFrame, meter: Meter) -> None:
        self.params = params
        self.items = items
        self.meter = meter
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
        return digest([fit.name, *(self.meter.keys(trials) for trials in self._sides(fit, fold))])

    def name(self, fit: Fit, fold: int, rank: int, layers: tuple[int, ...]) -> str:
        """A built-in fit is named by its trials, which needs no state. A user's may be rewritten, so by its result."""
        if FITS.get(fit.name) is fit:
            return self._name(*_resolved(fit, fold))
        bases = [self.basis(fit, fold, rank, layers, draw) for draw in range(fit.draws)]
        return digest(np.array(bases, np.float32).tobytes())

    def jobs(self, fit: Fit | str, layers: tuple[int, ...], fold: int = ALL_FOLDS) -> list[Job]:
        """The states that the fit needs."""
        fit, fold = _resolved(fit, fold)
        trials = pd.concat(self._sides(fit, fold))
        if fit.at_every_depth:
            return self.meter.trial_jobs(trials, range(self.meter.card["depth"]), keep=False)
        return self.meter.trial_jobs(trials, layers)

    def _states(self, fit: Fit, fold: int, layers: tuple[int, ...]) -> list[Array]:
        self.meter.measure(self.jobs(fit, layers, fold))
        return [self.meter.states(self.meter.keys(trials), layers) for trials in self._sides(fit, fold)]

    def _find_basis(self, fit: Fit, fold: int, rank: int, layers: tuple[int, ...], draw: int) -> Array:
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
        widest = rank if fit.draws > 1 else max(rank, *self.params.analysis.ranks)
        return self._basis(fit, fold, widest, layers, draw)[:, :rank]

    def _find_mean_reference(self, fold: int, layers: tuple[int, ...]) -> Array:
        _, reference = self._states(FITS["stale"], fold, layers)
        return reference.mean(axis=0)
