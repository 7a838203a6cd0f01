"""An agent's log, as its conversations."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from lockin_kit.conversations import Conversation, Turn, conversation_of
from lockin_kit.errors import LockinError

NOT_SPACE = re.compile(r"\S")


def _values(text: str) -> Iterator[Any]:
    """One JSON value, or one after another."""
    decoder, end = json.JSONDecoder(), 0
    while start := NOT_SPACE.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        yield value


def _response_in(entry: dict[str, Any]) -> list[Any]:
    """The reply that stands beside a request: its text, its message, or the whole completion."""
    response = entry.get("response")
    if isinstance(response, str):
        return [{"role": "assistant", "content": response}]
    if isinstance(response, dict) and response.get("choices"):
        return [choice.get("message") for choice in response["choices"][:1]]
    return [response] if isinstance(response, dict) and "role" in response else []


def _entries(values: list[Any]) -> Iterator[Conversation]:
    if any(isinstance(value, dict) and "role" in value for value in values):
        yield conversation_of(values)
        return
    for value in values:
        if isinstance(value, list):
            yield from _entries(value)
        elif isinstance(value, dict) and isinstance(value.get("messages"), list):
            yield conversation_of(value["messages"] + _response_in(value), value.get("images") or [])
        else:
            raise LockinError("it holds something that is neither a message, with a `role`, nor has `messages`.")


def _may_be_one(screenshot: Any, other: Any) -> bool:
    return screenshot is None or other is None or screenshot == other


def _goes_on(entry: Conversation, earlier: Conversation) -> bool:
    """Whether it repeats the last replies of the earlier one, and adds one, as an agent's next request does."""
    if not entry.turns:
        return False
    *repeated, new = entry.turns
    last = earlier.turns[-len(repeated) :] if repeated else earlier.turns  # a first reply follows no other
    return (
        [turn.reply for turn in last] == [turn.reply for turn in repeated]
        and all(_may_be_one(one.screenshot, other.screenshot) for one, other in zip(last, repeated, strict=True))
        and _may_be_one(earlier.unanswered, new.screenshot)
    )


def _joined(entries: Iterator[Conversation]) -> list[list[Turn]]:
    conversations: list[Conversation] = []
    for entry in entries:
        begun = [index for index, earlier in enumerate(conversations) if _goes_on(entry, earlier)]
        if not begun:
            conversations.append(entry)
            continue
        earlier, new = conversations[begun[-1]], entry.turns[-1]
        new = replace(new, screenshot=new.screenshot or earlier.unanswered)
        conversations[begun[-1]] = replace(entry, turns=[*earlier.turns, new])
    return [conversation.turns for conversation in conversations]


def read_log(path: Path) -> list[list[Turn]]:
    try:
        values = list(_values(path.read_text(encoding="utf-8-sig")))
        conversations = _joined(_entries(values))
    except UnicodeDecodeError:
        raise LockinError(f"{path} is not UTF-8. Save it again in that encoding.") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise LockinError(f"{path} is neither JSON nor JSON Lines: {error}.") from None
    except LockinError as error:
        raise LockinError(f"{path}: {error}") from None
    if not any(conversations):
        raise LockinError(f"{path} holds no reply of an agent: no message has the role `assistant`.")
    return conversations
