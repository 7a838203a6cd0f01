"""Annotation files as lists of records with common field names, whatever set or program they came from."""

import base64
import csv
import io
import json
import re
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from lockin_kit.errors import LockinError
from lockin_measure.stimuli.cells import as_written
from lockin_measure.stimuli.marks import MARKS
from lockin_measure.storage.tables import as_typed

NAME_FIELDS = ("target", "instruction", "text", "label", "name", "caption")
MAX_RECORDS = 100_000
MAX_TEXT_BYTES = 200_000_000
ALIASES = {
    "image": ("img_filename", "image_path", "file_name", "image"),
    "target": ("target", "instruction"),
    "bbox": ("bbox", "box_coordinates"),
    "size": ("img_size", "image_size"),
}
CORNERS = ("x1", "y1", "x2", "y2")
EARLIER = tuple(f"earlier_{corner}" for corner in CORNERS)
OLD = tuple(f"old_{corner}" for corner in CORNERS)  # where a click from memory lands on the current screen
EXTENTS = ("x", "y", "w", "h")
DELIMITERS = ",;\t|"
LINES_ABOVE_HEADER = 100
FORMATTED = re.compile(r"-?\d[\d.,]*|-?\d{1,2}[\s'’]\d{3}([.,]\d+)?")
Raw = dict[str, Any]  # the reader's own fields start with an underscore


def _coco(export: dict[str, Any]) -> list[Any]:
    images = {image["id"]: image for image in export["images"]}
    categories = {category["id"]: category["name"] for category in export.get("categories", [])}
    records = []
    for annotation in export["annotations"]:
        image = images.get(annotation.get("image_id"))
        if image is None:
            records.append({"_problem": "its image_id is not among the file's images"})
            continue
        fields = annotation | (annotation.get("attributes") or {})
        names = [fields.get(name) for name in NAME_FIELDS] + [categories.get(annotation.get("category_id"))]
        record = {
            "image": image["file_name"],
            "target": next(filter(as_written, names), None),
            "bbox": annotation.get("bbox"),
        }
        records.append(record | _size(image.get("width"), image.get("height"), ("xywh", "the COCO format")))
    return records


def _labelme(export: dict[str, Any]) -> list[Any]:
    embedded = base64.b64decode(export.get("imageData") or "")
    image = {"bytes": embedded, "path": export["imagePath"]} if embedded else export["imagePath"]
    records = []
    for shape in export["shapes"]:
        points = np.array(shape["points"], float)
        if shape.get("shape_type") == "circle":  # its centre, and a point on it
            middle, on_it = points[:2]
            radius = np.linalg.norm(on_it - middle)
            points = np.array([middle - radius, middle + radius])
        box = [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()]
        record = {"image": image, "target": shape.get("label"), "bbox": box}
        records.append(
            record | _size(export.get("imageWidth"), export.get("imageHeight"), ("xyxy", "labelme's format"))
        )
    return records


def _size(width: int | None, height: int | None, layout: tuple[str, str]) -> dict[str, Any]:
    """Both formats count pixels, of an image whose size they state."""
    stated = {"size": [width, height], "unit": "pixels"} if width and height else {}
    return stated | {"_layout": layout}


def records_of(export: dict[str, Any]) -> list[Any] | None:
    """None if it is neither COCO nor labelme. A malformed one raises LookupError, TypeError or ValueError."""
    if export.keys() >= {"images", "annotations"}:
        return _coco(export)
    if export.keys() >= {"shapes", "imagePath"}:
        return _labelme(export)
    return None


def _check_count(count: int, path: Path) -> None:
    if count > MAX_RECORDS:
        raise LockinError(f"{path} holds more than {MAX_RECORDS:,} records, which is the limit. Use a sample of it.")


def _field_name(written: object) -> str:
    """`Earlier X1` is `earlier_x1`."""
    return "_".join(str(written).lower().split())


def _header(lines: list[str]) -> tuple[int, str]:
    """The line that names most of our columns, and its delimiter. Above it may be a title, metadata or `sep=`."""
    known = {*CORNERS, *EXTENTS, *(alias for aliases in ALIASES.values() for alias in aliases)}

    def merit(candidate: tuple[int, str]) -> tuple[int, int]:
        number, delimiter = candidate
        cells = {_field_name(cell.strip().strip('"')) for cell in lines[number].split(delimiter)}
        return len(cells & known), len(cells)

    candidates = list(product(range(min(len(lines), LINES_ABOVE_HEADER)), DELIMITERS))
    return max(candidates, key=merit, default=(0, ","))


def _table(text: str, path: Path) -> list[Any]:
    lines = io.StringIO(text, newline="").readlines()
    start, delimiter = _header(lines)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [row for row in reader if any(cell.strip() for cell in row)]
    except csv.Error as error:
        if "field limit" in str(error):
            problem = "a cell is far too long for a label. Shorten it, or close the quotes that open it"
        else:
            problem = f'{error}. Put text that holds quotes in quotes, and double them ("")'
        raise LockinError(f"{path}, line {start + reader.line_num}: {problem}.") from None
    names = list(map(_field_name, rows[0])) if rows else []
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise LockinError(f"{path} has two columns named `{repeated[0]}`. Rename or remove one.")
    records = []
    for row in rows[1:]:
        record = dict(zip(names, map(as_typed, row), strict=False))
        record["_point_may_group"] = delimiter == ";"
        if "".join(row[len(names) :]).strip():
            record["_problem"] = f"the row has more cells than the header; put text that holds {delimiter!r} in quotes"
        records.append(record)
    return records


def _lines(text: str, path: Path) -> list[Any]:
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise LockinError(f"{path}, line {number}, is not valid JSON: {error.msg}.") from None
    return records


def _listed(content: Any, path: Path) -> list[Any]:
    try:
        records = records_of(content) if isinstance(content, dict) else content
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise LockinError(f"{path} looks like a COCO or labelme export, but is malformed: {error!r}.") from None
    if not isinstance(records, list):
        raise LockinError(f"{path} must hold a JSON list of records, or a COCO or labelme export.")
    return records


def _parquet(path: Path) -> list[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        _check_count(file.metadata.num_rows, path)
        return list(file.read().to_pylist())
    except pyarrow.ArrowException as error:
        raise LockinError(f"{path} is not a valid parquet file: {error}") from None


def _parse(path: Path) -> list[Any]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return _parquet(path)
    if suffix not in {".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson"}:
        raise LockinError(f"{path} is not a kind of file that can be read. Save it as .csv, .jsonl, .json or .parquet.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise LockinError(f"{path} is over the limit of {MAX_TEXT_BYTES // 10**6} MB. Use a sample of it.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        if suffix == ".json":
            return _listed(json.loads(text), path)
        return _lines(text, path) if suffix in {".jsonl", ".ndjson"} else _table(text, path)
    except RecursionError:
        raise LockinError(f"{path} is nested too deeply to be a file of records.") from None
    except UnicodeDecodeError:
        raise LockinError(f'{path} is not UTF-8 text. Save it again as UTF-8 (in Excel: "CSV UTF-8").') from None
    except json.JSONDecodeError as error:
        raise LockinError(f"{path} is not valid JSON: {error}. For one record a line, name it .jsonl.") from None


def _common(record: Any) -> Raw:
    if not isinstance(record, dict):
        return {"_problem": "it is not a record with named fields"}
    raw = {_field_name(name): value for name, value in record.items()}
    if isinstance(embedded := raw.get("image"), dict):
        raw |= {"_embedded": embedded.get("bytes"), "image": embedded.get("path") or "embedded"}
    for name, aliases in ALIASES.items():
        if given := [alias for alias in aliases if alias in raw]:
            raw[name] = raw[given[0]]
    for columns, layout in ((CORNERS, "xyxy"), (EXTENTS, "xywh")):
        if raw.keys() >= set(columns):
            return raw | {"bbox": [raw[column] for column in columns], "_layout": (layout, "the column names")}
    return raw


def _decimal_mark(cells: list[str], point_may_group: bool) -> str:
    """Of a file's coordinates. `1,080` is a thousand and eighty, unless others show the comma to be a decimal mark."""
    for mark in ",.":
        having = [cell for cell in cells if mark in cell]
        is_grouping = all(re.fullmatch(rf"-?[1-9]\d?[{mark}]\d{{3}}([.,]\d+)?", cell) for cell in having)
        if having and (not is_grouping or len(having) == len(cells)):
            return mark
    return "" if point_may_group else "."


def _with_plain_numbers(records: list[Raw]) -> None:
    """Rewrite coordinates that a spreadsheet has formatted."""
    boxes = [raw["bbox"] for raw in records if isinstance(raw.get("bbox"), list)]
    slots = [(box, index) for box in boxes for index in range(len(box))]
    slots += [(raw, corner) for raw in records for corner in EARLIER if corner in raw]  # type: ignore[misc]
    slots = [(own, key) for own, key in slots if isinstance(own[key], str) and FORMATTED.fullmatch(own[key].strip())]
    cells = [re.sub(r"[\s'’]", "", own[key]) for own, key in slots]
    mark = _decimal_mark(cells, any(raw.get("_point_may_group") for raw in records))
    for (own, key), cell in zip(slots, cells, strict=True):
        number = re.sub(r"[.,](?=\d{3}(\D|$))", lambda found: mark if found[0] == mark else "", cell)
        own[key] = number.replace(",", ".")


def read_records(path: Path, needs_boxes: bool = True) -> list[Raw]:
    """The records of one file, or of all JSON or parquet files in a folder."""
    if not path.exists():
        raise LockinError(f"{path} does not exist. In a params file, paths are relative to that file.")
    files = [path]
    if path.is_dir():
        files = sorted({*path.glob("[!.]*.json"), *path.glob("[!.]*.parquet")} - {path / MARKS})
    records: list[Any] = []
    for file in files:
        records += _parse(file)
        _check_count(len(records), path)
    if not records:
        raise LockinError(f"{path} holds no records.")
    common = [_common(record) for record in records]
    _with_plain_numbers(common)
    found = set().union(*common)
    needed = ["image", "target", "bbox"] if needs_boxes else ["image", "target"]
    if lacking := [name for name in needed if name not in found]:
        columns = "image, target, x1, y1, x2, y2" if needs_boxes else "image, target, answer, outdated"
        theirs = [repr(name) for name in sorted(found) if not name.startswith("_")]
        raise LockinError(
            f"{path} has no {' and no '.join(lacking).replace('bbox', 'box')}. Its header or its records must name "
            f"{columns}; they name {', '.join(theirs[:12])}."
        )
    return common
