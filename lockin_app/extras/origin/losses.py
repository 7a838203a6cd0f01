"""Two further losses that speed a training up, where a screenshot's tokens are one grid.

*Looking*: while it writes a click, the model should attend to the control. Clicks alone reward that only once places
can be read from the control, and the other way round, so their loss stays flat for hundreds of steps.

*Columns*: each token of a screenshot learns to say in which column it lies. A model with one-dimensional positions
knows a token's row from its place in the text, but its column is a faint part of the image's features.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from lockin_kit.boxes import Box
from lockin_kit.errors import LockinError
from lockin_measure.model.engine import Engine
from lockin_measure.model.nodes import Node

LOOKING_FROM, LOOKING_TO = 1 / 3, 2 / 3  # the layers that should look, as shares of the depth
LOOKING_WEIGHT = 2.0
LEAST_ATTENTION = 1e-6  # keeps the logarithm finite
COLUMN_DEPTH = 0.25  # the share of the layers after which the column must be there
COLUMN_WEIGHT = 3.0
WAVES = 3  # cosines across the screen
AMPLITUDE = 4.0  # in a state whose elements have a mean square of 1


def _covered(start: float, end: float, cells: int) -> Tensor:
    """[cells]: those that a span touches. The span is in shares of the side."""
    edges = torch.arange(cells + 1) / cells
    return (edges[1:] > start) & (edges[:-1] < end)


class GridLosses:
    """`grid` has the columns and rows of a screenshot's tokens."""

    def __init__(self, engine: Engine, grid: list[int], seed: int) -> None:
        self.grid, self.image_token = grid, engine.model.config.image_token_id
        depth = len(engine.decoder.layers)
        self.looking_layers = tuple(range(int(LOOKING_FROM * depth), int(LOOKING_TO * depth) + 1))
        self.column_layer = int(COLUMN_DEPTH * depth)
        centres = (torch.arange(grid[0]) + 0.5) / grid[0]
        self.waves = torch.cos(torch.pi * centres[:, None] * torch.arange(1, WAVES + 1))
        # The column is read along fixed random directions, so the adapter alone must write it.
        noise = torch.randn(engine.head.width, WAVES, generator=torch.Generator().manual_seed(seed))
        self.directions = torch.linalg.qr(noise).Q

    def image_tokens(self, ids: Sequence[int], screenshots: int) -> Tensor:
        """Their indices in a prompt: [screenshots, rows, columns]."""
        columns, rows = self.grid
        indices = (torch.tensor(ids) == self.image_token).nonzero()[:, 0]
        if len(indices) != screenshots * columns * rows:
            raise LockinError(
                f"train.grid: {self.grid} makes {columns * rows} tokens, and a screenshot has "
                f"{len(indices) // screenshots}. Correct it, or leave it out."
            )
        return indices.view(screenshots, rows, columns)

    def looking(self, screenshot: Tensor, controls: Sequence[Box], answers: Sequence[Sequence[Node]]) -> Tensor:
        """Summed over the answers. A control's box is in shares of the screenshot, whose tokens are [rows, columns]."""
        columns, rows = self.grid
        losses = []
        for (left, top, right, bottom), nodes in zip(controls, answers, strict=True):
            tokens = screenshot[_covered(top, bottom, rows)][:, _covered(left, right, columns)].flatten()
            on_the_control = torch.stack([node.attention[..., tokens].sum(-1).mean() for node in nodes])
            losses.append(-(on_the_control + LEAST_ATTENTION).log().mean())
        return LOOKING_WEIGHT * torch.stack(losses).sum()

    def columns(self, screenshots: Tensor, prompt: Sequence[Node]) -> Tensor:
        states = torch.stack([prompt[index].states[self.column_layer] for index in screenshots.flatten().tolist()])
        normed = torch.nn.functional.rms_norm(states.float(), states.shape[-1:]).unflatten(0, screenshots.shape)
        read = normed @ self.directions.to(normed) / AMPLITUDE
        return COLUMN_WEIGHT * (read - self.waves.to(read)).square().sum(-1).mean()
