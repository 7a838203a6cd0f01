"""`Model`: prompts, edits and looks inside, on any Hugging Face image-text model. docs/engine.md has examples."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from PIL import Image
from pydantic import ValidationError

from lockin_kit.errors import LockinError
from lockin_kit.sections import problems_of
from lockin_measure.arrays import Array
from lockin_measure.model.arguments import (
    Images,
    heads_of,
    intervention_of,
    layers_of,
    needs_tracing,
    rows_of,
    sides_of,
)
from lockin_measure.model.batches import Batch, Group, batches
from lockin_measure.model.edits import Intervention, Span, as_array
from lockin_measure.model.prompt_runs import PromptRun, read
from lockin_measure.model.prompts import Query
from lockin_measure.model.settings import TOKEN_BUDGET, Loaded, ModelSettings

Heads = Sequence[tuple[int, int]]  # each as (layer, its number there)
Found = TypeVar("Found")
# What a model is checked on when it is loaded. A processor cuts a flat image into few tiles, so that is quick.
PROBE_SIZE = (1024, 256)
PROBE = Query("What is in this picture?", longest_reply=1, as_written=True)


@dataclass(frozen=True, eq=False)
class Result:
    logits: Array  # [prompts, vocabulary], of the next token
    states: Array  # [prompts, layers, d]: each layer's output at the last token, before the final norm
    layers: list[int]


class TopTokens(NamedTuple):
    """The likeliest first."""

    ids: list[int]
    tokens: list[str]
    logits: Array


def _under_edits(prompt_run: PromptRun, parts: Intervention, toward: PromptRun | None) -> PromptRun:
    return prompt_run.edited(parts, toward)


class Model:
    """A model by its name or folder, or one that you have loaded, with its processor. It is left as it was.

    In each method, `image`, `prompts`, `prefill`, `edits`, `toward` and `toward_image` are one value for all rows, or a
    list with one for each row. A row's `edits` is an Edit or a Block, a list of those that act together, or None. A
    patch takes its states from the prompt `toward`, on `toward_image`; either is by default the row's own.
    """

    def __init__(
        self,
        model: Any,
        processor: Any = None,
        *,
        revision: str | None = None,
        adapter: str | Path | None = None,
        dtype: Any = "auto",
        device: Any = "auto",
        device_map: str | dict[str, int | str] | None = None,
        trust_remote_code: bool = False,
        processor_kwargs: Mapping[str, Any] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        token_budget: int = TOKEN_BUDGET,
    ) -> None:
        is_named = isinstance(model, str | Path)
        if is_named and processor is not None:
            raise LockinError("A `processor` goes with a loaded model. Pass both, or a name and `processor_kwargs`.")
        if not (is_named or hasattr(model, "get_decoder")):
            raise LockinError(f"`model` is a name, a folder or a transformers model, not {type(model).__name__}.")
        if not is_named and (adapter or device_map or (dtype, device) != ("auto", "auto")):
            raise LockinError("A loaded model is used as it is, so leave out its adapter, dtype and devices.")
        given = {
            "name": str(model) if is_named else model.name_or_path or type(model).__name__,
            "revision": revision,
            "adapter": adapter and str(adapter),
            "dtype": str(dtype).removeprefix("torch."),
            "device": str(device),
            "device_map": device_map,
            "trust_remote_code": trust_remote_code,
            "processor": dict(processor_kwargs or {}),
            "chat_template": dict(chat_template_kwargs or {}),
            "token_budget": token_budget,
        }
        try:
            settings = ModelSettings.model_validate(given)
        except ValidationError as error:
            raise LockinError("; ".join(problems_of(error, ModelSettings))) from None
        picture = Image.radial_gradient("L").resize(PROBE_SIZE).convert("RGB")
        self._load(settings, picture, [PROBE], None, None if is_named else (model, processor))

    @classmethod
    def from_settings(
        cls,
        settings: ModelSettings,
        image: Image.Image,
        probes: Sequence[Query],
        pinned: Mapping[str, Any] | None = None,
        loaded: Loaded | None = None,
    ) -> Self:
        """Checked on these `probes`. An unpinned revision and an automatic dtype follow those that are `pinned`."""
        model = cls.__new__(cls)
        model._load(settings, image, probes, pinned, loaded)
        return model

    def _load(
        self,
        settings: ModelSettings,
        image: Image.Image,
        probes: Sequence[Query],
        pinned: Mapping[str, Any] | None,
        loaded: Loaded | None,
    ) -> None:
        from lockin_measure.model import loading  # torch takes seconds to import

        self._engine, self.model_info = loading.load_engine(settings, image, probes, pinned, loaded)
        self._title, self._has_traced = settings.title, False

    def __repr__(self) -> str:
        return f"<Model {self._title}: {self.depth} layers of width {self.width}, in {self.model_info['dtype']}>"

    @property
    def depth(self) -> int:
        return int(self.model_info["depth"])

    @property
    def width(self) -> int:
        return int(self.model_info["width"])

    @property
    def heads(self) -> list[tuple[int, int]]:
        """Every attention head, as (layer, head)."""
        decoder = self._engine.decoder
        return [(layer, head) for layer in decoder.attention_layers for head in range(decoder.heads)]

    @property
    def tokenizer(self) -> Any:
        return self._engine.prompter.tokenizer

    @property
    def token_budget(self) -> int:
        return self._engine.decoder.budget

    @token_budget.setter
    def token_budget(self, tokens: int) -> None:
        self._engine.decoder.budget = tokens

    def run(
        self,
        image: Any,
        prompts: Any,
        *,
        layers: Sequence[int] | None = None,
        prefill: Any = "",
        edits: Any = None,
        toward: Any = None,
        toward_image: Any = None,
    ) -> Result:
        """The next token's logits, and the last token's states in `layers`: by default, in all."""
        chosen = layers_of(range(self.depth) if layers is None else layers, self.depth)
        rows = rows_of(
            image=image, prompts=prompts, prefill=prefill, edits=edits, toward=toward, toward_image=toward_image
        )
        found = self._each(
            rows, lambda prompt_run: (prompt_run.at(()).final, prompt_run.last_states()[chosen]), keeps_edited=True
        )
        finals, states = map(np.array, zip(*found, strict=True))
        return Result(self._engine.head.all_logits(finals), states, chosen)

    def score(
        self,
        image: Any,
        prompts: Any,
        answers: Sequence[str],
        *,
        prefill: Any = "",
        edits: Any = None,
        toward: Any = None,
        toward_image: Any = None,
    ) -> Array:
        """[prompts, answers]: the log-probability that the reply goes on with each, after a space if one is due."""
        options = (answers,) if isinstance(answers, str) else tuple(answers)
        if not options or not all(isinstance(option, str) and option.strip() for option in options):
            raise LockinError("`answers` is a list of texts, none of them empty.")
        rows = rows_of(
            image=image, prompts=prompts, prefill=prefill, edits=edits, toward=toward, toward_image=toward_image
        )

        def with_options(query: Query) -> Query:
            """A space at the prefill's end belongs to the answer's first token."""
            if not query.prefill.endswith(" "):
                return replace(query, options=options)
            spaced = tuple(f" {option.lstrip(' ')}" for option in options)
            return replace(query, prefill=query.prefill.rstrip(" "), options=spaced)

        return np.array(
            self._each(rows, lambda prompt_run: list(map(prompt_run.log_prob, prompt_run.prompt.answers)), with_options)
        )

    def generate(
        self,
        image: Any,
        prompts: Any,
        *,
        max_new_tokens: int = 32,
        prefill: Any = "",
        edits: Any = None,
        toward: Any = None,
        toward_image: Any = None,
    ) -> list[str]:
        """Each prompt's greedy reply, after its prefill. An edit of the last token applies to every new one too."""
        if max_new_tokens < 1:
            raise LockinError(f"`max_new_tokens` must be at least 1, not {max_new_tokens}.")
        rows = rows_of(
            image=image, prompts=prompts, prefill=prefill, edits=edits, toward=toward, toward_image=toward_image
        )
        return self._each(
            rows,
            lambda prompt_run: prompt_run.reading.reply or "",
            lambda query: replace(query, longest_reply=max_new_tokens),
        )

    def attention(
        self,
        image: Any,
        prompts: Any,
        heads: Heads,
        *,
        prefill: Any = "",
        edits: Any = None,
        toward: Any = None,
        toward_image: Any = None,
    ) -> list[Array]:
        """For each prompt [heads, tokens]: the weight that each head puts on every token, from the last one."""
        pairs = heads_of(heads, self.depth)
        rows = rows_of(
            image=image, prompts=prompts, prefill=prefill, edits=edits, toward=toward, toward_image=toward_image
        )
        return self._each(
            rows,
            lambda prompt_run: prompt_run.attention(pairs),
            _traced,
            lambda prompt_run, parts, other: prompt_run.watching(pairs, parts, other),
        )

    def writes(self, image: Any, prompts: Any, heads: Heads, *, prefill: Any = "") -> Array:
        """[prompts, heads, d]: what each head adds to the last token's state."""
        pairs = heads_of(heads, self.depth)

        def written(prompt_run: PromptRun) -> list[Array]:
            return [prompt_run.states([layer], None, head)[0][0] for layer, head in pairs]

        return np.array(self._each(rows_of(image=image, prompts=prompts, prefill=prefill), written, _traced))

    def states(
        self, image: Any, prompts: Any, span: Span, *, layers: Sequence[int] | None = None, prefill: Any = ""
    ) -> list[Array]:
        """For each prompt [layers, tokens, d]: the layers' outputs at the tokens of a span."""
        chosen = layers_of(range(self.depth) if layers is None else layers, self.depth)
        rows = rows_of(image=image, prompts=prompts, prefill=prefill)
        return self._each(rows, lambda prompt_run: np.array(prompt_run.states(chosen, span)), _traced)

    def tokens(self, image: Any, prompt: Any, *, prefill: str = "") -> list[str]:
        """The text of each of one prompt's tokens, the image's included. A span's indices count these."""
        images = Images()
        query = images.query(image, prompt, prefill)
        [prompt_run] = self.prompt_runs([query], {name: images.open(name) for name in query.screenshots})
        return prompt_run.texts

    def lens(self, vector: Any, top: int = 5) -> TopTokens:
        """The tokens that the final norm and the output head read a state or a direction [d] as."""
        state = as_array(vector).astype(np.float32)
        if state.shape != (self.width,) or not np.isfinite(state).all() or top < 1:
            raise LockinError(f"The lens takes one finite vector [{self.width}], and a `top` of at least 1.")
        ids, logits = self._engine.head.likeliest(state, top)
        return TopTokens(ids, self._engine.head.spell(ids), logits)

    def _each(
        self,
        rows: Sequence[Mapping[str, Any]],
        result_of: Callable[[PromptRun], Found],
        asked: Callable[[Query], Query] = lambda query: query,
        prompt_run_of: Callable[[PromptRun, Intervention, PromptRun | None], PromptRun] = _under_edits,
        keeps_edited: bool = False,
    ) -> list[Found]:
        """Run each row's query, as it is `asked`, under its edits."""
        images, groups, interventions = Images(), [], []
        for row in rows:
            sides = sides_of(row)
            parts = intervention_of(row.get("edits"), self.depth, self.width, has_toward=len(sides) > 1)
            queries = [asked(images.query(image, prompt, row["prefill"])) for image, prompt in sides]
            groups.append(Group(list(map(_traced, queries)) if needs_tracing(parts) else queries, edits=1))
            interventions.append(parts)
        found: dict[int, Found] = {}
        with closing(self.batches(groups, images.open, keeps_edited)) as every_batch:
            for batch in every_batch:
                prompt_runs = {}
                for number, (own, *others) in batch.items():
                    other = others[0] if others else None
                    if not own.is_aligned(interventions[number], other):
                        raise LockinError(f"In row {number}, a patched span has more tokens in one of the two prompts.")
                    prompt_runs[number] = prompt_run_of(own, interventions[number], other)
                read(list(prompt_runs.values()))
                found |= {number: result_of(prompt_run) for number, prompt_run in prompt_runs.items()}
        return [found[number] for number in range(len(rows))]

    # The methods above are made of those below, which a caller needs where one run's edit depends on another's result.

    def prompt_runs(self, queries: Sequence[Query], images: Mapping[str, Image.Image]) -> list[PromptRun]:
        """The unedited run of each query, all in one batch. Nothing is computed twice, and nothing until it is read."""
        prompt_runs = self._engine.prompt_runs(queries, images)
        self._check_tracing(prompt_runs[0])
        return prompt_runs

    def batches(
        self, groups: Sequence[Group], image_of: Callable[[str], Image.Image], keeps_edited: bool = False
    ) -> Generator[Batch, None, None]:
        """As `prompt_runs`, in batches within the budget. With `keeps_edited`, an edited run has `last_states`."""
        with closing(batches(self._engine, groups, image_of, keeps_edited)) as every_batch:
            for batch in every_batch:
                self._check_tracing(next(iter(batch.values()))[0])
                yield batch

    def _check_tracing(self, prompt_run: PromptRun) -> None:
        if prompt_run.prompt.query.traced and not self._has_traced:
            from lockin_measure.model.self_check import check_tracing

            check_tracing(self._engine, prompt_run)
            self._has_traced = True

    def cache_features(self, folder: Path | None) -> None:
        """Keep the images' features in a folder of this model's own, if they are small. By default none is kept."""
        self._engine.vision.cache = folder

    def caches_features_of(self, tokens: int) -> bool:
        """Whether those of an image of so many tokens are small enough, going by the images that it has seen."""
        return self._engine.vision.is_small(tokens)


def _traced(query: Query) -> Query:
    return replace(query, traced=True)
