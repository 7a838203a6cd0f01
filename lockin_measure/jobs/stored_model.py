"""`run.model`: the study's model for prompts of your own. Each row's result is kept in the study's store."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from lockin_kit.errors import in_batch
from lockin_kit.files import digest
from lockin_kit.screenshots import screenshot_of
from lockin_measure.arrays import Array
from lockin_measure.jobs.keys import RECIPE
from lockin_measure.jobs.measurements import Measurements
from lockin_measure.model import Images, Model, Query, heads_of, intervention_of, rows_of, sides_of

Row = dict[str, Any]  # the arguments of one prompt
Compute = Callable[..., Any]  # takes the model, and a list for each argument of the rows. It gives a result for each
ROWS_AT_ONCE = 500  # about so many are stored together, and so an interrupt loses no more


class _ImagesByContent(Images):
    """Equal pixels get one name, which can be part of a key."""

    def __init__(self) -> None:
        super().__init__()
        self._digests: dict[str, str] = {}
        self.by_digest: dict[str, Any] = {}

    def name(self, source: Any) -> str:
        given = super().name(source)
        if given not in self._digests:
            picture = screenshot_of(source)
            self._digests[given] = digest([picture.size, digest(picture.tobytes())])
        self.by_digest.setdefault(self._digests[given], source)
        return self._digests[given]


def _spelt(value: Any) -> Any:
    """An edit, or a field of one, as JSON."""
    if isinstance(value, np.ndarray):
        return [value.shape, digest(value.astype(np.float32).tobytes())]
    if is_dataclass(value):
        return {name: _spelt(field) for name, field in vars(value).items()}
    if isinstance(value, tuple):
        return list(map(_spelt, value))
    return {"range": [value.start, value.stop, value.step]} if isinstance(value, range) else value


def _in_turns(queries: Mapping[str, Query]) -> Iterator[list[str]]:
    """Their keys, some at a time. Those of one prompt stay together, since its edits share its run."""
    by_prompt: dict[Query, list[str]] = {}
    for key in sorted(queries, key=lambda key: queries[key].image):
        by_prompt.setdefault(queries[key], []).append(key)
    turn: list[str] = []
    for keys in by_prompt.values():
        turn += keys
        if len(turn) >= ROWS_AT_ONCE:
            yield turn
            turn = []
    if turn:
        yield turn


class StoredModel:
    """Its methods are those of `Model`. The weights are loaded only for a row that the store lacks."""

    def __init__(self, measurements: Measurements) -> None:
        measurements.require_weights()
        self._measurements = measurements

    def __repr__(self) -> str:
        return f"<Model {self._measurements.params.title}, whose results are stored>"

    @property
    def heads(self) -> list[tuple[int, int]]:
        """Every attention head, as (layer, head)."""
        [heads] = self._each(["heads"], lambda model, **_: [model.heads], image=None, prompts="")
        return [(layer, head) for layer, head in heads]

    def tokens(self, image: Any, prompt: Any, *, prefill: str = "") -> list[str]:
        def compute(model: Model, **_: Any) -> list[list[str]]:
            return [model.tokens(image, prompt, prefill=prefill)]

        [tokens] = self._each(["tokens"], compute, image=image, prompts=prompt, prefill=prefill)
        return list(tokens)

    def score(self, image: Any, prompts: Any, answers: Sequence[str], **per_row: Any) -> Array:
        options = [answers] if isinstance(answers, str) else list(answers)

        def compute(model: Model, **rows: Any) -> Array:
            return model.score(answers=options, **rows).astype(np.float32)

        return np.array(self._each(["score", options], compute, image=image, prompts=prompts, **per_row), float)

    def generate(self, image: Any, prompts: Any, *, max_new_tokens: int = 32, **per_row: Any) -> list[str]:
        def compute(model: Model, **rows: Any) -> list[str]:
            return model.generate(max_new_tokens=max_new_tokens, **rows)

        return self._each(["generate", max_new_tokens], compute, image=image, prompts=prompts, **per_row)

    def attention(self, image: Any, prompts: Any, heads: Sequence[tuple[int, int]], **per_row: Any) -> list[Array]:
        """The weights are kept in 16 bits."""
        pairs = heads_of(heads, self._measurements.model_info["depth"])

        def compute(model: Model, **rows: Any) -> list[Array]:
            return [weights.astype(np.float16) for weights in model.attention(heads=pairs, **rows)]

        found = self._each(["attention", pairs], compute, image=image, prompts=prompts, **per_row)
        return [weights.astype(float) for weights in found]

    def _asked(self, row: Row, images: Images) -> tuple[Query, list[Any]]:
        """A row's own query, and all that its result depends on."""
        model_info = self._measurements.model_info
        sides = sides_of(row)
        queries = [images.query(image, prompt, row["prefill"]) for image, prompt in sides]
        parts = intervention_of(row["edits"], model_info["depth"], model_info["width"], has_toward=len(sides) > 1)
        return queries[0], [[[query.image, query.chat, query.prefill] for query in queries], _spelt(parts)]

    def _each(
        self,
        call: list[Any],
        compute: Compute,
        *,
        image: Any,
        prompts: Any,
        prefill: Any = "",
        edits: Any = None,
        toward: Any = None,
        toward_image: Any = None,
    ) -> list[Any]:
        measurements, images = self._measurements, _ImagesByContent()
        given = rows_of(
            image=image, prompts=prompts, prefill=prefill, edits=edits, toward=toward, toward_image=toward_image
        )
        of_the_model = [RECIPE, measurements.pinned_identity, measurements.model_info["dtype"]]
        keys, rows, missing = [], {}, {}
        for row in given:
            query, asked = self._asked(row, images)
            keys.append(key := digest([*of_the_model, call, asked]))
            if not measurements.record(key):
                missing[key] = query
                rows[key] = row | {"image": images.by_digest.get(query.image)}  # one object, which is encoded once
        if missing:
            self._measure(missing, rows, compute)
        return [measurements.record(key)["result"] for key in keys]

    def _measure(self, queries: Mapping[str, Query], rows: Mapping[str, Row], compute: Compute) -> None:
        model = self._measurements.model_for(list(queries.values()))
        with tqdm(total=len(queries), desc="Measuring", unit="prompt", disable=in_batch()) as bar:
            for keys in _in_turns(queries):
                columns = {name: [rows[key][name] for key in keys] for name in rows[keys[0]]}
                results = compute(model, **columns)
                self._measurements.put("calls", {key: {"result": own} for key, own in zip(keys, results, strict=True)})
                bar.update(len(keys))
