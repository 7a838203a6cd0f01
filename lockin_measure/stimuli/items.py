"""A study's items under its `scenes/`, drawn or copied from a dataset, so that it stands alone.

`scenes/request.json` says what `scenes/items.csv` was gathered for.
"""

import json
import math
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import copy_atomic, digest, file_digest, is_inside, write_atomic
from lockin_kit.ownership import write_results
from lockin_measure.params import Params
from lockin_measure.stimuli.annotations import CORNERS, EARLIER, OLD
from lockin_measure.stimuli.cohorts import COHORTS, SPARE, Scenes, by_scene, deal, item_table, with_folds
from lockin_measure.stimuli.datasets import Dataset, Picture, digest_of_pictures, read_dataset
from lockin_measure.stimuli.images import check_screenshot, png_bytes
from lockin_measure.stimuli.marks import marks_file
from lockin_measure.stimuli.scenes import draw_scene
from lockin_measure.storage.publishing import copy_files, files_in
from lockin_measure.storage.tables import Tables, from_csv, to_csv

TARGETS_PER_DRAWING = 4
DIAGONAL = 3  # the move that is true of both two-way tasks
Spec = dict[str, Any]  # all that a study's items depend on. It is stored as scenes/request.json
ASKED = ("task", "cohorts", "scenes", "unit", "guard_scenes", "marks")
CONTENT = ("content", "pictures", "controls")  # digests of a dataset's file, its images and its marks
NAMES = 2  # a spec's `dataset` begins with so many names, of its file and its images' folder; they decide nothing


def _draw(params: Params, folder: Path) -> Scenes:
    """Write the scenes as an ordinary dataset and read it back. A PNG that exists is never drawn over."""
    level, seed, task = params.scenes.level, params.scenes.seed, params.task_record
    if task.grid not in ([1, 2], [2, 1], [2, 2]):
        raise LockinError("task: drawn scenes have a control in each quadrant. For other answers, give a `dataset`.")
    rows = []
    counts = [math.ceil(size / TARGETS_PER_DRAWING) for size in (params.cohorts.behavior, params.cohorts.geometry)]
    for number, (cohort, count) in enumerate(zip(COHORTS, [*counts, params.analysis.spare_scenes], strict=True)):
        for index in range(count):
            name = f"{cohort[0]}{index:03d}"
            move = index % 3 + 1 if task.axis is None else DIAGONAL  # four options need every kind of move
            scene = draw_scene(level, [seed, number, index], move)
            files = {"image": f"{level}-{seed}/{name}.png"}
            if cohort != SPARE or task.axis is None:  # else the old place is the opposite one, and never shown
                files["earlier"] = f"{level}-{seed}/{name}-earlier{move}.png"
            for file, data in zip(files.values(), (scene.current, scene.earlier), strict=False):
                if not (folder / file).exists():
                    write_atomic(folder / file, data)
            for target, (now, before) in scene.controls.items():
                boxes = dict(zip(CORNERS + EARLIER, now + before if "earlier" in files else now, strict=False))
                rows.append({"scene": name, "target": target, **files, **boxes})
    write_results(folder.parent, {"scenes/annotations.csv": to_csv(pd.DataFrame(rows))})
    dataset = read_dataset(folder / "annotations.csv", task, unit="pixels")
    for record, reason in dataset.skipped.items():
        raise LockinError(f"{folder}, record {record}: {reason}. Restore the file, or delete it to have it drawn anew.")
    return by_scene(dataset.items)


def dataset_of(params: Params, ask: bool = True) -> Dataset:
    source = params.dataset
    assert source is not None
    images = Path(source.images) if source.images else None
    task, style = params.task_record, params.marks
    return read_dataset(Path(source.path), task, source.box, images, source.window, source.unit, ask, style)


def _import(params: Params, folder: Path) -> Scenes:
    dataset = dataset_of(params)
    skipped = pd.DataFrame(dataset.skipped.items(), columns=["record", "reason"])
    write_results(folder.parent, {"scenes/skipped.csv": to_csv(skipped)})
    scenes = deal(params, dataset.items)
    behavior, geometry = (sum(len(items) for name, items in scenes.items() if name[0] == first) for first in "bg")
    tell(
        f"Boxes are {dataset.convention}. {len(dataset.items)} usable items, {len(dataset.skipped)} records skipped "
        f"(scenes/skipped.csv); the study takes {behavior} for behavior and {geometry} for geometry."
    )
    return scenes


def copy_name(picture: Picture) -> str:
    """The path of a picture's copy, from the study's folder."""
    suffix = Path(str(picture.source)).suffix.lower() if picture.is_a_whole_file else ".png"
    drawn = [part.model_dump() for part in (picture.style, *picture.marks)] if picture.marks else []
    return f"scenes/images/{digest([picture.digest, picture.crop, *drawn])}{suffix}"


def _copy(picture: Picture, folder: Path) -> str:
    name = copy_name(picture)
    if (folder / name).exists():
        return name
    if picture.is_a_whole_file:
        copy_atomic(Path(str(picture.source)), folder / name)
    else:
        original = picture.source if isinstance(picture.source, Path) else None
        write_atomic(folder / name, png_bytes(picture.open()), original)
    return name


def copy_again(params: Params, names: set[str], folder: Path) -> None:
    """Those of a study's screenshots that its dataset still has, or that can be drawn."""
    if names and not params.dataset:
        _draw(params, folder / "scenes")
    elif names and params.dataset and Path(params.dataset.path).exists():
        for picture in dataset_of(params, ask=False).pictures:
            if copy_name(picture) in names:
                _copy(picture, folder)


def gather(params: Params, folder: Path) -> pd.DataFrame:
    """The table of items, with their screenshots in place under `folder`."""
    if params.dataset:
        return item_table(params, _import(params, folder / "scenes"), partial(_copy, folder=folder))

    def drawn_path(picture: Picture) -> str:
        return Path(str(picture.source)).relative_to(folder.resolve()).as_posix()

    return item_table(params, _draw(params, folder / "scenes"), drawn_path)


def spec_of(params: Params, look_at_source: bool = True) -> Spec:
    spec = params.model_dump(include={"task", "cohorts", "scenes"})
    if params.analysis.spare_scenes:
        spec["guard_scenes"] = params.analysis.spare_scenes
    if not (source := params.dataset):
        return spec
    path = Path(source.path)
    names = [path.name, Path(source.images or "").name]
    spec["dataset"] = [*names, source.box, source.window, params.seed, params.analysis.folds]
    spec |= {"unit": source.unit, "chosen": sorted(params.cohorts.model_fields_set)}
    if params.task_record.has_marks:
        spec["marks"] = params.marks.model_dump()
    if look_at_source and params.task_record.has_marks and marks_file(path).exists():
        spec["controls"] = file_digest(marks_file(path))
    if look_at_source and path.exists():
        files = sorted(file for file in path.glob("*") if file.suffix in (".json", ".parquet"))
        spec["content"] = file_digest(path) if path.is_file() else digest(list(map(file_digest, files)))
        if pictures := digest_of_pictures(path, Path(source.images) if source.images else None):
            spec["pictures"] = pictures
    return spec


def _damaged(path: Path) -> LockinError:
    return LockinError(f"{path} is damaged. Restore it, or delete it and run the params file again.")


def _stored_spec(folder: Path) -> Spec:
    path = folder / "scenes/request.json"
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError):
        raise _damaged(path) from None


def _images(items: pd.DataFrame) -> list[str]:
    return sorted(
        {name for column in items.filter(["image", "earlier", "unmarked"]) for name in items[column].dropna()}
    )


def _expected_count(stored: Spec, folder: Path) -> int | None:
    """For release 0.1, whose specs hold no digest of the table."""
    if "dataset" not in stored:
        return sum(math.ceil(size / TARGETS_PER_DRAWING) * TARGETS_PER_DRAWING for size in stored["cohorts"].values())
    tables = Tables(folder / "tables")
    return len(tables["cases"]) if "cases" in tables else None


def _read_table(folder: Path) -> pd.DataFrame:
    path, stored = folder / "scenes/items.csv", _stored_spec(folder)
    try:
        text = path.read_text(encoding="utf-8")
        items = from_csv(path)
    except ValueError:
        raise _damaged(path) from None
    if "table" in stored:
        is_whole = stored["table"] == digest(text.splitlines())
    else:
        is_whole = text.endswith("\n") and _expected_count(stored, folder) in (None, len(items))
    if not is_whole or not all(is_inside(folder / name, folder / "scenes") for name in _images(items)):
        raise _damaged(path)
    return items


def is_stored(folder: Path) -> bool:
    return all((folder / "scenes" / name).exists() for name in ("items.csv", "request.json"))


def is_same_dataset(folder: Path, spec: Spec) -> bool:
    """Whether the folder's items come from the dataset of `spec`, which its content decides and not its name.

    A spec has no content if its study was opened by its folder, and then the study's own copy stands.
    """
    stored = _stored_spec(folder)
    if ("dataset" in stored) != ("dataset" in spec):
        return False
    return "content" not in spec or all(stored[key] == spec.get(key) for key in CONTENT if key in stored)


def is_current(folder: Path, params: Params, spec: Spec) -> bool:
    """Whether the folder holds the items that `spec` asks for."""
    if not (is_stored(folder) and is_same_dataset(folder, spec)):
        return False
    stored = _stored_spec(folder)
    if any(stored.get(key) != spec.get(key) for key in ASKED):
        return False
    if params.dataset and stored["dataset"][NAMES:] != spec["dataset"][NAMES:]:
        return False
    if stored.get("chosen", spec.get("chosen")) != spec.get("chosen"):  # release 0.1 did not record it
        return False
    if params.dataset and "pictures" in spec and "pictures" not in stored:  # release 0.1 did not record them
        offered = set(map(copy_name, dataset_of(params, ask=False).pictures))
        return offered >= copies_in(folder)
    return True


def copies_in(folder: Path) -> set[str]:
    """The screenshots that the folder's items have from their dataset."""
    names = _images(_read_table(folder)) if is_stored(folder) else []
    return {name for name in names if name.startswith("scenes/images/")}


def require_dataset_elsewhere(params: Params, folder: Path) -> None:
    paths = [params.dataset.path, params.dataset.images] if params.dataset else []
    for path in filter(None, paths):
        if any(is_inside(Path(path), folder / part) for part in ("scenes", "tables", "figures", "variants")):
            raise LockinError(f"dataset: {path} lies where this study writes its own files. Choose another --out.")


def _store(params: Params, folder: Path) -> None:
    spec, old_copies = spec_of(params), copies_in(folder)
    text = to_csv(gather(params, folder), float_format="%g")
    spec["table"] = digest(text.splitlines())
    write_results(folder, {"scenes/items.csv": text, "scenes/request.json": json.dumps(spec, sort_keys=True)})
    for name in old_copies - copies_in(folder):
        (folder / name).unlink(missing_ok=True)


def restore_screenshots(params: Params, folder: Path) -> None:
    """A study may be handed on without the screenshots that are drawn, or are copies of its dataset's."""
    if is_stored(folder):
        copy_again(params, {name for name in _images(_read_table(folder)) if not (folder / name).exists()}, folder)


def _require_the_same_dataset(params: Params, folder: Path, spec: Spec) -> None:
    """A study that was opened by its folder has not looked at its dataset, which must now be read again."""
    has_not_looked = params.dataset and "content" not in spec
    if has_not_looked and is_stored(folder) and not is_same_dataset(folder, spec_of(params)):
        raise LockinError(
            "This needs the study's dataset again, and that has changed since the study was made. To study it as it "
            "is now, open the params file, or pass `refresh=True`."
        )


def load_items(params: Params, folder: Path, spec: Spec) -> pd.DataFrame:
    """The folder's items, gathered anew if they are not current or a screenshot is gone."""
    if is_still_asked_for := is_current(folder, params, spec):
        restore_screenshots(params, folder)
    if not (is_still_asked_for and all((folder / name).exists() for name in _images(_read_table(folder)))):
        _require_the_same_dataset(params, folder, spec)
        _store(params, folder)
    items = _read_table(folder)
    for name in _images(items):
        check_screenshot(folder / name)
    return with_folds(items.assign(task=params.task_record.name), params.analysis.folds)


def screens_digest(items: pd.DataFrame, folder: Path) -> str:
    """Changes with anything that the model is shown or scored against."""
    pictures = {name: digest((folder / name).read_bytes()) for name in items.image.unique()}
    columns = ["item", "turn", "target", "place", "outdated_place", "image"]
    if "places" in items:
        columns.append("places")
    if OLD[0] in items:  # a click is scored against the boxes themselves
        columns += [*CORNERS, *OLD]
    return digest(items.assign(image=items.image.map(pictures))[columns].to_numpy().tolist())


def copy_scenes(source: Path, folder: Path) -> None:
    """Give `folder` the screenshots of the study in `source`."""
    copy_files(source, folder, files_in(source, ["scenes"]))
