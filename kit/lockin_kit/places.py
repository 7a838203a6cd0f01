"""Whether a place that was noted on one screenshot is still true on another. No model and no fit is needed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from PIL import Image

from lockin_kit.clicks import Point, is_on_screen
from lockin_kit.errors import LockinError
from lockin_kit.patches import PAD, Likeness, Rect, Screen, likenesses
from lockin_kit.screenshots import screenshot_of

Status = Literal["same", "moved", "gone", "unsure"]
STILL = 3  # pixels by which a place may shift and be the same
ON_THE_LINE, ALONG_THE_LINE = 12, 130  # how far from the point its label may lie, up or down and sideways
LARGEST_LABEL = (320, 48)
WIDER = (130, 700)  # among look-alikes, how far along the line other marks are taken in
# These were set on captured moves of AdminLTE and SB Admin 2.
MOST_NOISE = 0.3
ANOTHER_LETTER = 0.15
NOTHING_LIKE_IT = 0.4


@dataclass(frozen=True)
class Recheck:
    status: Status
    point: Point | None = None  # where the thing is now, if it is `same` or `moved`


def _gaps(mark: Rect, point: Point) -> tuple[float, float]:
    return max(mark[0] - point[0], point[0] - mark[2], 0), max(mark[1] - point[1], point[1] - mark[3], 0)


def _around(marks: list[Rect]) -> Rect:
    lefts, tops, rights, bottoms = zip(*marks, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def _part_near(mark: Rect, point: Point) -> Rect:
    """Of a whole sentence or a picture, no more than a label would be."""
    starts, ends = [], []
    for start, end, at, most in zip(mark[:2], mark[2:], point, LARGEST_LABEL, strict=True):
        starts.append(max(min(round(at) - most // 2, end - most), start))
        ends.append(min(starts[-1] + most, end))
    return starts[0], starts[1], ends[0], ends[1]


def _label(screen: Screen, point: Point, marks: list[Rect]) -> Rect | None:
    """The mark at the point or beside it. For a wide field, its first mark, or the one that stands above its start."""
    gaps = {mark: _gaps(mark, point) for mark in marks}
    near = [mark for mark, (across, down) in gaps.items() if across <= ALONG_THE_LINE and down <= ON_THE_LINE]
    if near:
        nearest = min(near, key=lambda mark: gaps[mark][0] + 8 * gaps[mark][1])
        return _part_near(screen.without_ring(nearest), point)
    if not (field := screen.field(point)):
        return None
    left, top, _, bottom = field
    at_its_start = [mark for mark in marks if abs(mark[0] - left) <= 2 * ON_THE_LINE]
    fitting = [mark for mark in at_its_start if top - 2 * ON_THE_LINE <= mark[3] <= bottom]
    return max(fitting, key=lambda mark: mark[3], default=None)


def _patches(screen: Screen, label: Rect, point: Point, marks: list[Rect]) -> Iterator[tuple[Rect, int]]:
    """The label, then ever more of its line; each with the width of a letter."""
    gaps = {mark: _gaps(mark, point) for mark in marks}
    height = label[3] - label[1]
    line = [mark for mark in gaps if min(mark[3], label[3]) - max(mark[1], label[1]) > height / 2]
    rects = [label, *(_around([label, *(mark for mark in line if gaps[mark][0] <= reach)]) for reach in WIDER)]
    letter = min(max(round(0.6 * height), 6), 20)
    for left, _, right, _ in dict.fromkeys(rects):
        # The space at both ends tells a label from a longer one that begins alike.
        yield screen.clipped((left - letter // 2, label[1], right + letter // 2, label[3]), PAD), letter


def _fits(found: Likeness) -> bool:
    return found.usual <= MOST_NOISE and found.worst <= ANOTHER_LETTER + 3 * found.usual


def _is_gone(found: list[Likeness], twins: list[float]) -> bool:
    """Whether the best likeness is poor throughout, or no better than another control was on the earlier screen."""
    if not found or found[0].usual > NOTHING_LIKE_IT:
        return True
    return found[0].worst > NOTHING_LIKE_IT and found[0].worst > 0.8 * min(twins, default=math.inf)


def _search(then: Screen, point: Point, now: Screen) -> Recheck:
    marks = then.marks(point)
    if not (label := _label(then, point, marks)):
        return Recheck("unsure")
    x, y = point
    if _gaps(label, point)[0] > ALONG_THE_LINE and then.grey.shape != now.grey.shape:
        x = label[2]  # the field may have become narrower
    for number, (rect, letter) in enumerate(_patches(then, label, point, marks)):
        found = likenesses(then, rect, now, letter)
        twins = [twin.worst for twin in likenesses(then, rect, then, letter) if math.hypot(*twin.shift) > STILL]
        if found and _fits(found[0]):
            best = found[0]
            others = [other.worst for other in found if math.dist(other.shift, best.shift) > STILL]
            if min([*twins, *others], default=math.inf) > 2 * best.worst + 0.02:
                status: Status = "same" if math.hypot(*best.shift) <= STILL else "moved"
                return Recheck(status, (x + best.shift[0], y + best.shift[1]))
        elif number == 0 and _is_gone(found, twins):
            return Recheck("gone")
    return Recheck("unsure")


def _search_rescaled(then: Image.Image, point: Point, now: Screen) -> Recheck:
    """The same page may have been taken at another device scale, or shrunk for a model."""
    scale = now.grey.shape[1] / then.width
    rescaled = then.resize((now.grey.shape[1], max(round(then.height * scale), 1)), Image.Resampling.LANCZOS)
    found = _search(Screen(rescaled), (point[0] * scale, point[1] * scale), now)
    if found.point is None:
        return found
    return Recheck("same" if math.dist(found.point, point) <= STILL else "moved", found.point)


def _checked(point: Any, image: Image.Image) -> Point:
    try:
        x, y = (float(value) for value in (() if isinstance(point, str) else point))
    except (TypeError, ValueError):
        raise LockinError(f"`point` must be two numbers, x and y in pixels, not {point!r}.") from None
    if not is_on_screen((x, y), image.size):
        raise LockinError(
            f"The point ({x:g}, {y:g}) is not on the earlier screenshot, of {image.width}x{image.height}. Give it in "
            "that screenshot's pixels, as `read_click` does."
        )
    return x, y


def recheck(then: Any, point: Point, now: Any) -> Recheck:
    """Where the thing at `point` of the screenshot `then` is on the screenshot `now`.

    A screenshot is a path, a PIL image, a file's bytes, a data URL or an array. Among look-alikes, and on a blank
    patch, the status is `unsure`.
    """
    earlier, current = screenshot_of(then), screenshot_of(now)
    point = _checked(point, earlier)
    screen = Screen(current)
    found = _search(Screen(earlier), point, screen)
    has_same_shape = math.isclose(earlier.width / earlier.height, current.width / current.height, rel_tol=0.02)
    if found.point is None and has_same_shape and earlier.size != current.size:
        rescaled = _search_rescaled(earlier, point, screen)
        return found if rescaled.status == "gone" else rescaled
    return found
