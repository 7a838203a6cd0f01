"""Where the named spans of a prompt lie among its tokens."""

from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np
from numpy.typing import NDArray

from lockin_utils.errors import LockinError
from lockin_utils.model.prompting import Prompter, Query
from lockin_utils.tasks import ANSWER, IMAGE, NOTE, PLACE, QUESTION

Marks = tuple[tuple[str, str], ...]  # a prompt's own text in order, each piece with its span: note, place or question
Tokens = NDArray[np.int64]
Stretch = tuple[int, int]  # of characters


def _stretches(prompter: Prompter, query: Query, prompt: str, marks: Marks) -> dict[str, list[Stretch]]:
    found: dict[str, list[Stretch]] = {NOTE: [], PLACE: [], QUESTION: []}
    end = 0
    for name, piece in (("system", query.system), *marks):
        if text := prompter.escape(piece, query.commands):
            start = prompt.find(text, end)
            if start < 0:
                raise LockinError("This model's chat template rewrites the user's text, so its spans cannot be found.")
            end = start + len(text)
            found.setdefault(name, []).append((start, end))
    if of_the_note := sorted(found[NOTE] + found[PLACE]):
        found[NOTE] = [(of_the_note[0][0], of_the_note[-1][1])]
    return found


def _offsets(prompter: Prompter, prompt: str, ids: Sequence[int]) -> NDArray[np.int64]:
    """[tokens, 2]: each one's characters. Those that the processor adds, for an image, have none."""
    if not getattr(prompter.tokenizer, "is_fast", False):
        raise LockinError("This model's tokenizer does not say where its tokens stand, so spans cannot be found.")
    plain = prompter.tokenizer(prompt, add_special_tokens=False, return_offsets_mapping=True)
    offsets = np.zeros((len(ids), 2), np.int64)
    for at, there, size in SequenceMatcher(None, plain["input_ids"], list(ids), autojunk=False).get_matching_blocks():
        offsets[there : there + size] = np.reshape(plain["offset_mapping"][at : at + size], (size, 2))
    return offsets


def find_spans(
    prompter: Prompter, query: Query, marks: Marks, ids: Sequence[int], image_token: int | None, prompt_length: int
) -> dict[str, Tokens]:
    """`ids` are all that the model gets: the prompt's, then any of the answer. The place is part of the note."""
    prompt = prompter.render(query)
    starts, ends = _offsets(prompter, prompt, ids[:prompt_length]).T
    spans = {IMAGE: np.flatnonzero(np.equal(ids, image_token))}
    stretches = _stretches(prompter, query, prompt, marks)
    for name in (NOTE, PLACE, QUESTION):
        overlaps = [(starts < end) & (ends > start) for start, end in stretches[name]]
        spans[name] = np.setdiff1d(np.flatnonzero(np.any(overlaps, axis=0)), spans[IMAGE])
    spans[QUESTION] = np.setdiff1d(spans[QUESTION], spans[NOTE])
    last_asked = max(tokens.max(initial=-1) for tokens in spans.values())
    return spans | {ANSWER: np.arange(last_asked + 1, len(ids))}
