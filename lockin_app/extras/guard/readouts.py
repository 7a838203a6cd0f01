"""The guard's arithmetic: two ridge readouts of the late states, and their disagreement."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

from lockin_measure.arrays import Array

PENALTY = 0.1  # chosen on the training scenes of SmolVLM-256M, with each wording held out in turn


def coded(answers: Array, options: Sequence[str]) -> Array:
    """Each answer as a centred unit vector over the options; what is no option, as zero."""
    hot = (answers[..., None] == np.array(options)).astype(float)
    return (hot - hot.mean(axis=-1, keepdims=True)) / np.sqrt(1 - 1 / len(options))


def targets(trials: pd.DataFrame) -> Array:
    """[n, 2, options]: the true place, and the place that the note names for the target."""
    named = trials.correct.where(trials.condition == "valid", trials.outdated.where(trials.condition == "stale", ""))
    return coded(np.stack([trials.correct, named], axis=1), trials.options.iloc[0])


def with_stated(readouts: Array, stated: Sequence[str | None], options: Sequence[str]) -> Array:
    """The readouts, with what a note plainly states in place of the second. None leaves the readout."""
    is_plain = np.array([answer is not None for answer in stated])
    named = np.where(is_plain[:, None], coded(np.array(stated, object), options), readouts[:, 1])
    return np.stack([readouts[:, 0], named], axis=1)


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


def read(states: Array, weights: Array, bias: Array) -> Array:
    """The readouts [n, ...] of states [n, layers, d]."""
    return np.tensordot(states.reshape(len(states), len(weights)), weights, 1) + bias


def disagreement(readouts: Array) -> Array:
    """From readouts [n, 2, options]: near -1 if the note agrees with the screen, 0 if it is silent, else above."""
    return -(readouts[:, 0] * readouts[:, 1]).sum(axis=1)


def groups_of(trials: pd.DataFrame) -> Array:
    """What is held out in turn: the wordings, or the folds if there is one wording."""
    return next(group for group in (trials.wording, trials.fold, trials.item) if group.nunique() > 1).to_numpy()


def out_of_fold(trials: pd.DataFrame, states: Array, wanted: Array, train: Array | bool = True) -> Array:
    """Predictions for each group's scenes, from a fit on the other groups' trials that `train` marks."""
    groups = groups_of(trials)
    predicted = np.zeros(wanted.shape)
    for group in np.unique(groups):
        own = groups == group
        predicted[own] = read(states[own], *ridge(states[~own & train], wanted[~own & train]))
    return predicted
