"""The one place where work reaches the model: jobs are grouped by screenshot, run if missing, and stored."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import digest
from lockin_utils.arrays import Array
from lockin_utils.model.identity import IN_MEMORY
from lockin_utils.model.prompting import Query
from lockin_utils.params import ModelParams
from lockin_utils.stimuli.images import open_screenshot
from lockin_utils.storage.store import Record, Store, from_16_bits, to_16_bits
from lockin_utils.storage.tables import rows_of
from lockin_utils.study.jobs import Job, ReadTrial
from lockin_utils.study.keys import KEYED_COLUMNS, Request, card_key, query_of
from lockin_utils.study.progress import progress

if TYPE_CHECKING:
    from lockin_utils.model.engine import Engine
    from lockin_utils.model.loading import Loaded
    from lockin_utils.model.seeing import Screen
    from lockin_utils.study.performing import Performer

FORBID = "LOCKIN_NO_MEASURING"


def may_measure() -> bool:
    return not os.environ.get(FORBID)


class Meter:
    """A model and its stored measurements. The model is loaded only when a job is missing."""

    def __init__(
        self,
        params: ModelParams,
        identity: dict[str, Any],
        folder: Path,
        store: Store,
        probes: pd.DataFrame,
        loaded: "Loaded | None" = None,
    ) -> None:
        """`folder` holds the screenshots. The fast path is checked on the trials `probes`, all of one screenshot."""
        self.params = params
        self.identity = identity
        self.folder = folder
        self.store = store
        self.scratch = Store(store.folder.parent / "scratch")
        self._probes = probes.to_dict("records")
        self._loaded = loaded
        self._card_key = card_key(identity, params.dtype)
        self._new_card: Record = {}  # stored with the first measurement, so that a mere look pins nothing
        self._image_digests: dict[str, str] = {}
        # For the screenshots' features. Models with one vision encoder may be given the same folder.
        self.shelf = self.scratch.folder / "features" / digest(identity)

    @cached_property
    def engine(self) -> "Engine":
        if not may_measure():
            raise LockinError(f"A measurement is missing from {self.folder}, and {FORBID} forbids loading the model.")
        if self.identity["name"].startswith(IN_MEMORY) and not self._loaded:
            raise LockinError("This study measured a model in memory. To measure more, pass it to open_run as `model`.")
        from lockin_utils.model import loading  # torch takes seconds to import, and a measured study never needs it

        pinned = self.store.records.get(self._card_key, {})
        image = open_screenshot(self.folder, self._probes[0]["image"])
        queries = [query_of(trial) for trial in self._probes]
        engine, self._new_card = loading.load_engine(self.params, image, queries, pinned, self._loaded)
        adapter_revision = self._new_card.get("adapter", {}).get("revision")
        engine.eyes.shelf = self.shelf / digest([self._new_card["revision"], adapter_revision, self._new_card["dtype"]])
        if pinned and "adapter" in self._new_card and "adapter" not in pinned:
            raise LockinError(f"{self.store.folder} was measured without this model's adapter. Choose another --out.")
        first_budget = pinned.get("token_budget", self.params.token_budget)
        if first_budget != self.params.token_budget and pinned["dtype"] != "float32":
            tell(
                f"This study began with model.token_budget: {first_budget}. In {pinned['dtype']}, batches of another "
                "size round differently, which can move a margin by a few tenths."
            )
        return engine

    @property
    def known(self) -> bool:
        """Whether `card` can be had without loading the model."""
        return self._card_key in self.store.records or bool(self._new_card)

    @property
    def card(self) -> Record:
        """Depth, width, revision and dtype of the model, as first measured."""
        if not self.known:
            _ = self.engine
        return self.store.records.get(self._card_key, self._new_card)

    def _image_digest(self, image: str) -> str:
        if image not in self._image_digests:
            self._image_digests[image] = digest((self.folder / image).read_bytes())
        return self._image_digests[image]

    def requests(self, trials: pd.DataFrame) -> list[Request]:
        model = self.identity | {"revision": self.card["revision"]}
        if "adapter" in self.card:
            model["adapter_revision"] = self.card["adapter"]["revision"]
        rows = rows_of(trials.filter(KEYED_COLUMNS))
        return [Request.of(row, model, self.card["dtype"], self._image_digest) for row in rows]

    def keys(self, trials: pd.DataFrame) -> list[str]:
        return [request.key for request in self.requests(trials)]

    def record(self, key: str) -> Record:
        return self.scratch.records.get(key, {}) | self.store.records.get(key, {})

    def states(self, keys: Iterable[str], layers: Sequence[int]) -> Array:
        """[keys, layers, d], float64."""
        rows = [[record[f"state{layer}"] for layer in layers] for record in map(self.record, keys)]
        return from_16_bits(np.array(rows)).reshape(len(rows), len(layers), self.card["width"])

    def rounded(self, states: Array) -> Array:
        """States as they would come back from the store, so that an edit is the same on every path."""
        return from_16_bits(to_16_bits(states, self.card["dtype"]))

    def trial_jobs(self, trials: pd.DataFrame, layers: Sequence[int] = (), keep: bool = True) -> list[Job]:
        """Jobs for the logits of `trials` and their states at `layers`; in the scratch folder unless `keep`."""
        work = ReadTrial(tuple(layers), self.card["dtype"])
        fields = ("logits", *(f"state{layer}" for layer in layers))
        return [
            Job(scene, image, (request.query,), (request.key,), fields, work, keep)
            for scene, image, request in zip(trials.scene, trials.image, self.requests(trials), strict=True)
        ]

    def _is_done(self, job: Job) -> bool:
        if job.keep:
            return not any(self.store.missing(key, job.fields) for key in job.keys)
        return all(self.record(key).keys() >= set(job.fields) for key in job.keys)

    def pending(self, jobs: Iterable[Job]) -> list[Job]:
        return [job for job in jobs if not self._is_done(job)]

    @cached_property
    def _performer(self) -> "Performer":
        from lockin_utils.study.performing import Performer

        return Performer(self.engine, self.folder, self.params.token_budget)

    def see(self, image: str, query: Query) -> "Screen":
        return self._performer.see(image, query)

    def perform(self, jobs: Sequence[Job], run: Any = None) -> dict[Job, Sequence[Record]]:
        """Each job's records. Nothing is stored."""
        return self._performer.perform(jobs, run)

    def _keep_card(self) -> None:
        if self._card_key not in self.store.records:
            self.store.put("model", {self._card_key: self._new_card})

    def _keep_results(self, results: dict[Job, Sequence[Record]]) -> None:
        """Of one screenshot."""
        kept: dict[str, Record] = defaultdict(dict)
        scratch: dict[str, Record] = defaultdict(dict)
        for job, records in results.items():
            for key, record in zip(job.keys, records, strict=True):
                (kept if job.keep else scratch)[key] |= record
        scene = next(iter(results)).scene
        self.scratch.put(scene, scratch)
        self.store.put(scene, kept)

    def measure(self, jobs: Iterable[Job], label: str = "Measuring", run: Any = None) -> None:
        """`run` is handed to the work that needs fits."""
        by_image: dict[str, list[Job]] = defaultdict(list)
        for job in sorted(self.pending(jobs), key=lambda job: (job.scene, job.image)):
            by_image[job.image].append(job)
        if not by_image:
            return
        _ = self.engine  # loading is not part of the pace
        with progress(label, by_image) as done:
            for batch in self._performer.batches(by_image):
                results = self.perform([job for image in batch for job in by_image[image]], run)
                done.finished(batch)
                self._keep_card()
                for image in batch:
                    self._keep_results({job: results[job] for job in by_image[image]})
