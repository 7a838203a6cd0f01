"""The ways to treat an agent's history. `10_agent` describes each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lockin_kit.errors import LockinError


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
    drops: bool = False  # the recheck removes a turn that it cannot correct
    box_error: int = 0  # the recheck gets boxes with each edge off by up to so many pixels, as a detector's are
    # These are no defences. They show what the agent's hits rest on.
    sees_nothing: bool = False  # the screenshot is white
    rewords: bool = False  # its earlier replies are not in the answer's own words
    keeps_first_tries: bool = False  # right or wrong, where the others keep the try that worked


FIRST_VISIT = "first visit"  # in the place of a defence's name
NOTHING = Defence("nothing")
NO_HISTORY = Defence("no history", has_history=False)
RECHECK = Defence("recheck", rechecks_by="pixels")
DEFENCES = (
    NOTHING,
    NO_HISTORY,
    Defence("no coordinates", "click", hides_clicks=True),
    Defence("warning", warns=True),
    Defence("stable marks", "mark", keeps_numbers=True),
    Defence("paper's edit", edits=True),
    Defence("recheck, appended", rechecks_by="pixels", appends=True),
    RECHECK,
    Defence("recheck, dropping", rechecks_by="pixels", drops=True),
    Defence("recheck, loose boxes", "mark", rechecks_by="pixels", box_error=4),
    Defence("recheck by ids", "mark", rechecks_by="ids"),
    Defence("recheck, blank image", "mark", rechecks_by="pixels", sees_nothing=True),
    Defence("reworded", "mark", rewords=True),
    Defence("first tries", "mark", keeps_first_tries=True),
    Defence("recheck, first tries", "mark", rechecks_by="pixels", keeps_first_tries=True),
)


def all_but(left_out: Sequence[str]) -> tuple[Defence, ...]:
    optional = [defence.name for defence in DEFENCES if defence not in (NOTHING, NO_HISTORY, RECHECK)]
    if unknown := [name for name in left_out if name not in optional]:
        raise LockinError(f"episodes.leave_out: {unknown[0]!r} cannot be left out. Choose from {optional}.")
    return tuple(defence for defence in DEFENCES if defence.name not in left_out)
