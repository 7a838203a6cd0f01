"""How much of what lay around a place is there on another screenshot, and what may hide a label that has not moved."""

import cv2
import numpy as np

from lockin_kit.clicks import Point
from lockin_kit.patches import INK, Array, Rect, Screen, Shift, shifted, unlike_columns

CELL = 12  # pixels
FEWEST_CELLS = 8  # with something drawn in them
POINTER = (30, 13)  # the most columns that one spoils, and the fewest rows that it has
LEAST_FIELD = 120  # pixels wide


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
    return np.dstack([cv2.Sobel(smooth, cv2.CV_32F, *axis, ksize=1) for axis in ((1, 0), (0, 1))])


def _by_cell(one: Array, other: Array) -> Array:
    products = np.einsum("rcx,rcx->rc", one, other)
    return cv2.resize(products, (products.shape[1] // CELL, len(products) // CELL), interpolation=cv2.INTER_AREA)


def agreement(then: Screen, rect: Rect, now: Screen, shift: Shift, without: Rect | None) -> float | None:
    """Of the cells in which something was drawn, the share with the same shapes now. None if there are too few.

    Letters count for more than a straight line, which is the same wherever it slides to.
    """
    here, earlier, current = _pair(then, rect, now, shift)
    if min(earlier.shape) < CELL:
        return 0
    old, new = _edges(earlier), _edges(current)
    if without:
        left, top, right, bottom = (max(side, 0) for side in shifted(without, (-here[0], -here[1])))
        old[max(top - 3, 0) : bottom + 3, max(left - 3, 0) : right + 3] = 0
    own, others, shared = _by_cell(old, old), _by_cell(new, new), _by_cell(old, new)
    across = _by_cell(old[..., :1], old[..., :1]) / np.maximum(own, 1e-6)
    weights = (own > INK) * np.where((across > 0.1) & (across < 0.9), 1, 0.3)
    if (own > INK).sum() < FEWEST_CELLS:
        return None
    return float(np.sum(weights * (shared**2 > 0.5 * own * others) * (others > own / 16)) / weights.sum())


def is_hidden_by_a_pointer(then: Screen, label: Rect, now: Screen, shift: Shift) -> bool:
    """Whether the label differs only in a few columns, and there also above or below its letters."""
    here, earlier, current = _pair(then, then.clipped((label[0], label[1] - 8, label[2], label[3] + 12)), now, shift)
    if min(earlier.shape) < CELL:
        return False
    old, new = (_edges(pixels)[..., 0] for pixels in (earlier, current))
    own_rows = slice(max(label[1] - here[1], 0), label[3] - here[1])
    unlike = np.flatnonzero(unlike_columns(old[own_rows], new[own_rows]))
    if not len(unlike) or unlike[-1] - unlike[0] > POINTER[0]:
        return not len(unlike)
    changed = np.abs(np.abs(old) - np.abs(new))[:, unlike[0] : unlike[-1] + 1] > INK
    return bool(changed.any(axis=1).sum() >= POINTER[1])


def is_the_same_field(then: Screen, point: Point, now: Screen, shift: Shift) -> bool:
    """Whether a wide field lies around the point on both screens, whatever is typed in it."""
    for down in (0, -10, 10):  # a letter may lie on the point itself
        old = then.field((point[0], max(point[1] + down, 0)))
        there = point[0] + shift[0], max(point[1] + down + shift[1], 0)
        new = old and there[0] < now.size[0] and there[1] < now.size[1] and now.field(there)
        if old and new and old[2] - old[0] >= LEAST_FIELD and np.abs(np.subtract(shifted(old, shift), new)).max() <= 6:
            return True
    return False
