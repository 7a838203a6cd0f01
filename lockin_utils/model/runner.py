"""Calls a model's decoder, in batches that fit. The model is only borrowed: after every call it is as it was."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from lockin_kit.errors import LockinError
from lockin_utils.arrays import Array
from lockin_utils.model.attention import Attend, as_bias, attending
from lockin_utils.model.diagnosis import OUT_OF_MEMORY, is_out_of_memory
from lockin_utils.model.hooks import borrowed, execution_device, replaced_forward
from lockin_utils.model.kernels import faster_linears
from lockin_utils.model.memory import Memory

T = TypeVar("T")
R = TypeVar("R")
CPU_PASS = 512  # tokens; the activations of more would fall out of the processor's cache


class Runner:
    def __init__(self, model: Any, budget: int) -> None:
        self.model = model.get_base_model() if hasattr(model, "get_base_model") else model  # inside PEFT's wrapper
        self.budget = budget
        self.decoder = self.model.get_decoder()
        self.layers = list(self.decoder.layers)
        self.device = execution_device(self.model.get_input_embeddings())
        self.kernels = faster_linears(self.model)
        self.longest_pass = CPU_PASS if self.device.type == "cpu" else budget
        takes_cache = "cache" in inspect.signature(self.decoder.forward).parameters
        self.cache_name = "cache" if takes_cache else "past_key_values"
        self._layers_give_tuples = False

    def in_batches(
        self, work: Callable[[Sequence[T]], list[R]], rows: Sequence[T], cost: int, most_tokens: int | None = None
    ) -> list[R]:
        """Run `rows`, of `cost` tokens each, within the token budget, which halves whenever memory runs out."""
        done: list[R] = []
        with borrowed(self.model), replaced_forward(self.kernels):
            while rows:
                count = min(max(min(self.budget, most_tokens or self.budget) // cost, 1), len(rows))
                try:
                    done += work(rows[:count])
                    rows = rows[count:]
                except (RuntimeError, MemoryError) as error:
                    if not is_out_of_memory(error):
                        raise
                    if count == 1:
                        raise LockinError(OUT_OF_MEMORY) from error
                    self.budget = count // 2 * cost
        return done

    def in_passes(self, work: Callable[[Sequence[T]], list[R]], rows: Sequence[T], cost: int) -> list[R]:
        """For rows whose cost is all arithmetic: a CPU gains nothing from many of them at once."""
        return self.in_batches(work, rows, cost, self.longest_pass)

    def decode(self, cache: Any, ids: Array, positions: Array, visible: Array | None = None) -> None:
        """With the model's own attention, and a row of `cache` for each row of `ids`."""
        mask = None
        if visible is not None:  # additive, because eager attention misreads a boolean mask
            mask = as_bias(torch.tensor(visible), self.model.dtype)[:, None].to(self.device)
        self.decoder(
            input_ids=torch.tensor(ids, device=self.device),
            position_ids=torch.tensor(positions, device=self.device),
            attention_mask=mask,
            use_cache=True,
            **{self.cache_name: cache},
        )

    def _decode_with(self, attend: Attend, ids: Sequence[int], positions: Sequence[int]) -> None:
        with attending(self.decoder, attend):
            self.decoder(
                input_ids=torch.tensor([ids], device=self.device),
                position_ids=torch.tensor([positions], device=self.device),
                attention_mask=torch.zeros(1, 1, 1, 1, device=self.device),  # any mask of four axes, so none is built
                use_cache=False,
            )

    def decode_packed(self, memory: Memory, ids: Sequence[int], parents: Sequence[int]) -> None:
        """One row of tokens, each of which follows a column of `memory`, or an earlier one of these."""
        attend = memory.attention_for(parents, self.device, self.model.dtype)
        self._decode_with(attend, ids, memory.positions(parents))

    @cached_property
    def lends_its_attention(self) -> bool:
        """Whether every layer's attention is a plain one that goes through transformers' interface."""
        called = []

        def attend(layer: int, query: Tensor, _key: Tensor, value: Tensor, *_: Any) -> Tensor:
            called.append(layer)
            return value.new_zeros(1, 1, query.shape[1], value.shape[-1])

        try:
            with torch.no_grad():
                self._decode_with(attend, [0], [0])
        except Exception:  # a checkpoint's own code may fail in any way on an attention that it does not know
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

    @contextmanager
    def finishing_only(self, tokens: list[int]) -> Iterator[None]:
        """Of one packed row, only these get the last layer's MLP. Nothing attends to what it gives the others."""
        mlp = getattr(self.layers[-1], "mlp", None)
        whole = getattr(mlp, "forward", None)

        def forward(states: Tensor) -> Tensor:
            result = torch.zeros_like(states)
            if tokens:
                result[:, tokens] = whole(states[:, tokens]).to(result.device)  # type: ignore[misc]
            return result

        is_plain = hasattr(mlp, "down_proj")  # a mixture of experts may give more than one tensor
        with replaced_forward({mlp: forward}) if mlp is not None and is_plain else nullcontext():
            yield
