"""Points and boxes on a screen. A box is its left, top, right and bottom, and y grows downward."""

from typing import NamedTuple

Point = tuple[float, float]
Size = tuple[int, int]  # width, height
Shift = tuple[int, int]  # across, down
Box = tuple[float, float, float, float]


def centre(box: Box) -> Point:
    left, top, right, bottom = box
    return (left + right) / 2, (top + bottom) / 2


def size_of(box: Box) -> tuple[float, float]:
    left, top, right, bottom = box
    return right - left, bottom - top


def is_empty(box: Box) -> bool:
    return min(size_of(box)) <= 0


def area(box: Box) -> float:
    width, height = size_of(box)
    return 0 if is_empty(box) else width * height


def contains(box: Box, point: Point) -> bool:
    """Its edges count."""
    left, top, right, bottom = box
    x, y = point
    return left <= x <= right and top <= y <= bottom


def intersection(one: Box, other: Box) -> Box:
    lefts, tops, rights, bottoms = zip(one, other, strict=True)
    return max(lefts), max(tops), min(rights), min(bottoms)


def overlap(one: Box, other: Box) -> bool:
    return not is_empty(intersection(one, other))


def relative_to(window: Box, box: Box) -> Box:
    """The box, measured from the window's top left corner."""
    across, down, _, _ = window
    left, top, right, bottom = box
    return left - across, top - down, right - across, bottom - down


def opposite(shift: Shift) -> Shift:
    across, down = shift
    return -across, -down


class Rect(NamedTuple):
    """A box of whole pixels. Its right and its bottom lie just outside it, as the end of a slice does."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def around(cls, point: Point, across: int, down: int) -> "Rect":
        x, y = map(round, point)
        return cls(x - across, y - down, x + across, y + down)

    @classmethod
    def enclosing(cls, *rects: "Rect") -> "Rect":
        lefts, tops, rights, bottoms = zip(*rects, strict=True)
        return cls(min(lefts), min(tops), max(rights), max(bottoms))

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def corner(self) -> Shift:
        """The top left one."""
        return self.left, self.top

    def shifted(self, shift: Shift) -> "Rect":
        across, down = shift
        return Rect(self.left + across, self.top + down, self.right + across, self.bottom + down)

    def within(self, outer: "Rect") -> "Rect":
        """As it lies in an array that was cut at `outer`."""
        return self.shifted(opposite(outer.corner))

    def grown(self, across: int, down: int) -> "Rect":
        return Rect(self.left - across, self.top - down, self.right + across, self.bottom + down)

    def gaps_to(self, point: Point) -> tuple[float, float]:
        """Sideways, and up or down. Both are 0 for a point inside."""
        x, y = point
        return max(self.left - x, x - self.right, 0), max(self.top - y, y - self.bottom, 0)
