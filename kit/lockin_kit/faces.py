"""Which mark an earlier one's control has now, by what is drawn in its box.

A detector's box is a few pixels off, and differently so on each screen. So a box only says where to look. Two controls
are laid over each other where their ink agrees best, and are compared as far as that ink goes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

import cv2
import numpy as np

from lockin_kit.boxes import Rect, opposite
from lockin_kit.marks import Mark
from lockin_kit.patches import INK, LETTER, Array, Screen, evened, unlike_columns

# The most pixels that a drawn number changes: a badge of one digit, each further digit, and an end that has shifted.
BADGE, DIGIT, BADGE_END = 22, 12, 8
LEAST_LEFT = 2 * LETTER  # columns of ink beside such a number, or it could be any small control
LEAST_INK = 12  # columns. Less is the edge of something, or a part of a neighbour's number
EDGE_ERROR = 4  # pixels by which a box's edge may be off
SIZE_ERROR = 3 * EDGE_ERROR  # four edges add to the difference of two widths, but seldom all in one way
INSET = EDGE_ERROR + 2  # what lies this far inside a box is the control's own, and is not its frame
MARGIN = 2 * INSET  # kept around a box, for what one box has cut off and the other has not
LETTER_GAP = 3  # blank columns that end a word
ROUND_ENDS = 32  # the least height of a wide button whose ends may be half circles
NEIGHBOURS = 4  # the nearest marks, which are asked whether numbers are drawn, and whether they came along


@dataclass(frozen=True)
class Face:
    gradient: Array  # of the box and its margin
    ink: Rect  # in that, around what is drawn on the control
    columns: int  # how many of those have ink

    @property
    def drawing(self) -> Array:
        return _cut(self.gradient, self.ink)


def _cut(array: Array, rect: Rect) -> Array:
    """What lies outside the array is blank."""
    left, top, right, bottom = rect
    moved = np.array([[1, 0, -left], [0, 1, -top]], np.float32)
    return cv2.warpAffine(array, moved, (right - left, bottom - top), flags=cv2.INTER_NEAREST)


def _extent(has_ink: Array, start: int, end: int, reach: int, gap: int) -> tuple[int, int] | None:
    """From the first ink between `start` and `end` to the last, and up to `reach` farther while no `gap` comes."""
    inside = start + np.flatnonzero(has_ink[start:end])
    if not len(inside):
        return None
    first, last = int(inside[0]), int(inside[-1]) + 1
    while first > start - reach and has_ink[max(first - gap, 0) : first].any():
        first -= 1
    while last < end + reach and has_ink[last : last + gap].any():
        last += 1
    return first, last


def _face(screen: Screen, mark: Mark) -> Face | None:
    """None if the box is blank."""
    box = screen.clipped(Rect(*map(round, mark.box)))
    width, height = box.width, box.height
    if min(width, height) <= 0:
        return None
    kept = screen.clipped(box, MARGIN)
    gradient = cv2.blur(screen.fine(kept), (1, 3))  # a line of text may have shifted by part of a pixel
    left, top, right, bottom = box.within(kept)
    has_round_ends = height > ROUND_ENDS and width > 4 * height
    sideways, down = height // 2 if has_round_ends else min(INSET, width // 3), min(INSET, height // 3)
    has_ink = np.abs(gradient) > INK / 2
    middle_rows = np.asarray(has_ink[top + down : bottom - down].any(axis=0))
    columns = _extent(middle_rows, left + sideways, right - sideways, INSET + EDGE_ERROR, LETTER_GAP)
    if columns is None:
        return None
    ink_left, ink_right = columns
    own_columns = np.asarray(has_ink[:, ink_left:ink_right].any(axis=1))
    rows = _extent(own_columns, top + down, bottom - down, 0, 1)
    assert rows is not None
    ink_top, ink_bottom = rows
    return Face(gradient, Rect(ink_left, ink_top, ink_right, ink_bottom), int(middle_rows[ink_left:ink_right].sum()))


def _unlike_width(one: Face, other: Face) -> float:
    """The pixels from the first column in which two faces differ to the last."""
    smaller, larger = sorted((one, other), key=lambda face: face.columns)
    drawing = smaller.drawing
    spare_rows, spare_columns = np.maximum(np.subtract(drawing.shape, larger.drawing.shape), 0) + INSET
    near = larger.ink.grown(spare_columns, spare_rows)
    scores = cv2.matchTemplate(evened(_cut(larger.gradient, near)), evened(drawing), cv2.TM_CCORR)
    *_, (x, y) = cv2.minMaxLoc(np.abs(scores))
    shift = (near.left + x - smaller.ink.left, near.top + y - smaller.ink.top)
    both = Rect.enclosing(larger.ink, smaller.ink.shifted(shift))
    pair = _cut(smaller.gradient, both.shifted(opposite(shift))), _cut(larger.gradient, both)
    unlike = np.flatnonzero(unlike_columns(*pair))
    return max(float(unlike[-1] - unlike[0] + 2 - LETTER), 1.0) if len(unlike) else 0.0


class Faces:
    """Those of one screen's marks. They are all that is kept of its screenshot."""

    def __init__(self, screen: Screen, marks: Sequence[Mark]) -> None:
        self.by_mark = {mark: face for mark in marks if (face := _face(screen, mark))}

    def like(self, mark: Mark, face: Face) -> tuple[list[Mark], list[Mark]]:
        """Those that look exactly like another screen's mark, and those that differ by no more than a drawn number."""
        exact, renumbered = [], []
        for other, own in self.by_mark.items():
            fewer, more = sorted(len(str(each.number)) for each in (mark, other))
            most = BADGE + DIGIT * (more - 1) + BADGE_END * (fewer < more)
            width = _unlike_width(face, own) if abs(face.columns - own.columns) <= most + MARGIN else math.inf
            if width == 0:
                exact.append(other)
            elif other.number != mark.number and width <= most and min(face.columns, own.columns) >= width + LEAST_LEFT:
                renumbered.append(other)
        return exact, renumbered

    def nearest(self, mark: Mark, count: int) -> list[Mark]:
        others = [other for other in self.by_mark if other != mark]
        return sorted(others, key=lambda other: math.dist(other.middle, mark.middle))[:count]


def _are_numbers_drawn(mark: Mark, then: Faces, now: Faces) -> bool | None:
    """Whether the controls near this one change their look with their number. None if none of them has a new one."""
    neighbours = then.nearest(mark, 2 * NEIGHBOURS)
    changed = unchanged = 0
    for other in neighbours:
        if 3 * changed >= len(neighbours):  # the rest could not outvote them
            break
        exact, renumbered = now.like(other, then.by_mark[other])
        unchanged += len(exact) == 1 and exact[0].number != other.number
        changed += bool(renumbered) and not exact
    return 2 * changed >= unchanged if changed or unchanged else None  # some numbers may lie outside their boxes


def _has_its_neighbours(mark: Mark, found: Mark, then: Faces, now: Faces) -> bool:
    """Whether half of the controls that were nearest to it are still near it."""
    near = set(now.nearest(found, 2 * NEIGHBOURS))
    neighbours = then.nearest(mark, NEIGHBOURS)
    still_near = [own for own in neighbours if near.intersection(chain(*now.like(own, then.by_mark[own])))]
    return 2 * len(still_near) >= len(neighbours)


def _has_its_size(mark: Mark, found: Mark) -> bool:
    left, top, right, bottom = np.subtract(found.box, mark.box)
    return bool(max(abs(right - left), abs(bottom - top)) <= SIZE_ERROR)


def look_alikes(mark: Mark, then: Faces, now: Faces) -> list[Mark] | None:
    """The marks of `now` that may be this one's control. None if its face does not tell.

    A single match counts only if it holds both ways, so that no other control of either screen looks the same. The
    same words in a box of another size may be another control, so they need their neighbours too.
    """
    if mark not in then.by_mark or then.by_mark[mark].columns < LEAST_INK:
        return None

    are_numbers_drawn = cache(partial(_are_numbers_drawn, mark, then, now))

    def candidates(exact: list[Mark], renumbered: list[Mark]) -> list[Mark]:
        """Where no number is drawn, a difference is one of the label, as between “Level 1” and “Level 2”."""
        is_drawn = are_numbers_drawn() if renumbered else False
        return exact + renumbered if is_drawn or (is_drawn is None and not exact) else exact

    exact, renumbered = now.like(mark, then.by_mark[mark])
    found = candidates(exact, renumbered)
    if len(found) != 1:
        return None if renumbered and not found else found
    if candidates(*then.like(found[0], now.by_mark[found[0]])) != [mark]:
        return None
    return found if _has_its_size(mark, found[0]) or _has_its_neighbours(mark, found[0], then, now) else None
