"""Prompts in batches that stay within the token budget, which is what bounds the memory.

Tokens are counted before anything runs: a screenshot's as its processor gives them, and a beginning that prompts share
once. The prompts of a prefix stay in one batch. If they do not fit one, they take turns behind that prefix, whose
keys are then computed once and kept.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

from PIL import Image

from lockin_measure.model.prompt_runs import PromptRun
from lockin_measure.model.prompts import Query

if TYPE_CHECKING:
    from lockin_measure.model.engine import Engine
    from lockin_measure.model.vision import Prepared

# What other things take of memory, in tokens whose keys and values are held.
TRACED_TOKEN = 5  # it keeps its states and its heads' outputs too, each about twice as large
EDITED_RUN = 2  # it keeps no keys unless it writes a reply, and at most the states of one token
BESIDE_A_LARGE_PREFIX = 512  # tokens for the prompts of a prefix that is itself above the budget
MOST_SCREENSHOTS = 16  # in a batch, so that results come often
FEWEST_AHEAD = 2  # screenshots that are prepared while a batch runs


@dataclass(frozen=True)
class Group:
    """Prompts that must be in one batch, and how many edited runs will be made of the first."""

    queries: Sequence[Query]
    edits: int = 0


Batch = dict[int, list[PromptRun]]  # under the index of each group that it has
Waiting = list[list[int]]  # for each prefix, the indices of its groups that have not run


class _Screenshots:
    """Those that come next are prepared by another thread, while the model runs."""

    def __init__(self, engine: "Engine", image_of: Callable[[str], Image.Image], pool: ThreadPoolExecutor) -> None:
        self._vision, self._image_of, self._pool = engine.vision, image_of, pool
        self._coming: dict[str, Future[Prepared]] = {}
        self._ready: dict[str, Prepared] = {}

    def get(self, name: str) -> "Prepared":
        if name not in self._ready:
            coming = self._coming.pop(name, None)
            self._ready[name] = coming.result() if coming else self._vision.prepare(self._image_of(name))
        return self._ready[name]

    def look_ahead(self, names: Iterable[str]) -> None:
        """Keep or begin these, and let the others go."""
        names = list(names)
        self._ready = {name: self._ready[name] for name in names if name in self._ready}
        self._coming = {name: self._coming.get(name) or self._begin(name) for name in names if name not in self._ready}

    def _begin(self, name: str) -> "Future[Prepared]":
        prepare = self._vision.prepare_aside
        return self._pool.submit(lambda: prepare(self._image_of(name)))


class _Load:
    """The tokens of the groups that have been added."""

    def __init__(self, engine: "Engine", screenshots: _Screenshots, traced: bool) -> None:
        self._engine, self._screenshots = engine, screenshots
        self._weight = TRACED_TOKEN if traced else 1
        self._nodes: dict[Hashable, int] = {}  # a prefix under its start, and a token under (its parent, its id)
        self._queries: set[Query] = set()
        self.prefixes = self.tokens = 0
        self.names: set[str] = set()

    def _add_query(self, query: Query) -> None:
        self._queries.add(query)
        if query.start not in self._nodes:
            self._nodes[query.start] = len(self._nodes)
            shown = list(map(self._screenshots.get, query.screenshots))
            prefix = self._weight * self._engine.prefix_tokens(query, shown)
            self.prefixes, self.tokens = self.prefixes + prefix, self.tokens + prefix
            self.names.update(query.screenshots)
        known, node = len(self._nodes), self._nodes[query.start]
        *leading_ids, _last = self._engine.prompt(query).ids
        for token in leading_ids:
            node = self._nodes.setdefault((node, token), len(self._nodes))
        self.tokens += self._weight * (len(self._nodes) - known + 1 + self._answer_tokens(query))

    def _answer_tokens(self, query: Query) -> int:
        return query.longest_reply + sum(len(answer) - 1 for answer in self._engine.prompt(query).answers)

    def add(self, group: Group) -> None:
        for query in group.queries:
            if query not in self._queries:
                self._add_query(query)
        first = group.queries[0]
        kept = 0
        if first.longest_reply:  # an edited reply goes on from its own keys, and a traced one may have all its own
            kept = self._answer_tokens(first) + (len(self._engine.prompt(first).ids) if first.traced else 0)
        self.tokens += group.edits * (EDITED_RUN + kept)


def _count_that_fit(parts: Iterable[Sequence[Group]], load: _Load, budget: int, is_one_prefix: bool) -> int:
    count = 0
    for part in parts:
        for group in part:
            load.add(group)
        room = load.prefixes + BESIDE_A_LARGE_PREFIX if is_one_prefix and load.prefixes > budget else budget
        if load.tokens > room or len(load.names) > MOST_SCREENSHOTS:
            break
        count += 1
    return count


def _names(groups: Iterable[Group], most: int) -> list[str]:
    """Of the first screenshots that they show."""
    names: dict[str, None] = {}
    for group in groups:
        names |= dict.fromkeys(name for query in group.queries for name in query.screenshots)
        if len(names) >= most:
            break
    return list(names)


def _take_next(waiting: Waiting, fitting: Callable[[Waiting, bool], int], goes_on: bool) -> tuple[list[int], bool]:
    """The next batch's groups, which leave `waiting`, and whether their prefix has more.

    It is as many whole prefixes as fit. If none does, or the last batch's `goes_on`, it is some groups of one.
    """
    if not goes_on and (count := fitting(waiting, False)):
        taken = [index for of_a_prefix in waiting[:count] for index in of_a_prefix]
        del waiting[:count]
        return taken, False
    of_one_prefix = waiting.pop(0)
    count = max(fitting([[index] for index in of_one_prefix], True), 1)
    taken, rest = of_one_prefix[:count], of_one_prefix[count:]
    if rest:
        waiting.insert(0, rest)
    return taken, bool(rest)


def batches(
    engine: "Engine", groups: Sequence[Group], image_of: Callable[[str], Image.Image], keeps_edited: bool
) -> Generator[Batch, None, None]:
    """A batch's runs last until the next is asked for. A group is never split, whatever its size."""
    by_prefix = defaultdict(list)
    for index, group in enumerate(groups):
        by_prefix[group.queries[0].start].append(index)
    waiting = list(by_prefix.values())
    traced = any(query.traced for group in groups for query in group.queries)
    tree = engine.new_tree(traced, keeps_edited)
    with ThreadPoolExecutor(1) as pool:
        screenshots = _Screenshots(engine, image_of, pool)

        def fitting(parts: Waiting, is_one_prefix: bool) -> int:
            own = ([groups[index] for index in part] for part in parts)
            return _count_that_fit(own, _Load(engine, screenshots, traced), engine.decoder.budget, is_one_prefix)

        try:
            while waiting:
                taken, prefix_has_more = _take_next(waiting, fitting, goes_on=bool(tree.prefixes))
                queries = list(dict.fromkeys(query for index in taken for query in groups[index].queries))
                shown = {name: screenshots.get(name) for query in queries for name in query.screenshots}
                later = (groups[index] for of_a_prefix in waiting for index in of_a_prefix)
                screenshots.look_ahead(_names(later, max(len(shown), FEWEST_AHEAD)))
                prompt_runs = dict(zip(queries, engine.prompt_runs(queries, shown, tree), strict=True))
                del shown  # the images need not be held while the batch runs
                yield {index: [prompt_runs[query] for query in groups[index].queries] for index in taken}
                tree.clear(keep_prefix=prefix_has_more)
        finally:
            tree.clear()
