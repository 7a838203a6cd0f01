"""The clicks in a reply, or the marks that it names, and where in its texts their numbers stand."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lockin_kit.agents import Agent
from lockin_kit.clicks import numbers_of
from lockin_kit.conversations import PASSIVE
from lockin_kit.marks import Forms, Place
from lockin_kit.replies import UPSET, acting_part
from lockin_kit.texts import Text

Reader = Agent | Forms  # how an agent writes a click, or how it names a mark
# Why an action cannot be checked, whatever the screenshots show.
UNREAD = "it is not in this agent's format"
BY_REFERENCE = "it names its element by a reference"
AFTER_AN_UPSET = "it follows a scroll, a key or the like in the same reply"

NO_CLICK = re.compile("scroll|drag|swipe|zoom|hover", re.IGNORECASE)  # in the name of a call's action
STEADY = re.compile("|".join([*PASSIVE, "click", "tap", "type", "input", "move", "hover", "wait"]), re.IGNORECASE)
_CLICK = r"(?<![a-z])(?:click|tap|touch)(?!ed)\w{0,20}"
_NO_PROSE = r"(?!(?<=[a-z,.] )\w+ \d)"  # as in “then click 2”
_FIELD = r"(?:[xy]\d?|at|index|id|(?:param|arg|coord|pos|point|loc|elem|mark|ref)\w{0,12})"
LOOKS_LIKE_A_CLICK = re.compile(
    rf"{_NO_PROSE}{_CLICK}(?:\W{{1,6}}{_FIELD}){{0,4}}\W{{1,6}}\d[\d.]*(?:\W{{1,6}}y)?\W{{1,6}}\d", re.IGNORECASE
)
NAMES_AN_ELEMENT = re.compile(
    rf"{_NO_PROSE}{_CLICK}(?:\W{{1,6}}{_FIELD}){{0,4}}\W{{1,6}}e?\d+[\])}}\"']*\s*$", re.IGNORECASE | re.MULTILINE
)
A_REFERENCE = re.compile(r'"type": "ref"')  # of Anthropic's browser toolset
A_NUMBER = re.compile(r"[:\[] ?\d")  # as the value of an argument


@dataclass(frozen=True)
class Action:
    text: int  # which of the reply's texts holds it
    match: re.Match[str]
    numbers: Place | None  # a point in the agent's frame, or a mark's number. None if it could not be read
    problem: str = ""


def _read(texts: Sequence[Text], reader: Reader, kind: str) -> list[Action]:
    """A mark's number is of the screen that the agent saw, whatever comes before it. A click's place may not be."""
    has_marks = isinstance(reader, Forms)
    actions = []
    is_upset = False
    for index, text in enumerate(texts):
        if text.kind != kind:
            continue
        acting = acting_part(text.text)
        matches = reader.find(acting) if has_marks or not NO_CLICK.search(text.action) else []
        upset = UPSET.search(acting)
        for match in matches:
            action = Action(index, match, int(match["number"]) if has_marks else numbers_of(match))
            is_late = is_upset or bool(upset and upset.start() < match.start())
            actions.append(replace(action, problem=AFTER_AN_UPSET) if is_late and not has_marks else action)
        is_another_tool = bool(text.action) and not matches and not STEADY.search(text.action)
        is_upset = is_upset or is_another_tool or bool(upset)
    return actions


def _unread(texts: Sequence[Text]) -> list[Action]:
    """What seems to be a click, in a reply in which the agent's format finds none."""
    actions = []
    kind = "call" if any(text.action for text in texts) else "words"
    for index, text in enumerate(texts):
        if text.kind not in ("call", kind) or NO_CLICK.search(text.action):
            continue
        acting = acting_part(text.text)
        is_a_click = re.search(_CLICK, text.action, re.IGNORECASE)
        patterns = [A_REFERENCE, A_NUMBER] if is_a_click else []
        for pattern in [*patterns, LOOKS_LIKE_A_CLICK, NAMES_AN_ELEMENT]:
            if match := pattern.search(acting):
                actions.append(Action(index, match, None, BY_REFERENCE if pattern is A_REFERENCE else UNREAD))
                break
    return actions


def actions_in(texts: Sequence[Text], reader: Reader) -> list[Action]:
    """In their order. Where a reply's calls act, its words only talk of that."""
    return _read(texts, reader, "call") or _read(texts, reader, "words") or _unread(texts)
