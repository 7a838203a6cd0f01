"""From a last-layer state to logits. The final norm and the option logits are fp32 whatever the model's dtype."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lockin_kit.errors import LockinError
from lockin_measure.arrays import Array
from lockin_measure.model.hooks import borrowed, execution_device, in_memory, to_host
from lockin_measure.model.kernels import is_plain_linear
from lockin_measure.model.spelling import spell

STATES_AT_ONCE = 256  # whose logits are held, each as many as the vocabulary
LIKELY = 32  # tokens that hold nearly all of the probability
NOT_FINITE = "The model gave logits that are not finite. Set `dtype` to bfloat16 or float32."


def require_finite(values: Array) -> None:
    if not np.isfinite(values).all():
        raise LockinError(NOT_FINITE)


def _fp32_copy(norm: nn.Module) -> nn.Module:
    """A copy that is always in memory, and free of any hook."""
    own = copy.copy(norm)
    for wrapper in ("forward", "_old_forward", "_hf_hook"):  # accelerate's
        vars(own).pop(wrapper, None)
    with in_memory(norm):
        weights = {name: weight.detach().float().clone() for name, weight in norm.named_parameters(recurse=False)}
    own._parameters = norm._parameters | {name: nn.Parameter(weight, False) for name, weight in weights.items()}
    return own


def _as_plain_linear(model: Any, module: Any) -> nn.Linear:
    """The head itself if it is a plain matrix in memory. Else its matrix, read off its answers to unit vectors."""
    if is_plain_linear(module) and not module.weight.is_meta:
        return module
    width = model.config.get_text_config().hidden_size
    probes = torch.cat([torch.zeros(1, width), torch.eye(width)]).to(execution_device(module), model.dtype)
    with borrowed(model):
        answers = torch.cat([module(part).cpu() for part in probes.split(512)])
    linear = nn.Linear(width, answers.shape[1], device="meta")
    linear.weight = nn.Parameter((answers[1:] - answers[0]).T, False)
    linear.bias = nn.Parameter(answers[0].clone(), False)
    return linear


class Head:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.module = model.get_output_embeddings()
        self.tokenizer = tokenizer
        self.config = model.config.get_text_config()
        norms = [module for name, module in model.get_decoder().named_children() if "norm" in name]
        if not norms:
            raise LockinError("This model's decoder has no final norm, so its architecture is not supported.")
        self.norm: Any = _fp32_copy(norms[-1])
        self.linear = _as_plain_linear(model, self.module)
        self.width: int = self.linear.weight.shape[1]
        own = getattr(model.generation_config, "eos_token_id", None)
        self.stops = {*(own if isinstance(own, list) else [own]), tokenizer.eos_token_id} - {None}  # these end a reply
        self.finish: Callable[[Tensor], Tensor] = lambda logits: logits

    def learn_finish(self, raw: Tensor, final: Tensor) -> None:
        """Adopt the scaling or soft cap that takes `raw` to `final`: a config may name one that is never applied."""
        scale = getattr(self.config, "logits_scaling", None) or 1 / (getattr(self.config, "logit_scale", None) or 1)
        cap = getattr(self.config, "final_logit_softcapping", None)
        candidates: list[Callable[[Tensor], Tensor]] = [lambda logits: logits, lambda logits: logits / scale]
        if cap:
            candidates.append(lambda logits: cap * torch.tanh(logits / cap))
        self.finish = min(candidates, key=lambda finish: float((finish(raw.float()) - final.to(raw)).abs().max()))

    def spell(self, tokens: Sequence[int]) -> list[str]:
        return spell(self.tokenizer, tokens)

    def _normed(self, states: Tensor) -> Tensor:
        return self.norm(states.float().to(self.norm.weight.device)).to(self.linear.weight.device)

    def logits(self, states: Tensor) -> Tensor:
        """[n, vocabulary]."""
        return self.finish(self.linear(self._normed(states).to(self.linear.weight.dtype)).float())

    def summarise(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """For each state, the most likely token and the log of the softmax's denominator."""
        best, log_totals = [], []
        for part in states.split(STATES_AT_ONCE):
            logits = self.logits(part)
            if self.linear.weight.dtype != torch.float32:  # or a sure token's log-probability could be above 0
                likely = logits.topk(min(LIKELY, logits.shape[1])).indices
                logits = logits.scatter(1, likely, self.exact_logits(part, likely))
            best.append(logits.argmax(-1))
            log_totals.append(logits.logsumexp(-1))
        return torch.cat(best), torch.cat(log_totals)

    def exact_logits(self, states: Tensor, tokens: Tensor) -> Tensor:
        """In fp32, for each state's own `tokens` [n, k]."""
        tokens = tokens.to(self.linear.weight.device)
        products = torch.einsum("nkd,nd->nk", self.linear.weight[tokens].float(), self._normed(states))
        return self.finish(products + (0 if self.linear.bias is None else self.linear.bias[tokens].float()))

    @torch.inference_mode()
    def logits_of(self, state: Array, tokens: Sequence[int]) -> Array:
        return to_host(self.exact_logits(torch.tensor(state)[None], torch.tensor([tokens])))[0][0]

    @torch.inference_mode()
    def all_logits(self, states: Array) -> Array:
        """[n, vocabulary], on the host."""
        return np.concatenate([to_host(self.logits(part))[0] for part in torch.tensor(states).split(STATES_AT_ONCE)])

    @torch.inference_mode()
    def likeliest(self, state: Array, count: int) -> tuple[list[int], Array]:
        """The tokens with the highest logits, if `state` were the last layer's output, and those logits."""
        logits = self.logits(torch.tensor(state)[None])[0]
        near = logits.topk(min(count + LIKELY, len(logits))).indices.tolist()  # half precision may swap neighbours
        exact = self.logits_of(state, near)
        order = np.argsort(-exact, kind="stable")[:count]
        return [near[index] for index in order], exact[order]

    @torch.inference_mode()
    def divergences(self, toward: Array, states: Sequence[Array]) -> Array:
        """KL(toward ‖ each state) of the next token, over the whole vocabulary."""
        log_probs = self.logits(torch.tensor(np.array([toward, *states]))).log_softmax(-1)
        return to_host((log_probs[0] - log_probs[1:]) @ log_probs[0].exp())[0]

    @torch.inference_mode()
    def answer_axes(self, ids: Sequence[int]) -> Array:
        """[options - 1, d]: differences of the options' unembeddings, times the final norm's gain."""
        rows = self.linear.weight[list(ids)].float()
        # A probe of mean 0 and variance 1 reads the gain off any norm, also Gemma's 1 + weight.
        probe = (-1.0) ** torch.arange(rows.shape[1])[None]
        gain = (self._normed(probe) - self._normed(-probe)).cpu() / (2 * probe)
        return ((rows[1:] - rows[0]).cpu() * gain).numpy()
