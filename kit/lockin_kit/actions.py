"""The clicks in a reply, or the marks that it names, and where in its texts their numbers stand."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lockin_kit.agents import Agent
from lockin_kit.clicks import numbers_of
from lockin_kit.marks import Forms, Place
from lockin_kit.replies import UPSET, acting_part
from lockin_kit.texts import Text
from lockin_kit.verbs import holds_a_button, is_no_click, is_steady, may_click, moves_the_pointer

Reader = Agent | Forms  # how an agent writes a click, or how it names a mark
# Why an action cannot be checked, whatever the screenshots show.
UNREAD = "it is not in this agent's format"
BY_REFERENCE = "it names its element by a reference"
AFTER_AN_UPSET = "it follows a scroll, a key or the like in the same reply"

_CLICK = r"(?<![a-z])(?:click|tap|touch)(?!ed)\w{0,20}"
_NO_PROSE = r"(?!(?<=[a-z,.] )\w+ \d)"  # as in “then click 2”
_FIELD = r"(?:[xy]\d?|at|index|id|(?:param|arg|coord|pos|point|loc|elem|mark|ref)\w{0,12})"
LOOKS_LIKE_A_CLICK = re.compile(
    rf"{_NO_PROSE}{_CLICK}(?:\W{{1,6}}{_FIELD}){{0,4}}\W{{1,6}}\d[\d.]*(?:\W{{1,6}}[xy])?\W{{1,6}}\d", re.IGNORECASE
)
NAMES_AN_ELEMENT = re.compile(
    rf"{_NO_PROSE}{_CLICK}(?:\W{{1,6}}{_FIELD}){{0,4}}\W{{1,6}}e?\d+[\])}}\"']*\s*$", re.IGNORECASE | re.MULTILINE
)
A_REFERENCE = re.compile(r'"type": "ref"')  # of Anthropic's browser toolset
ACTS_ON_A_MARK = re.compile(r"(?m)^[ \t]*(?:Action:\s*)?[A-Za-z_]+ \[\d+\](?=[;:]|\s*$)")  # with any verb
ENTER = re.compile(r'\\n"')  # at the end of a call's text, which is then sent
A_NUMBER = re.compile(r"[:\[] ?\d")  # as the value of an argument


@dataclass(frozen=True)
class Action:
    text: int  # which of the reply's texts holds it
    match: re.Match[str]
    numbers: Place | None  # a point in the agent's frame, or a mark's number. None if it could not be read
    problem: str = ""


def matches_in(text: Text, part: str, reader: Reader) -> list[re.Match[str]]:
    """Where that part of the text acts. A place among another tool's arguments is data, and a scroll's is no click."""
    matches = reader.find(part)
    if isinstance(reader, Forms):
        return matches
    matches = [match for match in matches if not UPSET.search(match[0])]
    if not text.action or may_click(text.action):
        return matches
    says_click = [match for match in matches if re.search("click|tap", match[0], re.IGNORECASE)]  # as code does
    return [] if is_no_click(text.action) else says_click


def _read(texts: Sequence[Text], reader: Reader, kind: str) -> list[Action]:
    """A mark's number is of the screen that the agent saw, whatever comes before it. A click's place may not be."""
    has_marks = isinstance(reader, Forms)
    drags = any(holds_a_button(text.action) for text in texts)
    actions = []
    is_upset = False
    for index, text in enumerate(texts):
        if text.kind != kind or (drags and moves_the_pointer(text.action)):
            continue
        acting = acting_part(text.text)
        matches = matches_in(text, acting, reader)
        upset = UPSET.search(acting)
        for match in matches:
            action = Action(index, match, int(match["number"]) if has_marks else numbers_of(match))
            is_late = is_upset or bool(upset and upset.start() < match.start())
            actions.append(replace(action, problem=AFTER_AN_UPSET) if is_late and not has_marks else action)
        is_another_tool = bool(text.action) and not matches and not is_steady(text.action)
        submits = bool(text.action and ENTER.search(text.text))
        is_upset = is_upset or is_another_tool or submits or bool(upset)
    return actions


def unread(texts: Sequence[Text], has_marks: bool) -> list[Action]:
    """What seems to be a click, in a reply in which the agent's format finds none."""
    actions = []
    kind = "call" if any(text.action for text in texts) else "words"
    for index, text in enumerate(texts):
        if text.kind not in ("call", kind) or is_no_click(text.action):
            continue
        acting = acting_part(text.text)
        is_a_click = re.search(_CLICK, text.action, re.IGNORECASE)
        patterns = [A_REFERENCE, A_NUMBER] if is_a_click else []
        patterns += [LOOKS_LIKE_A_CLICK, NAMES_AN_ELEMENT]
        if has_marks:
            patterns.append(ACTS_ON_A_MARK)
        for pattern in patterns:
            if match := pattern.search(acting):
                actions.append(Action(index, match, None, BY_REFERENCE if pattern is A_REFERENCE else UNREAD))
                break
    return actions


def actions_in(texts: Sequence[Text], reader: Reader) -> list[Action]:
    """In their order. Where a reply's calls act, its words only talk of that."""
    return _read(texts, reader, "call") or _read(texts, reader, "words") or unread(texts, isinstance(reader, Forms))
