"""The continuations of one screen, as a tree of tokens. Each token is computed once, and may carry an edit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lockin_utils.arrays import Array
from lockin_utils.model.edits import Edit
from lockin_utils.model.engine import Engine, Screen, fork
from lockin_utils.model.hooks import apply_edits, on_outputs


@dataclass(frozen=True, eq=False)
class Outputs:
    """Of a token from which the next token of an answer is predicted."""

    vectors: Array  # unedited: every layer's output [depth, d]; edited: its realised e [layers, d]
    final: Array  # the last layer's output
    best: int  # the most likely next token
    log_total: float  # the log of the softmax's denominator


@dataclass(eq=False)
class Node:
    token: int
    parent: "Node | None"
    predicts: bool = False  # false inside a prompt
    edit: Edit | None = None
    outputs: Outputs | None = None

    def __post_init__(self) -> None:
        self.path: list[Node] = [*(self.parent.path if self.parent else ()), self]


class Tree:
    """Where every layer has plain attention, all tokens share one row of one cache.

    A sliding or recurrent layer cannot branch. There a prompt is cached, and an answer is run again from its start.
    """

    def __init__(self, engine: Engine, screen: Screen) -> None:
        self.engine, self.screen = engine, screen
        self._prompt_nodes: dict[tuple[Node | None, int], Node] = {}
        self._cache = screen.cache
        self._slots: dict[Node, int] = {}  # in the one row
        self._prompt_caches: dict[Node | None, Any] = {None: screen.cache}

    def stem(self, ids: Sequence[int]) -> Node | None:
        """The node that ends these tokens of a prompt."""
        node = None
        for token in ids:
            if (node, token) not in self._prompt_nodes:
                self._prompt_nodes[node, token] = Node(token, node)
            node = self._prompt_nodes[node, token]
        return node

    def run(self, nodes: Sequence[Node]) -> None:
        """Fill in the outputs of new nodes, which follow their parents."""
        if self.screen.packable:
            new = dict.fromkeys(step for node in nodes for step in node.path if step not in self._slots)
            self.engine.in_batches(self._run_packed, list(new), 1)
            return
        parents = {node.parent for node in nodes}
        alike = defaultdict(list)
        for node in nodes:
            if node not in parents:
                answer = [step for step in node.path if step.predicts]
                alike[answer[0].parent, len(answer)].append(answer)
        for rows in alike.values():
            self.engine.in_batches(self._run_rows, rows, self.screen.length + len(rows[0][-1].path))

    def _run_packed(self, nodes: Sequence[Node]) -> list[None]:
        slots = self._slots | {node: len(self._slots) + index for index, node in enumerate(nodes)}
        visible = np.zeros((len(nodes), len(slots)), bool)
        for row, node in enumerate(nodes):
            visible[row, [slots[step] for step in node.path]] = True
        visible = np.pad(visible, ((0, 0), (self.screen.length, 0)), constant_values=True)
        cache = fork(self._cache, [0])  # memory may run out half way
        self._forward(cache, [nodes], visible[None])
        self._cache, self._slots = cache, slots
        return []

    def _run_rows(self, rows: Sequence[list[Node]]) -> list[None]:
        stem = rows[0][0].parent
        if stem is not None and stem not in self._prompt_caches:
            cache = fork(self.screen.cache, [0])
            self._forward(cache, [stem.path], None)
            self._prompt_caches[stem] = cache
        self._forward(fork(self._prompt_caches[stem], [0] * len(rows)), rows, None)
        return []

    def _forward(self, cache: Any, rows: Sequence[Sequence[Node]], visible: Array | None) -> None:
        nodes = [node for row in rows for node in row]
        read = [index for index, node in enumerate(nodes) if node.predicts]
        edited = [index for index, node in enumerate(nodes) if node.edit]
        edits = [node.edit for node in nodes if node.edit]
        realised = torch.zeros(len(edits), max((len(edit.layers) for edit in edits), default=0), self.engine.width)
        by_layer: list[Tensor] = []

        def visit(layer: int, output: Tensor) -> Tensor:
            states = output.reshape(len(nodes), -1)
            if any(layer in edit.layers for edit in edits):
                states = states.clone()
                states[edited] = apply_edits(states[edited], layer, edits, realised)
            by_layer.append(states[read])
            return states.reshape(output.shape)

        tokens = np.array([[node.token for node in row] for row in rows])
        depths = np.array([[len(node.path) - 1 for node in row] for row in rows])
        with on_outputs(self.engine.layers, visit):
            self.engine.decode(cache, tokens, self.screen.position + depths, visible)
        if not read:
            return
        best, log_totals = self.engine.head.summarise(by_layer[-1])
        states = torch.stack([each.to(by_layer[-1].device) for each in by_layer], dim=1).float().cpu().numpy()
        changes = {index: realised[row, : len(edits[row].layers)].numpy() for row, index in enumerate(edited)}
        for row, index in enumerate(read):
            vectors = changes[index] if index in changes else states[row].copy()
            nodes[index].outputs = Outputs(vectors, states[row, -1].copy(), best[row], log_totals[row])
