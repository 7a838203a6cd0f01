"""What is remembered of a clicked place: its label, its surroundings, and how like it the screen's other labels are."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lockin_kit.clicks import Point, Size
from lockin_kit.patches import BESIDE, PAD, STILL, Array, Likeness, Rect, Screen, inked_width, likenesses
from lockin_kit.words import Page, Words

ON_THE_LINE, ALONG_THE_LINE = 12, 130  # how far from the point its label may lie, up or down and sideways
LARGEST_LABEL = (320, 48)
WIDER = (130, 700)  # among look-alikes, how far along the line other words are taken in
SMALL, TALLEST = 22, 40  # the most columns of a pointer or an icon, and the most rows of a line of text
ROWS_KEPT = 128  # above the point, and below it
BY_THE_POINT = (220, 120)  # how far the words reach that show whether its page is still there
MOST_BY_THE_POINT, MOST_WITNESSES = 8, 24  # the nearest are kept, which bounds the cost of comparing them


def gaps_to(word: Rect, point: Point) -> tuple[float, float]:
    return max(word[0] - point[0], point[0] - word[2], 0), max(word[1] - point[1], point[1] - word[3], 0)


def are_lettered(words: Words) -> Array:
    """Whether each is as wide as a few letters, and no taller than a line."""
    widths, heights = words.sizes.T
    return np.asarray((widths > SMALL) & (heights < TALLEST))


def _close_to(point: Point, nearest: Words) -> Words:
    gaps = nearest.gaps_to(point)
    by_the_point = np.flatnonzero((gaps <= BY_THE_POINT).all(axis=1))[:MOST_BY_THE_POINT]
    on_its_line = np.flatnonzero(gaps[:, 1] <= STILL)[:MOST_BY_THE_POINT]  # all around an address bar may change
    return nearest[np.union1d(by_the_point, on_its_line)]


def _around(words: list[Rect]) -> Rect:
    lefts, tops, rights, bottoms = zip(*words, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def _part_near(word: Rect, point: Point) -> Rect:
    """Of a whole sentence or a picture, no more than a label would be."""
    starts, ends = [], []
    for start, end, at, most in zip(word[:2], word[2:], point, LARGEST_LABEL, strict=True):
        starts.append(max(min(round(at) - most // 2, end - most), start))
        ends.append(min(starts[-1] + most, end))
    return starts[0], starts[1], ends[0], ends[1]


def label_at(screen: Screen, point: Point, words: list[Rect]) -> Rect | None:
    """The word at the point or beside it. For a wide field, its first word, or the one that stands above its start."""
    gaps = {word: gaps_to(word, point) for word in words}
    near = [word for word, (across, down) in gaps.items() if across <= ALONG_THE_LINE and down <= ON_THE_LINE]
    if near:
        nearest = min(near, key=lambda word: gaps[word][0] + 8 * gaps[word][1])
        return _part_near(screen.without_ring(nearest), point)
    if not (field := screen.field(point)):
        return None
    left, top, _, bottom = field
    at_its_start = [word for word in words if abs(word[0] - left) <= 2 * ON_THE_LINE]
    fitting = [word for word in at_its_start if top - 2 * ON_THE_LINE <= word[3] <= bottom]
    return max(fitting, key=lambda word: word[3], default=None)


def patches_of(screen: Screen, label: Rect, point: Point, words: list[Rect]) -> Iterator[tuple[Rect, int]]:
    """The label, then ever more of its line; each with the width of a letter."""
    gaps = {word: gaps_to(word, point) for word in words}
    height = label[3] - label[1]
    line = [word for word in gaps if min(word[3], label[3]) - max(word[1], label[1]) > height / 2]
    rects = [label, *(_around([label, *(word for word in line if gaps[word][0] <= reach)]) for reach in WIDER)]
    letter = min(max(round(0.6 * height), 6), 20)
    for left, _, right, _ in dict.fromkeys(rects):
        # The space at both ends tells a label from a longer one that begins alike.
        yield screen.clipped((left - letter // 2, label[1], right + letter // 2, label[3]), PAD), letter


@dataclass(frozen=True)
class Patch:
    rect: Rect
    letter: int  # the width of one
    rival: Likeness | None  # its best likeness elsewhere on its own screen

    @property
    def twin(self) -> float:
        """That one's error."""
        return self.rival.worst if self.rival else math.inf


@dataclass(frozen=True)
class Landmarks:
    """`point` and the rectangles are in pixels of `screen`, which is the part of a screenshot from `corner` on."""

    screen: Screen
    corner: tuple[int, int]
    point: Point
    label: Rect | None
    patches: list[Patch]  # the label, then ever more of its line, until it has no twin
    size: Size  # of the whole screenshot
    close: Words  # the label, and the words and icons by it or on its line. They are in the whole's pixels
    witnesses: Words  # the nearest words with letters, however far they lie

    @property
    def whole_point(self) -> Point:
        return self.point[0] + self.corner[0], self.point[1] + self.corner[1]

    def around(self, across: int, down: int) -> Rect:
        x, y = map(round, self.point)
        return self.screen.clipped((x - across, y - down, x + across, y + down))

    @cached_property
    def has_letters(self) -> bool:
        """A label without them may be the pointer, a caret, the frame of a selection, or one of many like icons."""
        return self.label is not None and inked_width(self.screen, self.label) > SMALL

    @cached_property
    def neighbours(self) -> list[Rect]:
        """The nearest labels with letters on other lines."""
        gaps = {word: gaps_to(word, self.point) for word in self.screen.words(self.point, ROWS_KEPT)}
        near = [word for word, (across, down) in gaps.items() if across <= ALONG_THE_LINE and down > STILL]
        labels = [word for word in near if word[3] - word[1] < TALLEST and inked_width(self.screen, word) > SMALL]
        others = [word for word in labels if not (self.label and gaps_to(word, self.label[2:]) == (0, 0))]
        return sorted(others, key=lambda word: math.hypot(*gaps[word]))[:3]

    @classmethod
    def of(cls, page: Page, point: Point) -> "Landmarks":
        whole = page.screen
        x, y = map(round, point)
        left, top, *_ = kept = whole.clipped((x - BESIDE, y - ROWS_KEPT, x + BESIDE, y + ROWS_KEPT), ON_THE_LINE)
        screen, inner = whole.part(kept), (point[0] - left, point[1] - top)
        words = screen.words(inner)
        label = label_at(screen, inner, words)
        patches = []
        for rect, letter in patches_of(screen, label, inner, words) if label else ():
            found = likenesses(screen, rect, whole, letter)
            rivals = [own for own in found if math.dist(own.shift, (left, top)) > STILL]
            patches.append(Patch(rect, letter, rivals[0] if rivals else None))
            if patches[-1].twin > 1:
                break
        middle = (left + (label[0] + label[2]) / 2, top + (label[1] + label[3]) / 2) if label else point
        nearest = page.words[np.argsort(np.hypot(*page.words.gaps_to(middle).T), kind="stable")]
        close, witnesses = _close_to(middle, nearest), nearest[are_lettered(nearest)][:MOST_WITNESSES]
        return cls(screen, (left, top), inner, label, patches, page.size, close, witnesses)
