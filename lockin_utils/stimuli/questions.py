"""The question about one control: where it is, or to click it."""

import re
import string
from collections.abc import Mapping
from typing import Any

from lockin_kit.clicks import frame_size, write_click
from lockin_utils.params import Params, PromptParams
from lockin_utils.stimuli.annotations import CORNERS, OLD
from lockin_utils.tasks import CLICK_OPTIONS, TASKS, centre

MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")  # how reserved tokens are spelt
AGENT_FIELD = re.compile(r"\{(?:target|image|x|y|width|height)\}")  # an agent's other braces are plain text
Row = Mapping[Any, Any]  # of the table of items


def control_phrase(params: Params) -> str:
    return params.prompts.control or ('the "{target}" control' if params.dataset else 'the "{target}" button')


def names_of(params: Params, target: str) -> dict[str, str]:
    control = control_phrase(params).format(target=target)
    return {"target": target, "control": control, "Control": control[:1].upper() + control[1:]}


def _commands(stretches: list[str]) -> dict[str, tuple[str, ...]]:
    """The stretches of the templates' own text that hold a marker. These reach the model as they are written."""
    commands = tuple(stretch.strip() for stretch in stretches if MARKER.search(stretch))
    return {"commands": commands} if commands else {}


def ask(params: Params, task_name: str, target: str, turn: int = 0) -> dict[str, Any]:
    """The question about one control: its text, its prefill, its options and the place that each stands for."""
    task = TASKS[task_name]
    own = params.prompts if task_name == params.task else PromptParams()
    options = tuple(own.options or task.letters or task.places)
    shift = (turn + turn // 4) % 4 if task.letters else 0  # out of step with the wording, which is turn % 4
    places = task.places[shift:] + task.places[:shift]
    choices = "\n".join(f"{option}. {place}" for option, place in zip(options, places, strict=True))
    question = own.question or task.question
    prefill = task.prefill if own.prefill is None else own.prefill
    names = names_of(params, target)
    asked = {
        "question": question.format(**names, choices=choices),
        "prefill": prefill.format(**names),
        "options": options,
        "places": places,
    }
    if params.model.endpoint:  # an endpoint continues no prefill
        request = "" if task.letters else f" Answer with one word: {' or '.join(options)}."
        asked |= {"question": f"{asked['question']}{request}", "prefill": ""}
    system = params.prompts.system or ""
    stretches = [text for template in (question, prefill) for text, *_ in string.Formatter().parse(template)]
    return asked | _commands([*stretches, system]) | ({"system": system} if system else {})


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
