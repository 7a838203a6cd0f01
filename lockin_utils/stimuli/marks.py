"""A dataset's marks: the file that lists each screenshot's controls, and how their numbers are drawn."""

import json
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from lockin_kit.errors import LockinError
from lockin_kit.marks import Mark, parse_marks
from lockin_utils.params import MarkParams
from lockin_utils.tasks import Box

MARKS = "marks.json"
GAP = 3  # pixels between a label and its badge


def marks_file(dataset: Path) -> Path:
    return (dataset if dataset.is_dir() else dataset.parent) / MARKS


def read_marks(dataset: Path) -> dict[str, list[Mark]]:
    """By the name of their screenshot, in the order of their numbers. Empty if the dataset has no such file."""
    path = marks_file(dataset)
    if not path.exists():
        return {}
    try:
        screens = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise LockinError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(screens, dict):
        raise LockinError(f"{path} must hold an object, from each screenshot's name to the list of its marks.")
    parsed = {name.replace("\\", "/"): parse_marks(marks, f"{name} in {path}") for name, marks in screens.items()}
    return {name: sorted(marks, key=lambda mark: mark.number) for name, marks in parsed.items()}


def _area(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def mark_on(box: Box, marks: Sequence[Mark]) -> Mark | None:
    """The one whose box overlaps this one best, if by more than half of their union."""

    def overlap(mark: Mark) -> float:
        own = mark.box
        shared = _area((max(own[0], box[0]), max(own[1], box[1]), min(own[2], box[2]), min(own[3], box[3])))
        return shared / (_area(own) + _area(box) - shared)

    best = max(marks, key=overlap, default=None)
    return best if best and overlap(best) > 0.5 else None


def _corner(mark: Mark, at: str, width: float, height: float) -> tuple[float, float]:
    """The top left corner of its badge."""
    left, top, right, bottom = mark.text_box or mark.box
    middle = (top + bottom - height) / 2
    places = {"right": (right + GAP, middle), "left": (left - GAP - width, middle), "corner": mark.box[:2]}
    return places[at]


def draw_marks(screenshot: Image.Image, marks: Sequence[Mark], style: MarkParams) -> Image.Image:
    """Black numbers on badges, which are kept inside the image."""
    image = screenshot.convert("RGB")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(style.size)
    for mark in marks:
        width, height = round(font.getlength(str(mark.number)) + style.size / 2), style.size + 2
        x, y = _corner(mark, style.at, width, height)
        x, y = round(min(max(x, 0), image.width - width)), round(min(max(y, 0), image.height - height))
        draw.rectangle((x, y, x + width - 1, y + height - 1), style.colour)
        draw.text((x + width // 2, y + height // 2), str(mark.number), "black", font, "mm", stroke_width=0.4)
    return image
