"""Numbered marks on a screen's controls, and which mark an earlier one's control has now."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, field_serializer

from lockin_kit.errors import LockinError
from lockin_kit.patches import Rect, Screen, unlike_width

Box = tuple[float, float, float, float]
NUMBER = "{number}"
DIGIT, BADGE_END = 21, 8  # the most pixels that a drawn digit changes, and the end of a badge that has grown


class Mark(BaseModel):
    """Boxes are x1, y1, x2, y2, in the screenshot's pixels."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    number: int
    box: Box
    label: str | None = None
    id: str | None = None  # the same for as long as the control lives
    text_box: Box | None = None  # around its written label

    @property
    def middle(self) -> tuple[float, float]:
        return (self.box[0] + self.box[2]) / 2, (self.box[1] + self.box[3]) / 2

    @field_serializer("box", "text_box")
    def _in_whole_pixels(self, box: Box | None) -> list[int] | None:
        return box and list(map(round, box))


_SCREEN = TypeAdapter(list[Mark])


def parse_marks(given: Any, where: str) -> list[Mark]:
    """One screen's."""
    try:
        marks = _SCREEN.validate_python(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise LockinError(
            f"The marks of {where} must be a list, each with a `number` and a `box` of x1, y1, x2, y2 "
            f"({'.'.join(map(str, problem['loc']))}: {problem['msg']})."
        ) from None
    if len({mark.number for mark in marks}) < len(marks):
        raise LockinError(f"Two marks of {where} have the same number.")
    if any(mark.box[0] >= mark.box[2] or mark.box[1] >= mark.box[3] for mark in marks):
        raise LockinError(f"A mark of {where} has an empty box. Give x1, y1, x2, y2, and not a width and a height.")
    return marks


def numbers_in(reply: str, forms: str | Sequence[str]) -> list[re.Match[str]]:
    """Where the reply names a mark in one of the `forms`, with any spacing. Each match has the group `number`."""
    found: list[re.Match[str]] = []
    for form in forms if isinstance(forms, list | tuple) else [forms]:
        if not isinstance(form, str) or form.count(NUMBER) != 1:
            raise LockinError(f"With marks, `agent` is a reply's form, such as 'Click [{NUMBER}]'; not {form!r}.")
        pieces = re.findall(r"\{number\}|\w+|\S", form)
        pattern = r"\s*".join(
            r"(?<!\d)(?P<number>\d{1,9})(?!\d)" if each == NUMBER else re.escape(each) for each in pieces
        )
        found += re.finditer(pattern, reply, re.IGNORECASE)
    return sorted(found, key=lambda match: match.start("number"))


def _rect(screen: Screen, mark: Mark) -> Rect:
    left, top, right, bottom = map(round, mark.box)
    return screen.clipped((left, top, right, bottom))


def _look_alikes(mark: Mark, screen: Screen, others: Sequence[Mark], other_screen: Screen) -> tuple[list[Mark], bool]:
    """Those that look exactly like the mark's control, or else those that differ by no more than a drawn number.

    The flag says that they are exact.
    """
    exact, renumbered = [], []
    for other in others:
        width = unlike_width(screen, _rect(screen, mark), other_screen, _rect(other_screen, other))
        digits = sorted(len(str(own.number)) for own in (mark, other))
        if width == 0:
            exact.append(other)
        elif other.number != mark.number and width <= DIGIT * digits[1] + BADGE_END * (digits[0] < digits[1]):
            renumbered.append(other)
    return exact or renumbered, bool(exact)


def _by_pixels(mark: Mark, then: Sequence[Mark], now: Sequence[Mark], screens: Sequence[Image.Image]) -> list[Mark]:
    """A match counts only if it holds both ways, so that no other control of either screen looks the same."""
    earlier, current = map(Screen, screens)
    found, is_exact = _look_alikes(mark, earlier, now, current)
    if len(found) != 1 or _look_alikes(found[0], current, then, earlier)[0] != [mark]:
        return []
    if is_exact:
        return found
    # If other controls look exactly the same under a new number, no number is drawn, and the label itself differs.
    exactness = []
    for other in sorted(set(then) - {mark}, key=lambda other: (abs(other.number - mark.number), other.number))[:4]:
        alike, is_exact = _look_alikes(other, earlier, now, current)
        exactness += [is_exact] if len(alike) == 1 and alike[0].number != other.number else []
    return [] if exactness and all(exactness) else found


def mark_now(
    mark: Mark, then: Sequence[Mark], now: Sequence[Mark], screens: Callable[[], Sequence[Image.Image] | None]
) -> Mark | None:
    """The mark among `now` of the control that had `mark` among `then`. None if it is gone, or cannot be told.

    Ids decide, or else a label that no other mark had, or else the two `screens`. Without those, it stays as it is.
    """
    if list(then) == list(now) and (mark.id or mark.label):
        return mark
    if mark.id and any(other.id for other in now):
        found = [other for other in now if other.id == mark.id]
    elif mark.label and any(other.label for other in now):
        is_unique = sum(other.label == mark.label for other in then) == 1
        found = [other for other in now if other.label == mark.label and is_unique]
    elif (pair := screens()) is None or (list(then) == list(now) and pair[0] == pair[1]):
        return mark
    else:
        found = _by_pixels(mark, then, now, pair)
    return found[0] if len(found) == 1 else None
