"""What an agent is trained on: requests to click, with and without a history, and the answers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special

from lockin_kit.boxes import centre
from lockin_kit.clicks import Written, write_click
from lockin_kit.files import digest
from lockin_measure.chat import Chat
from lockin_measure.params import Params
from lockin_measure.stimuli import prompts
from lockin_measure.stimuli.annotations import CORNERS, OLD
from lockin_measure.stimuli.datasets import Item, Picture, old_box
from lockin_measure.stimuli.prompts import Row, ask_to_click

# A click near the centre is nearly as good. These are even quantiles of how far from it the answers spread,
SPREAD = scipy.special.ndtri((np.arange(15) + 0.5) / 15)
# in units of this share of the control, or else of this share of the screen.
OF_THE_CONTROL, OF_THE_SCREEN = 0.2, 0.012


@dataclass(frozen=True)
class Example:
    image: str
    chat: Chat
    asked: dict[str, Any]  # as `ask_to_click` gives it
    answer: Written  # one of the spread
    other_x: list[str]  # the answer with each x of the spread
    other_y: list[str]
    control: tuple[float, float, float, float]  # its box, in shares of the screenshot


class Examples:
    """The examples of a step depend on the seed and the step's number alone, so a training can resume."""

    def __init__(self, params: Params, items: Sequence[Item]) -> None:
        self.params = params
        self.pictures: dict[str, Picture] = {}
        self.rows = [self._row(item) for item in items]
        self.by_image: dict[str, list[Row]] = defaultdict(list)
        for row in self.rows:
            self.by_image[row["image"]].append(row)

    def _name(self, picture: Picture) -> str:
        name = digest([picture.digest, picture.crop])
        self.pictures[name] = picture
        return name

    def _row(self, item: Item) -> Row:
        width, height = item.picture.size
        row = {"target": item.target, "width": width, "height": height, "has_moved": item.earlier is not None}
        row |= {"image": self._name(item.picture), "earlier": self._name(item.earlier or item.picture)}
        return row | dict(zip(CORNERS + OLD, item.box + old_box(item), strict=True))

    def _others(self, rng: np.random.Generator) -> list[Row]:
        count = 4 * prompts.settings_of(self.params).steps  # some may share a target's label
        return [self.rows[index] for index in rng.integers(len(self.rows), size=count)]

    def _history(self, row: Row, others: list[Row], rng: np.random.Generator) -> list[prompts.Step]:
        settings = self.params.history
        # Everything is drawn every time, so trainings that differ in a share are alike in all else.
        has_one, is_true = rng.random(2)
        force = int(rng.integers(-1, len(prompts.ABOUT_THE_TARGET)))  # −1: no step is about the target
        elsewhere = rng.random(2) * (row["width"], row["height"])
        if settings is None or has_one >= settings.share:
            return []
        unlike = [other for other in others if other["target"] != row["target"]] or [row | {"target": "Legal"}]  # type: ignore[operator]
        row = {**row, "others": (unlike * settings.steps)[: settings.steps]}
        if not row["has_moved"]:
            row |= dict(zip(OLD, (*elsewhere, *elsewhere), strict=True))
        condition = "valid" if is_true < settings.true_share else "stale"
        return prompts.steps_of(self.params, row, condition if force >= 0 else "irrelevant", force)

    def _example(self, row: Row, others: list[Row], rng: np.random.Generator) -> Example:
        agent, size = self.params.clicker, (row["width"], row["height"])
        x1, y1, x2, y2 = box = tuple(row[corner] for corner in CORNERS)
        spread = SPREAD if self.params.train.spread else np.zeros(1)
        xs, ys = (
            middle + spread * max(OF_THE_CONTROL * extent, OF_THE_SCREEN * side)
            for middle, extent, side in zip(centre(box), (x2 - x1, y2 - y1), size, strict=True)
        )
        x, y = rng.choice(xs), rng.choice(ys)
        return Example(
            row["image"],
            prompts.conversation(self.params, row, self._history(row, others, rng)),
            ask_to_click(self.params, row),
            write_click((x, y), agent, size),
            [write_click((other, y), agent, size).text for other in xs],
            [write_click((x, other), agent, size).text for other in ys],
            (x1 / size[0], y1 / size[1], x2 / size[0], y2 / size[1]),
        )

    def of_step(self, step: int) -> list[Example]:
        """Some questions about one screenshot. Every screenshot has its turn before any has the next."""
        images = list(self.by_image)
        epoch, turn = divmod(step, len(images))
        image = images[np.random.default_rng([self.params.seed, 6, epoch]).permutation(len(images))[turn]]
        rng = np.random.default_rng([self.params.seed, 7, step])
        rows, others = self.by_image[image], self._others(rng)
        chosen = rng.permutation(len(rows))[: self.params.train.questions]
        return [self._example(rows[index], others, rng) for index in chosen]

    def once_each(self) -> Iterator[Example]:
        rng = np.random.default_rng([self.params.seed, 8])
        for row in self.rows:
            yield self._example(row, self._others(rng), rng)
