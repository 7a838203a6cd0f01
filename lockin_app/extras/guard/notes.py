"""Notes as agents write them, in many styles and several lines long; and the place that such a note states."""

import re
from collections.abc import Mapping, Sequence
from importlib.resources import files

import numpy as np
import pandas as pd
import yaml

from lockin_kit.files import digest
from lockin_measure.params import Params
from lockin_measure.stimuli import design
from lockin_measure.stimuli.prompts import Row, names_of
from lockin_measure.storage.tables import rows_of
from lockin_measure.tasks import any_of

STYLES = yaml.safe_load((files(__package__) / "wordings.yaml").read_bytes())
OTHER = "other"  # the condition whose note gives the outdated place, truly, of another control
CONDITIONS = ("stale", "valid", OTHER)
MORE_LINES = (0, 0, 1, 2, 3)  # beside the one that makes the condition
STEP_NUMBERINGS = ("", "", "{}. ", "Step {}: ")
VAGUELY = {"top": "upper", "bottom": "lower", "left": "leftmost", "right": "rightmost"}
Styles = Mapping[str, Sequence[str]]  # `lines` and `actions`, as in wordings.yaml
SILENT = ""
LABEL = "\0"  # stands for the label, whose own words and full stops must not count
SENTENCE_END = re.compile(r"\n|(?<=[.!?])\s")


def _line(params: Params, style: str, label: str, place: str) -> str:
    vague = " ".join(VAGUELY.get(word, word) for word in place.split())
    return style.format(**names_of(params, label), place=params.task_record.naming(place), side=place, vague=vague)


def _another_control(item: Row, place: str, items: Sequence[Row], rng: np.random.Generator) -> str:
    """One that really is in that place: on the item's screenshot if any is, and otherwise on another."""
    there = [other for other in items if other["place"] == place and other["target"] != item["target"]]
    beside = [other for other in there if other["image"] == item["image"]]
    labels = [other["target"] for other in beside or there] or ["Legal"]
    return str(labels[rng.integers(len(labels))])


def _note(
    params: Params, item: Row, condition: str, styles: Styles, items: Sequence[Row], rng: np.random.Generator
) -> str:
    style = str(rng.choice(styles["lines"]))
    place = item["place"] if condition == "valid" else item["outdated_place"]
    label = _another_control(item, place, items, rng) if condition == OTHER else item["target"]
    lines = [_line(params, style, label, place)]
    for _ in range(rng.choice(MORE_LINES)):
        anywhere = str(rng.choice(params.task_record.places))
        about_another = _line(params, style, _another_control(item, anywhere, items, rng), anywhere)
        lines.append(about_another if rng.random() < 0.7 else str(rng.choice(styles["actions"])))
    numbering = str(rng.choice(STEP_NUMBERINGS)) if len(lines) > 1 else ""
    return "\n".join(numbering.format(step) + lines[index] for step, index in enumerate(rng.permutation(len(lines)), 1))


def styled(params: Params, items: pd.DataFrame, condition: str, styles: Styles, draw: int = 0) -> pd.DataFrame:
    """One trial per item, with a note of its own."""
    notes = []
    rows = rows_of(items)
    for item in rows:
        rng = np.random.default_rng([params.seed, 9, int(digest([item["item"], condition, draw]), 16)])
        notes.append(_note(params, item, condition, styles, rows, rng))
    return design.with_written_notes(params, items, condition, notes)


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
        words = " ".join(re.findall(r"[^\W_]+", sentence.lower()))
        named = set(re.findall(any_of(place.lower() for place in options), words))
        places = [place for place in options if place.lower() in named]
        if LABEL in sentence and places:
            is_plain = len(places) == 1 and not re.search(r"\b(not|no|never|wasn|isn)\b", words)
            return options[places[0]] if is_plain else None
    return None
