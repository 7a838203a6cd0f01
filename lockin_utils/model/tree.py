"""The continuations of some screens, as a tree of tokens. Each token is computed once, and may carry an edit."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lockin_utils.arrays import Array
from lockin_utils.model.applying import Edits
from lockin_utils.model.edits import Edit
from lockin_utils.model.engine import Engine
from lockin_utils.model.head import require_finite
from lockin_utils.model.hooks import on_outputs, to_host
from lockin_utils.model.memory import Memory
from lockin_utils.model.seeing import Screen, fork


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
    parent: "Node | Screen"
    predicts: bool = False  # false inside a prompt
    edit: Edit | None = None
    outputs: Outputs | None = None

    def __post_init__(self) -> None:
        self.path: list[Node] = [self] if isinstance(self.parent, Screen) else [*self.parent.path, self]
        self.screen: Screen = self.parent if isinstance(self.parent, Screen) else self.parent.screen


class Tree:
    """Where every layer has plain attention, all tokens share one memory.

    A sliding or recurrent layer cannot branch. There a prompt is cached, and an answer is run again from its start.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._prompt_nodes: dict[tuple[Node | Screen, int], Node] = {}
        self._memory = Memory()
        self._columns: dict[Node | Screen, int] = {}
        self._prompt_caches: dict[Node | Screen, Any] = {}

    def stem(self, screen: Screen, ids: Sequence[int]) -> Node | Screen:
        """The node that ends these tokens of a prompt."""
        node: Node | Screen = screen
        for token in ids:
            if (node, token) not in self._prompt_nodes:
                self._prompt_nodes[node, token] = Node(token, node)
            node = self._prompt_nodes[node, token]
        return node

    def run(self, nodes: Sequence[Node]) -> None:
        """Fill in the outputs of new nodes, which follow their parents."""
        if nodes[0].screen.packable:
            for screen in dict.fromkeys(node.screen for node in nodes if node.screen not in self._columns):
                self._columns[screen] = self._memory.add_screen(screen.cache, screen.length, screen.position)
            new = dict.fromkeys(step for node in nodes for step in node.path if step not in self._columns)
            self.engine.in_passes(self._run_packed, list(new), 1)
            return
        parents = {node.parent for node in nodes}
        alike = defaultdict(list)
        for node in nodes:
            if node not in parents:
                answer = [step for step in node.path if step.predicts]
                alike[answer[0].parent, len(answer)].append(answer)
        for rows in alike.values():
            last = rows[0][-1]
            self.engine.in_batches(self._run_rows, rows, last.screen.length + len(last.path))

    def _run_packed(self, nodes: Sequence[Node]) -> list[None]:
        columns = self._columns | {node: len(self._columns) + index for index, node in enumerate(nodes)}
        parents = [columns[node.parent] for node in nodes]
        with self.engine.finishing_only([index for index, node in enumerate(nodes) if node.predicts]):
            self._forward(nodes, lambda: self.engine.decode_packed(self._memory, [n.token for n in nodes], parents))
        self._memory.keep(parents)
        self._columns = columns
        return []

    def _decode_rows(self, cache: Any, rows: Sequence[Sequence[Node]]) -> None:
        tokens = np.array([[node.token for node in row] for row in rows])
        positions = np.array([[node.screen.position + len(node.path) - 1 for node in row] for row in rows])
        self.engine.decode(cache, tokens, positions)

    def _cache_after(self, stem: Node | Screen) -> Any:
        if isinstance(stem, Screen):
            return stem.cache
        if stem not in self._prompt_caches:
            cache = fork(stem.screen.cache, [0])
            self._decode_rows(cache, [stem.path])
            self._prompt_caches[stem] = cache
        return self._prompt_caches[stem]

    def _run_rows(self, rows: Sequence[list[Node]]) -> list[None]:
        cache = fork(self._cache_after(rows[0][0].parent), [0] * len(rows))
        self._forward([node for row in rows for node in row], lambda: self._decode_rows(cache, rows))
        return []

    def _forward(self, nodes: Sequence[Node], decode: Callable[[], None]) -> None:
        engine = self.engine
        read = [index for index, node in enumerate(nodes) if node.predicts]
        edited = [index for index, node in enumerate(nodes) if node.edit]
        edits = Edits([node.edit for node in nodes if node.edit], engine.width, engine.device)
        by_layer: list[Tensor] = []

        def visit(layer: int, output: Tensor) -> Tensor:
            states = output.reshape(len(nodes), -1)
            if layer in edits.formulas:
                states = states.clone()
                states[edited] = edits.apply(states[edited], layer)
            by_layer.append(states[read].to(engine.device))
            return states.reshape(output.shape)

        with on_outputs(engine.layers, visit):
            decode()
        if not read:
            return
        on_device = torch.stack(by_layer, dim=1), edits.realised, *engine.head.summarise(by_layer[-1])
        states, realised, best, log_totals = to_host(*on_device)  # float32 holds every token's number exactly
        require_finite(log_totals)
        changes = dict(zip(edited, realised, strict=True))
        for row, index in enumerate(read):
            node = nodes[index]
            vectors = changes[index][: len(node.edit.layers)] if node.edit else states[row]
            node.outputs = Outputs(vectors.copy(), states[row, -1].copy(), int(best[row]), float(log_totals[row]))
