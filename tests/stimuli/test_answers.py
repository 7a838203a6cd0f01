"""The answers and options that a dataset gives, as people and programs spell them."""

import json

import pandas as pd
import pytest
from PIL import Image, ImageChops

from lockin_kit.marks import Mark
from lockin_measure.params import MarkParams
from lockin_measure.stimuli.datasets import read_dataset
from lockin_measure.stimuli.marks import draw_marks, is_covered
from lockin_utils import Task

TOP_LEFT = {"image": "a.png", "target": "Save", "x1": 10, "y1": 10, "x2": 60, "y2": 40}
COLOURS = Task(question="Which colour has {control}?")


@pytest.fixture
def read(tmp_path):
    """One record's (answer, outdated, options), or the reason that it is skipped."""
    Image.new("RGB", (400, 300), "grey").save(tmp_path / "a.png")

    def read_one(task, **fields):
        (tmp_path / "set.json").write_text(json.dumps([TOP_LEFT | fields]))
        dataset = read_dataset(tmp_path / "set.json", task, unit="pixels")
        return dataset.skipped.get(1) or next((i.place, i.outdated_place, "|".join(i.places)) for i in dataset.items)

    return read_one


@pytest.mark.parametrize(
    ("task", "answer", "outdated", "options", "expected"),
    [
        ("mark", 12.0, "9.0", "9..12", ("12", "9", "9|10|11|12")),
        ("mark", " 07", "+0", "0|7", ("7", "0", "0|7")),
        ("mark", "12,0", 1, [1.0, 12.0], ("12", "1", "1|12")),
        ("mark", 6, 2, "1|2|5..7", ("6", "2", "1|2|5|6|7")),
        ("mark", 6, 1, [1, "5 .. 6"], ("6", "1", "1|5|6")),
        (COLOURS, "RED ", "dark  blue", "Red|Dark blue", ("Red", "Dark blue", "Red|Dark blue")),
        (COLOURS, "Gru\u0308n", "rot", "Grün|rot", ("Grün", "rot", "Grün|rot")),
        (COLOURS, "a", "A", "A|a", ("a", "A", "A|a")),
        (COLOURS, "1.50", 2, "1.5|2|4..5", ("1.5", "2", "1.5|2|4|5")),
        (COLOURS, "1..5", "6..9", "1..5|6..9", ("1..5", "6..9", "1..5|6..9")),
        ("quadrant", "Top Left", "top right", None, ("top left", "top right", "")),
        ("quadrant", None, "bottom left", None, ("top left", "bottom left", "")),
    ],
)
def test_another_spelling_is_the_same_value(read, task, answer, outdated, options, expected):
    assert read(task, answer=answer, outdated=outdated, options=options) == expected


@pytest.mark.parametrize(
    ("task", "fields", "reason"),
    [
        ("mark", {"answer": 12, "outdated": 9, "options": 57}, "as in 0..57"),
        ("mark", {"answer": 1, "outdated": 2, "options": "1|2|5-9"}, "'5-9' is no mark"),
        ("mark", {"answer": 1, "outdated": 1.0, "options": "1|2"}, "must be two of"),
        ("vertical", {"answer": "bottom"}, "`answer` is bottom, but the place of its box is top"),
        ("vertical", {"outdated": "left"}, "'left', is none of top, bottom"),
        ("vertical", {"outdated": "top"}, "is its true one"),
        ("vertical", {"options": "red|blue"}, "not the places of the task's grid"),
    ],
)
def test_an_answer_that_cannot_be_used_is_named(read, task, fields, reason):
    assert reason in read(task, **fields)


def test_a_stated_answer_settles_a_box_on_the_dividing_line(read):
    assert read("vertical", y2=160, answer="top")[0] == "top"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_one_empty_cell_in_pandas_costs_one_record(read, tmp_path, suffix):
    rows = [TOP_LEFT | {"target": target, "options": "0..57", "outdated": 9} for target in ("Save", "Open", "Exit")]
    table = pd.DataFrame(rows).assign(answer=[12, None, 0])
    getattr(table, f"to_{suffix}")(tmp_path / f"set.{suffix}", index=False)
    dataset = read_dataset(tmp_path / f"set.{suffix}", "mark", unit="pixels")
    assert ([item.place for item in dataset.items], list(dataset.skipped)) == (["12", "0"], [2])


@pytest.mark.parametrize(("below", "covered"), [(0, True), (8, True), (14, True), (21, False), (60, False)])
def test_an_item_is_skipped_if_another_badge_hides_a_part_of_its_number(read, tmp_path, below, covered):
    style, screen = MarkParams(), Image.new("RGB", (400, 300), "grey")
    own, other = Mark(number=8, box=(10, 10, 60, 40)), Mark(number=9, box=(40, 10 + below, 60, 40 + below))
    alone, both = (draw_marks(screen, marks, style).convert("L") for marks in ([own], [own, other]))
    digit = alone.point(lambda shade: 255 * (shade < 64))
    assert bool(ImageChops.multiply(ImageChops.difference(alone, both), digit).getbbox()) == covered
    assert is_covered(own, [own, other], style, screen.size) == covered
    assert not is_covered(other, [own, other], style, screen.size)

    screen.rotate(90).save(tmp_path / "b.png")
    marks = {"a.png": [own.model_dump(), other.model_dump()], "b.png": [{"number": 9, "box": own.box}]}
    (tmp_path / "marks.json").write_text(json.dumps(marks))
    earlier = {f"earlier_{corner}": TOP_LEFT[corner] for corner in ("x1", "y1", "x2", "y2")}
    assert ("under another mark's badge" in read("mark", earlier="b.png", **earlier)) == covered
    assert read_dataset(tmp_path / "set.json", "mark", unit="pixels").pictures  # a stored study may still need them
