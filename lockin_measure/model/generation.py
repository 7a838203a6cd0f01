"""The live edit inside the caller's own `model.generate`, with plain hooks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from lockin_kit.errors import LockinError
from lockin_measure.arrays import Array
from lockin_measure.model.decoder import Decoder
from lockin_measure.model.hooks import borrowed, on_outputs, replaced_forward
from lockin_measure.model.tree import next_position
from lockin_measure.model.vision import on_device

States = dict[int, Tensor]  # each edited layer's output at the last token


class ReferenceRun:
    """The reference prompt, which is fed each token that the edited run writes."""

    def __init__(self, decoder: Decoder, layers: Sequence[int], inputs: Mapping[str, Any]) -> None:
        self.decoder, self.layers, self.inputs = decoder, layers, on_device(decoder, [dict(inputs)])
        self.cache: Any = None
        self.position = 0

    def _start(self) -> None:
        decoder, seen = self.decoder, {}
        with decoder.module.register_forward_pre_hook(lambda _m, _a, own: seen.update(own), with_kwargs=True):
            self.cache = getattr(decoder.model.base_model(**self.inputs, use_cache=True), decoder.cache_name)
        self.position = next_position(seen.get("position_ids"), self.inputs["input_ids"].shape[1])

    def states_after(self, token: int | None) -> States:
        """`None` begins again with the prompt."""
        states: States = {}

        def keep(layer: int, output: Tensor) -> None:
            if layer in self.layers:
                states[layer] = output[0, -1].float().clone()

        with borrowed(self.decoder.model), on_outputs(self.decoder.layers, keep):
            if token is None:
                self._start()
            else:
                self.decoder.decode(self.cache, [[token]], [[self.position]])
                self.position += 1
        return states


def _require_plain_decoding(ids: Tensor | None, inputs: Mapping[str, Any], cache: Any) -> None:
    """One forward for the whole prompt, and then one for each token. Otherwise the wrong tokens would be edited."""
    if ids is None or inputs.get("use_cache") is False:
        raise LockinError("Removing directions needs input_ids, and use_cache=True to tell a reply from its prompt.")
    goes_on = cache is not None and cache.get_seq_length() > 0
    has_drafts = isinstance(kept := inputs.get("logits_to_keep"), int) and kept > 1
    if has_drafts or (goes_on and ids.shape[1] > 1):
        raise LockinError("Removing directions does not go with drafted tokens, a prompt in chunks or a reused cache.")
    mask = inputs.get("attention_mask")
    if isinstance(mask, Tensor) and mask.ndim == 2 and not mask[:, -1].all():
        raise LockinError("The last token of a prompt is padding. Set the tokenizer's padding_side to left.")


@contextmanager
def removing(
    model: Any, layers: Sequence[int], basis: Array, reference: Mapping[str, Any] | Array, strength: float
) -> Iterator[None]:
    """h ← h − strength · P(h − z_ref), at the last token of each forward.

    `reference` is the processor's output for the reference prompt. Or it is z_ref [layers, d], and then only the
    prompt's last token is edited.
    """
    decoder = Decoder(model, budget=1)
    bases = dict(zip(layers, torch.tensor(basis, dtype=torch.float32), strict=True))
    run = ReferenceRun(decoder, layers, reference) if isinstance(reference, Mapping) else None
    fixed = {} if run else dict(zip(layers, torch.tensor(reference, dtype=torch.float32), strict=True))
    toward: States = {}

    plain_forward = decoder.model.forward
    is_in_a_forward = False

    def find_reference(args: tuple[Tensor, ...], inputs: dict[str, Any]) -> None:
        ids = args[0] if args else inputs.get("input_ids")
        _require_plain_decoding(ids, inputs, inputs.get(decoder.cache_name))
        assert ids is not None
        if run and {len(ids), len(run.inputs["input_ids"])} != {1}:
            raise LockinError("A reference prompt goes with one prompt, one beam and one reply at a time.")
        is_prompt = ids.shape[1] > 1
        if run:
            toward.update(run.states_after(None if is_prompt else int(ids[0, 0])))
        elif is_prompt:
            toward.update(fixed)

    @wraps(plain_forward)  # `generate` reads its signature
    def forward(*args: Any, **inputs: Any) -> Any:
        """In place of a hook, which PEFT's wrapper and a call of `model.forward` would pass by."""
        nonlocal is_in_a_forward
        is_in_a_forward = True
        try:
            find_reference(args, inputs)  # `toward` is empty meanwhile, so the reference itself is not edited
            return plain_forward(*args, **inputs)
        finally:
            is_in_a_forward = False
            toward.clear()

    def edit(layer: int, output: Tensor) -> Tensor | None:
        if not is_in_a_forward:
            raise LockinError("Removing directions needs a call of the whole model, or of its `generate`.")
        if layer not in toward:
            return None
        state, directions = output[:, -1].float(), bases[layer].to(output.device)
        inside = (state - toward[layer].to(output.device)) @ directions.T @ directions
        return torch.cat([output[:, :-1], (state - strength * inside).to(output)[:, None]], dim=1)

    with replaced_forward({decoder.model: forward}), on_outputs(decoder.layers, edit):
        yield
