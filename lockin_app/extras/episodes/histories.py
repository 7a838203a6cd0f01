"""What the agent has seen and done in an episode, and the history that each defence makes of it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lockin_app.capture.fence import Unusable
from lockin_app.capture.moves import Control
from lockin_app.extras.episodes.agent import Agent
from lockin_app.extras.episodes.defences import Defence
from lockin_kit.boxes import Size, is_empty
from lockin_kit.errors import LockinError
from lockin_kit.marks import Mark
from lockin_kit.messages import recheck_messages
from lockin_kit.reports import Rechecked
from lockin_measure.params import Params
from lockin_measure.stimuli import prompts
from lockin_measure.tasks import SEPARATOR

History = list[prompts.Step]
REWORDED = "has mark {number}."  # after the control's label


@dataclass(frozen=True)
class Screen:
    """What the agent is shown."""

    image: str
    size: Size
    marks: Sequence[Mark] = ()  # none for an agent that clicks

    def asking(self, target: str) -> dict[str, Any]:
        """As an item of a study."""
        item = {"target": target, "image": self.image, "width": self.size[0], "height": self.size[1]}
        places = SEPARATOR.join(str(mark.number) for mark in self.marks)
        return item | {"places": places} if places else item

    def mark_of(self, element: str) -> Mark:
        for mark in self.marks:
            if mark.id == element:
                return mark
        raise Unusable("a control of its task lost its mark")


@dataclass(frozen=True)
class Sight:
    """One screenshot, with its marks dealt afresh, and with the numbers that they have had since the page loaded."""

    fresh: Screen
    stable: Screen
    controls: dict[str, Control]  # those that can be asked for, by name

    def under(self, defence: Defence) -> Screen:
        return self.stable if defence.keeps_numbers else self.fresh

    def control(self, name: str) -> Control:
        if name not in self.controls:
            raise Unusable("a control of its task left the screen")
        return self.controls[name]


@dataclass(frozen=True)
class Try:
    reply: str
    marked: str | None = None  # the element whose mark the reply names


@dataclass(frozen=True)
class Visit:
    target: str
    sight: Sight
    first: Try
    last: Try  # the one that worked, if any did


def _without_clicks(reply: str, params: Params) -> str:
    as_it_is_worded = params.clicker.model_copy(update={"pattern": None})
    for click in reversed(as_it_is_worded.find(reply) or params.clicker.find(reply)):
        reply = f"{reply[: click.start()]}[clicked]{reply[click.end() :]}"
    return reply


def _turn(agent: Agent, visit: Visit, defence: Defence) -> prompts.Step:
    screen, params = visit.sight.under(defence), agent.run.params
    kept = visit.first if defence.keeps_first_tries else visit.last
    item, reply = screen.asking(visit.target), kept.reply
    if kept.marked:
        number = str(screen.mark_of(kept.marked).number)
        reply = prompts.reply_of(params, item, number)
        if defence.rewords:
            reply = f'"{visit.target}" ' + REWORDED.format(number=number)
    return agent.turn(item, _without_clicks(reply, params) if defence.hides_clicks else reply)


def _as_detected(screen: Screen, error: int) -> list[dict[str, Any]]:
    """Its marks with no ids and no labels. The same screenshot always gets the same errors."""
    rng = random.Random(screen.image)
    marks = []
    for mark in screen.marks:
        x1, y1, x2, y2 = (round(edge) + rng.randint(-error, error) for edge in mark.box)
        box = (x1, y1, x2, y2)
        marks.append({"number": mark.number, "box": mark.box if is_empty(box) else box})
    return marks


def _rechecked(agent: Agent, history: History, screens: Sequence[Screen], defence: Defence) -> Rechecked:
    """`screens` are those of the turns, and then the current one."""
    params = agent.run.params
    messages = [{"role": "assistant", "content": turn.reply, "turn": turn} for turn in history]
    settings: dict[str, Any] = {"screenshots": [agent.folder / screen.image for screen in screens]}
    if defence.drops:
        settings |= {"gone": "remove", "unsure": "remove"}
    if not agent.run.task.has_marks:
        return recheck_messages(messages, params.clicker, **settings)
    if defence.rechecks_by == "ids":
        marks = [[mark.model_dump(include={"number", "box", "id"}) for mark in screen.marks] for screen in screens]
    else:
        marks = [_as_detected(screen, defence.box_error) for screen in screens]
    return recheck_messages(messages, params.task_record.form, marks=marks, **settings)


def history_under(defence: Defence, agent: Agent, visits: Sequence[Visit], now: Sight) -> tuple[History, str]:
    """The earlier turns, and what is appended to the request."""
    remembered = visits[-prompts.settings_of(agent.run.params).steps :] if defence.has_history else []
    history = [_turn(agent, visit, defence) for visit in remembered]
    if not defence.rechecks_by:
        return history, ""
    screens = [*(visit.sight.fresh for visit in remembered), now.fresh]
    try:
        checked = _rechecked(agent, history, screens, defence)
    except LockinError as error:  # as when every reply lies off the screen. Other episodes may go better
        raise Unusable(f"its history cannot be rechecked ({error})") from None
    if defence.appends:
        return history, checked.report.corrections
    return [message["turn"]._replace(reply=message["content"]) for message in checked], ""
