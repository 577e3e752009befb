"""Functions that make tensors. A size may be a number, symbolic, or a traced integer."""

import math
from typing import Any

import numpy as np

from primir.errors import ArgumentError, ArgumentTypeError, ShapeError
from primir.ir import is_float, is_integer, to_dtype, user_line
from primir.ir.types import FLOAT64, INT64
from primir.ops.core.elementwise import ceil, floor, maximum, where
from primir.ops.core.sources import iota, require_size, size_of
from primir.ops.core.views import broadcast_to, expand_dims, reshape
from primir.ops.dim import Dim, to_size
from primir.ops.library.dtypes import require_device, result_type
from primir.ops.promotion import broadcast_together, cast
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor, is_traced
from primir.shape import Expr, Size, ceil_div, max_size


def as_size(size: Any) -> Size:
    """A number, a symbolic size or a traced integer, as a size that cannot be negative."""
    if isinstance(size, Tensor):
        if size.ndim or not is_integer(size.dtype):
            raise ArgumentTypeError(f"{user_line()}: a size must be an integer scalar, not {size.type}")
        size = size_of(size)
    require_size(0, "<=", to_size(size), f"{user_line()}: a size cannot be negative")
    return to_size(size)


def one_or_many(items: Any) -> list[Any]:
    return list(items) if getattr(items, "ndim", 1) and np.iterable(items) else [items]


def as_shape(shape: Any) -> tuple[Size, ...]:
    return tuple(map(as_size, one_or_many(shape)))


@public()
def asarray(obj: Any, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """An array, a number or a nested list as a tensor. Tensors never change, so `copy` has no effect."""
    require_device(device)
    if dtype is None:
        return Tensor(as_tensor(obj).value)
    if isinstance(obj, list | tuple) and not is_traced(obj):
        obj = np.array(obj, to_dtype(dtype))
    return Tensor(cast(obj, to_dtype(dtype)).value)


@public()
def from_dlpack(x: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Another library's array as a tensor."""
    if not isinstance(x, Tensor) and not hasattr(x, "__dlpack__"):
        raise ArgumentTypeError(f"{user_line()}: a {type(x).__name__} does not support DLPack")
    return asarray(x, device=device, copy=copy)


@public()
def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """`fill_value`, repeated to `shape`."""
    return broadcast_to(asarray(fill_value, dtype, device=device), as_shape(shape))


@public(name="empty")
@public()
def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """Zeros, in float64 by default."""
    return full(shape, 0.0, dtype, device=device)


@public()
def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """Ones, in float64 by default."""
    return full(shape, 1.0, dtype, device=device)


@public()
def full_like(x: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tensor:
    """`fill_value`, with the shape and the dtype of `x` unless they are given."""
    x = as_tensor(x)
    shape, dtype = x.sizes if shape is None else shape, x.dtype if dtype is None else dtype
    return full(shape, fill_value, dtype, device=device)


@public(name="empty_like")
@public()
def zeros_like(x: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tensor:
    """Zeros, with the shape and the dtype of `x` unless they are given."""
    return full_like(x, 0, dtype, shape=shape, device=device)


@public()
def ones_like(x: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tensor:
    """Ones, with the shape and the dtype of `x` unless they are given."""
    return full_like(x, 1, dtype, shape=shape, device=device)


@public()
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Tensor:
    """The numbers from `start` up to but not including `stop`, `step` apart. One argument is `stop`."""
    if stop is None:
        start, stop = 0, start
    start, stop, step = (
        x.item() if isinstance(x, np.generic | np.ndarray) else x for x in (start, stop, step)
    )
    wide = FLOAT64 if is_float(result_type(start, stop, step)) else INT64
    values = cast(iota(_count_steps(start, stop, step, wide)), wide)
    if is_traced(step) or step != 1:
        values = values * cast(step, wide)
    if is_traced(start) or start != 0:
        values = values + cast(start, wide)
    return asarray(values, dtype, device=device)


def _count_steps(start: Any, stop: Any, step: Any, dtype: np.dtype) -> Size:
    if not is_traced(step) and step == 0:
        raise ArgumentError(f"{user_line()}: arange's step cannot be zero")
    if isinstance(step, int) and all(isinstance(x, int | Dim | Expr) for x in (start, stop)):
        span = to_size(stop) - to_size(start)
        return max_size(ceil_div(span if step > 0 else -span, abs(step)), 0)
    if not is_traced([start, stop, step]):
        if not math.isfinite(steps := (stop - start) / step):
            raise ArgumentError(f"{user_line()}: arange needs finite bounds, not {start} and {stop}")
        return max(math.ceil(steps), 0)
    distance, step = cast(stop, dtype) - cast(start, dtype), cast(step, dtype)
    count = ceil(distance / step) if is_float(dtype) else -(-distance // step)
    return as_size(maximum(cast(count, INT64), 0))


@public()
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None, device: Any = None
) -> Tensor:
    """`num` evenly spaced values along a new first axis. With `endpoint`, the last is exactly `stop`."""
    num, natural = as_size(num), result_type(start, stop, 1.0)
    dtype = natural if dtype is None else to_dtype(dtype)
    start, stop = broadcast_together([cast(start, FLOAT64), cast(stop, FLOAT64)])
    index, steps = reshape(iota(num), (num, *[1] * start.ndim)), max_size(num - bool(endpoint), 1)
    values = where(index == steps, stop, index * ((stop - start) / steps) + start)
    return asarray(floor(values) if is_integer(dtype) else values, dtype, device=device)


def _diagonal_numbers(rows: Size, columns: Size) -> Tensor:
    """For each element of a matrix, how far it lies above the main diagonal."""
    return iota(columns) - expand_dims(iota(rows), 1)


@public()
def eye(n_rows: Any, n_cols: Any = None, k: Any = 0, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A matrix with ones on the diagonal that lies `k` above the main one, and zeros elsewhere."""
    rows = as_size(n_rows)
    ones = _diagonal_numbers(rows, rows if n_cols is None else as_size(n_cols)) == k
    return asarray(ones, FLOAT64 if dtype is None else dtype, device=device)


def _triangle(x: Any, k: Any, lower: bool) -> Tensor:
    x = as_tensor(x)
    if not x.ndim:
        raise ShapeError(f"{user_line()}: a scalar has no triangle")
    above = _diagonal_numbers(x.sizes[-2 if x.ndim > 1 else -1], x.sizes[-1])
    return where(above <= k if lower else above >= k, x, False)


@public()
def tril(x: Any, k: Any = 0) -> Tensor:
    """Matrices with zeros above their `k`th diagonal."""
    return _triangle(x, k, lower=True)


@public()
def triu(x: Any, k: Any = 0) -> Tensor:
    """Matrices with zeros below their `k`th diagonal."""
    return _triangle(x, k, lower=False)


@public()
def meshgrid(*arrays: Any, indexing: str = "xy", sparse: bool = False) -> tuple[Tensor, ...]:
    """Coordinate grids from coordinate vectors. With "xy", the first two axes are exchanged."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"{user_line()}: meshgrid's indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = [
        reshape(x, [x.type.numel if other == axis else 1 for other in range(len(axes))])
        for axis, x in zip(axes, map(as_tensor, arrays))
    ]
    return tuple(grids if sparse else broadcast_together(grids))
