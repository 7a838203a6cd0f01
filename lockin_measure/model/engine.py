"""One exact fast path for Hugging Face image-text models.

`lanes` puts prompts on their screenshots into one tree of tokens, in which nothing is computed twice. So a screenshot
is encoded once, a prompt costs its unshared tokens, and an edit only the layers and tokens from its first change on.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from lockin_measure.chat import PLAIN_OPENING
from lockin_measure.model.decoder import Decoder
from lockin_measure.model.head import Head
from lockin_measure.model.lanes import Lane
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

    def opening_tokens(self, query: Query, screenshots: Sequence[Prepared]) -> int:
        """At most so many stand before the end of its last screenshot."""
        if query.opening == PLAIN_OPENING:
            return screenshots[0].tokens
        return len(self.prompter.head(query)) + sum(each.tokens for each in screenshots) + 1  # a tokenizer may add one

    def new_tree(self, traced: bool, keeps_edited: bool = False) -> Tree:
        return Tree(self.decoder, self.head, self.prompter, traced, keeps_edited)

    def lanes(self, queries: Sequence[Query], screenshots: Screenshots, tree: Tree | None = None) -> list[Lane]:
        """The unedited lane of each query. Only the screenshots are encoded now: the rest runs when it is read."""
        prompts = list(map(self.prompt, queries))
        tree = tree or self.new_tree(traced=any(query.traced for query in queries))
        if new := [query for query in queries if query.start not in tree.openings]:
            openings = self.vision.openings(new, screenshots)
            tree.openings |= {query.start: opening for query, opening in zip(new, openings, strict=True)}
        return [Lane(tree, tree.openings[prompt.query.start], prompt) for prompt in prompts]
