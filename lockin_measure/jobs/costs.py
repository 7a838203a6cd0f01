"""What measuring will cost. The work is counted from the jobs, and a pace turns that into time.

Words stand in for tokens, so that counting needs no model. `lockin check` times its pace in the same units.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from lockin_measure.chat import Chat, transcript
from lockin_measure.jobs.job import Job, Replay
from lockin_measure.model import Query
from lockin_measure.stimuli.spans import TracedQuery
from lockin_measure.storage.store import Record
from lockin_measure.tasks import ANSWER, IMAGE, NOTE, PLACE

# About a token each: a digit, a mark, a line's end, or up to eight letters.
WORD = re.compile(r"\d|[^\W\d]{1,8}|[^\w\s]|\n")
END_OF_TURN = 5  # tokens of a chat template between the user's last word and the answer
USUAL_REPLY = 20  # tokens, where no answer is given to go by
# For a model that has not been timed: two CPU cores, and the smallest model that is studied here.
SCREENSHOT_SECONDS, OPERATIONS_A_SECOND, READING_TOKENS, IMAGE_TOKENS = 1.8, 120e9, 0.5, 70
SMALLEST_MODEL = {"depth": 30, "width": 576}
OPERATIONS_PER_SQUARE = 24  # of a token in one layer, per square of the width


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    screenshot: float  # to encode one
    token: float  # through every layer
    reading: float  # from a token's last state to its results
    depth: int
    image_tokens: int
    caches_features: bool  # or each pass over the screenshots encodes them again

    @classmethod
    def rough(cls, model_info: Record | None) -> "Pace":
        shape = model_info or SMALLEST_MODEL
        token = OPERATIONS_PER_SQUARE * shape["depth"] * shape["width"] ** 2 / OPERATIONS_A_SECOND
        return cls(SCREENSHOT_SECONDS, token, READING_TOKENS * token, shape["depth"], IMAGE_TOKENS, False)


@dataclass
class Amount:
    screenshots: int = 0
    tokens: float = 0  # one that passes half of the layers counts as half
    readings: int = 0

    def seconds(self, pace: Pace) -> float:
        return self.screenshots * pace.screenshot + self.tokens * pace.token + self.readings * pace.reading


@lru_cache(4096)
def _words(text: str) -> list[str]:
    return WORD.findall(text)


def _prefix_tokens(prefix: Chat, screenshots: int, pace: Pace) -> int:
    return len(_words(transcript(prefix).replace("<image>", ""))) + screenshots * pace.image_tokens


def _later_words(query: Query) -> list[str]:
    """After its last screenshot."""
    text = transcript(query.messages).rpartition("<image>")[2]
    return [*_words(text), *[""] * END_OF_TURN, *_words(query.prefill)]


def _predicting_tokens(query: Query) -> int:
    """Of one run: the prompt's last, and those of its answers and its reply."""
    if not query.longest_reply:
        return 1
    answers = [len(_words(answer.text)) for answer in query.answers]
    reply = min(max(answers, default=USUAL_REPLY), query.longest_reply)
    return 1 + sum(answers) // 2 + reply  # the answers begin alike, and the reply often is one of them


def _tokens_from_each_span(query: TracedQuery, pace: Pace) -> dict[str, int]:
    """To the prompt's end. An edit inside the prefix runs the whole prompt again."""
    later = len(_later_words(query))
    whole = later + _prefix_tokens(query.prefix, len(query.screenshots), pace)
    counts = {IMAGE: whole, ANSWER: END_OF_TURN + len(_words(query.prefill))}
    left = counts[ANSWER]
    for span, text in reversed(query.pieces):
        left += len(_words(text))
        if text:
            counts[span] = left if left <= later else whole
    return counts | {NOTE: max(counts.get(NOTE, 0), counts.get(PLACE, 0))}


def _replayed_tokens(job: Job, replay: Replay, from_span: dict[str, int]) -> int:
    shares_its_prefix = len({query.start for query in job.queries}) == 1
    changed = [span for span in replay.spans if not (span == IMAGE and replay.is_patch and shares_its_prefix)]
    if not replay.spans:
        return _predicting_tokens(job.queries[0])
    tokens = max((from_span.get(span, 0) for span in changed), default=0)
    return min([tokens, *(from_span.get(span, 0) for span in replay.after)])


def _add_edits(amount: Amount, job: Job, pace: Pace) -> None:
    query = job.queries[0]
    from_span = _tokens_from_each_span(query, pace) if isinstance(query, TracedQuery) else {}
    for replay, prompt_runs in job.replays.items():
        share_of_layers = max(1 - replay.layer / pace.depth, 0)
        amount.tokens += prompt_runs * _replayed_tokens(job, replay, from_span) * share_of_layers
        amount.readings += prompt_runs * _predicting_tokens(query)


def count(jobs: Iterable[Job], pace: Pace, encoded: Iterable[str] = ()) -> Amount:
    """Of one pass over these jobs. The screenshots `encoded` have their features at hand."""
    amount, screenshots = Amount(), set()
    behind: dict[Hashable, set[Query]] = defaultdict(set)  # the prompts of each prefix that is run
    for job in jobs:
        _add_edits(amount, job, pace)
        for query in job.queries:
            screenshots.update(query.screenshots)
            traced_question = query.pieces[-1] if isinstance(query, TracedQuery) else None
            behind[query.start, traced_question].add(query)
    for queries in behind.values():
        first = next(iter(queries))
        beginnings: dict[tuple[int, str], int] = {}  # each is run once, however many prompts have it
        for query in queries:
            node = -1
            for word in _later_words(query):
                node = beginnings.setdefault((node, word), len(beginnings))
            amount.tokens += _predicting_tokens(query) - 1
            amount.readings += _predicting_tokens(query)
        amount.tokens += len(beginnings) + _prefix_tokens(first.prefix, len(first.screenshots), pace)
    amount.screenshots = len(screenshots - set(encoded))
    return amount


def seconds_of(passes: Sequence[Sequence[Job]], pace: Pace) -> float:
    """Of several passes, one after the other."""
    seconds, encoded = 0.0, set[str]()
    for jobs in passes:
        seconds += count(jobs, pace, encoded).seconds(pace)
        if pace.caches_features:
            encoded.update(name for job in jobs for query in job.queries for name in query.screenshots)
    return seconds
