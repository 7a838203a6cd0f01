"""The bytes of live tensors while a model of real size runs, with its large products left out.

Every tensor has its real shape and dtype. A large one is allocated and never written to, so it takes neither time nor
physical memory, and its numbers are zeros. Attention counts as one fused operation, as it is on a GPU.
"""

import mmap
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

LARGE = 2**17  # numbers. Smaller tensors are computed, since indices may be made of them


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _is_large(tensor):
    return tensor.is_floating_point() and tensor.numel() > LARGE


def _on_meta(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def blank_like(tensor):
    """On pages that the system hands out as zeros, and only once they are touched."""
    if not (size := _on_meta(tensor).untyped_storage().nbytes()):
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    storage = torch.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), dtype=torch.uint8).untyped_storage()
    return torch.empty(0, dtype=tensor.dtype).set_(storage, 0, tensor.shape, tensor.stride())


def _result_without_arithmetic(operation, args, kwargs):
    if operation is torch.ops.aten.scaled_dot_product_attention.default:
        queries, _, values = args[:3]
        return blank_like(torch.empty(*queries.shape[:-1], values.shape[-1], dtype=queries.dtype, device="meta"))
    if operation._schema.is_mutable:
        return args[0]
    on_meta = tree_map_only(torch.Tensor, _on_meta, (args, kwargs))
    meta_args, meta_kwargs = tree_map_only(torch.device, lambda _: torch.device("meta"), on_meta)
    try:
        shapes = operation(*meta_args, **meta_kwargs)
    except (NotImplementedError, RuntimeError):  # the result's shape depends on the numbers
        return operation(*args, **kwargs)
    storages = {id(tensor.untyped_storage()) for tensor in _tensors(meta_args)}
    is_a_view = any(id(tensor.untyped_storage()) in storages for tensor in _tensors(shapes))
    return operation(*args, **kwargs) if is_a_view else tree_map_only(torch.Tensor, blank_like, shapes)


class TensorBytes(TorchDispatchMode):
    """Counts the tensors that are made inside it, so not the weights."""

    def __init__(self):
        super().__init__()
        self.live = self.peak = 0
        self._known = set()

    def _free(self, address, size):
        self._known.discard(address)
        self.live -= size

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        inputs = _tensors((args, kwargs))
        is_skipped = any(map(_is_large, inputs))
        result = _result_without_arithmetic(operation, args, kwargs) if is_skipped else operation(*args, **kwargs)
        given = {tensor.untyped_storage().data_ptr() for tensor in inputs}
        for storage in (tensor.untyped_storage() for tensor in _tensors(result)):
            if storage.data_ptr() not in given and storage.data_ptr() not in self._known:
                self._known.add(storage.data_ptr())
                self.live += storage.nbytes()
                weakref.finalize(storage, self._free, storage.data_ptr(), storage.nbytes())
        self.peak = max(self.peak, self.live)
        return result
