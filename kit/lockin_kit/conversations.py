"""Chat messages as agents keep them, in the layouts of OpenAI, Anthropic and transformers."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lockin_kit.errors import LockinError

PLACEHOLDER = object()  # an image that is given beside the messages
TEXTS = ("content", "text", "arguments", "input")  # where a reply's words stand,
HOLDERS = ("tool_calls", "function", "function_call")  # and what holds them
THOUGHTS = ("reasoning", "reasoning_content")  # not `thinking`: a server refuses that once it is changed


@dataclass(frozen=True)
class Turn:
    """One reply of the agent."""

    index: int  # among the messages
    message: Mapping[str, Any]
    request: str  # the last words before it
    screenshot: Any  # the one that it answered, or None if that is no longer there

    @cached_property
    def reply(self) -> str:
        return "\n".join(texts_of(self.message))


@dataclass(frozen=True)
class Conversation:
    turns: list[Turn]
    last: Any  # the last screenshot of all, or None
    unanswered: Any  # that screenshot, if no reply follows it


def _plain(value: Any) -> Any:
    """An object of a client library, as a dict."""
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value


def _as_mapping(message: Any, index: int) -> Mapping[str, Any]:
    message = _plain(message)
    if not (isinstance(message, Mapping) and "role" in message):
        raise LockinError(f"Message {index + 1} has no `role`. Give chat messages, each with `role` and `content`.")
    return message


def _image_in(part: Mapping[str, Any]) -> Any:
    if isinstance(source := part.get("source"), Mapping):
        return source.get("url") or f"data:;base64,{source.get('data')}"
    given = next((part[key] for key in ("image_url", "image", "url", "path") if part.get(key) is not None), PLACEHOLDER)
    return given.get("url") if isinstance(given, Mapping) else given


def _images(content: Any, has_tags: bool) -> Iterator[Any]:
    """Without `has_tags`, `<image>` is only text."""
    if isinstance(content, str) and has_tags:
        yield from [PLACEHOLDER] * content.count("<image>")
    for part in content if isinstance(content, list | tuple) else ():
        if isinstance(part, Mapping):
            is_image = "image" in str(part.get("type")) or part.get("image") is not None
            yield from [_image_in(part)] if is_image else _images(part.get("content"), has_tags)


def rewritten(value: Any, edit: Callable[[str], str]) -> Any:
    """A message with `edit` applied to its words, its thoughts and the arguments of its tool calls."""
    value = _plain(value)
    if isinstance(value, str):
        return edit(value)
    if isinstance(value, list | tuple):
        return type(value)(rewritten(part, edit) for part in value)
    if not isinstance(value, Mapping):
        return value
    changed = dict(value)
    for key in [key for key in value if key in TEXTS + HOLDERS + THOUGHTS]:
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
    contents = [message.get("content") if message["role"] != "assistant" else None for message in messages]
    images = [list(_images(content, has_tags=bool(screenshots))) for content in contents]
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


def conversation_of(messages: Sequence[Any], screenshots: Sequence[Any] = ()) -> Conversation:
    if not isinstance(messages, list | tuple) or not isinstance(screenshots, list | tuple):
        raise LockinError("The messages must be a list, and so must their screenshots.")
    plain = [_as_mapping(message, index) for index, message in enumerate(messages)]
    images = _with_screenshots(plain, screenshots)
    turns = []
    request, seen = "", None
    for index, message in enumerate(plain):
        seen = images[index][-1] if images[index] else seen
        if message["role"] == "assistant":
            turns.append(Turn(index, message, request, seen))
            seen = None  # any reply may have changed the screen
        elif message["role"] != "system":
            request = " ".join(texts_of(message)).replace("<image>", "").strip() or request
    every = [image for own in images for image in own]
    is_given_last = len(images) > len(plain)
    return Conversation(turns, every[-1] if every else None, every[-1] if is_given_last else seen)
