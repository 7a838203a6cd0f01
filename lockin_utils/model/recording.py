"""One whole run of a prompt, with all that a replay from any layer and token needs."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lockin_kit.errors import LockinError
from lockin_utils.model.attention import Unsupported, as_bias, attend_in_groups, attending
from lockin_utils.model.edits import Span, span_names
from lockin_utils.model.engine import Engine
from lockin_utils.model.features import already_encoded
from lockin_utils.model.hooks import on_outputs
from lockin_utils.model.prompting import Query, shared_length
from lockin_utils.model.seeing import Inputs, View
from lockin_utils.model.spans import Marks, Tokens, find_spans

NOT_TRACEABLE = "This model's layers cannot be run from the middle of a prompt, so it has no spans, heads or blocks."


@dataclass(frozen=True)
class Attention:
    """Of one layer."""

    keys: Tensor  # [1, groups, tokens, d]
    values: Tensor
    bias: Tensor  # [1, tokens, tokens]: the model's own mask
    heads: int


@dataclass(eq=False)
class Recording:
    """A click is run as far as the true and the old one agree, and its `options` are the tokens in which they part."""

    screenshots: list[str]
    ids: list[int]
    spans: dict[str, Tokens]
    options: list[int]
    inputs: list[Tensor] = field(default_factory=list)  # each layer's [tokens, d]
    outputs: list[Tensor] = field(default_factory=list)
    arguments: list[dict[str, Any]] = field(default_factory=list)
    attention: dict[int, Attention] = field(default_factory=dict)  # a recurrent layer has none
    mixed: dict[int, Tensor] = field(default_factory=dict)  # [tokens, heads * d], before the output projection

    def tokens(self, span: Span | None) -> Tokens:
        """`None` is the last token."""
        if span is None:
            return np.array([len(self.ids) - 1])
        tokens = np.unique(np.concatenate([self.spans[name] for name in span_names(span)]))
        if not len(tokens):
            raise LockinError(f"A trial has no {' or '.join(span_names(span))}, so there is no token in that span.")
        return tokens

    def require_attention(self, layers: Sequence[int], head: int | None = None) -> None:
        for layer in layers:
            if layer not in self.attention:
                having = ", ".join(map(str, self.attention))
                raise LockinError(
                    f"Layer {layer} is recurrent: it has no attention to block, and no heads. Use {having}."
                )
            if head is not None and layer not in self.mixed:
                raise LockinError("This model's attention has no `o_proj`, so its heads cannot be told apart.")
            if head is not None and not 0 <= head < (count := self.attention[layer].heads):
                raise LockinError(f"The heads of layer {layer} are 0 to {count - 1}, not {head}.")

    def tokens_shared_with(self, other: "Recording") -> int:
        """So many of the first tokens have the same states in both runs."""
        return shared_length(self.ids, other.ids) if self.screenshots == other.screenshots else 0


def projection_of(layer: Any) -> Any:
    return getattr(getattr(layer, "self_attn", None), "o_proj", None)


def written_by(head: int, heads: int, projection: Any, mixed: Tensor) -> Tensor:
    """[tokens, d]: what one head adds to the state. The projection is called, so that an adapter on it counts."""
    own = mixed.new_zeros(len(mixed) + 1, heads, mixed.shape[1] // heads)
    own[1:, head] = mixed.unflatten(1, (heads, -1))[:, head]
    projected = projection.forward(own.flatten(1)).float()
    return projected[1:] - projected[0]  # the first row has only the bias


def states_at(engine: Engine, recording: Recording, layer: int, span: Span | None, head: int | None) -> Tensor:
    """[tokens, d]."""
    tokens = recording.tokens(span)
    if head is None:
        return recording.outputs[layer][tokens].float()
    recording.require_attention([layer], head)
    projection = projection_of(engine.layers[layer])
    return written_by(head, recording.attention[layer].heads, projection, recording.mixed[layer][tokens])


def _decision(engine: Engine, query: Query, prompt: str) -> tuple[list[int], list[int]]:
    """The tokens of the answer that are fed, and the options that follow them."""
    if not query.answers:
        return [], engine.prompter.option_ids(query)
    true, old = engine.prompter.answer_ids(prompt, [answer.text for answer in query.answers])
    shared = shared_length(true, old)
    if shared == min(len(true), len(old)):
        raise LockinError(f"The true and the old click are both {query.answers[0].text}, so no token decides.")
    return list(true[:shared]), [true[shared], old[shared]]


def _extended(opening: Inputs, ids: list[int]) -> Inputs:
    """The processor's output for an opening, with more tokens of text."""
    added = {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids))}
    extended = dict(opening)
    for name, value in opening.items():
        if getattr(value, "shape", None) == opening["input_ids"].shape:  # token types are 0 for text
            extended[name] = torch.cat([value, added.get(name, torch.zeros(1, len(ids))).to(value)], dim=1)
    return extended


def _fill(engine: Engine, recording: Recording, inputs: Inputs, features: Sequence[Any]) -> Recording:
    length = len(recording.ids)
    causal = as_bias(torch.ones(1, length, length, dtype=torch.bool, device=engine.device).tril(), engine.model.dtype)

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, mask: Any, scaling: float | None) -> Tensor:
        bias = causal.to(query.device) if mask is None else as_bias(mask[:, 0], query.dtype)
        recording.attention[layer] = Attention(key, value, bias, query.shape[1])
        return attend_in_groups(query, key, value, bias, scaling)

    def note_input(_module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        recording.inputs.append(args[0][0])
        recording.arguments.append(dict(kwargs))

    def note_mixed(layer: int, _module: Any, args: tuple[Tensor]) -> None:
        recording.mixed[layer] = args[0][0]

    with ExitStack() as stack:
        for index, layer in enumerate(engine.layers):
            stack.enter_context(layer.register_forward_pre_hook(note_input, with_kwargs=True))
            if projection := projection_of(layer):
                stack.enter_context(projection.register_forward_pre_hook(partial(note_mixed, index)))
        # Some models add image features to a layer's output in place.
        stack.enter_context(on_outputs(engine.layers, lambda _, output: recording.outputs.append(output[0].clone())))
        stack.enter_context(attending(engine.decoder, attend))
        stack.enter_context(already_encoded(engine.model, features) if features else nullcontext())
        try:
            engine.model.base_model(**engine.eyes.on_device([inputs]), use_cache=False)
        except (Unsupported, KeyError) as error:  # a checkpoint's own code looks its attention up by name
            raise LockinError(NOT_TRACEABLE) from error
    if not recording.attention:
        raise LockinError(NOT_TRACEABLE)
    return recording


def record(engine: Engine, view: View, query: Query, marks: Marks) -> Recording:
    [prompt], [suffix] = engine.tokenise([query])
    fed, options = _decision(engine, query, prompt)
    inputs = _extended(engine.eyes.inputs_of(view), suffix + fed)
    ids = inputs["input_ids"][0].tolist()
    image_token = getattr(engine.model.config, "image_token_id", None)
    spans = find_spans(engine.prompter, query, marks, ids, image_token, len(ids) - len(fed))
    [features] = engine.eyes.features_for([view])
    recording = Recording([each.name for each in view.screenshots], ids, spans, options)
    return engine.in_batches(lambda _: [_fill(engine, recording, inputs, features)], [0], 1)[0]
