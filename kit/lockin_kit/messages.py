"""Correct the outdated clicks in an agent's chat messages."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from lockin_kit import histories
from lockin_kit.agents import Agent
from lockin_kit.clicks import agent_of, clicks_in, is_on_screen, point_of, to_numbers, to_pixels
from lockin_kit.conversations import Conversation, Turn, conversation_of
from lockin_kit.errors import LockinError
from lockin_kit.formats import possible_frames, require_readable, unknown_frame
from lockin_kit.histories import Mending
from lockin_kit.landmarks import size_of
from lockin_kit.layouts import is_signed, plain
from lockin_kit.patches import Screen
from lockin_kit.places import find
from lockin_kit.renumbering import outdated_numbers
from lockin_kit.screenshots import screenshot_of

Pair = tuple[str, str]  # an x and a y, as they are written
CORNERS = (("x", "y"), ("x2", "y2"))  # a box has both


def _corners(click: re.Match[str]) -> list[tuple[str, str]]:
    return [names for names in CORNERS if click.groupdict().get(names[0])]


def _changed(text: str, agent: Agent, changes: Mapping[Pair, Sequence[str]]) -> str:
    """The pairs are changed in every click, and where a thought repeats them, in brackets or as `x=, y=`."""
    places = [(click, names) for click in agent.find(text) for names in _corners(click)]
    for x, y in () if text.startswith("{") else changes:  # a tool's other arguments are no thought
        echo = rf"(?:[(\[]|\bx\s*=)\s*(?P<x>{re.escape(x)})\s*,\s*(?:y\s*=\s*)?(?P<y>{re.escape(y)})(?![.,]?\d)"
        places += [(found, CORNERS[0]) for found in re.finditer(echo, text)]
    numbers: dict[tuple[int, int], str] = {}
    for found, (x, y) in places:
        if new := changes.get((found[x], found[y])):
            numbers |= {found.span(x): new[0], found.span(y): new[1]}
    for (start, end), number in sorted(numbers.items(), reverse=True):
        text = text[:start] + number + text[end:]
    return text


def _mending(turn: Turn, agent: Agent, now: Screen, keep_unsure: bool) -> Mending | None:
    changes: dict[Pair, Sequence[str]] = {}
    action = None
    for click in clicks_in(turn.reply, agent):
        size = None if turn.screenshot is None else size_of(turn.screenshot)
        point = size and point_of(click, agent, size)
        if not (size and point and is_on_screen(point, size)):
            if keep_unsure:
                continue
            return Mending(turn, click, None)
        found = find(turn.screenshot, point, now)
        if found.is_taken_away or (found.status == "unsure" and not keep_unsure):
            return Mending(turn, click, None)
        if found.point is None or (found.status == "same" and size == now.size):
            continue
        for pair in [(click[x], click[y]) for x, y in _corners(click)]:
            x, y = to_pixels(float(pair[0]), float(pair[1]), agent, size)
            new = to_numbers((x + found.point[0] - point[0], y + found.point[1] - point[1]), agent, now.size)
            if list(map(float, new)) != list(map(float, pair)):
                changes[pair], action = new, click
    return Mending(turn, action, partial(_changed, agent=agent, changes=changes)) if action else None


def _outdated_clicks(conversation: Conversation, agent: Agent, keep_unsure: bool) -> list[Mending]:
    require_readable(conversation.turns, agent)
    turns = [turn for turn in conversation.turns if clicks_in(turn.reply, agent)]
    if turns and conversation.last is None:
        raise LockinError("These messages hold no screenshot, so no click can be checked. Give `screenshots`.")
    if not (earlier := [turn for turn in turns if turn.screenshot is not conversation.last]):
        return []
    now = Screen(screenshot_of(conversation.last))
    sized = [(turn, size_of(turn.screenshot)) for turn in turns if turn.screenshot is not None]
    by_frame = [
        list(filter(None, (_mending(turn, framed, now, keep_unsure) for turn in earlier)))
        for framed in possible_frames(sized, agent)
    ]
    if len({tuple(mending.correction for mending in mendings) for mendings in by_frame}) > 1:
        raise unknown_frame('processor={"max_pixels": 1003520}')
    return by_frame[0]


def recheck_messages(
    messages: Sequence[Any],
    agent: Any,
    *,
    screenshots: Sequence[Any] = (),
    unsure: str = "keep",
    processor: Any = None,
    marks: Sequence[Any] | None = None,
    append: bool = False,
    keep_task: bool = True,
) -> list[Any]:
    """The messages, with each earlier click corrected if its control has moved. What you pass is not changed.

    A click is checked from the screenshot that it answered to the last one. If its control was taken off the page, its
    turn is dropped, with the request before it; `keep_task` spares the first request. `unsure` is `keep` or `remove`.
    `agent` and `processor` are as for `read_click`. `screenshots` are for messages that do not hold theirs.

    For an agent that answers with a numbered mark, `marks` has those of the screen that each reply answered, and then
    those of the current one. `agent` is then the form of a reply, such as `Click [{number}]`.

    With `append`, or if a thought is signed, no earlier turn changes, and the last one gets the corrections as text.
    """
    if unsure not in ("remove", "keep"):
        raise LockinError(f"`unsure` must be 'remove' or 'keep', not {unsure!r}.")
    try:
        conversation = conversation_of(messages, screenshots)
    except RecursionError:
        raise LockinError("These messages are nested too deeply to be a chat.") from None
    if marks is None:
        mendings = _outdated_clicks(conversation, agent_of(agent, processor), unsure == "keep")
    else:
        mendings = outdated_numbers(conversation, agent, marks)
    if append or any(is_signed(plain(message)) for message in messages):
        return histories.append(messages, mendings)
    return histories.rewrite(messages, mendings, keep_task)
