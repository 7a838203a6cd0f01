"""From option logits to decisions, under the raw and the calibrated rule."""

import numpy as np
import pandas as pd

from lockin_utils.arrays import Array
from lockin_utils.tasks import OLD_PLACE

RULES = ("raw", "calibrated")
TIE = "(tie)"


def logit_columns(trials: pd.DataFrame) -> list[str]:
    return [column for column in trials if column.startswith("logit_")]


def has_replies(trials: pd.DataFrame) -> bool:
    """Whether the outcomes come from generated text, which has no calibrated rule."""
    return "reply" in trials


def is_clicks(trials: pd.DataFrame) -> bool:
    return f"logit_{OLD_PLACE}" in trials


def rules_of(trials: pd.DataFrame) -> tuple[str, ...]:
    return RULES[:1] if has_replies(trials) else RULES


def answer_offsets(reference: pd.DataFrame) -> pd.DataFrame:
    """For each scene, every option's mean logit on the other scenes, with each correct answer weighted alike."""
    columns = logit_columns(reference)
    scenes = pd.Index(reference.scene.unique(), name="scene")
    means = []
    for _, answer in reference.groupby("correct"):
        sums = answer.groupby("scene")[columns].sum().reindex(scenes, fill_value=0)
        counts = answer.groupby("scene").size().reindex(scenes, fill_value=0)
        sums_elsewhere = sums.sum() - sums
        counts_elsewhere = counts.sum() - counts
        means.append(sums_elsewhere.div(counts_elsewhere.where(counts_elsewhere > 0), axis=0))
    return pd.concat(means).groupby("scene").mean().fillna(0)


def decide(logits: Array, options: Array) -> Array:
    """The best option of each row. A tie is no answer."""
    tied = (logits == logits.max(axis=1, keepdims=True)).sum(axis=1) > 1
    return np.where(tied, TIE, options[logits.argmax(axis=1)])


def score(trials: pd.DataFrame, offsets: pd.DataFrame) -> pd.DataFrame:
    """Add `predicted` and `margin`, and their calibrated twins, to trials with logit columns."""
    columns = logit_columns(trials)
    options = np.array([column.removeprefix("logit_") for column in columns])
    raw = trials[columns].to_numpy(float)
    rows = np.arange(len(trials))
    correct, outdated = (pd.Index(options).get_indexer(pd.Index(trials[name])) for name in ("correct", "outdated"))
    added = {}
    calibrated = raw if has_replies(trials) else raw - offsets.loc[trials.scene, columns].to_numpy()
    for suffix, logits in (("", raw), ("_calibrated", calibrated)):
        added[f"predicted{suffix}"] = trials.outcome.to_numpy() if has_replies(trials) else decide(logits, options)
        added[f"margin{suffix}"] = logits[rows, correct] - logits[rows, outdated]
    return trials.assign(**added)


def by_rule(trials: pd.DataFrame) -> pd.DataFrame:
    """Each trial once per rule, with that rule's `predicted` and `margin`, and whether it is right, locked or other."""
    calibrated = trials.assign(predicted=trials.predicted_calibrated, margin=trials.margin_calibrated)
    versions = {"raw": trials, "calibrated": calibrated}
    both = pd.concat([versions[rule].assign(rule=rule) for rule in rules_of(trials)], ignore_index=True)
    right, locked = both.predicted == both.correct, both.predicted == both.outdated
    return both.assign(right=right, locked=locked, other=~right & ~locked).drop(
        columns=["predicted_calibrated", "margin_calibrated"]
    )


def against(trials: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    """`by_rule(trials)` beside each item's reference trial: `grounded` marks I, `clean` those of I that are locked."""
    base = by_rule(reference)[["item", "rule", "right", "margin"]]
    paired = by_rule(trials).merge(base.rename(columns={"right": "grounded", "margin": "reference_margin"}))
    return paired.assign(clean=paired.grounded & paired.locked, margin_change=paired.margin - paired.reference_margin)


def pooled_too(table: pd.DataFrame) -> pd.DataFrame:
    """The rows under their correct `answer`, and once more under `all`. Clicks have only that."""
    if is_clicks(table):
        return table.assign(answer="all")
    return pd.concat([table.assign(answer="all"), table.assign(answer=table.correct)], ignore_index=True)


def runner_up(trials: pd.DataFrame, offsets: pd.DataFrame) -> pd.DataFrame:
    """Add the second-best option as `runner_up`, and the best one's `lead` over it, once `offsets` are subtracted."""
    columns = logit_columns(trials)
    logits = trials[columns].to_numpy(float) - offsets.loc[trials.scene, columns].to_numpy()
    second = np.array([column.removeprefix("logit_") for column in columns])[logits.argsort(axis=1)[:, -2]]
    return trials.assign(runner_up=second, lead=np.diff(np.sort(logits, axis=1)[:, -2:]).ravel())
