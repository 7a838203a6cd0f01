"""What the four numbers of a box mean. That is decided once per file, never per record."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

from lockin_utils.errors import LockinError
from lockin_utils.stimuli.annotations import Raw
from lockin_utils.tasks import Box

Size = tuple[int, int]
MEANINGS = {
    "xyxy": "x1, y1, x2, y2 in pixels",
    "xywh": "x, y, width, height in pixels",
    "xyxy01": "x1, y1, x2, y2 as fractions of the image",
    "xywh01": "x, y, width, height as fractions of the image",
}
SLACK = 2  # public sets overrun their images by a pixel


def _number(value: Any, decimal_comma: bool) -> float:
    text = str(value).strip()
    # No image is 100,000 px wide, so 123,456 is a decimal. Files with semicolons may group thousands with a point.
    if re.fullmatch(rf"[1-9]\d?[,{'.' * decimal_comma}]\d{{3}}", text):
        raise ValueError(f"the coordinate {text!r} could be thousands or a decimal; write it as a whole number")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"the coordinate {text!r} is not a number")
    return number


def numbers(raw: Raw, field: str = "bbox") -> list[float]:
    values = raw.get(field)
    if isinstance(values, str) and re.fullmatch(r"\[[-\d.,\s]*\]", values.strip()):
        values = json.loads(values)
    if not isinstance(values, list):
        raise ValueError("it has no box")
    polygon = raw.get("box_type") == "polygon" and len(values) >= 4 and len(values) % 2 == 0
    if len(values) != 4 and not polygon:
        raise ValueError(f"its box has {len(values)} numbers, not 4")
    return [_number(value, "_decimal_comma" in raw) for value in values]


def _corners(values: Sequence[float], convention: str, size: Size | None) -> Box:
    width, height = (size or (1, 1)) if convention.endswith("01") else (1, 1)
    a, b, c, d = values
    c, d = (a + c, b + d) if convention.startswith("xywh") else (c, d)
    return a * width, b * height, c * width, d * height


def _misfit(box: Box, size: Size | None) -> bool:
    (x1, y1, x2, y2), (width, height) = box, size or (math.inf, math.inf)
    return x2 < x1 or y2 < y1 or min(x1, y1) < -SLACK or x2 > width + SLACK or y2 > height + SLACK


def to_box(raw: Raw, convention: str, size: Size, field: str = "bbox") -> Box:
    """Pixel corners inside the image. Raises ValueError with the reason if there are none."""
    values = numbers(raw, field)
    if raw.get("box_type") == "polygon":
        values, convention = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])], "xyxy"
    x1, y1, x2, y2 = _corners(values, convention, size)
    if x2 <= x1 or y2 <= y1:
        raise ValueError("its box is empty")
    if _misfit((x1, y1, x2, y2), size):
        raise ValueError(f"its box reaches outside the {size[0]}x{size[1]} image")
    return max(x1, 0), max(y1, 0), min(x2, size[0]), min(y2, size[1])


def decide(records: Sequence[Raw], sizes: Sequence[Size | None]) -> tuple[str, str]:
    """The file's convention and the ground for it. Asks the user where the file leaves doubt."""
    boxes = []
    for raw, size in zip(records, sizes, strict=True):
        try:
            boxes += [(numbers(raw), size)] if raw.get("box_type", "bbox") == "bbox" else []
        except ValueError:
            continue  # reported later, as that record's reason
    fractions = sum(0 < max(values) < 2 for values, _ in boxes) > len(boxes) / 2  # no control lies within 2 px
    unit, fields = "01" if fractions else "", set().union(*records)
    if named := {raw["_named"] for raw in records if "_named" in raw}:
        if len(named) > 1:
            raise LockinError("Some records have x1, y1, x2, y2 and others x, y, w, h. Use one of the two throughout.")
        return named.pop() + unit, "the column names"
    misfits = {
        kind: sum(_misfit(_corners(values, kind + unit, size), size) for values, size in boxes) / max(len(boxes), 1)
        for kind in ("xyxy", "xywh")
    }
    layouts = [
        ("box_type" in fields, "xywh", "OSWorld-G"),
        (fractions and bool(fields & {"file_name", "image_size"}), "xyxy", "MMBench-GUI or ScreenSpot parquet"),
        ("img_size" in fields, "xyxy", "ScreenSpot-Pro"),
        ("img_filename" in fields and bool(fields & {"data_type", "data_source"}), "xywh", "ScreenSpot"),
    ]
    kind, layout = next(((kind, name) for matches, kind, name in layouts if matches), (None, ""))
    best, worst = sorted(misfits, key=misfits.__getitem__)
    # True x, y, w, h boxes seldom pass as corners, so many that all do point to a converted file.
    converted = kind == "xywh" and len(boxes) >= 8 and misfits["xyxy"] == 0
    if kind and not converted and misfits[kind] < misfits[best] + 0.25:
        return kind + unit, f"the {layout} layout"
    if not kind and misfits[best] <= 0.1 and misfits[worst] >= 0.25:
        return best + unit, f"the boxes, of which {misfits[worst]:.0%} are impossible as {worst}"
    raise LockinError(
        f"The box convention is ambiguous: {1 - misfits['xyxy']:.0%} of the boxes fit as x1, y1, x2, y2 and "
        f"{1 - misfits['xywh']:.0%} as x, y, width, height{f', in the {layout} layout' if kind else ''}. Say which: "
        f"--box xyxy{unit} or --box xywh{unit} (dataset.box in a params file)."
    )
