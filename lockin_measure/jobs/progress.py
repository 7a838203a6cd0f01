"""How long measuring will take, whether to ask before it starts, and how far it has come."""

import math
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tqdm.auto import tqdm

from lockin_kit.errors import LockinError, in_batch, tell
from lockin_kit.files import relative
from lockin_measure.jobs.costs import Pace, seconds_of
from lockin_measure.jobs.job import Job
from lockin_measure.params import ModelParams
from lockin_measure.storage.publishing import REPORT, VARIANTS
from lockin_measure.storage.store import Record

CONSENT = "LOCKIN_MEASURE"
LONGEST_UNASKED = 180  # seconds
REQUEST_SECONDS = 2.0  # of an endpoint, roughly
SPEED_UPS = {"cuda": 100, "mps": 10}
LONG_SECONDS, MANY_SCREENSHOTS = 20, 8
LAYOUT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left"  # a widget replaces only a bare {bar}


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 2 * 3600 else f"{seconds / 3600:.1f} hours"


def is_interactive() -> bool:
    """Whether a person runs this cell. A kernel is told that it may ask for input, which papermill and nbval forbid."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    kernel = getattr(shell, "kernel", None)
    return kernel is not None and bool(kernel.get_parent().get("content", {}).get("allow_stdin", True))


def _seconds(jobs: Sequence[Job], params: ModelParams, model_info: Record | None) -> float:
    if params.endpoint:
        return len({job.queries for job in jobs}) * REQUEST_SECONDS / params.concurrency
    seconds = seconds_of([jobs], Pace.rough(model_info))
    if seconds <= LONGEST_UNASKED:
        return seconds
    from lockin_measure.model import choose_device  # torch takes seconds to import

    return seconds / SPEED_UPS.get(choose_device(params.device).partition(":")[0], 1)


def require_consent(jobs: Sequence[Job], params: ModelParams, model_info: Record | None, folder: Path) -> None:
    """Stop long work before anything is downloaded or loaded, unless the user has said to go ahead."""
    if os.environ.get(CONSENT) or (seconds := _seconds(jobs, params, model_info)) <= LONGEST_UNASKED:
        return
    queries = {query for job in jobs for query in job.queries}
    amount = f"{len(queries):,} prompts on {len({query.image for query in queries}):,} screenshots"
    if edits := sum(job.edits for job in jobs):
        amount += f", and {edits:,} edits"
    study = folder.resolve().parents[1] if folder.resolve().parent.name == VARIANTS else folder
    report = study / REPORT
    stored = f" Stored results are in {relative(report, Path())} and beside it." if report.exists() else ""
    duration = f"{'about' if model_info else 'at least'} {in_words(seconds)}"
    raise LockinError(
        f"This needs {amount}, which will take {duration} here, and later steps may need more. This step has "
        f"not been started. To go ahead, run `%env {CONSENT}=1` in a cell, and try again.{stored}"
    )


class Progress:
    """The first screenshot is timed, and a long measurement says how long it is before the others start."""

    def __init__(self, title: str, costs: Mapping[Job, int], bar: tqdm) -> None:
        self.title, self.costs, self.bar = title, costs, bar
        self.began = time.monotonic()

    def finished(self, jobs: Iterable[Job]) -> None:
        cost = sum(self.costs[job] for job in jobs)
        if self.bar.n == 0 and not self.bar.disable:
            seconds = (time.monotonic() - self.began) * sum(self.costs.values()) / cost
            if seconds > LONG_SECONDS or len({job.image for job in self.costs}) >= MANY_SCREENSHOTS:
                self.bar.clear()
                tell(
                    f"{self.title} will take about {in_words(seconds)}. If you interrupt it, what is finished is kept."
                )
        self.bar.update(cost)


@contextmanager
def progress(label: str, jobs: Sequence[Job], model_info: Record) -> Iterator[Progress]:
    """A notebook that a command executes shows none, so that its stored outputs do not depend on what was measured."""
    by_image = defaultdict(list)
    for job in jobs:
        by_image[job.image].append(job)
    costs: dict[Job, int] = {}  # whole numbers: a bar that ends short turns red
    for own in by_image.values():
        milliseconds = 1000 * seconds_of([own], Pace.rough(model_info))
        costs |= dict.fromkeys(own, math.ceil(milliseconds / len(own)))
    title = f"{label} on {len(by_image)} screenshots"
    with tqdm(total=sum(costs.values()), desc=title, bar_format=LAYOUT, smoothing=0, disable=in_batch()) as bar:
        yield Progress(title, costs, bar)
