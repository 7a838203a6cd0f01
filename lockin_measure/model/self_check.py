"""Compare the fast path with one plain forward, edited in its middle layer, and stop if they disagree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from lockin_kit.errors import LockinError
from lockin_measure.arrays import Array
from lockin_measure.model.edits import Edit
from lockin_measure.model.engine import Engine
from lockin_measure.model.hooks import borrowed, on_outputs
from lockin_measure.model.prompt_runs import PromptRun, feed
from lockin_measure.model.prompts import Answer, Query
from lockin_measure.model.tree import next_position
from lockin_measure.model.vision import extended, on_device

# Half precision rounds each path differently. An option logit may differ by this much,
LOGIT_TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.1, torch.bfloat16: 0.5}
# and a state by this share of its length.
STATE_TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.01, torch.bfloat16: 0.05}


@dataclass(frozen=True)
class _Plain:
    raw_logits: Tensor  # [vocabulary], as the head gave them
    logits: Tensor  # after any scaling or cap
    states: Array  # [layers up to the edited one, d], before the edit
    next_position: int


def _plain_forward(engine: Engine, images: Sequence[Image.Image], text: str, fed: Answer, edited_layer: int) -> _Plain:
    """With the last token's state halved in `edited_layer`."""
    raw: list[Tensor] = []
    states: list[Tensor] = []
    decoder_inputs: dict[str, Any] = {}

    def halve(layer: int, output: Tensor) -> Tensor | None:
        if layer <= edited_layer:
            states.append(output[0, -1].float().cpu())
        return torch.cat([output[:, :-1], output[:, -1:] / 2], dim=1) if layer == edited_layer else None

    decoder = engine.decoder
    inputs = on_device(decoder, [extended(engine.prompter.inputs(images, text), fed)])
    with (
        borrowed(engine.model),
        on_outputs(decoder.layers, halve),
        decoder.module.register_forward_pre_hook(lambda _m, _a, own: decoder_inputs.update(own), with_kwargs=True),
        engine.head.module.register_forward_hook(lambda _m, _a, output: raw.append(output[0, -1].clone())),
    ):
        logits = engine.model(**inputs, logits_to_keep=1).logits[0, -1].float()
    position = next_position(decoder_inputs.get("position_ids"), inputs["input_ids"].shape[1])
    return _Plain(raw[0], logits, torch.stack(states).numpy(), position)


def _require(what: str, gap: float, limit: float) -> None:
    if not gap <= limit:
        raise LockinError(
            f"The fast path differs from a plain forward of this model: by {gap:.2g} in {what}, where the limit is "
            f"{limit}. Nothing was measured. Try the `dtype` float32; if it still differs, this architecture is "
            "not supported."
        )


def _relative_gap(found: Array, expected: Array) -> float:
    return float((np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max())


def _with_stand_ins(image: Image.Image, queries: Sequence[Query]) -> Mapping[str, Image.Image]:
    """The old screenshots differ from the current one, so that their order matters."""
    older = {name: ImageOps.flip(image) for query in queries for name in query.screenshots}
    return older | {query.image: image for query in queries}


def self_check(engine: Engine, image: Image.Image, queries: Sequence[Query]) -> float:
    """On the first query, beside the others, one token into an answer. Returns the larger of two gaps."""
    tokens = list(engine.prompter.encode(queries[0]).axis_tokens)
    fed, middle, screenshots = (tokens[0],), len(engine.decoder.layers) // 2, _with_stand_ins(image, queries)
    unscored = [replace(query, options=(), answers=(), longest_reply=1) for query in queries]
    prompt_run, *others = engine.prompt_runs(unscored, screenshots)
    plain = _plain_forward(
        engine, [screenshots[name] for name in queries[0].screenshots], prompt_run.prompt.text, fed, middle
    )
    engine.head.learn_finish(plain.raw_logits, plain.logits)

    feed((each, ()) for each in (prompt_run, *others))
    feed([(prompt_run, fed)])
    halving = Edit((middle,), vector=prompt_run.at(fed).vectors[None, middle] / 2)
    edited = prompt_run.edited(lambda answer: (halving,) if answer else (), entry=halving.first_layer_to_rerun)
    feed([(edited, fed)])

    # Rounding can hide a wrong position in half precision, so positions are compared as they are.
    position = prompt_run.nodes[fed].index + prompt_run._tree.prefilled[prompt_run.prefix].shift
    _require("the tokens' positions", abs(position + 1 - plain.next_position), 0)
    state_gap = _relative_gap(prompt_run.at(fed).vectors[: middle + 1], plain.states)
    _require("the states, relative to their length", state_gap, STATE_TOLERANCE[engine.model.dtype])
    logits = engine.head.logits_of(edited.at(fed).final, tokens)
    logit_gap = float(np.abs(logits - plain.logits[tokens].cpu().numpy()).max())
    _require("the options' logits", logit_gap, LOGIT_TOLERANCE[engine.model.dtype])
    return max(state_gap, logit_gap)


def check_tracing(engine: Engine, prompt_run: PromptRun) -> None:
    """A traced prompt, run again from its first token on with an edit of nothing, must come out as it did."""
    again = prompt_run.edited((Edit((0,), np.zeros((1, engine.head.width)), span=0),))
    feed([(again, ())])
    gap = _relative_gap(again.at(()).final, prompt_run.at(()).final)
    _require("a prompt that is run again from its middle", gap, STATE_TOLERANCE[engine.model.dtype])
