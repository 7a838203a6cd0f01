"""An agent's messages as its turns, each with the screenshot that it answered."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lockin_kit.errors import LockinError
from lockin_kit.layouts import (
    PLACEHOLDER,
    Call,
    Message,
    as_message,
    calls_of,
    images_of,
    is_result,
    role_of,
    written_role,
)
from lockin_kit.marks import Mark, Place, parse_marks
from lockin_kit.replies import THINKING, without_thoughts
from lockin_kit.texts import Text, texts_of, words_of
from lockin_kit.verbs import is_passive, shows_something_else

Images = list[tuple[Any, str | None]]  # each with the id of the call that it answers


@dataclass(frozen=True)
class Turn:
    """One reply of the agent."""

    texts: list[Text]
    screenshot: Any = None  # the one that it answered, if that is there
    marks: list[Mark] | None = None  # of that screenshot, if the agent answers with their numbers
    request: str = ""  # the user's last words before it
    indexes: tuple[int, ...] = ()  # of its messages. smolagents gives a reply's calls a second one
    screens_seen: int = 0  # how many screenshots came before it
    is_blind: bool = False  # it follows an action whose outcome the agent was not shown
    place: Place | None = None  # where it acted, if a log says so outright

    @property
    def reply(self) -> str:
        """Its words, and the arguments of its calls."""
        return "\n".join(text.text for text in self.texts if text.kind != "thought")

    @cached_property
    def gist(self) -> str:
        """The same in a logged response and in the next request, which may trim it and leave out its thinking."""
        return " ".join(THINKING.sub("", self.reply).split())

    @cached_property
    def action(self) -> str:
        """The same even if the next request keeps only the reply's action."""
        return " ".join(without_thoughts(self.reply).split()).removeprefix("Action: ")


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    turns: list[Turn] = field(default_factory=list)
    screens: list[Any] = field(default_factory=list)
    unanswered: Any = None  # the last screenshot, if the next reply will answer it
    marks: list[Mark] | None = None  # of the current screen

    @property
    def last(self) -> Any:
        return self.screens[-1] if self.screens else None


def _continues_a_reply(messages: Sequence[Message], index: int) -> bool:
    follows_words = index > 0 and written_role(messages[index - 1]) == "assistant"
    return follows_words and written_role(messages[index]) == "tool-call"


def _starts_of_replies(messages: Sequence[Message]) -> set[int]:
    own = [index for index, message in enumerate(messages) if role_of(message) == "assistant"]
    return {index for index in own if not _continues_a_reply(messages, index)}


def _images(messages: Sequence[Message], screenshots: Sequence[Any]) -> list[Images] | None:
    """Each message's, with `screenshots` in the placeholders. None if there are more or fewer of those."""
    images = [[] if role_of(own) in ("assistant", "") else list(images_of(own, bool(screenshots))) for own in messages]
    wanted = sum(image is PLACEHOLDER for own in images for image, _ in own)
    if screenshots and len(screenshots) != wanted:
        replies = len(_starts_of_replies(messages))
        if len(screenshots) == replies + 1:
            return None
        raise LockinError(
            f"{len(screenshots)} screenshots came with messages that have {wanted} image placeholders and {replies} "
            "replies. Give one for each placeholder; or one for each reply, and then the current one."
        )
    given = iter(screenshots)
    return [[(next(given, None) if image is PLACEHOLDER else image, call) for image, call in own] for own in images]


def _screens(images: Images, calls: Sequence[Call]) -> list[Any]:
    """Those that show the whole screen. `calls` are those that may have asked for them."""

    def is_a_screen(answered: str | None) -> bool:
        own = [call for call in calls if call.id == answered] or calls
        return not own or not all(shows_something_else(call.action) for call in own)

    return [image for image, answered in images if is_a_screen(answered)]


def _leaves_the_screen(reply: Message, calls: Sequence[Call]) -> bool:
    if reply.get("type") == "message" and not calls:  # in Responses, the call is the next item
        return True
    return bool(calls) and all(is_passive(call.action) for call in calls)


def _as_a_thought(turn: Turn) -> Turn:
    """In Responses, the words that come before a call are an item of their own. They only talk of that call."""
    return replace(turn, texts=[text._replace(kind="thought") for text in turn.texts])


def _read(messages: list[Message], images: Sequence[Images]) -> Conversation:
    starts = _starts_of_replies(messages)
    turns: list[Turn] = []
    screens: list[Any] = []
    calls: list[Call] = []  # of the latest replies in a row
    request, seen, has_asked = "", None, False
    for index, message in enumerate(messages):
        for seen in _screens(images[index], calls):
            screens += [] if seen is None else [seen]
        if index in starts:
            is_blind = seen is None and bool(screens) and not has_asked
            turn = Turn(texts_of(message), seen, None, request, (index,), len(screens), is_blind)
            own_calls = calls_of(message)
            if own_calls and index - 1 in starts and messages[index - 1].get("type") == "message":
                turns[-1] = _as_a_thought(turns[-1])
            calls = calls + own_calls if index - 1 in starts else own_calls
            seen = seen if _leaves_the_screen(message, own_calls) else None
            has_asked = False
            turns.append(turn)
        elif role_of(message) == "assistant":
            turns[-1] = replace(turns[-1], texts=turns[-1].texts + texts_of(message), indexes=(index - 1, index))
        elif role_of(message) == "user" and not is_result(message):
            request = words_of(message).replace("<image>", "").strip() or request
            has_asked = True
    return Conversation(messages, turns, screens, seen)


def conversation_of(messages: Sequence[Any], screenshots: Sequence[Any] = ()) -> Conversation:
    """`screenshots` fill the placeholders, or else they are one for each reply and then the current one."""
    if not isinstance(messages, list | tuple) or not isinstance(screenshots, list | tuple):
        raise LockinError("The messages must be a list, and so must their screenshots.")
    plain = [as_message(message, index) for index, message in enumerate(messages)]
    if (images := _images(plain, screenshots)) is not None:
        return _read(plain, images)
    pairs = zip(_read(plain, [[] for _ in plain]).turns, screenshots, strict=False)
    turns = [replace(turn, screenshot=own, screens_seen=seen) for seen, (turn, own) in enumerate(pairs, 1)]
    return Conversation(plain, turns, list(screenshots), screenshots[-1])


def with_marks(conversation: Conversation, marks: Any) -> Conversation:
    """`marks` has those of the screen that each reply answered, and then those of the current one."""
    if not isinstance(marks, list | tuple) or len(marks) != len(conversation.turns) + 1:
        raise LockinError(
            f"`marks` must be {len(conversation.turns) + 1} lists: the marks of the screen that each reply answered, "
            "and then those of the current one."
        )
    *earlier, current = (parse_marks(own, f"screen {number}") for number, own in enumerate(marks, 1))
    turns = [replace(turn, marks=own) for turn, own in zip(conversation.turns, earlier, strict=True)]
    return replace(conversation, turns=turns, marks=current)
