"""The back end for a model whose weights are here: jobs go to the engine in batches within the token budget."""

import gc
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import digest
from lockin_utils.model.lanes import Lane, read
from lockin_utils.model.load_errors import OutOfMemory
from lockin_utils.model.prompts import Query
from lockin_utils.params import ModelParams
from lockin_utils.stimuli.images import open_screenshot
from lockin_utils.storage.store import Record
from lockin_utils.study.jobs import Job
from lockin_utils.study.progress import progress

if TYPE_CHECKING:
    from lockin_utils.model.engine import Engine
    from lockin_utils.model.loading import Loaded
    from lockin_utils.model.vision import Prepared

Results = dict[Job, Sequence[Record]]
PROMPT_TOKENS = 64  # about so many follow a screenshot
EDIT_TOKENS, EDITED_REPLY_TOKENS = 1, 24  # an edited lane takes about the memory of so many, or with a reply so many
MOST_SCREENSHOTS = 16  # in a batch, which is also the most that a kill can lose


def _queries(jobs: Sequence[Job]) -> list[Query]:
    return list(dict.fromkeys(query for job in jobs for query in job.queries))


def _company(job: Job) -> Hashable:
    """A trace keeps every token's states, so only the jobs of one traced question are run together."""
    marks = job.queries[0].marks
    return (job.image, marks[-1]) if marks else None


class Local:
    """`folder` holds the screenshots, and `features` their features. The fast path is checked on `probes`.

    `pinned` is the model's card as it was first measured, or empty.
    """

    fields = ("logits",)  # of a trial that is done

    def __init__(
        self,
        params: ModelParams,
        folder: Path,
        features: Path,
        probes: Sequence[Query],
        pinned: Record,
        loaded: "Loaded | None",
    ) -> None:
        self.params, self.folder, self.features = params, folder, features
        self._probes, self._pinned, self._loaded = probes, pinned, loaded
        self._longest_opening = 0  # so far. Until there is one, a screenshot goes alone
        self._coming: dict[str, Future[Prepared]] = {}
        self._has_traced = False

    def _with_pinned_budget(self) -> ModelParams:
        """In half precision, batches of another size round differently, which can move a margin by a few tenths."""
        first = self._pinned.get("token_budget", self.params.token_budget)
        if first == self.params.token_budget or self._pinned["dtype"] == "float32":
            return self.params
        tell(f"In half precision a study keeps its first model.token_budget, {first}. Another needs a new --out.")
        return self.params.model_copy(update={"token_budget": first})

    @cached_property
    def _engine_and_card(self) -> tuple["Engine", Record]:
        from lockin_utils.model import loading  # torch takes seconds to import, and a measured study never needs it

        image = open_screenshot(self.folder, self._probes[0].image)
        engine, card = loading.load_engine(self._with_pinned_budget(), image, self._probes, self._pinned, self._loaded)
        if self._pinned and "adapter" in card and "adapter" not in self._pinned:
            raise LockinError(f"{self.folder} was measured without this model's adapter. Choose another --out.")
        adapter_revision = card.get("adapter", {}).get("revision")
        engine.vision.cache = self.features / digest([card["revision"], adapter_revision, card["dtype"]])
        return engine, card

    @property
    def engine(self) -> "Engine":
        return self._engine_and_card[0]

    def card(self) -> Record:
        return self._engine_and_card[1]

    def borrow(self, other: "Local") -> None:
        """Use the other's model, which must be the same."""
        self._engine_and_card = other._engine_and_card

    def release(self) -> None:
        """Give the model's memory back, for another process."""
        if vars(self).pop("_engine_and_card", None):
            from lockin_utils.model.hooks import free_device_memory

            gc.collect()
            free_device_memory()

    def lanes(self, queries: Sequence[Query]) -> list[Lane]:
        names = {name for query in queries for name in query.screenshots}
        screenshots = {
            name: self._coming[name].result() if name in self._coming else open_screenshot(self.folder, name)
            for name in sorted(names)
        }
        lanes = self.engine.lanes(queries, screenshots)
        self._longest_opening = max(self._longest_opening, *(len(lane.opening.ids) for lane in lanes))
        if lanes[0].spans and not self._has_traced:
            from lockin_utils.model.self_check import check_tracing

            check_tracing(self.engine, lanes[0])
            self._has_traced = True
        return lanes

    def _tokens(self, jobs: Sequence[Job]) -> int:
        queries = _queries(jobs)
        openings = len({query.start for query in queries}) * (self._longest_opening or self.engine.decoder.budget)
        edits = sum(job.edits * (EDITED_REPLY_TOKENS if job.queries[0].longest_reply else EDIT_TOKENS) for job in jobs)
        return openings + len(queries) * PROMPT_TOKENS + edits

    def _count_that_fit(self, parts: Sequence[Sequence[Job]]) -> int:
        """Of the first parts. It is at least one. A screenshot that fills the budget still has room for its edits."""
        budget = self.engine.decoder.budget
        room = max(budget, (self._longest_opening or budget) + budget // 2)
        jobs = list(parts[0])
        for count, part in enumerate(parts[1:], 1):
            jobs += part
            if self._tokens(jobs) > room:
                return count
        return len(parts)

    def _perform_together(self, jobs: Sequence[Job]) -> Results:
        queries = _queries(jobs)
        lanes = dict(zip(queries, self.lanes(queries), strict=True))
        try:
            prompts = {job: [lanes[query] for query in job.queries] for job in jobs}
            rows = {job: job.work.rows(prompts[job]) for job in jobs}
            read([lane for job in jobs for own in rows[job] for lane in own if lane])
            return {job: [job.work.record(own, prompts[job]) for own in rows[job]] for job in jobs}
        finally:
            lanes[queries[0]].tree.clear()

    def _halve_budget(self, jobs: Sequence[Job]) -> None:
        decoder, dtype = self.engine.decoder, self.card()["dtype"]
        if dtype != "float32":
            raise OutOfMemory(
                f"In {dtype}, smaller batches would round differently from the study's others. Free the device, or "
                "begin again with a lower model.token_budget and another --out."
            )
        if decoder.budget == 1:
            raise OutOfMemory
        decoder.budget = max(min(decoder.budget, self._tokens(jobs)) // 2, 1)

    def _parts(self, jobs: Sequence[Job]) -> list[list[Job]]:
        """Jobs that share their prompts' openings stay together, unless their edits fill the budget."""
        by_start = defaultdict(list)
        for job in jobs:
            by_start[job.queries[0].start].append(job)
        parts = []
        for alike in by_start.values():
            plain = [job for job in alike if not job.edits or _company(job)]
            parts += [plain, *([job] for job in alike if job not in plain)]
        return [part for part in parts if part]

    def perform(self, jobs: Sequence[Job]) -> Results:
        """Nothing is stored. If memory runs out, the budget is halved."""
        companies = defaultdict(list)
        for job in jobs:
            companies[_company(job)].append(job)
        results: Results = {}
        for parts in map(self._parts, companies.values()):
            while parts:
                count = self._count_that_fit(parts)
                together = [job for part in parts[:count] for job in part]
                try:
                    results |= self._perform_together(together)
                    parts = parts[count:]
                except OutOfMemory:
                    self._halve_budget(together)
        return results

    def _batches(self, by_image: Mapping[str, Sequence[Job]]) -> Iterator[Sequence[str]]:
        """The first screenshot goes alone, so that its time is soon known. The next ones are prepared meanwhile."""
        waiting, prepare = list(by_image), self.engine.vision.prepare_aside

        def prepared(image: str) -> "Prepared":
            return prepare(open_screenshot(self.folder, image))

        most = 1
        with ThreadPoolExecutor(1) as pool:
            try:
                while waiting:
                    count = self._count_that_fit([by_image[image] for image in waiting[:most]])
                    soon = waiting[: 2 * count]
                    self._coming = {image: self._coming.get(image) or pool.submit(prepared, image) for image in soon}
                    yield waiting[:count]
                    waiting, most = waiting[count:], MOST_SCREENSHOTS
            finally:
                self._coming = {}

    def measure(self, jobs: Sequence[Job], label: str) -> Iterator[Results]:
        by_image: dict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            by_image[job.image].append(job)
        with progress(label, by_image, self.card()) as done:
            for batch in self._batches(by_image):
                results = self.perform([job for image in batch for job in by_image[image]])
                done.finished(batch)
                yield results
