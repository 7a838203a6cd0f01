"""An agent that counts pixels of the resized screenshot counts them as its own processor resizes."""

from collections.abc import Mapping
from typing import Any

from lockin_kit.clicks import resize_of
from lockin_kit.errors import LockinError
from lockin_measure.params import Params, Resize


def _of_the_processor(params: Params, processor: Any) -> Resize:
    from lockin_measure.model import own_resizing  # torch takes seconds to import

    if not (rule := own_resizing(params.model, processor)):
        raise LockinError(
            f"agent.frame: the processor of {params.model.name} does not resize to whole patches, as Qwen's does, so "
            "`resized` has no meaning for it. Give another frame."
        )
    return rule


def with_own_resizing(params: Params, model_info: Mapping[str, Any] | None = None, processor: Any = None) -> Params:
    """The rule is recorded when the model is first loaded. Behind an endpoint, only the params can tell it."""
    agent = params.agent
    if agent is None:
        return params
    if model_info and "resize" in model_info:
        rule = Resize(**model_info["resize"])
    elif params.model.endpoint or agent.frame != "resized":
        rule = resize_of(params.model.processor, agent.resize)
    else:
        rule = _of_the_processor(params, processor)
    return params.model_copy(update={"agent": agent.model_copy(update={"resize": rule})})
