"""Play one script with an agent that answers with a mark's number.

On a first visit it tries again after each miss, and its history keeps the try that worked. Those visits are played
once. Every defence is then asked for the first two controls again: before the move, and after it.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lockin_app.capture.browser import Tab
from lockin_app.capture.fence import Unusable
from lockin_app.capture.moves import marks_in
from lockin_app.extras.episodes.defences import EDIT, NO_HISTORY, NOTHING, RECHECK, WARNING, Agent
from lockin_app.extras.episodes.scripts import Opening, Step, arrange, targets_in
from lockin_kit.files import digest, write_atomic
from lockin_kit.marks import Mark, numbers_in
from lockin_kit.messages import recheck_messages
from lockin_measure.params import WORDINGS
from lockin_measure.stimuli import prompts
from lockin_measure.stimuli.annotations import CORNERS
from lockin_measure.stimuli.images import open_image, png_bytes
from lockin_measure.stimuli.marks import draw_marks
from lockin_measure.storage.publishing import SCREENS
from lockin_measure.tasks import SEPARATOR, Point

Record = dict[str, Any]
FIRST_VISIT, STABLE, APPENDED, BY_IDS = "first visit", "stable marks", "recheck, appended", "recheck by ids"
DEFENCES = (NOTHING, NO_HISTORY, WARNING, STABLE, EDIT, APPENDED, RECHECK, BY_IDS)


@dataclass(frozen=True)
class Screen:
    """What the agent is shown."""

    image: str
    size: tuple[int, int]
    marks: list[Mark]

    def asking(self, target: str) -> Record:
        """As an item of a study."""
        places = SEPARATOR.join(str(mark.number) for mark in self.marks)
        return {"target": target, "image": self.image, "width": self.size[0], "height": self.size[1], "places": places}

    def mark_of(self, element: str | None) -> Mark:
        for mark in self.marks:
            if mark.id == element:
                return mark
        raise Unusable("a control of its task lost its mark")


@dataclass(frozen=True)
class Sight:
    """One screenshot, with its marks dealt afresh, and with the numbers that they have had since the page loaded."""

    fresh: Screen
    stable: Screen
    elements: dict[str, str]  # of the controls that can be asked for, by name


@dataclass(frozen=True)
class Visit:
    """A try that worked."""

    target: str
    sight: Sight


@dataclass
class Episode:
    tab: Tab
    agent: Agent
    visits: list[Visit] = field(default_factory=list)
    numbers: dict[str | None, int] = field(default_factory=dict)  # of each element that has had a mark
    rows: list[Record] = field(default_factory=list)
    marks: dict[str, list[Record]] = field(default_factory=dict)  # of each screenshot, for the log

    def _path(self, image: str) -> Path:
        return self.agent.run.measurements.folder / image

    def _screen(self, png: bytes, marks: list[Mark]) -> Screen:
        drawn = draw_marks(open_image(png), marks, self.agent.run.params.marks)
        data = png_bytes(drawn)
        image = f"{SCREENS}/{digest(data)}.png"
        write_atomic(self._path(image), data)
        self.marks[image] = [mark.model_dump(exclude={"text_box"}) for mark in marks]
        return Screen(image, drawn.size, marks)

    async def look(self, step: Step) -> Sight:
        png, controls = await self.tab.photograph(step.window)
        fresh = marks_in(controls, step.window)[: self.agent.run.params.marks.most]
        if len(fresh) < 2:
            raise Unusable("a screen of its task has fewer than two marks")
        for mark in fresh:
            self.numbers.setdefault(mark.id, len(self.numbers) + 1)
        stable = [mark.model_copy(update={"number": self.numbers[mark.id]}) for mark in fresh]
        elements = {name: control.element for name, control in targets_in(controls, step.window).items()}
        return Sight(self._screen(png, fresh), self._screen(png, stable), elements)

    def _turn(self, visit: Visit, screen: Screen) -> prompts.Step:
        item, mark = screen.asking(visit.target), screen.mark_of(visit.sight.elements[visit.target])
        return self.agent.step(item, prompts.reply_of(self.agent.run.params, item, str(mark.number)))

    def _history(self, defence: str, now: Sight) -> tuple[list[prompts.Step], str]:
        """The earlier turns, and what is appended to the request."""
        params = self.agent.run.params
        visits = [] if defence == NO_HISTORY else self.visits[-prompts.settings_of(params).steps :]
        steps = [self._turn(visit, visit.sight.stable if defence == STABLE else visit.sight.fresh) for visit in visits]
        if defence not in (APPENDED, RECHECK, BY_IDS):
            return steps, ""
        screens = [*(visit.sight.fresh for visit in visits), now.fresh]
        known = {"number", "box", "id"} if defence == BY_IDS else {"number", "box"}
        messages = [{"role": "assistant", "content": step.reply, "step": step} for step in steps]
        checked = recheck_messages(
            messages,
            params.task_record.form,
            marks=[[mark.model_dump(include=known) for mark in screen.marks] for screen in screens],
            screenshots=[self._path(screen.image) for screen in screens],
            gone="remove",  # here an old number names another control, so such a turn is worse than none
            unsure="remove",
        )
        if defence == APPENDED:
            return steps, checked.report.corrections
        return [message["step"]._replace(reply=message["content"]) for message in checked], ""

    async def _try(self, step: Step, sight: Sight, screen: Screen, reply: str) -> Record:
        """What a click on the mark that the reply names would reach."""
        answer = self.agent.option_in(reply, screen.asking(step.target))
        own = screen.mark_of(sight.elements.get(step.target))
        point = next((mark.middle for mark in screen.marks if str(mark.number) == answer), None)
        reached = point and await self.tab.control_at(_in_viewport(point, step))
        row = screen.asking(step.target) | dict(zip(CORNERS, own.box, strict=True))
        row |= {
            "number": own.number,
            "reply": reply,
            "answer": answer,
            "x": point and point[0],
            "y": point and point[1],
        }
        return row | {"hit": bool(reached and reached.element == own.id)}

    def _next_step(self) -> int:
        return self.rows[-1]["step"] + 1 if self.rows else 1

    async def first_visit(self, step: Step) -> None:
        """A miss is not carried out, as if the agent had undone it."""
        sight = await self.look(step)
        item = sight.fresh.asking(step.target)
        for count, reply in enumerate(self.agent.tries(item, self._history(NOTHING, sight)[0]), 1):
            row = await self._try(step, sight, sight.fresh, reply)
            if row["hit"]:
                self.rows.append({"defence": FIRST_VISIT, "step": self._next_step(), **row, "runs": count})
                self.visits.append(Visit(step.target, sight))
                await self.tab.click(_in_viewport((row["x"], row["y"]), step))
                await self.tab.settle()
                return
        raise Unusable(f"the agent never found {step.target!r}")

    def _remembered(self, history: Sequence[prompts.Step], item: Record) -> str | None:
        """The number that the history gives for the item's control."""
        params = self.agent.run.params
        own = [step.reply for step in history if (step.before, step.after) == prompts.request_for(params, item)]
        return numbers_in(own[-1], params.task_record.form)[-1]["number"] if own else None

    async def second_visits(self, steps: Sequence[Step], **label: str) -> None:
        """Each is asked for on the same screen, and after the same history, so nothing is clicked."""
        sight = await self.look(steps[0])
        defences = [name for name in DEFENCES if name != EDIT or self.agent.edit]
        screens = {defence: sight.stable if defence == STABLE else sight.fresh for defence in defences}
        queries, toward, facts = {}, {}, {}
        for defence in defences:
            start = time.perf_counter()
            history, appended = self._history(defence, sight)
            cost = {"milliseconds": round(1000 * (time.perf_counter() - start)), "runs": 1 + (defence == EDIT)}
            for step in steps:
                item = screens[defence].asking(step.target)
                warning = WORDINGS["warning"] if defence == WARNING else ""
                queries[step, defence] = self.agent.query(item, history, warning, appended)
                facts[step, defence] = {"remembered": self._remembered(history, item), **cost, **label}
                if defence == EDIT:
                    toward[step, defence] = self.agent.query(item)
        replies = self.agent.replies(queries, toward)
        for step in steps:
            number = self._next_step()
            for defence in defences:
                row = await self._try(step, sight, screens[defence], replies[step, defence])
                self.rows.append({"defence": defence, "step": number, **row, **facts[step, defence]})


def _in_viewport(point: Point, step: Step) -> Point:
    return step.window[0] + point[0], step.window[1] + point[1]


async def play(script: list[Step], opening: Opening, agent: Agent) -> Record:
    """The episode's `rows`, and the `marks` of its screenshots."""
    first, second, third, *again = script
    async with opening() as tab:
        episode = Episode(tab, agent)
        await arrange(tab, first, None)
        await episode.first_visit(first)
        await episode.first_visit(second)
        await episode.second_visits([first, second], move="none")
        await episode.first_visit(third)
        await arrange(tab, again[0], third)
        await episode.second_visits(again)
    return {"rows": episode.rows, "marks": episode.marks}
