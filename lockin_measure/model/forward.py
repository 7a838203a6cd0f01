"""One pass of some tokens through the decoder: the hooks that edit them, block their attention and keep their states.

Every edit is made here, by one formula. With h a layer's output at a token, or what one head writes there,

    h ← h − strength · e,    e = fixed · given + whole · (h − given) + inside · P(h − given),

where `given` is the edit's vector, its reference, or the same token of another run.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lockin_measure.model.attention import attend_in_groups, attention_weights
from lockin_measure.model.decoder import Decoder
from lockin_measure.model.edits import Edit
from lockin_measure.model.head import Head, require_finite
from lockin_measure.model.hooks import on_outputs, to_host
from lockin_measure.model.nodes import Barrier, Change, Node, Output


class _Placed(NamedTuple):
    """An edit, with the rows of the pass that it changes."""

    edit: Edit
    rows: list[int]
    changes: list[Change]


class _Kind(NamedTuple):
    """Edits of one kind are made in one product. A token's edits follow each other in their `order`."""

    order: int
    head: int | None
    tokens: int
    rank: int
    has_toward: bool


def _edits_by_layer(nodes: Sequence[Node]) -> dict[int, dict[_Kind, list[_Placed]]]:
    placed: dict[tuple[int, Edit], _Placed] = {}
    for row, node in enumerate(nodes):
        for order, change in enumerate(node.changes):
            own = placed.setdefault((order, change.edit), _Placed(change.edit, [], []))
            own.rows.append(row)
            own.changes.append(change)
    by_layer: dict[int, dict[_Kind, list[_Placed]]] = defaultdict(lambda: defaultdict(list))
    for (order, edit), own in sorted(placed.items(), key=lambda pair: pair[0][0]):
        rank = 0 if edit.basis is None else edit.basis.shape[1]
        for layer in edit.layers:
            by_layer[layer][_Kind(order, edit.head, len(own.rows), rank, edit.needs_toward)].append(own)
    return dict(by_layer)


class Pass:
    """`nodes` are the tokens in the order of the model's input, row after row.

    The states of unedited tokens that predict are kept, or with `keeps_all` of every one. Those of edited tokens that
    predict are kept with `keeps_edited`.
    """

    def __init__(self, decoder: Decoder, nodes: Sequence[Node], keeps_all: bool, keeps_edited: bool) -> None:
        self.decoder, self.nodes = decoder, nodes
        self.is_edited = any(node.original for node in nodes)
        self.entry = min((node.entry for node in nodes if node.original), default=0)
        self.keeps_all = keeps_all and not self.is_edited
        self.keeps_states = keeps_edited or not self.is_edited
        self._kept = [row for row, node in enumerate(nodes) if self.keeps_all or node.candidates is not None]
        self._kept_rows = torch.tensor(self._kept, dtype=torch.long, device=decoder.device)
        self._edits = _edits_by_layer(nodes)
        self._readers: dict[Barrier, list[int]] = defaultdict(list)
        self._watchers: dict[int, list[int]] = defaultdict(list)  # the rows that are watched in each layer
        for row, node in enumerate(nodes):
            for layer in node.watched:
                self._watchers[layer].append(row)
            for barrier in node.barriers:
                self._readers[barrier].append(row)
        self._length = 1 + max(node.index for node in nodes)
        blocked_layers = {layer for barrier in self._readers for layer in barrier.layers}
        self.unserved = {*self._watchers, *blocked_layers}  # by `attend`
        self._states: list[Tensor] = []
        self._removed: list[Tensor] = []
        self._mixed: list[Tensor] = []
        self._weights: dict[tuple[int, int], Tensor] = {}  # under (row, layer)
        self._final = torch.empty(0)

    def _given(self, layer: int, kind: _Kind, edits: Sequence[_Placed], width: int) -> Tensor:
        """[edits, tokens, d]."""
        if not kind.has_toward:
            arrays = [own.edit.given(layer, [change.position for change in own.changes], width) for own in edits]
            return torch.from_numpy(np.stack(arrays, dtype=np.float32))
        others = [change.toward for own in edits for change in own.changes if change.toward]
        return states_of(self.decoder, others, layer, kind.head).unflatten(0, (len(edits), -1))

    def _change(self, layer: int, kind: _Kind, edits: Sequence[_Placed], states: Tensor) -> tuple[Tensor, Tensor]:
        """e, and strength · e, for `states` [edits, tokens, d]."""
        given = self._given(layer, kind, edits, states.shape[-1]).to(states.device)
        weights = torch.tensor([(*own.edit.weights, own.edit.strength) for own in edits], device=states.device)
        fixed, whole, inside, strength = weights.T[..., None, None]
        displacement = states - given
        change = fixed * given + whole * displacement
        if kind.rank:
            bases = np.stack([own.edit.basis_at(layer) for own in edits], dtype=np.float32)
            basis = torch.from_numpy(bases).to(states.device)
            change += inside * (displacement @ basis.mT @ basis)
        return change, strength * change

    def _of_layer(self, layer: int, on_heads: bool) -> Iterator[tuple[_Kind, list[_Placed], Tensor]]:
        """Each kind of edit, with its rows [edits, tokens]."""
        for kind, edits in self._edits.get(layer, {}).items():
            if (kind.head is not None) == on_heads:
                yield kind, edits, torch.tensor([own.rows for own in edits])

    def _after_heads(self, layer: int, _projection: Any, args: tuple[Tensor], output: Tensor) -> None:
        mixed, states = args[0].flatten(0, 1), output.view(len(self.nodes), -1)
        if self.keeps_all:
            self._mixed.append(mixed.to(self.decoder.device))
        for kind, edits, rows in self._of_layer(layer, on_heads=True):
            assert kind.head is not None
            written = self.decoder.written_by(layer, kind.head, mixed[rows.flatten()]).unflatten(0, rows.shape)
            states[rows] -= self._change(layer, kind, edits, written)[1].to(states)

    def _after_layer(self, layer: int, output: Tensor) -> Tensor | None:
        if layer < self.entry - 1:
            return None
        states = output.flatten(0, 1)
        if layer == self.entry - 1:
            states = torch.stack([(node.original or node).states[layer] for node in self.nodes]).to(output)
        removed = torch.zeros_like(states, dtype=torch.float32) if layer in self._edits else None
        for kind, edits, rows in self._of_layer(layer, on_heads=False):
            assert removed is not None
            own = states[rows].float()
            removed[rows], step = self._change(layer, kind, edits, own)
            states[rows] = (own - step).to(states)
        if removed is not None:
            self._removed.append(self._kept_of(removed))
        if self.keeps_states:
            self._states.append(self._kept_of(states))
        if layer == len(self.decoder.layers) - 1:
            self._final = self._kept_of(states)
        return states.view(output.shape)

    def _kept_of(self, states: Tensor) -> Tensor:
        """A copy, since some models add image features to a layer's output in place."""
        return states.index_select(0, self._kept_rows.to(states.device)).to(self.decoder.device)

    @contextmanager
    def hooks(self) -> Iterator[None]:
        decoder = self.decoder
        with ExitStack() as stack:
            stack.enter_context(decoder.skipping(self.entry))
            stack.enter_context(on_outputs(decoder.layers, self._after_layer))
            if len(self._kept) < len(self.nodes):
                stack.enter_context(decoder.finishing_only(self._kept_rows))
            for layer in decoder.attention_layers if self.keeps_all else self._edits:
                if projection := decoder.projection(layer):
                    stack.enter_context(projection.register_forward_hook(partial(self._after_heads, layer)))
            yield

    def _blocked(self, layer: int, indices: Tensor, count: int) -> Tensor | None:
        """[rows, count, keys]: what may not be attended to. `indices` [rows, keys] has each key's token."""
        barriers = [barrier for barrier in self._readers if layer in barrier.layers]
        if not barriers:
            return None
        blocked = np.zeros((len(indices) * count, self._length), bool)
        for barrier in barriers:
            readers = np.array(self._readers[barrier])
            blocked[readers[:, None], barrier.source[barrier.source < self._length]] = True
        blocked[np.arange(len(self.nodes)), [node.index for node in self.nodes]] = False
        by_index = torch.from_numpy(blocked).to(indices.device).unflatten(0, (len(indices), count))
        return by_index.take_along_dim(indices[:, None], dim=2)

    def attend(
        self, layer: int, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, indices: Tensor, scale: Any
    ) -> Tensor:
        """As `attend_in_groups`. The queries are this pass's tokens in order, and may end in padding."""
        self.unserved.discard(layer)
        if (blocked := self._blocked(layer, indices, queries.shape[2])) is not None:
            bias = torch.where(blocked, torch.finfo(bias.dtype).min, bias)
        for row in self._watchers.get(layer, ()):
            block, place = divmod(row, queries.shape[2])
            own_bias = bias.expand(len(queries), -1, -1)[block, None, place, None]
            weights = attention_weights(queries[block, None, :, place, None], keys[block, None], own_bias, scale)
            by_index = weights.new_zeros(queries.shape[1], self._length).index_add(1, indices[block], weights[0, :, 0])
            self._weights[row, layer] = by_index[:, : self.nodes[row].index + 1].to(self.decoder.device)
        return attend_in_groups(queries, keys, values, bias, scale)

    def _by_token(self, layers: list[Tensor]) -> Tensor:
        """[kept tokens, layers, d]. The list is emptied, so that no state is held twice for long."""
        stacked = torch.stack(layers, dim=1) if layers else self._final[:, None][:, :0]
        layers.clear()
        return stacked

    def finish(self, head: Head) -> None:
        """Hand each token its results. What goes to the host goes in one copy."""
        for row, node in enumerate(self.nodes):
            if node.watched:
                node.attention = torch.stack([self._weights[row, layer] for layer in node.watched])
        if not self._kept:
            return
        kept = [self.nodes[row] for row in self._kept]
        states, removed, mixed = map(self._by_token, (self._states, self._removed, self._mixed))
        first_layer = len(self.decoder.layers) - states.shape[1]  # an edited pass leaves out those before it
        for node, own_states, own_mixed in zip(kept, states.unbind(), mixed.unbind(), strict=True):
            if not self.is_edited:
                node.states, node.mixed = own_states, own_mixed
            elif self.keeps_states and node.original:
                node.states = torch.cat([node.original.states[:first_layer], own_states])
        vectors = removed if self.is_edited else states
        if read := [row for row, node in enumerate(kept) if node.candidates is not None]:
            self._read_out(head, [kept[row] for row in read], vectors[read], self._final[read])

    def _read_out(self, head: Head, nodes: Sequence[Node], vectors: Tensor, final: Tensor) -> None:
        candidates = [node.candidates or () for node in nodes]
        most = max(1, *map(len, candidates))
        padded = torch.tensor([own + (0,) * (most - len(own)) for own in candidates], device=final.device)
        on_device = vectors, final, head.exact_logits(final, padded), *head.summarise(final)
        every_vector, finals, logits, best, log_totals = to_host(*on_device)  # float32 holds a token's number exactly
        require_finite(log_totals)
        edited_layers = sorted(self._edits)
        for row, node in enumerate(nodes):
            own = every_vector[row]
            if self.is_edited:
                layers = sorted({layer for change in node.changes for layer in change.edit.layers})
                own = own[[edited_layers.index(layer) for layer in layers]]
            by_token = dict(zip(candidates[row], logits[row].tolist(), strict=False))
            node.output = Output(own, finals[row], by_token, int(best[row]), float(log_totals[row]))


def states_of(decoder: Decoder, nodes: Sequence[Node], layer: int, head: int | None) -> Tensor:
    """[tokens, d], in float32: a layer's output at tokens that have been run, or what one of its heads wrote there."""
    if head is None:
        return torch.stack([node.states[layer] for node in nodes]).float()
    slot = decoder.attention_layers.index(layer)
    return decoder.written_by(layer, head, torch.stack([node.mixed[slot] for node in nodes]))
