"""One piece of work, done by the engine and by the usual ways, which get the same linear kernels."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from lockin_utils.model.hooks import replaced_forward
from lockin_utils.model.vision import Vision

TOLERANCE = 1e-3


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def with_kernels(engine):
    return replaced_forward(engine.decoder.kernels)


def batch_inputs(engine, image, queries):
    prompter = engine.prompter
    settings = {"padding": True, "padding_side": "left", "return_tensors": "pt", **prompter.params.processor}
    return prompter.processor(text=list(map(prompter.render, queries)), images=[[image]] * len(queries), **settings)


class AttentionCount(torch.overrides.TorchFunctionMode):
    flops = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.scaled_dot_product_attention:
            queries, keys = args[:2]
            self.flops += 4 * queries.numel() * keys.shape[-2]
        return function(*args, **(kwargs or {}))


def flops_of(action):
    """Of the linear layers, and of attention, with what it computes and then masks."""
    linear = []

    def count(module, _args, output):
        if isinstance(module, torch.nn.Linear):
            linear.append(2 * output.numel() * module.in_features)

    with torch.nn.modules.module.register_module_forward_hook(count), AttentionCount() as attention:
        action()
    return sum(linear) + attention.flops


@dataclass
class Race:
    engine: object
    units: list
    fast: Callable  # gives a result for every unit
    baselines: dict  # each gives the results of one batch of units. The first is the headline
    batch_sizes: tuple = (1, 4)  # a baseline is timed on as many units as the largest
    features: Path | None = None  # where the engine keeps the screenshot's features from one repeat to the next

    def with_engine(self):
        self.engine.vision = Vision(self.engine.decoder, self.engine.prompter)  # which has seen no screenshot
        self.engine.vision.cache = self.features
        return self.fast()

    def best_batch_size(self, name):
        def seconds_per_unit(size):
            return timed(lambda: self.baselines[name](self.units[:size]))[0] / size

        return min(self.batch_sizes, key=seconds_per_unit)

    def with_baseline(self, name, batch_size):
        """The seconds for all units, from a sample of them; the sample's places; and its results."""
        sample = np.linspace(0, len(self.units) - 1, max(self.batch_sizes), dtype=int)
        batches = [[self.units[index] for index in batch] for batch in sample.reshape(-1, batch_size)]
        seconds, results = timed(lambda: [self.baselines[name](batch) for batch in batches])
        return seconds * len(self.units) / len(sample), sample, np.concatenate(results)


def difference(found, expected):
    """The largest between two sets of logits; for replies, 0 if they are the same."""
    gap = float((found != expected).any()) if found.dtype.kind == "U" else float(np.abs(found - expected).max())
    if gap > TOLERANCE:
        raise SystemExit(f"The ways disagree: {found} against {expected}")
    return gap
