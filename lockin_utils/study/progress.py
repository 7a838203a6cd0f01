"""How long measuring will take, and how far it has come."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tqdm.auto import tqdm

from lockin_kit.errors import tell
from lockin_utils.study.jobs import Job

# Rough costs, so that the time left holds when screenshots differ in their work.
SCREENSHOT, PROMPT, EDIT = 300, 20, 1
LONG_SECONDS, MANY_SCREENSHOTS = 20, 8
LAYOUT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left"  # a widget replaces only a bare {bar}


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 2 * 3600 else f"{seconds / 3600:.1f} hours"


def _cost(jobs: Sequence[Job]) -> int:
    queries = {query for job in jobs for query in job.queries}
    return SCREENSHOT + PROMPT * len(queries) + EDIT * sum(len(job.keys) for job in jobs)


class Progress:
    """The first screenshot is timed, and a long measurement says how long it is before the others start."""

    def __init__(self, title: str, costs: Mapping[str, int], bar: tqdm) -> None:
        self.title, self.costs, self.bar = title, costs, bar
        self.began = time.monotonic()

    def finished(self, images: Sequence[str]) -> None:
        cost = sum(self.costs[image] for image in images)
        if self.bar.n == 0:
            seconds = (time.monotonic() - self.began) * sum(self.costs.values()) / cost
            if seconds > LONG_SECONDS or len(self.costs) >= MANY_SCREENSHOTS:
                self.bar.clear()
                tell(
                    f"{self.title} will take about {in_words(seconds)}. If you interrupt it, what is finished is kept."
                )
        self.bar.update(cost)


@contextmanager
def progress(label: str, by_image: Mapping[str, Sequence[Job]]) -> Iterator[Progress]:
    title = f"{label} on {len(by_image)} screenshots"
    costs = {image: _cost(jobs) for image, jobs in by_image.items()}  # whole numbers: a bar that ends short turns red
    with tqdm(total=sum(costs.values()), desc=title, bar_format=LAYOUT, smoothing=0) as bar:
        yield Progress(title, costs, bar)
