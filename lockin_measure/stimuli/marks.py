"""A dataset's marks: the file that lists each screenshot's controls, and how their numbers are drawn."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from lockin_kit.boxes import Box, Rect, Size, area, intersection, overlap
from lockin_kit.errors import LockinError
from lockin_kit.marks import Mark, parse_marks
from lockin_measure.params import MarkParams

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


def mark_on(box: Box, marks: Sequence[Mark]) -> Mark | None:
    """The one whose box overlaps this one best, if by more than half of their union."""

    def intersection_over_union(mark: Mark) -> float:
        shared = area(intersection(mark.box, box))
        return shared / (area(mark.box) + area(box) - shared)

    best = max(marks, key=intersection_over_union, default=None)
    return best if best and intersection_over_union(best) > 0.5 else None


def _corner(mark: Mark, at: str, width: float, height: float) -> tuple[float, float]:
    """The top left corner of its badge."""
    left, top, right, bottom = mark.text_box or mark.box
    middle = (top + bottom - height) / 2
    places = {"right": (right + GAP, middle), "left": (left - GAP - width, middle), "corner": mark.box[:2]}
    return places[at]


_font = cache(ImageFont.load_default)


def _badge(mark: Mark, style: MarkParams, size: Size) -> Rect:
    """Its box, which is kept inside the image."""
    width, height = round(_font(style.size).getlength(str(mark.number)) + style.size / 2), style.size + 2
    x, y = _corner(mark, style.at, width, height)
    image_width, image_height = size
    left, top = round(min(max(x, 0), image_width - width)), round(min(max(y, 0), image_height - height))
    return Rect(left, top, left + width, top + height)


def _middle(badge: Rect) -> tuple[int, int]:
    return (badge.left + badge.right) // 2, (badge.top + badge.bottom) // 2


def is_covered(mark: Mark, marks: Sequence[Mark], style: MarkParams, size: Size) -> bool:
    """Whether a badge that is drawn after it hides a part of its digits. A part is enough to make an 8 a 3."""
    x, y = _middle(_badge(mark, style, size))
    left, top, right, bottom = _font(style.size).getbbox(str(mark.number), anchor="mm")
    digits = (x + left, y + top, x + right, y + bottom)
    return any(overlap(digits, _badge(later, style, size)) for later in marks[marks.index(mark) + 1 :])


def draw_marks(screenshot: Image.Image, marks: Sequence[Mark], style: MarkParams) -> Image.Image:
    """Black numbers on badges."""
    image = screenshot.convert("RGB")
    draw = ImageDraw.Draw(image)
    for mark in marks:
        badge = _badge(mark, style, image.size)
        draw.rectangle((badge.left, badge.top, badge.right - 1, badge.bottom - 1), style.colour)
        draw.text(_middle(badge), str(mark.number), "black", _font(style.size), "mm", stroke_width=0.4)
    return image
