"""One conversation's screens and actions, with no message format. It is all the memory that the kit has."""

import math
import numbers
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from lockin_kit.boxes import Point, Size
from lockin_kit.clicks import point_from
from lockin_kit.errors import LockinError
from lockin_kit.marks import Place, parse_marks
from lockin_kit.places import Recheck
from lockin_kit.targets import Sight, Target, found_on, target_at

NEAR = 0.02  # of the screen's longer side: two clicks this close are on one place
EXACT = 3  # pixels. Most clicks near a control that is gone are meant, so only one this close is taken for a repeat
MOST_REMEMBERED = 1000  # actions that a new one is compared with. A click's landmarks take up to 0.4 MB
# Why a repeat is not settled, beside a target's own problems.
CANNOT_BE_TOLD = "its control cannot be told on this screen"
ANOTHER_GOAL = "the request had other words"


@dataclass(frozen=True)
class Repeat:
    """An action goes where the one to `target` went. `now` says what has become of that control."""

    target: Target
    now: Recheck
    doubt: str = ""  # why it is not settled that the earlier action is outdated, or that this one repeats it


@dataclass(frozen=True)
class Reply:
    """What `recheck_messages` keeps of one. It holds no text."""

    key: int  # a hash of its texts
    screenshot: int | None  # a fingerprint
    size: Size | None = None
    targets: dict[Place, Target] = field(default_factory=dict)


@dataclass(frozen=True)
class History:
    """The messages that `recheck_messages` met last."""

    replies: list[Reply] = field(default_factory=list)
    unanswered: Sight | None = None  # the screen that the next reply will answer
    screenshot: int | None = None  # that one's fingerprint


def _place_from(action: Any) -> Place:
    if isinstance(action, numbers.Integral) and not isinstance(action, bool):
        return int(action)
    return point_from(action, "An action must be a mark's number, or x and y in pixels")


class Tracker:
    """Tell it each screenshot with `see`, and each action with `act`. It needs no image twice.

    An action is a click in pixels of the screenshot, as `read_click` gives it, or the number of a mark. With
    `relative`, the agent writes shares of the screen, so its old numbers mean another pixel once the size has changed.
    """

    def __init__(self, relative: bool = False) -> None:
        self.relative = relative
        self.targets: deque[Target] = deque(maxlen=MOST_REMEMBERED)
        self.sight: Sight | None = None
        self.history = History()
        self._found: dict[Hashable, Recheck] = {}  # on `sight`
        self._stale: set[Target] = set()  # they were repeats themselves, and so are no better guide

    def see(self, screenshot: Any = None, marks: Any = None) -> None:
        """The current screen: a screenshot in any form that `recheck` takes, its marks, or both."""
        if screenshot is None and marks is None:
            raise LockinError("Give `see` a screenshot, its `marks`, or both.")
        sight = Sight(screenshot, None if marks is None else parse_marks(marks, "this screen"))
        pixels = sight.pixels  # it is opened now, since the caller may go on to overwrite it
        if not (self.sight and pixels == self.sight.pixels and sight.marks == self.sight.marks):
            self.look_at(sight)

    def look_at(self, sight: Sight) -> None:
        if sight is not self.sight:
            self.sight, self._found = sight, {}

    def _current(self) -> Sight:
        if self.sight is None:
            raise LockinError("This tracker has seen no screen yet. Call `see` first.")
        return self.sight

    def act(self, action: Any, goal: Hashable = None) -> Target:
        """An action that was carried out on the current screen. `goal` is what it was to hit, if you know that."""
        place = _place_from(action)
        repeat = self.repeats(place, goal)
        target = target_at(place, self._current(), goal)
        is_on_nothing = target.landmarks is not None and target.landmarks.label is None
        if repeat and (repeat.now.status == "moved" or is_on_nothing):
            self._stale.add(target)
        if len(self.targets) == MOST_REMEMBERED:
            self._stale.discard(self.targets[0])
        self.targets.append(target)
        return target

    def where(self, target: Target) -> Recheck:
        """Where the control of an earlier action is on the current screen."""
        if not isinstance(target, Target):
            raise LockinError(f"`where` takes what `act` returned, not {target!r}.")
        key = (target.pixels, target.place) if target.landmarks else target  # one click on one screen is sought once
        if key not in self._found:
            self._found[key] = found_on(target, self._current())
        return self._found[key]

    def repeats(self, action: Any, goal: Hashable = None) -> Repeat | None:
        """The earlier action that this one would repeat, if its control has moved or is gone. Nothing is recorded."""
        repeat = self.may_repeat(action, goal)
        return None if repeat is None or repeat.doubt else repeat

    def may_repeat(self, action: Any, goal: Hashable = None) -> Repeat | None:
        """As `repeats`, but also one that is not settled, with its `doubt`."""
        place = _place_from(action)
        self._current()
        earlier = self._latest_at(place, goal)
        if earlier is None:
            return None
        now = self.where(earlier)
        if not self._is_outdated(earlier, now, place):
            return None
        if now.status == "unsure":
            return Repeat(earlier, now, earlier.problem or CANNOT_BE_TOLD)
        return Repeat(earlier, now, "" if _may_be_one_goal(goal, earlier.goal) else ANOTHER_GOAL)

    def _latest_at(self, place: Place, goal: Hashable) -> Target | None:
        """One with this goal comes before any other."""
        other = None
        for target in reversed(self.targets):
            if target in self._stale or not self._is_at(target, place):
                continue
            if _may_be_one_goal(goal, target.goal):
                return target
            other = other or target
        return other

    def _is_at(self, target: Target, place: Place) -> bool:
        if isinstance(place, int) or isinstance(target.place, int):
            return place == target.place
        return self._is_near(place, self._written_again(target.place, target.size))

    def _is_outdated(self, target: Target, now: Recheck, place: Place) -> bool:
        """Whether the action would miss that control, or may."""
        if isinstance(place, int) or isinstance(target.place, int):
            return now.status != "same"
        if now.point:
            return not self._is_near(place, now.point)
        return now.status == "unsure" or math.dist(place, self._written_again(target.place, target.size)) <= EXACT

    def _is_near(self, one: Point, other: Point) -> bool:
        page = self._current().page
        return math.dist(one, other) <= (NEAR * max(page.size) if page else EXACT)

    def _written_again(self, point: Point, size: Size | None) -> Point:
        """Where the numbers of an earlier click would land on the current screen."""
        page = self._current().page
        if not (self.relative and size and page):
            return point
        x, y = point
        (width, height), (old_width, old_height) = page.size, size
        return x * width / old_width, y * height / old_height


def _may_be_one_goal(goal: Hashable, other: Hashable) -> bool:
    return goal is None or other is None or goal == other
