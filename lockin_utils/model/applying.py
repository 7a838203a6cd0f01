"""Many last-token edits at once: one product for each layer, and nothing leaves the device."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lockin_utils.model.edits import Edit


@dataclass(frozen=True)
class _Formula:
    """e = vector + whole * (h - reference) + inside * P(h - reference), for the edits of one layer."""

    rows: Tensor
    slots: Tensor  # this layer's place among each edit's layers
    vector: Tensor  # [edits, d]
    reference: Tensor
    basis: Tensor  # [edits, k, d], padded with rows of zeros
    weights: Tensor  # [edits, 3]: whole, inside, and the strength


def _formula(members: list[tuple[int, int, Edit]], width: int, device: torch.device) -> _Formula:
    rank = max(0 if edit.basis is None else edit.basis.shape[1] for _, _, edit in members)
    vector, reference = np.zeros((2, len(members), width), np.float32)
    basis = np.zeros((len(members), rank, width), np.float32)
    weights = np.zeros((len(members), 3), np.float32)
    for index, (_, slot, edit) in enumerate(members):
        weights[index] = (*edit.weights, edit.strength)
        if edit.vector is not None:
            vector[index] = edit.vector[slot]
        else:
            reference[index] = edit.reference_at(slot)
        if edit.basis is not None:
            basis[index, : edit.basis.shape[1]] = edit.basis[slot]
    rows, slots = np.array([(row, slot) for row, slot, _ in members]).T
    return _Formula(*(torch.tensor(part, device=device) for part in (rows, slots, vector, reference, basis, weights)))


class Edits:
    """`realised` [edits, most layers, d] gets each edit's e."""

    def __init__(self, edits: Sequence[Edit], width: int, device: torch.device) -> None:
        members = defaultdict(list)
        for row, edit in enumerate(edits):
            for slot, layer in enumerate(edit.layers):
                members[layer].append((row, slot, edit))
        self.formulas = {layer: _formula(own, width, device) for layer, own in members.items()}
        most_layers = max((len(edit.layers) for edit in edits), default=0)
        self.realised = torch.zeros(len(edits), most_layers, width, device=device)

    def apply(self, states: Tensor, layer: int) -> Tensor:
        """`states` [edits, d] are one layer's outputs."""
        if layer not in self.formulas:
            return states
        formula = self.formulas[layer]
        result = states.to(self.realised.device, torch.float32, copy=True)
        displacement = result[formula.rows] - formula.reference
        projected = (displacement[:, None] @ formula.basis.mT @ formula.basis)[:, 0]
        whole, inside, strength = formula.weights.T[..., None]
        change = formula.vector + whole * displacement + inside * projected
        result[formula.rows] -= strength * change
        self.realised[formula.rows, formula.slots] = change
        return result.to(states)
