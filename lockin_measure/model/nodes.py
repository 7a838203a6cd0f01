"""A token in its context: what is done to it, and what came of it."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

from lockin_measure.arrays import Array
from lockin_measure.model.edits import Edit


class Change(NamedTuple):
    """An edit, at one token."""

    edit: Edit
    position: int  # among the edit's tokens, if its arrays have a row for each
    toward: "Node | None"  # the token of another run that stands in for the edit's reference


@dataclass(frozen=True, eq=False)
class Barrier:
    """In `layers`, a token cannot attend to those at the indices `source`."""

    layers: tuple[int, ...]
    source: Array


class Output(NamedTuple):
    """Of a token from which the next token of an answer is predicted."""

    vectors: Array  # unedited: every layer's output [depth, d]; edited: each edited layer's e, in order of depth
    final: Array  # the last layer's output
    logits: dict[int, float]  # of its candidates
    best: int  # the most likely next token
    log_total: float  # the log of the softmax's denominator


@dataclass(eq=False, slots=True)
class Node:
    token: int
    parent: "Node | None"
    prefix: Any  # that its prompt begins with
    index: int  # from the start of the prompt
    candidates: tuple[int, ...] | None = None  # the next tokens whose logits are wanted; None inside a prompt
    watched: tuple[int, ...] = ()  # the layers in which its attention is kept

    # An edited token is run from the layer `entry` on, and takes the states before that from its unedited original.
    original: "Node | None" = None
    entry: int = 0
    changes: tuple[Change, ...] = ()
    barriers: tuple[Barrier, ...] = ()

    output: Output | None = None
    # Tensors on the model's device, where the tree keeps them.
    states: Any = None  # [depth, d]: every layer's output
    mixed: Any = None  # [attention layers, heads * size]: the heads' outputs, before they are projected
    attention: Any = None  # [watched layers, heads, indices]: the weight on itself and on each earlier token

    def path(self, known: Container["Node"] = ()) -> list["Node"]:
        """From the prompt's start, or from just after the last `known` token, to this one."""
        path = []
        node: Node | None = self
        while node is not None and node not in known:
            path.append(node)
            node = node.parent
        return path[::-1]
