"""Fit a LoRA adapter on the decoder. A screenshot's questions and answers are one tree of tokens, as in a study."""

import itertools
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from PIL import Image
from torch import Tensor, nn

from lockin_app.extras.origin.examples import Example
from lockin_app.extras.origin.losses import GridLosses
from lockin_kit.errors import LockinError
from lockin_kit.files import write_atomic
from lockin_measure.chat import shots
from lockin_measure.model import loading
from lockin_measure.model.engine import Engine
from lockin_measure.model.load_errors import OutOfMemory
from lockin_measure.model.loading import ModelInfo
from lockin_measure.model.nodes import Node
from lockin_measure.model.prompts import Query
from lockin_measure.model.settings import ADAPTER_CONFIG
from lockin_measure.model.tree import Tree
from lockin_measure.model.vision import load_tensors, save_tensors
from lockin_measure.params import Params
from lockin_measure.stimuli.datasets import Picture

WARM_UP, COOL_DOWN = 0.03, 0.5  # shares of the steps in which the learning rate rises from 0, and falls to it
COLUMNS_FROM = 0.4  # of the steps; taught from the first, columns keep a model from learning to read
Target = dict[int, float]  # next token: its probability


def _add_adapter(engine: Engine, params: Params) -> None:
    """On every linear layer of the decoder, unless the model came with an adapter to go on from."""
    import peft

    if hasattr(engine.model, "peft_config"):
        return
    layers = engine.decoder.layers
    names = {module: name for name, module in engine.model.named_modules()}
    inside = {name for layer in layers for name, part in layer.named_modules() if isinstance(part, nn.Linear)}
    stack = re.escape(names[layers[0]].removesuffix(".0"))
    config = peft.LoraConfig(
        r=params.train.rank,
        lora_alpha=2 * params.train.rank,
        target_modules=rf"{stack}\.\d+\.({'|'.join(map(re.escape, sorted(inside)))})",
    )
    torch.manual_seed(params.seed)
    peft.inject_adapter_in_model(config, engine.model)


def query_of(example: Example) -> Query:
    asked = example.asked
    return Query(commands=asked.get("commands", ()), system=asked["system"], chat=example.chat, image=example.image)


def load_to_train(params: Params, image: Image.Image, probe: Query) -> tuple[Engine, ModelInfo]:
    """With its adapter, if it has one, left unmerged."""
    return loading.load_engine(params.model, image, [probe], to_train=True)


class Trainer:
    """`features` is a folder for the screenshots' features, which no adapter of the decoder changes."""

    def __init__(self, engine: Engine, params: Params, pictures: dict[str, Picture], features: Path) -> None:
        self.engine, self.params, self.pictures = engine, params, pictures
        engine.vision.cache, engine.vision.largest_cached = features, math.inf
        _add_adapter(engine, params)
        engine.model.eval().requires_grad_(False)
        if engine.decoder.device.type == "cpu" and engine.model.dtype == torch.bfloat16:
            engine.decoder.module.set_attn_implementation(
                "eager"
            )  # torch's fused kernel takes three times as long there
        self.weights = {name: weight for name, weight in engine.model.named_parameters() if ".lora_" in name}
        inside = {id(weight) for weight in engine.decoder.module.parameters()}
        if not self.weights or not all(id(weight) in inside for weight in self.weights.values()):
            raise LockinError("model.adapter: training goes on only from a LoRA adapter of the decoder alone.")
        for weight in self.weights.values():
            weight.data = weight.data.float()
            weight.requires_grad_(True)
        self.optimizer = torch.optim.AdamW(self.weights.values(), betas=(0.9, 0.98), weight_decay=0.0, foreach=True)
        self.grid = GridLosses(engine, params.train.grid, params.seed) if params.train.grid else None
        self.losses: list[float] = []  # one for each finished step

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
        return list(answer), [*targets, {prompter.tokenizer.eos_token_id or min(self.engine.head.stops): 1.0}]

    def _cross_entropy(self, nodes: Sequence[Node], targets: Sequence[Target]) -> Tensor:
        """Summed over the tokens."""
        log_probs = self.engine.head.logits(torch.stack([node.states[-1] for node in nodes])).log_softmax(-1)
        cells = [(row, token, share) for row, target in enumerate(targets) for token, share in target.items()]
        rows, tokens, shares = map(list, zip(*cells, strict=True))
        total = -(log_probs[rows, tokens] * torch.tensor(shares, device=log_probs.device)).sum()
        return total.to(self.engine.decoder.device)

    def _grid_loss(self, examples: Sequence[Example], prompt: list[Node], answers: list[list[Node]]) -> Tensor | float:
        if not self.grid:
            return 0.0
        names = query_of(examples[0]).screenshots
        tokens = self.grid.image_tokens([node.token for node in prompt], len(names))
        current = [shot.path for shot in shots(examples[0].chat)].index("")
        loss = self.grid.looking(tokens[current], [example.control for example in examples], answers)
        if len(self.losses) >= COLUMNS_FROM * self.params.train.steps:
            loss = loss + len(examples) * self.grid.columns(tokens, prompt)
        return loss

    def _learn_from(self, examples: Sequence[Example]) -> float:
        """Add to the gradients. The examples share their prefix."""
        engine, queries = self.engine, list(map(query_of, examples))
        screenshots = {name: self.pictures[name].open() for name in queries[0].screenshots}
        prefix = engine.vision.prefixes(queries[:1], screenshots)[0]
        tree = Tree(engine.decoder, engine.head, engine.prompter, traced=True, with_gradients=True)
        answers, targets = [], []  # an answer's nodes begin with the prompt's last
        for example, query in zip(examples, queries, strict=True):
            text = engine.prompter.render(query)
            answer, wanted = self._targets(example, text)
            ids = engine.prompter.suffix(text, query)
            answers.append(tree.path(prefix, ids + answer)[-len(wanted) :])
            targets += wanted
        for node in itertools.chain(*answers):
            node.watched = self.grid.looking_layers if self.grid else ()
        tree.run([nodes[-1:] for nodes in answers])
        with engine.decoder.running(with_gradients=True):
            loss = self._cross_entropy([node for nodes in answers for node in nodes], targets)
            further = self._grid_loss(examples, tree.path(prefix, []), answers)
            ((loss + further) / self.params.train.questions).backward()
        return loss.item()

    def step(self, examples: Sequence[Example]) -> None:
        settings = self.params.train
        done = (len(self.losses) + 0.5) / settings.steps
        self.optimizer.param_groups[0]["lr"] = settings.learning_rate * min(done / WARM_UP, 1, (1 - done) / COOL_DOWN)
        by_prefix = defaultdict(list)
        for example in examples:
            by_prefix[query_of(example).prefix].append(example)
        try:
            total = sum(map(self._learn_from, by_prefix.values()))
        except OutOfMemory:
            remedy = "Lower the resolution under model.processor, history.screenshots or train.questions."
            raise OutOfMemory(remedy) from None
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
