"""Prompts and their answers as a tree of tokens, in which each token is computed once.

A prefix, which ends with the last screenshot, goes through the whole model. Where every layer has plain attention,
all that follows is packed into one row, on keys that are held once. A sliding or recurrent layer cannot branch, so
there each path has a row, on a copy of the cache before it.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from lockin_kit.errors import LockinError
from lockin_measure.model.attention import NOT_PLAIN, as_bias, attending
from lockin_measure.model.decoder import Decoder
from lockin_measure.model.forward import Pass, states_of
from lockin_measure.model.head import Head
from lockin_measure.model.hooks import to_host
from lockin_measure.model.kv_cache import Memory
from lockin_measure.model.nodes import Node
from lockin_measure.model.prompts import Prompter
from lockin_measure.model.vision import Prefix, already_encoded, extended, on_device

Path = list[Node]
PROMPT_CACHES_KEPT = 4  # caches of whole prompts, where tokens cannot be packed
BANDS = 7  # of layers. A map has few runs for each layer, and a product of few rows waits for its weights
EDIT_COST = 8  # an edited token, with its basis, takes about the memory of so many plain ones


@dataclass(frozen=True)
class Prefilled:
    """A prefix that has been run."""

    cache: Any
    shift: int  # a later token's position, less its index. Under mRoPE an image takes fewer positions than tokens


def fork(cache: Any, rows: list[int]) -> Any:
    """A private cache of the given rows. Plain keys and values are never written in place, so need no deep copy."""
    plain = [layer for layer in cache.layers if type(layer) is DynamicLayer]
    own = copy.deepcopy(cache, {id(tensor): tensor for layer in plain for tensor in (layer.keys, layer.values)})
    own.reorder_cache(torch.tensor(rows))
    return own


def next_position(positions: Tensor | None, length: int) -> int:
    """The position that follows `length` tokens, given the `position_ids` that the decoder got for them."""
    # Of four rows of mRoPE positions, the first counts tokens and is not a rotary position.
    return length if positions is None else int(positions[-3:].max()) + 1


def in_passes(paths: Sequence[Path], room: int, cost: Callable[[Path], int] = len) -> Iterator[list[Path]]:
    """In order, in passes of about equal cost within `room`. A path that costs more has a pass of its own."""
    total = sum(map(cost, paths))
    even = total / math.ceil(total / max(room, 1)) if total else 0
    batch: list[Path] = []
    spent = 0
    for path in paths:
        if batch and (spent >= even or spent + cost(path) > room):
            yield batch
            batch, spent = [], 0
        batch.append(path)
        spent += cost(path)
    if batch:
        yield batch


def _grouped(paths: Sequence[Path], key: Callable[[Path], Hashable]) -> list[list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return list(groups.values())


def _flat(paths: Sequence[Path]) -> Path:
    return [node for path in paths for node in path]


class Tree:
    """A `traced` tree keeps every unedited token's states, so that any token can be edited.

    With `keeps_edited`, so does each edited token that predicts. Training runs it `with_gradients`.
    """

    def __init__(
        self,
        decoder: Decoder,
        head: Head,
        prompter: Prompter,
        traced: bool,
        keeps_edited: bool = False,
        with_gradients: bool = False,
    ) -> None:
        self.decoder, self.head, self.prompter = decoder, head, prompter
        self.traced, self.keeps_edited, self.with_gradients = traced, keeps_edited, with_gradients
        self.is_packed = True  # until a cache shows otherwise
        self.prompt_runs: WeakSet[Any] = WeakSet()
        self.prefixes: dict[Hashable, Prefix] = {}  # under the `start` of their queries
        self.memory = Memory()
        self.prefilled: dict[Prefix, Prefilled] = {}
        self._prefixes: dict[Prefix, Path] = {}
        self._children: dict[tuple[Node, int], Node] = {}
        self._columns: dict[Node, int] = {}  # of the memory
        self._prompt_caches: dict[Node, Any] = {}

    def path(self, prefix: Prefix, ids: Sequence[int]) -> Path:
        """The unedited tokens of a prefix, and of `ids` after it. Prompts share those that they begin alike with."""
        if prefix not in self._prefixes:
            nodes: Path = []
            for index, token in enumerate(prefix.ids):
                nodes.append(Node(token, nodes[-1] if nodes else None, prefix, index))
            self._prefixes[prefix] = nodes
        path = list(self._prefixes[prefix])
        for token in ids:
            if (path[-1], token) not in self._children:
                self._children[path[-1], token] = Node(token, path[-1], prefix, len(path))
            path.append(self._children[path[-1], token])
        return path

    def clear(self, keep_prefix: bool = False) -> None:
        """Let all tensors go now, whoever still refers to a run. A tree of one prefix can keep that for new runs."""
        for prompt_run in list(self.prompt_runs):
            prompt_run.release()
        self._children, self._prompt_caches = {}, {}
        if keep_prefix and len(self.prefixes) == 1:
            self.memory.keep_first_column()
            self._columns = {node: column for node, column in self._columns.items() if column == 0}
        else:
            self.memory, self._columns = Memory(), {}
            self.prefixes, self.prefilled, self._prefixes = {}, {}, {}

    def states(self, nodes: Sequence[Node], layers: Sequence[int], head: int | None) -> list[Any]:
        """For each layer [tokens, d], on the host."""
        with self.decoder.running():
            return to_host(*(states_of(self.decoder, nodes, layer, head) for layer in layers))

    def run(self, leaves: Sequence[Path], will_grow: bool = True) -> None:
        """Compute each list of tokens, and all that they follow. A list's tokens are of one prompt, run one way.

        The keys of edited tokens are let go, unless these `will_grow`.
        """
        with self.decoder.running(self.with_gradients):
            self._prefill([self._prefixes[own[0].prefix] for own in leaves])
            for alike in _grouped(leaves, lambda own: self._kind(own[0])):
                if self._runs_whole(alike[0][0]):
                    self._run_whole([leaf.path() for leaf in self._tips(alike)])
                elif self.is_packed:
                    self._run_packed(alike, keep=will_grow or alike[0][0].original is None)
                else:
                    self._run_in_rows(self._tips(alike))

    def _kind(self, leaf: Node) -> Hashable:
        """Leaves of one kind share their passes, which begin at the earliest layer that one of them needs."""
        runs_whole = self._runs_whole(leaf)
        in_bands = self.traced and self.is_packed and not runs_whole
        band = max(len(self.decoder.layers) // BANDS, 1) if in_bands else 1
        return leaf.original is None, leaf.entry // band, runs_whole

    def _runs_whole(self, leaf: Node) -> bool:
        """Whether an edit may change tokens that only a forward from the prompt's start can run again."""
        if not (self.traced and leaf.original):
            return False
        first_edited = leaf
        while first_edited.parent and first_edited.parent.original:
            first_edited = first_edited.parent
        return not self.is_packed or first_edited.index < len(leaf.prefix.ids)

    def _tips(self, leaves: Sequence[Path]) -> Path:
        parents = {leaf.parent for leaf in _flat(leaves)}
        return [leaf for leaf in _flat(leaves) if leaf not in parents]

    def _positions(self, nodes: Path) -> list[int]:
        return [node.index + self.prefilled[node.prefix].shift for node in nodes]

    @contextmanager
    def _passing(self, nodes: Path) -> Iterator[Pass]:
        forward = Pass(self.decoder, nodes, self.traced, self.keeps_edited)
        with forward.hooks():
            yield forward
        if forward.unserved & set(self.decoder.attention_layers):
            raise LockinError(NOT_PLAIN)
        forward.finish(self.head)

    @contextmanager
    def _passing_in_rows(self, rows: Sequence[Path]) -> Iterator[None]:
        """With the model's own attention, unless some of it is to be blocked or watched."""
        end = rows[0][-1].index + 1

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor, mask: Any, scale: Any) -> Tensor:
            indices = torch.arange(end - keys.shape[2], end, device=keys.device)
            causal = indices <= indices[-queries.shape[2] :, None]
            bias = as_bias(causal[None] if mask is None else mask[:, 0], queries.dtype)
            return forward.attend(layer, queries, keys, values, bias, indices.expand(len(rows), -1), scale)

        with (
            self._passing(_flat(rows)) as forward,
            attending(self.decoder.module, attend) if forward.unserved else nullcontext(),
        ):
            yield

    def _from_the_start(self, rows: Sequence[Path], use_cache: bool) -> Any:
        """One forward of the whole model, on rows of one shape."""
        prefixes = [row[0].prefix for row in rows]
        later_ids = [[node.token for node in row[len(row[0].prefix.ids) :]] for row in rows]
        inputs = [extended(prefix.inputs, ids) for prefix, ids in zip(prefixes, later_ids, strict=True)]
        features = [each for prefix in prefixes for each in prefix.features]
        model = self.decoder.model
        with self._passing_in_rows(rows), already_encoded(model, features):
            return model.base_model(**on_device(self.decoder, inputs), use_cache=use_cache)

    def _batches_from_the_start(self, rows: Sequence[Path]) -> Iterator[list[Path]]:
        for alike in _grouped(rows, lambda row: (row[0].prefix.shape, len(row))):
            yield from in_passes(alike, self.decoder.longest_pass, lambda row: len(row) + row[0].prefix.patches)

    def _prefill(self, prefixes: Sequence[Path]) -> None:
        decoder = self.decoder
        new = {row[0].prefix: row for row in prefixes if row[0].prefix not in self.prefilled}
        for rows in self._batches_from_the_start(list(new.values())):
            seen: dict[str, Any] = {}
            with (
                decoder.module.register_forward_pre_hook(lambda _m, _a, own: seen.update(own), with_kwargs=True),  # noqa: B023
                decoder.learning_what_layers_give(),
            ):
                cache = getattr(self._from_the_start(rows, use_cache=True), decoder.cache_name)
            shift = next_position(seen.get("position_ids"), len(rows[0])) - len(rows[0])
            self.is_packed = all(type(layer) is DynamicLayer for layer in cache.layers) and decoder.lends_its_attention
            if self.is_packed:
                columns = self.memory.take_prefixes(cache, len(rows), len(rows[0]))
                self._columns |= {row[-1]: column for row, column in zip(rows, columns, strict=True)}
            for number, row in enumerate(rows):
                self.prefilled[row[0].prefix] = Prefilled(None if self.is_packed else fork(cache, [number]), shift)
            seen.clear()
            del cache  # before the next rows need the room

    def _run_whole(self, rows: Sequence[Path]) -> None:
        for batch in self._batches_from_the_start(rows):
            self._from_the_start(batch, use_cache=False)

    def _new_paths(self, leaves: Sequence[Path]) -> list[Path]:
        """For each list of leaves, the tokens that neither the memory nor an earlier list has."""
        order = {prefix: number for number, prefix in enumerate(self.prefilled)}
        paths = [_flat([leaf.path(self._columns) for leaf in own]) for own in leaves]
        # Like prompts stand together, since attention runs in blocks of neighbours.
        paths.sort(key=lambda path: (order[path[0].prefix], [] if path[0].original else [node.token for node in path]))
        taken: set[Node] = set()
        new_paths = []
        for path in paths:
            new_paths.append([node for node in dict.fromkeys(path) if node not in taken])
            taken.update(path)
        return [path for path in new_paths if path]

    def _run_packed(self, leaves: Sequence[Path], keep: bool) -> None:
        decoder = self.decoder
        room = min(decoder.longest_pass, decoder.budget // EDIT_COST) if leaves[0][0].original else decoder.longest_pass
        for paths in in_passes(self._new_paths(leaves), room):
            nodes = _flat(paths)
            new = {node: len(self.memory.parents) + number for number, node in enumerate(nodes)}
            parents = [new[node.parent] if node.parent in new else self._columns[node.parent] for node in nodes]  # type: ignore[index]
            indices = [node.index for node in nodes]
            with self._passing(nodes) as forward:
                attend = self.memory.attention_for(
                    parents, indices, forward.attend, decoder.device, decoder.model.dtype
                )
                decoder.decode_packed(attend, [node.token for node in nodes], self._positions(nodes))
            if keep:
                self.memory.keep(parents, indices)
                self._columns |= new

    def _start_of(self, leaf: Node) -> Node:
        """The token whose cache a leaf's row goes on from: the prefix's last, or the prompt's last but one."""
        first_predicting = leaf
        while first_predicting.parent and first_predicting.parent.candidates is not None:
            first_predicting = first_predicting.parent
        is_prompt_new = leaf.original is None and first_predicting.output is None
        assert first_predicting.parent is not None
        return self._prefixes[leaf.prefix][-1] if is_prompt_new else first_predicting.parent

    def _cache_after(self, node: Node) -> Any:
        """A padded batch leaves sliding and recurrent caches unusable, so a prompt is run again for its cache."""
        cache = self.prefilled[node.prefix].cache
        if not (leading_nodes := node.path({self._prefixes[node.prefix][-1]})):
            return cache
        if node not in self._prompt_caches:
            cache = fork(cache, [0])
            self.decoder.decode(cache, [[each.token for each in leading_nodes]], [self._positions(leading_nodes)])
            room = min(max(self.decoder.budget // (node.index + 1) - 1, 1), PROMPT_CACHES_KEPT)
            self._prompt_caches = dict([*self._prompt_caches.items(), (node, cache)][-room:])
        return self._prompt_caches[node]

    def _run_in_rows(self, leaves: Path) -> None:
        paths = [leaf.path({self._start_of(leaf)}) for leaf in leaves]
        for alike in _grouped(paths, lambda path: path[0].parent):
            assert alike[0][0].parent is not None
            cache = self._cache_after(alike[0][0].parent)
            for batch in in_passes(alike, self.decoder.budget, lambda path: path[-1].index + 1):
                rows = [_padded(path, max(map(len, batch))) for path in batch]
                ids = [[node.token for node in row] for row in rows]
                with self._passing_in_rows(rows):
                    self.decoder.decode(fork(cache, [0] * len(rows)), ids, list(map(self._positions, rows)))


def _padded(path: Path, length: int) -> Path:
    """Nothing looks at the tokens that are added."""
    last = path[-1]
    added = range(last.index + 1, last.index + 1 + length - len(path))
    return path + [
        Node(last.token, None, last.prefix, index, original=last.original, entry=last.entry) for index in added
    ]
