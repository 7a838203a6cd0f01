"""Put a study's screenshots under its `scenes/`, drawn or copied from a dataset, so that it stands alone."""

import math
from functools import partial
from pathlib import Path

import pandas as pd

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import digest, write_atomic
from lockin_utils.params import DatasetParams, Params
from lockin_utils.stimuli.annotations import CORNERS, EARLIER
from lockin_utils.stimuli.datasets import Dataset, Picture, read_dataset
from lockin_utils.stimuli.dealing import COHORTS, SPARE, Scenes, by_scene, deal, item_table
from lockin_utils.stimuli.images import png_bytes
from lockin_utils.stimuli.scenes import draw_scene
from lockin_utils.storage.tables import to_csv

TARGETS_PER_DRAWING = 4
DIAGONAL = 3  # the move that is true of both two-way tasks


def _draw(params: Params, folder: Path) -> Scenes:
    """Write the scenes as an ordinary dataset and read it back. A PNG that exists is never drawn over."""
    level, seed = params.scenes.level, params.scenes.seed
    rows = []
    counts = [math.ceil(size / TARGETS_PER_DRAWING) for size in (params.cohorts.behavior, params.cohorts.geometry)]
    for number, (cohort, count) in enumerate(zip(COHORTS, [*counts, params.analysis.guard_scenes], strict=True)):
        for index in range(count):
            name = f"{cohort[0]}{index:03d}"
            move = index % 3 + 1 if params.task == "quadrant" else DIAGONAL  # four options need every kind of move
            scene = draw_scene(level, [seed, number, index], move)
            files = {"image": f"{level}-{seed}/{name}.png"}
            if cohort != SPARE or params.task == "quadrant":  # else the old place is the opposite one, and never shown
                files["earlier"] = f"{level}-{seed}/{name}-earlier{move}.png"
            for file, data in zip(files.values(), (scene.current, scene.earlier), strict=False):
                if not (folder / file).exists():
                    write_atomic(folder / file, data)
            for target, (now, before) in scene.controls.items():
                boxes = dict(zip(CORNERS + EARLIER, now + before if "earlier" in files else now, strict=False))
                rows.append({"scene": name, "target": target, **files, **boxes})
    write_atomic(folder / "annotations.csv", to_csv(pd.DataFrame(rows)))
    dataset = read_dataset(folder / "annotations.csv", params.task, unit="pixels")
    for record, reason in dataset.skipped.items():
        raise LockinError(f"{folder}, record {record}: {reason}. Restore the file, or delete it to have it drawn anew.")
    return by_scene(dataset.items)


def read_source(source: DatasetParams, task: str, ask: bool = True) -> Dataset:
    images = Path(source.images) if source.images else None
    return read_dataset(Path(source.path), task, source.box, images, source.window, source.unit, ask)


def _import(params: Params, source: DatasetParams, folder: Path) -> Scenes:
    dataset = read_source(source, params.task)
    write_atomic(folder / "skipped.csv", to_csv(pd.DataFrame(dataset.skipped.items(), columns=["record", "reason"])))
    scenes = deal(params, dataset.items)
    behavior, geometry = (sum(len(items) for name, items in scenes.items() if name[0] == first) for first in "bg")
    tell(
        f"Boxes are {dataset.convention}. {len(dataset.items)} usable items, {len(dataset.skipped)} records skipped "
        f"(scenes/skipped.csv); the study takes {behavior} for behavior and {geometry} for geometry."
    )
    return scenes


def copy_name(picture: Picture) -> str:
    """The path of a picture's copy, from the study's folder."""
    is_a_whole_file = isinstance(picture.source, Path) and not picture.crop
    suffix = Path(str(picture.source)).suffix.lower() if is_a_whole_file else ".png"
    return f"scenes/images/{digest([picture.digest, picture.crop])}{suffix}"


def _copy(picture: Picture, folder: Path) -> str:
    name = copy_name(picture)
    if isinstance(picture.source, Path) and not picture.crop:
        write_atomic(folder / name, picture.source.read_bytes())
    elif not (folder / name).exists():
        write_atomic(folder / name, png_bytes(picture.open()))
    return name


def copy_again(params: Params, names: set[str], folder: Path) -> None:
    """Those of a study's screenshots that its dataset still has."""
    if names and params.dataset and Path(params.dataset.path).exists():
        for item in read_source(params.dataset, params.task, ask=False).items:
            for picture in (item.picture, item.earlier):
                if picture and copy_name(picture) in names:
                    _copy(picture, folder)


def gather(params: Params, folder: Path) -> pd.DataFrame:
    """The table of items, with their screenshots in place under `folder`."""
    if params.dataset:
        return item_table(params, _import(params, params.dataset, folder / "scenes"), partial(_copy, folder=folder))

    def drawn_path(picture: Picture) -> str:
        return Path(str(picture.source)).relative_to(folder.resolve()).as_posix()

    return item_table(params, _draw(params, folder / "scenes"), drawn_path)
