"""An agent's messages as its turns, each with the screenshot that it answered."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lockin_kit.errors import LockinError
from lockin_kit.layouts import PLACEHOLDER, Call, Message, as_message, calls_of, images_of, is_result, role_of, texts_of

NOT_THE_SCREEN = ("zoom", "crop", "view")  # actions whose result is an image of something else
PASSIVE = (*NOT_THE_SCREEN, "screenshot", "cursor_position")  # they leave the screen as it is
Images = list[tuple[Any, str | None]]  # each with the id of the call that it answers


@dataclass(frozen=True)
class Turn:
    """One reply of the agent."""

    index: int  # among the messages
    message: Message
    request: str  # the user's last words before it
    screenshot: Any  # the one that it answered, or None if that is no longer there
    marks: Any = None  # of that screenshot, if the agent answers with their numbers
    reply: str = field(init=False)  # its words, and the arguments of its calls

    def __post_init__(self) -> None:
        object.__setattr__(self, "reply", "\n".join(texts_of(self.message)))


@dataclass(frozen=True)
class Conversation:
    turns: list[Turn]
    last: Any  # the last screenshot of all, or None
    unanswered: Any  # that screenshot, if no reply follows it


def _is_reply(message: Message) -> bool:
    return role_of(message) == "assistant" and message.get("type") != "reasoning"


def _with_screenshots(messages: Sequence[Message], screenshots: Sequence[Any]) -> list[Images]:
    """Each message's images. Those given apart fill the placeholders, or else come one before each reply."""
    images = [[] if role_of(own) == "assistant" else list(images_of(own, bool(screenshots))) for own in messages]
    wanted = sum(image is PLACEHOLDER for own in images for image, _ in own)
    given = iter(screenshots)
    if len(screenshots) == wanted or not screenshots:
        return [[(next(given, None) if image is PLACEHOLDER else image, call) for image, call in own] for own in images]
    replies = sum(map(_is_reply, messages))
    if len(screenshots) != replies + 1:
        raise LockinError(
            f"{len(screenshots)} screenshots came with messages that have {wanted} image placeholders and {replies} "
            "replies. Give one for each placeholder; or one for each reply, and then the current one."
        )
    apart: list[Images] = [[(next(given), None)] if _is_reply(message) else [] for message in messages]
    return [*apart, [(next(given), None)]]


def _screens(images: Images, calls: Sequence[Call]) -> list[Any]:
    """Those that show the whole screen. `calls` are of the reply before them."""

    def is_a_screen(answered: str | None) -> bool:
        own = [call for call in calls if call.id == answered] or calls
        return not own or any(call.action not in NOT_THE_SCREEN for call in own)

    return [image for image, answered in images if is_a_screen(answered)]


def conversation_of(messages: Sequence[Any], screenshots: Sequence[Any] = ()) -> Conversation:
    if not isinstance(messages, list | tuple) or not isinstance(screenshots, list | tuple):
        raise LockinError("The messages must be a list, and so must their screenshots.")
    plain = [as_message(message, index) for index, message in enumerate(messages)]
    images = _with_screenshots(plain, screenshots)
    is_given_apart = len(images) > len(plain)
    turns: list[Turn] = []
    calls: list[Call] = []
    request, seen, last = "", None, None
    for index, message in enumerate(plain):
        for screen in _screens(images[index], [] if is_given_apart else calls):
            seen = last = screen
        if _is_reply(message):
            turns.append(Turn(index, message, request, seen))
            calls = calls_of(message)
            is_only_words = message.get("type") == "message"  # in Responses, the call is the next item
            if not (is_only_words or (calls and all(call.action in PASSIVE for call in calls))):
                seen = None  # the reply may have changed the screen
        elif role_of(message) == "user" and not is_result(message):
            request = " ".join(texts_of(message)).replace("<image>", "").strip() or request
    if is_given_apart:
        seen = last = images[-1][0][0]
    return Conversation(turns, last, seen)
