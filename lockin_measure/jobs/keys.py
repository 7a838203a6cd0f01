"""What a measurement depends on, as one record. The model is shown only what that record holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from lockin_kit.clicks import Written
from lockin_kit.files import digest
from lockin_measure.chat import Chat, shots
from lockin_measure.model import Query
from lockin_measure.spacing import BY_SCRIPT, BY_WIDTH, is_open

# Part of every key. Raise it when the same request would give another result.
RECIPE = 1
# Each column of a trial is in one of these two.
OPTIONAL_COLUMNS = {  # with their defaults
    "commands": (),
    "system": "",
    "chat": (),
    "answers": (),
    "longest_reply": 0,
    "spacing": BY_SCRIPT,
}
KEYED_COLUMNS = ("image", "note", "question", "prefill", "options", *OPTIONAL_COLUMNS)
BOOKKEEPING_COLUMNS = (
    *("item", "scene", "cohort", "fold", "task", "target", "places"),
    *("condition", "force", "wording", "correct", "outdated"),
)


@dataclass(frozen=True)
class KeyedTrial:
    """One prompt on one screenshot, put to one model."""

    model: dict[str, Any]  # its identity, with the revisions that were resolved
    dtype: str
    image: str  # a digest of the file
    path: str  # where that lies, which is not keyed
    note: str
    question: str
    prefill: str
    options: tuple[str, ...]
    commands: tuple[str, ...]
    system: str
    chat: Chat
    answers: tuple[Written, ...]
    longest_reply: int
    spacing: str
    older: tuple[str, ...] = ()  # digests of the old screenshots in `chat`

    @classmethod
    def of(
        cls, trial: Mapping[Any, Any], model: dict[str, Any], dtype: str, digest_of: Callable[[str], str]
    ) -> "KeyedTrial":
        """`digest_of` takes a screenshot's path."""
        texts = ("note", "question", "prefill")
        fields: dict[str, Any] = {name: "" if pd.isna(trial[name]) else trial[name] for name in texts}
        for name, default in OPTIONAL_COLUMNS.items():  # a table fills the gaps with NaN
            fields[name] = trial[name] if isinstance(trial.get(name), type(default)) else default
        older = tuple(digest_of(shot.path) for shot in shots(fields["chat"]) if shot.path)
        return cls(
            model,
            dtype,
            digest_of(trial["image"]),
            trial["image"],
            options=tuple(trial["options"]),
            older=older,
            **fields,
        )

    @property
    def query(self) -> Query:
        text = f"{self.note}\n{self.question}".strip()
        optional = {name: getattr(self, name) for name in OPTIONAL_COLUMNS}
        return Query(text, self.prefill, self.options, image=self.path, **optional)

    @property
    def key(self) -> str:
        """The order is part of the store's format. A later field is appended only where it is in use."""
        parts = [RECIPE, self.model, self.dtype, self.image, self.note, self.question, self.prefill, self.options]
        is_joined = is_open(self.prefill, self.spacing)
        if self.commands or is_joined:
            parts.append(["verbatim", self.commands])
        if self.commands and is_joined != is_open(self.prefill, BY_WIDTH):
            parts.append(["joined", is_joined])
        conversation = [self.system, self.chat, self.answers, self.longest_reply, self.older]
        if any(conversation):
            parts.append(["conversation", *conversation])
        return digest(parts)


def query_of(trial: Mapping[Any, Any]) -> Query:
    return KeyedTrial.of(trial, {}, "", str).query


def model_info_key(identity: dict[str, Any], dtype: str) -> str:
    """`dtype` is the one in the params, so perhaps `auto`."""
    return digest([RECIPE, "model", identity, dtype])
