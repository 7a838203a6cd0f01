"""Temporary changes to a model's modules. Each is undone on every exit, and nobody else's hooks are touched."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lockin_measure.arrays import Array


@contextmanager
def borrowed(model: Any) -> Iterator[None]:
    """Run the model for inference, and hand it back as it was."""
    training = [module for module in model.modules() if module.training]
    base = vars(model.base_model)
    remembered = {name: base[name] for name in ("rope_deltas",) if name in base}  # of the last image, under mRoPE
    try:
        for module in training:
            module.training = False
        base.update(dict.fromkeys(remembered))
        with torch.inference_mode():
            yield
    finally:
        base.update(remembered)
        for module in training:
            module.training = True


def in_memory(module: nn.Module) -> AbstractContextManager[Any]:
    """Fetch the module's own weights for a while, if accelerate has offloaded them."""
    if not any(weight.is_meta for weight in module.parameters(recurse=False)):
        return nullcontext()
    from accelerate.utils import align_module_device

    return align_module_device(module)


def choose_device(device: str) -> str:
    if device != "auto":
        return device
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def free_device_memory() -> None:
    if torch.accelerator.is_available():
        torch.accelerator.empty_cache()


def execution_device(module: nn.Module) -> torch.device:
    """Where a module computes. The weights of an offloaded one are elsewhere."""
    hooks = [getattr(part, "_hf_hook", None) for part in module.modules()]
    devices = [hook.execution_device for hook in hooks if getattr(hook, "execution_device", None) is not None]  # type: ignore[union-attr]
    return torch.device(devices[0]) if devices else next(module.parameters()).device


@contextmanager
def on_outputs(layers: Sequence[nn.Module], visit: Callable[[int, Tensor], Tensor | None]) -> Iterator[None]:
    """Call `visit(index, output)` after each layer; a tensor that it returns replaces the output."""

    def hook(index: int) -> Callable[..., Any]:
        def call(_module: nn.Module, _args: Any, output: Any) -> Any:
            if not isinstance(output, tuple):
                return visit(index, output)
            changed = visit(index, output[0])
            return None if changed is None else (changed, *output[1:])

        return call

    with ExitStack() as stack:
        for index, layer in enumerate(layers):
            stack.enter_context(layer.register_forward_hook(hook(index)))
        yield


@contextmanager
def replaced_forward(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    # accelerate keeps its own wrapper in the instance's dictionary, and must get it back.
    before = {module: vars(module).get("forward") for module in forwards}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module, original in before.items():
            vars(module).pop("forward", None)
            if original is not None:
                vars(module)["forward"] = original


def to_host(*tensors: Tensor) -> list[Array]:
    """As float32, in one copy: on a GPU, every copy waits for all the work before it."""
    flat = torch.cat([tensor.to(tensors[0].device, torch.float32).flatten() for tensor in tensors]).cpu().numpy()
    ends = np.cumsum([tensor.numel() for tensor in tensors])
    return [part.reshape(tensor.shape) for part, tensor in zip(np.split(flat, ends[:-1]), tensors, strict=True)]
