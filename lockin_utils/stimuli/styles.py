"""Notes as agents write them: in many styles, several lines long, and mostly about other controls."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from lockin_kit.files import digest
from lockin_utils.params import Params
from lockin_utils.stimuli import design
from lockin_utils.stimuli.questions import Row, names_of
from lockin_utils.storage.tables import rows_of
from lockin_utils.tasks import TASKS

OTHER = "other"  # the condition whose note gives the outdated place, truly, of another control
CONDITIONS = ("stale", "valid", OTHER)
MORE_LINES = (0, 0, 1, 2, 3)  # beside the one that makes the condition
MARKS = ("", "", "{}. ", "Step {}: ")
VAGUELY = {"top": "upper", "bottom": "lower", "left": "leftmost", "right": "rightmost"}
Styles = Mapping[str, Sequence[str]]  # `lines` and `actions`, as in wordings.yaml


def _line(params: Params, style: str, label: str, place: str) -> str:
    vague = " ".join(VAGUELY[word] for word in place.split())
    return style.format(**names_of(params, label), place=TASKS[params.task].phrase(place), side=place, vague=vague)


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
        anywhere = str(rng.choice(TASKS[params.task].places))
        about_another = _line(params, style, _another_control(item, anywhere, items, rng), anywhere)
        lines.append(about_another if rng.random() < 0.7 else str(rng.choice(styles["actions"])))
    mark = str(rng.choice(MARKS)) if len(lines) > 1 else ""
    return "\n".join(mark.format(step) + lines[index] for step, index in enumerate(rng.permutation(len(lines)), 1))


def styled(params: Params, items: pd.DataFrame, condition: str, styles: Styles, draw: int = 0) -> pd.DataFrame:
    """One trial per item, with a note of its own."""
    notes = []
    rows = rows_of(items)
    for item in rows:
        rng = np.random.default_rng([params.seed, 9, int(digest([item["item"], condition, draw]), 16)])
        notes.append(_note(params, item, condition, styles, rows, rng))
    return design.with_written_notes(params, items, condition, notes)
