"""Whether a place that was noted on one screenshot is still true on another. No model and no fit is needed.

A control has `moved` only if its surroundings went with it, since the same text elsewhere is another control. If they
have stayed, then a pointer, a caret, a selection or typed text does not make it another.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from lockin_kit.clicks import Point, Size, is_on_screen
from lockin_kit.errors import LockinError
from lockin_kit.landmarks import ALONG_THE_LINE, Landmarks, gaps_to, landmarks_of, size_of
from lockin_kit.patches import BESIDE, LETTER, STILL, Likeness, Rect, Screen, Shift, likeness_at, likenesses, shifted
from lockin_kit.screenshots import screenshot_of
from lockin_kit.surroundings import agreement, has_only_another_look, is_blank, is_much_the_same, is_the_same_field

Status = Literal["same", "moved", "gone", "unsure"]
# These were set on captured moves of AdminLTE and SB Admin 2, and on the development part of the real desktops.
MOST_NOISE = 0.3
ANOTHER_LETTER = 0.15
SURROUNDINGS, OWN_LINE = (110, 60), (60, 15)  # how far they reach from the point, sideways and up or down
# Shares of the surroundings that agree: few of them, enough to have gone along, most, and nearly all.
FEW, ENOUGH, MOST, NEARLY_ALL = 0.3, 0.45, 0.6, 0.8
NEARBY = 450  # pixels; how far a neighbour may lie after a list has been reordered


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
    for times in (1, 2):
        rect = then.around(*(times * reach for reach in SURROUNDINGS))
        if (share := agreement(then.screen, rect, now, shift, then.label)) is not None:
            return share
    return None


def _page_stands(then: Landmarks, now: Screen, in_place: float | None) -> bool:
    """A menu or a tooltip may have opened beside the control, so its own line counts too."""
    if in_place is None or not FEW <= in_place < MOST:
        return (in_place or 0) >= MOST
    return (agreement(then.screen, then.around(*OWN_LINE), now, then.corner) or 0) >= MOST


def _is_in_place(then: Landmarks, now: Screen, page_stands: bool) -> bool:
    """Whether its label is where it was. One of several look-alikes must have its whole line."""
    for patch in then.patches:
        found = likeness_at(then.screen, patch.rect, now, patch.letter, then.corner)
        if not (found and _fits(found)):
            is_the_label = page_stands and patch is then.patches[0]
            return is_the_label and has_only_another_look(then.screen, patch.rect, then.point, now, then.corner)
        if _is_clearly_best(found, patch.twin) and then.has_letters:
            return True
    return page_stands


def _neighbours_now(then: Landmarks, now: Screen, shift: Shift) -> list[Rect | None]:
    """Where the nearest other labels are, if they are near the label's place under this shift."""
    assert then.label is not None
    left, top, *_ = nearby = now.clipped(shifted(then.label, shift), NEARBY)
    if left >= nearby[2] or top >= nearby[3]:
        return [None]
    part = now.part(nearby)
    places: list[Rect | None] = []
    for word in then.neighbours:
        found = likenesses(then.screen, then.screen.clipped(word, STILL), part, LETTER)[:1]
        places += [shifted(shifted(word, own.shift), (left, top)) for own in found if _fits(own)] or [None]
    return places


def _has_moved_alone(then: Landmarks, now: Screen, shift: Shift) -> bool:
    """As in a list that was reordered: most of its neighbours are still near it."""
    neighbours = _neighbours_now(then, now, shift) if then.has_letters else [None]
    return 2 * neighbours.count(None) <= len(neighbours)


def _search(then: Landmarks, now: Screen, in_place: float) -> Shift | Status:
    """The shift to where its label is now, or else `gone` or `unsure`."""
    for patch in then.patches:
        found = likenesses(then.screen, patch.rect, now, patch.letter)
        around = {own: _surroundings(then, now, own.shift) for own in found if own.usual <= MOST_NOISE}
        fitting = list(filter(_fits, found))
        others = [own.worst for own in found if fitting and math.dist(own.shift, fitting[0].shift) > STILL]
        if fitting and _is_clearly_best(fitting[0], patch.twin, *others):
            best, share = fitting[0], around[fitting[0]] or 0
            if (share >= ENOUGH and share > in_place) or _has_moved_alone(then, now, best.shift):
                return best.shift
            return "unsure" if share >= FEW or math.dist(best.shift, then.corner) <= STILL else "gone"
        along = [own for own, share in around.items() if (share or 0) >= max(NEARLY_ALL, in_place)]
        if (
            len(along) == 1
            and not fitting
            and patch is then.patches[0]
            and has_only_another_look(then.screen, patch.rect, then.point, now, along[0].shift)
        ):
            return along[0].shift
        if len(along) == 1 and along[0] in fitting and patch is then.patches[-1]:
            return along[0].shift
        if not fitting:
            return "unsure" if any(share is None or share >= ENOUGH for share in around.values()) else "gone"
    return "unsure" if not then.patches or any(share is None or share >= FEW for share in around.values()) else "gone"


def _has_given_way(then: Landmarks, now: Screen) -> bool:
    """Whether the page is blank where its label was, or one of its neighbours has moved up into that place."""
    if not (then.label and then.has_letters) or any(gap > LETTER for gap in gaps_to(then.label, then.point)):
        return False
    neighbours = _neighbours_now(then, now, then.corner)
    if is_blank(now, shifted(then.label, then.corner)):
        return None not in neighbours  # or a whole menu has closed
    point = then.point[0] + then.corner[0], then.point[1] + then.corner[1]
    return any(own and gaps_to(own, point)[0] <= OWN_LINE[0] and not gaps_to(own, point)[1] for own in neighbours)


def _is_a_field_with_other_text(then: Landmarks, now: Screen, page_stands: bool) -> bool:
    """All below an address bar may have changed, so the rest of its line is enough."""
    if not is_the_same_field(then.screen, then.point, now, then.corner):
        return False
    line = then.around(BESIDE, OWN_LINE[1])
    return page_stands or (agreement(then.screen, line, now, then.corner, then.label) or 0) >= MOST


def _find(then: Landmarks, now: Screen, is_resized: bool) -> Recheck:
    x, y = then.point
    here = Recheck("same", (x + then.corner[0], y + then.corner[1]))
    in_place = _surroundings(then, now, then.corner)
    page_stands = _page_stands(then, now, in_place)
    if _is_in_place(then, now, page_stands):
        return here
    found = _search(then, now, in_place or 0)
    if not isinstance(found, str):
        if then.label and is_resized and gaps_to(then.label, then.point)[0] > ALONG_THE_LINE:
            x = then.label[2]  # the field may have become narrower
        return Recheck("same" if math.dist(found, then.corner) <= STILL else "moved", (x + found[0], y + found[1]))
    if in_place is None and then.label is None:
        return Recheck("unsure")
    if (page_stands and not then.has_letters) or _is_a_field_with_other_text(then, now, page_stands):
        return here
    if found == "gone" and then.label:
        rest_stands = is_much_the_same(then.screen, now, then.corner, then.screen.clipped(then.label, OWN_LINE[0]))
        if (rest_stands or page_stands) and _has_given_way(then, now):
            return Recheck("gone", is_taken_away=rest_stands)
    return Recheck("unsure" if page_stands else "gone" if then.label is None else found)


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
