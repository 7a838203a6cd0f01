"""One exact fast path for Hugging Face image-text models.

`prompt_runs` puts prompts on their screenshots into one tree of tokens, in which nothing is computed twice. So a
screenshot is encoded once, a prompt costs its unshared tokens, and an edit only the layers and tokens from its first
change on.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from lockin_measure.chat import PLAIN_PREFIX
from lockin_measure.model.decoder import Decoder
from lockin_measure.model.head import Head
from lockin_measure.model.prompt_runs import PromptRun
from lockin_measure.model.prompts import Prompt, Prompter, Query
from lockin_measure.model.settings import ModelSettings
from lockin_measure.model.tree import Tree
from lockin_measure.model.vision import Prepared, Vision

Screenshots = Mapping[str, Image.Image | Prepared]  # by the names that queries give them


class Engine:
    def __init__(self, model: Any, prompter: Prompter, settings: ModelSettings) -> None:
        self.decoder = Decoder(model, settings.token_budget)
        self.model = self.decoder.model
        self.prompter = prompter
        self.vision = Vision(self.decoder, prompter)
        self.head = Head(self.model, prompter.tokenizer)

    def prompt(self, query: Query) -> Prompt:
        return self.prompter.encode(query, getattr(self.decoder.module.config, "max_position_embeddings", None))

    def prefix_tokens(self, query: Query, screenshots: Sequence[Prepared]) -> int:
        """At most so many stand before the end of its last screenshot."""
        if query.prefix == PLAIN_PREFIX:
            return screenshots[0].tokens
        return len(self.prompter.head(query)) + sum(each.tokens for each in screenshots) + 1  # a tokenizer may add one

    def new_tree(self, traced: bool, keeps_edited: bool = False) -> Tree:
        return Tree(self.decoder, self.head, self.prompter, traced, keeps_edited)

    def prompt_runs(
        self, queries: Sequence[Query], screenshots: Screenshots, tree: Tree | None = None
    ) -> list[PromptRun]:
        """The unedited run of each query. Only the screenshots are encoded now: the rest runs when it is read."""
        prompts = list(map(self.prompt, queries))
        tree = tree or self.new_tree(traced=any(query.traced for query in queries))
        if new := [query for query in queries if query.start not in tree.prefixes]:
            prefixes = self.vision.prefixes(new, screenshots)
            tree.prefixes |= {query.start: prefix for query, prefix in zip(new, prefixes, strict=True)}
        return [PromptRun(tree, tree.prefixes[prompt.query.start], prompt) for prompt in prompts]
