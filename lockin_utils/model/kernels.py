"""Linear layers through oneDNN. torch sends fp32 products to MKL, which is slower on AMD processors and few rows."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def faster_linears(model: nn.Module) -> dict[nn.Module, Callable[..., Tensor]]:
    """A replacement forward for each plain fp32 linear layer on an x86 CPU. The weights are not copied."""
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (on_x86 and torch.backends.mkldnn.is_available()):
        return {}

    def forward(layer: nn.Linear) -> Callable[[Tensor], Tensor]:
        return lambda x: torch.ops.mkldnn._linear_pointwise(x, layer.weight, layer.bias, "none", [], "")

    return {
        layer: forward(layer)
        for layer in model.modules()
        if type(layer) is nn.Linear
        and "forward" not in vars(layer)  # accelerate's wrapper, which fetches offloaded weights
        and (layer.weight.device.type, layer.weight.dtype) == ("cpu", torch.float32)
    }
