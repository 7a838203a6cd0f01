"""Where the named spans of a prompt lie among its tokens."""

from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np
import scipy.ndimage
from numpy.typing import NDArray

from lockin_kit.errors import LockinError
from lockin_utils.model.prompts import Prompt, Prompter, Query
from lockin_utils.tasks import ANSWER, IMAGE, NOTE, PLACE, QUESTION

Tokens = NDArray[np.int64]
Stretch = tuple[int, int]  # of characters


def _stretches(prompter: Prompter, query: Query, prompt: str) -> dict[str, list[Stretch]]:
    found: dict[str, list[Stretch]] = {NOTE: [], PLACE: [], QUESTION: []}
    end = 0
    for name, piece in (("system", query.system), *query.marks):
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


def _image_tokens(prompter: Prompter, ids: Sequence[int], image_token: int | None) -> NDArray[np.bool_]:
    """With the markers on either side, which hold nothing but what they read of the image."""
    is_image = np.array([token == image_token for token in ids])
    is_marker = np.isin(ids, list(prompter.marker_ids))
    return scipy.ndimage.binary_propagation(is_image, mask=is_image | is_marker)


def find_spans(
    prompter: Prompter, prompt: Prompt, opening: Sequence[int], image_token: int | None
) -> dict[str, Tokens]:
    """The indices of each span's tokens, which follow the ids `opening`. The place is part of the note.

    From the first span on, every token is in one, so that nothing can pass between them unseen. The question takes
    the separators and the template's words.
    """
    ids = [*opening, *prompt.ids]
    starts, ends = _offsets(prompter, prompt.text, ids).T
    stretches = _stretches(prompter, prompt.query, prompt.text)
    image = np.flatnonzero(_image_tokens(prompter, ids, image_token))

    def overlapping(name: str) -> Tokens:
        overlaps = [(starts < end) & (ends > start) for start, end in stretches[name]]
        return np.setdiff1d(np.flatnonzero(np.any(overlaps, axis=0)), image)

    note = overlapping(NOTE)
    asked = np.concatenate([image, note, overlapping(QUESTION)])
    question = np.setdiff1d(np.arange(asked.min(), asked.max() + 1), [*image, *note])
    answer = np.arange(asked.max() + 1, len(ids))
    return {IMAGE: image, NOTE: note, PLACE: overlapping(PLACE), QUESTION: question, ANSWER: answer}
