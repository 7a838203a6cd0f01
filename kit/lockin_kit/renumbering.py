"""The numbers that the controls of an agent's earlier turns have now."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

from PIL import Image

from lockin_kit.conversations import Conversation, Turn
from lockin_kit.errors import LockinError
from lockin_kit.histories import Mending
from lockin_kit.marks import Mark, mark_now, numbers_in, parse_marks
from lockin_kit.screenshots import screenshot_of

Forms = str | Sequence[str]


def _renumbered(text: str, forms: Forms, numbers: Mapping[int, int]) -> str:
    """In the agent's own forms, and where a thought repeats a number in square brackets."""
    spans = {found.span("number"): int(found["number"]) for found in numbers_in(text, forms)}
    if not text.startswith("{"):  # in a tool's arguments, [3] is a list
        spans |= {found.span(1): int(found[1]) for found in re.finditer(r"(?<![\w\]])\[(\d{1,9})\]", text)}
    for (start, end), number in sorted(spans.items(), reverse=True):
        if number in numbers:
            text = f"{text[:start]}{numbers[number]}{text[end:]}"
    return text


def _mending(turn: Turn, forms: Forms, then: list[Mark], now: list[Mark], last: Any) -> Mending | None:
    """A number that was on no mark, or whose screenshot is no longer there, is left as it is."""

    @cache
    def screens() -> tuple[Image.Image, Image.Image] | None:
        if last is None:
            raise LockinError(
                "These marks have no `id` and no `label`, so their controls must be found in the pixels, and the "
                "messages hold no screenshot. Give `screenshots`, or ids."
            )
        return None if turn.screenshot is None else (screenshot_of(turn.screenshot), screenshot_of(last))

    by_number = {mark.number: mark for mark in then}
    actions = [found for found in numbers_in(turn.reply, forms) if int(found["number"]) in by_number]
    numbers: dict[int, int] = {}
    for action in actions:
        old = by_number[int(action["number"])]
        if (new := mark_now(old, then, now, screens)) is None:
            return Mending(turn, action, None)
        numbers |= {old.number: new.number} if new.number != old.number else {}
    changed = [action for action in actions if int(action["number"]) in numbers]
    return Mending(turn, changed[-1], partial(_renumbered, forms=forms, numbers=numbers)) if changed else None


def outdated_numbers(conversation: Conversation, forms: Forms, marks: Sequence[Any]) -> list[Mending]:
    numbers_in("", forms)  # a wrong form is refused though there is no turn yet
    if not isinstance(marks, list | tuple) or len(marks) != len(conversation.turns) + 1:
        raise LockinError(
            f"`marks` must be {len(conversation.turns) + 1} lists: the marks of the screen that each reply answered, "
            "and then those of the current one."
        )
    *earlier, now = (parse_marks(own, f"screen {index + 1}") for index, own in enumerate(marks))
    pairs = zip(conversation.turns, earlier, strict=True)
    return list(filter(None, (_mending(turn, forms, then, now, conversation.last) for turn, then in pairs)))
