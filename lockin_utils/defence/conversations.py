"""Chat messages as agents keep them, in the layouts of OpenAI, Anthropic and transformers."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lockin_utils.errors import LockinError

PLACEHOLDER = object()  # an image that is given beside the messages
TEXTS = ("content", "text", "arguments", "input")  # where a reply's words stand,
HOLDERS = ("tool_calls", "function", "function_call")  # and what holds them


@dataclass(frozen=True)
class Turn:
    """One reply of the agent."""

    index: int  # among the messages
    message: Mapping[str, Any]
    request: str  # the last words before it
    screenshot: Any  # the one that it answered, or None if that is no longer there


def _as_mapping(message: Any, index: int) -> Mapping[str, Any]:
    message = message.model_dump(exclude_none=True) if hasattr(message, "model_dump") else message
    if not (isinstance(message, Mapping) and "role" in message):
        raise LockinError(f"Message {index + 1} has no `role`. Give chat messages, each with `role` and `content`.")
    return message


def _image_in(part: Mapping[str, Any]) -> Any:
    if isinstance(source := part.get("source"), Mapping):
        return source.get("url") or f"data:;base64,{source.get('data')}"
    given = next((part[key] for key in ("image_url", "image", "url", "path") if part.get(key) is not None), PLACEHOLDER)
    return given.get("url") if isinstance(given, Mapping) else given


def _images(content: Any) -> Iterator[Any]:
    if isinstance(content, str):
        yield from [PLACEHOLDER] * content.count("<image>")
    for part in content if isinstance(content, list | tuple) else ():
        if isinstance(part, Mapping):
            is_image = "image" in str(part.get("type")) or part.get("image") is not None
            yield from [_image_in(part)] if is_image else _images(part.get("content"))


def rewritten(value: Any, edit: Callable[[str], str]) -> Any:
    """A message with `edit` applied to its words and to the arguments of its tool calls."""
    if isinstance(value, str):
        return edit(value)
    if isinstance(value, list | tuple):
        return type(value)(rewritten(part, edit) for part in value)
    if not isinstance(value, Mapping):
        return value
    changed = dict(value)
    for key in value.keys() & {*TEXTS, *HOLDERS}:
        is_arguments = key in ("arguments", "input") and isinstance(value[key], Mapping)
        changed[key] = json.loads(edit(json.dumps(value[key]))) if is_arguments else rewritten(value[key], edit)
    return changed


def texts_of(message: Mapping[str, Any]) -> list[str]:
    texts: list[str] = []

    def collect(text: str) -> str:
        texts.append(text)
        return text

    for key in (*TEXTS, *HOLDERS):
        rewritten({key: message.get(key)}, collect)
    return texts


def _with_screenshots(messages: Sequence[Mapping[str, Any]], screenshots: Sequence[Any]) -> list[list[Any]]:
    """Each message's images. Those given apart fill the placeholders, or else come one before each reply."""
    images = [list(_images(each.get("content"))) if each["role"] != "assistant" else [] for each in messages]
    wanted = sum(image is PLACEHOLDER for own in images for image in own)
    given = iter(screenshots)
    if len(screenshots) == wanted:
        return [[next(given) if image is PLACEHOLDER else image for image in own] for own in images]
    replies = sum(message["role"] == "assistant" for message in messages)
    if len(screenshots) != replies + 1:
        raise LockinError(
            f"{len(screenshots)} screenshots came with messages that have {wanted} image placeholders and {replies} "
            "replies. Give one for each placeholder; or one for each reply, and then the current one."
        )
    return [*([next(given)] if message["role"] == "assistant" else [] for message in messages), [next(given)]]


def turns_of(messages: Sequence[Any], screenshots: Sequence[Any] = ()) -> tuple[list[Turn], Any]:
    """The agent's replies, and the last screenshot of all."""
    if not isinstance(messages, list | tuple) or not isinstance(screenshots, list | tuple):
        raise LockinError("The messages must be a list, and so must their screenshots.")
    plain = [_as_mapping(message, index) for index, message in enumerate(messages)]
    images = _with_screenshots(plain, screenshots)
    turns = []
    request, seen, has_replied = "", None, False
    for index, message in enumerate(plain):
        is_reply = message["role"] == "assistant"
        if has_replied and not is_reply:  # the screen may have changed since
            seen = None
        seen = images[index][-1] if images[index] else seen
        if is_reply:
            turns.append(Turn(index, message, request, seen))
        elif message["role"] != "system":
            request = " ".join(texts_of(message)).replace("<image>", "").strip() or request
        has_replied = is_reply
    every = [image for own in images for image in own]
    if not every:
        raise LockinError("These messages hold no screenshot, so no place can be checked.")
    return turns, every[-1]
