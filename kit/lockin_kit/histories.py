"""Mend a history so that the agent could have written it, and its API accepts it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lockin_kit import layouts
from lockin_kit.conversations import Turn
from lockin_kit.layouts import Message, as_message, is_result, parts_of, role_of

LONGEST_QUOTE = 300
MOST_REMEMBERED = 10_000
# The correction that was appended after each tool call, by the call's id. A signed thought that follows one is valid
# only if it is sent again, and the caller may not have kept it.
_appended: dict[str, str] = {}


@dataclass(frozen=True)
class Mending:
    """An outdated turn. With no `edit` for its texts, it is dropped."""

    turn: Turn
    action: re.Match[str]
    edit: Callable[[str], str] | None

    @property
    def correction(self) -> str:
        text, (start, end) = self.action.string, self.action.span()
        line = text[:start].rpartition("\n")[2] + text[start:end] + text[end:].partition("\n")[0]
        old, new = (own.strip()[-LONGEST_QUOTE:] for own in (line, self.edit(line) if self.edit else ""))
        if self.edit:
            return f"Your earlier “{old}” is outdated. On this screen, it is “{new}”"
        return f"Your earlier “{old}” is outdated. That control is not on this screen."


def _joined(first: Message, second: Message) -> Message:
    if isinstance(first.get("content"), str) and isinstance(second.get("content"), str):
        return {**second, "content": f"{first['content']}\n{second['content']}"}
    parts = []
    for own, other in ((first, second), (second, first)):
        is_bare = isinstance(own.get("content"), str)
        parts += [layouts.text_part(other, own["content"])] if is_bare else parts_of(own)
    return {**second, "parts" if "parts" in second else "content": parts}


def _without(messages: Sequence[Any], replies: Sequence[int], keep_task: bool) -> list[Any]:
    """Without these replies and their requests. A tool's call goes alone, and its result stays as an observation."""
    plain = [as_message(message, index) for index, message in enumerate(messages)]
    task = next((index for index, message in enumerate(plain) if role_of(message) == "user"), None)
    kept = dict(enumerate(messages))
    for reply in replies:
        del kept[reply]
        if layouts.calls_of(plain[reply]):
            for index in range(reply + 1, len(plain)):
                if not is_result(plain[index]):
                    break
                kept[index] = layouts.as_observation(plain[index])
        elif reply < len(plain) - 1:  # or its request has the current screenshot
            for index in reversed(range(reply)):
                if role_of(plain[index]) != "user" or is_result(plain[index]) or (keep_task and index == task):
                    break
                del kept[index]

    result: list[Any] = []
    for index, message in kept.items():  # many chat templates refuse two messages of the user in a row
        own, before = layouts.plain(message), layouts.plain(result[-1]) if result else {}
        if index - 1 not in kept and role_of(own) == role_of(before) == "user":
            result[-1] = _joined(before, own)
        else:
            result.append(message)
    return result


def rewrite(messages: Sequence[Any], mendings: Sequence[Mending], keep_task: bool) -> list[Any]:
    result = list(messages)
    for mending in mendings:
        if mending.edit:
            result[mending.turn.index] = layouts.rewritten(mending.turn.message, mending.edit)
    return _without(result, [mending.turn.index for mending in mendings if not mending.edit], keep_task)


def _with_text(message: Any, text: str) -> list[Any]:
    """A tool's message takes no text of the user's, so that follows in one of its own."""
    own, added = layouts.plain(message), {"role": "user", "content": text}
    if role_of(own) != "user":
        return [message, added]
    return [{**own, "parts": [*parts_of(own), {"text": text}]} if "parts" in own else own | _joined(own, added)]


def _latest(said: str, correction: str) -> str:
    """The last one that was given about the same action. A control may move, and move back."""
    about = correction.partition("” is outdated.")[0]
    return said[said.rfind(about) :][: len(correction)] if about in said else ""


def append(messages: Sequence[Any], mendings: Sequence[Mending]) -> list[Any]:
    """Earlier turns stay as they were sent. The last one gets the corrections that have not been given yet."""

    def words(some: Sequence[Any]) -> str:
        return "\n".join(text for own in map(layouts.plain, some) for text in layouts.texts_of(own))

    result: list[Any] = []
    for index, message in enumerate(messages[:-1]):
        earlier = next(filter(None, map(_appended.get, layouts.result_ids(layouts.plain(message)))), "")
        is_missing = earlier and is_result(layouts.plain(message)) and earlier not in words(messages[index : index + 2])
        result += _with_text(message, earlier) if is_missing else [message]
    if not messages or role_of(last := layouts.plain(messages[-1])) == "assistant":
        return result + list(messages[-1:])

    said = words([*result, last])
    corrections = dict.fromkeys(mending.correction for mending in mendings)
    new = "\n".join(own for own in corrections if _latest(said, own) != own)
    for call in layouts.result_ids(last)[-1:]:
        _appended[call] = new
        if len(_appended) > MOST_REMEMBERED:
            del _appended[next(iter(_appended))]
    return result + (_with_text(messages[-1], new) if new else [messages[-1]])
