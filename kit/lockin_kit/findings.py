"""The format of a log's clicks, and the steps at which the agent clicked an old place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from lockin_kit.agents import AGENTS, Agent, parse_agent
from lockin_kit.clicks import Point, Size, clicks_in, is_on_screen, numbers_of, to_pixels
from lockin_kit.conversations import Turn
from lockin_kit.errors import LockinError
from lockin_kit.places import recheck
from lockin_kit.screenshots import screenshot_of

NEAR = 0.02  # of the screen's longer side: two clicks this close are on one place


@dataclass(frozen=True)
class Click:
    step: int  # counted from 1, among the replies
    turn: Turn
    numbers: Point  # in the agent's frame
    point: Point  # in pixels
    size: Size

    def is_near(self, point: Point) -> bool:
        return math.dist(self.point, point) <= NEAR * max(self.size)


@dataclass(frozen=True)
class StaleClick:
    """`again` went to the place of `first`, whose control had moved to `control`."""

    first: Click
    again: Click
    control: Point


def likely_agent(turns: Sequence[Turn]) -> str:
    """The built-in format that reads most of the replies' text, if no other reads as much."""
    read = {}
    for name in AGENTS:
        agent = parse_agent(name)
        read[name] = sum(len(click[0]) for turn in turns for click in clicks_in(turn.reply, agent))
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
        written = clicks_in(turn.reply, agent)
        if turn.screenshot is None or not written:
            continue
        size = screenshot_of(turn.screenshot, folder).size
        for numbers in map(numbers_of, written):
            point = to_pixels(*numbers, agent, size)
            if is_on_screen(point, size):
                clicks.append(Click(step, turn, numbers, point, size))
    return clicks


def stale_clicks(clicks: Sequence[Click], agent: Agent, folder: Path) -> list[StaleClick]:
    """Each click is set against the latest earlier one whose numbers it repeats, and that was not stale itself."""
    opened = lru_cache(8)(lambda screenshot: screenshot_of(screenshot, folder))
    found: list[StaleClick] = []
    sound: list[Click] = []
    for click in clicks:
        repeated = (old for old in reversed(sound) if click.is_near(to_pixels(*old.numbers, agent, click.size)))
        first = next(repeated, None)
        now = first and recheck(opened(first.turn.screenshot), first.point, opened(click.turn.screenshot))
        if first and now and now.point and not click.is_near(now.point) and now.status == "moved":
            found.append(StaleClick(first, click, now.point))
        else:
            sound.append(click)
    return found
