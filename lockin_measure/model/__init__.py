"""The engine: many prompts and edits on a Hugging Face image-text model, with nothing computed twice.

It knows nothing of a study, which like any other caller imports only the names below. None of those that are imported
here needs torch, which takes seconds to import and is left until a model is loaded.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from lockin_measure.model.arguments import Images, heads_of, intervention_of, rows_of, sides_of
from lockin_measure.model.batches import Group
from lockin_measure.model.edits import IMAGE, Block, Edit, Intervention, Span, as_array, check_layers
from lockin_measure.model.interface import Model, Result
from lockin_measure.model.load_errors import OutOfMemory
from lockin_measure.model.prompt_runs import PromptRun, Reading, read
from lockin_measure.model.prompts import Answer, Query
from lockin_measure.model.samples import WeightSample
from lockin_measure.model.settings import ADAPTER_CONFIG, Loaded, ModelSettings, base_of

if TYPE_CHECKING:
    from lockin_measure.model.checkpoints import locate
    from lockin_measure.model.generation import removing
    from lockin_measure.model.hooks import choose_device, free_device_memory
    from lockin_measure.model.loading import own_resizing, sample_checkpoint
    from lockin_measure.model.weights import sample_weights, weights_digest

__all__ = [
    "ADAPTER_CONFIG",
    "IMAGE",
    "Answer",
    "Block",
    "Edit",
    "Group",
    "Images",
    "Intervention",
    "Loaded",
    "Model",
    "ModelSettings",
    "OutOfMemory",
    "PromptRun",
    "Query",
    "Reading",
    "Result",
    "Span",
    "WeightSample",
    "as_array",
    "base_of",
    "check_layers",
    "choose_device",
    "free_device_memory",
    "heads_of",
    "intervention_of",
    "locate",
    "own_resizing",
    "read",
    "removing",
    "rows_of",
    "sample_checkpoint",
    "sample_weights",
    "sides_of",
    "weights_digest",
]
_NEED_TORCH = {
    "choose_device": "hooks",
    "free_device_memory": "hooks",
    "locate": "checkpoints",
    "own_resizing": "loading",
    "removing": "generation",
    "sample_checkpoint": "loading",
    "sample_weights": "weights",
    "weights_digest": "weights",
}


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_NEED_TORCH[name]}"), name)


# Threads that spin for long take the cores from each other as soon as another process is busy. With no spinning at all,
# waking them slows a pass of few tokens by a fifth.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")

# oneDNN keeps a kernel for each shape, a thousand by default. Batches of histories all differ, so that took gigabytes.
for capacity in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(capacity, "128")
