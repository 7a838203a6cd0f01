"""Temporary changes to a model's modules. Each is undone on every exit, and nobody else's hooks are touched."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lockin_utils.model.edits import Edit


@contextmanager
def on_outputs(layers: Sequence[nn.Module], visit: Callable[[int, Tensor], Tensor | None]) -> Iterator[None]:
    """Call `visit(index, output)` after each layer; a tensor that it returns replaces the output."""

    def hook(index: int) -> Callable[..., Any]:
        def call(_module: nn.Module, _args: Any, output: Any) -> Any:
            if not isinstance(output, tuple):
                return visit(index, output)
            changed = visit(index, output[0])
            return None if changed is None else (changed, *output[1:])

        return call

    with ExitStack() as stack:
        for index, layer in enumerate(layers):
            stack.enter_context(layer.register_forward_hook(hook(index)))
        yield


@contextmanager
def replaced_forward(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    # accelerate keeps its own wrapper in the instance's dictionary, and must get it back.
    before = {module: vars(module).get("forward") for module in forwards}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module, original in before.items():
            vars(module).pop("forward", None)
            if original is not None:
                vars(module)["forward"] = original


def apply_edits(states: Tensor, layer: int, edits: Sequence[Edit], realised: Tensor) -> Tensor:
    """Edit one layer's `states` [edits, d], and record each e in `realised` [edits, most layers, d]."""
    result = states.float().clone()
    for row, edit in enumerate(edits):
        if layer not in edit.layers:
            continue
        slot = edit.layers.index(layer)

        def part(array: Any, slot: int = slot) -> Tensor:
            return torch.tensor(array[slot], dtype=torch.float32, device=states.device)

        if edit.vector is not None:
            change = part(edit.vector)
        else:
            basis, displacement = part(edit.basis), result[row] - part(edit.reference)
            change = basis.T @ (basis @ displacement)
            change = displacement - change if edit.complement else change
        result[row] -= edit.strength * change
        realised[row, slot] = change
    return result.to(states.dtype)
