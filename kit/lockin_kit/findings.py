"""Play one run of a log to a tracker: which steps had an outdated action behind them, and which repeated it."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from lockin_kit.actions import UNREAD, Reader, actions_in, unread
from lockin_kit.agents import Agent
from lockin_kit.boxes import Size
from lockin_kit.clicks import is_on_screen, to_pixels
from lockin_kit.conversations import Turn
from lockin_kit.marks import AN_AMOUNT, NUMBER, Forms, Place
from lockin_kit.replies import acting_part
from lockin_kit.targets import OFF_SCREEN, Sight, Target
from lockin_kit.tracker import Repeat, Tracker

# The worst that a step's history holds. `unsure` if nothing in it is known to be outdated, and something may be.
EXPOSURES = ("moved", "gone", "unsure", "same")
LOOKED_BACK = 30  # actions of a step's history that count for its exposure, so that a step's cost does not grow
LONGEST_REQUEST = 200  # a longer one is an observation, and names no one control
ROUTINE = re.compile(
    r"screenshot|observation|\bstep\s*\d|current (?:url|page|screen)|next (?:step|action|move)|(?:do|what's|what) next"
    r"|(?:^|[.!:]\s)\W*(?:please )?(?:go on|continue|next)\b(?: with\b|\W*$)",
    re.IGNORECASE,
)
ANY_NUMBER = (Forms(NUMBER), Forms(f"[{NUMBER}]"))  # forms that have no verb of their own


@dataclass(frozen=True)
class Step:
    number: int  # counted from 1, among the replies
    turn: Turn
    screenshot: Path | bytes | None  # None if it cannot be had


@dataclass(frozen=True)
class Finding:
    """At `again`, the agent acted at `place`, as it had at `first`."""

    first: Step
    again: Step
    place: Place
    repeat: Repeat


@dataclass
class Tally:
    clicks: int = 0
    has_numbers: bool = False  # the clicks name marks
    exposures: Counter[str] = field(default_factory=Counter)  # of the steps that had an action behind them
    is_cut_short: bool = False  # some step had more actions behind it than were looked at
    found: list[Finding] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # clicks, by the reason

    def add(self, other: "Tally") -> None:
        self.clicks += other.clicks
        self.has_numbers |= other.has_numbers
        self.exposures += other.exposures
        self.is_cut_short |= other.is_cut_short
        self.found += other.found
        self.skipped += other.skipped


def _goal(turn: Turn) -> str | None:
    """Its request, if that can tell one control from another."""
    request = turn.request
    return request if 0 < len(request) < LONGEST_REQUEST and not ROUTINE.search(request) else None


class Follower:
    """Of one run, whose replies are read in one way."""

    def __init__(self, reader: Reader | None) -> None:
        self.reader = reader
        self.tally = Tally()
        self._tracker = Tracker(relative=isinstance(reader, Agent) and isinstance(reader.frame, int))
        self._steps: dict[Target, Step] = {}

    def _written(self, turn: Turn, size: Size) -> list[Place]:
        if self.reader is None:
            self.tally.skipped[UNREAD] += len(unread(turn.texts, has_marks=bool(turn.marks)))
            return []
        if self.reader in ANY_NUMBER and AN_AMOUNT.match(acting_part(turn.reply)):
            return []
        places: list[Place] = []
        for action in actions_in(turn.texts, self.reader):
            if action.numbers is None or action.problem:
                self.tally.skipped[action.problem or UNREAD] += 1
            elif isinstance(self.reader, Agent) and isinstance(action.numbers, tuple):
                places.append(to_pixels(*action.numbers, self.reader, size))
            else:
                places.append(action.numbers)
        return places

    def _places(self, turn: Turn, size: Size, is_shown: bool) -> list[Place]:
        places = self._written(turn, size) if turn.place is None else [turn.place]
        on_screen = [place for place in places if isinstance(place, int) or not is_shown or is_on_screen(place, size)]
        self.tally.skipped[OFF_SCREEN] += len(places) - len(on_screen)
        return on_screen

    def _exposure(self, repeats: list[Repeat]) -> str:
        statuses = {repeat.now.status for repeat in repeats}
        for target in islice(reversed(self._tracker.targets), LOOKED_BACK):
            if "moved" in statuses:
                break
            statuses.add(self._tracker.where(target).status)
        self.tally.is_cut_short |= len(self._tracker.targets) > LOOKED_BACK
        return min(statuses, key=EXPOSURES.index)

    def follow(self, step: Step, sight: Sight, size: Size) -> None:
        """Without a screenshot, `size` is that of another one of the run."""
        tracker, goal = self._tracker, _goal(step.turn)
        tracker.look_at(sight)
        places = self._places(step.turn, size, sight.page is not None)
        repeats = {place: repeat for place in places if (repeat := tracker.may_repeat(place, goal))}
        if tracker.targets:
            self.tally.exposures[self._exposure(list(repeats.values()))] += 1
        self.tally.found += [Finding(self._steps[own.target], step, place, own) for place, own in repeats.items()]
        self.tally.clicks += len(places)
        self.tally.has_numbers |= any(isinstance(place, int) for place in places)
        self._steps |= {tracker.act(place, goal): step for place in places}
        if len(self._steps) > 2 * len(tracker.targets):  # let go of the landmarks that the tracker has forgotten
            self._steps = {target: self._steps[target] for target in tracker.targets}
