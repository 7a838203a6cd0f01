"""One model on one set of screens, under one set of settings: its items, trials, states, fitted bases and tables."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from lockin_kit.errors import LockinError
from lockin_kit.files import write_atomic
from lockin_measure.arrays import Array
from lockin_measure.directions import Directions
from lockin_measure.jobs.evaluator import evaluate, one_edit_each
from lockin_measure.jobs.job import Job
from lockin_measure.jobs.keys import model_info_key
from lockin_measure.jobs.measurements import Measurements
from lockin_measure.jobs.resizing import with_own_resizing
from lockin_measure.jobs.stored_model import StoredModel
from lockin_measure.model import Edit, Loaded
from lockin_measure.params import STRONGEST, Params
from lockin_measure.stimuli import design
from lockin_measure.stimuli.cohorts import SPARE
from lockin_measure.stimuli.images import open_screenshot, png_bytes
from lockin_measure.stimuli.prompts import with_others
from lockin_measure.storage.manifest import Settings
from lockin_measure.storage.store import Record, Store
from lockin_measure.tasks import NO_ANSWER, NO_CLICK, Task
from lockin_utils.analysis.gate import Gate, grounding
from lockin_utils.analysis.scoring import answer_offsets, is_pooled, score, with_logits
from lockin_utils.study import replies
from lockin_utils.study.results import Results
from lockin_utils.study.subspaces import ALL_FOLDS, Subspaces


class Run:
    """Every method measures what is missing, and only that. `open_run` makes one."""

    def __init__(
        self,
        settings: Settings,
        items: pd.DataFrame,
        folder: Path,
        store: Store,
        loaded: Loaded | None = None,
        may_contact: bool = False,
    ) -> None:
        self.settings = settings
        self.every_item = items
        items = items[items.cohort != SPARE]
        params = _with_ranks_that_fit(settings.params, items)
        model_info = store.records.get(model_info_key(settings.identity, params.model.dtype))
        self.params = with_own_resizing(params, model_info, loaded and loaded[1])
        self.items = with_others(self.params, items) if params.has_history else items
        self.design = design.main_trials(self.params, self.items)
        self.measurements = Measurements(
            params.model, settings.identity, folder, store, self.design, loaded, may_contact
        )
        self.subspaces = Subspaces(self.params, self.items, self.measurements)
        self.tables = Results(folder, settings, self.measurements, lambda: self.gate)
        if self.measurements.known:
            _ = self.layers

    @property
    def folder(self) -> Path:
        """Where the results go. If a save would change a finished study, this becomes a variant, and that is said."""
        return self.tables.study

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def task(self) -> Task:
        return self.params.task_record

    @cached_property
    def has_long_answers(self) -> bool:
        """Whether an answer may have several tokens, so that no one state stands for all of it."""
        records = map(self.measurements.record, self.measurements.keys(self.select("irrelevant")))
        return any("reply" in record or "tokens" in record for record in records)

    @property
    def has_geometry(self) -> bool:
        return bool((self.items.cohort == "geometry").any())

    def _repr_markdown_(self) -> str:
        model, screens = (name.replace("`", "'") for name in (self.params.model.title, self.params.screens_name))
        return f"**Model: `{model}`**, on `{screens}`.\n\n{self.gate._repr_markdown_()}"

    def __repr__(self) -> str:
        return f"<Run of {self.params.model.title} on {self.params.screens_name}: {len(self.items)} items>"

    def write_manifest(self) -> None:
        self.tables.claim_folder()

    @property
    def depth(self) -> int:
        """The model's number of layers."""
        return int(self.measurements.model_info["depth"])

    @property
    def width(self) -> int:
        """The length of a state."""
        return int(self.measurements.model_info["width"])

    @cached_property
    def layers(self) -> tuple[int, ...]:
        """The late layers. Everything that is measured asks for them first, so the model's width is checked here."""
        if self.params.model.endpoint:
            return ()
        analysis = self.params.analysis
        for key, largest in (("rank", analysis.rank), ("ranks", max(analysis.ranks))):
            if largest > self.width:
                raise LockinError(f"analysis.{key}: rank {largest} is above the model's width, {self.width}. Lower it.")
        return tuple(sorted({max(round(share * self.depth) - 1, 0) for share in analysis.depths}))

    @cached_property
    def model(self) -> StoredModel:
        """For prompts, images and edits of your own. Its results are stored with the study."""
        return StoredModel(self.measurements)

    def screenshot(self, name: str) -> Image.Image:
        """The picture that an `image` column names."""
        return open_screenshot(self.measurements.folder, name)

    def state_jobs(self) -> list[Job]:
        """The main trials. Nothing is fitted on the behavior cohort's `none` and `valid`, so they keep no states."""
        plain = (self.design.cohort == "behavior") & ~self.design.condition.isin(["irrelevant", "stale"])
        with_states = self.measurements.trial_jobs(self.design[~plain], self.layers)
        return with_states + self.measurements.trial_jobs(self.design[plain])

    @cached_property
    def blank_design(self) -> pd.DataFrame:
        trials = self.design.query("cohort == 'behavior' and condition == 'irrelevant'")
        sized = trials.item if self.task.clicks else [self.items.item[0]] * len(trials)  # a click needs its own size
        sizes = self.items.set_index("item").loc[sized, ["width", "height"]].astype(int)
        images = [f"scenes/blank-{width}x{height}.png" for width, height in sizes.to_numpy()]
        for image, size in dict(zip(images, sizes.to_numpy().tolist(), strict=True)).items():
            if not (self.measurements.folder / image).exists():
                write_atomic(self.measurements.folder / image, png_bytes(Image.new("RGB", size, "white")))
        return trials.assign(image=images)

    @cached_property
    def unmarked_design(self) -> pd.DataFrame:
        """Empty unless the study draws the marks."""
        trials = self.design.query("cohort == 'behavior' and condition == 'irrelevant'")
        images = self.items.reindex(columns=["item", "unmarked"]).set_index("item").unmarked
        return trials.assign(image=trials.item.map(images)).dropna(subset="image")

    def blank_jobs(self) -> list[Job]:
        """With those of the unmarked screenshots. The blank image is under one scene, so that one shard encodes it."""
        blank = self.blank_design.assign(scene=self.items.scene[0], condition="blank")
        return self.measurements.trial_jobs(blank) + self.measurements.trial_jobs(self.unmarked_design)

    @cached_property
    def blank_trials(self) -> pd.DataFrame:
        """The behavior cohort's reference trials on a white image, calibrated on themselves."""
        trials = self._read(self.blank_design)
        return score(trials, answer_offsets(trials))

    @cached_property
    def unmarked_trials(self) -> pd.DataFrame | None:
        """The same on their own screenshots, before the marks were drawn."""
        if self.unmarked_design.empty:
            return None
        trials = self._read(self.unmarked_design)
        return score(trials, answer_offsets(trials))

    def _read(self, trials: pd.DataFrame) -> pd.DataFrame:
        self.measurements.measure(self.measurements.trial_jobs(trials))
        records = [self.measurements.record(key) for key in self.measurements.keys(trials)]
        if self.params.model.endpoint:
            trials, records = self._without_faults(trials, records)
        return self.with_results(self.measurements.with_prompts(trials), records)

    def _without_faults(self, trials: pd.DataFrame, records: list[Record]) -> tuple[pd.DataFrame, list[Record]]:
        """An item with a fault is left out whole, so that every contrast stays paired."""
        faulty = {item for item, record in zip(trials.item, records, strict=True) if "reply" not in record}
        kept = ~trials.item.isin(faulty)
        if not kept.any():
            faults = ", ".join(sorted({record["fault"] for record in records if "reply" not in record}))
            raise LockinError(
                f"No item got all its replies from {self.params.model.endpoint} ({faults}). Run again to ask anew; "
                "if replies are cut off, raise agent.longest_reply."
            )
        return trials[kept].reset_index(drop=True), list(compress(records, kept))

    @property
    def faults(self) -> pd.DataFrame:
        """The requests that an endpoint gave no usable reply to."""
        asked = pd.concat([self.design, self.blank_design.assign(condition="blank")])
        records = map(self.measurements.record, self.measurements.keys(asked))
        faults = [None if "reply" in record else record.get("fault") for record in records]
        return asked[["item", "scene", "condition", "force"]].assign(fault=faults).dropna(subset="fault")

    def _any_record(self) -> Record:
        [key] = self.measurements.keys(self.select("irrelevant").head(1))
        return self.measurements.record(key)

    def with_results(self, trials: pd.DataFrame, records: Sequence[Record]) -> pd.DataFrame:
        """With what each record has: logits, or a reply with its outcome, or both."""
        example = records[0] if records else self._any_record()
        if "reply" in example:
            trials = replies.with_replies(self.params, trials, [record["reply"] for record in records], self.items)
        if "logits" not in example:  # an endpoint's
            return trials.assign(option_mass=1.0 * ~trials.outcome.isin([NO_CLICK, NO_ANSWER]))
        trials = with_logits(trials, [record["logits"] for record in records], self.design.options.iloc[0])
        return trials.assign(option_mass=np.array([np.ravel(record["mass"])[0] for record in records], float))

    @cached_property
    def offsets(self) -> pd.DataFrame:
        """What the calibrated rule subtracts, per scene."""
        self.measurements.measure(self.state_jobs())
        return answer_offsets(self._read(self.design[self.design.condition == "irrelevant"]))

    @property
    def leading_offsets(self) -> pd.DataFrame:
        """What the leading rule subtracts: nothing, if it is the raw one."""
        return self.offsets if self.params.rule == "calibrated" else 0 * self.offsets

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

    @property
    def _is_measured(self) -> bool:
        return self.measurements.known and not self.measurements.pending(self.state_jobs())

    @cached_property
    def gate(self) -> Gate:
        """Whether the model grounds, on the reference trials of both cohorts.

        A study that came without its measurements has the answer in its tables, and is not measured again for it.
        """
        if "grounding" in self.tables and not self._is_measured:
            return Gate.from_table(self.tables["grounding"], self.params.rule)
        reference = self.select("irrelevant")
        table = grounding(reference, self.blank_trials if is_pooled(reference) else None)
        return Gate.from_table(self.with_best_frame(table, reference), self.params.rule)

    def with_best_frame(self, table: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
        """For clicks, the gate's table with the other frame that would have fitted best."""
        if not self.task.clicks:
            return table
        return table.assign(**replies.best_frame(self.params, reference, self.items))

    def select(self, condition: str, cohort: str | None = None, force: int = STRONGEST) -> pd.DataFrame:
        """The trials of one condition, in the order of `items`."""
        trials = self.trials
        chosen = (trials.condition == condition) & (trials.force.isna() | (trials.force == force))
        if cohort:
            chosen &= trials.cohort == cohort
        if not chosen.any():
            raise LockinError(
                f"No trials match {condition!r}, cohort {cohort!r}, force {force}. The conditions are "
                f"{', '.join(trials.condition.unique())}; forces other than +3 are in the behavior cohort."
            )
        return trials[chosen].reset_index(drop=True)

    def _chosen(self, layers: Sequence[int] | None) -> tuple[int, ...]:
        """By default, the late layers."""
        if layers is None:
            return self.layers
        depth = self.depth
        if not all(-depth <= layer < depth for layer in layers):
            raise LockinError(f"This model's layers are 0 to {depth - 1}, not {list(layers)}.")
        return tuple(int(layer) % depth for layer in layers)

    def states(self, trials: pd.DataFrame | str, layers: Sequence[int] | None = None) -> Array:
        """[trials, layers, d]: last-token outputs of the late layers, or of any. A string names a condition."""
        self.measurements.require_weights()
        trials = self.select(trials) if isinstance(trials, str) else trials
        layers = self._chosen(layers)
        self.measurements.measure(self.measurements.trial_jobs(trials, layers))
        return self.measurements.states(self.measurements.keys(trials), layers)

    def ask(self, notes: str | Sequence[str], items: pd.DataFrame | None = None, name: str = "custom") -> pd.DataFrame:
        """Trials under notes of your own, on `items` (the behavior cohort by default). Late states are kept."""
        items = self.items[self.items.cohort == "behavior"] if items is None else items
        given, items = items, items[["item"]].merge(self.items)  # rows of trials will do as well
        if "target" in given and len(given[["item", "target"]].merge(self.items)) < len(items):
            raise LockinError("An item's `target` cannot be changed. Give a dataset that has that control.")
        if items.empty or not notes:
            raise LockinError("Give at least one note, and at least one of this run's items.")
        trials = design.with_notes(self.params, items, name, [notes] if isinstance(notes, str) else notes)
        self.measurements.measure(self.measurements.trial_jobs(trials, self.layers))
        return self.measure(trials)

    def basis(self, fold: int = -1, rank: int | None = None, layers: Sequence[int] | None = None) -> Array:
        """[layers, rank, d]: the Prior Directions, fitted on the geometry scenes outside `fold`."""
        rank = self.params.analysis.rank if rank is None else rank
        folds = self.params.analysis.folds
        if not -1 <= fold < folds:
            raise LockinError(f"The folds are 0 to {folds - 1}, or -1 for a fit on all of them; not {fold}.")
        if not 1 <= rank <= (pairs := len(self.subspaces.pairs("stale", fold)[0])):
            raise LockinError(f"The rank must be from 1 to the {pairs} pairs of the fit, not {rank}.")
        if rank > (width := self.width):
            raise LockinError(f"Rank {rank} is above the model's width, {width}.")
        return self.subspaces.basis("stale", fold, rank, self._chosen(layers))

    def save_directions(self, path: str | Path, rank: int | None = None) -> None:
        """Write the Prior Directions of all geometry scenes, with their model, layers and wording, as safetensors."""
        model_info, params = self.measurements.model_info, self.params
        model = {"title": params.model.title, "identity": self.measurements.pinned_identity}
        model |= {"dtype": model_info["dtype"], "depth": model_info["depth"], "pinned": self.measurements.pinned}
        wording: dict[str, Any] = {"task": self.task.model_dump(exclude_defaults=True)}
        if params.has_history:
            wording["reference"] = "as many steps, all about other controls"
        else:
            wording |= {"notes": design.frames(params), "reference": params.prompts.fillers}
        basis, mean = self.basis(rank=rank), self.subspaces.mean_reference(ALL_FOLDS, self.layers)
        Directions(basis, mean, list(self.layers), model, wording, self.has_long_answers).save(Path(path))

    def edit(self, trials: pd.DataFrame, edits: Sequence[Edit], toward: pd.DataFrame | None = None) -> pd.DataFrame:
        """`trials` as they come out with one edit each, and the `margin_change` that it made.

        Every token of an answer is edited. With `toward`, those trials' runs stand in for the edits' `reference`.
        """
        jobs = one_edit_each(self.measurements, trials, edits, toward)
        _, results = evaluate(self.measurements, jobs + self.measurements.trial_jobs(trials), "Editing")
        trials = self.measurements.with_prompts(trials)
        before, after = (score(self.with_results(trials, results[side::2]), self.offsets) for side in (0, 1))
        return after.assign(margin_change=after.margin - before.margin)


def _with_ranks_that_fit(params: Params, items: pd.DataFrame) -> Params:
    """Refuse a rank above the training size. On a user's dataset, default ranks shrink to it instead."""
    analysis = params.analysis
    folds = items.fold[items.cohort == "geometry"]
    if folds.empty:
        return params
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
