"""From screenshots to screens. Those of one shape are encoded together, and none is encoded twice."""

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from lockin_kit.errors import LockinError
from lockin_utils.chat import PLAIN_OPENING, Chat, shots
from lockin_utils.model import features as encoding
from lockin_utils.model import shelf
from lockin_utils.model.features import Features
from lockin_utils.model.prompting import Prompter
from lockin_utils.model.runner import Runner

SPARE_FEATURES = 8  # screenshots
VALUES_IN_A_PATCH = 3 * 16 * 16  # so that the token budget counts an encoder's tokens too
LARGEST_SHELVED = 16_000_000  # bytes; larger features come from models that need a GPU, where encoding is quick
Inputs = Mapping[str, Any]  # the processor's output


@dataclass(frozen=True, eq=False)
class Screen:
    """An encoded screenshot, with all that a conversation has before it."""

    cache: Any
    length: int
    position: int  # of the next token; under mRoPE this is not the length
    packable: bool


@dataclass(frozen=True, eq=False)
class Prepared:
    """A screenshot, as the processor gives it alone in a prompt."""

    image: Image.Image
    name: str
    inputs: Inputs


@dataclass(frozen=True, eq=False)
class View:
    """A conversation's opening, and its screenshots. `older` has the old ones, by their paths."""

    current: Prepared
    opening: Chat = PLAIN_OPENING
    commands: tuple[str, ...] = ()
    older: Mapping[str, Prepared] = field(default_factory=dict)

    @property
    def screenshots(self) -> list[Prepared]:
        return [self.older[shot.path] if shot.path else self.current for shot in shots(self.opening)]


def fork(cache: Any, rows: list[int]) -> Any:
    """A private cache of the given rows. Plain keys and values are never written in place, so need no deep copy."""
    plain = [layer for layer in cache.layers if type(layer) is DynamicLayer]
    own = copy.deepcopy(cache, {id(tensor): tensor for layer in plain for tensor in (layer.keys, layer.values)})
    own.reorder_cache(torch.tensor(rows))
    return own


def next_position(positions: Tensor | None, length: int) -> int:
    """The position that follows `length` tokens, given the `position_ids` that the decoder got for them."""
    # Of four rows of mRoPE positions, the first counts tokens and is not a rotary position.
    return length if positions is None else int(positions[-3:].max()) + 1


def _shape_of(inputs: Inputs) -> Hashable:
    """The same for two inputs that differ in nothing but their pixels."""

    def described(value: Any) -> Hashable:
        if not isinstance(value, Tensor):
            return id(inputs)
        return value.shape, None if value.is_floating_point() else value.numpy().tobytes()

    return tuple((name, described(value)) for name, value in inputs.items())


def _by_shape(every: Iterable[Inputs]) -> Iterable[list[int]]:
    groups = defaultdict(list)
    for index, inputs in enumerate(every):
        groups[_shape_of(inputs)].append(index)
    return groups.values()


def _patches(inputs: Inputs) -> int:
    pixels = [value for value in inputs.values() if isinstance(value, Tensor) and value.is_floating_point()]
    return sum(value.numel() for value in pixels) // VALUES_IN_A_PATCH + 1


class Eyes:
    def __init__(self, runner: Runner, prompter: Prompter) -> None:
        self.runner, self.prompter = runner, prompter
        self.shelf: Path | None = None  # a folder for the features of this one encoder
        self.largest_shelved: float = LARGEST_SHELVED
        self._recent: dict[str, Features] = {}
        self._has_features = True  # until the model is found not to hand them out

    def prepare(self, image: Image.Image) -> Prepared:
        return Prepared(image, shelf.name_of(image), self.prompter.prefix_inputs(image))

    @cached_property
    def prepare_aside(self) -> Callable[[Image.Image], Prepared]:
        """For one other thread. A tokenizer cannot be shared, so this has a copy."""
        return Eyes(self.runner, Prompter(copy.deepcopy(self.prompter.processor), self.prompter.params)).prepare

    def on_device(self, batch: Sequence[Inputs]) -> dict[str, Any]:
        def joined(name: str) -> Any:
            if not isinstance(batch[0][name], Tensor):
                return batch[0][name]
            value = torch.cat([inputs[name] for inputs in batch])
            return value.to(self.runner.device, self.runner.model.dtype if value.is_floating_point() else None)

        return {name: joined(name) for name in batch[0]}

    def _encode(self, batch: Sequence[Prepared]) -> list[Features]:
        together = encoding.encode(self.runner.model, self.on_device([each.inputs for each in batch]))
        return encoding.apart(together, len(batch), self.runner.device)

    def features_of(self, screenshots: Sequence[Prepared]) -> list[Features]:
        distinct = {each.name: each for each in screenshots}
        found = {
            name: self._recent.pop(name, {}) or shelf.take(self.shelf, name, self.runner.device) for name in distinct
        }
        new = [distinct[name] for name, features in found.items() if not features]
        for group in _by_shape(each.inputs for each in new):
            alike = [new[index] for index in group]
            encoded = self.runner.in_passes(self._encode, alike, _patches(alike[0].inputs))
            for each, features in zip(alike, encoded, strict=True):
                found[each.name] = features
                if self.shelf and features and encoding.size_of(features) <= self.largest_shelved:
                    shelf.put(self.shelf, each.name, features)
        self._recent = dict([*self._recent.items()][-SPARE_FEATURES:]) | found
        return [found[each.name] for each in screenshots]

    def inputs_of(self, view: View) -> Inputs:
        if view.opening == PLAIN_OPENING:
            return view.current.inputs
        images = [each.image for each in view.screenshots]
        return self.prompter.prefix_inputs(images, view.opening, view.commands)

    def prefill(self, batch: Sequence[tuple[Inputs, Sequence[Features]]]) -> list[Screen]:
        """Inputs of one shape, each with its screenshots' features, or with none."""
        runner = self.runner
        inputs = self.on_device([inputs for inputs, _ in batch])
        features = [each for _, own in batch for each in own]
        length = inputs["input_ids"].shape[1]
        seen: dict[str, Any] = {}
        with (
            runner.decoder.register_forward_pre_hook(lambda _m, _a, kwargs: seen.update(kwargs), with_kwargs=True),
            runner.learning_what_layers_give(),
            encoding.already_encoded(runner.model, features) if features else nullcontext(),
        ):
            cache = getattr(runner.model.base_model(**inputs, use_cache=True), runner.cache_name)
        position = next_position(seen.get("position_ids"), length)
        packable = all(type(layer) is DynamicLayer for layer in cache.layers) and runner.lends_its_attention
        caches = [fork(cache, [row]) for row in range(len(batch))] if len(batch) > 1 else [cache]
        return [Screen(own, length, position, packable) for own in caches]

    def features_for(self, views: Sequence[View]) -> list[list[Features]]:
        """None for a model that does not hand them out, which must then encode as it goes."""
        screenshots = [each for view in views for each in view.screenshots]
        found = self.features_of(screenshots) if self._has_features else []
        self._has_features = self._has_features and all(found)
        if self._has_features:
            in_order = iter(found)
            return [[next(in_order) for _ in view.screenshots] for view in views]
        if any(view.opening != PLAIN_OPENING for view in views):
            raise LockinError(encoding.NOT_HANDED_OUT)
        return [[] for _ in views]

    def see_all(self, views: Sequence[View]) -> list[Screen]:
        openings = list(zip(map(self.inputs_of, views), self.features_for(views), strict=True))
        screens: dict[int, Screen] = {}
        for group in _by_shape(inputs for inputs, _ in openings):
            inputs, features = openings[group[0]]
            cost = inputs["input_ids"].shape[1] if features else _patches(inputs)
            alike = self.runner.in_passes(self.prefill, [openings[index] for index in group], cost)
            screens |= dict(zip(group, alike, strict=True))
        return [screens[index] for index in range(len(views))]
