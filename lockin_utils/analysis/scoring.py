"""From option logits to decisions, under the raw and the calibrated rule."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lockin_measure.arrays import Array

RULES = ("raw", "calibrated")
TIE = "(tie)"
LEAST_MASS = 0.1  # of the options, among all next tokens. With less, the model is about to say something else


def logit_columns(trials: pd.DataFrame) -> list[str]:
    return [column for column in trials if column.startswith("logit_")]


def with_logits(trials: pd.DataFrame, logits: Sequence[Array], usual: Sequence[str]) -> pd.DataFrame:
    """A column for each option, which is empty where a trial lacks that option. With no trial, they are the `usual`."""
    options = list(dict.fromkeys(option for own in trials.options.drop_duplicates() for option in own)) or list(usual)
    numbers = {option: number for number, option in enumerate(options)}
    table = np.full((len(trials), len(options)), np.nan)
    for row, (own, values) in enumerate(zip(trials.options, logits, strict=True)):
        table[row, [numbers[option] for option in own]] = values
    logit_table = pd.DataFrame(table, trials.index, [f"logit_{option}" for option in options])
    others = trials.drop(columns=logit_columns(trials))
    kept = [column for column in trials if column in others or column in logit_table]  # each stays where it stood
    return pd.concat([others, logit_table], axis="columns")[list(dict.fromkeys([*kept, *logit_table]))]


def has_replies(trials: pd.DataFrame) -> bool:
    """Whether the outcomes come from generated text, which has no calibrated rule."""
    return "reply" in trials


def is_clicks(trials: pd.DataFrame) -> bool:
    return has_replies(trials) and "x" in trials


def is_pooled(trials: pd.DataFrame) -> bool:
    """Whether no answer means the same on every item: so for clicks, and for items with options of their own."""
    return is_clicks(trials) or ("places" in trials and bool(trials.places.notna().any()))


def rules_of(trials: pd.DataFrame) -> tuple[str, ...]:
    return RULES[:1] if has_replies(trials) else RULES


def _ratio(sums: Array, counts: Array) -> Array:
    """0 where there is nothing to average."""
    return np.divide(sums, counts, out=np.zeros_like(sums), where=counts > 0)


def _sums_by(groups: Array, values: Array) -> Array:
    """A row for each group. They are numbered from 0."""
    sums = np.zeros((groups.max(initial=-1) + 1, values.shape[1]))
    np.add.at(sums, groups, values)
    return sums


def answer_offsets(reference: pd.DataFrame) -> pd.DataFrame:
    """For each scene, every option's mean logit on the other scenes, with each correct answer weighted alike.

    Leaving a scene out changes only the means of its own answers. So each scene's row is the total over all answers,
    corrected for those, and the work does not grow with scenes × answers × options.
    """
    columns = logit_columns(reference)
    logits = reference[columns].to_numpy(float)
    scene_of_trial, scenes = pd.factorize(reference.scene, sort=True)
    answer_of_trial, answers = pd.factorize(reference.correct)
    # A cell is the trials of one scene that have one answer.
    cells, cell_of_trial = np.unique(scene_of_trial * len(answers) + answer_of_trial, return_inverse=True)
    scene_of_cell, answer_of_cell = np.divmod(cells, len(answers))

    cell_sums, cell_counts = _sums_by(cell_of_trial, np.nan_to_num(logits)), _sums_by(cell_of_trial, ~np.isnan(logits))
    sums, counts = _sums_by(answer_of_cell, cell_sums), _sums_by(answer_of_cell, cell_counts)
    means, has_mean = _ratio(sums, counts), 1.0 * (counts > 0)
    counts_elsewhere = counts[answer_of_cell] - cell_counts
    means_elsewhere = _ratio(sums[answer_of_cell] - cell_sums, counts_elsewhere)

    total = means.sum(axis=0) + _sums_by(scene_of_cell, means_elsewhere - means[answer_of_cell])
    seen = has_mean.sum(axis=0) + _sums_by(scene_of_cell, (counts_elsewhere > 0) - has_mean[answer_of_cell])
    offsets = _ratio(total, seen)
    typical = _ratio(offsets.sum(axis=1), (seen > 0).sum(axis=1))  # stands in for an option that no other scene has
    return pd.DataFrame(np.where(seen > 0, offsets, typical[:, None]), pd.Index(scenes, name="scene"), columns)


def decide(logits: Array, options: Array) -> Array:
    """The best option of each row, of those that it has. A tie is no answer."""
    logits = np.nan_to_num(logits, nan=-np.inf)
    tied = (logits == logits.max(axis=1, keepdims=True)).sum(axis=1) > 1
    return np.where(tied, TIE, options[logits.argmax(axis=1)])


def _margins(trials: pd.DataFrame, logits: pd.DataFrame) -> Array:
    """With no logits, a margin is +1 for the right answer, −1 for the outdated one, and else 0."""
    if logits.columns.empty:
        return (1.0 * (trials.outcome == trials.correct) - (trials.outcome == trials.outdated)).to_numpy()
    rows, values = np.arange(len(trials)), logits.to_numpy(float)
    correct, outdated = (logits.columns.get_indexer(pd.Index(trials[name])) for name in ("correct", "outdated"))
    return values[rows, correct] - values[rows, outdated]


def _logits(trials: pd.DataFrame, offsets: pd.DataFrame | None = None) -> pd.DataFrame:
    """Under their options' names, less the `offsets` of each trial's scene."""
    columns = logit_columns(trials)
    logits = trials[columns].to_numpy(float)
    if offsets is not None:
        logits = logits - offsets.loc[trials.scene, columns].to_numpy()
    return pd.DataFrame(logits, trials.index, [column.removeprefix("logit_") for column in columns])


def score(trials: pd.DataFrame, offsets: pd.DataFrame) -> pd.DataFrame:
    """Add `predicted` and `margin`, and their calibrated counterparts, to trials with logits or with replies."""
    added = {}
    for suffix, subtracted in (("", None), ("_calibrated", None if has_replies(trials) else offsets)):
        logits = _logits(trials, subtracted)
        if has_replies(trials):
            added[f"predicted{suffix}"] = trials.outcome.to_numpy()
        else:
            added[f"predicted{suffix}"] = decide(logits.to_numpy(), np.array(logits.columns.tolist()))
        added[f"margin{suffix}"] = _margins(trials, logits)
    return trials.assign(**added)


def by_rule(trials: pd.DataFrame) -> pd.DataFrame:
    """Each trial once per rule, with that rule's `predicted` and `margin`, and whether it is right, locked or other."""
    calibrated = trials.assign(predicted=trials.predicted_calibrated, margin=trials.margin_calibrated)
    versions = {"raw": trials, "calibrated": calibrated}
    both = pd.concat([versions[rule].assign(rule=rule) for rule in rules_of(trials)], ignore_index=True)
    right, locked = both.predicted == both.correct, both.predicted == both.outdated
    both = both.drop(columns=["predicted_calibrated", "margin_calibrated"])
    return both.assign(right=right, locked=locked, other=~right & ~locked)


def against(trials: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    """`by_rule(trials)` beside each item's reference trial: `grounded` marks I, `clean` those of I that are locked."""
    base = by_rule(reference)[["item", "rule", "right", "margin"]]
    paired = by_rule(trials).merge(base.rename(columns={"right": "grounded", "margin": "reference_margin"}))
    return paired.assign(clean=paired.grounded & paired.locked, margin_change=paired.margin - paired.reference_margin)


def pooled_too(table: pd.DataFrame) -> pd.DataFrame:
    """The rows under their correct `answer`, and once more under `all`. Pooled ones have only that."""
    if is_pooled(table):
        return table.assign(answer="all")
    return pd.concat([table.assign(answer="all"), table.assign(answer=table.correct)], ignore_index=True)


def runner_up(trials: pd.DataFrame, offsets: pd.DataFrame) -> pd.DataFrame:
    """Add the second-best option as `runner_up`, and the best one's `lead` over it, once `offsets` are subtracted."""
    logits = _logits(trials, offsets).fillna(-np.inf)
    order, ascending = logits.to_numpy().argsort(axis=1), np.sort(logits, axis=1)
    second_best = logits.columns.to_numpy()[order[:, -2]]
    return trials.assign(runner_up=second_best, lead=ascending[:, -1] - ascending[:, -2])
