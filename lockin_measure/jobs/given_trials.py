"""A user may change a column of the trials that a run gave. A change that would not reach the model is refused.

`prompt` is made of the other columns, and `question` and `note` of the `target`. In a conversation, the model is shown
the `chat`, which `note` and `question` only describe.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import pandas as pd

from lockin_kit.errors import LockinError
from lockin_measure.jobs.keys import KeyedTrial
from lockin_measure.storage.store import Store
from lockin_measure.storage.tables import rows_of

REMEDIES = {
    "prompt": "Change `note`, `question` or `prefill`, of which it is made, or drop the column. For a prompt that is "
    "wholly your own, use `Model.run`.",
    "target": "Change `note` and `question`, which name it.",
    "note": "These trials are conversations: change their `chat`, or add a note with `run.ask`.",
    "question": "These trials are conversations: change their `chat`.",
}
LABELS = ("item", "condition", "force")


def _rows(trials: pd.DataFrame) -> list[dict[str, Any]]:
    return rows_of(trials.filter([*LABELS, *REMEDIES]))


def _asked(trial: Mapping[str, Any], keyed: KeyedTrial) -> dict[str, Hashable]:
    """For each column that a change to may be idle, what tells its trial from others."""
    query = keyed.query
    shown = (trial.get("item"), keyed.image, query.messages, query.prefill, query.options)
    # A trial with a new note still has its old prompt, and may have become another condition's. Its labels tell.
    labelled = (shown, trial.get("condition"), str(trial.get("force")))
    asked: dict[str, Hashable] = {"prompt": labelled, "target": shown}
    return asked | ({"note": shown, "question": shown} if keyed.chat else {})


class GivenTrials:
    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores = stores
        self._values: dict[tuple[str, Hashable], set[str]] = defaultdict(set)
        self._prompts: set[object] = set()  # that the model has been given, also in an earlier run

    def remember(self, trials: pd.DataFrame, keyed_trials: Sequence[KeyedTrial]) -> None:
        for trial, keyed in zip(_rows(trials), keyed_trials, strict=True):
            for column, asked in _asked(trial, keyed).items():
                if column in trial:
                    self._values[column, asked].add(trial[column])

    def _was_asked(self, prompt: str) -> bool:
        if prompt not in self._prompts:
            self._prompts = {record.get("prompt") for store in self._stores for record in store.records.values()}
        return prompt in self._prompts

    def _idle_change(self, trial: Mapping[str, Any], keyed: KeyedTrial) -> str | None:
        for column, asked in _asked(trial, keyed).items():
            value, given = trial.get(column), self._values.get((column, asked))
            if not isinstance(value, str):
                continue
            if (given and value not in given) or (column == "prompt" and not self._was_asked(value)):
                return column
        return None

    def require_no_idle_change(self, trials: pd.DataFrame, keyed_trials: Sequence[KeyedTrial]) -> None:
        for trial, keyed in zip(_rows(trials), keyed_trials, strict=True):
            if column := self._idle_change(trial, keyed):
                raise LockinError(
                    f"The `{column}` of item {trial.get('item')} is not the one that this run gave, and that change "
                    f"would not reach the model. {REMEDIES[column]}"
                )
