"""How long measuring will take, whether to ask before it starts, and how far it has come."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tqdm.auto import tqdm

from lockin_kit.errors import LockinError, in_batch, tell
from lockin_kit.files import relative
from lockin_utils.model.prompts import Query
from lockin_utils.params import ModelParams
from lockin_utils.storage.publishing import REPORT, VARIANTS
from lockin_utils.storage.store import Record
from lockin_utils.study.jobs import Job

CONSENT = "LOCKIN_MEASURE"
LONGEST_UNASKED = 180  # seconds
# Rough costs: of two CPU cores, and in tokens through the whole decoder.
SCREENSHOT_SECONDS, OPERATIONS_A_SECOND, REQUEST_SECONDS = 1.8, 120e9, 2.0
PROMPT_TOKENS, REPLY_TOKENS, EDIT_TOKENS, TRACED_EDIT_TOKENS = 30, 20, 0.5, 15
SPEED_UPS = {"cuda": 100, "mps": 10}
SMALLEST_MODEL = {"depth": 30, "width": 576}  # for one that has never been loaded
LONG_SECONDS, MANY_SCREENSHOTS = 20, 8
LAYOUT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left"  # a widget replaces only a bare {bar}


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 2 * 3600 else f"{seconds / 3600:.1f} hours"


def _cpu_seconds(queries: Iterable[Query], jobs: Sequence[Job], card: Record) -> float:
    distinct = set(queries)
    tokens = sum(PROMPT_TOKENS + REPLY_TOKENS * bool(query.longest_reply) for query in distinct) + 0.0
    for job in jobs:
        answer_tokens = REPLY_TOKENS if job.queries[0].longest_reply else 1
        tokens += job.edits * (TRACED_EDIT_TOKENS if job.queries[0].marks else EDIT_TOKENS * answer_tokens)
    operations = tokens * 24 * card["depth"] * card["width"] ** 2
    return float(len({query.image for query in distinct}) * SCREENSHOT_SECONDS + operations / OPERATIONS_A_SECOND)


def is_interactive() -> bool:
    """Whether a person runs this cell. A kernel is told that it may ask for input, which papermill and nbval forbid."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    kernel = getattr(shell, "kernel", None)
    return kernel is not None and bool(kernel.get_parent().get("content", {}).get("allow_stdin", True))


def _seconds(queries: Sequence[Query], jobs: Sequence[Job], params: ModelParams, card: Record | None) -> float:
    if params.endpoint:
        return len(set(queries)) * REQUEST_SECONDS / params.concurrency
    seconds = _cpu_seconds(queries, jobs, card or SMALLEST_MODEL)
    if seconds <= LONGEST_UNASKED:
        return seconds
    from lockin_utils.model.hooks import choose_device  # torch takes seconds to import

    return seconds / SPEED_UPS.get(choose_device(params.device).partition(":")[0], 1)


def require_consent(
    queries: Sequence[Query], jobs: Sequence[Job], params: ModelParams, card: Record | None, folder: Path
) -> None:
    """Stop long work before anything is downloaded or loaded, unless the user has said to go ahead."""
    if os.environ.get(CONSENT) or (seconds := _seconds(queries, jobs, params, card)) <= LONGEST_UNASKED:
        return
    amount = f"{len(set(queries)):,} prompts on {len({query.image for query in queries}):,} screenshots"
    if edits := sum(job.edits for job in jobs):
        amount += f", and {edits:,} edits"
    study = folder.resolve().parents[1] if folder.resolve().parent.name == VARIANTS else folder
    stored = f" Stored results are in {relative(study / REPORT, Path())} and beside it." * (study / REPORT).exists()
    raise LockinError(
        f"This needs {amount}, which will take {'about' if card else 'at least'} {in_words(seconds)} here, and later "
        f"steps may need more. Nothing has been started. To go ahead, run `%env {CONSENT}=1` in a cell, and try again."
        f"{stored}"
    )


class Progress:
    """The first screenshot is timed, and a long measurement says how long it is before the others start."""

    def __init__(self, title: str, costs: Mapping[str, int], bar: tqdm) -> None:
        self.title, self.costs, self.bar = title, costs, bar
        self.began = time.monotonic()

    def finished(self, images: Sequence[str]) -> None:
        cost = sum(self.costs[image] for image in images)
        if self.bar.n == 0 and not self.bar.disable:
            seconds = (time.monotonic() - self.began) * sum(self.costs.values()) / cost
            if seconds > LONG_SECONDS or len(self.costs) >= MANY_SCREENSHOTS:
                self.bar.clear()
                tell(
                    f"{self.title} will take about {in_words(seconds)}. If you interrupt it, what is finished is kept."
                )
        self.bar.update(cost)


@contextmanager
def progress(label: str, by_image: Mapping[str, Sequence[Job]], card: Record) -> Iterator[Progress]:
    """A notebook that a command executes shows none, so that its stored outputs do not depend on what was measured."""
    title = f"{label} on {len(by_image)} screenshots"
    costs = {}  # whole numbers: a bar that ends short turns red
    for image, jobs in by_image.items():
        costs[image] = round(1000 * _cpu_seconds((query for job in jobs for query in job.queries), jobs, card))
    with tqdm(total=sum(costs.values()), desc=title, bar_format=LAYOUT, smoothing=0, disable=in_batch()) as bar:
        yield Progress(title, costs, bar)
