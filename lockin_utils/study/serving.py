"""Measuring through an endpoint: the same jobs and the same store, with replies in place of logits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import pandas as pd
from tqdm.auto import tqdm

from lockin_kit.errors import LockinError, tell
from lockin_utils.model.endpoint import CUT_OFF, EMPTY, UNREACHABLE, Endpoint, transcript
from lockin_utils.stimuli.images import open_screenshot, png_bytes
from lockin_utils.storage.store import Record
from lockin_utils.study.jobs import Job
from lockin_utils.study.measuring import FORBID, Meter, may_measure

if TYPE_CHECKING:
    from lockin_utils.model.engine import Engine

NEEDS_WEIGHTS = "Geometry and edits need the model's weights, and an endpoint gives only its replies."
# The server is given up after this many new failures in a row, if they are on this many screenshots.
MOST_FAILURES, MOST_FAILING_SCREENSHOTS = 24, 3
STORE_EVERY = 16  # replies


class EndpointMeter(Meter):
    """A trial is done once it has a `reply` or a `fault`. `ask_again` gives the latter another chance."""

    @property
    def engine(self) -> "Engine":
        raise LockinError(NEEDS_WEIGHTS)

    @cached_property
    def endpoint(self) -> Endpoint:
        if not may_measure():
            raise LockinError(f"A measurement is missing from {self.folder}, and {FORBID} forbids asking for it.")
        return Endpoint(self.params)

    @property
    def card(self) -> Record:
        if not self.known:
            self._new_card = self.endpoint.card()
        return super().card

    def trial_jobs(self, trials: pd.DataFrame, layers: Sequence[int] = (), keep: bool = True) -> list[Job]:
        if layers:
            raise LockinError(NEEDS_WEIGHTS)
        return super().trial_jobs(trials)

    def _is_done(self, job: Job) -> bool:
        return job.keys[0] in self.store.records

    def _ask(self, job: Job, png: Any) -> Record:
        [query] = job.queries
        response = self.endpoint.ask(query, lambda shot: png(shot.path or job.image))
        result = {"fault": response.fault} if response.reply is None else {"reply": response.reply}
        return {"prompt": transcript(query.messages), **result}

    def _keep(self, answered: list[tuple[Job, Record]]) -> None:
        by_scene: dict[str, dict[str, Record]] = defaultdict(dict)
        for job, record in answered:
            by_scene[job.scene][job.keys[0]] = record
        for scene, records in by_scene.items():
            self._keep_card()
            self.store.put(scene, records)
        answered.clear()

    def _has_given_out(self, failing: list[tuple[Job, Record]]) -> bool:
        new = [job for job, _ in failing if not self._is_done(job)]
        return len(new) >= MOST_FAILURES and len({job.image for job in new}) >= MOST_FAILING_SCREENSHOTS

    def _send(self, jobs: Iterable[Job]) -> None:
        unique = sorted({job.keys: job for job in jobs}.values(), key=lambda job: (job.scene, job.image))
        if not unique:
            return
        _ = self.endpoint
        tell(
            f"Sending {len(unique):,} requests to {self.params.endpoint}, at most {self.params.concurrency} at a time."
        )
        png = lru_cache(32)(lambda image: png_bytes(open_screenshot(self.folder, image)))
        answered: list[tuple[Job, Record]] = []
        failing: list[tuple[Job, Record]] = []  # kept only once the server has answered after them
        has_answered = False
        pool = ThreadPoolExecutor(self.params.concurrency)
        try:
            futures = {pool.submit(self._ask, job, png): job for job in unique}
            for future in tqdm(as_completed(futures), "Asking", len(futures), unit="request"):
                record = future.result()
                failing.append((futures[future], record))
                if record.get("fault") in (None, EMPTY, CUT_OFF):
                    answered += failing
                    failing, has_answered = [], True
                elif self._has_given_out(failing) or (record["fault"] == UNREACHABLE and not has_answered):
                    faults = ", ".join(Counter(record["fault"] for _, record in failing))
                    raise LockinError(
                        f"{self.params.endpoint} does not answer ({faults}). The replies so far are kept. Check the "
                        "server, or lower model.concurrency, or raise model.timeout, and run again."
                    )
                if len(answered) >= STORE_EVERY:
                    self._keep(answered)
            answered += failing
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            self._keep(answered)

    def measure(self, jobs: Iterable[Job], label: str = "Measuring", run: Any = None) -> None:
        self._send(self.pending(jobs))

    def ask_again(self, jobs: Iterable[Job]) -> None:
        """Ask for all that has no reply."""
        self._send(job for job in jobs if "reply" not in self.record(job.keys[0]))
