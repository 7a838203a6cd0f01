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
from lockin_measure.arrays import Array
from lockin_measure.params import ModelParams
from lockin_measure.storage.store import FORMAT, check_format

TENSORS = ("basis", "mean_reference")


@dataclass(frozen=True, eq=False)
class Directions:
    basis: Array  # [layers, rank, d], with orthonormal rows
    mean_reference: Array  # [layers, d]
    layers: list[int]
    model: dict[str, Any]  # its `title`, `identity`, `dtype`, `depth`, and the revisions and weights `pinned`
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


def _require_own_model(directions: Directions, model: Any) -> None:
    from lockin_measure.recognition import require_same_model

    about, identity = directions.model, directions.model["identity"]
    refusal = f"These directions are of {about['title']}, and mean nothing"
    pinned = about.get("pinned") or {"revision": identity.get("revision")}
    if "adapter_revision" in identity:
        pinned |= {"adapter": {"revision": identity["adapter_revision"]}}
    # The file has a folder's fingerprint and not its path. So the folder to try is the one that `model` came from.
    is_from_the_hub = "/" in identity["name"]
    name = identity["name"] if is_from_the_hub else getattr(model, "name_or_path", "") or "unnamed"
    require_same_model(model, ModelParams(name=name, adapter=identity.get("adapter")), identity, pinned, refusal)
    config = model.config.get_text_config()
    if (about["depth"], directions.basis.shape[-1]) != (config.num_hidden_layers, config.hidden_size):
        raise LockinError(f"{refusal} in a model of another shape. Run a study of that model to fit its own.")


def remove_directions(
    model: Any, path: str | Path, reference: Mapping[str, Any] | Literal["mean"], strength: float = 1.0
) -> AbstractContextManager[None]:
    """Inside this, `model` and its `generate` run under the live edit. Afterwards the model is as it was.

    `reference` is the processor's output for the same screenshot and question without the outdated note. With "mean",
    the study's mean reference state stands in for it, which also erases most of what the model saw.
    """
    from lockin_measure.model import removing  # torch takes seconds to import

    directions = load_directions(path)
    _require_own_model(directions, model)
    if isinstance(reference, Mapping) and "input_ids" in reference:
        return removing(model, directions.layers, directions.basis, reference, strength)
    if not (isinstance(reference, str) and reference == "mean"):
        raise LockinError('`reference` is the processor\'s output for the reference prompt, or "mean".')
    if directions.has_long_answers:
        raise LockinError(
            "This study's answers have several tokens, so no mean state will do. Give a reference prompt."
        )
    return removing(model, directions.layers, directions.basis, directions.mean_reference, strength)
