"""Whether a place that was noted on one screenshot is still true on another. No model and no fit is needed.

A control has `moved` only if its surroundings went with it, since the same text elsewhere is another control. If they
have stayed, then a pointer, a caret, a selection or typed text does not make it another.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from lockin_kit.boxes import Point, Rect, Shift, is_empty, opposite, overlap
from lockin_kit.clicks import is_on_screen, point_from
from lockin_kit.errors import LockinError
from lockin_kit.landmarks import ALONG_THE_LINE, Landmarks
from lockin_kit.patches import (
    BESIDE,
    CANDIDATES,
    LETTER,
    STILL,
    Likeness,
    Screen,
    guesses_in,
    inked_width,
    likeness_at,
    likenesses,
)
from lockin_kit.screenshots import screenshot_of
from lockin_kit.surroundings import (
    agreement,
    has_only_another_look,
    is_blank,
    is_covered,
    is_much_the_same,
    is_the_same_field,
)
from lockin_kit.words import Page

Status = Literal["same", "moved", "gone", "unsure"]
# These were set on captured moves of AdminLTE and SB Admin 2, and on the development part of the real desktops.
MOST_NOISE = 0.3  # the usual error of one label in two renderings
ANOTHER_LETTER = 0.15  # what the worst slice has beyond that noise, if a letter differs
SAME_WORDS = 0.2  # the usual error of a word that is still there, though its end may be cut or covered
LEAST_DIFFERENCE = 0.02  # an error below this is the same letters, drawn at another part of a pixel
SURROUNDINGS = (110, 60)  # how far they reach from the point, sideways and up or down
LINE_ACROSS, LINE_DOWN = 60, 15  # the same for its own line
# Shares of the surroundings that agree: few of them, enough to have gone along, most, and nearly all.
FEW, ENOUGH, MOST, NEARLY_ALL = 0.3, 0.45, 0.6, 0.8
NEARBY = 450  # pixels; how far a neighbour may lie after a list has been reordered
FEWEST_CLOSE = 3  # words by the point, so that a pointer or a highlight cannot have changed them all
WITNESSES = 6  # the nearest words, of which half must still be on the screen after a move


@dataclass(frozen=True)
class Recheck:
    status: Status
    point: Point | None = None  # where the thing is now, if it is `same` or `moved`
    number: int | None = None  # that of its mark now, if it was one
    is_taken_away: bool = field(default=False, compare=False, repr=False)  # it is `gone` from a page that still stands


UNSURE = Recheck("unsure")


def _fits(found: Likeness | None) -> bool:
    return found is not None and found.usual <= MOST_NOISE and found.worst <= ANOTHER_LETTER + 3 * found.usual


def _is_clearly_best(found: Likeness, *rivals: float) -> bool:
    return min(rivals) > 2 * found.worst + LEAST_DIFFERENCE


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
    return (agreement(then.screen, then.around(LINE_ACROSS, LINE_DOWN), now, then.corner) or 0) >= MOST


def _is_in_place(then: Landmarks, now: Screen, page_stands: bool) -> bool:
    """Whether its label is where it was. One of several look-alikes must have its whole line."""
    for patch in then.patches:
        found = likeness_at(then.screen, patch.rect, now, patch.letter, then.corner)
        if not (found and _fits(found)):
            is_the_label = page_stands and patch is then.patches[0]
            return is_the_label and has_only_another_look(then.screen, patch.rect, then.point, now, then.corner)
        if _is_clearly_best(found, patch.rival_error) and then.has_letters:
            return True
    return page_stands


def _has_another_letter(found: Likeness) -> bool:
    """Whether one slice differs by much more than the noise of the others."""
    return found.usual <= MOST_NOISE and found.worst > 3 * found.usual + LEAST_DIFFERENCE


def _is_clearly_elsewhere(source: Screen, rect: Rect, screen: Screen, letter: int, *rivals: float) -> bool:
    best = likenesses(source, rect, screen, letter)[:1]
    return any(_fits(own) and _is_clearly_best(own, *rivals) for own in best)


def _is_displaced(then: Landmarks, now: Screen) -> bool:
    """Whether a look-alike has taken its place, as among codes that differ by a digit.

    One digit is within what a lone label may change by. It counts if that is all that told this one from another.
    """
    for patch in then.patches:
        if patch.rival is None or patch.rival_error <= LEAST_DIFFERENCE:
            continue
        here = likeness_at(then.screen, patch.rect, now, patch.letter, then.corner)
        error = here.worst if here else math.inf
        if error <= max(patch.rival_error / 2, LEAST_DIFFERENCE):
            continue
        is_of_a_series = here and _has_another_letter(here) and _has_another_letter(patch.rival)
        if is_of_a_series and not is_covered(then.screen, patch.rect, now, then.corner):
            return True
        in_its_place = patch.rect.shifted(then.corner)
        if now.clipped(in_its_place) != in_its_place:
            continue
        if abs(inked_width(now, in_its_place) - inked_width(then.screen, patch.rect)) > LETTER:
            continue  # no look-alike: a pointer or a selection has gone elsewhere
        # Either the label now lies elsewhere, or what lies in its place was elsewhere before.
        searches = [(then.screen, patch.rect, now), (now, in_its_place, then.screen)]
        if any(_is_clearly_elsewhere(*search, patch.letter, patch.rival_error, error) for search in searches):
            return True
    return False


def _neighbours_now(then: Landmarks, now: Screen, shift: Shift) -> list[Rect | None]:
    """Where the nearest other labels are, if they are near the label's place under this shift."""
    assert then.label is not None
    nearby = now.clipped(then.label.shifted(shift), NEARBY)
    if is_empty(nearby):
        return [None]
    part = now.part(nearby)
    places: list[Rect | None] = []
    for word in then.neighbours:
        found = likenesses(then.screen, then.screen.clipped(word, STILL), part, LETTER)[:1]
        places += [word.shifted(own.shift).shifted(nearby.corner) for own in found if _fits(own)] or [None]
    return places


def _has_moved_alone(then: Landmarks, now: Screen, shift: Shift) -> bool:
    """As in a list that was reordered: most of its neighbours are still near it."""
    neighbours = _neighbours_now(then, now, shift) if then.has_letters else [None]
    return 2 * neighbours.count(None) <= len(neighbours)


def _traces(then: Landmarks, page: Page) -> list[Shift] | None:
    """The shifts that the words by the point suggest. None if they are too few, or too common, to go by.

    This spares a search of the whole screen for each action of a long history. Some icon or short word is like another
    on any page, so a trace is the label itself, or two words that have gone the same way.
    """
    if then.label is None or len(then.close) < FEWEST_CLOSE:
        return None
    words, shifts = then.close.matches(page.words)
    is_common = np.bincount(words, minlength=1) > CANDIDATES  # as in a table. Such a word says nothing of a move
    if is_common[0]:
        return None
    in_place = shifts[(np.abs(shifts) <= STILL).all(axis=1)]
    words, shifts = words[~is_common[words]], shifts[~is_common[words]]
    go_together = (np.abs(shifts[:, None] - shifts) <= STILL).all(axis=2) & (words[:, None] < words)
    traces = np.concatenate([in_place, shifts[(words == 0) | go_together.any(axis=1)]]) + then.corner
    return list(map(tuple, traces.tolist()))


def _along_its_row_and_column(then: Landmarks, now: Screen) -> list[Shift]:
    """Where a list that was reordered may have put its label, with a ring or a pointer that hides it from `_traces`."""
    rect, letter = then.patches[0].rect, then.patches[0].letter
    old_place = now.clipped(rect.shifted(then.corner), LINE_DOWN)
    bands = old_place.grown(NEARBY, 0), old_place.grown(0, NEARBY)
    return [guess for band in bands for guess in guesses_in(then.screen, rect, now, letter, band)]


def _search(then: Landmarks, now: Screen, in_place: float, guesses: list[Shift] | None = None) -> Shift | Status:
    """The shift to where its label is now, or else `gone` or `unsure`. With no `guesses`, it looks everywhere."""
    for patch in then.patches:
        found = likenesses(then.screen, patch.rect, now, patch.letter, guesses)
        around = {own: _surroundings(then, now, own.shift) for own in found if own.usual <= MOST_NOISE}
        fitting = list(filter(_fits, found))
        others = [own.worst for own in found if fitting and math.dist(own.shift, fitting[0].shift) > STILL]
        if fitting and _is_clearly_best(fitting[0], patch.rival_error, *others):
            best, share = fitting[0], around[fitting[0]] or 0
            if (share >= ENOUGH and share > in_place) or _has_moved_alone(then, now, best.shift):
                return best.shift
            return "unsure" if share >= FEW or math.dist(best.shift, then.corner) <= STILL else "gone"
        along = [own for own, share in around.items() if (share or 0) >= max(NEARLY_ALL, in_place)]
        if len(along) == 1:  # the surroundings went to one place only, so the label need not settle it alone
            [only] = along
            may_be_covered = not fitting and patch is then.patches[0]
            if may_be_covered and has_only_another_look(then.screen, patch.rect, then.point, now, only.shift):
                return only.shift
            if only in fitting and patch is then.patches[-1]:
                return only.shift
        if not fitting:
            return "unsure" if any(share is None or share >= ENOUGH for share in around.values()) else "gone"
    return "unsure" if not then.patches or any(share is None or share >= FEW for share in around.values()) else "gone"


def _has_given_way(then: Landmarks, now: Screen) -> bool:
    """Whether the page is blank where its label was, or one of its neighbours has moved up into that place."""
    if not (then.label and then.has_letters) or any(gap > LETTER for gap in then.label.gaps_to(then.point)):
        return False
    neighbours = _neighbours_now(then, now, then.corner)
    if is_blank(now, then.label.shifted(then.corner)):
        return None not in neighbours  # or a whole menu has closed
    gaps = [own.gaps_to(then.whole_point) for own in neighbours if own]
    return any(across <= LINE_ACROSS and down == 0 for across, down in gaps)


def _is_a_field_with_other_text(then: Landmarks, now: Screen, page_stands: bool) -> bool:
    """All below an address bar may have changed, so the rest of its line is enough."""
    if not is_the_same_field(then.screen, then.point, now, then.corner):
        return False
    line = then.around(BESIDE, LINE_DOWN)
    return page_stands or (agreement(then.screen, line, now, then.corner, then.label) or 0) >= MOST


def _has_its_witnesses(then: Landmarks, page: Page, shift: Shift) -> bool:
    """Whether half of the nearest words are still on the page, of those that the move would leave there.

    Two dialogs may end in the same row of buttons, and two pages may show one picture. The other words tell them apart.
    """
    assert then.label is not None
    label = then.label.shifted(then.corner)
    words, shifts = then.witnesses.matches(page.words)
    are_there = []
    for index, whole in enumerate(map(Rect._make, then.witnesses.rects.tolist())):
        word = whole.shifted(opposite(then.corner))
        there = word.shifted(shift)
        is_kept = then.screen.clipped(word) == word
        if overlap(whole, label) or not is_kept or page.screen.clipped(there) != there:
            continue
        guesses = [shift, then.corner, *map(tuple, (shifts[words == index][:CANDIDATES] + then.corner).tolist())]
        found = likenesses(then.screen, then.screen.clipped(word, STILL), page.screen, LETTER, guesses)
        are_there.append(any(own.usual <= SAME_WORDS for own in found))
        if len(are_there) == WITNESSES:
            break
    return 2 * sum(are_there) >= len(are_there)


def _find(then: Landmarks, page: Page) -> Recheck:
    """On a page that is drawn at the same scale."""
    traces = _traces(then, page)
    if traces == []:
        return Recheck("gone")
    now = page.screen
    x, y = then.point
    here = Recheck("same", then.whole_point)
    in_place = _surroundings(then, now, then.corner)
    page_stands = _page_stands(then, now, in_place)
    if _is_in_place(then, now, page_stands) and not _is_displaced(then, now):
        return here
    if traces and (in_place or 0) >= FEW:
        traces += _along_its_row_and_column(then, now)
    found = _search(then, now, in_place or 0, traces and [then.corner, *traces])
    if not isinstance(found, str):
        if then.label and then.size != now.size and then.label.gaps_to(then.point)[0] > ALONG_THE_LINE:
            x = then.label.right  # the field may have become narrower
        across, down = found
        point = (x + across, y + down)
        if math.dist(found, then.corner) <= STILL:
            return UNSURE if _is_displaced(then, now) else Recheck("same", point)
        return Recheck("moved", point) if _has_its_witnesses(then, page, found) else UNSURE
    if in_place is None and then.label is None:
        return Recheck("unsure")
    if (page_stands and not then.has_letters) or _is_a_field_with_other_text(then, now, page_stands):
        return UNSURE if _is_displaced(then, now) else here
    if found == "gone" and then.label:
        rest_stands = is_much_the_same(then.screen, now, then.corner, then.screen.clipped(then.label, LINE_ACROSS))
        if (rest_stands or page_stands) and _has_given_way(then, now):
            return Recheck("gone", is_taken_away=rest_stands)
    if page_stands:
        return UNSURE
    return Recheck("gone" if then.label is None else found)


def _scale_of_the_image(then: Landmarks, page: Page) -> float:
    """The same page may have been taken at another device scale, or shrunk for a model. It then keeps its shape."""
    (old_width, old_height), (width, height) = then.size, page.size
    has_same_shape = math.isclose(old_width / old_height, width / height, rel_tol=0.02)
    return width / old_width if has_same_shape else 1


def _find_rescaled(then: Landmarks, page: Page, scale: float) -> Recheck | None:
    """Letters are drawn anew at another scale, and the layout may differ. So only the label itself is evidence."""
    resized = page.resized(1 / scale)
    shift = _search(then, resized.screen, 0)
    if isinstance(shift, str) or not _has_its_witnesses(then, resized, shift):
        return None
    x, y = then.point
    if then.label and math.dist(resized.size, then.size) > STILL and then.screen.field(then.point):
        x = min(x, then.label.right)  # the field may have become narrower
    across, down = shift
    point = ((x + across) * scale, (y + down) * scale)
    return Recheck("same" if math.dist(point, then.whole_point) <= STILL else "moved", point)


def find(then: Landmarks, page: Page) -> Recheck:
    """On a page that is drawn at another scale, a control is found or `unsure`, and never `gone`."""
    of_the_words = then.witnesses.scale_among(page.words)
    found = _find(then, page) if of_the_words == 1 else UNSURE
    if found.point:
        return found
    for scale in dict.fromkeys([_scale_of_the_image(then, page), of_the_words]):
        if scale != 1 and (rescaled := _find_rescaled(then, page, scale)):
            return rescaled
    return found


def recheck(then: Any, point: Point, now: Any) -> Recheck:
    """Where the thing at `point` of the screenshot `then` is on the screenshot `now`.

    A screenshot is a path, a PIL image, a file's bytes, a data URL or an array. Where the pixels do not settle it,
    the status is `unsure`.
    """
    earlier, current = (Page(Screen.of(screenshot_of(screenshot))) for screenshot in (then, now))
    x, y = point_from(point, "`point` must be two numbers, x and y in pixels")
    if not is_on_screen((x, y), earlier.size):
        raise LockinError(
            f"The point ({x:g}, {y:g}) is not on the earlier screenshot, of {earlier.size[0]}x{earlier.size[1]}. Give "
            "it in that screenshot's pixels, as `read_click` does."
        )
    return find(Landmarks.of(earlier, (x, y)), current)
