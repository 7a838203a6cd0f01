"""Whether a model that the caller has loaded is the one that a study measured."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from lockin_kit.errors import LockinError
from lockin_measure.identity import IN_MEMORY, is_same_model
from lockin_measure.model import WeightSample, sample_checkpoint, sample_weights
from lockin_measure.params import ModelParams


@lru_cache(4)
def _sample_of_checkpoint(params: str, pinned: str, _identity: str) -> WeightSample | None:
    """The arguments are JSON, so that each checkpoint is read once."""
    return sample_checkpoint(ModelParams.model_validate_json(params), json.loads(pinned))


def _goes_by_its_name(model: Any, identity: dict[str, Any], pinned: dict[str, Any]) -> bool:
    """The little that can be told where the weights cannot be compared."""
    if identity["name"].startswith(IN_MEMORY):
        return True
    loaded_from = ModelParams(name=model.name_or_path or "unnamed")
    has_adapter = bool(getattr(model, "peft_config", None))
    had_adapter = "adapter" in pinned or "adapter" in identity
    return has_adapter == had_adapter and is_same_model(loaded_from, {"name": identity["name"]})


def require_same_model(
    model: Any, params: ModelParams, identity: dict[str, Any], pinned: dict[str, Any], refusal: str
) -> None:
    """`identity` and `pinned` are the study's record of its model, and `params` say where that may be found.

    A file of an earlier release has no sample of the weights, so one is taken from the checkpoint that it names. Only
    if that is not here, or if just one of the two is quantised, does the name decide.
    """
    if not hasattr(model, "get_decoder"):
        raise LockinError(f"`model` must be a loaded transformers model, not {type(model).__name__}.")
    measured = WeightSample.from_json(pinned["weights"]) if "weights" in pinned else None
    if not measured and is_same_model(params, identity):
        measured = _sample_of_checkpoint(params.model_dump_json(), json.dumps(pinned), json.dumps(identity))
    found = sample_weights(model)
    if measured and measured.quantisation == found.quantisation:
        is_same = found.agrees_with(measured)
    elif not measured and pinned.get("revision") and "adapter" not in pinned:
        is_same = False  # had it been loaded from that commit, the commit would be on this machine
    else:
        is_same = _goes_by_its_name(model, identity, pinned)
    if not is_same:
        revision = f" at revision {pinned['revision']}" if pinned.get("revision") else ""
        loaded = Path(model.name_or_path or type(model).__name__).name
        raise LockinError(
            f"{refusal} in the loaded {loaded}, which has other weights. Load the study's model{revision}, with its "
            "adapter if it had one, or run a study of this model to fit its own."
        )
