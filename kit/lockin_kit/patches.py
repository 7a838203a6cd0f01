"""Find a label on one screenshot, and its likenesses on another. OpenCV is imported only here.

All is done on the horizontal gradient of the brightness. It shows letters and icons, but no background, underline or
horizontal border. A change of colour only scales it, and an inversion flips its sign.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lockin_kit.clicks import Point

Array = NDArray[Any]
Rect = tuple[int, int, int, int]  # left, top, right, bottom
INK = 20  # the least step in brightness that is part of a mark
BORDER = 22  # pixels; a straight edge this tall is no letter
ABOVE, BESIDE = 80, 700  # how far from the point marks are looked for
PAD = 3
RING = 14  # pixels; a level edge this long is no letter
RING_WIDTH = 4
TALLEST_FIELD = 120
CANDIDATES = 30
LEAST_LIKENESS = 0.4


def _gradient(grey: Array) -> Array:
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 0.9)
    return cv2.Sobel(smooth, cv2.CV_32F, 1, 0, ksize=1)


def _evened(gradient: Array) -> Array:
    """For searching: one hard edge must not outweigh a word."""
    return gradient.clip(-1.5 * INK, 1.5 * INK)


class Screen:
    def __init__(self, image: Image.Image) -> None:
        self.grey = np.asarray(image.convert("L"))

    @cached_property
    def coarse(self) -> Array:
        """The gradient at half the size, where a search of the whole screen is quick."""
        return _evened(cv2.Sobel(cv2.pyrDown(self.grey), cv2.CV_32F, 1, 0, ksize=1))

    def clipped(self, rect: Rect, by: int = 0) -> Rect:
        """The rectangle, grown by some pixels, as far as it is on the screen."""
        height, width = self.grey.shape
        return max(rect[0] - by, 0), max(rect[1] - by, 0), min(rect[2] + by, width), min(rect[3] + by, height)

    def pixels(self, rect: Rect) -> Array:
        return self.grey[rect[1] : rect[3], rect[0] : rect[2]]

    def fine(self, rect: Rect) -> Array:
        left, top, *_ = wider = self.clipped(rect, PAD)
        return _gradient(self.pixels(wider))[rect[1] - top : rect[3] - top, rect[0] - left : rect[2] - left]

    def without_ring(self, mark: Rect) -> Rect:
        """What lies inside, if an outline hugs the mark."""
        left, top, right, bottom = mark
        sides = _ring_sides(self.pixels(self.clipped(mark, 1)))
        is_ringed = sides[0] and sides[-1] and bottom - top > RING and right - left > 2 * RING
        return (left + RING_WIDTH, top + RING_WIDTH, right - RING_WIDTH, bottom - RING_WIDTH) if is_ringed else mark

    def field(self, point: Point) -> Rect | None:
        """The low, closed area of one colour around a point, as of a text field."""
        x, y = map(round, point)
        left, top, right, bottom = near = self.clipped((x - BESIDE, y - TALLEST_FIELD, x + BESIDE, y + TALLEST_FIELD))
        seed = (min(x, right - 1) - left, min(y, bottom - 1) - top)
        flags = 4 | cv2.FLOODFILL_FIXED_RANGE
        x1, y1, width, height = cv2.floodFill(self.pixels(near).copy(), None, seed, 0, INK // 2, INK // 2, flags)[3]
        is_a_field = BORDER <= height <= min(TALLEST_FIELD, width / 2) and width < right - left
        return (left + x1, top + y1, left + x1 + width, top + y1 + height) if is_a_field else None

    def marks(self, point: Point) -> list[Rect]:
        """The words, runs of words and icons around a point."""
        x, y = map(round, point)
        left, top, *_ = near = self.clipped((x - BESIDE, y - ABOVE, x + BESIDE, y + ABOVE))
        steps = np.abs(cv2.Sobel(self.pixels(near), cv2.CV_16S, 1, 0, ksize=1))
        ink = (steps > INK).astype(np.uint8)
        borders = cv2.morphologyEx(ink, cv2.MORPH_OPEN, np.ones((BORDER, 1), np.uint8))
        ink[cv2.dilate(borders, np.ones((9, 7), np.uint8)) > 0] = 0  # with their rounded corners
        words = cv2.morphologyEx(ink, cv2.MORPH_CLOSE, np.ones((1, 9), np.uint8))
        found = cv2.connectedComponentsWithStats(words)[2][1:, :4].tolist()
        return [(left + x, top + y, left + x + w, top + y + h) for x, y, w, h in found if w >= 6 and h >= 6]


@dataclass(frozen=True)
class Likeness:
    """How a patch differs from a place. Errors are squared, and relative to the patch's own contrast."""

    shift: tuple[int, int]  # from the patch's own place
    usual: float  # the median error of its letter-wide slices: noise, or another rendering
    worst: float  # the largest: another letter


def _ring_sides(grey: Array) -> Array:
    """The columns in which an outline around the label, such as a focus ring, goes from above it to below."""
    steps = np.abs(cv2.Sobel(grey, cv2.CV_16S, 0, 1, ksize=1))
    lines = cv2.morphologyEx((steps > 2 * INK).astype(np.uint8), cv2.MORPH_OPEN, np.ones((1, RING), np.uint8))
    third = max(len(lines) // 3, 1)
    ends = cv2.dilate(
        np.diff(lines, prepend=lines[:, :1]).astype(bool).astype(np.uint8), np.ones((1, RING - 1), np.uint8)
    )
    return np.asarray(ends[:third].any(axis=0) & ends[-third:].any(axis=0))


def _bare(screen: Screen, rect: Rect) -> tuple[Array, Array]:
    """A patch's gradient without the edges that cross it whole, and the columns that a ring may spoil."""
    gradient = screen.fine(rect)
    top, bottom = gradient[0], gradient[-1]
    taller = screen.clipped((rect[0], rect[1] - PAD, rect[2], rect[3] + PAD))
    return gradient - np.where(np.abs(top) < np.abs(bottom), top, bottom), _ring_sides(screen.pixels(taller))


def _errors(patch: Array, other: Array, letter: int) -> tuple[float, float]:
    """Each slice may be shifted by part of a pixel and change its contrast, since letters are drawn one by one."""
    window = np.ones(min(letter, patch.shape[1]))

    def by_slice(products: Array) -> Array:
        return np.convolve(products.sum(axis=0), window, "valid")

    contrast = by_slice(patch**2)
    overall = np.sign((patch * other).sum()) * np.sqrt((patch**2).sum() / max((other**2).sum(), 1e-6))
    errors = np.full(len(contrast), np.inf)
    for part in (-0.6, -0.3, 0, 0.3, 0.6):
        shifted = overall * ((1 - abs(part)) * other + abs(part) * np.roll(other, int(np.sign(part)), axis=1))
        shared, own = by_slice(patch * shifted), by_slice(shifted**2)
        gain = np.clip(shared / np.maximum(own, 1e-6), 0.5, 2)
        errors = np.minimum(errors, contrast - 2 * gain * shared + gain**2 * own)
    inked = contrast >= 0.1 * contrast.max()
    scale = max(float(np.median(contrast[inked])), 1e-6)
    return float(np.median(errors[inked])) / scale, float(errors.max()) / scale


def _peaks(scores: Array, apart: tuple[int, int]) -> list[tuple[int, int]]:
    peaks = []
    for _ in range(CANDIDATES):
        _, best, _, (x, y) = cv2.minMaxLoc(scores)
        if best < LEAST_LIKENESS:
            break
        peaks.append((x, y))
        scores[max(y - apart[1], 0) : y + apart[1] + 1, max(x - apart[0], 0) : x + apart[0] + 1] = 0
    return peaks


def likenesses(source: Screen, rect: Rect, screen: Screen, letter: int) -> list[Likeness]:
    """The places on `screen` that look like the patch `rect` of `source`, the best first."""
    left, top, right, bottom = rect
    margin = min(letter // 2 + 2 * PAD, (right - left) // 4) // 2  # left out of the search: a ring may lie there
    small = source.coarse[top // 2 : bottom // 2, left // 2 + margin : right // 2 - margin]
    if np.any(np.greater(small.shape, screen.coarse.shape)) or not small.any():
        return []
    patch, own_ring = _bare(source, rect)
    scores = np.abs(cv2.matchTemplate(screen.coarse, small, cv2.TM_CCORR_NORMED))
    found = {}
    for x, y in _peaks(scores, (min(small.shape[1] // 2, letter // 2 + 1), small.shape[0] // 2)):
        corner = (2 * (x - margin), 2 * y)
        near = screen.clipped((*corner, corner[0] + right - left, corner[1] + bottom - top), PAD)
        around = screen.fine(near)
        if np.any(np.greater(patch.shape, around.shape)):
            continue
        *_, (dx, dy) = cv2.minMaxLoc(np.abs(cv2.matchTemplate(_evened(around), _evened(patch), cv2.TM_CCORR_NORMED)))
        shift = (near[0] + dx - left, near[1] + dy - top)
        other, other_ring = _bare(screen, (left + shift[0], top + shift[1], right + shift[0], bottom + shift[1]))
        ring = own_ring | other_ring
        clear = ~ring if ring.mean() < 0.7 else np.ones_like(ring)  # an icon may be little more than an outline
        found[shift] = Likeness(shift, *_errors(patch * clear, other * clear, letter))
    return sorted(found.values(), key=lambda likeness: likeness.worst)
