"""A second loss for training: each token of a screenshot learns to say where it lies.

A model with one-dimensional positions knows a token's row from its place in the text. Its column is a faint part of the
image's features, and clicks alone teach it slowly.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from lockin_utils.errors import LockinError
from lockin_utils.model.engine import Engine
from lockin_utils.model.hooks import on_outputs

WAVES = 3  # cosines across the screen, on each axis
AMPLITUDE = 3.0  # in a state whose elements have a mean square of 1
DEPTH = 0.25  # the share of the layers after which the place must be there
WEIGHT = 10.0


def _waves(cells: int) -> Tensor:
    """[cells, WAVES]."""
    centres = (torch.arange(cells) + 0.5) / cells
    return torch.cos(torch.pi * centres[:, None] * torch.arange(1, WAVES + 1))


class Places:
    """The place is read along fixed random directions, so the adapter alone must write it."""

    def __init__(self, engine: Engine, grid: list[int], seed: int) -> None:
        self.engine, self.grid = engine, grid
        columns, rows = grid
        self.wanted = torch.cat([_waves(columns).repeat(rows, 1), _waves(rows).repeat_interleave(columns, 0)], 1)
        noise = torch.randn(engine.width, 2 * WAVES, generator=torch.Generator().manual_seed(seed))
        self.directions = torch.linalg.qr(noise).Q
        self._is_image = self._states = torch.empty(0)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around the forward of a prompt's opening."""
        model = self.engine.model
        layer = self.engine.layers[int(DEPTH * len(self.engine.layers))]

        def note_tokens(_module: Any, _args: Any, kwargs: dict[str, Any]) -> None:
            self._is_image = kwargs["input_ids"][0] == model.config.image_token_id

        def note_states(_index: int, output: Tensor) -> None:
            self._states = output[0]

        with (
            model.base_model.register_forward_pre_hook(note_tokens, with_kwargs=True),
            on_outputs([layer], note_states),
        ):
            yield

    def loss(self, screenshots: int) -> Tensor:
        """Of the opening that was last watched."""
        states = self._states[self._is_image.to(self._states.device)].float()
        if len(states) != screenshots * len(self.wanted):
            raise LockinError(
                f"train.grid: {self.grid} makes {len(self.wanted)} tokens, and a screenshot has "
                f"{len(states) // screenshots}. Correct it, or leave it out."
            )
        normed = torch.nn.functional.rms_norm(states, states.shape[1:])
        read = normed @ self.directions.to(normed) / AMPLITUDE
        return WEIGHT * (read - self.wanted.repeat(screenshots, 1).to(read)).square().sum(1).mean()
