"""A model's decoder, and the ways to call it. The model is only borrowed: after every call it is as it was."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lockin_kit.errors import LockinError
from lockin_measure.model.attention import Attend, attending
from lockin_measure.model.hooks import borrowed, execution_device, replaced_forward
from lockin_measure.model.kernels import faster_linears
from lockin_measure.model.load_errors import OutOfMemory, is_out_of_memory

CPU_PASS = 512  # tokens; the activations of more would fall out of the processor's cache


class Decoder:
    def __init__(self, model: Any, budget: int) -> None:
        self.model = model.get_base_model() if hasattr(model, "get_base_model") else model  # inside PEFT's wrapper
        self.budget = budget
        self.module = self.model.get_decoder()
        self.layers = list(self.module.layers)
        self.device = execution_device(self.model.get_input_embeddings())
        self.kernels = faster_linears(self.model)
        self.most_in_a_pass = CPU_PASS if self.device.type == "cpu" else budget
        takes_cache = "cache" in inspect.signature(self.module.forward).parameters
        self.cache_name = "cache" if takes_cache else "past_key_values"
        self._layers_give_tuples = False

    @property
    def longest_pass(self) -> int:
        """In tokens."""
        return min(self.budget, self.most_in_a_pass)

    @cached_property
    def attention_layers(self) -> list[int]:
        """The others are recurrent."""
        return [index for index, layer in enumerate(self.layers) if hasattr(layer, "self_attn")]

    @property
    def heads(self) -> int:
        """In one layer."""
        return int(self.module.config.num_attention_heads)

    def projection(self, layer: int) -> Any:
        """From the heads' outputs to the state. None if the layer has no such module."""
        return getattr(getattr(self.layers[layer], "self_attn", None), "o_proj", None)

    def require_attention(self, layers: Sequence[int], head: int | None = None) -> None:
        for layer in layers:
            if layer not in self.attention_layers:
                having = ", ".join(map(str, self.attention_layers))
                raise LockinError(
                    f"Layer {layer} is recurrent: it has no attention to block, and no heads. Use {having}."
                )
            if head is not None and self.projection(layer) is None:
                raise LockinError("This model's attention has no `o_proj`, so its heads cannot be told apart.")
            if head is not None and not 0 <= head < self.heads:
                raise LockinError(f"The heads of layer {layer} are 0 to {self.heads - 1}, not {head}.")

    def written_by(self, layer: int, head: int, mixed: Tensor) -> Tensor:
        """[tokens, d]: what one head adds to the state, from all heads' outputs [tokens, heads * size]."""
        own = mixed.new_zeros(len(mixed) + 1, self.heads, mixed.shape[1] // self.heads)
        own[1:, head] = mixed.unflatten(1, (self.heads, -1))[:, head]
        projected = self.projection(layer).forward(own.flatten(1)).float()  # called, so that an adapter on it counts
        return projected[1:] - projected[0]  # the first row has only the bias

    @contextmanager
    def running(self, with_gradients: bool = False) -> Iterator[None]:
        """Every call of the model is made inside this."""
        try:
            if with_gradients:
                yield
            else:
                with borrowed(self.model), replaced_forward(self.kernels):
                    yield
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise OutOfMemory from None
            raise

    def decode(self, cache: Any, ids: Sequence[Sequence[int]], positions: Sequence[Sequence[int]]) -> None:
        """With a row of `cache` for each row of `ids`. The cache grows."""
        self.module(
            input_ids=torch.tensor(ids, device=self.device),
            position_ids=torch.tensor(positions, device=self.device),
            use_cache=True,
            **{self.cache_name: cache},
        )

    def decode_packed(self, attend: Attend, ids: Sequence[int], positions: Sequence[int]) -> None:
        """One row of tokens, and `attend` knows which earlier ones each follows."""
        with attending(self.module, attend):
            self.module(
                input_ids=torch.tensor([ids], device=self.device),
                position_ids=torch.tensor([positions], device=self.device),
                attention_mask=torch.zeros(1, 1, 1, 1, device=self.device),  # any mask of four axes, so none is built
                use_cache=False,
            )

    @cached_property
    def lends_its_attention(self) -> bool:
        """Whether every layer's attention is a plain one that goes through transformers' interface."""
        called = []

        def attend(layer: int, query: Tensor, _key: Tensor, value: Tensor, *_: Any) -> Tensor:
            called.append(layer)
            return value.new_zeros(1, 1, query.shape[1], value.shape[-1])

        try:
            with torch.no_grad():
                self.decode_packed(attend, [0], [0])
        except Exception as error:  # a checkpoint's own code may fail in any way on an attention that it does not know
            if is_out_of_memory(error):
                raise
            return False
        return called == list(range(len(self.layers)))

    def learning_what_layers_give(self) -> AbstractContextManager[Any]:
        def note_output(_module: Any, _args: Any, output: Any) -> None:
            self._layers_give_tuples = isinstance(output, tuple)

        return self.layers[0].register_forward_hook(note_output)

    def skipping(self, count: int) -> AbstractContextManager[None]:
        """The first `count` layers pass their input on."""

        def skip(hidden_states: Tensor, *_args: Any, **_kwargs: Any) -> Any:
            return (hidden_states,) if self._layers_give_tuples else hidden_states

        return replaced_forward(dict.fromkeys(self.layers[:count], skip))

    def finishing_only(self, tokens: Tensor) -> AbstractContextManager[None]:
        """Only these, counted through the rows, get the last layer's MLP. Nothing attends to what it gives the rest."""
        mlp = getattr(self.layers[-1], "mlp", None)
        if mlp is None or not hasattr(mlp, "down_proj"):  # a mixture of experts may give more than one tensor
            return nullcontext()
        whole = mlp.forward

        def forward(states: Tensor) -> Tensor:
            result = torch.zeros_like(states).flatten(0, 1)
            if len(tokens):
                own = tokens.to(states.device)
                result[own] = whole(states.flatten(0, 1)[None, own])[0].to(result.device)
            return result.view(states.shape)

        return replaced_forward({mlp: forward})
