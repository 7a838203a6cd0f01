"""Jobs, put to the engine in batches of screenshots. The next batch's images are prepared meanwhile."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from lockin_kit.errors import LockinError
from lockin_utils.chat import shots
from lockin_utils.model.answers import ask
from lockin_utils.model.diagnosis import OUT_OF_MEMORY, is_out_of_memory
from lockin_utils.model.engine import Engine
from lockin_utils.model.prompting import Query
from lockin_utils.model.seeing import Prepared, Screen, View
from lockin_utils.model.tracing import Traceable
from lockin_utils.stimuli.images import open_screenshot
from lockin_utils.storage.store import Record
from lockin_utils.study.jobs import Job, ReadTrial, SharedWork

T = TypeVar("T")
PROMPT_TOKENS = 64  # about so many follow a screenshot
EDIT_TOKENS = 16  # an arm, with its draws, takes about the memory of so many
MOST_SCREENSHOTS = 16  # in a batch, which is also the most that a kill can lose
Asking = tuple[str, Query]  # a prompt, on its screenshot


def _askings(jobs: Iterable[Job]) -> list[Asking]:
    return list(dict.fromkeys((job.image, query) for job in jobs for query in job.queries))


def _screens_of(job: Job) -> Hashable:
    return job.image, frozenset(query.opening for query in job.queries)


def _runs_alone(job: Job) -> bool:
    """An edited click grows a tree of its own."""
    return bool(job.queries[0].answers) and not isinstance(job.work, ReadTrial)


def _edit_tokens(job: Job) -> int:
    """Until its job is done, each edit holds a probability for every token of the vocabulary."""
    return len(job.keys) * EDIT_TOKENS if isinstance(job.work, SharedWork) else 0


def _first_that_fit(things: Sequence[T], cost: Callable[[T], int], room: int) -> Sequence[T]:
    """At least one."""
    for count, thing in enumerate(things):
        room -= cost(thing)
        if room < 0:
            return things[: max(count, 1)]
    return things


def _in_parts(things: Sequence[T], cost: Callable[[T], int], room: int) -> Iterator[Sequence[T]]:
    while things:
        yield (part := _first_that_fit(things, cost, room))
        things = things[len(part) :]


class Performer:
    """`folder` holds the screenshots."""

    def __init__(self, engine: Engine, folder: Path, budget: int) -> None:
        self.engine, self.folder, self.budget = engine, folder, budget
        self._longest_screen = 0  # so far. Until there is one, a screenshot goes alone
        self._coming: dict[str, Future[Prepared]] = {}

    def _tokens(self, jobs: Sequence[Job]) -> int:
        askings = _askings(jobs)
        screens = {(image, query.opening) for image, query in askings}
        screen_tokens = len(screens) * (self._longest_screen or self.budget)
        return screen_tokens + len(askings) * PROMPT_TOKENS + sum(map(_edit_tokens, jobs))

    def batches(self, by_image: Mapping[str, Sequence[Job]]) -> Iterator[Sequence[str]]:
        """The screenshots, in batches within the token budget. The first goes alone, so its time is soon known."""
        waiting = list(by_image)
        prepare = self.engine.eyes.prepare_aside

        def prepared(image: str) -> Prepared:
            return prepare(open_screenshot(self.folder, image))

        most = 1
        with ThreadPoolExecutor(1) as pool:
            try:
                while waiting:
                    batch = _first_that_fit(waiting[:most], lambda image: self._tokens(by_image[image]), self.budget)
                    soon = waiting[: 2 * len(batch)]
                    self._coming = {image: self._coming.get(image) or pool.submit(prepared, image) for image in soon}
                    yield batch
                    waiting, most = waiting[len(batch) :], MOST_SCREENSHOTS
            finally:
                self._coming = {}

    def _prepared(self, image: str) -> Prepared:
        if image in self._coming:
            return self._coming[image].result()
        return self.engine.eyes.prepare(open_screenshot(self.folder, image))

    def _views(self, askings: Sequence[Asking]) -> list[View]:
        """Prompts with one opening get the same view."""
        paths = {shot.path or image for image, query in askings for shot in shots(query.opening)}
        prepared = {path: self._prepared(path) for path in paths}
        views = {
            (image, query.opening): View(prepared[image], query.opening, query.commands, prepared)
            for image, query in askings
        }
        return [views[image, query.opening] for image, query in askings]

    def _screens(self, askings: Sequence[Asking]) -> list[Screen]:
        views = self._views(askings)
        distinct = list(dict.fromkeys(views))
        screens = dict(zip(distinct, self.engine.eyes.see_all(distinct), strict=True))
        self._longest_screen = max(self._longest_screen, *(screen.length for screen in screens.values()))
        return [screens[view] for view in views]

    def see(self, image: str, query: Query) -> Screen:
        return self._screens([(image, query)])[0]

    def _read(self, jobs: Sequence[Job]) -> dict[Asking, Any]:
        """Each prompt primed for edits; or, if it has whole answers, asked; or ready to be traced."""
        askings = _askings(jobs)
        queries = [query for _, query in askings]
        read: Sequence[Any]
        if jobs[0].traced_item:
            read = [Traceable(self.engine, *pair) for pair in zip(self._views(askings), queries, strict=True)]
        elif queries[0].answers:
            read = ask(self.engine, self._screens(askings), queries)
        else:
            read = self.engine.read_all(self._screens(askings), queries)
        return dict(zip(askings, read, strict=True))

    def _groups(self, jobs: Sequence[Job]) -> Iterator[list[Job]]:
        """The jobs whose prompts are read together. Their screens are all in memory at once."""
        alone = defaultdict(list)
        by_screens = defaultdict(list)
        for job in jobs:
            if job.traced_item or _runs_alone(job):
                alone[job.image, job.traced_item or job.queries].append(job)
            else:
                by_screens[_screens_of(job)].append(job)
        waiting = list(by_screens.values())
        while waiting:  # the budget and the screens' length may change meanwhile
            together = _first_that_fit(waiting, self._tokens, self.budget)
            yield [job for own in together for job in own]
            waiting = waiting[len(together) :]
        yield from alone.values()

    def _perform_group(self, jobs: Sequence[Job], run: Any) -> dict[Job, Sequence[Record]]:
        read = self._read(jobs)
        prompts = {job: [read[job.image, query] for query in job.queries] for job in jobs}
        results: dict[Job, Sequence[Record]] = {}
        shared: dict[type[SharedWork], list[Job]] = defaultdict(list)
        for job in jobs:
            if isinstance(job.work, SharedWork):
                shared[type(job.work)].append(job)
            else:
                results[job] = job.work.perform(prompts[job], self.engine, run)
        for kind, own in shared.items():
            for some in _in_parts(own, _edit_tokens, self.budget):  # one screenshot may have more than fit
                records = kind.perform_all([job.work for job in some], [prompts[job] for job in some], self.engine, run)
                results |= zip(some, records, strict=True)
        return results

    def perform(self, jobs: Sequence[Job], run: Any) -> dict[Job, Sequence[Record]]:
        """If the screens of a group fill the memory by themselves, the groups are halved."""
        results: dict[Job, Sequence[Record]] = {}
        for group in self._groups(jobs):
            try:
                results |= self._perform_group(group, run)
                continue
            except (LockinError, RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error.__cause__ or error):
                    raise
                if len({_screens_of(job) for job in group}) == 1 or group[0].traced_item:
                    raise LockinError(OUT_OF_MEMORY) from error
            # Outside the handler, whose traceback holds those screens.
            self.budget = self.engine.budget = min(self.budget, self._tokens(group)) // 2
            results |= self.perform(group, run)
        return results
