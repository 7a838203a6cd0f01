"""Find a label on one screenshot, and its likenesses on another.

All is done on the horizontal gradient of the brightness. It shows letters and icons, but no background, underline or
horizontal border. A change of colour only scales it, and an inversion flips its sign.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lockin_kit.boxes import Point, Rect, Shift, Size

Array = NDArray[Any]
STILL = 3  # pixels by which a place may shift and be the same
INK = 20  # the least step in brightness that is part of a word
BORDER = 22  # pixels; a straight edge this tall is no letter
ABOVE, BESIDE = 80, 700  # how far from the point words are looked for
PAD = 3  # pixels around a patch: the reach of the blur, and how far a guess may be off
RING = 14  # pixels; a level edge this long is no letter
RING_WIDTH = 4  # pixels, of a focus ring with its glow
TALLEST_FIELD = 120  # pixels; a taller area of one colour is a panel
CANDIDATES = 12  # places that one search looks at closely, which bounds its cost
LEAST_LIKENESS, LEAST_FINE_LIKENESS = 0.4, 0.55  # correlations, in the search of a whole screen and close up
SPECK = 6  # pixels; what is narrower or lower is no word
LETTER = 7  # pixels: the width of one, in the text of a usual control
SAME_LETTER = 0.75  # the least squared correlation of two drawings of one


def _gradient(grey: Array) -> Array:
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 0.9)
    return cv2.Sobel(smooth, cv2.CV_32F, 1, 0, ksize=1)


def evened(gradient: Array) -> Array:
    """For searching: one hard edge must not outweigh a word."""
    return gradient.clip(-1.5 * INK, 1.5 * INK)


class Screen:
    """A screenshot's brightness."""

    def __init__(self, grey: Array) -> None:
        self.grey = grey
        self.size: Size = (grey.shape[1], grey.shape[0])

    @classmethod
    def of(cls, image: Image.Image) -> "Screen":
        return cls(np.array(image.convert("L")))

    @property
    def whole(self) -> Rect:
        return Rect(0, 0, *self.size)

    def part(self, rect: Rect) -> "Screen":
        """A copy, so that keeping it does not keep the whole."""
        return Screen(self.pixels(rect).copy())

    def resized(self, scale: float) -> "Screen":
        width, height = (max(round(side * scale), 1) for side in self.size)
        return Screen.of(Image.fromarray(self.grey).resize((width, height), Image.Resampling.LANCZOS))

    @cached_property
    def coarse(self) -> Array:
        """The gradient at half the size, where a search of the whole screen is quick."""
        return evened(cv2.Sobel(cv2.pyrDown(self.grey), cv2.CV_32F, 1, 0, ksize=1))

    def clipped(self, rect: Rect, by: int = 0) -> Rect:
        """The rectangle, grown by some pixels, as far as it is on the screen."""
        height, width = self.grey.shape
        left, top, right, bottom = rect
        return Rect(max(left - by, 0), max(top - by, 0), min(right + by, width), min(bottom + by, height))

    def pixels(self, rect: Rect) -> Array:
        return self.grey[rect.top : rect.bottom, rect.left : rect.right]

    def fine(self, rect: Rect) -> Array:
        """The gradient at full size."""
        wider = self.clipped(rect, PAD)
        left, top, right, bottom = rect.within(wider)
        return _gradient(self.pixels(wider))[top:bottom, left:right]

    def without_ring(self, word: Rect) -> Rect:
        """What lies inside, if an outline hugs the word."""
        sides = _ring_sides(self.pixels(self.clipped(word, 1)))
        is_ringed = sides[0] and sides[-1] and word.height > RING and word.width > 2 * RING
        return word.grown(-RING_WIDTH, -RING_WIDTH) if is_ringed else word

    def field(self, point: Point) -> Rect | None:
        """The low, closed area of one colour around a point, as of a text field."""
        x, y = map(round, point)
        near = self.clipped(Rect.around(point, BESIDE, TALLEST_FIELD))
        seed = (min(x, near.right - 1) - near.left, min(y, near.bottom - 1) - near.top)
        flags = 4 | cv2.FLOODFILL_FIXED_RANGE  # four neighbours, each compared with the seed
        *_, filled = cv2.floodFill(self.pixels(near).copy(), None, seed, 0, INK // 2, INK // 2, flags)
        left, top, width, height = filled
        is_a_field = BORDER <= height <= min(TALLEST_FIELD, width / 2) and width < near.width
        return Rect(left, top, left + width, top + height).shifted(near.corner) if is_a_field else None

    def words(self, point: Point, above: int = ABOVE) -> list[Rect]:
        """The words, runs of words and icons around a point."""
        return self.words_in(self.clipped(Rect.around(point, BESIDE, above)))

    def steps(self, rect: Rect) -> Array:
        """How much the brightness changes from each pixel's left to its right."""
        return cv2.convertScaleAbs(cv2.Sobel(self.pixels(rect), cv2.CV_16S, 1, 0, ksize=1))

    def words_in(self, rect: Rect) -> list[Rect]:
        ink = cv2.threshold(self.steps(rect), INK, 1, cv2.THRESH_BINARY)[1]
        borders = cv2.morphologyEx(ink, cv2.MORPH_OPEN, np.ones((BORDER, 1), np.uint8))
        letters = cv2.subtract(ink, cv2.dilate(borders, np.ones((9, 7), np.uint8)))  # with their rounded corners
        words = cv2.morphologyEx(letters, cv2.MORPH_CLOSE, np.ones((1, 9), np.uint8))
        outlines, nesting = cv2.findContours(words, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE, offset=rect.corner)
        boxes = [cv2.boundingRect(own) for index, own in enumerate(outlines) if nesting[0, index, 3] < 0]  # no holes
        return [Rect(x, y, x + w, y + h) for x, y, w, h in reversed(boxes) if min(w, h) >= SPECK]


def inked_width(screen: Screen, rect: Rect) -> int:
    """The columns of the rectangle that lie in or between letters."""
    quarter = rect.height // 4
    inner = screen.fine(rect)[quarter : -quarter or None]
    inked = np.array([(np.abs(inner) > INK / 2).any(axis=0)], np.uint8)
    return int(cv2.morphologyEx(inked, cv2.MORPH_CLOSE, np.ones((1, LETTER), np.uint8)).sum()) if inked.size else 0


@dataclass(frozen=True)
class Likeness:
    """How a patch differs from a place. Errors are squared, and relative to the patch's own contrast."""

    shift: Shift  # from the patch's own place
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
    taller = screen.clipped(rect.grown(0, PAD))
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


def _correlations(image: Array, patch: Array) -> Array:
    """Their sizes, as TM_CCORR_NORMED would give them in twice the time."""
    products = cv2.matchTemplate(image, patch / np.linalg.norm(patch), cv2.TM_CCORR)
    energies = cv2.sqrBoxFilter(image, cv2.CV_32F, patch.shape[::-1], anchor=(0, 0), normalize=False)
    return cv2.divide(np.abs(products), cv2.sqrt(energies[: len(products), : products.shape[1]] + INK))


def _peaks(scores: Array, apart: tuple[int, int]) -> list[tuple[int, int]]:
    across, down = apart
    peaks = []
    for _ in range(CANDIDATES):
        _, best, _, (x, y) = cv2.minMaxLoc(scores)
        if best < LEAST_LIKENESS:
            break
        peaks.append((x, y))
        scores[max(y - down, 0) : y + down + 1, max(x - across, 0) : x + across + 1] = 0
    return peaks


def _refined(rect: Rect, bare: tuple[Array, Array], screen: Screen, letter: int, guess: Shift) -> Likeness | None:
    """The patch's likeness at the best shift within a few pixels of the guess. None if there is hardly any."""
    patch, own_ring = bare
    near = screen.clipped(rect.shifted(guess), PAD)
    if near.height < len(patch) or near.width < patch.shape[1]:
        return None
    scores = cv2.matchTemplate(evened(screen.fine(near)), evened(patch), cv2.TM_CCORR_NORMED)
    _, best, _, (x, y) = cv2.minMaxLoc(np.abs(scores))
    if best < LEAST_FINE_LIKENESS:
        return None
    shift = (near.left + x - rect.left, near.top + y - rect.top)
    other, other_ring = _bare(screen, rect.shifted(shift))
    ring = own_ring | other_ring
    clear = ~ring if ring.mean() < 0.7 else np.ones_like(ring)  # an icon may be little more than an outline
    return Likeness(shift, *_errors(patch * clear, other * clear, letter))


def likeness_at(source: Screen, rect: Rect, screen: Screen, letter: int, shift: Shift) -> Likeness | None:
    return _refined(rect, _bare(source, rect), screen, letter, shift)


def guesses_in(source: Screen, rect: Rect, screen: Screen, letter: int, area: Rect) -> list[Shift]:
    """Roughly where in this area of `screen` the patch `rect` of `source` may be."""
    left, top, right, bottom = rect
    margin = min(letter // 2 + 2 * PAD, (right - left) // 4) // 2  # left out of the search: a ring may lie there
    small = source.coarse[top // 2 : bottom // 2, left // 2 + margin : right // 2 - margin]
    x1, y1, x2, y2 = (max(side, 0) // 2 for side in area)
    searched = screen.coarse[y1 : y2 + 1, x1 : x2 + 1]
    if np.any(np.greater(small.shape, searched.shape)) or not small.any():
        return []
    rows, columns = small.shape
    peaks = _peaks(_correlations(searched, small), apart=(min(columns // 2, letter // 2 + 1), rows // 2))
    return [(2 * (x1 + x - margin - left // 2), 2 * (y1 + y - top // 2)) for x, y in peaks]


def likenesses(
    source: Screen, rect: Rect, screen: Screen, letter: int, guesses: Iterable[Shift] | None = None
) -> list[Likeness]:
    """The places on `screen` that look like the patch `rect` of `source`, the best first. All, or those guessed."""
    if guesses is None:
        guesses = guesses_in(source, rect, screen, letter, screen.whole)
    if not (guesses := set(guesses)):
        return []
    bare = _bare(source, rect)
    found = {_refined(rect, bare, screen, letter, guess) for guess in guesses}
    return sorted(filter(None, found), key=lambda likeness: (likeness.worst, likeness.shift))


def unlike_columns(one: Array, other: Array) -> Array:
    """Whether each letter-wide slice has another shape in the two, whatever its colours and its part of a pixel."""

    def by_slice(products: Array) -> Array:
        return np.convolve(products.sum(axis=0), np.ones(LETTER), "same")

    own, others = by_slice(one**2), by_slice(other**2)
    likeness = np.zeros(len(own))
    for part in (-0.5, 0, 0.5):
        shifted = (1 - abs(part)) * other + abs(part) * np.roll(other, int(np.sign(part)), axis=1)
        likeness = np.maximum(likeness, by_slice(one * shifted) ** 2 / np.maximum(own * by_slice(shifted**2), 1e-6))
    return np.asarray((np.maximum(own, others) > LETTER * INK**2) & (likeness < SAME_LETTER))
