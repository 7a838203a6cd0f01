"""A screenshot goes through the vision encoder once, however many conversations show it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutputWithPooling

Features = dict[str, Any]  # what the decoder gets of one screenshot
METHOD = "get_image_features"
NOT_HANDED_OUT = "This model does not hand out its image features, so it cannot be given a conversation."


class _Encoded(Exception):
    """Ends a forward before its decoder."""


@contextmanager
def _encoder_replaced(model: Any, encoder: Callable[..., Any]) -> Iterator[None]:
    vars(model.base_model)[METHOD] = encoder
    try:
        yield
    finally:
        del vars(model.base_model)[METHOD]


def encode(model: Any, inputs: Any) -> Features:
    """`inputs` are the processor's, for prompts with one screenshot each. Empty if the model does not hand them out."""
    original = getattr(model.base_model, METHOD, None)
    features: Features = {}

    def encoder(*args: Any, **kwargs: Any) -> None:
        output = original(*args, **kwargs)  # type: ignore[misc]
        features.update({name: getattr(output, name, None) for name in ("pooler_output", "deepstack_features")})
        raise _Encoded

    with _encoder_replaced(model, encoder), suppress(_Encoded):
        model.base_model(**inputs)
    return {} if features.get("pooler_output") is None else features


def _share(whole: Any, index: int, count: int, device: torch.device) -> Any:
    """A copy, since a view would keep the whole batch."""
    size = len(whole) // count
    own = whole[index * size : (index + 1) * size]
    return own.to(device, copy=True) if isinstance(own, Tensor) else [each.to(device, copy=True) for each in own]


def apart(together: Features, count: int, device: torch.device) -> list[Features]:
    """The features of each of `count` screenshots of one shape."""
    if not together:
        return [{}] * count
    deepstack = together["deepstack_features"]
    return [
        {
            "pooler_output": _share(together["pooler_output"], index, count, device),
            "deepstack_features": deepstack and [_share(layer, index, count, device) for layer in deepstack],
        }
        for index in range(count)
    ]


def size_of(features: Features) -> int:
    """In bytes."""
    parts = [features["pooler_output"], *(features["deepstack_features"] or ())]
    return sum(part.nbytes if isinstance(part, Tensor) else sum(each.nbytes for each in part) for part in parts)


def _joined(parts: Sequence[Any]) -> Any:
    """A model keeps its images' features in one tensor, or in one for each."""
    return torch.cat(list(parts)) if isinstance(parts[0], Tensor) else [each for part in parts for each in part]


@contextmanager
def already_encoded(model: Any, screenshots: Sequence[Features]) -> Iterator[None]:
    """A forward takes these, in order, and does not look at its pixels."""
    output = BaseModelOutputWithPooling(pooler_output=_joined([each["pooler_output"] for each in screenshots]))
    if screenshots[0]["deepstack_features"]:
        by_layer = zip(*(each["deepstack_features"] for each in screenshots), strict=True)
        output.deepstack_features = [_joined(parts) for parts in by_layer]
    with _encoder_replaced(model, lambda *_args, **_kwargs: output):
        yield
