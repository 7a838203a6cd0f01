"""Play one script, with an agent that clicks or one that answers with a mark's number.

On a first visit the agent tries again after each miss, and its history keeps the try that worked. Those visits are
played once. Every defence is then asked for the first two controls again: before the move, and after it.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from PIL import Image

from lockin_app.capture.browser import Tab
from lockin_app.capture.fence import Unusable
from lockin_app.capture.moves import marks_in
from lockin_app.extras.episodes.agent import Agent
from lockin_app.extras.episodes.defences import FIRST_VISIT, NOTHING, Defence
from lockin_app.extras.episodes.histories import REWORDED, History, Screen, Sight, Try, Visit, history_under
from lockin_app.extras.episodes.scripts import LoadPage, Step, arrange, targets_in
from lockin_kit.boxes import Point, centre, contains
from lockin_kit.clicks import read_click
from lockin_kit.files import digest, write_atomic
from lockin_kit.marks import Mark, numbers_in
from lockin_measure.params import WORDINGS
from lockin_measure.stimuli import prompts
from lockin_measure.stimuli.annotations import CORNERS
from lockin_measure.stimuli.images import open_image, png_bytes
from lockin_measure.stimuli.marks import draw_marks
from lockin_measure.storage.publishing import SCREENS

Record = dict[str, Any]
FOLDER = "episodes"  # in the study's


def _in_viewport(point: Point, step: Step) -> Point:
    (x, y), (left, top, _, _) = point, step.window
    return left + x, top + y


@dataclass
class Player:
    tab: Tab
    agent: Agent
    visits: list[Visit] = field(default_factory=list)
    numbers: dict[str | None, int] = field(default_factory=dict)  # of each element that has had a mark
    rows: list[Record] = field(default_factory=list)
    marks_by_image: dict[str, list[Record]] = field(default_factory=dict)  # for the log

    def _screen(self, png: bytes, marks: Sequence[Mark] = ()) -> Screen:
        picture = open_image(png)
        if marks:
            png = png_bytes(draw_marks(picture, list(marks), self.agent.run.params.marks))
        image = f"{FOLDER}/{SCREENS}/{digest(png)}.png"
        write_atomic(self.agent.folder / image, png)
        if marks:
            self.marks_by_image[image] = [mark.model_dump(exclude={"text_box"}) for mark in marks]
        return Screen(image, picture.size, marks)

    async def _look(self, step: Step) -> Sight:
        png, controls = await self.tab.photograph(step.window)
        targets = targets_in(controls, step.window)
        if not self.agent.run.task.has_marks:
            screen = self._screen(png)
            return Sight(screen, screen, targets)
        fresh = marks_in(controls, step.window)[: self.agent.run.params.marks.most]
        if len(fresh) < 2:
            raise Unusable("a screen of its task has fewer than two marks")
        for mark in fresh:
            self.numbers.setdefault(mark.id, len(self.numbers) + 1)
        stable = [mark.model_copy(update={"number": self.numbers[mark.id]}) for mark in fresh]
        return Sight(self._screen(png, fresh), self._screen(png, stable), targets)

    def _mark_named(self, reply: str, screen: Screen, target: str) -> Mark | None:
        answer = self.agent.number_in(reply, screen.asking(target))
        return next((mark for mark in screen.marks if str(mark.number) == answer), None)

    def _try_of(self, reply: str, screen: Screen, target: str) -> Try:
        named = self._mark_named(reply, screen, target) if screen.marks else None
        return Try(reply, named.id if named else None)

    def _shown(self, screen: Screen, defence: Defence) -> Screen:
        if not defence.sees_nothing:
            return screen
        white = self._screen(png_bytes(Image.new("RGB", screen.size, "white")))
        return replace(screen, image=white.image)

    async def _outcome(self, step: Step, sight: Sight, screen: Screen, reply: str) -> Record:
        """What the reply's click would reach, or a click on the mark that it names."""
        control, row = sight.control(step.target), screen.asking(step.target)
        if screen.marks:
            own, named = screen.mark_of(control.element), self._mark_named(reply, screen, step.target)
            box, point = own.box, named and named.middle
            answer = {"number": own.number, "reply": reply, "answer": self.agent.number_in(reply, row)}
        else:
            box, point = control.box, read_click(reply, self.agent.run.params.clicker, screen.size)
            answer = {"reply": reply}
        reached = None
        if point and contains((0, 0, *screen.size), point):
            reached = await self.tab.control_at(_in_viewport(point, step))
        x, y = point or (None, None)
        row |= dict(zip(CORNERS, box, strict=True)) | answer | {"x": x, "y": y}
        if not screen.marks:
            row["reached"] = reached and reached.name
        return row | {"hit": bool(reached and reached.element == control.element)}

    def _next_step(self) -> int:
        return self.rows[-1]["step"] + 1 if self.rows else 1

    async def first_visit(self, step: Step) -> None:
        """A miss is not carried out, as if the agent had undone it. The control is clicked even if every try misses,
        so that the task goes on."""
        sight = await self._look(step)
        history, _ = history_under(NOTHING, self.agent, self.visits, sight)
        tries = []
        for reply in self.agent.tries(sight.fresh.asking(step.target), history):
            tries.append(await self._outcome(step, sight, sight.fresh, reply))
            if tries[-1]["hit"]:
                break
        first, last = (self._try_of(outcome["reply"], sight.fresh, step.target) for outcome in (tries[0], tries[-1]))
        self.visits.append(Visit(step.target, sight, first, last))
        self.rows.append({"defence": FIRST_VISIT, "step": self._next_step(), **tries[-1], "runs": len(tries)})
        await self.tab.click(_in_viewport(centre(sight.control(step.target).box), step))
        await self.tab.settle()

    def _remembered(self, history: History, item: Record, note: str, appended: str) -> Record:
        """With marks, the number that the history gives for the item's control. For clicks, all that it says."""
        params = self.agent.run.params
        if not self.agent.run.task.has_marks:
            return {"history": "\n".join(filter(None, [*prompts.as_lines(params, history), note, appended]))}
        replies = [turn.reply for turn in history if (turn.before, turn.after) == prompts.request_for(params, item)]
        numbers = numbers_in(replies[-1], [params.task_record.form, REWORDED]) if replies else []
        return {"remembered": numbers[-1]["number"] if numbers else None}

    async def second_visits(self, steps: Sequence[Step], **label: str) -> None:
        """Each is asked for on the same screen, and after the same history, so nothing is clicked."""
        sight = await self._look(steps[0])
        queries, toward, facts = {}, {}, {}
        for defence in self.agent.defences:
            start = time.perf_counter()
            history, appended = history_under(defence, self.agent, self.visits, sight)
            cost = {"milliseconds": round(1000 * (time.perf_counter() - start)), "runs": 2 if defence.edits else 1}
            note = WORDINGS["warning"] if defence.warns else ""
            for step in steps:
                item = self._shown(sight.under(defence), defence).asking(step.target)
                queries[step, defence] = self.agent.query(item, history, note, appended)
                facts[step, defence] = self._remembered(history, item, note, appended) | cost | label
                if defence.edits:
                    toward[step, defence] = self.agent.query(item)
        replies = self.agent.replies(queries, toward)
        for step in steps:
            number = self._next_step()
            for defence in self.agent.defences:
                outcome = await self._outcome(step, sight, sight.under(defence), replies[step, defence])
                self.rows.append({"defence": defence.name, "step": number, **outcome, **facts[step, defence]})


async def play(script: list[Step], load_page: LoadPage, agent: Agent) -> Record:
    """The episode's `rows`, and the `marks` of its screenshots if they have any."""
    first, second, third, *again = script
    async with load_page() as tab:
        player = Player(tab, agent)
        await arrange(tab, first, None)
        await player.first_visit(first)
        await player.first_visit(second)
        await player.second_visits([first, second], move="none")
        await player.first_visit(third)
        await arrange(tab, again[0], third)
        await player.second_visits(again)
    return {"rows": player.rows} | ({"marks": player.marks_by_image} if player.marks_by_image else {})
