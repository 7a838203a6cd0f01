"""The one place where work reaches a model: jobs that the store lacks go to a back end, whose results are stored."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import digest
from lockin_measure.arrays import Array
from lockin_measure.identity import IN_MEMORY, WeightWatch, is_same_model
from lockin_measure.jobs import progress
from lockin_measure.jobs.endpoint_backend import Served, Silent
from lockin_measure.jobs.given_trials import GivenTrials
from lockin_measure.jobs.job import Job, ReadTrial
from lockin_measure.jobs.keys import KEYED_COLUMNS, KeyedTrial, model_info_key, query_of
from lockin_measure.jobs.local_backend import Local
from lockin_measure.model import Loaded, Model, Query
from lockin_measure.params import ModelParams
from lockin_measure.storage.manifest import read_manifest
from lockin_measure.storage.store import Record, Store, from_16_bits, to_16_bits
from lockin_measure.storage.tables import rows_of

FORBID = "LOCKIN_NO_MEASURING"
NEEDS_WEIGHTS = "Geometry and edits need the model's weights, and an endpoint gives only its replies."


class MeasuringForbidden(LockinError):
    """A measurement is missing, and no model may be loaded for it."""


def may_measure() -> bool:
    return not os.environ.get(FORBID)


@contextmanager
def forbidding_measurement() -> Iterator[None]:
    """In this process, and in those that it starts."""
    before = os.environ.get(FORBID, "")
    os.environ[FORBID] = "1"
    try:
        yield
    finally:
        os.environ[FORBID] = before


def _unkeyed(queries: Iterable[Query]) -> list[Job]:
    """Jobs that are only counted."""
    return [Job(scene="", queries=(query,), keys=(), fields=(), work=ReadTrial((), "")) for query in queries]


class Measurements:
    """A model and its stored measurements. The model is loaded only when a job is missing.

    `folder` holds the screenshots of `design`, the study's main trials. An endpoint is asked only if the user has named
    it, which is what `may_contact` says.
    """

    def __init__(
        self,
        params: ModelParams,
        identity: dict[str, Any],
        folder: Path,
        store: Store,
        design: pd.DataFrame,
        loaded: Loaded | None = None,
        may_contact: bool = False,
    ) -> None:
        self.params, self.identity, self.folder, self.store = params, identity, folder, store
        self.scratch = Store(store.folder.parent / "scratch")
        # For the screenshots' features. Models with one vision encoder may be given the same folder.
        self.features = self.scratch.folder / "features" / digest(identity)
        self.may_contact = may_contact
        self.is_watched = progress.is_interactive  # whether someone waits, who would want to know a cost first
        self._design, self._loaded = design, loaded
        self._watch = loaded and WeightWatch(params, loaded, identity)
        self._model_info_key = model_info_key(identity, params.dtype)
        self._new_model_info: Record = {}  # stored with the first measurement, so that a mere look pins nothing
        self._image_digests: dict[str, str] = {}
        self._unconfirmed = {key for key, record in store.records.items() if params.endpoint and "reply" in record}
        self._given = GivenTrials([store, self.scratch])

    @cached_property
    def backend(self) -> Local | Served:
        if not may_measure():
            raise MeasuringForbidden(
                f"A measurement is missing from {self.folder}, and {FORBID} forbids loading the model."
            )
        if self.params.endpoint and not self.may_contact:
            raise LockinError(
                f"This needs replies from {self.params.endpoint}, which only the study's folder names. A folder may "
                "come from anyone, so nothing was sent. To ask that server, with your OPENAI_API_KEY, give a params "
                'file of your own, or `changes={"model": {"endpoint": ...}}`.'
            )
        if self.params.endpoint:
            return Served(self.params, self.folder, self.store)
        if self.identity["name"].startswith(IN_MEMORY) and not self._loaded:
            raise LockinError("This study measured a model in memory. To measure more, pass it to open_run as `model`.")
        if not (self._loaded or is_same_model(self.params, self.identity)):
            raise LockinError(
                f"{self.params.name} is not the checkpoint that {self.folder} measured: it has changed, or is not "
                "here. Open a params file that names the one to study."
            )
        first = self._design[(self._design.image == self._design.image[0]) & (self._design.condition == "irrelevant")]
        probes = list(map(query_of, rows_of(first)))
        pinned = self.store.records.get(self._model_info_key, {})
        return Local(self.params, self.folder, self.features, probes, pinned, self._loaded)

    def require_weights(self) -> None:
        if self.params.endpoint:
            raise LockinError(NEEDS_WEIGHTS)

    @property
    def local(self) -> Local:
        self.require_weights()
        assert isinstance(self.backend, Local)
        return self.backend

    def release(self) -> None:
        if "backend" in vars(self):
            self.backend.release()

    @property
    def known(self) -> bool:
        """Whether `model_info` can be had without loading the model."""
        return self._model_info_key in self.store.records or bool(self._new_model_info)

    @property
    def model_info(self) -> Record:
        """Depth, width, revision and dtype of the model, as first measured."""
        if not self.known:
            self._ask_first(_unkeyed(map(query_of, rows_of(self._design))))  # a key needs the model
            self._new_model_info = self.backend.model_info()
        return self.store.records.get(self._model_info_key, self._new_model_info)

    def _ask_first(self, jobs: Sequence[Job]) -> None:
        if may_measure() and self.is_watched():
            model_info = self.model_info if self.known else read_manifest(self.folder).get("model")
            progress.require_consent(jobs, self.params, model_info, self.folder)

    def model_for(self, queries: Sequence[Query]) -> Model:
        """The loaded model, for work that is no job of the study. The same is checked first as before any job."""
        self._ask_first(_unkeyed(queries))
        if self._watch:
            self._watch.require_unchanged()
        return self.local.model

    def _image_digest(self, image: str) -> str:
        if image not in self._image_digests:
            self._image_digests[image] = digest((self.folder / image).read_bytes())
        return self._image_digests[image]

    @property
    def pinned_identity(self) -> dict[str, Any]:
        """With the revisions that were measured."""
        model = self.identity | {"revision": self.model_info["revision"]}
        if "adapter" in self.model_info:
            model["adapter_revision"] = self.model_info["adapter"]["revision"]
        return model

    @property
    def pinned(self) -> Record:
        """What a file that the study hands on needs, to know its model again."""
        model_info = self.model_info
        has_no_name_to_go_by = "adapter" in model_info or bool(self._loaded)
        is_of_an_earlier_release = "weights" not in model_info
        if is_of_an_earlier_release and has_no_name_to_go_by and may_measure():
            model_info = self.local.model_info() | model_info
        return {key: model_info[key] for key in ("revision", "dtype", "adapter", "weights") if key in model_info}

    def keyed_trials(self, trials: pd.DataFrame) -> list[KeyedTrial]:
        model, rows = self.pinned_identity, rows_of(trials.filter(KEYED_COLUMNS))
        keyed_trials = [KeyedTrial.of(row, model, self.model_info["dtype"], self._image_digest) for row in rows]
        self._given.require_no_idle_change(trials, keyed_trials)
        return keyed_trials

    def with_prompts(self, trials: pd.DataFrame) -> pd.DataFrame:
        """Measured trials, each with the `prompt` that the model got."""
        keyed_trials = self.keyed_trials(trials)
        self._given.remember(trials, keyed_trials)  # one with a new note may be passed again, with its old prompt
        trials = trials.assign(prompt=[self.record(keyed.key)["prompt"] for keyed in keyed_trials])
        self._given.remember(trials, keyed_trials)
        return trials

    def keys(self, trials: pd.DataFrame) -> list[str]:
        return [keyed.key for keyed in self.keyed_trials(trials)]

    def record(self, key: str) -> Record:
        return self.scratch.records.get(key, {}) | self.store.records.get(key, {})

    def states(self, keys: Iterable[str], layers: Sequence[int]) -> Array:
        """[keys, layers, d], float64."""
        rows = [[record[f"state{layer}"] for layer in layers] for record in map(self.record, keys)]
        return from_16_bits(np.array(rows)).reshape(len(rows), len(layers), self.model_info["width"])

    def rounded(self, states: Array) -> Array:
        """States as they would come back from the store, so that an edit is the same on every path."""
        return from_16_bits(to_16_bits(states, self.model_info["dtype"]))

    def trial_jobs(self, trials: pd.DataFrame, layers: Sequence[int] = (), keep: bool = True) -> list[Job]:
        """Jobs for the decisions of `trials` and their states at `layers`; in the scratch folder unless `keep`."""
        if layers:
            self.require_weights()
        work = ReadTrial(tuple(layers), self.model_info["dtype"])
        fields = (*(Served if self.params.endpoint else Local).fields, *(f"state{layer}" for layer in layers))
        labels = trials.reindex(columns=["condition", "force"]).astype(str).fillna("")
        conditions = labels.condition + " " + labels.force
        alike = partial(Job, fields=fields, work=work, keep=keep)
        return [
            alike(scene=scene, queries=(keyed.query,), keys=(keyed.key,), condition=condition)
            for scene, keyed, condition in zip(trials.scene, self.keyed_trials(trials), conditions, strict=True)
        ]

    def _is_done(self, job: Job) -> bool:
        if job.keep:
            return not any(self.store.missing(key, job.fields) for key in job.keys)
        return all(self.record(key).keys() >= set(job.fields) for key in job.keys)

    def pending(self, jobs: Iterable[Job]) -> list[Job]:
        return [job for job in jobs if not self._is_done(job)]

    def _keep(self, results: Mapping[Job, Sequence[Record]]) -> None:
        files: dict[tuple[bool, str], dict[str, Record]] = defaultdict(lambda: defaultdict(dict))
        for job, records in results.items():
            for key, record in zip(job.keys, records, strict=True):
                files[job.keep, job.scene][key] |= record
        for (keep, scene), records_by_key in files.items():
            self.put(scene, records_by_key, keep)

    def put(self, name: str, records: dict[str, Record], keep: bool = True) -> None:
        if self._model_info_key not in self.store.records:
            self.store.put("model", {self._model_info_key: self._new_model_info})
        (self.store if keep else self.scratch).put(name, records)

    def confirm_replies(self, *conditions: Mapping[Query, str], will_add: bool) -> None:
        """Refuse an endpoint that serves another model now. If it is away, its replies may be read but not added to."""
        answered = [stored for stored in conditions if stored]
        if not (answered and may_measure() and self.may_contact and isinstance(self.backend, Served)):
            return
        try:
            self.backend.require_same_model(answered)
        except Silent as error:
            if will_add:
                raise
            tell(f"These are stored replies, and whether the same model is still served is not known. {error}")

    def _confirm_conditions(self, jobs: Sequence[Job], will_add: bool) -> None:
        """Those of the study and of `jobs`, each once. A reply that came in this run needs no confirming."""
        if not self._unconfirmed:
            return
        conditions: dict[str, dict[Query, str]] = defaultdict(dict)
        wanted = [job for job in [*self._design_jobs, *jobs] if job.keys[0] in self._unconfirmed]
        for job in sorted(wanted, key=lambda job: job.keys):  # a key is a hash, so this is a random order
            conditions[job.condition][job.queries[0]] = self.record(job.keys[0])["reply"]
        self.confirm_replies(*conditions.values(), will_add=will_add)
        self._unconfirmed -= {job.keys[0] for job in wanted}

    @cached_property
    def _design_jobs(self) -> list[Job]:
        return self.trial_jobs(self._design)

    def measure(self, jobs: Iterable[Job], label: str = "Measuring", faults_too: bool = False) -> None:
        """With `faults_too`, an endpoint is asked again for what it gave no reply to."""

        def has_no_reply(job: Job) -> bool:
            return faults_too and self.may_contact and self.record(job.keys[0]).keys() == {"prompt", "fault"}

        jobs = list(dict.fromkeys(jobs))
        missing = [job for job in jobs if not self._is_done(job) or has_no_reply(job)]
        missing.sort(key=lambda job: (job.scene, job.image))
        if missing:
            self._ask_first(missing)
        if missing and self._watch:
            self._watch.require_unchanged()
        self._confirm_conditions(jobs, will_add=bool(missing))
        for results in self.backend.measure(missing, label) if missing else ():
            self._keep(results)
