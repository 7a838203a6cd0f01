"""A study's folder, opened: its items, trials, states, fitted bases and tables."""

import json
import os
import platform
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from lockin_utils.analysis.claims import Gate, grounding
from lockin_utils.analysis.scoring import answer_offsets, score
from lockin_utils.arrays import Array
from lockin_utils.errors import LockinError
from lockin_utils.model.edits import Edit
from lockin_utils.params import STRONGEST, Params, load_params, parse_params
from lockin_utils.stimuli import design
from lockin_utils.stimuli.images import png_bytes
from lockin_utils.stimuli.items import load_items
from lockin_utils.storage.files import digest, write_atomic
from lockin_utils.storage.store import FORMAT, check_format
from lockin_utils.storage.tables import Tables
from lockin_utils.study.measuring import Job, Meter, model_identity, query_of
from lockin_utils.study.subspaces import Subspaces

LIBRARIES = ("visual-lockin", "numpy", "scipy", "pandas", "pillow", "matplotlib")


def _with_paths(params: Params, move: Callable[[str], str], base: Path) -> Params:
    """The params with `move` applied to each path. A model's name is a path if it is a folder under `base`."""
    update: dict[str, Any] = {}
    if (base / Path(params.model.name).expanduser()).is_dir():
        update["model"] = params.model.model_copy(update={"name": move(params.model.name)})
    if source := params.dataset:
        update["dataset"] = source.model_copy(
            update={"path": move(source.path), "images": source.images and move(source.images)}
        )
    return params.model_copy(update=update)


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / "manifest.json"
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError:
        raise LockinError(
            f"{path} is damaged. Delete it and run the params file again; no measurement is lost."
        ) from None
    check_format(manifest.get("format", FORMAT), path)
    return manifest


def default_folder(params_file: Path) -> Path:
    """`outputs/<name>`, beside the `params` folder if the file is in one, and otherwise beside the file."""
    base = params_file.parent
    home = Path(os.path.normpath(base / "..")) if base.resolve().name == "params" else base
    return home / "outputs" / params_file.stem


def open_run(source: str | Path, out: str | Path | None = None, *, refresh: bool = False) -> "Run":
    """Open a study from its params file, or from its folder. Nothing is measured until it is asked for.

    `params/x.yaml` lives in `outputs/x` unless `out` is given. `refresh` reads a user's dataset again.
    """
    source = Path(source)
    if source.is_dir():
        if not (manifest := read_manifest(source)):
            raise LockinError(f"{source} holds no study. Give a params file, or run one with `lockin run`.")
        params, base, folder = parse_params(manifest["params"], source / "manifest.json"), source, source
    else:
        params, base = load_params(source), source.parent
        folder = Path(out) if out else default_folder(source)
    params = _with_paths(params, lambda path: str((base / Path(path.replace("\\", "/")).expanduser()).resolve()), base)
    return Run(params, folder, refresh)


class Run:
    """One model on one set of screens. Every method measures what is missing, and only that."""

    def __init__(self, params: Params, folder: Path, refresh: bool = False) -> None:
        stored = read_manifest(folder)
        self.folder, self.name, self.tables = folder, folder.resolve().name, Tables(folder / "tables")
        self.items = load_items(params, folder, refresh)
        self.params = _fit_ranks(params, self.items)
        self.design = design.main_trials(params, self.items)
        identity = model_identity(params.model)
        if stored.get("params", {}).get("model", {}).get("name") == params.model.name:  # a local model may be far away
            identity["name"] = stored["identity"]["name"] if not Path(params.model.name).is_dir() else identity["name"]
        probes = self.design[(self.design.scene == self.design.scene[0]) & (self.design.condition == "irrelevant")]
        self.meter, self.subspaces = Meter(params.model, folder, probes, identity), Subspaces(self)
        self._asked = params

    def write_manifest(self) -> None:
        params = _with_paths(self._asked, lambda path: os.path.relpath(path, self.folder.resolve()), Path())
        manifest = {
            "format": FORMAT,
            "params": params.model_dump(exclude_unset=True),
            "identity": self.meter.identity,
            "model": self.meter.card,
            "libraries": {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
        }
        write_atomic(self.folder / "manifest.json", json.dumps(manifest, indent=2, ensure_ascii=False) + "\n")

    @cached_property
    def layers(self) -> tuple[int, ...]:
        """The late layers."""
        depth = self.meter.card["depth"]
        return tuple(sorted({max(round(share * depth) - 1, 0) for share in self.params.analysis.depths}))

    def state_jobs(self) -> list[Job]:
        """The main trials. Nothing is fitted on the behavior cohort's `none` and `valid`, so they keep no states."""
        plain = (self.design.cohort == "behavior") & ~self.design.condition.isin(["irrelevant", "stale"])
        return self.meter.trial_jobs(self.design[~plain], self.layers) + self.meter.trial_jobs(self.design[plain])

    @cached_property
    def blank_design(self) -> pd.DataFrame:
        """The behavior cohort's reference trials, with a white image in place of each screenshot."""
        size = (int(self.items.width[0]), int(self.items.height[0]))
        image = f"scenes/blank-{size[0]}x{size[1]}.png"
        if not (self.folder / image).exists():
            write_atomic(self.folder / image, png_bytes(Image.new("RGB", size, "white")))
        return self.design.query("cohort == 'behavior' and condition == 'irrelevant'").assign(image=image)

    def _read(self, trials: pd.DataFrame) -> pd.DataFrame:
        self.meter.measure(self.meter.trial_jobs(trials))
        records = [self.meter.record(key) for key in self.meter.keys(trials)]
        return self.with_logits(trials.assign(prompt=[record["prompt"] for record in records]), records)

    def with_logits(self, trials: pd.DataFrame, records: Sequence[dict[str, Any]]) -> pd.DataFrame:
        options = (trials if len(trials) else self.design).options.iloc[0]
        logits = np.array([record["logits"] for record in records], float).reshape(len(trials), len(options))
        columns = {f"logit_{option}": logits[:, index] for index, option in enumerate(options)}
        return trials.assign(**columns, option_mass=[float(np.ravel(record["mass"])[0]) for record in records])

    @cached_property
    def offsets(self) -> pd.DataFrame:
        """What the calibrated rule subtracts, per scene."""
        self.meter.measure(self.state_jobs())
        return answer_offsets(self._read(self.design[self.design.condition == "irrelevant"]))

    def measure(self, trials: pd.DataFrame, offsets: pd.DataFrame | None = None) -> pd.DataFrame:
        """`trials` with their prompts, logits and decisions."""
        offsets = self.offsets if offsets is None else offsets
        return score(self._read(trials), offsets)

    def calibrate(self, reference: pd.DataFrame) -> pd.DataFrame:
        """Offsets from reference trials of another task."""
        return answer_offsets(self._read(reference))

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row per item and condition."""
        return self.measure(self.design)

    @cached_property
    def gate(self) -> Gate:
        """Whether the model grounds, on the reference trials of both cohorts."""
        return Gate.from_table(grounding(self.select("irrelevant")), self.params.rule)

    def select(self, condition: str, cohort: str | None = None, force: int = STRONGEST) -> pd.DataFrame:
        """The trials of one condition, in the order of `items`."""
        trials = self.trials
        chosen = (trials.condition == condition) & (trials.force.isna() | (trials.force == force))
        chosen &= (trials.cohort == cohort) if cohort else True
        if not chosen.any():
            raise LockinError(
                f"No trials match {condition!r}, cohort {cohort!r}, force {force}. The conditions are "
                f"{', '.join(trials.condition.unique())}; forces other than +3 are in the behavior cohort."
            )
        return trials[chosen].reset_index(drop=True)

    def states(self, trials: pd.DataFrame | str, layers: Sequence[int] | None = None) -> Array:
        """[trials, layers, d]: last-token outputs of the late layers, or of any. A string names a condition."""
        trials = self.select(trials) if isinstance(trials, str) else trials
        depth = self.meter.card["depth"]
        if layers is not None and not all(-depth <= layer < depth for layer in layers):
            raise LockinError(f"This model's layers are 0 to {depth - 1}, not {list(layers)}.")
        layers = self.layers if layers is None else [layer % depth for layer in layers]
        self.meter.measure(self.meter.trial_jobs(trials, layers))
        return self.meter.states(self.meter.keys(trials), layers)

    def ask(self, notes: str | Sequence[str], items: pd.DataFrame | None = None, name: str = "custom") -> pd.DataFrame:
        """Trials under notes of your own, on `items` (the behavior cohort by default). Late states are kept."""
        items = self.items[self.items.cohort == "behavior"] if items is None else items
        items = items[["item"]].merge(self.items)  # rows of trials will do as well
        if items.empty or not notes:
            raise LockinError("Give at least one note, and at least one of this run's items.")
        trials = design.with_notes(self.params, items, name, [notes] if isinstance(notes, str) else notes)
        self.states(trials)
        return self.measure(trials)

    def basis(self, fold: int = -1, rank: int | None = None) -> Array:
        """[layers, rank, d]: the Prior Directions, fitted on the geometry scenes outside `fold`."""
        rank, folds = self.params.analysis.rank if rank is None else rank, self.params.analysis.folds
        if not -1 <= fold < folds:
            raise LockinError(f"The folds are 0 to {folds - 1}, or -1 for a fit on all of them; not {fold}.")
        if not 1 <= rank <= (pairs := len(self.subspaces.pairs("stale", fold)[0])):
            raise LockinError(f"The rank must be from 1 to the {pairs} pairs of the fit, not {rank}.")
        return self.subspaces.basis("stale", fold, rank, self.layers)

    def edit(self, trials: pd.DataFrame, edits: Sequence[Edit]) -> pd.DataFrame:
        """`trials` as they come out with one edit each, and the `margin_change` that it made."""
        if len(edits) != len(trials):
            raise LockinError(f"Give one edit per trial: there are {len(trials)} trials and {len(edits)} edits.")

        def job(trial: dict[Any, Any], key: str, edit: Edit) -> Job:
            def compute(cases: Sequence[Any]) -> list[dict[str, Any]]:
                readings = self.meter.engine.replay(cases[0], [Edit(), edit])
                return [{"logits": r.logits, "mass": np.array([r.mass], np.float32)} for r in readings]

            edit.check(self.meter.card["depth"], self.meter.card["width"])
            content = [digest(np.asarray(part, np.float32).tobytes()) for part in vars(edit).values()]
            keys = (digest([key, "unedited"]), digest([key, "edit", content]))
            return Job(trial["scene"], trial["image"], (query_of(trial),), keys, ("logits",), compute)

        jobs = list(map(job, trials.to_dict("records"), self.meter.keys(trials), edits))
        self.meter.measure(jobs, "Editing")
        before, after = (
            score(self.with_logits(trials, [self.meter.record(job.keys[side]) for job in jobs]), self.offsets)
            for side in (0, 1)
        )
        return after.assign(margin_change=after.margin - before.margin)


def _fit_ranks(params: Params, items: pd.DataFrame) -> Params:
    """Refuse a rank above the training size. On a user's dataset, default ranks shrink to it instead."""
    analysis, folds = params.analysis, items.fold[items.cohort == "geometry"]
    if folds.nunique() < analysis.folds:
        raise LockinError(
            f"analysis.folds: {analysis.folds} folds need as many geometry scenes, and there are {folds.nunique()}. "
            "Lower it, or raise cohorts.geometry."
        )
    size = len(folds) - int(folds.value_counts().max())
    fitted = {"rank": min(analysis.rank, size), "ranks": sorted({min(rank, size) for rank in analysis.ranks})}
    for key, largest in (("rank", analysis.rank), ("ranks", max(analysis.ranks))):
        if largest > size and (not params.dataset or key in analysis.model_fields_set):
            raise LockinError(
                f"analysis.{key}: rank {largest} is above the {size} pairs of a training fold. "
                f"Lower it to {size} or less, or raise cohorts.geometry."
            )
    return params.model_copy(update={"analysis": analysis.model_copy(update=fitted)})
