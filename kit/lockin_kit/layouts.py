"""One chat message, as OpenAI's two APIs, Anthropic, Gemini and transformers lay it out."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from lockin_kit.errors import LockinError

Message = Mapping[str, Any]
PLACEHOLDER = object()  # an image that is given beside the messages
WORDS = ("content", "text", "parts")
ARGUMENTS = ("arguments", "input", "args", "action", "actions")
HOLDERS = ("tool_calls", "function", "function_call", "functionCall")
RESULTS = ("content", "parts", "output", "function_response", "functionResponse")  # where an image may lie
THOUGHTS = ("reasoning", "reasoning_content")
IDS = ("tool_use_id", "tool_call_id", "call_id")
NO_CLICK = re.compile("scroll|drag|swipe|zoom", re.IGNORECASE)  # in the name of a tool


class Call(NamedTuple):
    id: str | None
    action: str  # its arguments' own, or else the tool's name


def plain(value: Any) -> Any:
    """An object of a client library, as a dict."""
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value


def is_message(value: Any) -> bool:
    return isinstance(value, Mapping) and ("role" in value or bool(role_of(value)))


def as_message(value: Any, index: int) -> Message:
    if not is_message(message := plain(value)):
        raise LockinError(f"Message {index + 1} has no `role`. Give chat messages, each with `role` and `content`.")
    return message


def role_of(message: Message) -> str:
    """`system`, `user`, `assistant` or `tool`. An item of OpenAI's Responses has a type in place of a role."""
    if role := message.get("role"):
        return {"model": "assistant", "developer": "system", "function": "tool"}.get(str(role), str(role))
    kind = str(message.get("type"))
    if kind.endswith("_call_output"):
        return "tool"
    return "assistant" if kind.endswith("_call") or kind == "reasoning" else ""


def _list(value: Any) -> list[Any]:
    return list(map(plain, value if isinstance(value, list | tuple) else [value] * (value is not None)))


def parts_of(message: Message) -> list[Message]:
    """Its content as a list. A bare text becomes a part in the message's own layout."""
    parts = _list(message.get("content") or message.get("parts"))
    return [
        text_part(message, part) if isinstance(part, str) else part for part in parts if isinstance(part, str | Mapping)
    ]


def text_part(message: Message, text: str) -> Message:
    if "parts" in message:
        return {"text": text}
    content = message.get("content")
    kinds = [str(part.get("type")) for part in _list(content) if isinstance(part, Mapping)]
    return {"type": "input_text" if any(kind.startswith("input_") for kind in kinds) else "text", "text": text}


def _inner(part: Message, *keys: str) -> Any:
    return next((plain(part[key]) for key in keys if part.get(key) is not None), None)


def _arguments(call: Message) -> Any:
    arguments = _inner(call, *ARGUMENTS)
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments


def calls_of(message: Message) -> list[Call]:
    calls = []
    for holder in [message, *_list(message.get("tool_calls")), *parts_of(message)]:
        call = _inner(holder, *HOLDERS[1:]) or holder
        if isinstance(call, Mapping) and (
            ("name" in call and "role" not in call) or call.get("type") == "computer_call"
        ):
            for own in _list(_arguments(call)) or [{}]:
                action = _inner(own, "action", "command", "type") if isinstance(own, Mapping) else None
                calls.append(Call(_inner(holder, "call_id", "id"), str(action or call.get("name"))))
    return calls


def is_result(message: Message) -> bool:
    """Whether it answers a tool's call."""
    return role_of(message) == "tool" or any(_result_in(part) for part in parts_of(message))


def _result_in(part: Message) -> Any:
    return part if part.get("type") == "tool_result" else _inner(part, "function_response", "functionResponse")


def result_ids(message: Message) -> list[str]:
    return [str(own) for part in [message, *parts_of(message)] if (own := _inner(part, *IDS))]


def as_observation(result: Message) -> Message:
    """A tool's result as a user's message, which needs no call before it and keeps its screenshot."""
    if isinstance(output := plain(result.get("output")), Mapping):
        return {"role": "user", "content": [{**output, "type": "input_image"}]}
    if output is not None:
        return {"role": "user", "content": output}
    parts: list[Message] = []
    for part in parts_of(result):
        inner = _result_in(part)
        parts += [{"text": json.dumps(inner["response"], default=str)}] if inner and "response" in inner else []
        parts += parts_of(inner) if inner else [part]
    return {"role": "user", "parts" if "parts" in result else "content": parts or [text_part(result, "Done.")]}


def is_signed(message: Message) -> bool:
    """Whether it holds a thought that its provider binds to the conversation as it was."""
    marks = ("signature", "thought_signature", "thoughtSignature")
    parts = [message, *parts_of(message), *_list(message.get("thinking_blocks"))]
    return any(_inner(part, *marks) or part.get("type") in ("reasoning", "redacted_thinking") for part in parts)


def _image_in(part: Message) -> Any:
    """None if the part is no image."""
    blob = _inner(part, "inline_data", "inlineData")
    if not (blob or part.get("image") is not None or re.search("image|screenshot", str(part.get("type")))):
        return None
    if isinstance(source := blob or plain(part.get("source")), Mapping):
        data = source.get("data")
        return source.get("url") or (f"data:;base64,{data}" if isinstance(data, str) else data) or PLACEHOLDER
    given = _inner(part, "image_url", "image", "url", "path")
    return PLACEHOLDER if given is None else given.get("url") if isinstance(given, Mapping) else given


def images_of(holder: Message, has_tags: bool, call: str | None = None) -> Iterator[tuple[Any, str | None]]:
    """Each image, with the id of the call that it answers. Without `has_tags`, `<image>` is only text."""
    call = _inner(holder, *IDS) or call
    for part in (part for key in RESULTS for part in _list(holder.get(key))):
        if isinstance(part, str):
            yield from [(PLACEHOLDER, call)] * (has_tags * part.count("<image>"))
        elif isinstance(part, Mapping):
            image = _image_in(part)
            yield from images_of(part, has_tags, call) if image is None else [(image, call)]


def _rewritten_arguments(given: Any, tool: Any, edit: Callable[[str], str]) -> Any:
    """They are edited as JSON text, with the tool's name as their first field."""
    arguments = _arguments({"arguments": given})
    if not isinstance(arguments, Mapping):
        is_a_list = isinstance(given, list | tuple)
        return [_rewritten_arguments(own, tool, edit) for own in given] if is_a_list else rewritten(given, edit)
    text = json.dumps({"tool": tool, **arguments} if tool else arguments, ensure_ascii=False, default=str)
    if (edited := edit(text)) == text:
        return given
    changed = {key: value for key, value in json.loads(edited).items() if key in arguments}
    return json.dumps(changed, ensure_ascii=False) if isinstance(given, str) else changed


def rewritten(value: Any, edit: Callable[[str], str]) -> Any:
    """A message with `edit` applied to its words, its unsigned thoughts and the arguments of its tool calls."""
    value = plain(value)
    if isinstance(value, str):
        return edit(value)
    if isinstance(value, list | tuple):
        return type(value)(rewritten(part, edit) for part in value)
    if not isinstance(value, Mapping):
        return value
    changed = dict(value)
    for key in value:
        if key in WORDS + HOLDERS + THOUGHTS:
            changed[key] = rewritten(value[key], edit)
        elif key in ARGUMENTS and not NO_CLICK.search(str(value.get("name"))):
            changed[key] = _rewritten_arguments(value[key], value.get("name"), edit)
    return changed


def texts_of(message: Message) -> list[str]:
    """Without its thoughts."""
    texts: list[str] = []

    def collect(text: str) -> str:
        texts.append(text)
        return text

    rewritten({key: value for key, value in message.items() if key not in THOUGHTS}, collect)
    return texts
