"""An edit, as data, and what the engine reports of a prompt or an edit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lockin_utils.arrays import Array
from lockin_utils.errors import LockinError


def _as_array(values: Any) -> Any:
    """A torch tensor of any dtype and device, a Parameter or a list, as NumPy."""
    if hasattr(values, "detach"):
        return values.detach().cpu().float().numpy().copy()
    return None if values is None else np.asarray(values)


@dataclass(frozen=True, eq=False)
class Edit:
    """Turns the last token's output h of each of `layers` into h - strength * e.

    Give `vector` [layers, d] for a fixed e. Or give `basis` [layers, k, d], with orthonormal rows, and `reference`
    [layers, d] for e = P(h - reference), taken as the edited run reaches each layer; `complement` uses 1 - P.
    `Edit()` changes nothing.
    """

    layers: tuple[int, ...] = ()
    vector: Array | None = None
    basis: Array | None = None
    reference: Array | None = None
    strength: float = 1.0
    complement: bool = False

    def __post_init__(self) -> None:
        plain = {"layers": tuple(map(int, self.layers)), "strength": float(_as_array(self.strength))}
        arrays = {name: _as_array(getattr(self, name)) for name in ("vector", "basis", "reference")}
        for name, value in (plain | arrays).items():
            object.__setattr__(self, name, value)

    def content(self) -> list[object]:
        """What an edit's key is made of. The order is part of the store's format."""
        return [self.layers, self.vector, self.basis, self.reference, self.strength, self.complement]

    def check(self, depth: int, width: int) -> None:
        count = len(self.layers)
        if len(set(self.layers)) < count or not all(0 <= layer < depth for layer in self.layers):
            raise LockinError(f"An edit's layers must be different numbers from 0 to {depth - 1}, not {self.layers}.")
        if self.vector is not None:
            fits = self.basis is None and np.shape(self.vector) == (count, width)
        elif self.basis is not None and self.reference is not None:
            fits = np.shape(self.basis)[::2] == np.shape(self.reference) == (count, width)
        else:
            fits = not count
        if not fits:
            raise LockinError(
                f"An edit of {count} layers needs `vector` of shape [{count}, {width}], "
                f"or `basis` [{count}, k, {width}] with `reference` [{count}, {width}]."
            )
        if self.basis is not None:
            gram = self.basis @ np.swapaxes(self.basis, 1, 2)
            if not np.abs(gram @ gram - gram).max(initial=0) < 1e-2:  # rows of zeros pass, and bfloat16's rounding
                raise LockinError("An edit's `basis` must have orthonormal rows, as an SVD or a QR gives them.")


@dataclass(frozen=True, eq=False)
class Reading:
    """The decision at the last prompt token. A click has a `reply`, and its logits are of whole answers."""

    logits: Array  # [options], float32
    mass: float  # the options' share of the full softmax
    log_probs: Array  # [vocabulary]
    vectors: Array  # of a prompt: every layer's output [depth, d]; of an edit: its realised e [layers, d]
    reply: str | None = None
