"""Whether a place that was noted on one screenshot is still true on another. No model and no fit is needed.

A control has `moved` only if its surroundings went with it, since the same text elsewhere is another control. If they
have stayed, then a pointer, a caret, a selection or typed text does not make it another.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from lockin_kit.clicks import Point, Size, is_on_screen
from lockin_kit.errors import LockinError
from lockin_kit.landmarks import ALONG_THE_LINE, Landmarks, Patch, gaps_to, landmarks_of, size_of
from lockin_kit.patches import STILL, Likeness, Rect, Screen, Shift, likeness_at, likenesses, shifted
from lockin_kit.screenshots import screenshot_of
from lockin_kit.surroundings import agreement, is_hidden_by_a_pointer, is_the_same_field

Status = Literal["same", "moved", "gone", "unsure"]
# These were set on captured moves of AdminLTE and SB Admin 2, and on the development part of the real desktops.
MOST_NOISE = 0.3
ANOTHER_LETTER = 0.15
NOTHING_LIKE_IT = 0.4
SURROUNDINGS = (110, 60)  # how far they reach from the point, sideways and up or down
STAYED, WENT_ALONG = 0.6, 0.5  # the least share of the surroundings that must agree
SMALL = 26  # pixels. A label that is no wider may be a pointer, or one of many like icons
NEARBY = 450  # how far a neighbour may lie after a list has been reordered


@dataclass(frozen=True)
class Recheck:
    status: Status
    point: Point | None = None  # where the thing is now, if it is `same` or `moved`
    is_taken_away: bool = field(default=False, compare=False, repr=False)  # it is `gone` from a page that still stands


def _fits(found: Likeness | None) -> bool:
    return found is not None and found.usual <= MOST_NOISE and found.worst <= ANOTHER_LETTER + 3 * found.usual


def _is_clearly_best(found: Likeness, *rivals: float) -> bool:
    return min(rivals) > 2 * found.worst + 0.02


def _surroundings(then: Landmarks, now: Screen, shift: Shift) -> float | None:
    """The share of them that agrees, without the label. None if they are blank."""
    x, y = map(round, then.point)
    for times in (1, 2):
        across, down = (times * reach for reach in SURROUNDINGS)
        rect = then.screen.clipped((x - across, y - down, x + across, y + down))
        if (share := agreement(then.screen, rect, now, shift, then.label)) is not None:
            return share
    return None


def _is_small(label: Rect | None) -> bool:
    return label is None or label[2] - label[0] <= SMALL


def _has_stayed(then: Landmarks, now: Screen, around: float | None) -> bool:
    """Whether its label is where it was, or would be without the pointer. A look-alike must have its whole line."""
    has_surroundings = around is not None and around >= STAYED
    for patch in then.patches:
        found = likeness_at(then.screen, patch.rect, now, patch.letter, then.corner)
        if not (found and _fits(found)):
            return has_surroundings and is_hidden_by_a_pointer(then.screen, patch.rect, now, then.corner)
        if _is_clearly_best(found, patch.twin) and (has_surroundings or not _is_small(then.label)):
            return True
    return has_surroundings


def _neighbours(then: Landmarks) -> list[Rect]:
    """The nearest labels that are large enough to be recognised."""
    others = [word for word in then.words if word != then.label and not _is_small(word) and word[3] - word[1] < 40]
    near = [word for word in others if gaps_to(word, then.point)[0] <= ALONG_THE_LINE and gaps_to(word, then.point)[1]]
    return sorted(near, key=lambda word: math.hypot(*gaps_to(word, then.point)))[:3]


def _has_its_neighbours(then: Landmarks, now: Screen, shift: Shift) -> bool:
    """Whether most of them are still near it, in whatever order."""
    assert then.label is not None
    nearby = now.part(now.clipped(shifted(then.label, shift), NEARBY))
    neighbours = [then.screen.clipped(word, STILL) for word in _neighbours(then)]
    found = [any(map(_fits, likenesses(then.screen, word, nearby, 8)[:1])) for word in neighbours]
    return 2 * sum(found) >= len(found)


def _went_with_it(then: Landmarks, now: Screen, patch: Patch, shift: Shift, in_place: float | None) -> bool:
    around = _surroundings(then, now, shift)
    if around is not None and around >= WENT_ALONG and around > (in_place or 0):
        return True
    return patch.rect[2] - patch.rect[0] > SMALL + 2 * patch.letter and _has_its_neighbours(then, now, shift)


def _is_gone(found: list[Likeness], twin: float) -> bool:
    """Whether the best likeness is poor throughout, or no better than another control was on the earlier screen."""
    if not found or found[0].usual > NOTHING_LIKE_IT:
        return True
    return found[0].worst > NOTHING_LIKE_IT and found[0].worst > 0.8 * twin


def _search(then: Landmarks, now: Screen, in_place: float | None) -> Shift | Status:
    """The shift to where its label is now, or else `gone` or `unsure`."""
    for number, patch in enumerate(then.patches):
        found = likenesses(then.screen, patch.rect, now, patch.letter)
        fitting = [own for own in found if _fits(own)]
        if not fitting:
            return "gone" if number or _is_gone(found, patch.twin) else "unsure"
        best = fitting[0]
        others = [own.worst for own in found if math.dist(own.shift, best.shift) > STILL]
        if _is_clearly_best(best, patch.twin, *others):
            if _went_with_it(then, now, patch, best.shift, in_place):
                return best.shift
            return "unsure" if math.dist(best.shift, then.corner) <= STILL else "gone"
        along = [own.shift for own in fitting if (_surroundings(then, now, own.shift) or 0) >= max(0.8, in_place or 0)]
        if len(along) == 1 and patch is then.patches[-1]:
            return along[0]
    return "unsure"


def _find(then: Landmarks, now: Screen, is_resized: bool) -> Recheck:
    x, y = then.point
    here = Recheck("same", (x + then.corner[0], y + then.corner[1]))
    in_place = _surroundings(then, now, then.corner)
    if _has_stayed(then, now, in_place):
        return here
    found = _search(then, now, in_place)
    if not isinstance(found, str):
        if then.label and is_resized and gaps_to(then.label, then.point)[0] > ALONG_THE_LINE:
            x = then.label[2]  # the field may have become narrower
        return Recheck("same" if math.dist(found, then.corner) <= STILL else "moved", (x + found[0], y + found[1]))
    page_stands = in_place is None or in_place >= STAYED
    if in_place is not None and page_stands and is_the_same_field(then.screen, then.point, now, then.corner):
        return here
    if then.label is None:
        return Recheck("gone" if in_place is not None and in_place < 0.2 else "unsure")
    if page_stands and (_is_small(then.label) or any(gaps_to(then.label, then.point))) and in_place is not None:
        return Recheck("unsure")
    return Recheck(found, is_taken_away=found == "gone" and page_stands)


def find(screenshot: Any, point: Point, now: Screen) -> Recheck:
    """The same page may also have been taken at another device scale, or shrunk for a model."""
    width, height = size = size_of(screenshot)
    found = _find(landmarks_of(screenshot, point), now, size != now.size)
    has_same_shape = math.isclose(width / height, now.size[0] / now.size[1], rel_tol=0.02)
    if found.point or size == now.size or not has_same_shape:
        return found
    rescaled = _find(landmarks_of(screenshot, point, now.size[0] / width), now, False)
    if rescaled.point is None:
        return found if rescaled.status == "gone" else rescaled
    return Recheck("same" if math.dist(rescaled.point, point) <= STILL else "moved", rescaled.point)


def _checked(point: Any, size: Size) -> Point:
    try:
        x, y = (float(value) for value in (() if isinstance(point, str) else point))
    except (TypeError, ValueError):
        raise LockinError(f"`point` must be two numbers, x and y in pixels, not {point!r}.") from None
    if not is_on_screen((x, y), size):
        raise LockinError(
            f"The point ({x:g}, {y:g}) is not on the earlier screenshot, of {size[0]}x{size[1]}. Give it in "
            "that screenshot's pixels, as `read_click` does."
        )
    return x, y


def recheck(then: Any, point: Point, now: Any) -> Recheck:
    """Where the thing at `point` of the screenshot `then` is on the screenshot `now`.

    A screenshot is a path, a PIL image, a file's bytes, a data URL or an array. Where the pixels do not settle it,
    the status is `unsure`.
    """
    return find(then, _checked(point, size_of(then)), Screen(screenshot_of(now)))
