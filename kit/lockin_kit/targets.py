"""What is kept of the control that an action went to, and where that control is on a later screen."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lockin_kit.boxes import Point, Size
from lockin_kit.clicks import is_on_screen
from lockin_kit.faces import Faces, look_alikes
from lockin_kit.identities import is_named, namesakes
from lockin_kit.landmarks import Landmarks
from lockin_kit.marks import Mark, Place
from lockin_kit.patches import Screen
from lockin_kit.places import Recheck, find
from lockin_kit.screenshots import screenshot_of
from lockin_kit.words import Page

# Why an action cannot be checked on any later screen.
NO_SCREENSHOT = "its screenshot is not there"
OFF_SCREEN = "it lies outside its screenshot"
NO_MARKS = "the marks of its screen are not given"
NO_SUCH_MARK = "no mark had its number"


class Sight:
    """One screen: its screenshot, its marks, or both. The screenshot is opened when it is first needed."""

    def __init__(self, screenshot: Any = None, marks: list[Mark] | None = None) -> None:
        self.screenshot, self.marks = screenshot, marks
        self.landmarks: dict[Point, Landmarks] = {}  # of the points that were clicked on it

    @cached_property
    def page(self) -> Page | None:
        return None if self.screenshot is None else Page(Screen.of(screenshot_of(self.screenshot)))

    @cached_property
    def pixels(self) -> int | None:
        """Equal for two screens that look exactly the same."""
        return hash((self.page.size, self.page.screen.grey.tobytes())) if self.page else None

    @cached_property
    def faces(self) -> Faces | None:
        return Faces(self.page.screen, self.marks or []) if self.page else None

    def keep(self) -> None:
        """Open the screenshot now if a later action may need it, since the caller may go on to overwrite it."""
        if self.marks is None or not all(is_named(mark, self.marks) for mark in self.marks):
            _ = self.page


@dataclass(frozen=True, eq=False)
class Target:
    """The control that an action went to. Of its screenshot, it holds only what is needed to find it again."""

    place: Place  # the click in pixels, or the mark's number
    point: Point | None = None  # the click, or the middle of the mark
    goal: Hashable = None  # what the agent was asked to hit, if that is known
    problem: str = ""  # why it cannot be found again
    size: Size | None = field(default=None, repr=False)
    pixels: int | None = field(default=None, repr=False)
    landmarks: Landmarks | None = field(default=None, repr=False)
    mark: Mark | None = field(default=None, repr=False)
    marks: list[Mark] | None = field(default=None, repr=False)
    faces: Faces | None = field(default=None, repr=False)


def _clicked(point: Point, sight: Sight, goal: Hashable) -> Target:
    if sight.page is None:
        return Target(point, point, goal, NO_SCREENSHOT)
    if not is_on_screen(point, sight.page.size):
        return Target(point, point, goal, OFF_SCREEN)
    if point not in sight.landmarks:
        sight.landmarks[point] = Landmarks.of(sight.page, point)
    return Target(point, point, goal, size=sight.page.size, pixels=sight.pixels, landmarks=sight.landmarks[point])


def _marked(number: int, sight: Sight, goal: Hashable) -> Target:
    if sight.marks is None:
        return Target(number, None, goal, NO_MARKS, pixels=sight.pixels)
    mark = next((mark for mark in sight.marks if mark.number == number), None)
    if mark is None:
        return Target(number, None, goal, NO_SUCH_MARK)
    if is_named(mark, sight.marks) or (mark.label and sight.screenshot is None):
        return Target(number, mark.middle, goal, mark=mark, marks=sight.marks)
    if sight.screenshot is None and not mark.id:
        return Target(number, mark.middle, goal, NO_SCREENSHOT)
    return Target(number, mark.middle, goal, pixels=sight.pixels, mark=mark, marks=sight.marks, faces=sight.faces)


def target_at(place: Place, sight: Sight, goal: Hashable = None) -> Target:
    return _marked(place, sight, goal) if isinstance(place, int) else _clicked(place, sight, goal)


def _marks_now(target: Target, now: Sight) -> list[Mark] | None:
    """Those that may be its control's. None if nothing tells."""
    if not (target.mark and target.marks and now.marks is not None):
        return None
    if target.marks == now.marks and (target.faces is None or target.pixels == now.pixels):
        return [target.mark] if target.faces or target.mark.label or is_named(target.mark, target.marks) else None
    if not now.marks:
        return []
    if (named := namesakes(target.mark, target.marks, now.marks)) is not None:
        return named
    if not (target.faces and now.faces):
        return None
    found = look_alikes(target.mark, target.faces, now.faces)
    is_contradicted = any(own.label and target.mark.label not in (None, own.label) for own in found or ())
    return None if is_contradicted else found


def _mark_found(target: Target, now: Sight) -> Recheck:
    marks = _marks_now(target, now)
    if marks is None or len(marks) > 1:
        return Recheck("unsure")
    if not marks:
        return Recheck("gone", is_taken_away=True)
    return Recheck("same" if marks[0].number == target.place else "moved", marks[0].middle, marks[0].number)


def found_on(target: Target, now: Sight) -> Recheck:
    if target.mark:
        return _mark_found(target, now)
    if target.pixels is not None and target.pixels == now.pixels:
        return Recheck("same", target.point, target.place if isinstance(target.place, int) else None)
    return find(target.landmarks, now.page) if target.landmarks and now.page else Recheck("unsure")
