"""The ways to treat an agent's history. `10_agent` describes each."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Defence:
    name: str
    only_for: Literal["mark", "click"] | None = None  # the kind of reply
    has_history: bool = True
    hides_clicks: bool = False
    warns: bool = False
    keeps_numbers: bool = False  # each control has the mark that it had when it was first seen
    edits: bool = False
    rechecks_by: Literal["pixels", "ids"] | None = None
    appends: bool = False  # the recheck's corrections follow the request, and the history stays


FIRST_VISIT = "first visit"  # in the place of a defence's name
NOTHING = Defence("nothing")
NO_HISTORY = Defence("no history", has_history=False)
DEFENCES = (
    NOTHING,
    NO_HISTORY,
    Defence("no coordinates", "click", hides_clicks=True),
    Defence("warning", warns=True),
    Defence("stable marks", "mark", keeps_numbers=True),
    Defence("paper's edit", edits=True),
    Defence("recheck, appended", rechecks_by="pixels", appends=True),
    Defence("recheck", rechecks_by="pixels"),
    Defence("recheck by ids", "mark", rechecks_by="ids"),
)
