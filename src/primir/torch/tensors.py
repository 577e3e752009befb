"""How tensors cross between PyTorch and NumPy: by sharing memory, in the order in which it is laid out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor

from primir.errors import UnsupportedError
from primir.ir.types import BFLOAT16, DTYPES

_NUMPY_DTYPES = {getattr(torch, name): dtype for name, dtype in DTYPES.items()}

Order = tuple[int, ...]


def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    if dtype not in _NUMPY_DTYPES:
        raise UnsupportedError(f"the dtype {dtype} is not supported")
    return _NUMPY_DTYPES[dtype]


class _Lent:
    """Unlike `Tensor.numpy`, DLPack leaves the tensor free to be resized later."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor.resolve_neg() if tensor.is_neg() else tensor

    def __dlpack__(self, **options: Any) -> Any:
        return torch._C._to_dlpack(self.tensor)


def to_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype is torch.bfloat16:
        return np.from_dlpack(_Lent(tensor.detach().view(torch.int16))).view(BFLOAT16)  # type: ignore[arg-type]
    return np.from_dlpack(_Lent(tensor))  # type: ignore[arg-type]


def from_array(array: np.ndarray) -> torch.Tensor:
    if array.dtype is BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    # An empty tensor is often made to be resized by `out=`, which borrowed memory would not allow.
    return torch.from_numpy(array) if array.size else torch.from_numpy(array).clone()


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is an array of numbers in main memory."""
    return tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested


def is_real(tensor: torch.Tensor) -> bool:
    return not isinstance(tensor, FakeTensor)


def dense_order(shape: Sequence[int], strides: Sequence[int]) -> Order | None:
    """The permutation that makes these axes contiguous. None if elements repeat or lie apart."""
    if 0 in shape:
        return tuple(range(len(shape)))
    # An axis of size 1 may have any stride, so it stays where it is.
    moved = iter(sorted((axis for axis, size in enumerate(shape) if size > 1), key=lambda a: -strides[a]))
    order = tuple(axis if size == 1 else next(moved) for axis, size in enumerate(shape))
    step = 1
    for axis in reversed(order):
        if shape[axis] > 1 and strides[axis] != step:
            return None
        step *= shape[axis]
    return order


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def is_identity(order: Order) -> bool:
    return order == tuple(range(len(order)))


def tensors_in(nest: Any) -> list[torch.Tensor]:
    """The tensors in an op's arguments or results, which nest in lists alone."""
    if isinstance(nest, list | tuple):
        return [tensor for item in nest for tensor in tensors_in(item)]
    return [nest] if isinstance(nest, torch.Tensor) else []
