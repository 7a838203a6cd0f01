"""The back end for a model behind an endpoint. It gives replies, and sees to it that they all come from one model.

A name says nothing of the weights behind it. So before stored replies are used, some of each condition
are asked for again.
"""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from importlib.metadata import version
from pathlib import Path

import scipy
from tqdm.auto import tqdm

from lockin_kit.errors import LockinError, tell
from lockin_measure.chat import transcript
from lockin_measure.jobs import endpoint
from lockin_measure.jobs.endpoint import Endpoint, Response
from lockin_measure.jobs.job import Job
from lockin_measure.model import Query
from lockin_measure.params import ModelParams
from lockin_measure.stimuli.images import open_screenshot, png_bytes
from lockin_measure.storage.store import Record, Store

STORE_EVERY = 16  # replies
# The server is given up after this many new failures in a row, if they are on this many screenshots.
MOST_FAILURES, MOST_FAILING_SCREENSHOTS = 24, 3
REMEDIES = {
    "status 429": "Lower model.concurrency, or check your quota.",
    endpoint.TIMEOUT: "Lower model.concurrency, or raise model.timeout.",
    endpoint.UNREACHABLE: "Check model.endpoint, and that the server is running.",
    endpoint.MISFILED: "The server's reasoning parser takes the whole answer for a thought. Start it without that "
    "parser, or switch thinking on under model.chat_template.",
    endpoint.NO_ROOM: "Give the server a longer context, or use smaller screenshots.",
}
# Stored prompts of each condition that are asked again: a few at first, and many where the model seems to differ.
FEW_PROBES, MANY_PROBES = 8, 48
FALSE_ALARMS = 0.002  # how often a server whose replies merely vary is taken for another model
SUSPECT = 0.34  # a p-value that one changed reply of a steady server already falls below
Replies = Mapping[Query, str]


class Silent(LockinError):
    """The server does not answer."""


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, min(one, other), max(one, other)).ratio()


def chance_of_one_model(triples: Iterable[tuple[str, str, str]]) -> float:
    """The p-value of triples of replies to one prompt: a stored one, and two new ones.

    Where two of the three are more alike than the rest, the third is the odd one out. If one model gave them all, that
    is the stored one a third of the time, however much the model's replies vary.
    """
    with_an_odd_one = stored_is_odd = 0
    for stored, first, second in triples:
        pairs = [_likeness(first, second), _likeness(stored, first), _likeness(stored, second)]
        if pairs.count(max(pairs)) == 1:
            with_an_odd_one += 1
            stored_is_odd += pairs[0] == max(pairs)
    return float(scipy.stats.binom.sf(stored_is_odd - 1, with_an_odd_one, 1 / 3))


class Served:
    """A trial's record has its `prompt`, and a `reply` or else a `fault`. `folder` holds the screenshots."""

    fields = ("prompt",)  # of a trial that is done

    def __init__(self, params: ModelParams, folder: Path, store: Store) -> None:
        self.params, self._store = params, store
        self._png = lru_cache(32)(lambda image: png_bytes(open_screenshot(folder, image)))

    @cached_property
    def _endpoint(self) -> Endpoint:
        return Endpoint(self.params)

    def model_info(self) -> Record:
        _ = self._endpoint  # which needs the library
        shape = {"depth": 0, "width": 0, "self_check": 0.0, "device": "endpoint", "token_budget": 0}
        return shape | {"revision": self.params.revision, "dtype": "served", "libraries": {"openai": version("openai")}}

    def release(self) -> None:
        """Nothing of the model is here."""

    def _ask(self, query: Query) -> Response:
        return self._endpoint.ask(query.messages, query.longest_reply, lambda shot: self._png(shot.path or query.image))

    def _responses(self, queries: Sequence[Query]) -> Generator[tuple[Query, Response], None, None]:
        """As they come in."""
        _ = self._endpoint  # one for all threads
        pool = ThreadPoolExecutor(self.params.concurrency)
        try:
            futures = {pool.submit(self._ask, query): query for query in queries}
            for future in as_completed(futures):
                response = future.result()
                if response.fault == endpoint.UNREACHABLE:  # it may come back with another model
                    raise self._silent(response.fault)
                yield futures[future], response
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _silent(self, fault: str) -> Silent:
        remedy = REMEDIES.get(fault.partition(":")[0], "Mend what the server names, or look at its log.")
        return Silent(f"{self.params.endpoint} does not answer ({fault}). What is finished is kept. {remedy}")

    def replies(self, queries: Sequence[Query], most_faults: int = 0) -> dict[Query, str]:
        """Nothing is stored."""
        responses = dict(self._responses(queries))
        faults = [response.fault for response in responses.values() if response.fault]
        if len(faults) > most_faults:
            raise self._silent(faults[-1])
        return {query: response.reply for query, response in responses.items() if response.reply}

    def _ask_again(self, probes: Sequence[Query]) -> dict[Query, str]:
        return self.replies(probes, most_faults=len(probes) // 2)

    def require_same_model(self, conditions: Sequence[Replies]) -> None:
        """For each condition, the replies that this endpoint gave, in a random order.

        A model may differ in one condition alone, and a result may rest on just that one. So each is tested by itself.
        """
        stored = {query: reply for own in conditions for query, reply in own.items()}
        first = self._ask_again([query for own in conditions for query in list(own)[:FEW_PROBES]])
        if first.items() <= stored.items():
            return
        second = self._ask_again(list(first))

        def chance(queries: Iterable[Query]) -> float:
            return chance_of_one_model((stored[one], first[one], second[one]) for one in queries if one in second)

        def share_changed(queries: Iterable[Query]) -> float:
            changed = [first[query] != stored[query] for query in queries if query in first]
            return sum(changed) / max(len(changed), 1)

        differs_overall = chance(stored) < FALSE_ALARMS / 2
        for own in [own for own in conditions if chance(own) < SUSPECT]:
            more = self._ask_again(list(own)[FEW_PROBES:MANY_PROBES])
            first |= more
            second |= self._ask_again(list(more))
        differs_in_one = min(map(chance, conditions)) < FALSE_ALARMS / 2 / len(conditions)
        is_steady = second.items() <= first.items()  # then a condition may be too small for the test, and yet plain
        changed = sum(reply != stored[query] for query, reply in first.items())
        evidence = f"of {len(first)} prompts that were asked again, {changed} got another reply"
        if differs_overall or differs_in_one or (is_steady and max(map(share_changed, conditions)) > 1 / 2):
            raise LockinError(
                f"`{self.params.name}` at {self.params.endpoint} is not the model that gave the stored replies: "
                f"{evidence}. They are kept. To study the model that is served now, set model.revision to a new label."
            )
        tell(f"The replies of {self.params.endpoint} vary: {evidence}. That does not show that its model has changed.")

    def _has_given_out(self, failed: Iterable[Job]) -> bool:
        new = [job for job in failed if job.keys[0] not in self._store.records]
        return len(new) >= MOST_FAILURES and len({job.image for job in new}) >= MOST_FAILING_SCREENSHOTS

    def measure(self, jobs: Sequence[Job], label: str) -> Iterator[dict[Job, Sequence[Record]]]:
        by_query = {job.queries[0]: job for job in {job.keys: job for job in jobs}.values()}
        pace = f"at most {self.params.concurrency} at a time"
        tell(f"Sending {len(by_query):,} requests to {self.params.endpoint}, {pace}.")
        finished: dict[Job, Sequence[Record]] = {}
        failed: dict[Job, Sequence[Record]] = {}  # kept only once the server has answered after them
        try:
            with closing(self._responses(list(by_query))) as responses:
                for query, response in tqdm(responses, label, len(by_query), unit="request"):
                    result = {"fault": response.fault} if response.fault else {"reply": response.reply}
                    failed[by_query[query]] = [{"prompt": transcript(query.messages), **result}]
                    if response.is_from_the_model:
                        finished, failed = finished | failed, {}
                    elif self._has_given_out(failed):
                        raise self._silent(response.fault)
                    if len(finished) >= STORE_EVERY:
                        yield finished
                        finished = {}
        except (LockinError, KeyboardInterrupt):
            yield finished
            raise
        yield finished | failed
