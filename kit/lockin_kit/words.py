"""A rough picture of each word on a screen. It tells at once which words of another screen may be here, and how large.

Each picture is its word's horizontal gradient on a fixed grid, so it is alike at any size and in any colours.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import cv2
import numpy as np

from lockin_kit.boxes import Point
from lockin_kit.patches import INK, Array, Screen

GRID = (20, 4)  # columns and rows: about two columns to a letter of a usual label
# Correlations. A word is taken for possibly there at the first, which is lenient, and tells a scale at the second.
SIMILAR, VERY_SIMILAR = 0.7, 0.8
SLACK = 3  # pixels by which the same word's box varies, with its contrast and with JPEG's noise
SETTINGS = (100, 110, 125, 150, 175, 200)  # of a display's scaling or a browser's zoom, in percent
SCALES = np.array(sorted({1, *(new / old for new, old in permutations(SETTINGS, 2))}))
SCALE_SLACK = 0.03  # letters are fitted to whole pixels, so a word does not grow exactly in step
FRINGE = 2  # pixels of a word's box that are the gradient's own width, and do not grow
FEWEST_AGREEING = 1 / 6  # of the words, on a scale. Many run together or fall apart at another one


@dataclass(frozen=True)
class Words:
    rects: Array  # [words, 4]
    shapes: Array  # [words, cells], each of length 1 and mean 0

    @classmethod
    def of(cls, screen: Screen) -> "Words":
        whole = screen.whole
        rects = np.array(screen.words_in(whole), np.int32).reshape(-1, 4)
        sums = cv2.integral(np.minimum(screen.steps(whole), 4 * INK))  # a hard edge must not outweigh a word
        xs, ys = (np.linspace(rects[:, axis], rects[:, axis + 2], GRID[axis] + 1, axis=1) for axis in (0, 1))
        corners = _sampled(sums, xs[:, None, :], ys[:, :, None])
        cells = np.diff(np.diff(corners, axis=1), axis=2).reshape(len(rects), GRID[0] * GRID[1])
        cells -= cells.mean(axis=1, keepdims=True)
        shapes = cells / np.maximum(np.linalg.norm(cells, axis=1, keepdims=True), 1e-6)
        return cls(rects, shapes.astype(np.float32))

    def __len__(self) -> int:
        return len(self.rects)

    def __getitem__(self, chosen: Array | slice) -> "Words":
        return Words(self.rects[chosen], self.shapes[chosen])

    @property
    def sizes(self) -> Array:
        """[words, 2]."""
        return self.rects[:, 2:] - self.rects[:, :2]

    def gaps_to(self, point: Point) -> Array:
        """[words, 2]: sideways, and up or down."""
        return np.maximum(np.maximum(self.rects[:, :2] - point, point - self.rects[:, 2:]), 0)

    def _pairs(self, others: "Words", least: float) -> tuple[Array, Array]:
        """The indexes of words here and among `others` that have one shape."""
        return np.divmod(np.flatnonzero(self.shapes @ others.shapes.T > least), max(len(others), 1))

    def matches(self, others: "Words") -> tuple[Array, Array]:
        """The index of each word that may be among `others` at its own size, and how far it has gone: [matches, 2]."""
        own, other = self._pairs(others, SIMILAR)
        sides = others.rects[other] - self.rects[own]
        has_its_size = (np.abs(sides[:, 2:] - sides[:, :2]) <= SLACK).all(axis=1)
        return own[has_its_size], sides[has_its_size, :2]

    def scale_among(self, others: "Words") -> float:
        """How much larger these words are drawn among `others`. It is 1 unless they clearly agree on another scale."""
        own, other = self._pairs(others, VERY_SIMILAR)
        fewest = max(min(2, len(self)), len(self) * FEWEST_AGREEING, 1)
        if len(set(own.tolist())) < fewest:
            return 1
        wanted = (self.sizes[own] - FRINGE) * SCALES[:, None, None] + FRINGE  # [scales, pairs, 2]
        errors = np.abs(others.sizes[other] - wanted)
        fits = (errors <= SLACK - 1 + SCALE_SLACK * wanted).all(axis=2)
        closeness = fits * (1 - errors[..., 0] / wanted[..., 0])
        votes = np.maximum.reduceat(closeness, np.flatnonzero(np.diff(own, prepend=-1)), axis=1)  # [scales, words]
        totals = votes.sum(axis=1)
        best = int(totals.argmax())
        is_clear = np.count_nonzero(votes[best]) >= fewest and totals[best] > 2 * totals[SCALES == 1][0]
        return float(SCALES[best]) if is_clear else 1


class Page:
    """A whole screenshot, with what is worked out once for all the controls that are looked for on it."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.size = screen.size
        self._resized: dict[float, Page] = {}

    @cached_property
    def words(self) -> Words:
        return Words.of(self.screen)

    def resized(self, scale: float) -> "Page":
        if scale not in self._resized:
            self._resized[scale] = Page(self.screen.resized(scale))
        return self._resized[scale]


def _sampled(sums: Array, xs: Array, ys: Array) -> Array:
    """An integral image between its pixels, since a word's width is no multiple of the grid."""
    left, top = np.minimum(xs.astype(int), sums.shape[1] - 2), np.minimum(ys.astype(int), len(sums) - 2)
    across, down = xs - left, ys - top
    upper, lower = ((1 - across) * sums[row, left] + across * sums[row, left + 1] for row in (top, top + 1))
    return np.asarray((1 - down) * upper + down * lower)
