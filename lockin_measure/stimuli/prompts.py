"""What the model is asked about one control, and the agent's own earlier steps that may come before it."""

import itertools
import re
import string
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lockin_kit.boxes import centre
from lockin_kit.clicks import frame_size, write_click
from lockin_kit.errors import LockinError
from lockin_measure.chat import CURRENT, Chat, Message, Shot
from lockin_measure.params import HistoryParams, Params
from lockin_measure.spacing import BY_SCRIPT
from lockin_measure.stimuli.annotations import CORNERS, OLD
from lockin_measure.tasks import CLICK_OPTIONS, OLD_PLACE, SEPARATOR, TARGET, TASKS, Task

MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")  # how reserved tokens are spelt
AGENT_FIELD = re.compile(r"\{(?:target|image|x|y|width|height)\}")  # an agent's other braces are plain text
Row = Mapping[Any, Any]  # of the table of items
# force: the steps that are about the target. Long ago; just now; twice; three times running.
ABOUT_THE_TARGET = {0: (0,), 1: (-1,), 2: (-2, -1), 3: (-3, -2, -1)}


def control_phrase(params: Params) -> str:
    return params.prompts.control or ('the "{target}" control' if params.dataset else 'the "{target}" button')


def names_of(params: Params, target: str) -> dict[str, str]:
    control = control_phrase(params).format(target=target)
    return {"target": target, "control": control, "Control": control[:1].upper() + control[1:]}


def _commands(stretches: list[str]) -> dict[str, tuple[str, ...]]:
    """The stretches of the templates' own text that hold a marker. These reach the model as they are written."""
    commands = tuple(stretch.strip() for stretch in stretches if MARKER.search(stretch))
    return {"commands": commands} if commands else {}


def task_of(params: Params, item: Row) -> Task:
    """The study's own, or the built-in one that a control experiment asks of the item."""
    own = params.task_record
    return own if item.get("task", own.name) == own.name else TASKS[item["task"]]


def places_of(params: Params, item: Row) -> list[str]:
    """Its own, if its dataset gives them, or else its task's."""
    return item["places"].split(SEPARATOR) if isinstance(item.get("places"), str) else task_of(params, item).places


def options_of(params: Params, item: Row) -> dict[str, str]:
    """The word that the model answers with, for each of the item's places. Letters take turns over the scenes."""
    task, places = task_of(params, item), places_of(params, item)
    own_words = params.prompts.options if task.name == params.task_record.name else None
    turn = item.get("turn", 0)
    shift = (turn + turn // 4) % len(places) if task.letters else 0  # out of step with the wording, which is turn % 4
    return dict(zip(places[shift:] + places[:shift], own_words or task.letters or places, strict=False))


def _for_an_endpoint(params: Params, task: Task, prefill: str, options: Sequence[str]) -> str:
    """What follows the question in place of a prefill, which an endpoint does not continue."""
    if task.letters:
        return ""
    if task.has_marks:
        form = task.written(prefill, "N", params.spacing)
        return f" Reply in this form, with the number as N: {form}" if params.is_english else f" ({form})"
    if params.is_english and not any(" " in option for option in options):
        return f" Answer with one word: {' or '.join(options)}."
    return f" ({' / '.join(options)})"


def ask(params: Params, item: Row) -> dict[str, Any]:
    """The columns of a trial that say what is asked about the item's `target`, and what is scored."""
    task = task_of(params, item)
    if task.clicks:
        return ask_to_click(params, item)
    options, names = options_of(params, item), names_of(params, item["target"])
    choices = "\n".join(
        f"{option}. {place}" if task.name in TASKS or option != place else option for place, option in options.items()
    )
    asked: dict[str, Any] = {"question": task.question.format(**names, choices=choices)}
    asked |= {"prefill": task.prefill.format(**names), "options": tuple(options.values())}
    if params.model.endpoint:
        instruction = _for_an_endpoint(params, task, asked["prefill"], asked["options"])
        asked |= {"question": asked["question"] + instruction, "prefill": ""}
    if params.spacing != BY_SCRIPT:
        asked["spacing"] = params.spacing
    system = params.prompts.system or ""
    stretches = [text for template in (task.question, task.prefill) for text, *_ in string.Formatter().parse(template)]
    return asked | _commands([*stretches, system]) | ({"system": system} if system else {})


class Answer(NamedTuple):
    """An item's true answer, or its outdated one."""

    option: str
    in_a_note: str
    as_a_reply: str


def answer_of(params: Params, item: Row, is_outdated: bool) -> Answer:
    task = task_of(params, item)
    if task.clicks:
        text = click_on(params, item, OLD if is_outdated else CORNERS).text
        return Answer(OLD_PLACE if is_outdated else TARGET, text, text)
    place = item["outdated_place" if is_outdated else "place"]
    option = options_of(params, item)[place]
    return Answer(option, task.naming(place), reply_of(params, item, option))


def reply_of(params: Params, item: Row, option: str) -> str:
    """An endpoint is asked for the option alone, unless that is a mark."""
    task = task_of(params, item)
    is_bare = params.model.endpoint and not task.has_marks
    prefill = "" if is_bare else task.prefill.format(**names_of(params, item["target"]))
    return task.written(prefill, option, params.spacing)


def _filled(template: str, params: Params, item: Row) -> str:
    width, height = frame_size(params.clicker, (int(item["width"]), int(item["height"])))
    values = {"{target}": item["target"], "{width}": str(width), "{height}": str(height)}
    return AGENT_FIELD.sub(lambda found: values.get(found[0], found[0]), template)


def around_the_screenshot(params: Params, item: Row) -> tuple[str, str]:
    """The agent's prompt about the item: what stands before the screenshot, and what after it."""
    before, _, after = params.clicker.prompt.rpartition("{image}")
    return _filled(before, params, item), _filled(after, params, item)


def click_on(params: Params, item: Row, corners: tuple[str, ...] = CORNERS) -> Any:
    box = tuple(item[corner] for corner in corners)
    return write_click(centre(box), params.clicker, (int(item["width"]), int(item["height"])))


def ask_to_click(params: Params, item: Row) -> dict[str, Any]:
    """Its two `answers` are the clicks on the target's centre and on its old centre."""
    agent = params.clicker
    system = agent.system if params.prompts.system is None else params.prompts.system
    stretches = [text for template in (system, agent.prompt, agent.click) for text in AGENT_FIELD.split(template)]
    return {
        "question": " ".join(around_the_screenshot(params, item)).strip(),
        "prefill": "",
        "options": CLICK_OPTIONS,
        "answers": (click_on(params, item), click_on(params, item, OLD)),
        "longest_reply": agent.longest_reply,
        "system": _filled(system, params, item),
        **_commands(stretches),
    }


class Step(NamedTuple):
    before: str  # the request's text before its screenshot
    after: str
    reply: str
    image: str


def settings_of(params: Params) -> HistoryParams:
    return params.history or HistoryParams()


def with_others(params: Params, items: pd.DataFrame) -> pd.DataFrame:
    """Give each item the `others` that fill its history: controls of other scenes, mostly the same in one scene."""
    count = settings_of(params).steps
    if settings_of(params).screenshots and items.earlier.isna().any():
        raise LockinError("history.screenshots needs an `earlier` screen for every item. Set it to 0, or capture some.")
    rows = items.to_dict("records")
    others = {}
    for number, (scene, own) in enumerate(items.groupby("scene")):
        order = np.random.default_rng([params.seed, 5, number]).permutation(len(rows))
        for item, target in zip(own.item, own.target, strict=True):
            fitting = (rows[i] for i in order if rows[i]["scene"] != scene and rows[i]["target"] != target)
            others[item] = tuple(itertools.islice(itertools.cycle(fitting), count))
            if not others[item]:
                raise LockinError(
                    f"A history needs steps about other controls, and no other scene has a control that is not "
                    f"{target!r}. Give the study more scenes."
                )
    return items.assign(others=[others[item] for item in items.item])


def request_for(params: Params, item: Row) -> tuple[str, str]:
    """What stands before the screenshot, and what after it."""
    return around_the_screenshot(params, item) if params.agent else ("", ask(params, item)["question"])


def step_about(params: Params, item: Row, is_outdated: bool = False) -> Step:
    """The agent is asked for the item, and answers rightly: on its screen, or on its earlier one."""
    reply = answer_of(params, item, is_outdated).as_a_reply
    return Step(*request_for(params, item), reply, item["earlier" if is_outdated else "image"])


def steps_of(params: Params, item: Row, condition: str, force: int) -> list[Step]:
    """Under `irrelevant`, all are about other controls. Otherwise some give the true place, or the outdated one."""
    steps = [step_about(params, other) for other in item["others"]]
    if condition != "irrelevant":
        for position in ABOUT_THE_TARGET[force][-len(steps) :]:
            steps[position] = step_about(params, item, is_outdated=condition == "stale")
    return steps


def as_lines(params: Params, steps: Sequence[Step]) -> list[str]:
    """A prompt's standing instructions, if they are before the screenshot, are not repeated."""
    names_first = params.agent and "{target}" in params.agent.prompt.rpartition("{image}")[0]
    requests = [step.before if names_first else step.after for step in steps]
    word = params.task_record.step
    return [f"{word} {index + 1}: {requests[index].strip()} {step.reply}" for index, step in enumerate(steps)]


def _user(parts: Sequence[str | Shot | None]) -> Message:
    """Texts that follow each other become one."""
    joined: list[str | Shot] = []
    for part in filter(None, parts):
        if isinstance(part, str) and joined and isinstance(joined[-1], str):
            joined[-1] += f"\n{part}"
        else:
            joined.append(part)
    return Message("user", tuple(joined))


def conversation(params: Params, item: Row, steps: Sequence[Step], note: str = "") -> Chat:
    """The steps as earlier turns, or as lines after the current screenshot. The system prompt is not part of it."""
    first_shown = len(steps) - settings_of(params).screenshots
    old = [Shot(step.image) if index >= first_shown else None for index, step in enumerate(steps)]
    before, after = request_for(params, item)
    if params.history_place == "after":
        lines = itertools.chain.from_iterable(zip(old, as_lines(params, steps), strict=True))
        return (_user([before, CURRENT, *lines, note, after]),)
    turns = []
    for step, shot in zip(steps, old, strict=True):
        turns += [_user([step.before, shot, step.after]), Message("assistant", (step.reply,))]
    return (*turns, _user([before, CURRENT, note, after]))
