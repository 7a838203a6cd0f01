"""How often a mark gets its control's new number from the pixels alone, when its box comes from a detector.

The detector is simulated: each edge of each box is off by up to some pixels, anew on each screen.
"""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from lockin_kit.marks import Mark, parse_marks
from lockin_measure.params import MarkParams
from lockin_measure.stimuli.marks import draw_marks, mark_on, read_marks
from lockin_utils import estimate, recheck_messages

ERRORS = (0, 2, 4)  # pixels
# How the numbers are drawn: beside the label as in our studies, on the detected box's corner, or not at all.
STYLES = {"beside the label": MarkParams(), "on the corner": MarkParams(at="corner", size=12), "not drawn": None}
OUTCOMES = ["right", "left", "wrong"]
ASKED = 4  # marks of a whole page


class Pair(NamedTuple):
    scene: str
    images: tuple[Path, Path]
    marks: tuple[list[Mark], list[Mark]]
    asked: list[Mark]  # of the first screen


def of_a_study(dataset: Path) -> Iterator[Pair]:
    """The items of a study of marks, each of whose controls has a new number. Nine marks are shown, as in the study."""
    marks = {name: own[:9] for name, own in read_marks(dataset).items()}
    for (earlier, image), items in pd.read_csv(dataset).groupby(["earlier", "image"], sort=False):
        boxes = items[["earlier_x1", "earlier_y1", "earlier_x2", "earlier_y2"]].itertuples(index=False)
        asked = [mark_on(tuple(box), marks[earlier]) for box in boxes]
        images = (dataset.parent / earlier, dataset.parent / image)
        yield Pair(items.scene.iloc[0], images, (marks[earlier], marks[image]), asked)


def of_whole_pages(truth: pd.DataFrame, folder: Path) -> Iterator[Pair]:
    """Every control is marked, icons and look-alikes too. Those asked for have a new number, or are gone."""
    for pair in truth[truth.move.isin(["scroll", "reorder"])].drop_duplicates("pair").itertuples():
        images = tuple(folder / f"{pair.pair}.{side}.png" for side in ("then", "now"))
        then, now = (parse_marks(json.loads(own.with_suffix(".json").read_text()), pair.pair) for own in images)
        numbers = {mark.id: mark.number for mark in now}
        outdated = [mark for mark in then if numbers.get(mark.id) != mark.number]
        if outdated:
            asked = random.Random(pair.pair).sample(outdated, min(ASKED, len(outdated)))
            yield Pair(pair.scene, images, (then, now), asked)


def _detected(mark: Mark, error: int, rng: random.Random) -> Mark:
    left, top, right, bottom = (side + rng.randint(-error, error) for side in mark.box)
    return mark.model_copy(update={"box": (left, top, max(right, left + 1), max(bottom, top + 1))})


def ours(screens, marks, numbers):
    """Each number after the recheck."""
    messages = [{"role": "assistant", "content": " ".join(f"Click [{number}]" for number in numbers)}]
    boxes = [[mark.model_dump(include={"number", "box"}) for mark in own] for own in marks]
    [reply] = recheck_messages(messages, "Click [{number}]", marks=boxes, screenshots=screens)
    return [int(word.strip("[]")) for word in reply["content"].split()[1::2]]


def plain_matching(screens, marks, numbers):
    """The simplest thing that might do: the mark whose box looks most like the old one, if it is at all alike."""

    def thumbnails(screen, own):
        crops = [np.asarray(screen.convert("L").crop(mark.box).resize((48, 12)), float).ravel() for mark in own]
        centred = [crop - crop.mean() for crop in crops]
        return np.array([crop / max(np.linalg.norm(crop), 1e-6) for crop in centred]).reshape(len(own), 48 * 12)

    by_number = {mark.number: mark for mark in marks[0]}
    likeness = thumbnails(screens[0], [by_number[own] for own in numbers]) @ thumbnails(screens[1], marks[1]).T
    pairs = zip(numbers, likeness, strict=True)
    return [marks[1][row.argmax()].number if row.max(initial=0) > 0.8 else old for old, row in pairs]


METHODS = {"recheck": ours, "plain matching": plain_matching}


def _rows(pair: Pair, style: str, error: int, rng: random.Random) -> Iterator[dict]:
    marks = [[_detected(mark, error, rng) for mark in own] for own in pair.marks]
    screens = [Image.open(path).convert("RGB") for path in pair.images]
    if STYLES[style]:
        screens = [draw_marks(screen, own, STYLES[style]) for screen, own in zip(screens, marks, strict=True)]
    truth = {mark.id: mark.number for mark in pair.marks[1]}
    for method, renumber in METHODS.items():
        numbers = renumber(screens, marks, [mark.number for mark in pair.asked])
        for mark, number in zip(pair.asked, numbers, strict=True):
            outcome = "left" if number == mark.number else "right" if number == truth.get(mark.id) else "wrong"
            item = f"{pair.images[0].name} {pair.images[1].name} {mark.number}"
            about = {"item": item, "scene": pair.scene, "label": mark.label, "gone": mark.id not in truth}
            yield about | {"method": method, "style": style, "error": error, "outcome": outcome}


def outcomes(pairs: list[Pair], errors=ERRORS) -> pd.DataFrame:
    """A number is `left` if it is not changed. That is all that can be asked for a control that is gone."""
    rng = random.Random(0)
    rows = [row for style in STYLES for error in errors for pair in pairs for row in _rows(pair, style, error, rng)]
    table = pd.DataFrame(rows)
    return table.assign(**{name: table.outcome == name for name in OUTCOMES})


def summary(table: pd.DataFrame) -> list[dict]:
    return estimate(table, OUTCOMES, ["method", "style", "error", "gone"]).to_dict("records")
