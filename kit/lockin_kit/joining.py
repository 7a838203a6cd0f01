"""Join the requests of a log into runs. Each request repeats some of the last one, and adds a reply.

Runs may be interleaved, a history may be a window or a text, and a request may have been logged twice.
"""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from lockin_kit.conversations import Conversation, Turn
from lockin_kit.runs import Log
from lockin_kit.screenshots import fingerprint

COMPARED = 8  # how many of a request's last replies must agree with a run's, so that a long run costs no more
OPENING = 20  # characters with which two requests of one run begin alike, at the least
STEP = re.compile(r"\bstep\s*(\d{1,9})", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    """One request of the log, with its reply if that was logged."""

    conversation: Conversation
    name: tuple[str, ...]  # of its run, if the log gives one
    task: str  # the first words of the user

    @property
    def turns(self) -> list[Turn]:
        return self.conversation.turns

    @cached_property
    def question(self) -> Hashable:
        """Equal for two entries that differ at most in their last reply."""
        asked = tuple((turn.request, fingerprint(turn.screenshot)) for turn in self.turns[-COMPARED:])
        replies = tuple(turn.gist for turn in self.turns[-COMPARED:-1])
        return self.name, self.task, len(self.turns), asked, replies, fingerprint(self.conversation.unanswered)

    @cached_property
    def whole(self) -> Hashable:
        return self.question, tuple(turn.gist for turn in self.turns)


@dataclass(eq=False)
class _Run:
    latest: Entry
    turns: list[Turn]
    entries: int = 1
    is_a_copy: bool = False  # its first entry had been logged before
    keys: list[Hashable] = field(default_factory=list)


def _last_step(request: str) -> int:
    return max(map(int, STEP.findall(request)), default=0)


def _numbers(text: str) -> list[str]:
    return re.findall(r"\d+", text)


def _keys_of(run: _Run) -> list[Hashable]:
    """Under which its next request will look for it."""
    keys: list[Hashable] = [("question", run.latest.question), ("reply", run.turns[-1].action if run.turns else None)]
    if len(run.latest.turns) == 1:
        last = run.turns[-1]
        keys += [("step", _last_step(last.request)), *(("number", own) for own in _numbers(last.gist)[-1:])]
    return keys


def _may_be_one(screenshot: object, other: object) -> bool:
    return screenshot is None or other is None or screenshot == other


def _repeats_its_replies(entry: Entry, run: _Run, new: int) -> bool:
    """All but the `new` last ones."""
    repeated, first_new = entry.turns[:-new], entry.turns[-new]
    if len(repeated) > len(run.turns) or not _may_be_one(run.latest.conversation.unanswered, first_new.screenshot):
        return False
    if len(repeated) < len(run.turns) and run.entries == 1 and len(run.turns) > 1 and entry.task != run.latest.task:
        return False  # two whole conversations, one of which happens to begin as the other ends
    pairs = zip(reversed(repeated[-COMPARED:]), reversed(run.turns), strict=False)
    return all(one.action == other.action and _may_be_one(one.screenshot, other.screenshot) for one, other in pairs)


def _shared(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071  (these are no paths)


def _lists_its_steps(entry: Entry, run: _Run) -> bool:
    """Whether a lone request goes on from the run, and has the earlier steps as text."""
    request, last = entry.turns[0].request, run.turns[-1]
    first_line = last.request.partition("\n")[0]
    shared = _shared(request, last.request)
    if shared < min(len(first_line), OPENING) or request == last.request:
        return False
    numbers = _numbers(last.gist)
    quotes_it = bool(numbers) and set(numbers) <= set(_numbers(request[shared:]))
    return quotes_it or _last_step(request) == _last_step(last.request) + 1


class _Runs:
    """They are indexed by how they end, so that the cost does not grow with the number of runs."""

    def __init__(self) -> None:
        self.all: list[_Run] = []
        self._by_key: dict[Hashable, dict[_Run, None]] = defaultdict(dict)

    def index(self, run: _Run) -> None:
        for key in run.keys:
            self._by_key[key].pop(run, None)
        run.keys = [(run.latest.name, key) for key in _keys_of(run)]
        for key in run.keys:
            self._by_key[key][run] = None

    def under(self, entry: Entry, *keys: Hashable) -> Iterator[_Run]:
        """The one that has waited longest comes first."""
        for key in keys:
            yield from self._by_key.get((entry.name, key), ())

    def after_a_gap(self, entry: Entry) -> tuple[_Run | None, int]:
        """The run that it goes on from with several new replies, as when a request was not logged. And how many."""
        for new in range(2, min(len(entry.turns), COMPARED)):
            for run in self.under(entry, ("reply", entry.turns[-new - 1].action)):
                is_its_beginning = run.latest.task == entry.task and len(run.turns) + new == len(entry.turns)
                if is_its_beginning and _repeats_its_replies(entry, run, new):
                    return run, new
        return None, 0

    def continued_by(self, entry: Entry) -> _Run | None:
        """Where several fit, the one whose task is most like the entry's, and then the one of its length."""
        if not entry.turns:
            return None
        previous = entry.turns[-2].action if len(entry.turns) > 1 else None
        runs = [run for run in self.under(entry, ("reply", previous)) if _repeats_its_replies(entry, run, 1)]
        if not runs and previous is None:
            request = entry.turns[0].request
            keys = [("step", _last_step(request) - 1), *(("number", own) for own in dict.fromkeys(_numbers(request)))]
            runs = [run for run in self.under(entry, *keys) if _lists_its_steps(entry, run)]

        def fit(run: _Run) -> tuple[int, bool]:
            return _shared(entry.task, run.latest.task), len(run.turns) == len(entry.turns) - 1

        return max(runs, key=fit, default=None)


def joined(entries: Iterable[Entry], log: Log) -> list[list[Turn]]:
    """The turns of each run. Of a request that was sent again, the later reply counts."""
    runs = _Runs()
    seen: set[Hashable] = set()
    twice = 0
    for entry in entries:
        is_a_copy = entry.whole in seen
        seen.add(entry.whole)
        asked = next(runs.under(entry, ("question", entry.question)), None)
        run, new = runs.continued_by(entry), 1
        if not (run or is_a_copy):
            run, new = runs.after_a_gap(entry)
        if run and not (is_a_copy and len(entry.turns) < len(run.latest.turns)):  # a window of turns does not shrink
            first, *later = entry.turns[-new:]
            run.turns += [replace(first, screenshot=first.screenshot or run.latest.conversation.unanswered), *later]
            run.entries += 1
        elif asked and asked.entries > 1:
            run = asked
            run.turns[-1] = replace(run.turns[-1], texts=entry.turns[-1].texts)
            twice += 1
        elif is_a_copy and (asked or len(entry.turns) > 1):
            twice += 1
            continue
        else:
            runs.all.append(run := _Run(entry, list(entry.turns), is_a_copy=is_a_copy))
        run.latest = entry
        runs.index(run)
    distinct = [run for run in runs.all if run.entries > 1 or not run.is_a_copy]
    log.skipped["requests that were logged twice"] += twice + len(runs.all) - len(distinct)
    return [run.turns for run in distinct]
