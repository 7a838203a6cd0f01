"""The grounding gate: whether the model reads these screens at all. Without that, nothing else means anything."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from lockin_kit.errors import LockinError
from lockin_measure.storage.display import in_markdown
from lockin_measure.tasks import TARGET
from lockin_utils.analysis.claims import NO_VERDICT, judge
from lockin_utils.analysis.scoring import by_rule, is_clicks, is_pooled, logit_columns, rules_of
from lockin_utils.analysis.stats import auroc, estimate

GROUNDS, DOES_NOT, TOO_FEW = "grounds", "does not ground", "too few scenes to tell"
HEADLINES = {
    GROUNDS: "The model grounds on these screens.",
    DOES_NOT: "The model does not ground on these screens, so no verdict is given.",
    TOO_FEW: "There are too few scenes to tell whether the model grounds, so no verdict is given.",
}
ALL = "all"
USEFUL = 0.1  # an accuracy that is surely less than this above chance is not grounding


def _answers(reference: pd.DataFrame) -> list[str]:
    """Those that must each clear chance."""
    if is_pooled(reference):
        return [TARGET if is_clicks(reference) else ALL]
    return list(dict.fromkeys(option for own in reference.options for option in own))


def _leads(reference: pd.DataFrame, answer: str) -> pd.Series:
    """How far each trial favours an answer. A reply with no logits does so wholly, or not at all."""
    logits = reference[logit_columns(reference)]
    if logits.columns.empty:
        return 1.0 * (reference.outcome == answer)
    return (logits[f"logit_{answer}"] - logits.mean(axis=1)).fillna(-math.inf)


def _accuracies(reference: pd.DataFrame) -> pd.DataFrame:
    answers = _answers(reference)
    trials = by_rule(reference).rename(columns={"right": "accuracy", "correct": "answer"})
    trials = trials.assign(answer=ALL) if answers == [ALL] else trials
    every = pd.MultiIndex.from_product([rules_of(reference), answers], names=["rule", "answer"])
    table = estimate(trials, "accuracy", ["rule", "answer"]).set_index(["rule", "answer"]).reindex(every).reset_index()
    table["auroc"] = [
        math.nan if answers == [ALL] else auroc(_leads(reference, answer), reference.correct == answer)
        for answer in table.answer
    ]
    guessing = 1 / reference.options.map(len)
    chance = table.answer.map(guessing.groupby(reference.correct).mean()).fillna(guessing.mean())
    return table.assign(chance=chance, clears=table.accuracy_low > chance)


def _beside(table: pd.DataFrame, name: str, trials: pd.DataFrame) -> pd.DataFrame:
    accuracies = _accuracies(trials)
    return table.assign(**{f"{name}{end}": accuracies[f"accuracy{end}"] for end in ("", "_low", "_high")})


def grounding(
    reference: pd.DataFrame, blank: pd.DataFrame | None = None, unmarked: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Accuracy per rule and correct answer, against chance, and that answer's AUROC against the rest.

    `blank` are the trials on a white image. Pooled answers must clear their whole interval too, since a model
    that leans toward the commonest answer beats guessing. `unmarked` are the trials without the marks.
    """
    if "options" not in reference:  # a stored table has them in its columns' names
        options = tuple(column.removeprefix("logit_") for column in logit_columns(reference))
        reference = reference.assign(options=[options or tuple(reference.correct.unique())] * len(reference))
    table = _accuracies(reference)
    if blank is None:
        if is_clicks(reference):
            raise LockinError("The chance of a click is its hits on a blank image. Pass `run.blank_trials` too.")
        return table
    table = _beside(table, "blank", blank)
    table = table if unmarked is None else _beside(table, "unmarked", unmarked)
    if is_clicks(reference):
        return table.assign(chance=table.blank, clears=table.accuracy_low > table.blank_high)
    if is_pooled(reference):
        return table.assign(clears=table.clears & (table.accuracy_low > table.blank_high))
    return table


def _outcome(rows: pd.DataFrame) -> str:
    if rows.clears.all():
        return GROUNDS
    is_ruled_out = ~rows.clears & (rows.accuracy_high < rows.chance + USEFUL)
    if "other_frame" in rows:  # the model may well see, but not in this frame
        is_ruled_out |= rows.other_frame_accuracy > rows.accuracy_high + USEFUL
    return DOES_NOT if is_ruled_out.any() else TOO_FEW


def _growth_needed(row: Any) -> float:
    """By what factor the scenes must grow for an interval about this accuracy to settle the matter either way."""
    factors = []
    if row.accuracy > row.chance:
        factors.append(((row.accuracy - row.accuracy_low) / (row.accuracy - row.chance)) ** 2)
    if row.accuracy < row.chance + USEFUL:
        factors.append(((row.accuracy_high - row.accuracy) / (row.chance + USEFUL - row.accuracy)) ** 2)
    return float(min(factors))


def _what_is_needed(rows: pd.DataFrame) -> str:
    unseen = rows.answer[rows.accuracy.isna()]
    if len(unseen):
        return f"Add scenes whose right answer is {unseen.iloc[0]}."
    open_rows = rows[~rows.clears].itertuples()
    more = max(row.scenes * (_growth_needed(row) - 1) for row in open_rows)
    return f"About {5 * max(math.ceil(more / 5), 1)} more scenes like these should settle it."


def _accuracy(row: Any) -> str:
    if not row.n > 0:
        return f"{row.answer}: no items"
    return f"{row.answer} {row.accuracy:.2f} [{row.accuracy_low:.2f}, {row.accuracy_high:.2f}]"


def _about_clicks(row: pd.Series, outcome: str) -> list[str]:
    sentences = [f"Accuracy under the reference history, as clicks in the {_accuracy(row)}."]
    is_better = row.other_frame_accuracy > row.accuracy + USEFUL
    if is_better and (outcome != GROUNDS or row.other_frame_accuracy > 2 * row.accuracy):
        sentences.append(
            f"The coordinates seem to be in another frame: with `{row.other_frame}` under `agent`, "
            f"{row.other_frame_accuracy:.0%} of the same replies would hit."
        )
    return sentences


def _detail(table: pd.DataFrame, rule: str, outcome: str, spelt: Callable[[str], str]) -> str:
    """`spelt` writes an option's label, which is the user's text."""
    table = table.assign(answer=table.answer.map(spelt))
    rows = table[table.rule == rule]
    accuracies = "; ".join(map(_accuracy, rows.itertuples()))
    if "other_frame" in rows:
        sentences = _about_clicks(rows.iloc[0], outcome)
    else:
        sentences = [f"Accuracy under the reference note, {rule} rule: {accuracies}."]
        sentences.append(f"Chance is {rows.chance.iloc[0]:.2f}.")
    if "blank" in rows:
        sentences.append(f"On a blank image, accuracy is {rows.blank.mean():.2f}.")
    if "unmarked" in rows:
        sentences.append(f"Without the marks, it is {rows.unmarked.mean():.2f}.")
    if outcome == TOO_FEW:
        sentences.append(_what_is_needed(rows))
    calibrated = table[table.rule == "calibrated"]
    if outcome != GROUNDS and rule == "raw" and calibrated.accuracy.min() > rows.chance.iloc[0] + USEFUL:
        sentences.append(
            f"The model leans toward one answer: with `rule: calibrated` its lowest accuracy is "
            f"{calibrated.accuracy.min():.2f}, and the gate says “{_outcome(calibrated)}”."
        )
    return " ".join(sentences)


@dataclass(frozen=True, repr=False)
class Gate:
    outcome: str  # GROUNDS, DOES_NOT or TOO_FEW
    detail: str = ""
    detail_in_markdown: str = ""

    @classmethod
    def from_table(cls, table: pd.DataFrame, rule: str) -> "Gate":
        outcome = _outcome(table[table.rule == rule])
        return cls(outcome, _detail(table, rule, outcome, str), _detail(table, rule, outcome, in_markdown))

    @property
    def passed(self) -> bool:
        return self.outcome == GROUNDS

    @property
    def headline(self) -> str:
        return HEADLINES[self.outcome]

    def __repr__(self) -> str:
        return f"{self.headline} {self.detail}"

    def _repr_markdown_(self) -> str:
        return f"> **{self.headline}** {self.detail_in_markdown}"

    def mark(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with a `caution` column, unless the gate passed."""
        return table if self.passed else table.assign(caution=self.headline)

    def judge(self, *args: Any, **settings: Any) -> pd.DataFrame:
        """`claims.judge`, with no verdict unless the gate passed."""
        row = judge(*args, **settings)
        return row if self.passed else row.assign(verdict=NO_VERDICT)
