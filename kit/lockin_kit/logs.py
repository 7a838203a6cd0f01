"""An agent's log, or a folder of them, as its runs. What cannot be read is skipped and counted."""

import codecs
import io
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from lockin_kit.conversations import Turn, conversation_of, with_marks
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
        as_a_whole = f"{path} is neither JSON nor JSON Lines: {error}."
    values = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            values += [json.loads(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            problem = f"{path}, line {number}, is not JSON: {getattr(error, 'msg', error)}." if values else as_a_whole
            log.skip("lines that are not JSON", problem)
    return values


def _as_a_reply(content: Any) -> list[Any]:
    return [{"role": "assistant", "content": content}]


def _response_in(request: dict[str, Any]) -> list[Any]:
    """The reply that stands beside a request: its text, its blocks, its message, or the API's whole response."""
    if not (response := request.get("response")):
        return []
    if not isinstance(response, dict):
        are_messages = all(isinstance(own, dict) and role_of(own) for own in response)
        return list(response) if are_messages else _as_a_reply(response)
    if choices := response.get("choices"):
        return [choices[0]["message"]] if "message" in choices[0] else _as_a_reply(choices[0]["text"])
    if candidates := response.get("candidates"):
        return [candidates[0]["content"]]
    if role_of(response):
        return [response]
    if "content" in response:
        return _as_a_reply(response["content"])
    if "output" not in response:
        raise LockinError(f"its `response` holds no reply, only {', '.join(response)}")
    output = response["output"] or []
    return [output["message"]] if isinstance(output, dict) else list(output)  # Bedrock, or Responses


def _with_thoughts_joined(turns: list[Turn]) -> list[Turn]:
    """In Responses, the words before a call are an item of their own. The two are one step."""
    steps: list[Turn] = []
    for turn in turns:
        if steps and steps[-1].texts and not steps[-1].reply and steps[-1].indexes[-1] + 1 == turn.indexes[0]:
            turn = replace(turn, texts=steps.pop().texts + turn.texts)
        steps.append(turn)
    return steps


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
    conversation = replace(conversation, turns=_with_thoughts_joined(conversation.turns))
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
