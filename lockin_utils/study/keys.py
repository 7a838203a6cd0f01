"""What a measurement depends on, as one record. The model is shown only what that record holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lockin_utils.model.prompting import Query, is_open
from lockin_utils.storage.files import digest

# Part of every key. Raise it when the same request would give another result.
RECIPE = 1
# Each column of a trial is in one of these two.
KEYED_COLUMNS = ("image", "note", "question", "prefill", "options", "commands")
BOOKKEEPING_COLUMNS = (
    *("item", "scene", "cohort", "fold", "task", "target"),
    *("condition", "force", "wording", "correct", "outdated"),
)


@dataclass(frozen=True)
class Request:
    """One prompt on one screenshot, put to one model."""

    model: dict[str, Any]  # its identity, with the revisions that were resolved
    dtype: str
    image: str  # a digest of the file
    note: str
    question: str
    prefill: str
    options: tuple[str, ...]
    commands: tuple[str, ...]

    @classmethod
    def of(cls, trial: Mapping[Any, Any], model: dict[str, Any], dtype: str, image: str) -> "Request":
        commands = trial.get("commands")
        commands = commands if isinstance(commands, tuple) else ()
        text = {name: trial[name] for name in ("note", "question", "prefill")}
        return cls(model, dtype, image, options=tuple(trial["options"]), commands=commands, **text)

    @property
    def query(self) -> Query:
        return Query(f"{self.note}\n{self.question}".strip(), self.prefill, self.options, self.commands)

    @property
    def key(self) -> str:
        """The order is part of the store's format. A later field is appended only where it is in use."""
        parts = [RECIPE, self.model, self.dtype, self.image, self.note, self.question, self.prefill, self.options]
        if self.commands or is_open(self.prefill):
            parts.append(["verbatim", self.commands])
        return digest(parts)


def query_of(trial: Mapping[Any, Any]) -> Query:
    return Request.of(trial, {}, "", "").query


def card_key(identity: dict[str, Any], dtype: str) -> str:
    """`dtype` is the one in the params, so perhaps `auto`."""
    return digest([RECIPE, "model", identity, dtype])
