"""Token tries: many prompts in one sequence, each shared beginning computed once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass
class Trie:
    """Nodes in sequence order, so that a parent always precedes its children."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    nodes: dict[tuple[int, int], int] = field(default_factory=dict)  # (parent, token): node
    leaves: dict[int, int] = field(default_factory=dict)  # prompt: its last node

    def add(self, prompt: int, ids: Sequence[int]) -> None:
        node = -1
        for depth, token in enumerate(ids):
            parent = node
            node = self.nodes.setdefault((parent, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.depths.append(depth)
                self.parents.append(parent)
        self.leaves[prompt] = node

    def path(self, ids: Sequence[int]) -> list[int]:
        """The node of each token of a prompt that was added."""
        path = [-1]
        for token in ids:
            path.append(self.nodes[path[-1], token])
        return path[1:]

    def ancestry(self, width: int) -> NDArray[np.bool_]:
        """[width, width]: may node i attend to node j? Padding attends to itself alone."""
        visible = np.eye(width, dtype=bool)
        for (parent, _), node in self.nodes.items():
            if parent >= 0:
                visible[node] |= visible[parent]
        return visible


def one_trie(prompts: Sequence[Sequence[int]], roots: int) -> Trie:
    """Each prompt begins with its root's number, and the roots are the first nodes. Like prompts stand together."""
    trie = Trie()
    for root in range(roots):
        trie.add(-1, [root])
    for index in sorted(range(len(prompts)), key=lambda index: list(prompts[index])):
        trie.add(index, prompts[index])
    return trie


def pack(prompts: Sequence[Sequence[int]], row_length: int) -> list[Trie]:
    """Spread the prompts over tries of near-equal size, about `row_length` nodes each; 0 gives each its own.

    Attention costs the square of a row's length, so several short rows beat one long one.
    """
    order = sorted(range(len(prompts)), key=lambda index: list(prompts[index]))
    whole = Trie()
    sizes = []
    for index in order:
        before = len(whole.tokens)
        whole.add(index, prompts[index])
        sizes.append((before + len(whole.tokens)) / 2)
    count = -(-len(whole.tokens) // row_length) if row_length else 0
    rows: dict[int, Trie] = {}
    for position, index in enumerate(order):
        row = min(int(sizes[position] * count / len(whole.tokens)), count - 1) if count else position
        rows.setdefault(row, Trie()).add(index, prompts[index])
    return list(rows.values())
