"""Logs that list steps and no messages: our own plain format, OSWorld's results, and AgentNet's demonstrations."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lockin_kit.conversations import Turn
from lockin_kit.errors import LockinError
from lockin_kit.marks import Place, parse_marks
from lockin_kit.runs import Log, Run, by_run
from lockin_kit.texts import Text

PLAIN_FORMAT = (
    'Any log can be written as plain steps, one to a line: {"screenshot": "1.png", "action": [412, 96], "words": "..."}'
)
Step = dict[str, Any]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _texts(actions: Sequence[Any], words: Any) -> list[Text]:
    """The words are a thought, so no action is read from them."""
    thoughts = [Text(_text(words), "thought")] if words else []
    return thoughts + [Text(_text(action)) for action in actions if action is not None]


def _is_a_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < math.inf


def _place(action: Any) -> Place | None:
    """None for an action that is text, which is read in the agent's format."""
    if isinstance(action, dict) and action.keys() - {"button"} == {"x", "y"}:
        action = [action["x"], action["y"]]
    if isinstance(action, str) and action.strip().isdecimal():
        return int(action)
    if _is_a_number(action) and action == int(action):
        return int(action)
    if action is None or isinstance(action, str | dict):
        return None
    if not (isinstance(action, list) and len(action) == 2 and all(map(_is_a_number, action))):
        raise LockinError(f"its `action` must be [x, y], a mark's number or a text, not {_text(action)[:60]}")
    if max(action) <= 1 and any(0 < number < 1 for number in action):
        raise LockinError(f"its `action` must be in pixels, and {action} looks like shares of the screen")
    return float(action[0]), float(action[1])


def _plain_turn(step: Step) -> Turn:
    if "action" not in step:
        raise LockinError("it has no `action`")
    marks = None if step.get("marks") is None else parse_marks(step["marks"], "its screen")
    texts = _texts([step["action"]], step.get("words"))
    request = _text(step.get("request") or "")
    return Turn(texts, step.get("screenshot") or None, marks, request, place=_place(step["action"]))


def _plain(steps: list[Step], path: Path, log: Log) -> list[Run]:
    runs = []
    for own in by_run(steps):
        turns = []
        for number, step in enumerate(own, 1):
            try:
                turns.append(_plain_turn(step))
            except (LockinError, OverflowError, ValueError) as error:
                log.skip("steps that cannot be read", f"{path}, step {number}: {error}.")
                turns.append(Turn([]))  # so that the later steps keep their numbers
        runs.append(Run(path, turns if any(turn.texts for turn in turns) else []))
    return runs


def _osworld_replies(lines: list[Step]) -> list[list[list[Step]]]:
    """Each run's replies. One with several actions has a line for each, and a task that is run again goes on below."""
    runs: list[list[list[Step]]] = []
    last = math.inf
    for line in lines:
        number = line["step_num"] if _is_a_number(line.get("step_num")) else None
        if not runs or (number is not None and number < last):
            runs.append([])
        if number is None or number != last:
            runs[-1].append([])
        runs[-1][-1].append(line)
        last = -math.inf if number is None else number
    return runs


def _osworld(lines: list[Step], path: Path, _: Log) -> list[Run]:
    """A line's file shows the screen after its action, so it is the next reply's."""
    openings = [*sorted(path.parent.glob("step_0[._]*png")), *path.parent.glob("initial_state.png")]
    runs = []
    for replies in _osworld_replies(lines):
        screenshot = openings[0].name if openings else None
        turns = []
        for reply in replies:
            actions = [line.get("action") for line in reply]
            commands = [own.get("command", own) if isinstance(own, dict) else own for own in actions]
            turns.append(Turn(_texts(commands, reply[0].get("response")), screenshot))
            screenshot = reply[-1]["screenshot_file"]
        runs.append(Run(path, turns))
    return runs


def _demonstrated(task: Step) -> list[Step]:
    """The steps of AgentNet's dataset, or of its benchmark."""
    steps = task.get("traj") or task.get("steps")
    has_images = isinstance(steps, list) and all(isinstance(step, dict) and "image" in step for step in steps)
    return steps if has_images else []  # type: ignore[return-value]


def _agentnet_turn(step: Step) -> Turn:
    if isinstance(value := step.get("value"), dict):
        return Turn(_texts([value.get("code")], value.get("thought")), step["image"])
    monologue = step.get("inner_monologue")
    thought = monologue.get("thought") if isinstance(monologue, dict) else None
    return Turn(_texts([step.get("action")], thought), step["image"])


def _agentnet(tasks: list[Step], path: Path, _: Log) -> list[Run]:
    return [Run(path, [_agentnet_turn(step) for step in _demonstrated(task)]) for task in tasks]


LAYOUTS = (
    (lambda entry: "screenshot_file" in entry, _osworld),
    (_demonstrated, _agentnet),
    (lambda entry: "screenshot" in entry and not {"role", "messages"} & entry.keys(), _plain),
)


def runs_of_steps(values: list[Any], path: Path, log: Log) -> list[Run] | None:
    """None if the values are in none of these layouts."""
    entries = [entry for value in values for entry in (value if isinstance(value, list) else [value])]
    records = [entry for entry in entries if isinstance(entry, dict)]
    for is_one, read in LAYOUTS:
        if any(is_one(entry) for entry in records):
            own = [entry for entry in records if is_one(entry) or (read is _plain and "action" in entry)]
            for _ in range(len(entries) - len(own)):
                log.skip("entries that are no step", f"{path} holds an entry that is no step.")
            return read(own, path, log)
    return None
