"""Primitives that combine the elements along axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from primir.errors import ShapeError
from primir.ir import TensorType, is_float, is_integer, to_dtype
from primir.ir.types import FLOAT64, INT64
from primir.ops.core.control import scan_tensors
from primir.ops.core.elementwise import where
from primir.ops.core.sources import require_size
from primir.ops.core.views import broadcast_to, flip, numel, permute_dims, reshape
from primir.ops.operator import Operator, declare
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor, as_tensor
from primir.shape import Shape, normalize_axes

ops = declare(__file__)
sum, prod, max, min = ops.sum, ops.prod, ops.max, ops.min
running_sum, sort_order = ops.running_sum, ops.sort_order

Axes = tuple[int, ...]


def reduced_shape(shape: Shape, axis: Axes, keepdims: bool) -> Shape:
    return tuple(1 if i in axis else size for i, size in enumerate(shape) if keepdims or i not in axis)


def unreduce(y: Tensor, x: Tensor, axis: Axes) -> Tensor:
    """Repeats a reduction's result, with or without kept axes, to the shape of its operand `x`."""
    return broadcast_to(reshape(y, reduced_shape(x.sizes, axis, True)), x.sizes)


def accumulator(x: Any, dtype: Any = None) -> Tensor:
    """`x` in the dtype that NumPy sums it in."""
    x = as_tensor(x)
    if dtype is None:
        dtype = x.dtype if is_float(x.dtype) else np.uint64 if x.dtype.kind == "u" else INT64
    return cast(x, to_dtype(dtype))


def widely(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    def reference(x: np.ndarray, **attrs: Any) -> np.ndarray:
        wide = x.astype(FLOAT64) if is_float(x.dtype) else x
        return np.asarray(function(wide, **attrs)).astype(x.dtype)

    return reference


def _accumulating(op: Operator, function: Callable[..., Any]) -> None:
    @op.builder
    def _(x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
        return op.build(accumulator(x, dtype), axis, keepdims)

    op.shape(lambda x, *, axis, keepdims: x.with_shape(reduced_shape(x.shape, axis, keepdims)))
    op.identity(lambda x, *, axis, keepdims: not axis)
    op.reference(widely(function))
    op.contents(function)


def extreme(dtype: np.dtype, largest: bool) -> Any:
    """The value that no other of the dtype exceeds, or else undercuts."""
    if is_integer(dtype):
        return np.iinfo(dtype).max if largest else np.iinfo(dtype).min
    return (np.inf if largest else -np.inf) if is_float(dtype) else largest


def _selecting(op: Operator, function: Callable[..., Any]) -> None:
    """Over an empty axis the primitive gives its identity, and the public function raises."""

    @op.builder
    def _(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        x = as_tensor(x)
        result = op.build(x, axis, keepdims)
        for position in normalize_axes(axis, x.ndim):
            message = f"{op.__name__}: an empty axis has no largest or smallest element"
            require_size(1, "<=", x.sizes[position], message)
        return result

    @op.jvp
    def _(dx: Tensor, x: Tensor, y: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
        # Ties share evenly, as in PyTorch. A NaN result comes from the NaN elements.
        wins = (x == unreduce(y, x, axis)) | (x != x)
        count = sum(cast(wins, x.dtype), axis, keepdims=keepdims)
        return sum(where(wins, dx, 0), axis, keepdims=keepdims) / count

    op.identity(lambda x, *, axis, keepdims: not axis)
    op.shape(lambda x, *, axis, keepdims: x.with_shape(reduced_shape(x.shape, axis, keepdims)))
    op.reference(widely(lambda x, **attrs: function(x, initial=extreme(x.dtype, op is min), **attrs)))


def _blocked_sum(x: np.ndarray, *, axis: Axes, keepdims: bool) -> np.ndarray:
    """NumPy adds in pairs only along the axes that lie last in memory."""
    if x.dtype != FLOAT64:
        return np.sum(x, axis=axis, keepdims=keepdims)
    last = tuple(range(x.ndim - len(axis), x.ndim))
    total = np.asarray(np.moveaxis(x, axis, last), order="C").sum(last)
    return np.expand_dims(total, axis) if keepdims else total


_accumulating(sum, _blocked_sum)
_accumulating(prod, np.prod)
_selecting(max, np.max)
_selecting(min, np.min)
sum.transpose(lambda ct, x, *, axis, keepdims: unreduce(ct, x, axis))


@prod.jvp
def _(dx: Tensor, x: Tensor, y: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    # The product rule, factor by factor: dividing by x would be wrong at zeros.
    kept = [i for i in range(x.ndim) if i not in axis]
    shape = (numel([x.sizes[i] for i in axis]), *(x.sizes[i] for i in kept))
    factors = [reshape(permute_dims(t, [*axis, *kept]), shape) for t in (x, dx)]
    one = broadcast_to(cast(1, x.dtype), shape[1:])

    def step(product: Tensor, tangent: Tensor, factor: Tensor, slope: Tensor) -> list[Tensor]:
        return [product * factor, tangent * factor + product * slope]

    return reshape(scan_tensors(step, [one, one - 1], factors, shape[0])[1], y.sizes)


running_sum.shape(lambda x, *, axis: x)
running_sum.reference(widely(np.cumsum))
running_sum.transpose(lambda ct, x, *, axis: flip(running_sum(flip(ct, axis), axis), axis))


@sort_order.shape
def _(x: TensorType) -> TensorType:
    if not x.ndim:
        raise ShapeError("a scalar has no axis to sort")
    return x.with_dtype(INT64)


sort_order.reference(lambda x: np.argsort(x.astype(FLOAT64) if is_float(x.dtype) else x, stable=True))
