"""A turn's texts with its outdated numbers replaced, and the same corrections as sentences."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from lockin_kit.actions import Reader, matches_in
from lockin_kit.replay import CORNERS, Check
from lockin_kit.replies import prose_part, without_typing
from lockin_kit.texts import Text, edited
from lockin_kit.verbs import is_no_click

Span = tuple[int, int]
Replacements = dict[int, dict[Span, str]]  # for each of a turn's texts, by its position
LONGEST_QUOTE = 300  # of a longer line, a correction quotes only the action
# How prose repeats a place: (1, 2) or [1, 2] or x=1, y=2; and a mark: [3].
ECHO = re.compile(r"(?:[(\[]|\bx\s*=)\s*(?P<x>-?[\d.]*\d)\s*,\s*(?:y\s*=\s*)?(?P<y>-?[\d.]*\d)(?![.,]?\d)")
MARK_ECHO = re.compile(r"(?<![\w\]])\[(?P<number>\d{1,9})\]")


def _groups(match: re.Match[str]) -> list[tuple[str, ...]]:
    """The names of the numbers that change together."""
    return [names for names in (*CORNERS, ("number",)) if match.groupdict().get(names[0])]


def _new_values(checks: Sequence[Check]) -> dict[tuple[str, ...], tuple[str, ...]]:
    """By the old ones. Where two actions had the same numbers and differ now, an echo could be of either."""
    options = defaultdict(set)
    for check in checks:
        for names in _groups(check.action.match):
            old = tuple(check.action.match[name] for name in names)
            options[old].add(tuple(check.numbers[name] for name in names) if check.numbers else old)
    return {old: new.pop() for old, new in options.items() if len(new) == 1}


def _echoes(text: Text, reader: Reader) -> Iterator[re.Match[str]]:
    """Where the text may talk of an action: in the agent's own format, or in prose."""
    if not is_no_click(text.action):
        yield from matches_in(text, without_typing(text.text), reader)
    if text.kind != "call":
        prose = prose_part(text.text)
        yield from ECHO.finditer(prose)
        yield from MARK_ECHO.finditer(prose)


def replacements_in(checks: Sequence[Check], reader: Reader) -> Replacements:
    """`checks` are all those of one turn. An action's numbers change, and so does a thought that repeats them."""
    replacements: Replacements = defaultdict(dict)
    if not any(check.numbers for check in checks):
        return replacements
    values = _new_values(checks)
    for position, text in enumerate(checks[0].turn.texts):
        for echo in _echoes(text, reader):
            for names in _groups(echo):
                if new := values.get(tuple(echo[name] for name in names)):
                    replacements[position].update(zip(map(echo.span, names), new, strict=True))
    for check in checks:
        for name, number in check.numbers.items():
            replacements[check.action.text][check.action.match.span(name)] = number
    return replacements


def _replaced(text: str, replacements: dict[Span, str], within: Span) -> str:
    pieces, position = [], within[0]
    for (start, end), number in sorted(replacements.items()):
        if position <= start and end <= within[1]:
            pieces += [text[position:start], number]
            position = end
    return "".join(pieces) + text[position : within[1]]


def corrected(messages: Sequence[Any], replacements: Replacements) -> list[Any]:
    """The messages of one turn."""
    positions = count()

    def edit(text: Text) -> str:
        return _replaced(text.text, replacements.get(next(positions), {}), (0, len(text.text)))

    return [edited(message, edit) for message in messages]


class Correction(NamedTuple):
    about: str  # the words that quote the action
    verdict: str

    def __str__(self) -> str:
        return f"{self.about} {self.verdict}"


def _quoted(check: Check) -> tuple[str, Span]:
    """The words that quote the line of the action, and where that line stands."""
    text, (start, end) = check.turn.texts[check.action.text].text, check.action.match.span()
    line_start, line_end = text.rfind("\n", 0, start) + 1, (text + "\n").index("\n", end)
    if line_end - line_start <= LONGEST_QUOTE:
        start, end = line_start, line_end
    return f"Your earlier “{text[start:end].strip()}”", (start, end)


def correction(check: Check, replacements: Replacements) -> Correction:
    about, quoted = _quoted(check)
    if not check.numbers:
        return Correction(about, "is outdated. That control is not on this screen.")
    new = _replaced(check.turn.texts[check.action.text].text, replacements[check.action.text], quoted).strip()
    return Correction(about, f"is outdated. On this screen, it is “{new}”")


def unsaid(corrections: Sequence[Correction], checks: Sequence[Check], said: Sequence[str]) -> list[Correction]:
    """Those that differ from the last word on their action. `said` are the user's messages, in order.

    A control may move back, and its correction is then taken back.
    """

    def last_word_on(about: str) -> str:
        return next((message for message in reversed(said) if about in message), "")

    corrected_actions = {own.about for own in corrections}
    holding = [_quoted(check)[0] for check in checks if check.found and check.found.status == "same"]
    taken_back = [
        Correction(about, "holds again on this screen.")
        for about in dict.fromkeys(holding)
        if about not in corrected_actions and last_word_on(about)
    ]
    current = [*corrections, *taken_back]
    changed = {own.about for own in current if str(own) not in last_word_on(own.about)}
    return [own for own in current if own.about in changed]
