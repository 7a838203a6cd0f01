"""Linear layers through oneDNN. torch sends fp32 products to MKL, which is slower on AMD processors and few rows."""

from collections.abc import Callable
from functools import partial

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


def faster_linears(model: nn.Module) -> dict[nn.Module, Callable[..., Tensor]]:
    """A replacement forward for each plain fp32 linear layer on an x86 CPU. The weights are not copied."""
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (on_x86 and torch.backends.mkldnn.is_available()):
        return {}

    return {
        layer: partial(_linear, layer)
        for layer in model.modules()
        if type(layer) is nn.Linear
        and "forward" not in vars(layer)  # accelerate's wrapper, which fetches offloaded weights
        and (layer.weight.device.type, layer.weight.dtype) == ("cpu", torch.float32)
    }
