"""What the four numbers of a box mean. That is decided once per file, never per record."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lockin_kit.boxes import Box, Size, size_of
from lockin_kit.errors import LockinError
from lockin_measure.params import check_unit
from lockin_measure.stimuli.annotations import Raw

SLACK = 2  # public sets overrun their images by a pixel
GRIDS = {"fractions": "1", "percent": "100"}
# A unit that is often taken for pixels, and how unlikely the boxes must be as pixels before we stop to ask.
# Real controls do keep away from the far edges, so a small device scale takes more evidence.
SUSPECTS = {"percent": 0.2, "1000": 0.2, "3x": 1e-3, "2x": 1e-3, "1.5x": 1e-6, "1.25x": 1e-8}
NEAR_THE_GRID = range(900, 1101)  # on an image with such sides, a grid of 1000 looks just like pixels
FEWEST_OUTSIDE = 4  # boxes off their images. Fewer are slips, and say nothing of the unit
LAYOUTS = {"xyxy": "x1, y1, x2, y2", "xywh": "x, y, width, height"}
OVERHANG = 0.1  # of the image's side: a box that overhangs by no more is clipped
Sample = Sequence[tuple[list[float], Size]]  # each box's numbers, and its image's size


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
    width, height = size
    return width / int(across), height / int(down or across)


def in_pixels(box: Box, unit: str, size: Size) -> Box:
    across, down = pixels_per(unit, size)
    left, top, right, bottom = box
    return left * across, top * down, right * across, bottom * down


def is_outside(box: Box, size: Size) -> bool:
    left, top, right, bottom = box
    width, height = size
    return min(box) < -SLACK or max(left, right) > width + SLACK or max(top, bottom) > height + SLACK


@dataclass(frozen=True)
class Doubt:
    """A reason to think that boxes are not in pixels."""

    reason: str
    unit: str | None  # one that would fit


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
        return Doubt(f"{outside} of {len(boxes)} boxes lie outside their images", grid)
    suspects = [unit for unit, least in SUSPECTS.items() if _chance_as_pixels(boxes, unit) < least]
    is_near = all(side in NEAR_THE_GRID and size != (1000, 1000) for _, size in boxes for side in size)
    if boxes and is_near and max(max(box) for box, _ in boxes) <= 1000:
        suspects.append("1000")
    if not suspects:
        return None
    _, _, right, bottom = map(max, zip(*(box for box, _ in boxes), strict=True))
    width, height = max(size for _, size in boxes)
    reason = f"on images of up to {width}x{height}, no box reaches past x = {right:g} or y = {bottom:g}"
    return Doubt(reason, suspects[0])


@dataclass(frozen=True)
class Convention:
    layout: str
    unit: str
    ground: str

    def __str__(self) -> str:
        return f"{LAYOUTS[self.layout]} {in_words(self.unit)} (from {self.ground})"


def _number(value: Any) -> float:
    try:
        number = float(value)
    except (ValueError, TypeError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"the coordinate {str(value).strip()[:40]!r} is not a number")
    return number


def numbers(raw: Raw) -> list[float]:
    values = raw.get("bbox")
    if isinstance(values, str) and re.fullmatch(r"\[[-\d.,\s]*\]", values.strip()):
        values = json.loads(values)
    if not isinstance(values, list):
        raise ValueError("it has no box")
    polygon = raw.get("box_type") == "polygon" and len(values) >= 4 and len(values) % 2 == 0
    if len(values) != 4 and not polygon:
        raise ValueError(f"its box has {len(values)} numbers, not 4")
    return list(map(_number, values))


def _corners(values: Sequence[float], layout: str) -> Box:
    """In the order given: a box that was dragged leftward or upward ends before it starts."""
    x, y, third, fourth = values
    return (x, y, x + third, y + fourth) if layout == "xywh" else (x, y, third, fourth)


def _around(points: Sequence[float]) -> Box:
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def to_box(raw: Raw, convention: Convention, size: Size) -> Box:
    """Pixel corners inside the image. Raises ValueError with the reason if there are none."""
    values = numbers(raw)
    points = values if raw.get("box_type") == "polygon" else _corners(values, convention.layout)
    x1, y1, x2, y2 = in_pixels(_around(points), convention.unit, size)
    if x1 == x2 or y1 == y2:
        raise ValueError("its box is empty")
    width, height = size
    overhang = max(-x1 / width, -y1 / height, x2 / width - 1, y2 / height - 1)
    if overhang > OVERHANG or x2 <= 0 or y2 <= 0 or x1 >= width or y1 >= height:
        raise ValueError(f"its box reaches outside the {width}x{height} image")
    return max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)


def _share_of_misfits(sample: Sample, layout: str, unit: str) -> float:
    count = 0
    for values, size in sample:
        box = in_pixels(_corners(values, layout), unit, size)
        is_inside_out = min(size_of(box)) < 0
        if is_inside_out or is_outside(box, size):
            count += 1
    return count / max(len(sample), 1)


def _layout(records: Sequence[Raw], sample: Sample, unit: str) -> tuple[str, str]:
    """The layout and the ground for it."""
    if named := {raw["_layout"] for raw in records if "_layout" in raw}:
        if len({layout for layout, _ in named}) > 1:
            raise LockinError("Some records have x1, y1, x2, y2 and others x, y, w, h. Use one of the two throughout.")
        return min(named)
    fields = set().union(*records)
    public_sets = [
        ("box_type" in fields, "xywh", "OSWorld-G"),
        (
            unit == "fractions" and bool(fields & {"file_name", "image_size"}),
            "xyxy",
            "MMBench-GUI or ScreenSpot parquet",
        ),
        ("img_size" in fields, "xyxy", "ScreenSpot-Pro"),
        ("img_filename" in fields and bool(fields & {"data_type", "data_source"}), "xywh", "ScreenSpot"),
    ]
    usual, name = next(((layout, name) for matches, layout, name in public_sets if matches), (None, ""))
    misfits = {layout: _share_of_misfits(sample, layout, unit) for layout in LAYOUTS}
    best, worst = sorted(misfits, key=misfits.__getitem__)
    # True x, y, w, h boxes seldom pass as corners, so many that all do point to a converted file.
    converted = usual == "xywh" and len(sample) >= 8 and misfits["xyxy"] == 0
    if usual and not converted and misfits[usual] < misfits[best] + 0.25:
        return usual, f"the {name} layout"
    if not usual and misfits[best] <= 0.1 and misfits[worst] >= 0.25:
        return best, f"the boxes, of which {misfits[worst]:.0%} are impossible as {worst}"
    suffix = "01" if unit == "fractions" else ""
    raise LockinError(
        f"The box convention is ambiguous: {1 - misfits['xyxy']:.0%} of the boxes fit as x1, y1, x2, y2 and "
        f"{1 - misfits['xywh']:.0%} as x, y, width, height{f', in the {name} layout' if usual else ''}. Say which: "
        f"--box xyxy{suffix} or --box xywh{suffix} (dataset.box in a params file). If they are not "
        f"{in_words(unit)}, say that too, with --unit (dataset.unit)."
    )


def _question_pixels(sample: Sample, layout: str) -> None:
    doubt = doubt_about_pixels([(_around(_corners(values, layout)), size) for values, size in sample])
    if doubt is None:
        return
    other = f"--unit {doubt.unit} if they are {in_words(doubt.unit)}" if doubt.unit else "the screen's size"
    raise LockinError(
        f"The boxes may not be in the images' pixels: {doubt.reason}. State the unit (dataset.unit in a params "
        f"file): --unit pixels, {other}, or another such as 2x or 1280x720."
    )


def _stated_unit(records: Sequence[Raw]) -> str | None:
    """The unit in the records' own `unit` field, if they agree on one that is a unit of boxes."""
    stated = {str(raw.get("unit")) for raw in records if "_problem" not in raw}
    try:
        return check_unit(stated.pop()) if len(stated) == 1 else None
    except ValueError:
        return None


def decide(
    records: Sequence[Raw], sizes: Sequence[Size | None], box: str | None, unit: str | None, ask: bool = True
) -> Convention:
    """The file's convention, given the user's word on `box` and `unit`. Asks where the file leaves doubt."""
    sample = []
    for raw, size in zip(records, sizes, strict=True):
        try:
            if size and raw.get("box_type", "bbox") == "bbox":
                sample.append((numbers(raw), size))
        except ValueError:
            continue  # reported later, as that record's reason
    if box and box.endswith("01"):
        if unit not in (None, "fractions"):
            raise LockinError(f"The box format {box} means fractions, and the unit says {unit}. Use {box[:4]}.")
        box, unit = box[:4], "fractions"
    unit = unit or _stated_unit(records)
    tiny = sum(0 < max(values) < 2 for values, _ in sample)  # no control lies within 2 px of the corner
    assumed = unit or ("fractions" if tiny > len(sample) / 2 else "pixels")
    layout, ground = (box, "your word") if box else _layout(records, sample, assumed)
    if ask and unit is None and assumed == "pixels":
        _question_pixels(sample, layout)
    return Convention(layout, assumed, ground)
