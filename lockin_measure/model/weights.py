"""A model in memory is known by a sample of its weights, since its name says nothing of what was done to it.

Each linear layer is applied to one fixed vector, so an adapter counts whether it is merged, wrapped or switched off.
The sample holds no names, so it outlasts a release of transformers that renames a layer.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lockin_measure.model.hooks import borrowed, execution_device, in_memory, to_host
from lockin_measure.model.samples import WeightSample

SUMS = 16  # numbers that are kept of each layer
CHUNK = SUMS * 2**20  # values of a weight that are held in float32 at once
SPREAD = 2_654_435_761  # Knuth's multiplier, which scatters consecutive numbers over 32 bits


def _probe(size: int) -> Tensor:
    """Signs that look random, and are the same on every machine and in every release."""
    scattered = (np.arange(size, dtype=np.uint64) * np.uint64(SPREAD)) % 2**32
    return torch.from_numpy(np.where((scattered * scattered >> np.uint64(31)) % 2, 1.0, -1.0))


def _folded(values: Tensor) -> Tensor:
    """[SUMS], in float32. Every value is in one of the sums."""
    chunks = (nn.functional.pad(chunk.float(), (0, -len(chunk) % SUMS)) for chunk in values.flatten().split(CHUNK))
    return torch.stack([chunk.view(-1, SUMS).sum(dim=0) for chunk in chunks]).sum(dim=0)


def _rows(module: Any, dtype: torch.dtype) -> Iterator[Tensor]:
    is_linear = isinstance(getattr(module, "base_layer", module), nn.Linear)  # an adapter's layer has a `base_layer`
    if is_linear:
        weight = getattr(module, "base_layer", module).weight
        takes = weight.dtype if weight.dtype in (torch.float32, torch.float16, torch.bfloat16) else dtype
        yield _folded(module.forward(_probe(module.in_features)[None].to(execution_device(module), takes)))
        return
    with in_memory(module):
        own = [_folded(weight) for weight in module.parameters(recurse=False)]
    yield from own
    for child in module.children():
        yield from _rows(child, dtype)


def _quantisation(model: Any) -> str:
    settings = getattr(model.config, "quantization_config", None) or {}
    settings = settings if isinstance(settings, dict) else settings.to_dict()
    method = settings.get("quant_method", "")
    bits = settings.get("bits") or (4 if settings.get("load_in_4bit") else "")
    return f"{getattr(method, 'value', method)} {bits}".strip()


def sample_weights(model: Any) -> WeightSample:
    """It takes one pass over the weights."""
    model = model.get_base_model() if hasattr(model, "get_base_model") else model  # inside PEFT's wrapper
    with borrowed(model):
        rows = np.stack(to_host(*_rows(model, model.dtype)))
    return WeightSample(rows, str(model.dtype).removeprefix("torch."), _quantisation(model))


def weights_digest(model: Any) -> str:
    """Identifies a model in memory, which may have been trained since it was loaded, by its weights."""
    running = hashlib.sha256(model.config.to_json_string().encode())
    for module in model.modules():
        with in_memory(module):
            for weight in module.parameters(recurse=False):
                running.update(weight.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        if hasattr(module, "scaling") and hasattr(module, "disable_adapters"):  # PEFT's switches
            running.update(repr([module.disable_adapters, module.active_adapters, module.scaling]).encode())
    return running.hexdigest()[:16]
