"""How much of what lay around a place is there on another screenshot, and what may hide a label that has not moved."""

import cv2
import numpy as np

from lockin_kit.boxes import Point, Rect, Shift, is_empty, opposite
from lockin_kit.patches import INK, PAD, Array, Screen, unlike_columns

CELL = 12  # pixels: about one line of text
FEWEST_CELLS = 8  # with something drawn in them
NEAR = 32  # pixels beside the point. A difference farther away is in another control
POINTER = 14  # the fewest rows that one has
FIELD_WIDTH = 160  # the least that a text field has
FIELD_REACH = 36  # the farthest that its borders lie above or below the point


def _pair(then: Screen, rect: Rect, now: Screen, shift: Shift) -> tuple[Rect, Array, Array]:
    """The part of the rectangle that is on both screens, and its pixels on each."""
    there = now.clipped(rect.shifted(shift))
    if is_empty(there):
        return rect, np.zeros((0, 0)), np.zeros((0, 0))
    here = there.shifted(opposite(shift))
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
        return 0 if min(rect.width, rect.height) >= CELL else None
    old, new = _edges(earlier), _edges(current)
    if without:
        left, top, right, bottom = (max(side, 0) for side in without.within(here))
        old[max(top - 3, 0) : bottom + 3, max(left - 3, 0) : right + 3] = 0
    by_direction = _by_cell(old, old)
    own, others, shared = (each.sum(axis=2) for each in (by_direction, _by_cell(new, new), _by_cell(old, new)))
    across = by_direction[..., 0] / np.maximum(own, 1e-6)
    weights = (own > INK) * np.where((across > 0.1) & (across < 0.9), 1, 0.3)
    if (own > INK).sum() < FEWEST_CELLS:
        return None
    has_the_same_shape = shared**2 > 0.5 * own * others
    is_still_visible = others > own / 16  # at a quarter of its contrast, as behind a dialog's veil
    return float(np.sum(weights * (has_the_same_shape & is_still_visible)) / weights.sum())


def is_much_the_same(then: Screen, now: Screen, shift: Shift, without: Rect) -> bool:
    """Whether half of the edges on all of `then` are where they were. It is rough, and quick."""
    here, earlier, current = _pair(then, then.whole, now, shift)
    if not earlier.size:
        return False
    old, new = (np.diff(pixels[::3, ::2].astype(np.int16)) for pixels in (earlier, current))
    left, top, right, bottom = (max(side, 0) for side in without.within(here))
    old[top // 3 : bottom // 3, left // 2 : right // 2] = 0
    is_an_edge = np.abs(old) > INK
    return bool(2 * (is_an_edge & (np.abs(old - new) < INK)).sum() >= is_an_edge.sum())


def has_only_another_look(then: Screen, label: Rect, point: Point, now: Screen, shift: Shift) -> bool:
    """Whether the label differs only far from the point, or in part and with a pointer or a highlight on it.

    Another letter, unlike those, changes nothing above or below its line.
    """
    with_a_pointer = label._replace(top=label.top - 8, bottom=label.bottom + 12)  # which hangs down from its tip
    here, earlier, current = _pair(then, then.clipped(with_a_pointer), now, shift)
    if min(earlier.shape) < CELL:
        return False
    old, new = (_edges(pixels)[..., 0] for pixels in (earlier, current))
    own_rows = slice(max(label.top - here.top, 0), label.bottom - here.top)
    unlike = unlike_columns(old[own_rows], new[own_rows])
    inked = (np.abs(old[own_rows]) > INK / 2).any(axis=0)
    is_near = np.abs(np.arange(here.left, here.right) - point[0]) <= NEAR
    if (inked & is_near).any() and not unlike[is_near].any():
        return True
    has_a_pointer = (np.abs(np.abs(old) - np.abs(new))[:, unlike] > INK).any(axis=1).sum() >= POINTER
    is_highlighted = abs(np.median(earlier[own_rows]) - np.median(current[own_rows])) > INK
    hidden = (inked & unlike).sum()
    return bool((has_a_pointer and hidden <= 2 * NEAR / 3 + 8) or (is_highlighted and hidden <= 0.8 * inked.sum()))


def is_covered(then: Screen, label: Rect, now: Screen, shift: Shift) -> bool:
    """Whether a pointer or a highlight has come or gone: its background differs, or the rows above or below it do."""
    here, earlier, current = _pair(then, then.clipped(label.grown(0, 4)), now, shift)
    if not earlier.size:
        return False
    is_changed = np.abs(earlier.astype(np.int16) - current) > 2 * INK  # twice, to be clear of JPEG's noise
    is_changed[max(label.top - here.top, 0) + PAD - 1 : label.bottom - here.top - PAD + 1] = False
    return bool(is_changed.any() or abs(np.median(earlier) - np.median(current)) > INK)


def is_blank(screen: Screen, rect: Rect) -> bool:
    inner = screen.clipped(rect)
    return not is_empty(inner) and not (np.abs(screen.fine(inner)) > INK / 2).any()


def _borders(pixels: Array, row: int) -> tuple[int, int] | None:
    """The nearest rows above and below this one in which a level edge crosses nearly all columns."""
    steps = np.abs(pixels[2:].astype(np.int16) - pixels[:-2])
    edges = np.flatnonzero((steps > INK / 4).mean(axis=1) > 0.9) + 1
    above, below = edges[edges < row], edges[edges > row]
    return (int(above[-1]), int(below[0])) if len(above) and len(below) else None


def is_the_same_field(then: Screen, point: Point, now: Screen, shift: Shift) -> bool:
    """Whether the point lies between the same two long borders on both screens, whatever is typed there."""
    x, y = map(round, point)
    for left in (x - FIELD_WIDTH + 10, x - 10):  # the point may be near either end
        stretch = Rect(left, y - FIELD_REACH, left + FIELD_WIDTH, y + FIELD_REACH)
        here, earlier, current = _pair(then, then.clipped(stretch), now, shift)
        if here.width == FIELD_WIDTH and len(earlier) > CELL:
            old, new = (_borders(pixels, y - here.top) for pixels in (earlier, current))
            if old and new and np.abs(np.subtract(old, new)).max() <= 8:  # a field may grow with the focus
                return True
    return False
