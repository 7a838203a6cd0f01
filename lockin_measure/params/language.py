"""Whether a study's own words are English, as the built-in ones are. `task.language` overrules this guess."""

import re
from functools import cache

# Frequent in English, and no words of its neighbours.
ENGLISH = frozenset(
    "the is are where which what of at this that it you your my and with for does has have been answer located "
    "find shows seen saw said earlier top bottom left right button control screen click".split()
)
FEWEST_WORDS, LEAST_SHARE = 4, 0.15


@cache
def is_english(templates: tuple[str, ...]) -> bool:
    """A few words in Latin letters could be anything, and count as English."""
    text = re.sub(r"\{\w+\}|<[^<>\s]+>", " ", " ".join(templates)).lower()
    letters = re.findall(r"[^\W\d_]", text)
    if sum(letter > "\u024f" for letter in letters) > len(letters) / 10:  # beyond the Latin alphabets
        return False
    words = re.findall(r"[^\W\d_]+", text)
    return len(words) < FEWEST_WORDS or sum(word in ENGLISH for word in words) >= LEAST_SHARE * len(words)
