"""The texts in a message: its words, its thoughts and the arguments of its calls. One walk reads and replaces them."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from lockin_kit.layouts import (
    ARGUMENTS,
    CALLS,
    CONTENTS,
    action_of,
    arguments_of,
    is_call,
    plain,
    written_role,
)

Kind = Literal["words", "thought", "call"]
SPOKEN = (*CONTENTS, "text", "tool_calls", *CALLS)  # the keys that lead to words or to a call
THOUGHTS = ("thinking", "reasoning", "reasoning_content")


class Text(NamedTuple):
    text: str
    kind: Kind = "words"
    action: str = ""  # of a call


Edit = Callable[[Text], str]


def _shown(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Anthropic's browser toolset nests its point in a `target`. It is shown as that API's other tools write it."""
    target = plain(arguments.get("target"))
    if not (isinstance(target, Mapping) and target.get("type") == "coordinate"):
        return dict(arguments)
    others = {key: value for key, value in arguments.items() if key != "target"}
    return {"coordinate": [target.get("x"), target.get("y")], **others}


def _edited_arguments(given: Any, tool: Any, edit: Edit) -> Any:
    """They are edited as JSON text, with the tool's name as their first field."""
    arguments = arguments_of(given)
    if isinstance(given, list | tuple):
        return _each(given, lambda own: _edited_arguments(own, tool, edit))
    if not isinstance(arguments, Mapping):
        return edit(Text(given, "call", str(tool))) if isinstance(given, str) else given
    named = {"tool": tool} if tool else {}
    text = json.dumps(named | _shown(arguments), ensure_ascii=False, default=str)
    edited = edit(Text(text, "call", action_of(arguments, tool)))
    if edited == text:
        return given
    before = json.loads(text)
    changes = {key: value for key, value in json.loads(edited).items() if value != before[key]}
    if "coordinate" in changes and "coordinate" not in arguments:
        x, y = changes.pop("coordinate")
        changes["target"] = {**plain(arguments["target"]), "x": x, "y": y}
    changed = {**arguments, **changes}
    return json.dumps(changed, ensure_ascii=False) if isinstance(given, str) else changed


def _each(values: list[Any] | tuple[Any, ...], change: Callable[[Any], Any]) -> Any:
    changed = [change(value) for value in values]
    is_unchanged = all(new is old for new, old in zip(changed, values, strict=True))
    return values if is_unchanged else type(values)(changed)


def _edited_fields(fields: Mapping[str, Any], edit: Edit, kind: Kind) -> dict[str, Any]:
    if is_call(fields):
        keys = [key for key in ARGUMENTS if fields.get(key) is not None]
        if not keys:
            edit(Text("", "call", str(fields["name"])))  # nothing in it can change, but it is part of a batch
        return {key: _edited_arguments(fields[key], fields.get("name"), edit) for key in keys}
    if fields.get("type") == "compaction":  # the provider's summary, which is no part of this reply
        return {}
    if fields.get("thought") is True:
        kind = "thought"
    elif written_role(fields) == "tool-call":
        kind = "call"
    kinds: dict[str, Kind] = dict.fromkeys(SPOKEN, kind) | dict.fromkeys(THOUGHTS, "thought")
    return {key: edited(value, edit, kinds[key]) for key, value in fields.items() if key in kinds}


def edited(value: Any, edit: Edit, kind: Kind = "words") -> Any:
    """A message with `edit` applied to each of its texts. Whatever does not change is the very same object."""
    if isinstance(value, str):
        new = edit(Text(value, kind))
        return value if new == value else new
    if isinstance(value, list | tuple):
        return _each(value, lambda part: edited(part, edit, kind))
    if not isinstance(fields := plain(value), Mapping):
        return value
    changes = {key: new for key, new in _edited_fields(fields, edit, kind).items() if new is not fields[key]}
    if not changes:
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **changes)
    return {**fields, **changes}


def texts_of(message: Any) -> list[Text]:
    """In the order in which `edited` meets them."""
    texts: list[Text] = []

    def collect(text: Text) -> str:
        texts.append(text)
        return text.text

    edited(message, collect)
    return texts


def words_of(message: Any) -> str:
    return "\n".join(text.text for text in texts_of(message) if text.kind == "words")
