"""The keys and values of many prefixes and of all their continuations, each held once.

A *column* is a whole prefix, or one token. A token attends to its parent column, and to all that the parent does.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lockin_measure.model.attention import Attend, as_bias

NO_PARENT = -1
GATHERING = 32  # fetching a key costs about as much as this many queries on it
SLACK = 1.25  # the buffers grow by at least this factor


@dataclass(frozen=True)
class Blocks:
    """Consecutive tokens in blocks of one size. A block gets only the keys that one of its tokens attends to."""

    slots: NDArray[np.int64]  # [blocks, keys]
    visible: NDArray[np.bool_]  # [blocks, size, keys]


def _in_blocks(visible: NDArray[np.bool_], count: int) -> NDArray[np.bool_]:
    size = math.ceil(len(visible) / count)
    padded = np.pad(visible, ((0, -len(visible) % size), (0, 0)))
    return padded.reshape(-1, size, visible.shape[1])


def cheapest_blocks(visible: NDArray[np.bool_], widths: NDArray[np.int64]) -> Blocks:
    """`visible` is [tokens, columns], and `widths` has each column's number of keys."""

    def cost(count: int) -> int:
        blocks = _in_blocks(visible, count)
        keys = (blocks.any(axis=1) @ widths).max()
        return int(len(blocks) * keys * (blocks.shape[1] + GATHERING))

    counts = [2**power for power in range(len(visible).bit_length())]
    blocks = _in_blocks(visible, min(counts, key=cost))
    column_of_slot = np.repeat(np.arange(len(widths)), widths)
    needed = blocks.max(axis=1)[:, column_of_slot]
    # The needed slots come first. The rest only fill the row, and no token of the block sees them.
    slots = np.argsort(~needed, axis=1, kind="stable")[:, : needed.sum(axis=1).max()]
    return Blocks(slots, np.stack([block[:, column_of_slot[own]] for block, own in zip(blocks, slots, strict=True)]))


class Memory:
    def __init__(self) -> None:
        self.parents: list[int] = []
        self.widths: list[int] = []
        self.indices: list[int] = []  # in its prompt, of the token in each slot
        self._buffers: dict[tuple[int, str], Tensor] = {}  # each [slots, groups, d]

    @property
    def used(self) -> int:
        return len(self.indices)

    def _write(self, layer: int, name: str, new: Tensor) -> Tensor:
        """Put `new` [groups, tokens, d] behind the used slots, and return the buffer."""
        end = self.used + new.shape[1]
        buffer = self._buffers.get((layer, name))
        if buffer is None or len(buffer) < end:
            larger = new.new_zeros(math.ceil(SLACK * end), len(new), new.shape[2])
            if buffer is not None:
                larger[: len(buffer)] = buffer  # it may be shorter than what is used, as edited tokens skip layers
            buffer = self._buffers[layer, name] = larger
        buffer[self.used : end] = new.transpose(0, 1)
        return buffer

    def take_prefixes(self, cache: Any, count: int, length: int) -> range:
        """Move each of the cache's rows here, a layer at a time so that none is held twice. Returns their columns."""
        for layer, held in enumerate(cache.layers):
            self._write(layer, "keys", held.keys.transpose(0, 1).flatten(1, 2))
            self._write(layer, "values", held.values.transpose(0, 1).flatten(1, 2))
            held.keys = held.values = None
        self.parents += [NO_PARENT] * count
        self.widths += [length] * count
        self.indices += [*range(length)] * count
        return range(len(self.parents) - count, len(self.parents))

    def keep_first_column(self) -> None:
        """The next tokens overwrite all the others."""
        del self.parents[1:], self.widths[1:]
        del self.indices[sum(self.widths) :]

    def keep(self, parents: Sequence[int], indices: Sequence[int]) -> None:
        """The tokens that were last attended from become columns. Otherwise the next ones overwrite them."""
        self.parents += parents
        self.widths += [1] * len(parents)
        self.indices += indices

    def _ancestry(self, column: int) -> list[int]:
        columns = []
        while column != NO_PARENT:
            columns.append(column)
            column = self.parents[column]
        return columns

    def _visible(self, parents: Sequence[int]) -> NDArray[np.bool_]:
        old = len(self.parents)
        ancestries = {parent: self._ancestry(parent) for parent in set(parents) if parent < old}
        visible = np.eye(len(parents), old + len(parents), old, dtype=bool)
        for row, parent in enumerate(parents):
            if parent < old:
                visible[row, ancestries[parent]] = True
            else:
                visible[row] |= visible[parent - old]
        return visible

    def attention_for(
        self,
        parents: Sequence[int],
        indices: Sequence[int],
        mix: Callable[..., Tensor],
        device: torch.device,
        dtype: Any,
    ) -> Attend:
        """For one row of new tokens, which take the next columns and so may be each other's parents.

        `mix` is the attention itself, as `Pass.attend`. Its rows are blocks of these tokens.
        """
        blocks = cheapest_blocks(self._visible(parents), np.array(self.widths + [1] * len(parents)))
        slots = torch.from_numpy(blocks.slots).to(device).flatten()
        bias = as_bias(torch.from_numpy(blocks.visible).to(device), dtype)
        count, size, _ = bias.shape
        key_indices = torch.from_numpy(np.array([*self.indices, *indices])[blocks.slots]).to(device)
        key_indices = key_indices.clamp(max=max(indices))  # for the slots that only fill a row

        def gathered(buffer: Tensor) -> Tensor:
            return buffer.index_select(0, slots.to(buffer.device)).unflatten(0, (count, -1)).transpose(1, 2)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, _mask: Any, scaling: float | None) -> Tensor:
            keys = gathered(self._write(layer, "keys", key[0]))
            values = gathered(self._write(layer, "values", value[0]))
            padded = torch.nn.functional.pad(query[0], (0, 0, 0, count * size - len(parents)))
            queries = padded.unflatten(1, (count, size)).transpose(0, 1)
            mixed = mix(layer, queries, keys, values, bias.to(query.device), key_indices.to(query.device), scaling)
            return mixed.flatten(0, 1)[None, : len(parents)]

        return attend
