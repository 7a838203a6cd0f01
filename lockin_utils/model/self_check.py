"""Compare the fast path with one plain forward, edited in its middle layer, and stop if they disagree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from lockin_kit.errors import LockinError
from lockin_utils.arrays import Array
from lockin_utils.chat import shots
from lockin_utils.model.answers import Lane, feed
from lockin_utils.model.edits import Edit
from lockin_utils.model.engine import Engine
from lockin_utils.model.hooks import borrowed, on_outputs
from lockin_utils.model.prompting import Query, continue_with
from lockin_utils.model.seeing import next_position
from lockin_utils.model.tree import Tree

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


def _plain_forward(engine: Engine, image: Image.Image, query: Query, edited_layer: int) -> _Plain:
    """With the last token's state halved in `edited_layer`."""
    raw: list[Tensor] = []
    states: list[Tensor] = []
    decoder_inputs: dict[str, Any] = {}

    def halve(layer: int, output: Tensor) -> Tensor | None:
        if layer <= edited_layer:
            states.append(output[0, -1].float().cpu())
        return torch.cat([output[:, :-1], output[:, -1:] / 2], dim=1) if layer == edited_layer else None

    inputs = engine.prompter.inputs(image, engine.prompter.render(query)).to(engine.device, engine.model.dtype)
    with (
        borrowed(engine.model),
        on_outputs(engine.layers, halve),
        engine.decoder.register_forward_pre_hook(
            lambda _m, _a, kwargs: decoder_inputs.update(kwargs), with_kwargs=True
        ),
        engine.head.module.register_forward_hook(lambda _m, _a, output: raw.append(output[0, -1].clone())),
    ):
        logits = engine.model(**inputs, logits_to_keep=1).logits[0, -1].float()
    position = next_position(decoder_inputs.get("position_ids"), inputs["input_ids"].shape[1])
    return _Plain(raw[0], logits, torch.stack(states).numpy(), position)


def _require(what: str, gap: float, limit: float) -> None:
    if not gap <= limit:
        raise LockinError(
            f"The fast path differs from a plain forward of this model: by {gap:.2g} in {what}, where the limit is "
            f"{limit}. Nothing was measured. Try model.dtype: float32; if it still differs, this architecture is "
            "not supported."
        )


def self_check(engine: Engine, image: Image.Image, queries: Sequence[Query]) -> float:
    """Returns the larger of the gaps in logits and in states."""
    asked = queries[0]
    gap = _check_one_turn(engine, image, [replace(query, system="", chat=()) for query in queries])
    return max(gap, _check_conversation(engine, image, asked)) if asked.system or asked.chat else gap


def _check_conversation(engine: Engine, image: Image.Image, query: Query) -> float:
    """The last layer's output, after the prompt and the start of an answer, with all of its screenshots."""
    older = {shot.path: ImageOps.flip(image) for shot in shots(query.messages) if shot.path}
    [prompt], [ids] = engine.tokenise([query])
    text = query.answers[0].text if query.answers else query.options[0]
    [answer] = engine.prompter.answer_ids(prompt, [text])
    lane = Lane(Tree(engine), engine.see(image, query, older), ids)
    feed([(lane, ())])
    feed([(lane, answer)])

    images = [older.get(shot.path, image) for shot in shots(query.messages)]
    inputs = engine.prompter.inputs(images, continue_with(prompt, text)).to(engine.device, engine.model.dtype)
    final: list[Tensor] = []
    with borrowed(engine.model), on_outputs(engine.layers[-1:], lambda _, output: final.append(output[0, -1])):
        engine.model(**inputs, logits_to_keep=1)
    plain = final[0].float().cpu().numpy()
    gap = float(np.linalg.norm(lane.at(answer).final - plain) / np.linalg.norm(plain))
    _require("a conversation's last state, relative to its length", gap, 2 * STATE_TOLERANCE[engine.model.dtype])
    return gap


def _check_one_turn(engine: Engine, image: Image.Image, queries: Sequence[Query]) -> float:
    middle = len(engine.layers) // 2
    plain = _plain_forward(engine, image, queries[0], middle)
    engine.head.learn_finish(plain.raw_logits, plain.logits)
    screen = engine.see(image)
    primed = engine.read(screen, queries)[0]
    [edited] = engine.replay(primed, [Edit((middle,), vector=primed.reading.vectors[None, middle] / 2)])

    errors = np.linalg.norm(primed.reading.vectors[: middle + 1] - plain.states, axis=1)
    state_gap = float((errors / np.linalg.norm(plain.states, axis=1)).max())
    logit_gap = float(np.abs(edited.logits - plain.logits[primed.options].cpu().numpy()).max())
    # Rounding can hide a wrong position in half precision, so positions are compared as they are.
    _require("the tokens' positions", abs(screen.position + len(primed.ids) - plain.next_position), 0)
    _require("the states, relative to their length", state_gap, STATE_TOLERANCE[engine.model.dtype])
    _require("the options' logits", logit_gap, LOGIT_TOLERANCE[engine.model.dtype])
    return max(state_gap, logit_gap)
