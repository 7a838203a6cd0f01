"""Where a piece of a prompt's text, or its images, lie among its tokens."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np
from numpy.typing import NDArray

from lockin_kit.errors import LockinError
from lockin_measure.model.prompts import Prompter

Tokens = NDArray[np.int64]  # their indices
Stretch = tuple[int, int]  # of characters


class NotInThePrompt(LockinError):
    """A span's text."""


def offsets_of(prompter: Prompter, prompt: str, ids: Sequence[int]) -> NDArray[np.int64]:
    """[tokens, 2]: each one's characters. Those that the processor adds, for an image, have none."""
    if not getattr(prompter.tokenizer, "is_fast", False):
        raise LockinError("This model's tokenizer does not say where its tokens stand, so spans cannot be found.")
    plain = prompter.tokenizer(prompt, add_special_tokens=False, return_offsets_mapping=True)
    offsets = np.zeros((len(ids), 2), np.int64)
    for at, there, size in SequenceMatcher(None, plain["input_ids"], list(ids), autojunk=False).get_matching_blocks():
        offsets[there : there + size] = np.reshape(plain["offset_mapping"][at : at + size], (size, 2))
    return offsets


def image_tokens(prompter: Prompter, ids: Sequence[int], image_token: int | None) -> Tokens:
    """With the markers on either side, which hold nothing but what they read of the image."""
    is_image = np.array([token == image_token for token in ids])
    is_reserved = is_image | np.isin(ids, list(prompter.marker_ids))
    run_of_token = np.cumsum(~is_reserved)  # reserved tokens that stand together have one number
    return np.flatnonzero(is_reserved & np.isin(run_of_token, run_of_token[is_image]))


def only_stretch(piece: str, prompt: str) -> Stretch:
    """Where `piece` stands as whole words, or else as a part of one. It must stand there once."""
    as_words = list(re.finditer(rf"(?<!\w){re.escape(piece)}(?!\w)", prompt))
    found = as_words or list(re.finditer(re.escape(piece), prompt))
    if not found:
        raise NotInThePrompt(f"The span {piece!r} is not in the prompt {prompt[-200:]!r}.")
    if len(found) > 1:
        raise LockinError(
            f"The span {piece!r} stands {len(found)} times in the prompt. Give more of its words, or the indices of "
            "its tokens, which `model.tokens` lists."
        )
    return found[0].span()
