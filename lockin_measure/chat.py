"""A conversation, as data."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Shot(NamedTuple):
    """A screenshot in a message. An old one has a path, from the study's folder."""

    path: str = ""


class Message(NamedTuple):
    role: str
    parts: tuple[str | Shot, ...]


Chat = tuple[Message, ...]
CURRENT = Shot()
PLAIN_PREFIX: Chat = (Message("user", (CURRENT,)),)


def shots(chat: Chat) -> list[Shot]:
    return [part for message in chat for part in message.parts if isinstance(part, Shot)]


def prefix_of(chat: Chat) -> Chat:
    """The conversation up to its last screenshot. Empty if it has none."""
    for turn, message in reversed(list(enumerate(chat))):
        if ends := [index + 1 for index, part in enumerate(message.parts) if isinstance(part, Shot)]:
            return (*chat[:turn], Message(message.role, message.parts[: ends[-1]]))
    return ()


def continued(prefix: Chat, text: str) -> Chat:
    if not prefix:
        return (Message("user", (text,)),)
    return (*prefix[:-1], Message(prefix[-1].role, (*prefix[-1].parts, text)))


def transcript(chat: Chat) -> str:
    """For reading."""
    texts = ["".join(part if isinstance(part, str) else "<image>" for part in message.parts) for message in chat]
    return "\n".join(f"{message.role}: {text}" for message, text in zip(chat, texts, strict=True))


def as_messages(chat: Chat, image_part: Callable[[Shot], Any] = lambda _: {"type": "image"}) -> list[dict[str, Any]]:
    """In the layout that chat templates and endpoints take."""

    def content(part: str | Shot) -> Any:
        return image_part(part) if isinstance(part, Shot) else {"type": "text", "text": part}

    return [{"role": message.role, "content": list(map(content, message.parts))} for message in chat]
