"""The JSON of labelling tools, as one record per box."""

import base64
from typing import Any

import numpy as np

NAME_FIELDS = ("target", "instruction", "text", "label", "name", "caption")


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
            "target": next(filter(None, names), None),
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
            radius = np.linalg.norm(points[1] - points[0])
            points = np.array([points[0] - radius, points[0] + radius])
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
