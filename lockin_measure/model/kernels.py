"""Linear layers through oneDNN. torch sends fp32 products to MKL, which is slower on AMD processors and few rows."""

from collections.abc import Callable
from functools import partial
from typing import TypeGuard

import torch
from torch import Tensor, nn

FEW_ROWS = range(8, 129)  # here it is quicker to let oneDNN rearrange the rows than the weights


def _product(rows: Tensor, columns: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, columns, bias, "none", [], "")


def _linear(layer: nn.Linear, x: Tensor) -> Tensor:
    if x.numel() // layer.in_features not in FEW_ROWS:
        return _product(x, layer.weight, layer.bias)
    result = _product(layer.weight, x.reshape(-1, layer.in_features).contiguous(), None).T.contiguous()
    if layer.bias is not None:
        result += layer.bias
    return result.view(*x.shape[:-1], -1)


def is_plain_linear(layer: nn.Module) -> TypeGuard[nn.Linear]:
    """A quantised layer may be a subclass, or as in torchao a plain layer whose weight is one."""
    return (
        type(layer) is nn.Linear and type(layer.weight.data) is Tensor and type(layer.weight) in (nn.Parameter, Tensor)
    )


def faster_linears(model: nn.Module) -> dict[nn.Module, Callable[..., Tensor]]:
    """A replacement forward for each plain fp32 linear layer on an x86 CPU. The weights are not copied."""
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (on_x86 and torch.backends.mkldnn.is_available()):
        return {}

    return {
        layer: partial(_linear, layer)
        for layer in model.modules()
        if is_plain_linear(layer)
        and "forward" not in vars(layer)  # accelerate's wrapper, which fetches offloaded weights
        and (layer.weight.device.type, layer.weight.dtype) == ("cpu", torch.float32)
    }
