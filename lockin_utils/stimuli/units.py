"""What the numbers of a box count, and whether a file that claims pixels looks as if it counted something else."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lockin_utils.tasks import Box

Size = tuple[int, int]
SLACK = 2  # public sets overrun their images by a pixel
GRIDS = {"fractions": "1", "percent": "100"}
# A unit that is often taken for pixels, and how unlikely the boxes must be as pixels before we stop to ask.
# Real controls do keep away from the far edges, so a small device scale takes more evidence.
SUSPECTS = {"percent": 1e-2, "1000": 1e-2, "3x": 1e-3, "2x": 1e-3, "1.5x": 1e-6, "1.25x": 1e-8}
WORTH_A_WORD = 0.2
FEWEST_OUTSIDE = 4


def in_words(unit: str) -> str:
    if unit.endswith("x"):
        return f"in CSS pixels at a device scale of {unit[:-1]}"
    named = {"pixels": "in pixels", "fractions": "as fractions of the image", "percent": "in percent of the image"}
    return named.get(unit, f"in pixels of a {unit} screen" if "x" in unit else f"on a grid from 0 to {unit}")


def pixels_per(unit: str, size: Size) -> tuple[float, float]:
    """The pixels of an image of `size` in one unit, across and down."""
    if unit == "pixels":
        return 1, 1
    across, times, down = GRIDS.get(unit, unit).partition("x")
    if times and not down:
        return float(across), float(across)
    return size[0] / int(across), size[1] / int(down or across)


def in_pixels(box: Box, unit: str, size: Size) -> Box:
    across, down = pixels_per(unit, size)
    return box[0] * across, box[1] * down, box[2] * across, box[3] * down


def is_outside(box: Box, size: Size) -> bool:
    return min(box) < -SLACK or max(box[::2]) > size[0] + SLACK or max(box[1::2]) > size[1] + SLACK


@dataclass(frozen=True)
class Doubt:
    """A reason to think that boxes are not in pixels."""

    reason: str
    unit: str | None  # one that would fit
    is_grave: bool


def _chance_as_pixels(boxes: Sequence[tuple[Box, Size]], unit: str) -> float:
    """How likely boxes in pixels, spread evenly, are to lie where `unit` confines them. 1 if the unit does not fit."""
    log_chance, reach = 0.0, 0.0
    strays = sum(is_outside(in_pixels(box, unit, size), size) for box, size in boxes)
    if strays > len(boxes) / 20:
        return 1
    for box, size in boxes:
        scaled = in_pixels(box, unit, size)
        factors = pixels_per(unit, size)
        log_chance -= sum(math.log(max(factor, 1)) for factor in factors)
        stretched = factors.index(max(factors))
        reach = max(reach, scaled[2 + stretched] / size[stretched])
    return math.exp(log_chance) if reach > 0.5 else 1  # boxes that huddle in a corner fit any unit


def doubt_about_pixels(boxes: Sequence[tuple[Box, Size]]) -> Doubt | None:
    """`boxes` are corners, each with its image's size."""
    boxes = list(dict.fromkeys(boxes))
    outside = sum(x1 >= width or y1 >= height for (x1, y1, _, _), (width, height) in boxes)
    if outside >= max(FEWEST_OUTSIDE, len(boxes) / 10):
        grid = "1000" if max(max(box) for box, _ in boxes) <= 1000 + SLACK else None
        return Doubt(f"{outside} of {len(boxes)} boxes lie outside their images", grid, True)
    chances = {unit: _chance_as_pixels(boxes, unit) for unit in SUSPECTS}
    grave = [unit for unit, chance in chances.items() if chance < SUSPECTS[unit]]
    slight = [unit for unit in ("percent", "1000") if chances[unit] < WORTH_A_WORD]
    if not (grave or slight):
        return None
    right, bottom = (max(box[corner] for box, _ in boxes) for corner in (2, 3))
    width, height = max(size for _, size in boxes)
    reason = f"on images of up to {width}x{height}, no box reaches past x = {right:g} or y = {bottom:g}"
    return Doubt(reason, (grave or slight)[0], bool(grave))
