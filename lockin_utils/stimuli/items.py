"""A study's stored items: whether they are what its params ask for, and whether they are whole.

`scenes/request.json` says what `scenes/items.csv` was gathered for.
"""

import json
import math
import re
import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from lockin_kit.errors import LockinError
from lockin_kit.files import digest, file_digest, write_atomic
from lockin_utils.params import Params
from lockin_utils.stimuli.annotations import CORNERS, OLD
from lockin_utils.stimuli.datasets import digest_of_pictures
from lockin_utils.stimuli.dealing import with_folds
from lockin_utils.stimuli.gathering import TARGETS_PER_DRAWING, copy_again, copy_name, gather, read_source
from lockin_utils.stimuli.images import check_screenshot
from lockin_utils.storage.tables import Tables, from_csv, to_csv

Request = dict[str, Any]
ASKED = ("task", "cohorts", "scenes", "dataset", "unit", "guard_scenes")
# Compared where both sides know them: a study that was handed on opens without its dataset.
FOUND = ("content", "pictures", "chosen")


def request_for(params: Params, look_at_source: bool = True) -> Request:
    request = params.model_dump(include={"task", "cohorts", "scenes"})
    if params.analysis.guard_scenes:
        request["guard_scenes"] = params.analysis.guard_scenes
    if not (source := params.dataset):
        return request
    path = Path(source.path)
    names = [path.name, Path(source.images or "").name]
    request["dataset"] = [*names, source.box, source.window, params.seed, params.analysis.folds]
    request |= {"unit": source.unit, "chosen": sorted(params.cohorts.model_fields_set)}
    if look_at_source and path.exists():
        files = sorted(file for file in path.glob("*") if file.suffix in (".json", ".parquet"))
        request["content"] = file_digest(path) if path.is_file() else digest(list(map(file_digest, files)))
        if pictures := digest_of_pictures(path, Path(source.images) if source.images else None):
            request["pictures"] = pictures
    return request


def _damaged(path: Path) -> LockinError:
    return LockinError(f"{path} is damaged. Restore it, or delete it and run the params file again.")


def _stored_request(folder: Path) -> Request:
    path = folder / "scenes/request.json"
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError):
        raise _damaged(path) from None


def _images(items: pd.DataFrame) -> list[str]:
    return sorted({*items.image, *items.earlier.dropna()})


def _expected_count(stored: Request, folder: Path) -> int | None:
    """For release 0.1, whose requests hold no digest of the table."""
    if "dataset" not in stored:
        return sum(math.ceil(size / TARGETS_PER_DRAWING) * TARGETS_PER_DRAWING for size in stored["cohorts"].values())
    tables = Tables(folder / "tables")
    return len(tables["cases"]) if "cases" in tables else None


def _read_table(folder: Path) -> pd.DataFrame:
    path, stored = folder / "scenes/items.csv", _stored_request(folder)
    try:
        text = path.read_text(encoding="utf-8")
        items = from_csv(path)
    except ValueError:
        raise _damaged(path) from None
    if "table" in stored:
        is_whole = stored["table"] == digest(text.splitlines())
    else:
        is_whole = text.endswith("\n") and _expected_count(stored, folder) in (None, len(items))
    if not is_whole:
        raise _damaged(path)
    return items


def is_stored(folder: Path) -> bool:
    return all((folder / "scenes" / name).exists() for name in ("items.csv", "request.json"))


def is_current(folder: Path, params: Params, request: Request) -> bool:
    """Whether the folder holds the items that `request` asks for."""
    if not is_stored(folder):
        return False
    stored = _stored_request(folder)
    if any(stored.get(key) != request.get(key) for key in ASKED):
        return False
    if any(stored[key] != request[key] for key in FOUND if key in stored and key in request):
        return False
    if params.dataset and "pictures" in request and "pictures" not in stored:  # release 0.1 did not record them
        items = read_source(params.dataset, params.task, ask=False).items
        offered = {copy_name(picture) for item in items for picture in (item.picture, item.earlier) if picture}
        return offered >= {name for name in _images(_read_table(folder)) if name.startswith("scenes/images/")}
    return True


def _store(params: Params, folder: Path) -> None:
    request = request_for(params)
    items = gather(params, folder)
    text = to_csv(items, float_format="%g")
    write_atomic(folder / "scenes/items.csv", text)
    write_atomic(
        folder / "scenes/request.json", json.dumps(request | {"table": digest(text.splitlines())}, sort_keys=True)
    )
    used = {folder / name for name in _images(items)}
    for path in set(folder.glob("scenes/images/*")) - used:
        if re.fullmatch(r"[0-9a-f]{16}", path.stem):  # a copy of ours
            path.unlink(missing_ok=True)


def restore_screenshots(params: Params, folder: Path) -> None:
    """A study may be handed on without the screenshots that are copies of its dataset's."""
    if is_stored(folder):
        copy_again(params, {name for name in _images(_read_table(folder)) if not (folder / name).exists()}, folder)


def load_items(params: Params, folder: Path, request: Request) -> pd.DataFrame:
    """The folder's items, gathered anew if they are not current or a screenshot is gone."""
    is_there = is_current(folder, params, request) and all(
        (folder / name).exists() for name in _images(_read_table(folder))
    )
    if not is_there:
        _store(params, folder)
    items = _read_table(folder)
    for name in _images(items):
        check_screenshot(folder / name)
    return with_folds(items.assign(task=params.task), params.analysis.folds)


def screens_digest(items: pd.DataFrame, folder: Path) -> str:
    """Changes with anything that the model is shown or scored against."""
    pictures = {name: digest((folder / name).read_bytes()) for name in items.image.unique()}
    columns = ["item", "turn", "target", "place", "outdated_place", "image"]
    if OLD[0] in items:  # a click is scored against the boxes themselves
        columns += [*CORNERS, *OLD]
    return digest(items.assign(image=items.image.map(pictures))[columns].to_numpy().tolist())


def copy_scenes(source: Path, folder: Path) -> None:
    """Give `folder` the screenshots of the study in `source`."""
    if (source / "scenes").exists():
        shutil.copytree(source / "scenes", folder / "scenes", dirs_exist_ok=True, copy_function=_copy_whole)


def _copy_whole(source: str, target: str) -> None:
    if not source.endswith(".partial"):  # several shards may copy at once
        write_atomic(Path(target), Path(source).read_bytes())
