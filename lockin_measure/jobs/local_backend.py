"""The back end for a model whose weights are here: it hands jobs to the engine, and makes records of its runs."""

import gc
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import digest
from lockin_measure.jobs.job import Job
from lockin_measure.jobs.progress import progress
from lockin_measure.model import Group, Loaded, Model, OutOfMemory, PromptRun, Query, read
from lockin_measure.params import ModelParams
from lockin_measure.stimuli.images import open_screenshot
from lockin_measure.stimuli.spans import TracedQuery, name_spans
from lockin_measure.storage.store import Record

Results = dict[Job, Sequence[Record]]


def _company(job: Job) -> Hashable:
    """A trace keeps every token's states, so only the jobs of one traced question are run together."""
    query = job.queries[0]
    return (job.image, query.pieces[-1]) if isinstance(query, TracedQuery) else None


def _name_spans(prompt_runs: Iterable[PromptRun]) -> None:
    for prompt_run in prompt_runs:
        if isinstance(prompt_run.prompt.query, TracedQuery) and not prompt_run.spans:
            name_spans(prompt_run, prompt_run.prompt.query)


def _results(prompts: Mapping[Job, Sequence[PromptRun]]) -> Results:
    _name_spans(prompt_run for prompt_runs in prompts.values() for prompt_run in prompt_runs)
    rows = {job: job.work.rows(prompt_runs) for job, prompt_runs in prompts.items()}
    read([prompt_run for job in prompts for own in rows[job] for prompt_run in own if prompt_run])
    return {job: [job.work.record(own, prompts[job]) for own in rows[job]] for job in prompts}


class Local:
    """`folder` holds the screenshots, and `features` their features. The fast path is checked on `probes`.

    `pinned` is what was recorded of the model when it was first measured, or empty.
    """

    fields = ("logits",)  # of a trial that is done

    def __init__(
        self,
        params: ModelParams,
        folder: Path,
        features: Path,
        probes: Sequence[Query],
        pinned: Record,
        loaded: Loaded | None,
    ) -> None:
        self.params, self.features = params, features
        self._folder, self._open = folder, partial(open_screenshot, folder)
        self._probes, self._pinned, self._loaded = probes, pinned, loaded

    def _with_pinned_budget(self) -> ModelParams:
        """In half precision, batches of another size round differently, which can move a margin by a few tenths."""
        first = self._pinned.get("token_budget", self.params.token_budget)
        if first == self.params.token_budget or self._pinned["dtype"] == "float32":
            return self.params
        tell(f"In half precision a study keeps its first model.token_budget, {first}. Another needs a new --out.")
        return self.params.model_copy(update={"token_budget": first})

    @cached_property
    def model(self) -> Model:
        image = self._open(self._probes[0].image)
        model = Model.from_settings(self._with_pinned_budget(), image, self._probes, self._pinned, self._loaded)
        model_info = model.model_info
        if self._pinned and "adapter" in model_info and "adapter" not in self._pinned:
            raise LockinError(f"{self._folder} was measured without this model's adapter. Choose another --out.")
        adapter_revision = model_info.get("adapter", {}).get("revision")
        model.cache_features(self.features / digest([model_info["revision"], adapter_revision, model_info["dtype"]]))
        return model

    def model_info(self) -> Record:
        return self.model.model_info

    def borrow(self, other: "Local") -> None:
        """Use the other's model, which must be the same."""
        self.model = other.model

    def release(self) -> None:
        """Give the model's memory back, for another process."""
        if vars(self).pop("model", None):
            from lockin_measure.model import free_device_memory

            gc.collect()
            free_device_memory()

    def prompt_runs(self, queries: Sequence[Query]) -> list[PromptRun]:
        """A few, in one batch."""
        names = sorted({name for query in queries for name in query.screenshots})
        prompt_runs = self.model.prompt_runs(queries, {name: self._open(name) for name in names})
        _name_spans(prompt_runs)
        return prompt_runs

    def _halve_budget(self) -> None:
        if (dtype := self.model_info()["dtype"]) != "float32":
            raise OutOfMemory(
                f"In {dtype}, smaller batches would round differently from the study's others. Free the device, or "
                "begin again with a lower model.token_budget and another --out."
            )
        if self.model.token_budget == 1:
            raise OutOfMemory
        self.model.token_budget //= 2

    def _together(self, jobs: Sequence[Job]) -> Iterator[Results]:
        """A batch at a time. If memory runs out, the budget is halved."""
        done: set[Job] = set()
        while waiting := [job for job in jobs if job not in done]:
            groups = [Group(job.queries, job.edits) for job in waiting]
            try:
                with closing(self.model.batches(groups, self._open)) as batches:
                    for batch in batches:
                        results = _results({waiting[number]: prompt_runs for number, prompt_runs in batch.items()})
                        done.update(results)
                        yield results
            except OutOfMemory:
                self._halve_budget()

    def _batches(self, jobs: Sequence[Job]) -> Iterator[Results]:
        companies = defaultdict(list)
        for job in jobs:
            companies[_company(job)].append(job)
        for company in companies.values():
            yield from self._together(company)

    def perform(self, jobs: Sequence[Job]) -> Results:
        """Nothing is stored."""
        return {job: records for results in self._batches(jobs) for job, records in results.items()}

    def measure(self, jobs: Sequence[Job], label: str) -> Iterator[Results]:
        """The first screenshot goes alone, so that its time is soon known."""
        first = [job for job in jobs if job.image == jobs[0].image]
        others = [job for job in jobs if job.image != jobs[0].image]
        with progress(label, jobs, self.model_info()) as done:
            for results in chain(self._batches(first), self._batches(others)):
                done.finished(results)
                yield results
