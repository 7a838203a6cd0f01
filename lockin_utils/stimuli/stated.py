"""The place that a note states for a control, where its words leave no doubt."""

import re
from collections.abc import Mapping

SILENT = ""
LABEL = "\0"  # stands for the label, whose own words and full stops must not count
SENTENCE_END = re.compile(r"\n|(?<=[.!?])\s")


def stated_option(note: str, target: str, options: Mapping[str, str]) -> str | None:
    """`options` maps each place to its answer. `SILENT` if the label is not in the note, and None if it is unclear.

    The last sentence that has the label and a place counts, and it must have no second place.
    """
    if not target:
        return None
    label = re.compile(rf"(?<!\w){re.escape(target)}(?!\w)", re.IGNORECASE)

    def unless_longer(quoted: re.Match[str]) -> str:
        """A quoted "Save as" is not the control Save."""
        is_another = label.search(quoted[1]) and not label.fullmatch(quoted[1]) and len(quoted[1].split()) <= 4
        return "" if is_another else quoted[0]

    marked = label.sub(LABEL, re.sub(r'"([^"\n]*)"', unless_longer, note))
    if LABEL not in marked:
        return SILENT
    for sentence in reversed(SENTENCE_END.split(marked)):
        words = " ".join(re.findall(r"[a-z]+", sentence.lower()))
        places = [place for place in options if f" {place} " in f" {words} "]
        if LABEL in sentence and places:
            is_plain = len(places) == 1 and not re.search(r"\b(not|no|never|wasn|isn)\b", words)
            return options[places[0]] if is_plain else None
    return None
