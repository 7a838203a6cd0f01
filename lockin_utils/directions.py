"""The Prior Directions as a file of their own, and their removal from a model that the caller runs."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy

from lockin_kit.errors import LockinError
from lockin_kit.ownership import write_own
from lockin_utils.arrays import Array
from lockin_utils.model.identity import IN_MEMORY
from lockin_utils.params import ModelParams
from lockin_utils.storage.store import FORMAT, check_format

TENSORS = ("basis", "mean_reference")


@dataclass(frozen=True, eq=False)
class Directions:
    basis: Array  # [layers, rank, d], with orthonormal rows
    mean_reference: Array  # [layers, d]
    layers: list[int]
    model: dict[str, Any]  # its `title`, `identity`, `dtype` and `depth`
    wording: dict[str, Any]  # the task, and the notes that the fit compared
    has_long_answers: bool

    def save(self, path: Path) -> None:
        tensors = {name: np.ascontiguousarray(getattr(self, name), np.float32) for name in TENSORS}
        about = {"format": FORMAT} | {name: value for name, value in vars(self).items() if name not in TENSORS}
        metadata = {name: json.dumps(value, ensure_ascii=False) for name, value in about.items()}
        write_own(path, safetensors.numpy.save(tensors, metadata))


def load_directions(path: str | Path) -> Directions:
    """The file that `run.save_directions` wrote."""
    try:
        about = {name: json.loads(text) for name, text in safetensors.safe_open(path, "np").metadata().items()}
        check_format(about.pop("format"), Path(path))
        tensors: dict[str, Any] = safetensors.numpy.load_file(path)
        return Directions(**tensors, **about)
    except (OSError, KeyError, TypeError, ValueError, AttributeError, RecursionError, safetensors.SafetensorError):
        raise LockinError(f"{path} holds no directions. `run.save_directions(path)` writes such a file.") from None


def _fits(directions: Directions, model: Any) -> bool:
    """A model that was studied in memory has no name to be known by, so only its shape is compared."""
    from lockin_utils.model.loading import is_same_loaded_model

    identity = directions.model["identity"]
    if not identity["name"].startswith(IN_MEMORY):
        return is_same_loaded_model(ModelParams(name=identity["name"]), identity, (model, None))
    config = model.config.get_text_config()
    shape = directions.model["depth"], directions.basis.shape[-1]
    return bool(shape == (config.num_hidden_layers, config.hidden_size))


def remove_directions(
    model: Any, path: str | Path, reference: Mapping[str, Any] | Literal["mean"], strength: float = 1.0
) -> AbstractContextManager[None]:
    """Inside this, `model` and its `generate` run under the live edit. Afterwards the model is as it was.

    `reference` is the processor's output for the same screenshot and question without the outdated note. With "mean",
    the study's mean reference state stands in for it, which also erases most of what the model saw.
    """
    from lockin_utils.model.generation import removing  # torch takes seconds to import

    directions = load_directions(path)
    if not _fits(directions, model):
        raise LockinError(
            f"These directions are of {directions.model['title']}, and mean nothing in {model.name_or_path}. "
            "Run a study of that model to fit its own."
        )
    if isinstance(reference, Mapping) and "input_ids" in reference:
        return removing(model, directions.layers, directions.basis, reference, strength)
    if not (isinstance(reference, str) and reference == "mean"):
        raise LockinError('`reference` is the processor\'s output for the reference prompt, or "mean".')
    if directions.has_long_answers:
        raise LockinError(
            "This study's answers have several tokens, so no mean state will do. Give a reference prompt."
        )
    return removing(model, directions.layers, directions.basis, directions.mean_reference, strength)
