"""What is remembered of a clicked place: its label, its surroundings, and how like it the screen's other labels are."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lockin_kit.boxes import Point, Rect, Size, centre, contains
from lockin_kit.patches import BESIDE, PAD, STILL, Array, Likeness, Screen, inked_width, likenesses
from lockin_kit.words import Page, Words

ON_THE_LINE, ALONG_THE_LINE = 12, 130  # how far from the point its label may lie, up or down and sideways
OTHER_LINE = 8  # a pixel up or down counts as so many sideways, since a label is on its control's line
LARGEST_LABEL = (320, 48)  # its width and height; more is a sentence or a picture
UNLIKE = 1  # the error of a patch against a blank, so a likeness that is worse is none
WIDER = (130, 700)  # among look-alikes, how far along the line other words are taken in
SMALL, TALLEST = 22, 40  # the most columns of a pointer or an icon, and the most rows of a line of text
ROWS_KEPT = 128  # above the point, and below it
BY_THE_POINT = (220, 120)  # how far the words reach that show whether its page is still there
MOST_BY_THE_POINT, MOST_WITNESSES = 8, 24  # the nearest are kept, which bounds the cost of comparing them


def are_lettered(words: Words) -> Array:
    """Whether each is as wide as a few letters, and no taller than a line."""
    widths, heights = words.sizes.T
    return np.asarray((widths > SMALL) & (heights < TALLEST))


def _close_to(point: Point, nearest: Words) -> Words:
    gaps = nearest.gaps_to(point)
    by_the_point = np.flatnonzero((gaps <= BY_THE_POINT).all(axis=1))[:MOST_BY_THE_POINT]
    on_its_line = np.flatnonzero(gaps[:, 1] <= STILL)[:MOST_BY_THE_POINT]  # all around an address bar may change
    return nearest[np.union1d(by_the_point, on_its_line)]


def _part_near(word: Rect, point: Point) -> Rect:
    """Of a whole sentence or a picture, no more than a label would be."""
    x, y = map(round, point)
    widest, tallest = LARGEST_LABEL
    left = max(min(x - widest // 2, word.right - widest), word.left)
    top = max(min(y - tallest // 2, word.bottom - tallest), word.top)
    return Rect(left, top, min(left + widest, word.right), min(top + tallest, word.bottom))


def label_at(screen: Screen, point: Point, words: list[Rect]) -> Rect | None:
    """The word at the point or beside it. For a wide field, its first word, or the one that stands above its start."""
    distances = {}
    for word in words:
        across, down = word.gaps_to(point)
        if across <= ALONG_THE_LINE and down <= ON_THE_LINE:
            distances[word] = across + OTHER_LINE * down
    if distances:
        nearest = min(distances, key=distances.__getitem__)
        return _part_near(screen.without_ring(nearest), point)
    if not (field := screen.field(point)):
        return None
    at_its_start = [word for word in words if abs(word.left - field.left) <= 2 * ON_THE_LINE]
    fitting = [word for word in at_its_start if field.top - 2 * ON_THE_LINE <= word.bottom <= field.bottom]
    return max(fitting, key=lambda word: word.bottom, default=None)


def patches_of(screen: Screen, label: Rect, point: Point, words: list[Rect]) -> Iterator[tuple[Rect, int]]:
    """The label, then ever more of its line; each with the width of a letter."""
    line = [word for word in words if min(word.bottom, label.bottom) - max(word.top, label.top) > label.height / 2]
    rects = [label]
    for reach in WIDER:
        rects.append(Rect.enclosing(label, *(word for word in line if word.gaps_to(point)[0] <= reach)))
    letter = min(max(round(0.6 * label.height), 6), 20)  # most fonts' letters are 0.6 times as wide as they are tall
    for rect in dict.fromkeys(rects):
        on_the_line = Rect(rect.left, label.top, rect.right, label.bottom)
        # The space at both ends tells a label from a longer one that begins alike.
        yield screen.clipped(on_the_line.grown(letter // 2, 0), PAD), letter


@dataclass(frozen=True)
class Patch:
    rect: Rect
    letter: int  # the width of one
    rival: Likeness | None  # its best likeness elsewhere on its own screen

    @property
    def rival_error(self) -> float:
        return self.rival.worst if self.rival else math.inf


@dataclass(frozen=True)
class Landmarks:
    """`point` and the rectangles are in pixels of `screen`, which is the part of a screenshot from `corner` on."""

    screen: Screen
    corner: tuple[int, int]
    point: Point
    label: Rect | None
    patches: list[Patch]  # the label, then ever more of its line, until nothing else looks like it
    size: Size  # of the whole screenshot
    close: Words  # the label, and the words and icons by it or on its line. They are in the whole's pixels
    witnesses: Words  # the nearest words with letters, however far they lie

    @property
    def whole_point(self) -> Point:
        return self.point[0] + self.corner[0], self.point[1] + self.corner[1]

    def around(self, across: int, down: int) -> Rect:
        return self.screen.clipped(Rect.around(self.point, across, down))

    @cached_property
    def has_letters(self) -> bool:
        """A label without them may be the pointer, a caret, the frame of a selection, or one of many like icons."""
        return self.label is not None and inked_width(self.screen, self.label) > SMALL

    @cached_property
    def neighbours(self) -> list[Rect]:
        """The nearest labels with letters on other lines."""
        gaps = {word: word.gaps_to(self.point) for word in self.screen.words(self.point, ROWS_KEPT)}
        near = [word for word, (across, down) in gaps.items() if across <= ALONG_THE_LINE and down > STILL]
        labels = [word for word in near if word.height < TALLEST and inked_width(self.screen, word) > SMALL]
        own_end = self.label and (self.label.right, self.label.bottom)
        others = [word for word in labels if not (own_end and contains(word, own_end))]
        return sorted(others, key=lambda word: math.hypot(*gaps[word]))[:3]

    @classmethod
    def of(cls, page: Page, point: Point) -> "Landmarks":
        whole = page.screen
        kept = whole.clipped(Rect.around(point, BESIDE, ROWS_KEPT), ON_THE_LINE)
        x, y = point
        screen, inner = whole.part(kept), (x - kept.left, y - kept.top)
        words = screen.words(inner)
        label = label_at(screen, inner, words)
        patches = []
        for rect, letter in patches_of(screen, label, inner, words) if label else ():
            found = likenesses(screen, rect, whole, letter)
            rivals = [own for own in found if math.dist(own.shift, kept.corner) > STILL]
            patches.append(Patch(rect, letter, rivals[0] if rivals else None))
            if patches[-1].rival_error > UNLIKE:
                break
        middle = centre(label.shifted(kept.corner)) if label else point
        nearest = page.words[np.argsort(np.hypot(*page.words.gaps_to(middle).T), kind="stable")]
        close, witnesses = _close_to(middle, nearest), nearest[are_lettered(nearest)][:MOST_WITNESSES]
        return cls(screen, kept.corner, inner, label, patches, page.size, close, witnesses)
