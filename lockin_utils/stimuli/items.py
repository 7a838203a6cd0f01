"""A run's items: its screenshots gathered under `scenes/`, dealt into cohorts and folds by scene."""

import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lockin_utils.errors import LockinError
from lockin_utils.params import Params
from lockin_utils.stimuli.annotations import CORNERS
from lockin_utils.stimuli.datasets import Item, Picture, read_dataset
from lockin_utils.stimuli.images import png_bytes
from lockin_utils.stimuli.scenes import draw_scene
from lockin_utils.storage.files import digest, write_atomic
from lockin_utils.storage.tables import Tables
from lockin_utils.tasks import TASKS

COHORTS = ("behavior", "geometry")
EARLIER = tuple(f"earlier_{corner}" for corner in CORNERS)
Scenes = dict[str, list[Item]]


def _generate(params: Params, folder: Path) -> Scenes:
    """Write the scenes as an ordinary dataset and read it back. A PNG that exists is never drawn over."""
    level, seed, rows = params.scenes.level, params.scenes.seed, []
    for number, cohort in enumerate(COHORTS):
        for index in range(-(-getattr(params.cohorts, cohort) // 4)):
            # A diagonal move is true of both two-way tasks. Four options need every kind of move.
            move, name = index % 3 + 1 if params.task == "quadrant" else 3, f"{cohort[0]}{index:03d}"
            scene = draw_scene(level, [seed, number, index], move)
            files = {"image": f"{level}-{seed}/{name}.png", "earlier": f"{level}-{seed}/{name}-earlier{move}.png"}
            for file, data in zip(files.values(), (scene.current, scene.earlier), strict=True):
                if not (folder / file).exists():
                    write_atomic(folder / file, data)
            for target, (now, before) in scene.controls.items():
                boxes = dict(zip(CORNERS + EARLIER, now + before, strict=True))
                rows.append({"scene": name, "target": target, **files, **boxes})
    write_atomic(folder / "annotations.csv", pd.DataFrame(rows).to_csv(index=False))
    dataset = read_dataset(folder / "annotations.csv", params.task)
    for record, reason in dataset.skipped.items():
        raise LockinError(f"{folder}, record {record}: {reason}. Restore the file, or delete it to have it drawn anew.")
    return _by_scene(dataset.items)


def _by_scene(items: Sequence[Item]) -> Scenes:
    scenes, first = defaultdict(list), dict[str, str]()
    for item in items:  # one screenshot is one scene, whatever its records call it
        scenes[first.setdefault(item.picture.digest, item.scene)].append(item)
    return scenes


def _import(params: Params, folder: Path) -> Scenes:
    """Deal a user's screenshots into the cohorts; where there are too few, both shrink in proportion."""
    assert params.dataset
    source, sizes = params.dataset, params.cohorts
    dataset = read_dataset(
        Path(source.path), params.task, source.box, Path(source.images) if source.images else None, source.window
    )
    write_atomic(
        folder / "skipped.csv", pd.DataFrame(dataset.skipped.items(), columns=["record", "reason"]).to_csv(index=False)
    )
    groups = list(_by_scene(dataset.items).values())
    if len(groups) < params.analysis.folds + 1:
        raise LockinError(
            f"dataset: {len(groups)} usable screenshots are too few for a behavior cohort and {params.analysis.folds} "
            "folds. Add screenshots or lower analysis.folds; `lockin data` gives the reason for each skipped record."
        )
    share = min(len(dataset.items) / (sizes.behavior + sizes.geometry), 1)
    scenes, counts = Scenes(), {"b": 0, "g": 0}
    for position, index in enumerate(np.random.default_rng(params.seed).permutation(len(groups))):
        spare = len(groups) - position > params.analysis.folds
        letter = "b" if counts["b"] < sizes.behavior * share and spare else "g"
        if counts["g"] < sizes.geometry:
            scenes[f"{letter}{sum(name[0] == letter for name in scenes):03d}"] = groups[index]
            counts[letter] += len(groups[index])
    print(
        f"Boxes are {dataset.convention}. {len(dataset.items)} usable items, {len(dataset.skipped)} records skipped "
        f"(scenes/skipped.csv); the study takes {counts['b']} for behavior and {counts['g']} for geometry.",
        file=sys.stderr,
    )
    return scenes


def _keep(picture: Picture, folder: Path) -> str:
    """The picture's path in the run's folder. One from outside is copied in, so that the study stands alone."""
    source = picture.source
    if isinstance(source, Path) and not picture.crop and source.is_relative_to(folder.resolve()):
        return source.relative_to(folder.resolve()).as_posix()
    suffix = source.suffix.lower() if isinstance(source, Path) and not picture.crop else ".png"
    name = f"scenes/images/{digest([picture.digest, picture.crop])}{suffix}"
    if not (folder / name).exists():
        copy = isinstance(source, Path) and not picture.crop
        write_atomic(folder / name, Path(str(source)).read_bytes() if copy else png_bytes(picture.open()))
    return name


def _table(params: Params, scenes: Scenes, folder: Path) -> pd.DataFrame:
    task, rows = TASKS[params.task], []
    for cohort in COHORTS:
        # Scenes with the same answers are neighbours here, so taking turns spreads wordings evenly over answers.
        names = sorted((n for n in scenes if n[0] == cohort[0]), key=lambda n: sorted(i.place for i in scenes[n]))
        for turn, name in enumerate(names):
            for number, item in enumerate(scenes[name], 1):
                row: dict[str, Any] = {"item": f"{name}-{number}", "scene": name, "cohort": cohort, "turn": turn}
                row |= {"target": item.target, "place": item.place, "outdated_place": task.opposite(item.place)}
                row |= {"image": _keep(item.picture, folder), "earlier": ""}
                row |= dict(zip(("width", "height", *CORNERS), item.picture.size + item.box, strict=True))
                if item.earlier and item.earlier_box:
                    row |= {"outdated_place": task.place_of(item.earlier_box, item.earlier.size)}
                    row |= {"earlier": _keep(item.earlier, folder), **dict(zip(EARLIER, item.earlier_box, strict=True))}
                rows.append(row)
    return pd.DataFrame(rows).sort_values(["cohort", "item"])


def load_items(params: Params, folder: Path, refresh: bool = False) -> pd.DataFrame:
    """The run's items, gathered anew if the params ask for others, or on `refresh` if they come from a user's file."""
    table, stamp, source = folder / "scenes/items.csv", folder / "scenes/request.json", params.dataset
    request = params.model_dump(include={"task", "cohorts", "scenes"})
    if source:
        names = [Path(path or "").name for path in (source.path, source.images)]
        request["dataset"] = [*names, source.box, source.window, params.seed, params.analysis.folds]
        if Path(source.path).is_file():  # a study that was handed on opens without it
            with Path(source.path).open("rb") as file:
                request["content"] = hashlib.file_digest(file, "sha256").hexdigest()
    wanted, stored = json.dumps(request, sort_keys=True), json.loads(stamp.read_bytes()) if stamp.exists() else {}
    if stored | request != stored or ("dataset" in stored) != bool(source) or (refresh and source):
        scenes = _import(params, folder / "scenes") if source else _generate(params, folder / "scenes")
        write_atomic(table, _table(params, scenes, folder).to_csv(index=False, float_format="%g"))
        write_atomic(stamp, wanted)
    items = Tables(table.parent)["items"].assign(task=params.task)
    turns = items[items.cohort == "geometry"].groupby("scene").turn.first()
    dealt = pd.DataFrame({"wording": turns % 4, "turn": turns}).sort_values(["wording", "turn"]).index
    folds = pd.Series(np.arange(len(dealt)) % params.analysis.folds, dealt)
    return items.assign(fold=items.scene.map(folds).fillna(-1).astype(int))
