"""The engine against the usual ways, interleaved and repeated in one process."""

import copy
import resource
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import numpy as np
import torch

from lockin_utils import open_run
from tests.support import ROOT

from .work import with_engine, with_hooks, with_nnsight, workloads

REPEATS, SUBSAMPLE, BATCH_SIZES, TOLERANCE = 3, 4, (1, 2, 4), 1e-3


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def matmul_rate():
    """FLOP/s of a large fp32 product: the best of five, through the better of torch's two CPU libraries."""
    x = torch.randn(2048, 2048)
    ways = [lambda: x @ x.T, lambda: torch.ops.mkldnn._linear_pointwise(x, x, None, "none", [], "")]
    return 2 * 2048**3 / min(timed(way)[0] for way in ways * 5)


def linear_flops(model, action):
    """Counts the linear layers alone, so attention is time without work."""
    counts = []
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear):
                count = layer.register_forward_hook(lambda m, _a, out: counts.append(2 * out.numel() * m.in_features))
                hooks.enter_context(count)
        action()
    return sum(counts)


def profile(action):
    with torch.profiler.profile() as profiler:
        seconds = timed(action)[0]
    events = sorted(profiler.key_averages(), key=lambda event: -event.self_cpu_time_total)
    return {event.key: round(event.self_cpu_time_total / 1e6 / seconds, 3) for event in events[:4]}


def measure():
    run = open_run(ROOT / "outputs/smolvlm-500m")
    run.meter.params = run.meter.params.model_copy(update={"device": "cpu"})
    engine, works = run.meter.engine, workloads(run)
    flops = {name: linear_flops(engine.model, partial(with_engine, engine, work)) for name, work in works.items()}
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # before any baseline has run
    samples = {name: np.linspace(0, len(work.units) - 1, SUBSAMPLE, dtype=int) for name, work in works.items()}
    units = {name: [works[name].units[index] for index in sample] for name, sample in samples.items()}
    tried = {
        size: timed(partial(with_hooks, engine, works["edits"].image, units["edits"], size))[0] for size in BATCH_SIZES
    }
    size = min(tried, key=tried.get)

    import nnsight

    # nnsight hooks every module for good, so it gets modules of its own, with the same weights.
    wrapped = nnsight.NNsight(copy.deepcopy(engine.model, {id(weight): weight for weight in engine.model.parameters()}))
    seconds, gaps, rates = defaultdict(lambda: defaultdict(list)), defaultdict(float), []
    for _ in range(REPEATS):
        rates.append(matmul_rate())
        for name, work in works.items():
            spent, logits = timed(partial(with_engine, engine, work))
            seconds[name]["engine"].append(spent)
            for way, action in {
                "hooks": partial(with_hooks, engine),
                "nnsight": partial(with_nnsight, engine, wrapped, run.layers),
            }.items():
                spent, others = timed(partial(action, work.image, units[name], size))
                seconds[name][way].append(spent * len(work.units) / SUBSAMPLE)
                gaps[way] = max(gaps[way], float(np.abs(others - logits[samples[name]]).max()))
            with patch.object(engine, "kernels", {}):
                seconds[name]["engine_without_onednn"].append(timed(partial(with_engine, engine, work))[0])
            print(name, {way: round(times[-1], 1) for way, times in seconds[name].items()}, flush=True)
    if max(gaps.values()) > TOLERANCE:
        raise SystemExit(f"The ways disagree: {dict(gaps)}")

    def ratios(slow, fast, summary=np.median):
        return {
            name: np.round(summary(np.divide(ways[slow], ways[fast])), 1).tolist() for name, ways in seconds.items()
        }

    return {
        "speedup": ratios("hooks", "engine"),
        "speedup_by_repeat": ratios("hooks", "engine", np.asarray),
        "speedup_without_onednn": ratios("hooks", "engine_without_onednn"),
        "speedup_over_nnsight": ratios("nnsight", "engine"),
        "seconds": {name: {way: round(np.median(t), 2) for way, t in ways.items()} for name, ways in seconds.items()},
        "baseline": {
            "subsample": SUBSAMPLE,
            "batch_size": size,
            "seconds_by_batch_size": {s: round(t, 1) for s, t in tried.items()},
        },
        "largest_logit_difference": gaps,
        "matmul_gflops": round(max(rates) / 1e9),
        "share_of_matmul_rate": {n: round(flops[n] / np.median(seconds[n]["engine"]) / max(rates), 2) for n in works},
        "profile_of_sweep": profile(partial(with_engine, engine, works["sweep"])),
        "peak_memory_gb": round(peak_gb, 2),
    }
