"""Read one chat message, as OpenAI's two APIs, Anthropic, Gemini, Bedrock, smolagents and transformers lay it out."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lockin_kit.errors import LockinError
from lockin_kit.screenshots import Base64

Message = Mapping[str, Any]
PLACEHOLDER = object()  # an image that is given beside the messages
SHORTEST_IMAGE = 160  # characters of base64. A PNG of one pixel takes about 100
ROLES = {
    **dict.fromkeys(("model", "ai", "gpt", "bot", "agent"), "assistant"),
    "human": "user",
    "tool-call": "assistant",
    "developer": "system",
    "function": "tool",
    "tool-response": "tool",
}
# The keys under which the layouts keep each thing.
CONTENTS = ("content", "parts")
ARGUMENTS = ("arguments", "input", "args", "action", "actions")
CALLS = ("function", "function_call", "functionCall", "toolUse")
RESULTS = ("function_response", "functionResponse", "toolResult")
IDS = ("tool_use_id", "tool_call_id", "call_id", "toolUseId")
SIGNATURES = ("signature", "thought_signature", "thoughtSignature", "encrypted_content", "redactedContent")
SIGNED_TYPES = ("reasoning", "reasoning.encrypted", "redacted_thinking")


class Call(NamedTuple):
    id: str | None
    action: str  # its arguments' own, or else the tool's name


def plain(value: Any) -> Any:
    """An object of a client library, as a dict."""
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return [plain(own) for own in value] if isinstance(value, list | tuple) else [plain(value)]


def first_of(part: Message, *keys: str) -> Any:
    """The value of the first of these keys that has one. SDKs save the others as null."""
    for key in keys:
        if part.get(key) is not None:
            return plain(part[key])
    return None


def written_role(message: Message) -> str:
    role = message.get("role") or ""
    return str(getattr(role, "value", role)).strip().lower()  # it may be a member of an enum


def role_of(message: Message) -> str:
    """`system`, `user`, `assistant` or `tool`. It is empty for an item that is no turn, such as a `compaction`."""
    if role := written_role(message):
        return ROLES.get(role, role)
    if message.get("parts"):  # Gemini lets a user's content go without a role
        return "user"
    kind = str(message.get("type"))  # an item of OpenAI's Responses has a type in place of a role
    if kind.endswith("_call_output"):
        return "tool"
    return "assistant" if kind.endswith("_call") else ""


def is_item(value: Any) -> bool:
    """Whether it can stand in a list of messages, as a turn or as something else."""
    if not isinstance(value, Mapping):
        return False
    is_of_langchain = value.get("type") in ("human", "ai", "constructor")
    return bool(role_of(value)) or (isinstance(value.get("type"), str) and not is_of_langchain)


def as_message(value: Any, index: int) -> Message:
    if not is_item(message := plain(value)):
        raise LockinError(
            f"Message {index + 1} has no `role`. Give chat messages, each with `role` and `content`. "
            "Those of LangChain go through its `convert_to_openai_messages` first."
        )
    return message


def parts_of(message: Message) -> list[Message]:
    """The blocks of its content. A bare text is none."""
    return [part for part in listed(first_of(message, *CONTENTS)) if isinstance(part, Mapping)]


def arguments_of(given: Any) -> Any:
    """Some layouts hold a call's arguments as JSON text."""
    try:
        return json.loads(given) if isinstance(given, str) else plain(given)
    except (ValueError, RecursionError):
        return given


def is_call(part: Message) -> bool:
    if part.get("role") or str(part.get("type")).endswith(("result", "output")):
        return False
    return first_of(part, "name", *ARGUMENTS) is not None


def action_of(arguments: Any, tool: Any) -> str:
    own = first_of(arguments, "action", "command", "type") if isinstance(arguments, Mapping) else None
    return str(own or tool or "")


def calls_of(message: Message) -> list[Call]:
    calls = []
    for holder in [message, *listed(message.get("tool_calls")), *parts_of(message)]:
        if not isinstance(holder, Mapping):
            continue
        call = first_of(holder, *CALLS) or holder
        if isinstance(call, Mapping) and is_call(call):
            call_id = first_of(call, *IDS) or first_of(holder, "id")
            batch = listed(arguments_of(first_of(call, *ARGUMENTS))) or [{}]
            calls += [Call(call_id, action_of(arguments, call.get("name"))) for arguments in batch]
    return calls


def is_result(message: Message) -> bool:
    """Whether it answers a tool's call."""
    if role_of(message) == "tool":
        return True
    return any(part.get("type") == "tool_result" or first_of(part, *RESULTS) for part in parts_of(message))


def is_signed(value: Any) -> bool:
    """Whether a reply holds a thought that its provider binds to the conversation as it was."""
    value = plain(value)
    if isinstance(value, list | tuple):
        return any(map(is_signed, value))
    if not isinstance(value, Mapping):
        return False
    if first_of(value, *SIGNATURES) or value.get("type") in SIGNED_TYPES:
        return True
    return any(is_signed(inner) for key, inner in value.items() if key not in ARGUMENTS)


def _is_a_stub(image: Any) -> bool:
    """Where an API demands an image, a pruned one is replaced by a word such as `[omitted]`, or by a single pixel."""
    if isinstance(image, Base64):
        return len(image.text) < SHORTEST_IMAGE
    if not isinstance(image, str):
        return False
    return len(image) < SHORTEST_IMAGE if image.startswith("data:") else bool(re.fullmatch(r"\[.*\]|<.*>|", image))


def _image_in(part: Message) -> Any:
    """None if the part is no image."""
    blob = first_of(part, "inline_data", "inlineData")
    if not (blob or part.get("image") is not None or re.search("image|screenshot", str(part.get("type")))):
        return None
    given = blob or first_of(part, "source", "image_url", "image", "url", "path")
    if isinstance(given, Mapping):
        given = first_of(given, "source") or given  # Bedrock nests it once more
        data = first_of(given, "data", "bytes")
        given = Base64(data) if isinstance(data, str) else data or given.get("url")
    return PLACEHOLDER if given is None or _is_a_stub(given) else given


def images_of(holder: Message, has_tags: bool, call: str | None = None) -> Iterator[tuple[Any, str | None]]:
    """Each image, with the id of the call that it answers. Without `has_tags`, `<image>` is only text."""
    call = first_of(holder, *IDS) or call
    for key in (*CONTENTS, "output", *RESULTS):
        for part in listed(holder.get(key)):
            if isinstance(part, str) and has_tags:
                yield from [(PLACEHOLDER, call)] * part.count("<image>")
            elif isinstance(part, Mapping):
                image = _image_in(part)
                yield from images_of(part, has_tags, call) if image is None else [(image, call)]


def user_message(text: str, others: Sequence[Message]) -> Message:
    """A new message of the user's, laid out as the others are."""
    if any(message.get("parts") for message in others):
        return {"role": "user", "parts": [{"text": text}]}
    parts = [part for message in others if role_of(message) == "user" for part in parts_of(message)]
    if not parts:
        return {"role": "user", "content": text}
    kind = parts[0].get("type")
    if kind is None:  # Bedrock
        return {"role": "user", "content": [{"text": text}]}
    return {"role": "user", "content": [{"type": "input_text" if kind.startswith("input_") else "text", "text": text}]}
