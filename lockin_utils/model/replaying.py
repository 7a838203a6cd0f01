"""Edits at any span or head, and blocked attention, replayed on a recording from the first layer and token that change.

An intervention is a *lane*. Lanes that begin at one token are the rows of one batch, which each joins at its own layer.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lockin_kit.errors import LockinError
from lockin_utils.arrays import Array
from lockin_utils.model.attention import attend_in_groups, attending
from lockin_utils.model.edits import Block, Edit, Intervention
from lockin_utils.model.engine import Engine
from lockin_utils.model.head import require_finite
from lockin_utils.model.hooks import to_host
from lockin_utils.model.recording import NOT_TRACEABLE, Recording, projection_of, states_at, written_by
from lockin_utils.model.self_check import STATE_TOLERANCE
from lockin_utils.model.spans import Tokens

KEYS_IN_A_TOKEN = 16  # a row fetches one layer's earlier keys, and so many take the memory of one of its own tokens


@dataclass(frozen=True, eq=False)
class Lane:
    parts: Intervention
    start: int  # the first token that is run again
    entry: int  # and the first layer


def _takes_the_other_run(edit: Edit) -> bool:
    return edit.vector is None and edit.reference is None


@dataclass(frozen=True)
class Replay:
    """The run `toward` stands in for the reference of an edit that has none."""

    engine: Engine
    recording: Recording
    toward: Recording | None = None

    def is_aligned(self, parts: Intervention) -> bool:
        """Whether each span that is taken from the other run has as many tokens there."""
        spans = [part.span for part in parts if isinstance(part, Edit) and part.layers and _takes_the_other_run(part)]
        return all(self.toward and len(self.recording.tokens(span)) == len(self.toward.tokens(span)) for span in spans)

    def _changed_tokens(self, part: Edit | Block) -> Tokens:
        recording = self.recording
        if isinstance(part, Block):
            recording.require_attention(part.layers)
            readers, source = recording.tokens(part.readers), recording.tokens(part.source)
            return readers[readers >= source[0]]
        if part.head is not None:
            recording.require_attention(part.layers, part.head)
        tokens = recording.tokens(part.span)
        if self.toward and _takes_the_other_run(part):
            is_the_same = (tokens == self.toward.tokens(part.span)) & (
                tokens < recording.tokens_shared_with(self.toward)
            )
            return tokens[~is_the_same]
        return tokens

    def _lane(self, parts: Intervention) -> Lane | None:
        """None if nothing changes."""
        parts = tuple(part for part in parts if part.layers)
        changed = [tokens[0] for tokens in map(self._changed_tokens, parts) if len(tokens)]
        if not changed:
            return None
        # An edit of a layer's output leaves that layer's own work as it was.
        entry = min(min(part.layers) + (isinstance(part, Edit) and part.head is None) for part in parts)
        is_recurrent = len(self.recording.attention) < len(self.engine.layers)  # its state has no earlier tokens
        return Lane(parts, 0 if is_recurrent else int(min(changed)), entry)

    def _change(self, edit: Edit, layer: int, states: Tensor, kept: Any) -> Tensor:
        """strength * e, for `states` [tokens, d]. Those are the span's tokens that are `kept`."""
        slot = edit.layers.index(layer)

        def per_token(values: Any) -> Tensor:
            tensor = torch.as_tensor(values).to(states)
            if tensor.ndim == 2 and len(tensor) != len(kept):
                raise LockinError(f"An edit has states for {len(tensor)} tokens, and its span has {len(kept)}.")
            return tensor[kept] if tensor.ndim == 2 else tensor

        if edit.vector is not None:
            return edit.strength * per_token(edit.vector[slot])
        if self.toward and edit.reference is None:
            displacement = states - per_token(states_at(self.engine, self.toward, layer, edit.span, edit.head))
        else:
            displacement = states - per_token(edit.reference_at(slot))
        whole, inside = edit.weights
        change = whole * displacement
        if edit.basis is not None:
            basis = torch.tensor(edit.basis[slot]).to(states)
            change = change + inside * (displacement @ basis.T @ basis)
        return edit.strength * change

    def _edits_at(self, layer: int, lanes: Sequence[Lane]) -> Iterator[tuple[int, Edit, Tokens, Any]]:
        """Each edit's row, its tokens' places in that row, and which of its span's tokens those are."""
        for row, lane in enumerate(lanes):
            for part in lane.parts:
                if isinstance(part, Edit) and layer in part.layers:
                    tokens = self.recording.tokens(part.span)
                    kept = tokens >= lane.start
                    yield row, part, tokens[kept] - lane.start, kept

    def _edit_heads(self, layer: int, lanes: Sequence[Lane], projection: Any, args: Any, output: Tensor) -> None:
        for row, edit, places, kept in self._edits_at(layer, lanes):
            if edit.head is not None:
                written = written_by(edit.head, self.recording.attention[layer].heads, projection, args[0][row, places])
                output[row, places] -= self._change(edit, layer, written, kept).to(output)

    def _edit_states(self, layer: int, lanes: Sequence[Lane], states: Tensor) -> None:
        for row, edit, places, kept in self._edits_at(layer, lanes):
            if edit.head is None:
                own = states[row, places].float()
                states[row, places] = (own - self._change(edit, layer, own, kept)).to(states)

    def _bias(self, layer: int, lanes: Sequence[Lane]) -> Tensor:
        start = lanes[0].start
        bias = self.recording.attention[layer].bias[:, start:]
        blocks = [(row, part) for row, lane in enumerate(lanes) for part in lane.parts if isinstance(part, Block)]
        if not (blocks := [(row, block) for row, block in blocks if layer in block.layers]):
            return bias
        blocked = np.zeros((len(lanes), *bias.shape[1:]), bool)
        for row, block in blocks:
            readers, source = self.recording.tokens(block.readers), self.recording.tokens(block.source)
            blocked[row, readers[readers >= start, None] - start, source] = True
        blocked &= ~np.eye(len(self.recording.ids), dtype=bool)[start:]
        return torch.where(torch.from_numpy(blocked).to(bias.device), torch.finfo(bias.dtype).min, bias)

    def _through(self, layer: int, lanes: Sequence[Lane], states: Tensor) -> Tensor:
        """`states` are [lanes, tokens from their start, d]."""
        start, module = lanes[0].start, self.engine.layers[layer]

        def attend(_layer: int, query: Tensor, key: Tensor, value: Tensor, _mask: Any, scaling: float | None) -> Tensor:
            earlier = self.recording.attention[layer]
            keys = torch.cat([earlier.keys[:, :, :start].expand(len(key), -1, -1, -1), key], dim=2)
            values = torch.cat([earlier.values[:, :, :start].expand(len(key), -1, -1, -1), value], dim=2)
            return attend_in_groups(query, keys, values, self._bias(layer, lanes), scaling)

        arguments = self.recording.arguments[layer] | {"attention_mask": None}
        if rotations := arguments.get("position_embeddings"):
            arguments["position_embeddings"] = tuple(part[..., start:, :] for part in rotations)
        if (positions := arguments.get("position_ids")) is not None:
            arguments["position_ids"] = positions[..., start:]
        projection = projection_of(module)
        with (
            attending(self.engine.decoder, attend),
            projection.register_forward_hook(partial(self._edit_heads, layer, lanes)) if projection else nullcontext(),
        ):
            output = module(states, **arguments)
        return output[0] if isinstance(output, tuple) else output

    def _run(self, lanes: Sequence[Lane]) -> list[Tensor]:
        """Each lane's last state. They share their start, and are in the order of their entry."""
        recording, start, depth = self.recording, lanes[0].start, len(self.engine.layers)
        states = recording.inputs[0][None, start:].repeat(sum(lane.entry == 0 for lane in lanes), 1, 1)
        for layer in range(max(lanes[0].entry - 1, 0), depth):
            unedited = recording.outputs[layer][start:]
            if len(states):
                states = self._through(layer, lanes[: len(states)], states)
            joining = sum(lane.entry == layer + 1 for lane in lanes)
            states = torch.cat([states.to(unedited), unedited.expand(joining, -1, -1)])
            self._edit_states(layer, lanes[: len(states)], states)
            if layer + 1 < depth:  # what a model adds between its layers does not depend on the states
                states += recording.inputs[layer + 1][start:].to(unedited) - unedited
        return list(states[:, -1].clone())

    def _last_states(self, lanes: Sequence[Lane]) -> dict[Lane, Tensor]:
        by_start = defaultdict(list)
        for lane in sorted(lanes, key=lambda lane: lane.entry):
            by_start[lane.start].append(lane)
        states: dict[Lane, Tensor] = {}
        for start, alike in by_start.items():
            cost = len(self.recording.ids) - start + start // KEYS_IN_A_TOKEN
            states |= dict(zip(alike, self.engine.in_passes(self._run, alike, cost), strict=True))
        return states

    def check(self) -> None:
        """A lane with no edit must give the recording again."""
        lane = self._lane((Edit((0,), np.zeros((1, self.engine.width))),))
        assert lane is not None
        recorded = self.recording.outputs[-1][-1].float()
        try:
            replayed = self._last_states([lane])[lane].float()
        except (RuntimeError, TypeError) as error:  # a layer has an argument for each token that we do not know
            raise LockinError(NOT_TRACEABLE) from error
        if not (replayed - recorded).norm() <= STATE_TOLERANCE[self.engine.model.dtype] * recorded.norm():
            raise LockinError(NOT_TRACEABLE)

    def logits(self, interventions: Sequence[Intervention]) -> list[Array]:
        """Those of the options, after each intervention."""
        lanes = [self._lane(parts) for parts in interventions]
        edited = self._last_states([lane for lane in lanes if lane])
        last = [edited[lane] if lane else self.recording.outputs[-1][-1] for lane in lanes]

        def read_out(batch: Sequence[Tensor]) -> list[Array]:
            options = torch.tensor([self.recording.options] * len(batch))
            [logits] = to_host(self.engine.head.exact_logits(torch.stack(list(batch)), options))
            require_finite(logits)
            return list(logits)

        return self.engine.in_batches(read_out, last, 1)
