"""Copies that lie in memory as the traced tensors did, since views and kernels depend on that."""

from collections.abc import Sequence

import torch
from torch import Tensor


def empty_in_order(
    shape: Sequence[int], order: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor:
    return torch.empty_permuted(shape, tuple(order or range(len(shape))), dtype=dtype, device=device)


def without_repeats(tensor: Tensor, dims: Sequence[int]) -> Tensor:
    for dim in dims:
        tensor = tensor.narrow(dim, 0, min(1, tensor.size(dim)))
    return tensor


def memory_of(tensor: Tensor) -> Tensor:
    """The bytes of a tensor without gaps, in the order in which they lie."""
    return tensor.detach().as_strided([tensor.numel()], [1]).view(torch.uint8)


def in_order(tensor: Tensor, order: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A copy, unless the tensor is like that already."""
    is_ready = tensor.permute(*order or range(tensor.dim())).is_contiguous() if tensor.dim() else True
    if is_ready and (tensor.dtype, tensor.device) == (dtype, device):
        return tensor
    return empty_in_order(tensor.shape, order, dtype, device).copy_(tensor)
