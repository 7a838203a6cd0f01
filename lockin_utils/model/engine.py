"""One exact fast path for Hugging Face image-text models.

`see` encodes a screenshot once. `read` runs any number of prompts on that cached prefix, as one trie where every
layer has plain attention. `replay` runs edits on the last token alone, from the first edited layer. So a prompt costs
its unshared tokens, and an edit a fraction of one token. `answers.py` goes on from a screen to whole replies, and
`tracing.py` edits any token.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lockin_kit.errors import LockinError
from lockin_utils.model.applying import Edits
from lockin_utils.model.edits import Edit, Reading
from lockin_utils.model.head import Head
from lockin_utils.model.hooks import on_outputs
from lockin_utils.model.memory import Memory
from lockin_utils.model.packing import one_trie
from lockin_utils.model.prompting import Prompter, Query
from lockin_utils.model.runner import Runner
from lockin_utils.model.seeing import Eyes, Screen, View, fork, next_position
from lockin_utils.params import ModelParams

__all__ = ["Engine", "Primed", "Screen", "fork", "next_position"]
LONGEST_PROMPT = 16_384  # tokens after the image
LOGITS_COST = 8  # a row of logits over the vocabulary takes about the memory of so many tokens


@dataclass(eq=False)
class Primed:
    """A prompt that has been read on a screen, and is ready for edits."""

    screen: Screen
    prompt: str
    ids: list[int]
    options: list[int]
    reading: Reading
    stem: tuple[Memory, int] | None = None  # on a packable screen, the column that the last token follows


@dataclass(frozen=True, eq=False)
class _Row:
    """Of a replay."""

    primed: Primed
    edit: Edit


class Engine(Runner):
    def __init__(self, model: Any, prompter: Prompter, params: ModelParams) -> None:
        super().__init__(model, params.token_budget)
        self.prompter = prompter
        self.eyes = Eyes(self, prompter)
        self.head = Head(self.model)
        self.width: int = self.head.linear.weight.shape[1]
        self.has_been_traced = False  # its first recording is checked
        self._stem_cache: dict[Primed, Any] = {}  # of the last prompt that was replayed in rows

    @property
    def stops(self) -> set[int]:
        """The tokens that end a reply."""
        own = getattr(self.model.generation_config, "eos_token_id", None)
        ids = [*(own if isinstance(own, list) else [own]), self.prompter.tokenizer.eos_token_id]
        return {token for token in ids if token is not None}

    def view_of(
        self, image: Image.Image, query: Query | None = None, older: Mapping[str, Image.Image] | None = None
    ) -> View:
        """With a `query`, its opening too. `older` has that opening's old screenshots, by their paths."""
        current = self.eyes.prepare(image)
        if query is None:
            return View(current)
        prepared = {path: self.eyes.prepare(old) for path, old in (older or {}).items()}
        return View(current, query.opening, query.commands, prepared)

    def see(
        self, image: Image.Image, query: Query | None = None, older: Mapping[str, Image.Image] | None = None
    ) -> Screen:
        return self.eyes.see_all([self.view_of(image, query, older)])[0]

    def tokenise(self, queries: Sequence[Query]) -> tuple[list[str], list[list[int]]]:
        """The prompts, and the ids of each that follow its screen."""
        prompts = [self.prompter.render(query) for query in queries]
        pairs = zip(prompts, queries, strict=True)
        ids = [self.prompter.suffix(prompt, query.opening, query.commands) for prompt, query in pairs]
        room = min(getattr(self.decoder.config, "max_position_embeddings", LONGEST_PROMPT), LONGEST_PROMPT)
        if (longest := max(map(len, ids), default=0)) > room:
            raise LockinError(f"A prompt has {longest:,} tokens, and {room:,} fit. Shorten its note or its label.")
        return prompts, ids

    def _states_in_tries(self, screens: list[Screen], ids: list[list[int]]) -> tuple[list[Tensor], list[Any]]:
        """Each prompt's last-token states [depth, d], and its stem. The screens' keys are held once."""
        memory = Memory()
        roots = {
            screen: memory.add_screen(screen.cache, screen.length, screen.position) for screen in dict.fromkeys(screens)
        }
        trie = one_trie([[roots[screen], *own] for screen, own in zip(screens, ids, strict=True)], len(roots))
        leaves = [trie.leaves[index] for index in range(len(ids))]
        wanted = set(leaves)

        def work(nodes: Sequence[int]) -> list[tuple[int, Tensor]]:
            parents = [trie.parents[node] for node in nodes]
            ends = [place for place, node in enumerate(nodes) if node in wanted]
            outputs: list[Tensor] = []
            with (
                on_outputs(self.layers, lambda _, output: outputs.append(output[0, ends].to(self.device))),
                self.finishing_only(ends),
            ):
                self.decode_packed(memory, [trie.tokens[node] for node in nodes], parents)
            states = torch.stack(outputs, dim=1)
            memory.keep(parents)
            return list(zip([nodes[place] for place in ends], states, strict=True))

        states = dict(self.in_passes(work, range(len(roots), len(trie.tokens)), 1))
        return [states[leaf] for leaf in leaves], [(memory, trie.parents[leaf]) for leaf in leaves]

    def _states_in_rows(self, screen: Screen, ids: Sequence[list[int]]) -> list[Tensor]:
        """A sliding or recurrent layer cannot branch, so each prompt has a row, with a copy of the screen's cache."""

        def work(batch: Sequence[list[int]]) -> list[Tensor]:
            width = max(map(len, batch))
            tokens = np.array([np.pad(own, (0, width - len(own)), "edge") for own in batch])
            positions = screen.position + np.tile(np.arange(width), (len(batch), 1))
            rows, ends = list(range(len(batch))), [len(own) - 1 for own in batch]
            outputs: list[Tensor] = []
            with on_outputs(self.layers, lambda _, output: outputs.append(output[rows, ends].to(self.device))):
                self.decode(fork(screen.cache, [0] * len(batch)), tokens, positions)
            return list(torch.stack(outputs, dim=1))

        return self.in_batches(work, ids, screen.length + max(map(len, ids)))

    def read(self, screen: Screen, queries: Sequence[Query]) -> list[Primed]:
        return self.read_all([screen] * len(queries), queries)

    def read_all(self, screens: list[Screen], queries: Sequence[Query]) -> list[Primed]:
        """Each query on its own screen."""
        if not queries:
            return []
        prompts, ids = self.tokenise(queries)
        options = [self.prompter.option_ids(query) for query in queries]
        if screens[0].packable:
            states, stems = self._states_in_tries(screens, ids)
        else:
            by_index: dict[int, Tensor] = {}
            for screen in dict.fromkeys(screens):
                own = [index for index, other in enumerate(screens) if other is screen]
                by_index |= dict(zip(own, self._states_in_rows(screen, [ids[index] for index in own]), strict=True))
            states, stems = [by_index[index] for index in range(len(ids))], [None] * len(ids)

        def read_out(batch: Sequence[int]) -> list[Reading]:
            stacked = torch.stack([states[index] for index in batch])
            return self.head.read(stacked[:, -1], [options[index] for index in batch], stacked)

        readings = self.in_batches(read_out, range(len(ids)), LOGITS_COST)
        return [Primed(*fields) for fields in zip(screens, prompts, ids, options, readings, stems, strict=True)]

    def _cache_before_the_last_token(self, primed: Primed) -> Any:
        """A padded batch leaves sliding and recurrent caches unusable, so the prompt is run again."""
        if primed not in self._stem_cache:
            cache = fork(primed.screen.cache, [0])
            ids = np.array([primed.ids[:-1]])
            self.decode(cache, ids, primed.screen.position + np.arange(ids.size)[None])
            self._stem_cache = {primed: cache}
        return self._stem_cache[primed]

    def replay(self, primed: Primed, edits: Sequence[Edit]) -> list[Reading]:
        return self.replay_all([(primed, edits)])[0]

    def replay_all(self, requests: Sequence[tuple[Primed, Sequence[Edit]]]) -> list[list[Reading]]:
        """Each prompt's edits, which all start from one layer, so that half precision rounds them alike.

        Prompts that were read together, and whose edits start from the same layer, share their batches.
        """
        groups: dict[tuple[Memory | Primed, int], list[_Row]] = defaultdict(list)
        rows = [[_Row(primed, edit) for edit in edits] for primed, edits in requests]
        for (primed, edits), own in zip(requests, rows, strict=True):
            for edit in edits:
                edit.check(len(self.layers), self.width)
            first = min((layer for edit in edits for layer in edit.layers), default=len(self.layers) - 1)
            groups[primed.stem[0] if primed.stem else primed, first] += own

        readings: dict[_Row, Reading] = {}
        for (source, first), group in groups.items():
            cost = source.screen.length + len(source.ids) if isinstance(source, Primed) else LOGITS_COST
            readings |= zip(group, self.in_batches(partial(self._replay, first), group, cost), strict=True)
        return [[readings[row] for row in own] for own in rows]

    def _decode_last_tokens(self, prompts: Sequence[Primed], cache: Any) -> None:
        """Without a `cache`, the prompts are in one memory. With one, they are one prompt."""
        tokens = [primed.ids[-1] for primed in prompts]
        if stems := [primed.stem for primed in prompts if primed.stem]:
            self.decode_packed(stems[0][0], tokens, [column for _, column in stems])
        else:
            position = prompts[0].screen.position + len(prompts[0].ids) - 1
            self.decode(cache, np.array(tokens)[:, None], np.full((len(tokens), 1), position))

    def _replay(self, first: int, rows: Sequence[_Row]) -> list[Reading]:
        count = len(rows)
        prompts = [row.primed for row in rows]
        edits = Edits([row.edit for row in rows], self.width, self.device)
        cache = None if prompts[0].stem else fork(self._cache_before_the_last_token(prompts[0]), [0] * count)
        unedited = torch.tensor(np.stack([primed.reading.vectors[first] for primed in prompts]))
        final: list[Tensor] = []

        def visit(layer: int, output: Tensor) -> Tensor | None:
            if layer < first:
                return None
            states = unedited.to(output) if layer == first else output.reshape(count, -1)
            final[:] = [edits.apply(states, layer)]
            return final[0].reshape(output.shape)

        with self.skipping(first + 1), on_outputs(self.layers, visit):
            self._decode_last_tokens(prompts, cache)
        lengths = [len(row.edit.layers) for row in rows]
        return self.head.read(final[0], [primed.options for primed in prompts], edits.realised, lengths)
