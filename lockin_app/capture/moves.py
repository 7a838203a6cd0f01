"""Which two screens of a page to keep, and which of the controls that moved between them. No browser is needed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from lockin_kit.boxes import Box, Size, centre, contains, intersection, relative_to, size_of
from lockin_kit.marks import Mark
from lockin_measure.stimuli.datasets import giveaway
from lockin_measure.tasks import Task

LONGEST_NAME = 40  # characters; more is a sentence, which no user would call a control by
OVERHANG = 4  # CSS pixels of a target that a screenshot may cut off
CLEARANCE = 0.1  # between a target's centre and a dividing line, as a share of the screenshot


@dataclass(frozen=True)
class Control:
    element: str  # the same wherever the element moves within one loaded page
    name: str
    written: bool  # the name can be read on the screen, and is not only an ARIA label or a tooltip
    kind: str
    box: Box  # in CSS pixels
    uncovered: bool
    text_box: Box | None = None  # around its written name


@dataclass(frozen=True)
class View:
    """A state that a page can be put into."""

    viewport: Size
    scroll: int = 0
    reversed_group: int | None = None
    older: bool = False  # the page's other version


@dataclass(frozen=True)
class Move:
    """Two views, and the controls that are in one place in the first and in another in the second."""

    kind: str
    views: tuple[View, View]
    windows: tuple[Box, Box]  # the part of each viewport that is kept
    targets: tuple[tuple[Control, Control], ...]  # with boxes from the window's corner


def windows(first: Size, second: Size, side: int | None) -> Iterator[tuple[Box, Box]]:
    """Whole viewports, or each square of a 5 by 5 grid. A square lies alike in both, so that it causes no move."""
    if side is None:
        yield (0, 0, *first), (0, 0, *second)
        return
    width, height = map(min, first, second)
    side = min(side, width, height)
    lefts = sorted({(width - side) * step // 4 for step in range(5)})
    tops = sorted({(height - side) * step // 4 for step in range(5)})
    for left, top in product(lefts, tops):
        square = (left, top, left + side, top + side)
        yield square, square


def _size(window: Box) -> Size:
    width, height = size_of(window)
    return round(width), round(height)


def _clear_place(box: Box, size: Size, task: Task) -> str | None:
    """The box's place, if it is not close to a dividing line."""
    x, y = centre(box)
    reach_x, reach_y = (CLEARANCE * side for side in size)
    place = task.place_of(box, size)
    return place if place == task.place_of((x - reach_x, y - reach_y, x + reach_x, y + reach_y), size) else None


def _in_window(controls: Iterable[Control], window: Box) -> list[Control]:
    """The controls that lie in the window and share their name with no other that shows there, even in part."""
    width, height = _size(window)
    names: Counter[str] = Counter()
    whole = []
    for control in controls:
        left, top, right, bottom = box = relative_to(window, control.box)
        if right > 0 and bottom > 0 and left < width and top < height:
            names[control.name.casefold()] += 1
        if control.uncovered and max(-left, -top, right - width, bottom - height) <= OVERHANG:
            whole.append(replace(control, box=intersection(box, (0, 0, width, height))))
    return [control for control in whole if names[control.name.casefold()] == 1]


def marks_in(controls: Iterable[Control], window: Box, scale: float = 1) -> list[Mark]:
    """Every control whose middle and whose name show in the window, numbered in the page's order."""

    def in_pixels(box: Box) -> Box:
        left, top, right, bottom = intersection(relative_to(window, box), (0, 0, *_size(window)))
        return round(left * scale), round(top * scale), round(right * scale), round(bottom * scale)

    marks: list[Mark] = []
    for control in controls:
        text_box = control.text_box or control.box
        if control.uncovered and contains(window, centre(control.box)) and contains(window, centre(text_box)):
            boxes = {"box": in_pixels(control.box), "text_box": in_pixels(text_box)}
            marks.append(Mark(number=len(marks) + 1, label=control.name, id=control.element, **boxes))
    return marks


def by_name(controls: Sequence[Control]) -> list[Control]:
    """For two versions of a page, which share no element: a control is known by a name that it alone has."""
    names = Counter(control.name for control in controls)
    return [
        replace(control, element=control.name, uncovered=control.uncovered and names[control.name] == 1)
        for control in controls
    ]


@dataclass
class Chooser:
    """Picks moves page after page, and prefers labels, kinds of control, kinds of move and places that are rare yet."""

    task: Task
    most_targets: int
    written_only: bool
    most_marks: int | None = None  # a target must be among so many of its screen's first controls
    taken: Counter[tuple[str, object]] = field(default_factory=Counter)

    def _usable(self, control: Control) -> bool:
        has_word = any(character.isalpha() for character in control.name)
        readable = control.written or not self.written_only
        return has_word and readable and len(control.name) <= LONGEST_NAME and not giveaway(control.name, self.task)

    def placed(self, controls: Sequence[Control], window: Box) -> dict[str, tuple[Control, str]]:
        """Each possible target with its place, or with the number of its mark, by element."""
        usable = filter(self._usable, _in_window(controls, window))
        if self.task.has_marks:
            numbers = {mark.id: str(mark.number) for mark in marks_in(controls, window)[: self.most_marks]}
            places = [(control, numbers.get(control.element)) for control in usable]
        else:
            places = [(control, _clear_place(control.box, _size(window), self.task)) for control in usable]
        return {control.element: (control, place) for control, place in places if place}

    def standing(self, controls: Sequence[Control], window: Box) -> list[Control]:
        """The targets of a screen on which nothing has to move."""
        return [control for control in _in_window(controls, window) if self._usable(control)][: self.most_targets]

    def _rarity(self, topic: str, value: object) -> float:
        """From 1 for a value that has not been taken, toward 0 for one that is all that has been."""
        total = sum(count for (known, _), count in self.taken.items() if known == topic)
        return (1 - self.taken[topic, value] / (total + 4)) ** 2

    def _worth(self, control: Control, window: Box) -> float:
        fresh = 0.25 ** self.taken["name", control.name.casefold()]
        return fresh * self._rarity("kind", control.kind) * self._rarity("column", _column(control, window))

    def move(
        self, kind: str, views: tuple[View, View], windows: tuple[Box, Box], controls: Sequence[Sequence[Control]]
    ) -> Move:
        """The best targets that change their place between two screens, given each screen's controls."""
        first, second = map(self.placed, controls, windows)
        moved = [
            (control, second[element][0])
            for element, (control, place) in first.items()
            if element in second and second[element][0].name == control.name and second[element][1] != place
        ]
        moved.sort(key=lambda target: -self._worth(target[0], windows[0]))
        return Move(kind, views, windows, tuple(moved[: self.most_targets]))

    def ranked(self, moves: Iterable[Move]) -> list[Move]:
        """The moves that have a target, best first."""

        def worth(move: Move) -> float:
            targets = sum(self._worth(control, move.windows[0]) for control, _ in move.targets)
            return targets * self._rarity("move", move.kind)

        return sorted((move for move in moves if move.targets), key=worth, reverse=True)

    def take(self, move: Move) -> None:
        self.taken["move", move.kind] += 1
        for control, _ in move.targets:
            column = _column(control, move.windows[0])
            self.taken.update([("name", control.name.casefold()), ("kind", control.kind), ("column", column)])


def _column(control: Control, window: Box) -> int:
    """In which third of the window's width the control begins."""
    left, *_ = control.box
    width, _ = _size(window)
    return int(3 * left / width)
