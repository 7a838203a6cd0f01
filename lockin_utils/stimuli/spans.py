"""A trial's own text in order, with the span that each piece belongs to."""

import re
from collections.abc import Iterator, Sequence

from lockin_utils.chat import Chat, Message
from lockin_utils.params import Params
from lockin_utils.stimuli.prompts import Row, places_of, reply_of, task_of
from lockin_utils.tasks import NOTE, PLACE, QUESTION, any_of

Piece = tuple[str, str]  # its span, and its text


def _texts(message: Message) -> list[str]:
    return [part for part in message.parts if isinstance(part, str)]


def _around_places(note: str, places: str) -> Iterator[Piece]:
    """`places` is a pattern, whose first group is a place."""
    end = 0
    for found in re.finditer(places, note):
        yield from ((NOTE, note[end : found.start(1)]), (PLACE, found[1]))
        end = found.end(1)
    yield NOTE, note[end:]


def _clicks(trial: Row) -> list[str]:
    return [answer.text for answer in trial["answers"]] if isinstance(trial.get("answers"), tuple) else []


def _place_words(params: Params, trial: Row) -> str:
    phrases = [*map(task_of(params, trial).naming, places_of(params, trial)), *params.prompts.fillers]
    return f"({any_of(_clicks(trial) or phrases)})"


def _replies_to(params: Params, requests: Sequence[str], trial: Row) -> str:
    """In a history's lines, the replies of the steps that asked for the same."""
    asked = "|".join(re.escape(request.strip()) for request in requests if request)
    replies = _clicks(trial) or [reply_of(params, trial, option) for option in trial["options"]]
    return rf"(?m)^{re.escape(params.task_record.step)} \d+: (?:{asked}) ({'|'.join(map(re.escape, replies))})$"


def _earlier_turns(chat: Chat) -> Iterator[Piece]:
    for asked, answered in zip(chat[:-1:2], chat[1::2], strict=True):
        is_about_the_target = "\n".join(_texts(asked)) == "\n".join(_texts(chat[-1]))
        yield from ((NOTE, text) for text in _texts(asked))
        yield from ((PLACE if is_about_the_target else NOTE, text) for text in _texts(answered))


def marks_of(params: Params, trial: Row) -> tuple[Piece, ...]:
    """A note's place is the words that name one. A history's is the replies of its steps about the target."""
    note, chat = trial["note"], trial.get("chat")
    if not isinstance(chat, tuple) or not chat:
        return (*_around_places(note, _place_words(params, trial)), (QUESTION, trial["question"]))
    texts = _texts(chat[-1])
    if len(chat) > 1:
        return (*_earlier_turns(chat), *((QUESTION, text) for text in texts))

    before, after = (texts[0], texts[1:]) if isinstance(chat[-1].parts[0], str) else ("", texts)
    # Old screenshots part a history's lines, so the note may be several texts.
    request = "\n".join(after).removeprefix(note).strip()
    is_a_history = note.startswith(f"{params.task_record.step} 1: ")
    places = _replies_to(params, [before, request], trial) if is_a_history else _place_words(params, trial)
    pieces = [(span, line) for span, text in _around_places(note, places) for line in text.split("\n")]
    return ((QUESTION, before), *pieces, (QUESTION, request))
