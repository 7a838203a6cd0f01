"""From screenshots to a study's table of items: which scenes go into which cohort, fold and wording."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from lockin_kit.errors import LockinError, tell
from lockin_measure.params import Params
from lockin_measure.stimuli.annotations import CORNERS, EARLIER, OLD
from lockin_measure.stimuli.datasets import Item, Picture, half_of, old_box
from lockin_measure.tasks import SEPARATOR, Task

FEWEST_SCENES = 10  # for a verdict: an interval that resamples fewer is too narrow
SPARE = "spare"  # the cohort of further scenes, on which nothing is ever fitted
COHORTS = ("behavior", "geometry", SPARE)
WORDINGS_PER_FORCE = 4
Scenes = dict[str, list[Item]]  # a name begins with its cohort's first letter


def by_scene(items: Sequence[Item]) -> Scenes:
    """Scenes that share a screenshot are one, under the first of their names."""
    groups = scipy.cluster.hierarchy.DisjointSet()
    for item in items:
        scene, screenshot = ("scene", item.scene), ("screenshot", item.picture.digest)
        groups.add(scene)
        groups.add(screenshot)
        groups.merge(scene, screenshot)
    scenes: Scenes = defaultdict(list)
    first_name: dict[object, str] = {}
    for item in items:
        scenes[first_name.setdefault(groups["scene", item.scene], item.scene)].append(item)
    return scenes


def _geometry_size(params: Params, scenes: int) -> int:
    """The size asked for, or 0 if the dataset is too small for it."""
    asked = params.cohorts.geometry
    if "geometry" in params.cohorts.model_fields_set:
        fewest = params.analysis.folds + 1
    else:
        fewest = max(2 * FEWEST_SCENES, params.analysis.folds + 1)
    if asked and scenes < fewest:
        tell(
            f"{scenes} usable scenes are too few for geometry and edits, which need {fewest}. "
            "So this is a study of behavior alone, as with `cohorts: {geometry: 0}`."
        )
        return 0
    return asked


def deal(params: Params, items: Sequence[Item]) -> Scenes:
    """Deal a user's scenes into the cohorts. Where there are too few, both shrink in proportion."""
    groups = list(by_scene(items).values())
    if not groups:
        raise LockinError("dataset: it has no usable item. `lockin data` gives the reason for each skipped record.")
    geometry_size = _geometry_size(params, len(groups))
    share = min(len(items) / (params.cohorts.behavior + geometry_size), 1)
    kept_for_folds = params.analysis.folds if geometry_size else 0
    fewest_scenes = 0 if params.cohorts.model_fields_set else FEWEST_SCENES  # behind a verdict

    behavior: list[list[Item]] = []
    geometry: list[list[Item]] = []
    spare: list[list[Item]] = []
    for position, index in enumerate(np.random.default_rng(params.seed).permutation(len(groups))):
        is_short = sum(map(len, behavior)) < params.cohorts.behavior * share or len(behavior) < fewest_scenes
        if is_short and len(groups) - position > kept_for_folds:
            behavior.append(groups[index])
        elif sum(map(len, geometry)) < geometry_size:
            geometry.append(groups[index])
        elif len(spare) < params.analysis.spare_scenes:
            spare.append(groups[index])
    dealt = zip(COHORTS, (behavior, geometry, spare), strict=True)
    return {f"{cohort[0]}{number:03d}": group for cohort, own in dealt for number, group in enumerate(own)}


def _outdated_place(item: Item, task: Task) -> str | None:
    if item.outdated_place:
        return item.outdated_place
    if task.clicks:
        return half_of(old_box(item), item.picture.size)
    if item.earlier and item.earlier_box:
        return task.place_of(item.earlier_box, item.earlier.size)
    return task.opposite(item.place)


def _row(item: Item, params: Params, keep: Callable[[Picture], str]) -> dict[str, Any]:
    task = params.task_record
    row: dict[str, Any] = {"target": item.target, "place": item.place, "outdated_place": _outdated_place(item, task)}
    row |= {"image": keep(item.picture), "earlier": "", "width": item.picture.size[0], "height": item.picture.size[1]}
    row |= dict(zip(CORNERS, item.box, strict=True))
    if item.earlier and item.earlier_box:
        row |= {"earlier": keep(item.earlier), **dict(zip(EARLIER, item.earlier_box, strict=True))}
    if item.unmarked:
        row["unmarked"] = keep(item.unmarked)
    if task.clicks:
        row |= dict(zip(OLD, old_box(item), strict=True))
    return row | {name: own for name, own in (("move", item.move), ("places", SEPARATOR.join(item.places))) if own}


def item_table(params: Params, scenes: Scenes, keep: Callable[[Picture], str]) -> pd.DataFrame:
    """`keep` stores a picture and gives its path."""
    rows = []
    for cohort in COHORTS:
        names = [name for name in scenes if name[0] == cohort[0]]
        # Scenes with the same answers become neighbours, so taking turns spreads the wordings evenly over answers.
        names.sort(key=lambda name: sorted(item.place for item in scenes[name]))
        for turn, name in enumerate(names):
            for number, item in enumerate(scenes[name], 1):
                where = {"item": f"{name}-{number}", "scene": name, "cohort": cohort, "turn": turn}
                rows.append(where | _row(item, params, keep))
    return pd.DataFrame(rows).sort_values(["cohort", "item"])


def with_folds(items: pd.DataFrame, count: int) -> pd.DataFrame:
    """Add each geometry scene's `fold`, with the wordings spread evenly over the folds. The others get −1."""
    turns = items[items.cohort == "geometry"].groupby("scene").turn.first()
    dealt = pd.DataFrame({"wording": turns % WORDINGS_PER_FORCE, "turn": turns}).sort_values(["wording", "turn"]).index
    folds = pd.Series(np.arange(len(dealt)) % count, dealt)
    return items.assign(fold=items.scene.map(folds).fillna(-1).astype(int))
