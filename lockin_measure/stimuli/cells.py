"""A dataset's values as people and programs spell them, and the answers and options that a record gives."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from lockin_measure.tasks import SEPARATOR

NUMBER = re.compile(r"[-+]?\d{1,18}([.,]0{1,2}|\.\d{1,18})?")  # 12, +12, 012, 12.0 and 12,0; but 1,000 may be 1000
RANGE = re.compile(r"(\d{1,4})\s*\.\.\s*(\d{1,4})")
SEVERAL_NUMBERS = re.compile(r"\d\s*[^\w]+\s*\d")  # as in 5-9 or 1, 2, 3


def as_written(value: object) -> str:
    """Empty for an empty cell, and 0 is not one. A whole number that a program made a float is whole again."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def meaning(value: object) -> str:
    """The same for two spellings of one number, or of one name."""
    text = " ".join(unicodedata.normalize("NFKC", as_written(value)).split())
    if NUMBER.fullmatch(text):
        return f"{Decimal(text.replace(',', '.')).normalize():f}"
    return re.sub(r"(?<=[^\W\d_])[-_](?=[^\W\d_])", " ", text.casefold())  # top-left, top_left and top left


def among(value: object, options: Sequence[str]) -> str | None:
    """The option that `value` spells, if it is one. Options that differ only in spelling must be named exactly."""
    if as_written(value) in options:
        return as_written(value)
    alike = [option for option in options if meaning(option) == meaning(value)]
    return alike[0] if len(alike) == 1 else None


def options_in(cell: object, named: Sequence[object], are_marks: bool) -> tuple[str, ...]:
    """From a list, or from text such as `1|2|5..9`. A range is its numbers, unless it is itself among those `named`."""
    written = cell if isinstance(cell, list) else as_written(cell).split(SEPARATOR) if as_written(cell) else []
    options: list[str] = []
    for part in map(as_written, written):
        ends = RANGE.fullmatch(part)
        if ends and part not in map(as_written, named):
            first, last = int(ends[1]), int(ends[2])
            options += map(str, range(min(first, last), max(first, last) + 1))
        elif are_marks and NUMBER.fullmatch(part):
            options.append(meaning(part) if re.search("[.,]", part) else part)  # a badge may well show 07
        elif are_marks and SEVERAL_NUMBERS.search(part):
            raise ValueError(f"its option {part!r} is no mark; write several as 1{SEPARATOR}2{SEPARATOR}5..9")
        else:
            options.append(part)
    if len(set(options)) < len(options) or not all(option and SEPARATOR not in option for option in options):
        raise ValueError(f"its options must differ, and have one {SEPARATOR} between them")
    if len(options) == 1:
        raise ValueError(f"it has only the option {options[0]!r}; list them with {SEPARATOR}, or as in 0..57")
    return tuple(options)
