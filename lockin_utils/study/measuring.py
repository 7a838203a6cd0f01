"""The one place where work reaches the model: jobs are grouped by screenshot, run if missing, and stored."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from lockin_utils.arrays import Array
from lockin_utils.errors import LockinError
from lockin_utils.model.prompting import Query
from lockin_utils.params import ModelParams
from lockin_utils.stimuli.images import open_image
from lockin_utils.storage.files import digest
from lockin_utils.storage.store import Record, Store, from_16_bits, to_16_bits

if TYPE_CHECKING:
    from lockin_utils.model.engine import Case, Engine

# Part of every key. Raise it when the same request would give another result.
RECIPE = 1
FORBID = "LOCKIN_NO_MEASURING"


@dataclass(frozen=True)
class Job:
    """Work on one screenshot: `compute` gets `queries`, read, and returns a record with `fields` for each key."""

    scene: str
    image: str
    queries: tuple[Query, ...]
    keys: tuple[str, ...]
    fields: tuple[str, ...]
    compute: Callable[[Sequence["Case"]], Sequence[Record]]
    keep: bool = True


def query_of(trial: Mapping[Any, Any]) -> Query:
    return Query(f"{trial['note']}\n{trial['question']}".strip(), trial["prefill"], tuple(trial["options"]))


def fingerprint(folder: Path) -> str:
    """Identifies a local checkpoint by content: small files whole, large ones at 1,024 evenly spaced spots."""
    parts = []
    for path in sorted(folder.iterdir()):
        if path.suffix in {".json", ".jinja", ".py", ".model", ".safetensors", ".bin"} and (
            size := path.stat().st_size
        ):
            with path.open("rb") as file:
                spots = range(0, size, max(size // 1024, 4096))
                parts.append(
                    [path.name, size, digest(b"".join(file.read(4096) for spot in spots if file.seek(spot) >= 0))]
                )
    return digest(parts)


def model_identity(params: ModelParams) -> dict[str, Any]:
    """What determines a model's results. Device and batch size do not, and defaults are left out."""
    keyed = {"name", "revision", "processor_class", "processor", "chat_template"}
    identity = params.model_dump(include=keyed, exclude_defaults=True)
    return identity | ({"name": fingerprint(Path(params.name))} if Path(params.name).is_dir() else {})


class Meter:
    """A model and its stored measurements. The model is loaded only when a job is missing."""

    def __init__(self, params: ModelParams, folder: Path, probes: pd.DataFrame, identity: dict[str, Any]) -> None:
        self.params, self.folder, self.identity = params, folder, identity
        self.store, self.scratch = Store(folder / "measurements"), Store(folder / "scratch")
        self._probes = probes.to_dict("records")
        self._card_key = digest([RECIPE, "model", identity, params.dtype])
        self._image_digest = cache(lambda image: digest((folder / image).read_bytes()))

    @cached_property
    def engine(self) -> "Engine":
        if os.environ.get(FORBID):
            raise LockinError(f"A measurement is missing from {self.folder}, and {FORBID} forbids loading the model.")
        from lockin_utils import loading  # torch takes seconds to import, and a measured study never needs it

        # An unpinned revision and an automatic dtype stay what they were when the run was first measured.
        first = self.store.records.get(self._card_key, {})
        params = self.params.model_copy(update={name: first[name] for name in ("revision", "dtype") if name in first})
        image = open_image(self.folder / self._probes[0]["image"])
        engine, gap = loading.load_engine(params, image, [query_of(trial) for trial in self._probes])
        card = {"depth": len(engine.layers), "width": engine.width, "self_check": gap, "device": engine.device.type}
        card |= {"revision": loading.resolved_revision(params), "dtype": loading.choose_dtype(params)}
        self.store.put("model", {self._card_key: card | {"libraries": loading.versions()}})
        return engine

    @property
    def known(self) -> bool:
        """Whether `card` can be had without loading the model."""
        return self._card_key in self.store.records

    @property
    def card(self) -> Record:
        """Depth, width, revision and dtype of the model, as first measured."""
        if not self.known:
            _ = self.engine
        return self.store.records[self._card_key]

    def keys(self, trials: pd.DataFrame) -> list[str]:
        model = [RECIPE, self.identity | {"revision": self.card["revision"]}, self.card["dtype"]]
        parts = trials[["image", "note", "question", "prefill", "options"]].itertuples(index=False)
        return [digest([*model, self._image_digest(image), *text]) for image, *text in parts]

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

        def compute(cases: Sequence["Case"]) -> list[Record]:
            reading, dtype = cases[0].reading, self.card["dtype"]
            states = {f"state{layer}": to_16_bits(reading.vectors[layer], dtype) for layer in layers}
            mass = np.array([reading.mass], np.float32)
            return [{"logits": reading.logits, "mass": mass, "prompt": cases[0].prompt} | states]

        fields = ("logits", *(f"state{layer}" for layer in layers))
        return [
            Job(trial["scene"], trial["image"], (query_of(trial),), (key,), fields, compute, keep)
            for trial, key in zip(trials.to_dict("records"), self.keys(trials), strict=True)
        ]

    def pending(self, jobs: Iterable[Job]) -> list[Job]:
        def missing(job: Job, key: str) -> bool:
            return self.store.missing(key, job.fields) and (job.keep or not self.record(key).keys() >= set(job.fields))

        return [job for job in jobs if any(missing(job, key) for key in job.keys)]

    def measure(self, jobs: Iterable[Job], label: str = "Measuring") -> None:
        by_image: dict[tuple[str, str], list[Job]] = defaultdict(list)
        for job in self.pending(jobs):
            by_image[job.scene, job.image].append(job)
        if not by_image:
            return
        engine = self.engine
        queries = {
            image: list(dict.fromkeys(q for job in work for q in job.queries)) for image, work in by_image.items()
        }
        # The bar counts rough cost, so that the time left holds when scenes differ in size.
        costs = {image: 10 + len(queries[image]) + sum(len(j.keys) for j in by_image[image]) / 20 for image in by_image}
        layout = "{desc}: {percentage:3.0f}%|{bar:24}| {elapsed} so far, {remaining} left"
        title = f"{label} on {len(by_image)} screenshots"
        with tqdm(total=sum(costs.values()) + 1e-6, desc=title, bar_format=layout, smoothing=0) as bar:
            for (scene, image), work in sorted(by_image.items()):
                asked = queries[scene, image]
                cases = dict(zip(asked, engine.read(engine.see(open_image(self.folder / image)), asked), strict=True))
                results: dict[bool, dict[str, Record]] = {True: defaultdict(dict), False: defaultdict(dict)}
                for job in work:
                    for key, record in zip(job.keys, job.compute([cases[q] for q in job.queries]), strict=True):
                        results[job.keep][key] |= record
                self.scratch.put(scene, results[False])
                self.store.put(scene, results[True])
                bar.update(costs[scene, image])
