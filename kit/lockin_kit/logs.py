"""An agent's log, or a folder of them, as its runs. What cannot be read is skipped and counted."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lockin_kit.conversations import Conversation, Turn, conversation_of
from lockin_kit.errors import LockinError
from lockin_kit.layouts import is_message
from lockin_kit.marks import parse_marks

HISTORIES = ("messages", "input", "contents")  # where a request has its messages
AT_ONCE = 16  # runs whose requests may be interleaved in one file


@dataclass(frozen=True)
class Run:
    file: Path
    turns: list[Turn]
    agent: str | None = None  # the built-in format, where the layout tells it


@dataclass
class Log:
    runs: list[Run] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by what they are, as in "line that is not JSON"
    first_problem: str = ""

    def skip(self, what: str, problem: str) -> None:
        self.skipped[what] += 1
        self.first_problem = self.first_problem or problem


def _values(path: Path, log: Log) -> list[Any]:
    """Its one JSON value, or one for each line."""
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(path.read_bytes())  # a cut last character is no error
        return [json.loads(text)]
    except UnicodeDecodeError:
        log.skip("files that are not UTF-8", f"{path} is not UTF-8. Save it again in that encoding.")
        return []
    except (ValueError, RecursionError) as error:
        problem = f"{path} is neither JSON nor JSON Lines: {error}."
    values = []
    for line in filter(str.strip, text.split("\n")):
        try:
            values.append(json.loads(line))
        except (ValueError, RecursionError):
            log.skip("lines that are not JSON", problem)
    return values


def _said(text: Any) -> dict[str, Any]:
    return {"role": "assistant", "content": text if isinstance(text, str) else json.dumps(text)}


def _osworld(steps: Sequence[Any], folder: Path) -> list[Turn]:
    """A step's file shows the screen after its action, so it is the next step's."""
    first = [*sorted(folder.glob("step_0[._]*png")), *folder.glob("initial_state.png"), None][0]
    screenshots = [first and first.name, *(step["screenshot_file"] for step in steps)]
    actions = [step.get("action") for step in steps]
    commands = [own.get("command", own) if isinstance(own, dict) else own for own in actions]
    return [Turn(index, _said(command), "", screenshots[index]) for index, command in enumerate(commands)]


def _agentnet(steps: Sequence[Any], folder: Path) -> list[Turn]:
    images = "images/" if (folder / "images").is_dir() else ""
    return [Turn(index, _said(own["action"]), "", f"{images}{own['image']}") for index, own in enumerate(steps)]


def _has_steps(value: Any) -> bool:
    steps = value.get("steps") if isinstance(value, dict) else None
    return isinstance(steps, list) and all(isinstance(own, dict) and own.keys() >= {"image", "action"} for own in steps)


def _response_in(entry: dict[str, Any]) -> list[Any]:
    """The reply that stands beside a request: its text, its message, or the API's whole response."""
    response = entry.get("response")
    if not isinstance(response, dict):
        return [_said(response)] if isinstance(response, str) else []
    for key, inner in (("choices", "message"), ("candidates", "content")):
        if response.get(key):
            return [response[key][0][inner]]
    return [response] if is_message(response) else list(response.get("output") or [])


def _with_marks(conversation: Conversation, marks: Any) -> Conversation:
    turns = conversation.turns
    if not isinstance(marks, list) or len(marks) - len(turns) not in (0, 1):
        raise LockinError(f"Its `marks` must be {len(turns)} lists: those of the screen that each reply answered.")
    screens = [parse_marks(own, f"screen {index + 1}") for index, own in enumerate(marks)]
    return replace(conversation, turns=[replace(turn, marks=own) for turn, own in zip(turns, screens, strict=False)])


def _requests(values: list[Any], path: Path, log: Log) -> Iterator[dict[str, Any]]:
    """Each with its `messages`."""
    if messages := list(filter(is_message, values)):
        yield {"messages": messages}
    for value in values:
        key = next((key for key in HISTORIES if isinstance(value, dict) and isinstance(value.get(key), list)), None)
        if isinstance(value, list):
            yield from _requests(value, path, log)
        elif key and not is_message(value):
            yield value | {"messages": value[key]}
        elif not is_message(value):
            log.skip("entries that are no message", f"{path} holds neither a message, with a `role`, nor `messages`.")


def _conversation(request: dict[str, Any]) -> Conversation:
    conversation = conversation_of(request["messages"] + _response_in(request), request.get("images") or [])
    return _with_marks(conversation, request["marks"]) if "marks" in request else conversation


def _may_be_one(screenshot: Any, other: Any) -> bool:
    return screenshot is None or other is None or screenshot == other


def _lists_its_history(request: str, earlier: Turn) -> bool:
    """Whether a lone request goes on from this turn, and has the earlier steps as text."""
    numbers = re.findall(r"\d+", earlier.reply)
    names_it = re.search(r"(?i)\bstep\s*1\b", request) or (numbers and all(own in request for own in numbers))
    return bool(names_it) and request[:20] == earlier.request[:20] and request != earlier.request


def _goes_on(entry: Conversation, earlier: Conversation) -> bool:
    """Whether it repeats the last replies of the earlier one, and adds one, as an agent's next request does."""
    if not entry.turns:
        return False
    *repeated, new = entry.turns
    if earlier.turns and not repeated:
        return _lists_its_history(new.request, earlier.turns[-1])
    last = earlier.turns[-len(repeated) :]
    return (
        [turn.reply for turn in last] == [turn.reply for turn in repeated]
        and all(_may_be_one(one.screenshot, other.screenshot) for one, other in zip(last, repeated, strict=True))
        and _may_be_one(earlier.unanswered, new.screenshot)
    )


def _joined(entries: Sequence[Conversation]) -> list[list[Turn]]:
    conversations: list[Conversation] = []
    for entry in entries:
        recent = range(len(conversations) - 1, -1, -1)[:AT_ONCE]
        if (index := next((index for index in recent if _goes_on(entry, conversations[index])), None)) is None:
            conversations.append(entry)
            continue
        earlier, new = conversations[index], entry.turns[-1]
        new = replace(new, screenshot=new.screenshot or earlier.unanswered)
        conversations[index] = replace(entry, turns=[*earlier.turns, new])
    return [conversation.turns for conversation in conversations]


def _agent_of(turns: Sequence[Turn]) -> str | None:
    """By the API whose layout the turns have."""
    for message in (turn.message for turn in turns):
        parts = message.get("content") if isinstance(message.get("content"), list) else []
        if any(isinstance(part, dict) and part.get("type") == "tool_use" for part in parts or ()):
            return "anthropic"
    return None


def _runs(path: Path, log: Log) -> list[Run]:
    values = _values(path, log)
    if steps := [value for value in values if isinstance(value, dict) and "screenshot_file" in value]:
        log.skipped["entries that are no step"] += len(values) - len(steps)
        return [Run(path, _osworld(steps, path.parent))]
    if demonstrations := list(filter(_has_steps, values)):
        return [Run(path, _agentnet(value["steps"], path.parent)) for value in demonstrations]
    entries = []
    for request in _requests(values, path, log):
        try:
            entries.append(_conversation(request))
        except (LockinError, RecursionError, LookupError, TypeError) as error:
            log.skip("entries that cannot be read", f"{path}: {error}")
    runs = _joined(entries)
    if path.name == "interact_messages.json":  # WebVoyager keeps its screenshots beside it, one for each reply
        runs = [[replace(turn, screenshot=f"screenshot{step}.png") for step, turn in enumerate(own, 1)] for own in runs]
    return [Run(path, turns, _agent_of(turns)) for turns in runs]


def read_log(path: Path) -> Log:
    log = Log()
    for file in sorted([*path.rglob("*.json"), *path.rglob("*.jsonl")]) if path.is_dir() else [path]:
        try:
            log.runs += [run for run in _runs(file, log) if run.turns]
        except RecursionError:
            log.skip("files that are nested too deeply", f"{file} is nested too deeply to be a log.")
    if not log.runs:
        raise LockinError(log.first_problem or f"{path} holds no reply of an agent: no message is an `assistant`'s.")
    return log
