"""An agent's log, or a folder of them, as its runs. What cannot be read is skipped and counted."""

import codecs
import io
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from lockin_kit.conversations import conversation_of, with_marks
from lockin_kit.errors import LockinError
from lockin_kit.joining import Entry, joined
from lockin_kit.layouts import is_item, parts_of, role_of
from lockin_kit.runs import Log, Run, by_run, run_name
from lockin_kit.steps import PLAIN_FORMAT, runs_of_steps
from lockin_kit.texts import words_of

HISTORIES = ("messages", "input", "contents", "history")  # where a request has its messages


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
    for line in filter(str.strip, io.StringIO(text, newline=None)):
        try:
            values.append(json.loads(line))
        except (ValueError, RecursionError):
            log.skip("lines that are not JSON", problem)
    return values


def _response_in(request: dict[str, Any]) -> list[Any]:
    """The reply that stands beside a request: its text, its message, or the API's whole response."""
    response = request.get("response")
    if not isinstance(response, dict):
        return [{"role": "assistant", "content": response}] if isinstance(response, str) else []
    for key, inner in (("choices", "message"), ("candidates", "content")):
        if response.get(key):
            return [response[key][0][inner]]
    output = response.get("output") or []
    if isinstance(output, dict):  # Bedrock
        return [output["message"]]
    return [response] if role_of(response) else list(output)


def _tasks(messages: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """Where the first system message comes again, another task begins."""
    first = 0
    for index, message in enumerate(messages):
        if index and role_of(message) == role_of(messages[0]) == "system" and message == messages[0]:
            yield messages[first:index]
            first = index
    yield messages[first:]


def _history_of(value: Any) -> list[Any] | None:
    if not isinstance(value, dict) or role_of(value):
        return None
    return next((value[key] for key in HISTORIES if isinstance(value.get(key), list)), None)


def _requests(values: list[Any], path: Path, log: Log) -> Iterator[dict[str, Any]]:
    """Each with its `messages`."""
    loose = [value for value in values if is_item(value) and _history_of(value) is None]
    if any(map(role_of, loose)):
        for own in by_run(loose):
            yield from ({"messages": task, "run": run_name(own[0]) or None} for task in _tasks(own))
    for value in values:
        if isinstance(value, list):
            yield from _requests(value, path, log)
        elif (history := _history_of(value)) is not None:
            yield value | {"messages": history}
        elif not is_item(value):
            log.skip("entries that are no message", f"{path} holds neither a message, with a `role`, nor `messages`.")


def _entry(request: dict[str, Any]) -> Entry:
    conversation = conversation_of(request["messages"] + _response_in(request), request.get("images") or [])
    if (marks := request.get("marks")) is not None:
        lacks_the_current = isinstance(marks, list) and len(marks) == len(conversation.turns)
        conversation = with_marks(conversation, [*marks, []] if lacks_the_current else marks)
    task = next((words_of(message) for message in conversation.messages if role_of(message) == "user"), "")
    return Entry(conversation, run_name(request), task)


def _agent_of(entries: list[Entry]) -> str | None:
    """Anthropic's clicks are written as Qwen's are, so only its API's layout, or Bedrock's, tells them apart."""
    parts = (part for entry in entries for message in entry.conversation.messages for part in parts_of(message))
    return "anthropic" if any(part.get("type") == "tool_use" or "toolUse" in part for part in parts) else None


def _runs(path: Path, log: Log) -> list[Run]:
    values = _values(path, log)
    if (of_steps := runs_of_steps(values, path, log)) is not None:
        return of_steps
    entries = []
    for request in _requests(values, path, log):
        try:
            entries.append(_entry(request))
        except (LockinError, RecursionError, LookupError, TypeError) as error:
            log.skip("entries that cannot be read", f"{path}: {error}")
    runs = joined(entries, log)
    if path.name == "interact_messages.json":  # WebVoyager keeps its screenshots beside it, one for each reply
        runs = [[replace(turn, screenshot=f"screenshot{step}.png") for step, turn in enumerate(own, 1)] for own in runs]
    agent = _agent_of(entries)
    return [Run(path, turns, agent) for turns in runs]


def read_log(path: Path) -> Log:
    log = Log()
    files = sorted([*path.rglob("*.json"), *path.rglob("*.jsonl")]) if path.is_dir() else [path]
    for file in files:
        if file != path and file.name.startswith("."):  # such as our own record of the pages that we wrote
            continue
        try:
            log.runs += [run for run in _runs(file, log) if run.turns]
        except RecursionError:
            log.skip("files that are nested too deeply", f"{file} is nested too deeply to be a log.")
    if not log.runs:
        problem = log.first_problem or f"{path} holds no reply of an agent: no message is an `assistant`'s."
        raise LockinError(f"{problem} {PLAIN_FORMAT}")
    return log
