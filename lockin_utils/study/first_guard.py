"""The guard as `07_guard` of release 0.1 fits it, on notes about the target alone. Only that notebook needs this."""

from functools import lru_cache

import numpy as np
import pandas as pd

from lockin_kit.files import digest
from lockin_utils.analysis.readouts import PENALTY, disagreement, out_of_fold, ridge, targets
from lockin_utils.arrays import Array
from lockin_utils.guard import Guard
from lockin_utils.study import guard_fit, plan
from lockin_utils.study.run import Run

FALSE_ALARMS = 0.02
MOST_ITEMS = 1000


def training_trials(run: Run) -> pd.DataFrame:
    items = run.items[(run.items.cohort == "geometry") & ~run.items.scene.isin(plan.subsample(run).scene)]
    return run.trials[run.trials.scene.isin(items.scene[:MOST_ITEMS])].reset_index(drop=True)


def alarm_threshold(trials: pd.DataFrame, scores: Array) -> float:
    return float(np.quantile(scores[trials.condition != "stale"], 1 - FALSE_ALARMS))


@lru_cache(maxsize=1)
def fit_guard(run: Run) -> Guard:
    trials = training_trials(run)
    states, wanted = run.states(trials), targets(trials)
    threshold = alarm_threshold(trials, disagreement(out_of_fold(trials, states, wanted)))
    return guard_fit.guard_of(run, trials, *ridge(states, wanted), threshold)


def read_out(run: Run, trials: pd.DataFrame) -> pd.DataFrame:
    fitted_on = digest(["guard", PENALTY, run.layers, run.meter.keys(training_trials(run))])
    return guard_fit.read_with(run, trials, fit_guard(run), fitted_on)
