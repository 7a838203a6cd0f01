"""Numbered marks on a screen's controls, and how a reply names one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, field_serializer

from lockin_kit.boxes import Box, Point, centre, is_empty
from lockin_kit.errors import LockinError

Place = Point | int  # where an agent acts: a point, or a mark's number
NUMBER = "{number}"
AN_AMOUNT = re.compile(r"\W*(?:(?:action|tool|name)\W+)*(?:wait|sleep|scroll|go_?back)", re.IGNORECASE)


class Mark(BaseModel):
    """Boxes are x1, y1, x2, y2, in the screenshot's pixels."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    number: int
    box: Box
    label: str | None = None
    id: str | None = None  # the same for as long as the control lives
    text_box: Box | None = None  # around its written label

    @property
    def middle(self) -> Point:
        return centre(self.box)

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
    if any(is_empty(mark.box) for mark in marks):
        raise LockinError(f"A mark of {where} has an empty box. Give x1, y1, x2, y2, and not a width and a height.")
    return marks


@cache
def _pattern(form: str) -> re.Pattern[str]:
    """Spacing is free, but a word stays whole: `E{number}` is neither in “Gate 3” nor in “GATE3”."""
    pieces = re.findall(r"\{number\}|\w+|\S", form)
    before, after = form.split(NUMBER)
    pattern = r"(?<![A-Za-z])" if re.match("[A-Za-z]", form) else ""
    for position, piece in enumerate(pieces):
        is_joined = piece == NUMBER and re.search(r"[A-Za-z_]\Z", before)
        pattern += "" if is_joined or position == 0 else r"\s*"
        pattern += r"(?<!\d)(?P<number>\d{1,9})(?!\.?\d)" if piece == NUMBER else re.escape(piece)
    return re.compile(pattern + ("" if after else "(?![A-Za-z])"), re.IGNORECASE)


def numbers_in(reply: str, forms: str | Sequence[str]) -> list[re.Match[str]]:
    """Where the reply names a mark in one of the `forms`. Each match has the group `number`."""
    found: dict[int, re.Match[str]] = {}
    for form in forms if isinstance(forms, list | tuple) else [forms]:
        if not isinstance(form, str) or form.count(NUMBER) != 1:
            raise LockinError(f"With marks, `agent` is a reply's form, such as 'Click [{NUMBER}]'; not {form!r}.")
        found |= {match.start("number"): match for match in _pattern(form).finditer(reply)}
    return [found[start] for start in sorted(found)]


@dataclass(frozen=True)
class Forms:
    """How an agent names a mark, such as `Click [{number}]`. It may have several ways."""

    forms: str | Sequence[str]

    def __post_init__(self) -> None:
        numbers_in("", self.forms)  # a wrong form is refused though there is no reply yet

    def find(self, text: str) -> list[re.Match[str]]:
        """A bare number could be any, so then only the last one counts, and none in a wait or a scroll."""
        found = numbers_in(text, self.forms)
        if self.forms != NUMBER:
            return found
        return [] if AN_AMOUNT.match(text) else found[-1:]
