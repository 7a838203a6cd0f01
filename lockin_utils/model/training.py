"""Fit a LoRA adapter on the decoder. A screenshot's questions run packed behind its one cached prefix."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from lockin_kit.errors import LockinError
from lockin_kit.files import write_atomic
from lockin_utils.arrays import Array
from lockin_utils.chat import shots
from lockin_utils.model.columns import Columns
from lockin_utils.model.diagnosis import is_out_of_memory
from lockin_utils.model.engine import Engine
from lockin_utils.model.hooks import on_outputs
from lockin_utils.model.identity import ADAPTER_CONFIG
from lockin_utils.model.looking import Looking
from lockin_utils.model.packing import Trie, pack
from lockin_utils.model.prompting import Query
from lockin_utils.model.seeing import Screen, View, fork
from lockin_utils.model.shelf import load_tensors, save_tensors
from lockin_utils.params import Params
from lockin_utils.stimuli.datasets import Picture
from lockin_utils.stimuli.examples import Example

WARM_UP, COOL_DOWN = 0.03, 0.5  # shares of the steps in which the learning rate rises from 0, and falls to it
COLUMNS_FROM = 0.4  # of the steps; taught from the first, columns keep a model from learning to read
ROW_LENGTH = 512
ROW_STEP = 16  # on a CPU, every new length of a row has its kernels compiled
Target = dict[int, float]  # next token: its probability


def _add_adapter(engine: Engine, params: Params) -> None:
    """On every linear layer of the decoder, unless the model came with an adapter to go on from."""
    import peft

    if hasattr(engine.model, "peft_config"):
        return
    names = {module: name for name, module in engine.model.named_modules()}
    inside = {name for layer in engine.layers for name, part in layer.named_modules() if isinstance(part, nn.Linear)}
    stack = re.escape(names[engine.layers[0]].removesuffix(".0"))
    config = peft.LoraConfig(
        r=params.train.rank,
        lora_alpha=2 * params.train.rank,
        target_modules=rf"{stack}\.\d+\.({'|'.join(map(re.escape, sorted(inside)))})",
    )
    torch.manual_seed(params.seed)
    peft.inject_adapter_in_model(config, engine.model)


def _lay_out(screen: Screen, tries: Sequence[Trie]) -> tuple[Array, Array, Array | None]:
    """A padded row for each trie: its tokens, their positions, and what each may attend to."""
    width = ROW_STEP * math.ceil(max(len(trie.tokens) for trie in tries) / ROW_STEP)
    tokens = np.array([np.pad(trie.tokens, (0, width - len(trie.tokens)), "edge") for trie in tries])
    if not screen.packable:
        return tokens, screen.position + np.tile(np.arange(width), (len(tries), 1)), None
    depths = np.array([np.pad(trie.depths, (0, width - len(trie.depths))) for trie in tries])
    visible = np.array([trie.ancestry(width) for trie in tries])
    visible = np.pad(visible, ((0, 0), (0, 0), (screen.length, 0)), constant_values=True)
    return tokens, screen.position + depths, visible


def query_of(example: Example) -> Query:
    return Query("", "", (), example.asked.get("commands", ()), example.asked["system"], example.chat)


class Trainer:
    """`features` is a folder for the screenshots' features, which no adapter of the decoder changes."""

    def __init__(self, engine: Engine, params: Params, pictures: dict[str, Picture], features: Path) -> None:
        self.engine, self.params, self.pictures = engine, params, pictures
        engine.eyes.shelf, engine.eyes.largest_shelved = features, math.inf
        _add_adapter(engine, params)
        engine.model.eval().requires_grad_(False)
        if engine.decoder.config._attn_implementation != "eager":
            engine.decoder.set_attn_implementation("sdpa")  # flash attention takes no mask of a trie
        if engine.device.type == "cpu" and engine.model.dtype == torch.bfloat16:
            engine.decoder.set_attn_implementation("eager")  # torch's fused kernel takes three times as long there
        self.weights = {name: weight for name, weight in engine.model.named_parameters() if ".lora_" in name}
        inside = {id(weight) for weight in engine.decoder.parameters()}
        if not self.weights or not all(id(weight) in inside for weight in self.weights.values()):
            raise LockinError("model.adapter: training goes on only from a LoRA adapter of the decoder alone.")
        for weight in self.weights.values():
            weight.data = weight.data.float()
            weight.requires_grad_(True)
        self.optimizer = torch.optim.AdamW(self.weights.values(), betas=(0.9, 0.98), weight_decay=0.0, foreach=True)
        grid = params.train.grid
        self.looking = Looking(engine, grid) if grid else None
        self.columns = Columns(engine, grid[0], params.seed) if grid else None
        self.losses: list[float] = []  # one for each finished step

    def _screen(self, example: Example) -> Screen:
        query = query_of(example)
        names = [shot.path or example.image for shot in shots(query.opening)]
        eyes = self.engine.eyes
        prepared = {name: eyes.prepare(self.pictures[name].open()) for name in names}
        view = View(prepared[example.image], query.opening, query.commands, prepared)
        # What was computed for inference cannot be part of a gradient, but a copy can.
        features = [tree_map_only(Tensor, Tensor.clone, each) for each in eyes.features_for([view])[0]]
        with (
            self.looking.at_the_opening() if self.looking else nullcontext(),
            self.columns.at_the_opening() if self.columns else nullcontext(),
        ):
            return eyes.prefill([(eyes.inputs_of(view), features)])[0]

    def _targets(self, example: Example, prompt: str) -> tuple[list[int], list[Target]]:
        """The answer's tokens, and what should follow the prompt and each of them."""
        prompter = self.engine.prompter
        [answer] = prompter.answer_ids(prompt, [example.answer.text])
        x_at, y_at = prompter.deciding_tokens(prompt, example.answer)
        spreads = {x_at: example.other_x, y_at: example.other_y}
        rivals = [answer]
        targets = []
        for end in range(len(answer)):
            if end in spreads:
                rivals = prompter.answer_ids(prompt, spreads[end])
            following = Counter(rival[end] for rival in rivals if rival[:end] == answer[:end] and len(rival) > end)
            following = following or Counter([answer[end]])
            targets.append({token: count / following.total() for token, count in following.items()})
        return list(answer), [*targets, {prompter.tokenizer.eos_token_id or min(self.engine.stops): 1.0}]

    def _loss(self, screen: Screen, examples: Sequence[Example]) -> tuple[Tensor, Tensor | float]:
        """The cross-entropy of the answers, and the loss for not looking at the controls. Both are sums."""
        prompts, ids = self.engine.tokenise([query_of(example) for example in examples])
        answers, targets = zip(*map(self._targets, examples, prompts), strict=True)
        sequences = [prompt + answer for prompt, answer in zip(ids, answers, strict=True)]
        tries = pack(sequences, ROW_LENGTH if screen.packable else 0)
        final: list[Tensor] = []
        with (
            on_outputs(self.engine.layers[-1:], lambda _, output: final.append(output)),
            self.looking.at_the_answers() if self.looking else nullcontext(),
        ):
            self.engine.decode(fork(screen.cache, [0] * len(tries)), *_lay_out(screen, tries))

        where = {
            index: (row, trie.path(sequences[index])[len(ids[index]) - 1 :])
            for row, trie in enumerate(tries)
            for index in trie.leaves
        }
        paths = [where[index] for index in range(len(examples))]
        rows = [row for row, path in paths for _ in path]
        nodes = [node for _, path in paths for node in path]
        wanted = [target for own in targets for target in own]
        log_probs = self.engine.head.logits(final[0][rows, nodes]).log_softmax(-1)
        cells = [(place, token, share) for place, target in enumerate(wanted) for token, share in target.items()]
        places, tokens, shares = map(list, zip(*cells, strict=True))
        cross_entropy = -(log_probs[places, tokens] * torch.tensor(shares, device=log_probs.device)).sum()
        return cross_entropy.to(self.engine.device), self.looking.loss(examples, paths) if self.looking else 0.0

    def _column_loss(self, example: Example) -> Tensor | float:
        has_begun = len(self.losses) >= COLUMNS_FROM * self.params.train.steps
        if not (self.looking and self.columns and has_begun):
            return 0.0
        return self.columns.loss(self.looking.image_tokens(example))

    def _learn_from(self, examples: Sequence[Example]) -> float:
        """Add to the gradients. The examples share their opening."""
        try:
            loss, for_looking = self._loss(self._screen(examples[0]), examples)
            for_columns = len(examples) * self._column_loss(examples[0])
            ((loss + for_looking + for_columns) / self.params.train.questions).backward()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise LockinError(
                "Training ran out of memory. Lower the resolution under model.processor, history.screenshots or "
                "train.questions."
            ) from None
        return loss.item()

    def step(self, examples: Sequence[Example]) -> None:
        settings = self.params.train
        done = (len(self.losses) + 0.5) / settings.steps
        self.optimizer.param_groups[0]["lr"] = settings.learning_rate * min(done / WARM_UP, 1, (1 - done) / COOL_DOWN)
        by_opening = defaultdict(list)
        for example in examples:
            by_opening[query_of(example).opening].append(example)
        total = sum(map(self._learn_from, by_opening.values()))
        if not nn.utils.clip_grad_norm_(self.weights.values(), 1.0).isfinite():
            raise LockinError("The training diverged. Lower train.learning_rate, or set model.dtype: float32.")
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.losses.append(total / len(examples))

    def save_state(self, path: Path) -> None:
        weights = {name: weight.detach() for name, weight in self.weights.items()}
        save_tensors(path, {"weights": weights, "optimizer": self.optimizer.state_dict(), "losses": self.losses})

    def load_state(self, path: Path) -> None:
        state = load_tensors(path, torch.device("cpu"))  # torch moves each tensor to where its weight is
        self.engine.model.load_state_dict(state["weights"], strict=False)
        self.optimizer.load_state_dict(state["optimizer"])
        self.losses = state["losses"]

    def save_adapter(self, folder: Path, base: str) -> None:
        """As PEFT saves one, in half precision."""
        import peft

        weights = peft.get_peft_model_state_dict(self.engine.model, save_embedding_layers=False)
        halved = {f"base_model.model.{name}": weight.detach().cpu().half() for name, weight in weights.items()}
        write_atomic(folder / "adapter_model.safetensors", safetensors.torch.save(halved, {"format": "pt"}))
        config = self.engine.model.peft_config["default"]
        config.base_model_name_or_path, config.inference_mode = base, True
        write_atomic(folder / ADAPTER_CONFIG, json.dumps(config.to_dict(), indent=2, sort_keys=True, default=sorted))
