"""Play one script with an agent that clicks, once under each defence.

Copies of the agent use one tab for as long as their clicks reach the same controls.
"""

from collections import defaultdict
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from lockin_app.capture.browser import Tab
from lockin_app.capture.fence import Unusable
from lockin_app.extras.episodes.defences import Agent, Request
from lockin_app.extras.episodes.scripts import Opening, Step, arrange, targets_in
from lockin_kit.clicks import read_click
from lockin_kit.files import digest, write_atomic
from lockin_measure.stimuli import prompts
from lockin_measure.stimuli.annotations import CORNERS
from lockin_measure.storage.publishing import SCREENS
from lockin_measure.tasks import Point, is_inside

Record = dict[str, Any]


@dataclass
class Branch:
    """A tab, the defences whose page it is, and the clicks that it has had, in the viewport's pixels."""

    tab: Tab
    defences: list[str]
    clicks: list[Point | None] = field(default_factory=list)


@dataclass
class Game:
    script: list[Step]
    opening: Opening
    agent: Agent
    tabs: AsyncExitStack

    async def _act(self, branch: Branch, point: Point | None) -> str | None:
        """Returns the name of the control that was reached."""
        reached = point and await branch.tab.click(point)
        branch.clicks.append(point)
        number = len(branch.clicks)
        if number < len(self.script):
            with suppress(Unusable):  # the agent's click may leave a page with no control
                await branch.tab.settle()
            await arrange(branch.tab, self.script[number], self.script[number - 1])
        return reached.name if reached else None

    async def _branch(self, defences: list[str], clicks: list[Point | None]) -> Branch:
        branch = Branch(await self.tabs.enter_async_context(self.opening()), defences)
        await arrange(branch.tab, self.script[0], None)
        for point in clicks:
            await self._act(branch, point)
        return branch

    async def _look(self, branch: Branch, step: Step) -> Record:
        """The screenshot, and the target's box if it can be clicked there."""
        png, controls = await branch.tab.photograph(step.window)
        image = f"{SCREENS}/{digest(png)}.png"
        write_atomic(self.agent.run.measurements.folder / image, png)
        left, top, right, bottom = step.window
        target = targets_in(controls, step.window).get(step.target)
        box = dict(zip(CORNERS, target.box if target else [None] * 4, strict=True))
        return {"target": step.target, "image": image, "width": right - left, "height": bottom - top, **box}

    def _point(self, row: Record, step: Step) -> Point | None:
        """Adds the click to the row. Returns it in the viewport's pixels, if it lies on the screenshot."""
        size = (row["width"], row["height"])
        point = read_click(row["reply"], self.agent.run.params.clicker, size)
        row["x"], row["y"] = point or (None, None)
        return (
            (step.window[0] + point[0], step.window[1] + point[1])
            if point and is_inside(point, (0, 0, *size))
            else None
        )

    async def _click(self, branch: Branch, step: Step, rows: dict[str, Record]) -> list[Branch]:
        points = {defence: self._point(rows[defence], step) for defence in branch.defences}
        alike = defaultdict(list)
        for defence, point in points.items():
            control = point and await branch.tab.control_at(point)
            alike[control.element if control else point].append(defence)
        branch.defences, *others = alike.values()
        branches = [branch, *[await self._branch(defences, branch.clicks) for defences in others]]
        for each in branches:
            reached = await self._act(each, points[each.defences[0]])
            for defence in each.defences:
                rows[defence] |= {"reached": reached, "hit": reached == step.target}
        return branches

    async def play(self) -> list[Record]:
        """A row for each step and defence."""
        branches = [await self._branch(self.agent.defences, [])]
        remembered: dict[str, list[prompts.Step]] = defaultdict(list)
        played = []
        for number, step in enumerate(self.script, 1):
            rows: dict[str, Record] = {}
            for branch in branches:
                seen = await self._look(branch, step)
                rows |= {defence: {"defence": defence, "step": number, **seen} for defence in branch.defences}
            answers = self.agent.answer({defence: Request(row, remembered[defence]) for defence, row in rows.items()})
            for defence, row in rows.items():
                row |= answers[defence]
                remembered[defence].append(self.agent.step(row, row["reply"]))
            branches = [each for branch in branches for each in await self._click(branch, step, rows)]
            played += [rows[defence] for defence in self.agent.defences]
        return played


async def play(script: list[Step], opening: Opening, agent: Agent) -> Record:
    async with AsyncExitStack() as tabs:
        return {"rows": await Game(script, opening, agent, tabs).play()}
