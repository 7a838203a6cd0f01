"""A study's spans: the pieces of a trial's text that belong to each, and their tokens."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lockin_kit.errors import LockinError
from lockin_measure.arrays import Array
from lockin_measure.chat import Chat, Message
from lockin_measure.model import PromptRun, Query, Span
from lockin_measure.params import Params
from lockin_measure.stimuli.prompts import Row, places_of, reply_of, task_of
from lockin_measure.tasks import ANSWER, IMAGE, NOTE, PLACE, QUESTION, SPANS, any_of

Piece = tuple[str, str]  # its span, and its text


@dataclass(frozen=True)
class TracedQuery(Query):
    pieces: tuple[Piece, ...] = ()  # its own text, in order


def traced(query: Query, pieces: tuple[Piece, ...]) -> TracedQuery:
    """It writes no reply, so a click is judged by the first token in which the true and the old one differ."""
    return replace(TracedQuery(**vars(query)), traced=True, longest_reply=0, pieces=pieces)


def span_names(span: Span) -> tuple[str, ...]:
    """In one order, since they are part of keys."""
    names = tuple(span) if isinstance(span, list | tuple) else (span,)
    if not names or not all(name in SPANS for name in names):
        raise LockinError(f"A span is one of {', '.join(SPANS)} in a study, or a list of them; not {span!r}.")
    return tuple(name for name in SPANS if name in names)


def _stretches(prompt_run: PromptRun, query: TracedQuery) -> dict[str, list[tuple[int, int]]]:
    """The characters of the prompt that each span's pieces take."""
    found: dict[str, list[tuple[int, int]]] = {NOTE: [], PLACE: [], QUESTION: []}
    end = 0
    for name, piece in (("system", query.system), *query.pieces):
        if text := prompt_run.as_in_prompt(piece):
            start = prompt_run.prompt.text.find(text, end)
            if start < 0:
                raise LockinError("This model's chat template rewrites the user's text, so its spans cannot be found.")
            end = start + len(text)
            found.setdefault(name, []).append((start, end))
    if of_the_note := sorted(found[NOTE] + found[PLACE]):
        found[NOTE] = [(of_the_note[0][0], of_the_note[-1][1])]
    return found


def name_spans(prompt_run: PromptRun, query: TracedQuery) -> None:
    """Give the run the study's names for its tokens. The place is part of the note.

    From the first span on, every token is in one, so that nothing can pass between them unseen. The question takes
    the separators and the template's words.
    """
    stretches, image = _stretches(prompt_run, query), prompt_run.image_tokens

    def overlapping(name: str) -> Array:
        tokens = [token for stretch in stretches[name] for token in prompt_run.tokens_over(stretch)]
        return np.unique(tokens).astype(int)

    note = overlapping(NOTE)
    asked = np.concatenate([image, note, overlapping(QUESTION)])
    question = np.setdiff1d(np.arange(asked.min(), asked.max() + 1), [*image, *note])
    answer = np.arange(asked.max() + 1, len(prompt_run.ids))
    prompt_run.spans |= {IMAGE: image, NOTE: note, PLACE: overlapping(PLACE), QUESTION: question, ANSWER: answer}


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


def pieces_of(params: Params, trial: Row) -> tuple[Piece, ...]:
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
