"""The steps of a run at which the agent repeated a click, or a mark's number, that had gone out of date."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import ImageChops

from lockin_kit.agents import Agent
from lockin_kit.clicks import Point, Size, clicks_in, is_on_screen, numbers_of, to_pixels
from lockin_kit.conversations import Turn
from lockin_kit.marks import Mark, mark_now, numbers_in
from lockin_kit.places import recheck
from lockin_kit.screenshots import screenshot_of

KINDS = MOVED, GONE, CHANGED = ("moved", "gone", "changed")
NEAR = 0.02  # of the screen's longer side: two clicks this close are on one place
EXACT = 3  # pixels. Where a control is gone, only a click this close is taken for a repeat
ANOTHER_SCREEN = 0.25  # the share of a thumbnail's pixels that differ
LONGEST_REQUEST = 200  # a longer one is an observation, and names no one control
ROUTINE = re.compile(
    r"screenshot|observation|go on|continue|next|\bstep\s*\d|current (?:url|page|screen)", re.IGNORECASE
)


@dataclass(frozen=True)
class Click:
    step: int  # counted from 1, among the replies
    turn: Turn
    screenshot: Path | str | bytes | None  # None if it cannot be had
    size: Size
    numbers: Point | int  # in the agent's frame, or of a mark
    point: Point | None  # in pixels, if that is known
    mark: Mark | None = None

    def is_near(self, point: Point) -> bool:
        return self.point is not None and math.dist(self.point, point) <= NEAR * max(self.size)

    @property
    def wish(self) -> str | None:
        """Its request, if that can tell one control from another."""
        request = self.turn.request
        return request if 0 < len(request) < LONGEST_REQUEST and not ROUTINE.search(request) else None


@dataclass(frozen=True)
class Finding:
    """`again` repeats `first`. A control that has moved is now at `point`, or has the mark `number`."""

    kind: str
    first: Click
    again: Click
    point: Point | None = None
    number: int | None = None


@dataclass
class Findings:
    found: list[Finding] = field(default_factory=list)
    compared: int = 0  # clicks that follow another on a known screen, and whose repeat, if they are one, was settled


class Unsettled(Exception):
    """The pixels do not say what became of the control."""


def clicks_of(
    turn: Turn, step: int, agent: Agent | str, screenshot: Path | str | bytes | None, size: Size
) -> list[Click]:
    """`agent` may be the form of a reply that names a mark. Then only its last one counts."""
    if isinstance(agent, str):
        numbers = [int(found["number"]) for found in numbers_in(turn.reply, agent)][-1:]
        mark = next((mark for mark in turn.marks or () if mark.number in numbers), None)
        return [Click(step, turn, screenshot, size, number, mark and mark.middle, mark) for number in numbers]
    written = list(map(numbers_of, clicks_in(turn.reply, agent)))
    clicks = [Click(step, turn, screenshot, size, numbers, to_pixels(*numbers, agent, size)) for numbers in written]
    return [click for click in clicks if screenshot is None or (click.point and is_on_screen(click.point, size))]


def _is_another_screen(first: Click, again: Click) -> bool:
    one, other = (screenshot_of(click.screenshot).convert("L").resize((64, 36)) for click in (first, again))
    return bool((np.asarray(ImageChops.difference(one, other)) > 8).mean() > ANOTHER_SCREEN)


def _stale_number(first: Click, again: Click) -> Finding | None:
    if first.mark is None or not again.turn.marks:
        return Finding(CHANGED, first, again) if _is_another_screen(first, again) else None
    now = mark_now(
        first.mark,
        first.turn.marks,
        again.turn.marks,
        lambda: [screenshot_of(own.screenshot) for own in (first, again)],
    )
    if now is None:
        return Finding(GONE, first, again)
    return None if now.number == again.numbers else Finding(MOVED, first, again, now.middle, now.number)


def _stale_place(first: Click, again: Click) -> Finding | None:
    assert first.point and again.point
    now = recheck(first.screenshot, first.point, again.screenshot)
    if now.status == "unsure":
        raise Unsettled
    if now.point:
        return (
            Finding(MOVED, first, again, now.point) if now.status == "moved" and not again.is_near(now.point) else None
        )
    there = np.multiply(first.point, np.divide(again.size, first.size))
    return Finding(GONE, first, again) if math.dist(there, again.point) <= EXACT else None


def _is_a_repeat(click: Click, earlier: Click, agent: Agent | str) -> bool:
    """Not if each was asked for, and they were asked for different things."""
    if earlier.step == click.step or (click.wish and earlier.wish and click.wish != earlier.wish):
        return False
    if isinstance(agent, str) or isinstance(earlier.numbers, int):
        return click.numbers == earlier.numbers
    return click.is_near(to_pixels(*earlier.numbers, agent, click.size))


def stale_clicks(clicks: Sequence[Click], agent: Agent | str) -> Findings:
    """Each click is set against the latest earlier one that it repeats, and that was not stale itself."""
    check: Callable[[Click, Click], Finding | None] = _stale_number if isinstance(agent, str) else _stale_place
    findings = Findings()
    sound: list[Click] = []
    has_a_screen = False
    for click in clicks:
        first = next((old for old in reversed(sound) if click.screenshot and _is_a_repeat(click, old, agent)), None)
        try:
            if first and first.screenshot is None:
                raise Unsettled
            finding = first and check(first, click)
            findings.compared += bool(click.screenshot and has_a_screen)
        except Unsettled:
            finding = None
        has_a_screen |= click.screenshot is not None
        if finding:
            findings.found.append(finding)
        else:
            sound.append(click)
    return findings
