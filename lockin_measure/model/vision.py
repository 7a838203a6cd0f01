"""From screenshots to the prefixes of prompts. Those of one shape are encoded together, and none is encoded twice."""

import copy
import io
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers.modeling_outputs import BaseModelOutputWithPooling

from lockin_kit.errors import LockinError
from lockin_kit.files import digest, write_atomic
from lockin_measure.chat import PLAIN_PREFIX
from lockin_measure.model.decoder import Decoder
from lockin_measure.model.prompts import Prompter, Query

Inputs = Mapping[str, Any]  # the processor's output
Features = dict[str, Any]  # what the decoder gets of one screenshot
ENCODER = "get_image_features"
SPARE_FEATURES = 32_000_000  # bytes, of screenshots that the batch at hand does not show
VALUES_IN_A_PATCH = 3 * 16 * 16  # so that the token budget counts an encoder's tokens too
LARGEST_CACHED = 16_000_000  # bytes; larger features come from models that need a GPU, where encoding is quick


def save_tensors(path: Path, content: Any) -> None:
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_atomic(path, buffer.getvalue())


def load_tensors(path: Path, device: torch.device) -> Any:
    try:
        return torch.load(path, map_location=device, weights_only=True)
    except Exception:  # torch has no one error for a file that is cut short
        raise LockinError(f"{path} is damaged. Delete it, and run the command again.") from None


def shape_of(inputs: Inputs) -> Hashable:
    """The same for two inputs that differ in nothing but their pixels."""

    def described(value: Any) -> Hashable:
        if not isinstance(value, Tensor):
            return id(inputs)
        return value.shape, None if value.is_floating_point() else value.numpy().tobytes()

    return tuple((name, described(value)) for name, value in inputs.items())


def bytes_of(features: Features) -> int:
    return sum(part.nbytes for part in tree_leaves(features))


def _patches(inputs: Inputs) -> int:
    pixels = [value for value in inputs.values() if isinstance(value, Tensor) and value.is_floating_point()]
    return sum(value.numel() for value in pixels) // VALUES_IN_A_PATCH + 1


def extended(inputs: Inputs, ids: Sequence[int]) -> Inputs:
    """With more tokens of text."""
    added = {"input_ids": torch.tensor([list(ids)]), "attention_mask": torch.ones(1, len(ids))}
    longer = dict(inputs)
    for name, value in inputs.items():
        if getattr(value, "shape", None) == inputs["input_ids"].shape:  # token types are 0 for text
            longer[name] = torch.cat([value, added.get(name, torch.zeros(1, len(ids))).to(value)], dim=1)
    return longer


def on_device(decoder: Decoder, batch: Sequence[Inputs]) -> dict[str, Any]:
    def joined(name: str) -> Any:
        if not isinstance(batch[0][name], Tensor):
            return batch[0][name]
        value = torch.cat([inputs[name] for inputs in batch])
        return value.to(decoder.device, decoder.model.dtype if value.is_floating_point() else None)

    return {name: joined(name) for name in batch[0]}


@contextmanager
def _encoder_replaced(model: Any, encoder: Callable[..., Any]) -> Iterator[None]:
    vars(model.base_model)[ENCODER] = encoder
    try:
        yield
    finally:
        del vars(model.base_model)[ENCODER]


def _joined(parts: Sequence[Any]) -> Any:
    """A model keeps its images' features in one tensor, or in one for each."""
    return torch.cat(list(parts)) if isinstance(parts[0], Tensor) else [each for part in parts for each in part]


def already_encoded(model: Any, screenshots: Sequence[Features]) -> AbstractContextManager[None]:
    """A forward takes these, in order, and does not look at its pixels. With none, it encodes as it goes."""
    if not screenshots:
        return nullcontext()
    copies = list(screenshots)
    if torch.is_grad_enabled():  # what inference made cannot be part of a gradient
        copies = tree_map_only(Tensor, Tensor.clone, copies)
    output = BaseModelOutputWithPooling(pooler_output=_joined([each["pooler_output"] for each in copies]))
    if copies[0]["deepstack_features"]:
        by_layer = zip(*(each["deepstack_features"] for each in copies), strict=True)
        output.deepstack_features = [_joined(parts) for parts in by_layer]
    return _encoder_replaced(model, lambda *_args, **_kwargs: output)


class _Encoded(Exception):
    """Ends a forward before its decoder."""


@dataclass(frozen=True, eq=False)
class Prepared:
    """A screenshot, as the processor gives it alone in a prompt."""

    image: Image.Image
    name: str  # a digest of its pixels
    inputs: Inputs

    @property
    def tokens(self) -> int:
        """With the few of the template before it."""
        return int(self.inputs["input_ids"].shape[1])


@dataclass(frozen=True, eq=False)
class Prefix:
    """A prompt up to the end of its last screenshot."""

    inputs: Inputs
    features: Sequence[Features]  # none, if the model does not hand them out

    @cached_property
    def ids(self) -> list[int]:
        return list(self.inputs["input_ids"][0].tolist())

    @cached_property
    def shape(self) -> Hashable:
        return shape_of(self.inputs)

    @property
    def patches(self) -> int:
        """That a forward must encode."""
        return 0 if self.features else _patches(self.inputs)


class Vision:
    def __init__(self, decoder: Decoder, prompter: Prompter) -> None:
        self.decoder, self.prompter = decoder, prompter
        self.cache: Path | None = None  # a folder for the features of this one encoder
        self.largest_cached: float = LARGEST_CACHED
        self._recent: dict[str, Features] = {}
        self._bytes_of_a_token = 0.0
        self._has_features = True  # until the model is found not to hand them out

    def prepare(self, image: Image.Image) -> Prepared:
        return Prepared(image, digest([image.size, digest(image.tobytes())]), self.prompter.prefix_inputs(image))

    @cached_property
    def prepare_aside(self) -> Callable[[Image.Image], Prepared]:
        """For one other thread. A tokenizer cannot be shared, so this has a copy."""
        return Vision(self.decoder, Prompter(copy.deepcopy(self.prompter.processor), self.prompter.settings)).prepare

    def _encode(self, batch: Sequence[Prepared]) -> list[Features]:
        """Screenshots of one shape."""
        model, device = self.decoder.model, self.decoder.device
        original = getattr(model.base_model, ENCODER, None)
        outputs = []

        def encoder(*args: Any, **kwargs: Any) -> None:
            outputs.append(original(*args, **kwargs))  # type: ignore[misc]
            raise _Encoded

        def share(whole: Any, index: int) -> Any:
            """A copy, since a view would keep the whole batch."""
            size = len(whole) // len(batch)
            own = whole[index * size : (index + 1) * size]
            return (
                own.to(device, copy=True) if isinstance(own, Tensor) else [part.to(device, copy=True) for part in own]
            )

        with self.decoder.running(), _encoder_replaced(model, encoder), suppress(_Encoded):
            model.base_model(**on_device(self.decoder, [each.inputs for each in batch]))
        if not outputs or (pooled := getattr(outputs[0], "pooler_output", None)) is None:
            return [{}] * len(batch)
        deepstack = getattr(outputs[0], "deepstack_features", None) or []
        return [
            {"pooler_output": share(pooled, index), "deepstack_features": [share(layer, index) for layer in deepstack]}
            for index in range(len(batch))
        ]

    def _known(self, name: str) -> Features:
        if name in self._recent:
            return self._recent.pop(name)
        path = self.cache / f"{name}.pt" if self.cache else None
        return dict(load_tensors(path, self.decoder.device)) if path and path.exists() else {}

    def is_small(self, tokens: int) -> bool:
        """Whether the features of so many tokens would be cached. The self-check has shown how large a token's are."""
        return self._has_features and tokens * self._bytes_of_a_token <= self.largest_cached

    def _keep(self, name: str, features: Features) -> None:
        if self.cache and features and bytes_of(features) <= self.largest_cached:
            save_tensors(self.cache / f"{name}.pt", features)

    def features_of(self, screenshots: Sequence[Prepared]) -> dict[str, Features]:
        """By their names."""
        distinct = {each.name: each for each in screenshots}
        found = {name: self._known(name) for name in distinct}
        while sum(map(bytes_of, self._recent.values())) > SPARE_FEATURES:  # before new ones need the room
            del self._recent[next(iter(self._recent))]
        new = defaultdict(list)
        for name, each in distinct.items():
            if not found[name]:
                new[shape_of(each.inputs)].append(each)
        for alike in new.values():
            count = max(self.decoder.longest_pass // _patches(alike[0].inputs), 1)
            for batch in (alike[start : start + count] for start in range(0, len(alike), count)):
                for each, features in zip(batch, self._encode(batch), strict=True):
                    found[each.name] = features
                    self._bytes_of_a_token = bytes_of(features) / each.tokens
                    self._keep(each.name, features)
        self._recent |= found
        return found

    def _prefix(self, query: Query, shown: Sequence[Prepared], features: Mapping[str, Features]) -> Prefix:
        own = [features[each.name] for each in shown] if self._has_features else []
        if query.prefix == PLAIN_PREFIX:
            return Prefix(shown[0].inputs, own)
        if shown and not own:
            raise LockinError("This model does not hand out its image features, so it cannot be given a conversation.")
        return Prefix(self.prompter.prefix_inputs([each.image for each in shown], query), own)

    def prefixes(self, queries: Sequence[Query], screenshots: Mapping[str, Image.Image | Prepared]) -> list[Prefix]:
        """Queries that begin alike get the same one."""
        given = {name: screenshots[name] for query in queries for name in query.screenshots}
        prepared = {name: own if isinstance(own, Prepared) else self.prepare(own) for name, own in given.items()}
        features = self.features_of(list(prepared.values())) if self._has_features else {}
        self._has_features = self._has_features and all(features.values())
        prefixes = {}
        for query in queries:
            if query.start not in prefixes:
                prefixes[query.start] = self._prefix(query, [prepared[name] for name in query.screenshots], features)
        return [prefixes[query.start] for query in queries]
