"""An edit, as data, and what the engine reports of a prompt or an edit."""

from dataclasses import dataclass

import numpy as np

from lockin_utils.arrays import Array
from lockin_utils.errors import LockinError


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
            if not np.abs(gram @ gram - gram).max(initial=0) < 1e-3:  # rows of zeros pass
                raise LockinError("An edit's `basis` must have orthonormal rows, as an SVD or a QR gives them.")


@dataclass(frozen=True, eq=False)
class Reading:
    """The decision at the last prompt token."""

    logits: Array  # [options], float32
    mass: float  # the options' share of the full softmax
    log_probs: Array  # [vocabulary]
    vectors: Array  # of a prompt: every layer's output [depth, d]; of an edit: its realised e [layers, d]
