"""The decoder's attention, borrowed for a while through the interface that transformers offers for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
import transformers
from torch import Tensor

from lockin_kit.errors import LockinError

NAME = "visual_lockin"
UNKNOWN_TERMS = ("softcap", "s_aux", "position_bias")  # each changes the formula
NOT_PLAIN = "This model's attention is not a plain softmax through transformers' interface, so it cannot be traced."

# (layer, queries, keys, values, the model's own mask, scaling): the three tensors are [rows, heads, tokens, d], and the
# result is [rows, tokens, heads, d].
Attend = Callable[[int, Tensor, Tensor, Tensor, Tensor | None, float | None], Tensor]
_current: ContextVar[Attend] = ContextVar("attend")


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **settings: Any
) -> tuple[Tensor, None]:
    if any(settings.get(term) is not None for term in UNKNOWN_TERMS):
        raise LockinError(NOT_PLAIN)
    return _current.get()(module.layer_idx, query, key, value, attention_mask, settings.get("scaling")), None


@cache
def _register() -> None:
    """Not on import: this loads much of transformers, whose faults are explained when a model is loaded."""
    transformers.AttentionInterface.register(NAME, _attention)
    transformers.AttentionMaskInterface.register(NAME, transformers.AttentionMaskInterface()["sdpa"])


@contextmanager
def attending(decoder: Any, attend: Attend) -> Iterator[None]:
    _register()
    own = decoder.config._attn_implementation
    previous = _current.set(attend)
    try:
        decoder.config._attn_implementation = NAME
        yield
    except KeyError as error:  # a checkpoint's own code looks its attention up by name
        raise LockinError(NOT_PLAIN) from error
    finally:
        decoder.config._attn_implementation = own
        _current.reset(previous)


def as_bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """What to add to the scores. It is finite, so that a row of padding gives no NaN."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)


def attention_weights(queries: Tensor, keys: Tensor, bias: Tensor, scaling: float | None) -> Tensor:
    """[rows, heads, n, m], in float32, from tensors as `attend_in_groups` takes them."""
    rows, heads, count, size = queries.shape
    scores = (queries.reshape(rows, keys.shape[1], -1, size) @ keys.mT).reshape(rows, heads, count, -1)
    return (scores.float() * (scaling or size**-0.5) + bias[:, None]).softmax(dim=-1)


def attend_in_groups(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scaling: float | None) -> Tensor:
    """Heads that share their keys are run as one, so that no key is repeated.

    `queries` are [rows, heads, n, d], `keys` and `values` [rows, groups, m, d], and `bias` [rows or 1, n, m].
    """
    rows, heads, count, _ = queries.shape
    groups = keys.shape[1]
    if queries.requires_grad and queries.is_cpu and queries.dtype == torch.bfloat16:  # the fused kernel is slow there
        weights = attention_weights(queries, keys, bias, scaling).to(values).reshape(rows, groups, -1, keys.shape[2])
        return (weights @ values).reshape(rows, heads, count, -1).transpose(1, 2)
    folded = queries.reshape(rows, groups, heads // groups * count, -1)
    tiled = bias.repeat(1, heads // groups, 1)[:, None]
    mixed = torch.nn.functional.scaled_dot_product_attention(folded, keys, values, tiled, scale=scaling)
    return mixed.reshape(rows, heads, count, -1).transpose(1, 2)
