"""A further loss for training: each token of a screenshot learns to say in which column it lies.

A model with one-dimensional positions knows a token's row from its place in the text. Its column is a faint part of the
image's features, and clicks alone teach it slowly.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from lockin_utils.model.engine import Engine
from lockin_utils.model.hooks import on_outputs

WAVES = 3  # cosines across the screen
AMPLITUDE = 4.0  # in a state whose elements have a mean square of 1
DEPTH = 0.25  # the share of the layers after which the column must be there
WEIGHT = 3.0


class Columns:
    """The column is read along fixed random directions, so the adapter alone must write it."""

    def __init__(self, engine: Engine, columns: int, seed: int) -> None:
        self.device = engine.device
        self.layer = engine.layers[int(DEPTH * len(engine.layers))]
        centres = (torch.arange(columns) + 0.5) / columns
        self.wanted = torch.cos(torch.pi * centres[:, None] * torch.arange(1, WAVES + 1))
        noise = torch.randn(engine.width, WAVES, generator=torch.Generator().manual_seed(seed))
        self.directions = torch.linalg.qr(noise).Q
        self._states = torch.empty(0)

    @contextmanager
    def at_the_opening(self) -> Iterator[None]:
        def note_states(_index: int, output: Tensor) -> None:
            self._states = output[0]

        with on_outputs([self.layer], note_states):
            yield

    def loss(self, tokens: Tensor) -> Tensor:
        """`tokens` has the places of the screenshots' tokens in the opening: [screenshots, rows, columns]."""
        states = self._states[tokens].to(self.device, torch.float32)
        normed = torch.nn.functional.rms_norm(states, states.shape[-1:])
        read = normed @ self.directions.to(normed) / AMPLITUDE
        return WEIGHT * (read - self.wanted.to(read)).square().sum(-1).mean()
