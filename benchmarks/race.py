"""One piece of work, done by the engine and by the usual ways, which get the same linear kernels."""

import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import torch

from lockin_measure.model.hooks import replaced_forward
from lockin_measure.model.vision import Vision

from .rival import Rival

TOLERANCE = 1e-3


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def with_kernels(engine):
    return replaced_forward(engine.decoder.kernels)


@contextmanager
def rival_on(engine, image, queries):
    prompter = engine.prompter
    with with_kernels(engine), torch.inference_mode():
        prompts = list(map(prompter.render, queries))
        yield Rival(engine.model, prompter.processor, prompter.settings.processor, image, prompts)


def batch_inputs(engine, image, queries):
    prompter = engine.prompter
    settings = {"padding": True, "padding_side": "left", "return_tensors": "pt", **prompter.settings.processor}
    return prompter.processor(text=list(map(prompter.render, queries)), images=[[image]] * len(queries), **settings)


def flops_of(action):
    """Of the linear layers, and of attention, with what it computes and then masks."""
    flops, attend = [], torch.nn.functional.scaled_dot_product_attention

    def count(module, _args, output):
        if isinstance(module, torch.nn.Linear):
            flops.append(2 * output.numel() * module.in_features)

    def counted(queries, keys, *args, **kwargs):
        flops.append(4 * queries.numel() * keys.shape[-2])
        return attend(queries, keys, *args, **kwargs)

    with (
        torch.nn.modules.module.register_module_forward_hook(count),
        patch.object(torch.nn.functional, "scaled_dot_product_attention", counted),
    ):
        action()
    return sum(flops)


@dataclass
class Race:
    engine: object
    units: list
    fast: Callable  # gives a result for every unit
    rival: Callable  # does so too, at a given batch size
    rival_batch_sizes: tuple
    baselines: dict  # whole forwards. Each gives the results of one batch of units
    batch_sizes: tuple = (1, 4)  # a baseline is timed on as many units as the largest

    def with_engine(self):
        engine = self.engine
        engine.vision = Vision(engine.decoder, engine.prompter)  # which has seen no screenshot
        engine.prompter.encode.cache_clear()
        return self.fast()

    def rivals_best_batch_size(self):
        """By the quicker of two tries, since the first also builds the kernels for its shapes."""
        sizes = self.rival_batch_sizes
        return min(sizes, key=lambda size: min(timed(lambda: self.rival(size))[0] for _ in range(2)))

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
