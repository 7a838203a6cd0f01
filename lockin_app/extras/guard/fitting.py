"""Fit a guard on some of a study's scenes, and read it out on the others.

The states of its many training notes are too large to keep. They go to the scratch folder, and the fit to the store:
`weights`, `biases`, `both`, `probe` and `narrow`. A trial that it has read has the field `readouts` there.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd

from lockin_app.extras.guard import notes, readouts
from lockin_app.extras.guard.fitted import LEAST_DOUBT, Guard
from lockin_app.extras.guard.notes import stated_option
from lockin_kit.files import digest
from lockin_measure.arrays import Array
from lockin_measure.jobs.job import Job, OnePrompt, Rows
from lockin_measure.model import PromptRun
from lockin_measure.stimuli import design
from lockin_measure.stimuli.cohorts import SPARE, WORDINGS_PER_FORCE
from lockin_measure.stimuli.prompts import control_phrase, options_of
from lockin_measure.storage.store import Record
from lockin_utils.analysis.scoring import logit_columns
from lockin_utils.study import plan
from lockin_utils.study.run import Run

FALSE_ALARMS = 0.01  # of the valid notes, the share that may be flagged
MISSES = 0.02  # of the stale notes, the share that may pass with no doubt
MOST_ITEMS = 320  # a ridge fit costs the cube of this
DRAWS = 2  # styled notes for each training item and condition


def _training_items(run: Run) -> pd.DataFrame:
    """Outside the subsample; geometry scenes first."""
    items = run.items[~run.items.scene.isin(plan.subsample(run).scene)]
    scenes = items.sort_values("cohort", ascending=False, kind="stable").scene[:MOST_ITEMS]
    return items[items.scene.isin(scenes)]


@lru_cache(maxsize=1)
def training_trials(run: Run) -> pd.DataFrame:
    """The run's own notes, and styled ones. A `wording` has its own scenes and styles, so both are held out with it."""
    items, known = _training_items(run), notes.STYLES["training"]
    parts = [design.framed(run.params, items, name).assign(styled=False) for name in ("stale", "valid", "irrelevant")]
    for wording, group in items.groupby(items.turn % WORDINGS_PER_FORCE):
        own = known | {"lines": known["lines"][wording::WORDINGS_PER_FORCE]}
        for condition in notes.CONDITIONS:
            drawn = [notes.styled(run.params, group, condition, own, draw) for draw in range(DRAWS)]
            parts += [trials.assign(styled=True) for trials in drawn]
    trials = pd.concat(parts, ignore_index=True)
    return trials.assign(wording=trials.item.map(items.set_index("item").turn) % WORDINGS_PER_FORCE)


@lru_cache(maxsize=1)
def held_out_trials(run: Run) -> pd.DataFrame:
    """The subsample and the spare scenes, with no note and under styles that no fit has met."""
    items = pd.concat([plan.subsample(run), run.every_item[run.every_item.cohort == SPARE]])
    parts = [notes.styled(run.params, items, name, notes.STYLES["test"]) for name in notes.CONDITIONS]
    return pd.concat([*parts, design.with_notes(run.params, items, "none", [""])], ignore_index=True)


@lru_cache(maxsize=1)
def _fit_key(run: Run) -> str:
    trials = training_trials(run)
    return digest(["guard fits", readouts.PENALTY, run.layers, run.measurements.keys(trials), trials.wording.tolist()])


def training_jobs(run: Run) -> list[Job]:
    """None, once the fit is stored."""
    if _fit_key(run) in run.measurements.store.records:
        return []
    return run.measurements.trial_jobs(training_trials(run), run.layers, keep=False)


def _fit(run: Run) -> Record:
    """A fit without each group, then one on all; and the out-of-fold results of each design."""
    trials = training_trials(run)
    run.measurements.measure(training_jobs(run))
    states, wanted = run.measurements.states(run.measurements.keys(trials), run.layers), readouts.targets(trials)
    groups = readouts.groups_of(trials)
    kept = [*(groups != group for group in np.unique(groups)), np.ones(len(trials), bool)]
    weights, biases = zip(*(readouts.ridge(states[rows], wanted[rows]) for rows in kept), strict=True)
    both = readouts.out_of_fold(trials, states, wanted)
    probe = readouts.out_of_fold(trials, states, (trials.condition == "stale").to_numpy())
    narrow = readouts.out_of_fold(trials, states, wanted, train=~trials.styled.to_numpy())
    fields = {"weights": weights, "biases": biases, "both": both, "probe": probe, "narrow": narrow}
    return {name: np.array(values, np.float32) for name, values in fields.items()}


def _stored_fit(run: Run) -> Record:
    store, key = run.measurements.store, _fit_key(run)
    if key not in store.records:
        store.put("guard", {key: _fit(run)})
    return {name: values.astype(float) for name, values in store.records[key].items()}


def _stated(run: Run, trials: pd.DataFrame) -> list[str | None]:
    turns = run.every_item.set_index("item").turn
    stated = []
    for note, target, turn in zip(trials.note, trials.target, turns[trials.item], strict=True):
        stated.append(stated_option(note, target, options_of(run.params, {"turn": turn})))
    return stated


def _scores(run: Run, trials: pd.DataFrame, found: Array) -> Array:
    return readouts.disagreement(readouts.with_stated(found, _stated(run, trials), trials.options.iloc[0]))


def out_of_fold_scores(run: Run) -> pd.DataFrame:
    """Each training trial once per `design`, with the `score` of a fit that met neither its scene nor its style."""
    trials, fit = training_trials(run), _stored_fit(run)
    designs = {
        "the guard": _scores(run, trials, fit["both"]),
        "readouts alone": readouts.disagreement(fit["both"]),
        "readouts alone, fitted on the run's own notes": readouts.disagreement(fit["narrow"]),
        "one probe": fit["probe"],
    }
    return pd.concat([trials.assign(design=name, score=scores) for name, scores in designs.items()], ignore_index=True)


def case_scores(run: Run, trials: pd.DataFrame) -> Array:
    """The scores of trials whose states are kept, each from a fit that did not meet its scene."""
    fit, training = _stored_fit(run), training_trials(run)
    positions = np.unique(readouts.groups_of(training), return_inverse=True)[1]
    without = trials.scene.map(dict(zip(training.scene, positions, strict=True))).fillna(-1).to_numpy(int)
    states = run.states(trials)
    each = np.array([readouts.read(states, *part) for part in zip(fit["weights"], fit["biases"], strict=True)])
    return _scores(run, trials, each[without, np.arange(len(trials))])


def guard_of(run: Run, trials: pd.DataFrame, weights: Array, bias: Array, threshold: float, doubt: float) -> Guard:
    """With the run's model, pinned, and the calibration of the scenes of `trials`."""
    model_info = run.measurements.model_info
    offsets = run.leading_offsets.loc[trials.scene, logit_columns(run.trials)].mean().to_numpy()
    model = run.params.model.model_copy(update={"dtype": model_info["dtype"]})
    if "adapter" not in model_info:  # else the params may name the adapter's revision, where this is the base's
        model = model.model_copy(update={"revision": model_info["revision"]})
    prompts = run.params.prompts.model_copy(update={"control": control_phrase(run.params), "wordings": {}})
    params = run.params.model_copy(update={"model": model, "prompts": prompts})
    return Guard(
        params, run.measurements.identity, run.layers, weights, bias, offsets, threshold, run.measurements.pinned, doubt
    )


@lru_cache(maxsize=1)
def fit_guard(run: Run) -> Guard:
    fit, trials = _stored_fit(run), training_trials(run)
    scores = _scores(run, trials, fit["both"])
    threshold = max(float(np.quantile(scores[trials.condition == "valid"], 1 - FALSE_ALARMS)), LEAST_DOUBT)
    doubt = min(float(np.quantile(scores[trials.condition == "stale"], MISSES)), -LEAST_DOUBT)
    return guard_of(run, trials, fit["weights"][-1], fit["biases"][-1], threshold, doubt)


@dataclass(frozen=True)
class ReadGuard(OnePrompt):
    """The guard's two readouts of a trial."""

    run: Run

    def record(self, rows: Rows, prompts: Sequence[PromptRun]) -> Record:
        guard = fit_guard(self.run)
        states = self.run.measurements.rounded(prompts[0].reading.vectors[None, list(guard.layers)])
        return {"readouts": guard.readouts(states)[0].astype(np.float32)}


def readout_jobs(run: Run, trials: pd.DataFrame) -> list[Job]:
    """The trials' own jobs, then one for each readout."""
    work, own_jobs = ReadGuard(run), run.measurements.trial_jobs(trials)
    keys = [digest([job.keys[0], _fit_key(run)]) for job in own_jobs]
    return own_jobs + [
        replace(job, keys=(key,), fields=("readouts",), work=work) for job, key in zip(own_jobs, keys, strict=True)
    ]


def read_out(run: Run, trials: pd.DataFrame) -> pd.DataFrame:
    """`trials`, measured, with the guard's `score`, `flagged`, `seen`, `named` and `cannot_tell`."""
    guard, jobs = fit_guard(run), readout_jobs(run, trials)  # a fit may measure, so it comes first
    run.measurements.measure(jobs)
    found = np.array([run.measurements.record(job.keys[0])["readouts"] for job in jobs[len(trials) :]], float)
    offsets = run.offsets.reindex(trials.scene.unique()).fillna(run.offsets.mean())  # spare scenes have no reference
    judged = guard.judge(found, _stated(run, trials), trials.options.iloc[0])
    return run.measure(trials, offsets).assign(**judged)
