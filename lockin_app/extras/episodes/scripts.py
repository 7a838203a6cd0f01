"""The task of one episode: two controls, a third, and the first two again. It is tried once with perfect clicks."""

import asyncio
import random
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace

from lockin_app.capture.browser import PAUSE_SECONDS, Tab
from lockin_app.capture.moves import Chooser, Control, View, marks_in, windows
from lockin_kit.boxes import Box, centre, contains
from lockin_measure.params import MarkParams
from lockin_measure.tasks import TASKS

LoadPage = Callable[[], AbstractAsyncContextManager[Tab]]  # loads the page afresh
MOVES = ("menu", "scroll", "layout")  # episodes take these in turn
# How many are tried on a page, since each costs a second or so: groups to reverse, menus to open, and whole scripts.
GROUPS, OPENERS, TRIES = 4, 4, 4
NARROWER = 0.8  # the viewport's width in a new layout, as a share of the first
CHOOSER = Chooser(TASKS["vertical"], most_targets=1000, written_only=True)


@dataclass(frozen=True)
class Step:
    target: str
    view: View
    window: Box  # the part of the viewport that the agent sees


@dataclass(frozen=True)
class Change:
    """The page's controls before a move, and after it. An `opener` makes the move by being clicked."""

    views: tuple[View, View]
    controls: tuple[list[Control], list[Control]]
    opener: Control | None = None


def targets_in(controls: list[Control], window: Box) -> dict[str, Control]:
    """By name, with boxes from the window's corner. Those in frames are left out."""
    return {control.name: control for control in CHOOSER.standing(controls, window) if "/" not in control.element}


async def arrange(tab: Tab, step: Step, before: Step | None) -> None:
    """Make the move that lies between two steps."""
    if before is None:
        await tab.group_tops(GROUPS)
    if before is None or step.view != before.view:
        await tab.show(step.view)


async def _controls_in(tab: Tab, view: View) -> tuple[View, list[Control]]:
    return await tab.show(view), await tab.controls()


async def _by_opening(tab: Tab, start: View, rng: random.Random) -> list[Change]:
    """Each opener is clicked, and clicked again to close what it opened."""
    start, before = await _controls_in(tab, start)
    openers = await tab.openers()
    shown = [control for control in before if control.element in openers and control.uncovered]
    changes = []
    for opener in rng.sample(shown, min(OPENERS, len(shown))):
        await tab.click(centre(opener.box))
        await tab.settle()
        changes.append(Change((start, start), (before, await tab.controls()), opener))
        await tab.click(centre(opener.box))
        await tab.settle()
        if await tab.controls() != before:
            break
    return changes


async def _changes(tab: Tab, move: str, rng: random.Random) -> list[Change]:
    groups = await tab.group_tops(GROUPS)
    start = View(tab.settings.viewport)
    if move == "menu":
        return await _by_opening(tab, start, rng)
    width, height = start.viewport
    side = tab.settings.window or height
    if move == "scroll":
        others = [replace(start, scroll=rng.randint(side // 10, side // 2))]
    else:
        others = [replace(start, reversed_group=group) for group in range(len(groups))]
        others.append(replace(start, viewport=(round(NARROWER * width), height)))
    first, before = await _controls_in(tab, start)
    reached = [await _controls_in(tab, view) for view in others]
    return [Change((first, second), (before, after)) for second, after in reached]


def _staying(change: Change, kept: tuple[Box, Box], mark_style: MarkParams | None) -> tuple[list[str], dict[str, bool]]:
    """The targets before the change; and for those that are there after it too, whether their old answer is wrong."""
    before, after = map(targets_in, change.controls, kept)
    if mark_style is None:
        stay = [name for name in before if name in after]
        return list(before), {name: not contains(after[name].box, centre(before[name].box)) for name in stay}
    old, new = (
        {mark.id: mark.number for mark in marks_in(controls, window)[: mark_style.most]}
        for controls, window in zip(change.controls, kept, strict=True)
    )
    marked = {name: control.element for name, control in before.items() if control.element in old}
    stay = [name for name, element in marked.items() if name in after and element in new]
    return list(marked), {name: old[marked[name]] != new[marked[name]] for name in stay}


def _scripts(
    change: Change, side: int | None, unfit: set[str], rng: random.Random, mark_style: MarkParams | None
) -> list[list[Step]]:
    """One for each window that has the controls for it."""
    scripts = []
    for kept in windows(change.views[0].viewport, change.views[1].viewport, side):
        before, has_moved = _staying(change, kept, mark_style)
        fit = [name for name in before if name not in unfit]
        again = [name for name in fit if has_moved.get(name)]
        if len(again) < 2:
            continue
        twice = rng.sample(again, 2)
        thirds = [name for name in ([change.opener.name] if change.opener else fit) if name in {*before} - {*twice}]
        if thirds:
            first = [Step(name, change.views[0], kept[0]) for name in (*twice, rng.choice(thirds))]
            scripts.append(first + [Step(name, change.views[1], kept[1]) for name in twice])
    return scripts


async def _spoiler(tab: Tab, script: list[Step], move: str) -> str | None:
    """The first target that cannot be clicked, or whose click changes the controls though it is no menu's."""
    for number, step in enumerate(script):
        await arrange(tab, step, script[number - 1] if number else None)
        before = targets_in(await tab.controls(), step.window)
        if step.target not in before:
            return step.target
        x, y = centre(before[step.target].box)
        left, top, _, _ = step.window
        reached = await tab.click((left + x, top + y))
        is_the_menu = move == "menu" and number == 2
        await (tab.settle() if is_the_menu else asyncio.sleep(PAUSE_SECONDS))
        has_changed = targets_in(await tab.controls(), step.window) != before
        if reached is None or reached.name != step.target or has_changed != is_the_menu:
            return step.target
    return None


async def write_script(
    load_page: LoadPage, move: str, seed: str, mark_style: MarkParams | None = None
) -> list[Step] | None:
    """None if the page has no task with such a move. With a `mark_style`, it is a control's number that must change."""
    rng = random.Random(seed)
    async with load_page() as tab:
        openers = await tab.openers()
        unfit = {control.name for control in await tab.controls() if control.element in openers}
        changes = await _changes(tab, move, rng)
    for _ in range(TRIES):
        scripts = [each for change in changes for each in _scripts(change, tab.settings.window, unfit, rng, mark_style)]
        if not scripts:
            break
        script = rng.choice(scripts)
        async with load_page() as tab:
            if not (spoiler := await _spoiler(tab, script, move)):
                return script
        unfit.add(spoiler)
    return None
