"""One exact fast path for Hugging Face image-text models.

`see` encodes a screenshot once. `read` runs any number of prompts on that cached prefix, packed into tries where
every layer has plain attention. `replay` runs edits on the last token alone, from the first edited layer. So a
prompt costs its unshared tokens, and an edit a fraction of one token. `answers.py` goes on from a screen to
whole replies.
"""

import copy
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from lockin_utils.arrays import Array
from lockin_utils.chat import PLAIN_OPENING, Chat, shots
from lockin_utils.errors import LockinError
from lockin_utils.model.diagnosis import OUT_OF_MEMORY, is_out_of_memory
from lockin_utils.model.edits import Edit, Reading
from lockin_utils.model.features import Features, already_encoded, encode
from lockin_utils.model.head import Head
from lockin_utils.model.hooks import apply_edits, borrowed, execution_device, on_outputs, replaced_forward
from lockin_utils.model.kernels import faster_linears
from lockin_utils.model.packing import Trie, pack
from lockin_utils.model.prompting import Prompter, Query
from lockin_utils.params import ModelParams
from lockin_utils.storage.files import digest

T = TypeVar("T")
R = TypeVar("R")
ROW_LENGTH = 256
SPARE_FEATURES = 8  # screenshots
LONGEST_PROMPT = 16_384  # tokens after the image


@dataclass(frozen=True)
class Screen:
    """An encoded screenshot, with all that a conversation has before it."""

    cache: Any
    length: int
    position: int  # of the next token; under mRoPE this is not the length
    packable: bool


@dataclass(eq=False)
class Primed:
    """A prompt that has been read on a screen, and whose cache is ready for edits."""

    screen: Screen
    prompt: str
    ids: list[int]
    options: list[int]
    reading: Reading
    cache: Any = None  # holds the prompt's earlier tokens, in row `row`
    row: int = 0
    visible: Array | None = None  # in a packed cache, the keys that precede this prompt's last token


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


class Engine:
    """The model is only borrowed: after every call it is as it was."""

    def __init__(self, model: Any, prompter: Prompter, params: ModelParams) -> None:
        self.model = model.get_base_model() if hasattr(model, "get_base_model") else model  # inside PEFT's wrapper
        self.prompter = prompter
        self.budget = params.token_budget
        self.decoder = self.model.get_decoder()
        self.layers = list(self.decoder.layers)
        self.head = Head(self.model)
        self.device = execution_device(self.model.get_input_embeddings())
        self.width: int = self.head.linear.weight.shape[1]
        self.kernels = faster_linears(self.model)
        takes_cache = "cache" in inspect.signature(self.decoder.forward).parameters
        self._cache_name = "cache" if takes_cache else "past_key_values"
        self._layers_give_tuples = False
        self._features: dict[str, Features] = {}  # of the last conversation's screenshots, and some before

    @property
    def stops(self) -> set[int]:
        """The tokens that end a reply."""
        own = getattr(self.model.generation_config, "eos_token_id", None)
        ids = [*(own if isinstance(own, list) else [own]), self.prompter.tokenizer.eos_token_id]
        return {token for token in ids if token is not None}

    def in_batches(self, work: Callable[[Sequence[T]], list[R]], rows: Sequence[T], cost: int) -> list[R]:
        """Run `rows`, of `cost` tokens each, within the token budget, which halves whenever memory runs out."""
        done: list[R] = []
        while rows:
            count = min(max(self.budget // cost, 1), len(rows))
            try:
                with borrowed(self.model), replaced_forward(self.kernels):
                    done += work(rows[:count])
                rows = rows[count:]
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if count == 1:
                    raise LockinError(OUT_OF_MEMORY) from error
                self.budget = count // 2 * cost
        return done

    def decode(self, cache: Any, ids: Array, positions: Array, visible: Array | None) -> None:
        mask = None
        if visible is not None:  # additive, because eager attention misreads a boolean mask
            blocked = torch.finfo(self.model.dtype).min
            mask = torch.zeros(visible.shape, dtype=self.model.dtype).masked_fill_(torch.tensor(~visible), blocked)
            mask = mask[:, None].to(self.device)
        self.decoder(
            input_ids=torch.tensor(ids, device=self.device),
            position_ids=torch.tensor(positions, device=self.device),
            attention_mask=mask,
            use_cache=True,
            **{self._cache_name: cache},
        )

    def features_of(self, image: Image.Image) -> Features:
        inputs = self.prompter.prefix_inputs(image).to(self.device, self.model.dtype)
        return self.in_batches(lambda _: [encode(self.model, inputs)], [0], 1)[0]

    def _remembered_features(self, images: Sequence[Image.Image]) -> list[Features]:
        names = [digest([image.size, digest(image.tobytes())]) for image in images]
        for name, image in zip(names, images, strict=True):
            self._features[name] = self._features.pop(name, {}) or self.features_of(image)
        self._features = dict(list(self._features.items())[-len(names) - SPARE_FEATURES :])
        return [self._features[name] for name in names]

    def see(
        self, image: Image.Image, query: Query | None = None, older: Mapping[str, Image.Image] | None = None
    ) -> Screen:
        """With a `query`, its opening too. `older` has that opening's old screenshots, by their paths."""
        if query is None:
            return self.in_batches(lambda _: [self.prefill([image])], [0], 1)[0]
        images = [(older or {})[shot.path] if shot.path else image for shot in shots(query.opening)]
        features = self._remembered_features(images)
        return self.in_batches(lambda _: [self.prefill(images, query.opening, query.commands, features)], [0], 1)[0]

    def prefill(
        self,
        images: Sequence[Image.Image],
        opening: Chat = PLAIN_OPENING,
        commands: tuple[str, ...] = (),
        features: Sequence[Features] = (),
    ) -> Screen:
        inputs = self.prompter.prefix_inputs(images, opening, commands).to(self.device, self.model.dtype)
        length = inputs["input_ids"].shape[1]
        seen: dict[str, Any] = {}

        def note_output(_module: Any, _args: Any, output: Any) -> None:
            self._layers_give_tuples = isinstance(output, tuple)

        with (
            self.decoder.register_forward_pre_hook(lambda _m, _a, kwargs: seen.update(kwargs), with_kwargs=True),
            self.layers[0].register_forward_hook(note_output),
            already_encoded(self.model, features) if features else nullcontext(),
        ):
            output = self.model.base_model(**inputs, use_cache=True)
        cache = getattr(output, self._cache_name)
        position = next_position(seen.get("position_ids"), length)
        attention = self.decoder.config._attn_implementation
        packable = attention in ("sdpa", "eager") and all(type(layer) is DynamicLayer for layer in cache.layers)
        return Screen(cache, length, position, packable)

    def tokenise(self, queries: Sequence[Query]) -> tuple[list[str], list[list[int]]]:
        """The prompts, and the ids of each that follow its screen."""
        prompts = [self.prompter.render(query) for query in queries]
        pairs = zip(prompts, queries, strict=True)
        ids = [self.prompter.suffix(prompt, query.opening, query.commands) for prompt, query in pairs]
        room = min(getattr(self.decoder.config, "max_position_embeddings", LONGEST_PROMPT), LONGEST_PROMPT)
        if (longest := max(map(len, ids), default=0)) > room:
            raise LockinError(f"A prompt has {longest:,} tokens, and {room:,} fit. Shorten its note or its label.")
        return prompts, ids

    def lay_out(self, screen: Screen, tries: Sequence[Trie], multiple: int = 1) -> tuple[Array, Array, Array | None]:
        """A row for each trie: its tokens, their positions, and what each may attend to. Rows are padded."""
        width = multiple * math.ceil(max(len(trie.tokens) for trie in tries) / multiple)
        tokens = np.array([np.pad(trie.tokens, (0, width - len(trie.tokens)), "edge") for trie in tries])
        if not screen.packable:
            return tokens, screen.position + np.tile(np.arange(width), (len(tries), 1)), None
        depths = np.array([np.pad(trie.depths, (0, width - len(trie.depths))) for trie in tries])
        visible = np.array([trie.ancestry(width) for trie in tries])
        visible = np.pad(visible, ((0, 0), (0, 0), (screen.length, 0)), constant_values=True)
        return tokens, screen.position + depths, visible

    def read(self, screen: Screen, queries: Sequence[Query]) -> list[Primed]:
        prompts, ids = self.tokenise(queries)
        options = [self.prompter.option_ids(query) for query in queries]

        def work(tries: Sequence[Trie]) -> list[tuple[int, Primed]]:
            cache = fork(screen.cache, [0] * len(tries))
            tokens, positions, visible = self.lay_out(screen, tries)
            leaves = [(index, row, node) for row, trie in enumerate(tries) for index, node in trie.leaves.items()]
            indices, rows, nodes = map(list, zip(*leaves, strict=True))
            outputs: list[Tensor] = []
            with on_outputs(self.layers, lambda _, output: outputs.append(output[rows, nodes].float().cpu())):
                self.decode(cache, tokens, positions, visible)
            states = torch.stack(outputs, dim=1)
            readings = self.head.read(states[:, -1], [options[index] for index in indices], list(states))
            results = []
            for (index, row, node), reading in zip(leaves, readings, strict=True):
                primed = Primed(screen, prompts[index], ids[index], options[index], reading)
                if visible is not None:
                    primed.cache, primed.row, primed.visible = cache, row, visible[row, node].copy()
                    primed.visible[screen.length + node] = False
                results.append((index, primed))
            return results

        tries = pack(ids, min(max(ROW_LENGTH, screen.length), self.budget) if screen.packable else 0)
        cost = screen.length + max((len(trie.tokens) for trie in tries), default=0)
        return [primed for _, primed in sorted(self.in_batches(work, tries, cost), key=lambda pair: pair[0])]

    def replay(self, primed: Primed, edits: Sequence[Edit]) -> list[Reading]:
        for edit in edits:
            edit.check(len(self.layers), self.width)
        if primed.cache is None:  # a padded batch leaves sliding and recurrent caches unusable
            cache = fork(primed.screen.cache, [0])
            ids = np.array([primed.ids[:-1]])
            positions = primed.screen.position + np.arange(ids.size)[None]
            self.in_batches(lambda _: [self.decode(cache, ids, positions, None)], [0], ids.size)  # type: ignore[func-returns-value]
            primed.cache = cache
        # Packed edits share one row of the cache; the charge of 8 tokens each keeps their mask small.
        cost = 8 if primed.visible is not None else primed.screen.length + len(primed.ids)
        return self.in_batches(lambda batch: self._replay(primed, batch), edits, cost)

    def _replay(self, primed: Primed, edits: Sequence[Edit]) -> list[Reading]:
        count = len(edits)
        first = min((layer for edit in edits for layer in edit.layers), default=len(self.layers) - 1)
        if primed.visible is None:  # a row for each edit
            shape = (count, 1)
            cache = fork(primed.cache, [0] * count)
            visible = None
        else:  # one row, in which no edit sees another
            shape = (1, count)
            cache = fork(primed.cache, [primed.row])
            visible = np.hstack([np.tile(primed.visible, (count, 1)), np.eye(count, dtype=bool)])[None]
        realised = torch.zeros(count, max(len(edit.layers) for edit in edits), self.width)
        final: list[Tensor] = []

        def visit(layer: int, output: Tensor) -> Tensor | None:
            if layer < first:
                return None
            states = output.reshape(count, -1)
            if layer == first:
                states = torch.tensor(primed.reading.vectors[first]).to(output).expand(count, -1)
            final[:] = [apply_edits(states, layer, edits, realised)]
            return final[0].reshape(output.shape)

        def skip(hidden_states: Tensor, *_args: Any, **_kwargs: Any) -> Any:
            return (hidden_states,) if self._layers_give_tuples else hidden_states

        position = primed.screen.position + len(primed.ids) - 1
        with replaced_forward(dict.fromkeys(self.layers[: first + 1], skip)), on_outputs(self.layers, visit):
            self.decode(cache, np.full(shape, primed.ids[-1]), np.full(shape, position), visible)
        vectors = [vector[: len(edit.layers)] for vector, edit in zip(realised, edits, strict=True)]
        return self.head.read(final[0], [primed.options] * count, vectors)
