"""Edits and blocks, as data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lockin_kit.errors import LockinError
from lockin_measure.arrays import Array

IMAGE = "image"  # the one span that every prompt has a name for


@dataclass(frozen=True)
class TokenSlice:
    """A slice, which before Python 3.12 cannot be hashed."""

    start: int | None
    stop: int | None
    step: int | None


# A piece of the prompt's text or a name for some of its tokens; or a token's index, a range or a slice of them.
Part = str | int | range | slice | TokenSlice
Span = Part | Sequence[Part]  # several parts stand for all their tokens


def as_array(values: Any) -> Any:
    """A torch tensor of any dtype and device, a Parameter or a list, as NumPy."""
    if hasattr(values, "detach"):
        return values.detach().cpu().float().numpy().copy()
    return None if values is None else np.asarray(values)


def parts_of(span: Span) -> tuple[str | int | range | TokenSlice, ...]:
    parts: list[str | int | range | TokenSlice] = []
    for part in span if isinstance(span, list | tuple | np.ndarray) else [span]:
        if isinstance(part, slice):
            parts.append(TokenSlice(part.start, part.stop, part.step))
        elif isinstance(part, int | np.integer):
            parts.append(int(part))
        elif isinstance(part, range | TokenSlice) or (isinstance(part, str) and part.strip()):
            parts.append(part)
        else:
            raise LockinError(f"A span is a piece of text, a token's index, a range or a slice; not {part!r}.")
    if not parts:
        raise LockinError("A span cannot be an empty list.")
    return tuple(parts)


def check_layers(layers: tuple[int, ...], depth: int, whose: str) -> None:
    if len(set(layers)) < len(layers) or not all(0 <= layer < depth for layer in layers):
        raise LockinError(f"{whose} layers must be different numbers from 0 to {depth - 1}, not {layers}.")


@dataclass(frozen=True, eq=False)
class Edit:
    """Turns the last token's output h of each of `layers` into h - strength * e.

    Give `vector` [layers, d] for a fixed e. Or give `reference` [layers, d] for e = h - reference, taken as the edited
    run reaches each layer; 0 stands for a reference of zeros. With a `basis` [layers, k, d] of orthonormal rows, it is
    P(h - reference), and `complement` uses 1 - P. `Edit()` changes nothing.

    With a `span`, each of its tokens is edited, and the arrays may be [layers, tokens, d]. With a `head`, h is what
    that attention head writes to the state. With neither `vector` nor `reference`, another run gives the reference.
    """

    layers: tuple[int, ...] = ()
    vector: Array | None = None
    basis: Array | None = None
    reference: Array | None = None
    strength: float = 1.0
    complement: bool = False
    span: Span | None = None
    head: int | None = None

    def __post_init__(self) -> None:
        plain = {
            "layers": tuple(map(int, self.layers)),
            "strength": float(as_array(self.strength)),
            "span": None if self.span is None else parts_of(self.span),
            "head": None if self.head is None else int(self.head),
        }
        arrays = {name: as_array(getattr(self, name)) for name in ("vector", "basis", "reference")}
        for name, value in (plain | arrays).items():
            object.__setattr__(self, name, value)

    def content(self) -> list[object]:
        """What an edit's key is made of. The order is part of the store's format."""
        return [self.layers, self.vector, self.basis, self.reference, self.strength, self.complement]

    @property
    def weights(self) -> tuple[int, int, int]:
        """In e, those of the vector, of h - reference, and of its projection."""
        if self.vector is not None:
            return 1, 0, 0
        if self.basis is None:
            return 0, 1, 0
        return (0, 1, -1) if self.complement else (0, 0, 1)

    @property
    def needs_toward(self) -> bool:
        """Whether another run must stand in for its reference."""
        return bool(self.layers) and self.vector is None and self.reference is None

    @property
    def first_layer_to_rerun(self) -> int:
        """An edit of a layer's output leaves that layer's own work as it was."""
        return min(self.layers) + 1 if self.head is None else min(self.layers)

    @property
    def _given(self) -> Any:
        return self.reference if self.vector is None else self.vector

    def given(self, layer: int, positions: list[int], width: int) -> Array:
        """[positions, d]: the vector or the reference, at some of its span's tokens."""
        own = self._given[self.layers.index(layer)] if self._given.ndim else self._given
        return own[positions] if own.ndim == 2 else np.broadcast_to(own, (len(positions), width))

    def basis_at(self, layer: int) -> Array:
        assert self.basis is not None
        return self.basis[self.layers.index(layer)]

    def require_tokens(self, count: int) -> None:
        if np.ndim(self._given) == 3 and self._given.shape[1] != count:
            raise LockinError(f"An edit has states for {self._given.shape[1]} tokens, and its span has {count}.")

    def check(self, depth: int, width: int, has_toward: bool = False) -> None:
        """`has_toward` says that another run stands in for a missing reference."""
        count = len(self.layers)
        check_layers(self.layers, depth, "An edit's")

        def is_states(array: Array) -> bool:
            is_per_token = array.ndim == 3 and self.span is not None
            return (array.ndim == 2 or is_per_token) and (array.shape[0], array.shape[-1]) == (count, width)

        if self.vector is not None:
            fits = self.basis is None and is_states(self.vector)
        elif self.reference is not None:
            fits = self.reference.ndim == 0 or is_states(self.reference)
        else:
            fits = has_toward or not count
        if self.basis is not None:
            fits = fits and self.basis.ndim == 3 and self.basis.shape[::2] == (count, width)
        if not fits:
            raise LockinError(
                f"An edit of {count} layers needs `vector` or `reference` of shape [{count}, {width}]. "
                f"A `basis` [{count}, k, {width}] goes with the latter."
            )
        if self.basis is not None:
            gram = self.basis @ np.swapaxes(self.basis, 1, 2)
            if not np.abs(gram @ gram - gram).max(initial=0) < 1e-2:  # rows of zeros pass, and bfloat16's rounding
                raise LockinError("An edit's `basis` must have orthonormal rows, as an SVD or a QR gives them.")


@dataclass(frozen=True)
class Block:
    """In `layers`, the tokens of the span `readers` cannot attend to those of `source`. A token still sees itself."""

    layers: tuple[int, ...]
    readers: Span
    source: Span

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(map(int, self.layers)))
        for name in ("readers", "source"):
            object.__setattr__(self, name, parts_of(getattr(self, name)))

    @property
    def first_layer_to_rerun(self) -> int:
        return min(self.layers)

    def check(self, depth: int) -> None:
        check_layers(self.layers, depth, "A block's")


Intervention = tuple[Edit | Block, ...]  # all of them in one run
