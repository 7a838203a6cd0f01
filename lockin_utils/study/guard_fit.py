"""Fit a guard on the geometry scenes outside the subsample, and read it out on trials whose states are not kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.linalg

from lockin_utils.analysis.scoring import logit_columns
from lockin_utils.arrays import Array
from lockin_utils.guard import Guard, disagreement
from lockin_utils.stimuli.questions import control_phrase
from lockin_utils.storage.files import digest
from lockin_utils.storage.store import Record
from lockin_utils.study import plan
from lockin_utils.study.jobs import Job
from lockin_utils.study.run import Run

if TYPE_CHECKING:
    from lockin_utils.model.engine import Engine, Primed

# Chosen on the training scenes of SmolVLM-256M, with each wording held out in turn.
PENALTY = 0.1
FALSE_ALARMS = 0.02
MOST_ITEMS = 1000  # a ridge fit costs the cube of this


def training_trials(run: Run) -> pd.DataFrame:
    """Stale, valid and irrelevant notes alike. Trained on stale ones alone, a guard would just contradict the note."""
    items = run.items[(run.items.cohort == "geometry") & ~run.items.scene.isin(plan.subsample(run).scene)]
    return run.trials[run.trials.scene.isin(items.scene[:MOST_ITEMS])].reset_index(drop=True)


def targets(trials: pd.DataFrame) -> Array:
    """[n, 2, options]: the true place and the place that the note names, as centred unit vectors (or zero)."""
    options = np.array(trials.options.iloc[0])
    named = trials.correct.where(trials.condition == "valid", trials.outdated.where(trials.condition == "stale", ""))
    hot = (np.stack([trials.correct, named], axis=1)[..., None] == options).astype(float)
    return (hot - hot.mean(axis=-1, keepdims=True)) / np.sqrt(1 - 1 / len(options))


def ridge(states: Array, wanted: Array) -> tuple[Array, Array]:
    """Weights [layers * d, ...] and bias of a ridge regression on standardised states."""
    features = states.reshape(len(states), -1)
    flat = wanted.reshape(len(wanted), -1).astype(float)
    mean, spread = features.mean(axis=0), features.std(axis=0)
    spread = np.where(spread > 0, spread, np.inf) * np.sqrt(len(mean))
    standard = (features - mean) / spread
    gram = standard @ standard.T + PENALTY * np.eye(len(standard))
    weights = standard.T @ scipy.linalg.solve(gram, flat - flat.mean(axis=0), assume_a="pos") / spread[:, None]
    return weights.reshape(-1, *wanted.shape[1:]), (flat.mean(axis=0) - mean @ weights).reshape(wanted.shape[1:])


def out_of_fold(trials: pd.DataFrame, states: Array, wanted: Array, train: Array | bool = True) -> Array:
    """Predictions for each wording's scenes from a fit on the others; by fold if there is one wording."""
    groups = next(g for g in (trials.wording, trials.fold, trials.item) if g.nunique() > 1).to_numpy()
    predicted = np.zeros(wanted.shape)
    for group in np.unique(groups):
        own = groups == group
        weights, bias = ridge(states[~own & train], wanted[~own & train])
        predicted[own] = np.tensordot(states[own].reshape(own.sum(), -1), weights, 1) + bias
    return predicted


def alarm_threshold(trials: pd.DataFrame, scores: Array) -> float:
    """The score that 2% of the notes that do not contradict the screen exceed."""
    return float(np.quantile(scores[trials.condition != "stale"], 1 - FALSE_ALARMS))


@lru_cache(maxsize=1)
def fit_guard(run: Run) -> Guard:
    trials = training_trials(run)
    states = run.states(trials)
    wanted = targets(trials)
    card = run.meter.card
    threshold = alarm_threshold(trials, disagreement(out_of_fold(trials, states, wanted)))
    offsets = run.leading_offsets.loc[trials.scene, logit_columns(trials)].mean().to_numpy()
    pinned: dict[str, object] = {key: card[key] for key in ("revision", "dtype", "adapter") if key in card}
    model = run.params.model.model_copy(update={"dtype": card["dtype"]})
    if "adapter" not in card:  # else the revision may be the adapter's, and the card's is the base's
        model = model.model_copy(update={"revision": card["revision"]})
    prompts = run.params.prompts.model_copy(update={"control": control_phrase(run.params), "wordings": {}})
    params = run.params.model_copy(update={"model": model, "prompts": prompts})
    return Guard(params, run.meter.identity, run.layers, *ridge(states, wanted), offsets, threshold, pinned)


@dataclass(frozen=True)
class ReadGuard:
    """The guard's two readouts of a trial."""

    def perform(self, primed: Sequence["Primed"], engine: "Engine", run: Run) -> list[Record]:
        states = run.meter.rounded(primed[0].reading.vectors[None, list(run.layers)])
        return [{"readouts": fit_guard(run).readouts(states)[0].astype(np.float32)}]


def readout_jobs(run: Run, trials: pd.DataFrame) -> list[Job]:
    """The trials' own jobs, then one for each readout."""
    fitted_on = digest(["guard", PENALTY, run.layers, run.meter.keys(training_trials(run))])
    readouts = [
        Job(scene, image, (request.query,), (digest([request.key, fitted_on]),), ("readouts",), ReadGuard())
        for scene, image, request in zip(trials.scene, trials.image, run.meter.requests(trials), strict=True)
    ]
    return run.meter.trial_jobs(trials) + readouts


def read_out(run: Run, trials: pd.DataFrame) -> pd.DataFrame:
    """`trials`, measured, with the guard's `score` and the answer that it reads as `seen`."""
    jobs = readout_jobs(run, trials)
    run.meter.measure(jobs, run=run)
    readouts = np.array([run.meter.record(job.keys[0])["readouts"] for job in jobs[len(trials) :]], float)
    options = np.array(trials.options.iloc[0])
    return run.measure(trials).assign(score=disagreement(readouts), seen=options[readouts[:, 0].argmax(axis=1)])
