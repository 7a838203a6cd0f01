"""One exact fast path for Hugging Face image-text models.

`lanes` puts prompts on their screenshots into one tree of tokens, in which nothing is computed twice. So a screenshot
is encoded once, a prompt costs its unshared tokens, and an edit only the layers and tokens from its first change on.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from lockin_utils.model.decoder import Decoder
from lockin_utils.model.head import Head
from lockin_utils.model.lanes import Lane
from lockin_utils.model.prompts import Prompter, Query
from lockin_utils.model.spans import find_spans
from lockin_utils.model.tree import Tree
from lockin_utils.model.vision import Prepared, Vision
from lockin_utils.params import ModelParams

Screenshots = Mapping[str, Image.Image | Prepared]  # by the names that queries give them


class Engine:
    def __init__(self, model: Any, prompter: Prompter, params: ModelParams) -> None:
        self.decoder = Decoder(model, params.token_budget)
        self.model = self.decoder.model
        self.prompter = prompter
        self.vision = Vision(self.decoder, prompter)
        self.head = Head(self.model, prompter.tokenizer)

    def lanes(self, queries: Sequence[Query], screenshots: Screenshots) -> list[Lane]:
        """The unedited lane of each query. Only the screenshots are encoded now: the rest runs when it is read."""
        room = getattr(self.decoder.module.config, "max_position_embeddings", None)
        prompts = [self.prompter.encode(query, room) for query in queries]
        tree = Tree(self.decoder, self.head, traced=any(query.marks for query in queries))
        image_token = getattr(self.model.config, "image_token_id", None)
        lanes = []
        for prompt, opening in zip(prompts, self.vision.openings(queries, screenshots), strict=True):
            spans = find_spans(self.prompter, prompt, opening.ids, image_token) if prompt.query.marks else {}
            lanes.append(Lane(tree, opening, prompt, spans))
        return lanes
