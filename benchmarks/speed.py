"""The engine against a careful user's own code, and against whole forwards, interleaved and repeated in one process."""

from collections import defaultdict
from functools import partial

import numpy as np
import torch

from lockin_utils import open_run
from tests.support import CLICKS, PAGES, ROOT

from . import clicks, patching, work
from .race import difference, flops_of, timed

REPEATS = 5  # of the engine and the rival, in turns. The whole forwards are far slower, and are timed once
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
    race.with_engine()  # warms up
    [loop] = race.baselines
    rival = partial(race.rival, rival_batch_size := race.rivals_best_batch_size())
    flops, rival_flops = flops_of(race.with_engine), flops_of(rival)
    seconds, gaps, rates = defaultdict(list), [], []
    for _ in range(REPEATS):
        rates.append(matmul_rate())
        spent, results = timed(race.with_engine)
        seconds["engine"].append(spent)
        spent, expected = timed(rival)
        seconds["rival"].append(spent)
        gaps.append(difference(results, expected))
    loop_batch_size = race.best_batch_size(loop)
    spent, sample, expected = race.with_baseline(loop, loop_batch_size)
    seconds[loop].append(spent)
    gaps.append(difference(results[sample], expected))
    ratios, engine_seconds = np.divide(seconds["rival"], seconds["engine"]), np.median(seconds["engine"])
    return {
        "speedup": round(np.median(ratios), 2),
        "speedup_by_repeat": ratios.round(2).tolist(),
        "speedup_over_whole_forwards": round(spent / engine_seconds, 1),
        "arithmetic_saved": round(rival_flops / flops, 2),
        "seconds": {name: round(np.median(own), 2) for name, own in seconds.items()},
        "batch_sizes": {"rival": rival_batch_size, loop: loop_batch_size},
        "units": {"all": len(race.units), f"timed with {loop}": len(sample)},
        "largest_difference": max(gaps),
        "matmul_gflops": round(max(rates) / 1e9),
        "share_of_matmul_rate": round(flops / engine_seconds / max(rates), 2),
        "profile": profile(race.with_engine),
    }


def measure():
    results = defaultdict(dict)
    for study, part in STUDIES.items():
        run = open_run(ROOT / "outputs" / study)
        run.measurements.params = run.measurements.params.model_copy(update={"device": "cpu"})
        for name, race in part.races(run).items():
            for key, value in result_of(race).items():
                results[key][name] = value
            print(f"{name}: {results['speedup'][name]} times as fast as the rival", flush=True)
    return {"speed": dict(results)}
