"""A second loss for training: while it writes a click, the model should attend to the control.

Clicks alone reward attention to the control only once places can be read from it, and the other way round, so their
loss stays flat for hundreds of steps. This loss needs neither first.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from lockin_kit.errors import LockinError
from lockin_utils.chat import shots
from lockin_utils.model.engine import Engine
from lockin_utils.stimuli.examples import Example

FIRST, LAST = 1 / 3, 2 / 3  # the layers that should look, as shares of the depth
WEIGHT = 2.0
LEAST_ATTENTION = 1e-6  # keeps the logarithm finite


def _covered(start: float, end: float, cells: int) -> Tensor:
    """[cells]: those that a span touches. The span is in shares of the side."""
    edges = torch.arange(cells + 1) / cells
    return (edges[1:] > start) & (edges[:-1] < end)


class Looking:
    """`grid` has the columns and rows of a screenshot's tokens."""

    def __init__(self, engine: Engine, grid: list[int]) -> None:
        self.engine, self.grid = engine, grid
        depth = len(engine.layers)
        self.layers = engine.layers[int(FIRST * depth) : int(LAST * depth) + 1]
        engine.decoder.set_attn_implementation("eager")  # the only one that returns its weights
        self._image_tokens = torch.empty(0)
        self._weights: list[Tensor] = []

    @contextmanager
    def at_the_opening(self) -> Iterator[None]:
        model = self.engine.model

        def note_tokens(_module: Any, _args: Any, kwargs: dict[str, Any]) -> None:
            self._image_tokens = (kwargs["input_ids"][0] == model.config.image_token_id).nonzero()[:, 0].cpu()

        with model.base_model.register_forward_pre_hook(note_tokens, with_kwargs=True):
            yield

    @contextmanager
    def at_the_answers(self) -> Iterator[None]:
        self._weights = []

        def note_weights(_module: Any, _args: Any, output: tuple[Tensor, Tensor]) -> None:
            self._weights.append(output[1].mean(1).to(self.engine.device))

        with ExitStack() as stack:
            for layer in self.layers:
                stack.enter_context(layer.self_attn.register_forward_hook(note_weights))
            yield

    def image_tokens(self, example: Example) -> Tensor:
        """Their places in the opening that was last watched: [screenshots, rows, columns]."""
        columns, rows = self.grid
        screenshots = len(shots(example.chat))
        if len(self._image_tokens) != screenshots * columns * rows:
            raise LockinError(
                f"train.grid: {self.grid} makes {columns * rows} tokens, and a screenshot has "
                f"{len(self._image_tokens) // screenshots}. Correct it, or leave it out."
            )
        return self._image_tokens.view(screenshots, rows, columns)

    def _tokens_on_the_control(self, example: Example) -> Tensor:
        columns, rows = self.grid
        current = next(index for index, shot in enumerate(shots(example.chat)) if not shot.path)
        grid = self.image_tokens(example)[current]
        left, top, right, bottom = example.control
        return grid[_covered(top, bottom, rows)][:, _covered(left, right, columns)].flatten()

    def loss(self, examples: Sequence[Example], answers: Sequence[tuple[int, list[int]]]) -> Tensor:
        """Summed over the examples. `answers` has each one's row, and the places of its answer's tokens there."""
        weights = torch.stack(self._weights).float().mean(0)  # [rows, queries, keys], the mean of the heads
        losses = []
        for example, (row, nodes) in zip(examples, answers, strict=True):
            on_the_control = weights[row, nodes][:, self._tokens_on_the_control(example)].sum(1)
            losses.append(-(on_the_control + LEAST_ATTENTION).log().mean())
        return WEIGHT * torch.stack(losses).sum()
