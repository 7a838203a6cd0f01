"""An agent's log: its conversations, its format, and the steps at which it clicked an old place."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from lockin_utils.defence.conversations import Turn, texts_of, turns_of
from lockin_utils.defence.rechecking import recheck
from lockin_utils.defence.screenshots import screenshot_of
from lockin_utils.errors import LockinError
from lockin_utils.params import AGENTS, Agent, parse_agent
from lockin_utils.stimuli.clicks import read_click
from lockin_utils.tasks import Point

NOT_SPACE = re.compile(r"\S")
NEAR = 0.02  # of the screen's longer side: two clicks this close are on one place


@dataclass(frozen=True)
class Click:
    step: int  # counted from 1, among the replies
    turn: Turn
    point: Point
    reach: float  # in pixels


@dataclass(frozen=True)
class StaleClick:
    """`again` went to the place of `first`, whose control had moved to `control`."""

    first: Click
    again: Click
    control: Point


def _values(text: str) -> Iterator[Any]:
    """One JSON value, or one after another."""
    decoder, end = json.JSONDecoder(), 0
    while start := NOT_SPACE.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        yield value


def _conversations(values: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Each one's messages, and the images that stand beside them."""
    if any(isinstance(value, dict) and "role" in value for value in values):
        yield values, []
        return
    for value in values:
        if isinstance(value, list):
            yield from _conversations(value)
        elif isinstance(value, dict) and "messages" in value:
            yield value["messages"], value.get("images") or []
        else:
            raise LockinError("it holds something that is neither a message, with a `role`, nor has `messages`.")


def read_log(path: Path) -> list[list[Turn]]:
    try:
        values = list(_values(path.read_text(encoding="utf-8-sig")))
        conversations = [turns_of(*conversation)[0] for conversation in _conversations(values)]
    except UnicodeDecodeError:
        raise LockinError(f"{path} is not UTF-8. Save it again in that encoding.") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise LockinError(f"{path} is neither JSON nor JSON Lines: {error}.") from None
    except LockinError as error:
        raise LockinError(f"{path}: {error}") from None
    if not any(conversations):
        raise LockinError(f"{path} holds no reply of an agent: no message has the role `assistant`.")
    return conversations


def reply_of(turn: Turn) -> str:
    return "\n".join(texts_of(turn.message))


def likely_agent(turns: Sequence[Turn]) -> str:
    """The built-in format that reads most of the replies' text, if no other reads as much."""
    replies = list(map(reply_of, turns))
    read = {}
    for name in AGENTS:
        reader = parse_agent(name).reader
        read[name] = sum(len(click[0]) for reply in replies for click in reader.finditer(reply))
    best = [name for name in read if read[name] == max(read.values())]
    if not max(read.values()):
        raise LockinError("No reply has a click in a built-in format. Give --agent a params file that describes yours.")
    if len(best) > 1:
        raise LockinError(
            f"These clicks may be those of {' or '.join(best)}, whose frames differ. Say which with --agent."
        )
    return best[0]


def clicks_of(turns: Sequence[Turn], agent: Agent, folder: Path) -> list[Click]:
    """Those whose screenshot is in the log. Relative paths start from `folder`."""
    clicks = []
    for step, turn in enumerate(turns, 1):
        if turn.screenshot is not None and agent.reader.search(reply_of(turn)):
            width, height = size = screenshot_of(turn.screenshot, folder).size
            point = read_click(reply_of(turn), agent, size)
            if point and 0 <= point[0] <= width and 0 <= point[1] <= height:
                clicks.append(Click(step, turn, point, NEAR * max(size)))
    return clicks


def stale_clicks(clicks: Sequence[Click], folder: Path) -> list[StaleClick]:
    """Each click is set against the latest earlier one on its place that was not stale itself."""
    opened = lru_cache(8)(lambda screenshot: screenshot_of(screenshot, folder))
    found: list[StaleClick] = []
    sound: list[Click] = []
    for click in clicks:
        first = next((old for old in reversed(sound) if math.dist(old.point, click.point) <= click.reach), None)
        now = first and recheck(opened(first.turn.screenshot), first.point, opened(click.turn.screenshot))
        if first and now and now.status == "moved" and now.point and math.dist(now.point, click.point) > click.reach:
            found.append(StaleClick(first, click, now.point))
        else:
            sound.append(click)
    return found
