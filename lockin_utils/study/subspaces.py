"""The subspaces that edits use, each fitted on a fold's training scenes and never on the scene that it edits."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from lockin_utils.analysis import geometry
from lockin_utils.arrays import Array
from lockin_utils.params import STRONGEST
from lockin_utils.stimuli import design
from lockin_utils.storage.files import digest
from lockin_utils.study.measuring import Job

if TYPE_CHECKING:
    from lockin_utils.study.run import Run

ON_BEHAVIOR = ("priming", "place_word", "every_depth")  # fitted on the cohort that shares no scene with any fold


def image_pairs(reference: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each reference trial with one from another screenshot whose answer differs: to the same prompt, if any is."""
    pairs = []
    groups = [group for _, group in reference.groupby(["note", "question"], sort=False)]
    for group in [group for group in groups if group.correct.nunique() > 1] or [reference]:
        for turn, (index, answer) in enumerate(group.correct.items()):
            others = group.index[group.correct != answer]
            pairs += [(index, others[turn % len(others)])] if len(others) else []
    return reference.loc[[one for one, _ in pairs]], reference.loc[[other for _, other in pairs]]


class Subspaces:
    """Fits by source. A fit is named by the trials that it uses, so naming one needs neither states nor an SVD."""

    def __init__(self, run: "Run") -> None:
        self.run = run
        self.pairs, self.name, self._fit = cache(self._pairs), cache(self._name), cache(self._fit_once)
        self.mean_reference = cache(self._mean_reference)

    def _pairs(self, source: str, fold: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The two sets of trials whose states the source compares."""
        trials, items = self.run.design, self.run.items
        apart = source in ON_BEHAVIOR
        trials = trials[trials.cohort == "behavior" if apart else (trials.cohort == "geometry") & (trials.fold != fold)]
        reference = trials[trials.condition == "irrelevant"]
        if source == "image":
            return image_pairs(reference)
        if source == "priming":
            return design.priming_trials(self.run.params, items[items.cohort == "behavior"]), reference
        if source == "place_word":
            return design.place_word_trials(self.run.params, items[items.cohort == "behavior"]), reference
        return trials[trials.condition == "valid" if source == "valid" else trials.force == STRONGEST], reference

    def _name(self, source: str, fold: int) -> str:
        return digest([source, *(self.run.meter.keys(trials) for trials in self.pairs(source, fold))])

    def every_depth_jobs(self) -> list[Job]:
        meter = self.run.meter
        return meter.trial_jobs(pd.concat(self.pairs("every_depth", -1)), range(meter.card["depth"]), keep=False)

    def _states(self, source: str, fold: int, layers: tuple[int, ...]) -> list[Array]:
        meter, sides = self.run.meter, self.pairs(source, fold)
        if source == "every_depth":  # too large to keep with the study, and wanted one layer after another
            meter.measure(self.every_depth_jobs())
        else:
            meter.measure(meter.trial_jobs(pd.concat(sides), layers))
        return [meter.states(meter.keys(trials), layers) for trials in sides]

    def _fit_once(self, source: str, fold: int, rank: int, layers: tuple[int, ...], draw: int) -> Array:
        (noted, reference), seed = self._states(source, fold, layers), self.run.params.seed
        match source:
            case "permuted":
                vectors = noted - reference[geometry.permutation(len(reference), seed, fold)]
            case "mean":
                vectors = (noted - reference).mean(axis=0, keepdims=True)
            case "place_means":
                places = self.pairs(source, fold)[0].outdated.to_numpy()
                vectors = np.stack([(noted - reference)[places == place].mean(axis=0) for place in np.unique(places)])
            case "reference":
                vectors = geometry.centred(reference)
            case "covariance":
                states = geometry.centred(np.concatenate([noted, reference]))
                rngs = [np.random.default_rng([seed, 3, fold + 1, layer, draw]) for layer in layers]
                mixes = [rng.standard_normal((rank, len(states))) @ states[:, i] for i, rng in enumerate(rngs)]
                vectors = np.stack(mixes, axis=1)
            case _:
                vectors = noted - reference
        return geometry.fit(vectors, rank)

    def basis(self, source: str, fold: int, rank: int, layers: tuple[int, ...], draw: int = 0) -> Array:
        """[layers, rank, d]. Lower ranks are slices of one fit, except for random draws, which have no order."""
        fold = -1 if source in ON_BEHAVIOR else fold
        widest = rank if source == "covariance" else max(rank, *self.run.params.analysis.ranks)
        return self._fit(source, fold, widest, layers, draw)[:, :rank]

    def _mean_reference(self, fold: int, layers: tuple[int, ...]) -> Array:
        return self._states("stale", fold, layers)[1].mean(axis=0)
