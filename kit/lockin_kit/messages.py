"""Correct or remove the stale coordinates in an agent's chat messages."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from PIL import Image

from lockin_kit.agents import Agent
from lockin_kit.clicks import agent_of, clicks_in, is_on_screen, point_of, to_numbers, to_pixels
from lockin_kit.conversations import conversation_of, rewritten, texts_of
from lockin_kit.errors import LockinError
from lockin_kit.places import recheck
from lockin_kit.screenshots import screenshot_of

Pair = tuple[str, str]  # an x and a y, as they are written
Changes = dict[Pair, Sequence[str] | None]  # what a pair becomes; None removes it
CORNERS = (("x", "y"), ("x2", "y2"))  # a box has both
CLICKED = "[clicked]"  # stands for a click that has lost its place
NO_NUMBER = "null"  # stands for one number, and keeps JSON valid


def _corners(click: re.Match[str]) -> list[tuple[str, str]]:
    return [names for names in CORNERS if click.groupdict().get(names[0])]


def _pairs(click: re.Match[str]) -> list[Pair]:
    return [(click[x], click[y]) for x, y in _corners(click)]


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _changed(text: str, agent: Agent, changes: Changes) -> str:
    """The pairs are changed in every click, and where a thought repeats them, in brackets or as `x=, y=`."""

    def whole(click: re.Match[str]) -> str:
        return CLICKED if changes.get((click["x"], click["y"]), ()) is None else click[0]

    if not _is_json(text):
        text = agent.model_copy(update={"pattern": None}).reader.sub(whole, text)
    places = [(click, names) for click in agent.reader.finditer(text) for names in _corners(click)]
    for x, y in changes:
        echo = rf"(?:[(\[]|\bx\s*=)\s*(?P<x>{re.escape(x)})\s*,\s*(?:y\s*=\s*)?(?P<y>{re.escape(y)})(?![.,]?\d)"
        places += [(found, CORNERS[0]) for found in re.finditer(echo, text)]
    numbers: dict[tuple[int, int], str] = {}
    for found, (x, y) in places:
        if (found[x], found[y]) in changes:
            new = changes[found[x], found[y]] or (NO_NUMBER, NO_NUMBER)
            numbers |= {found.span(x): new[0], found.span(y): new[1]}
    for (start, end), number in sorted(numbers.items(), reverse=True):
        text = text[:start] + number + text[end:]
    return text


def _edited(message: Mapping[str, Any], agent: Agent, change: Callable[[re.Match[str]], Changes]) -> Any:
    """None if no click in it changes."""
    clicks = [click for text in texts_of(message) for click in clicks_in(text, agent)]
    changes = {pair: new for click in clicks for pair, new in change(click).items()}
    return rewritten(message, partial(_changed, agent=agent, changes=changes)) if changes else None


def without_places(reply: str, agent: Agent) -> str:
    edited = _edited({"content": reply}, agent, lambda click: dict.fromkeys(_pairs(click)))
    return str(edited["content"]) if edited else reply


def _rechecked(click: re.Match[str], agent: Agent, screenshot: Any, now: Image.Image, keep_unsure: bool) -> Changes:
    unsure: Changes = {} if keep_unsure else dict.fromkeys(_pairs(click))
    if screenshot is None:
        return unsure
    then = screenshot_of(screenshot)
    x, y = point_of(click, agent, then.size)
    if not is_on_screen((x, y), then.size):
        return unsure
    found = recheck(then, (x, y), now)
    if found.point is None:
        return unsure if found.status == "unsure" else dict.fromkeys(_pairs(click))
    if found.status == "same" and then.size == now.size:
        return {}
    changes: Changes = {}
    for pair in _pairs(click):
        old = to_pixels(float(pair[0]), float(pair[1]), agent, then.size)
        changes[pair] = to_numbers((old[0] + found.point[0] - x, old[1] + found.point[1] - y), agent, now.size)
    return {pair: new for pair, new in changes.items() if new != list(pair)}


def recheck_messages(
    messages: Sequence[Any],
    agent: Any,
    *,
    screenshots: Sequence[Any] = (),
    unsure: str = "remove",
    processor: Any = None,
) -> list[Any]:
    """The messages, with each earlier click corrected if its control has moved, and removed if that is gone.

    A click is checked from the screenshot that it answered to the last one. `agent` and `processor` are as for
    `read_click`. `screenshots` are for messages that do not hold theirs. `unsure` is `remove` or `keep`, and covers a
    click whose screenshot is no longer there. What you pass is not changed.
    """
    if unsure not in ("remove", "keep"):
        raise LockinError(f"`unsure` must be 'remove' or 'keep', not {unsure!r}.")
    clicker = agent_of(agent, processor)
    conversation = conversation_of(messages, screenshots)
    result = list(messages)
    if conversation.last is None:
        if any(clicks_in(turn.reply, clicker) for turn in conversation.turns):
            raise LockinError("These messages hold no screenshot, so no click can be checked. Give `screenshots`.")
        return result
    now = screenshot_of(conversation.last)
    for turn in conversation.turns:
        if turn.screenshot is not conversation.last:
            change = partial(
                _rechecked, agent=clicker, screenshot=turn.screenshot, now=now, keep_unsure=unsure == "keep"
            )
            result[turn.index] = _edited(turn.message, clicker, change) or messages[turn.index]
    return result
