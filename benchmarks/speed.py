"""The engine against the usual ways, interleaved and repeated in one process."""

from collections import defaultdict

import numpy as np
import torch

from lockin_utils import open_run
from tests.support import CLICKS, PAGES, ROOT

from . import clicks, patching, work
from .race import difference, flops_of, timed

REPEATS = 3
STUDIES = {"smolvlm-500m": work, CLICKS: clicks, PAGES[0]: patching}


def matmul_rate():
    """FLOP/s of a large fp32 product: the best of five, through the better of torch's two CPU libraries."""
    x = torch.randn(2048, 2048)
    ways = [lambda: x @ x.T, lambda: torch.ops.mkldnn._linear_pointwise(x, x, None, "none", [], "")]
    return 2 * 2048**3 / min(timed(way)[0] for way in ways * 5)


def profile(action):
    """The operations that take most of the time, with their shares of it."""
    with torch.profiler.profile() as profiler:
        seconds = timed(action)[0]
    events = sorted(profiler.key_averages(), key=lambda event: -event.self_cpu_time_total)
    return {event.key: round(event.self_cpu_time_total / 1e6 / seconds, 3) for event in events[:4]}


def result_of(race):
    race.with_engine()  # warms up, and fills the shelf
    headline = next(iter(race.baselines))
    flops = flops_of(race.with_engine)
    baseline_flops = len(race.units) * flops_of(lambda: race.baselines[headline](race.units[:1]))
    batch_size = race.best_batch_size(headline)
    seconds, gaps, rates = defaultdict(list), [], []
    for _ in range(REPEATS):
        rates.append(matmul_rate())
        spent, results = timed(race.with_engine)
        seconds["engine"].append(spent)
        for name in race.baselines:
            spent, sample, expected = race.with_baseline(name, batch_size)
            seconds[name].append(spent)
            gaps.append(difference(results[sample], expected))
    ratios = {name: np.divide(seconds[name], seconds["engine"]) for name in race.baselines}
    return {
        "speedup": round(np.median(ratios[headline]), 1),
        "speedup_by_repeat": {name: own.round(1).tolist() for name, own in ratios.items()},
        "arithmetic_saved": round(baseline_flops / flops, 1),
        "seconds": {name: round(np.median(own), 2) for name, own in seconds.items()},
        "baseline": {"units": len(race.units), "timed": len(sample), "batch_size": batch_size},
        "largest_difference": max(gaps),
        "matmul_gflops": round(max(rates) / 1e9),
        "share_of_matmul_rate": round(flops / np.median(seconds["engine"]) / max(rates), 2),
        "profile": profile(race.with_engine),
    }


def measure():
    results = defaultdict(dict)
    for study, part in STUDIES.items():
        run = open_run(ROOT / "outputs" / study)
        run.meter.params = run.meter.params.model_copy(update={"device": "cpu"})
        for name, race in part.races(run).items():
            for key, value in result_of(race).items():
                results[key][name] = value
            print(f"{name}: {results['speedup'][name]} times as fast", flush=True)
    return dict(results)
