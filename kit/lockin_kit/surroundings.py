"""How much of what lay around a place is there on another screenshot, and what may hide a label that has not moved."""

import cv2
import numpy as np

from lockin_kit.clicks import Point
from lockin_kit.patches import INK, PAD, Array, Rect, Screen, Shift, shifted, unlike_columns

CELL = 12  # pixels
FEWEST_CELLS = 8  # with something drawn in them
NEAR = 32  # pixels beside the point. A difference farther away is in another control
POINTER = 14  # the fewest rows that one has
FIELD = (160, 36)  # the least width of one, and the farthest that its borders lie above or below the point


def _pair(then: Screen, rect: Rect, now: Screen, shift: Shift) -> tuple[Rect, Array, Array]:
    """The part of the rectangle that is on both screens, and its pixels on each."""
    there = now.clipped(shifted(rect, shift))
    if there[0] >= there[2] or there[1] >= there[3]:
        return rect, np.zeros((0, 0)), np.zeros((0, 0))
    here = shifted(there, (-shift[0], -shift[1]))
    return here, then.pixels(here), now.pixels(there)


def _edges(grey: Array) -> Array:
    """[rows, columns, 2]."""
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 1.0)
    return cv2.merge([cv2.Sobel(smooth, cv2.CV_32F, *axis, ksize=1) for axis in ((1, 0), (0, 1))])


def _by_cell(one: Array, other: Array) -> Array:
    """The mean product in each cell, for each of the two directions."""
    rows, columns = len(one) // CELL, one.shape[1] // CELL
    return cv2.resize((one * other)[: rows * CELL, : columns * CELL], (columns, rows), interpolation=cv2.INTER_AREA)


def agreement(then: Screen, rect: Rect, now: Screen, shift: Shift, without: Rect | None = None) -> float | None:
    """Of the cells in which something was drawn, the share with the same shapes now. None if there are too few.

    Letters count for more than a straight line, which is the same wherever it slides to.
    """
    here, earlier, current = _pair(then, rect, now, shift)
    if min(earlier.shape) < CELL:
        return 0 if min(rect[2] - rect[0], rect[3] - rect[1]) >= CELL else None
    old, new = _edges(earlier), _edges(current)
    if without:
        left, top, right, bottom = (max(side, 0) for side in shifted(without, (-here[0], -here[1])))
        old[max(top - 3, 0) : bottom + 3, max(left - 3, 0) : right + 3] = 0
    by_direction = _by_cell(old, old)
    own, others, shared = (each.sum(axis=2) for each in (by_direction, _by_cell(new, new), _by_cell(old, new)))
    across = by_direction[..., 0] / np.maximum(own, 1e-6)
    weights = (own > INK) * np.where((across > 0.1) & (across < 0.9), 1, 0.3)
    if (own > INK).sum() < FEWEST_CELLS:
        return None
    return float(np.sum(weights * (shared**2 > 0.5 * own * others) * (others > own / 16)) / weights.sum())


def is_much_the_same(then: Screen, now: Screen, shift: Shift, without: Rect) -> bool:
    """Whether half of the edges on all of `then` are where they were. It is rough, and quick."""
    here, earlier, current = _pair(then, (0, 0, *then.size), now, shift)
    if not earlier.size:
        return False
    old, new = (np.diff(pixels[::3, ::2].astype(np.int16)) for pixels in (earlier, current))
    left, top, right, bottom = (max(side, 0) for side in shifted(without, (-here[0], -here[1])))
    old[top // 3 : bottom // 3, left // 2 : right // 2] = 0
    is_an_edge = np.abs(old) > INK
    return bool(2 * (is_an_edge & (np.abs(old - new) < INK)).sum() >= is_an_edge.sum())


def has_only_another_look(then: Screen, label: Rect, point: Point, now: Screen, shift: Shift) -> bool:
    """Whether the label differs only far from the point, or in part and with a pointer or a highlight on it.

    Another letter, unlike those, changes nothing above or below its line.
    """
    here, earlier, current = _pair(then, then.clipped((label[0], label[1] - 8, label[2], label[3] + 12)), now, shift)
    if min(earlier.shape) < CELL:
        return False
    old, new = (_edges(pixels)[..., 0] for pixels in (earlier, current))
    own_rows = slice(max(label[1] - here[1], 0), label[3] - here[1])
    unlike = unlike_columns(old[own_rows], new[own_rows])
    inked = (np.abs(old[own_rows]) > INK / 2).any(axis=0)
    is_near = np.abs(np.arange(here[0], here[2]) - point[0]) <= NEAR
    if (inked & is_near).any() and not unlike[is_near].any():
        return True
    has_a_pointer = (np.abs(np.abs(old) - np.abs(new))[:, unlike] > INK).any(axis=1).sum() >= POINTER
    is_highlighted = abs(np.median(earlier[own_rows]) - np.median(current[own_rows])) > INK
    hidden = (inked & unlike).sum()
    return bool((has_a_pointer and hidden <= 2 * NEAR / 3 + 8) or (is_highlighted and hidden <= 0.8 * inked.sum()))


def is_covered(then: Screen, label: Rect, now: Screen, shift: Shift) -> bool:
    """Whether a pointer or a highlight has come or gone: its background differs, or the rows above or below it do."""
    here, earlier, current = _pair(then, then.clipped((label[0], label[1] - 4, label[2], label[3] + 4)), now, shift)
    if not earlier.size:
        return False
    is_changed = np.abs(earlier.astype(np.int16) - current) > 2 * INK  # twice, to be clear of JPEG's noise
    is_changed[max(label[1] - here[1], 0) + PAD - 1 : label[3] - here[1] - PAD + 1] = False
    return bool(is_changed.any() or abs(np.median(earlier) - np.median(current)) > INK)


def is_blank(screen: Screen, rect: Rect) -> bool:
    inner = screen.clipped(rect)
    return inner[0] < inner[2] and inner[1] < inner[3] and not (np.abs(screen.fine(inner)) > INK / 2).any()


def _borders(pixels: Array, row: int) -> tuple[int, int] | None:
    """The nearest rows above and below this one in which a level edge crosses nearly all columns."""
    steps = np.abs(pixels[2:].astype(np.int16) - pixels[:-2])
    edges = np.flatnonzero((steps > INK / 4).mean(axis=1) > 0.9) + 1
    above, below = edges[edges < row], edges[edges > row]
    return (int(above[-1]), int(below[0])) if len(above) and len(below) else None


def is_the_same_field(then: Screen, point: Point, now: Screen, shift: Shift) -> bool:
    """Whether the point lies between the same two long borders on both screens, whatever is typed there."""
    x, y = map(round, point)
    for left in (x - FIELD[0] + 10, x - 10):
        here, *both = _pair(then, then.clipped((left, y - FIELD[1], left + FIELD[0], y + FIELD[1])), now, shift)
        if here[2] - here[0] == FIELD[0] and len(both[0]) > CELL:
            old, new = (_borders(pixels, y - here[1]) for pixels in both)
            if old and new and np.abs(np.subtract(old, new)).max() <= 8:  # a field may grow with the focus
                return True
    return False
