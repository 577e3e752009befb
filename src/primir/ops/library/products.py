"""Outer products and contractions, in terms of `matmul` and `sum`."""

from typing import Any

from primir.errors import ArgumentError, ShapeError
from primir.ir import user_line
from primir.ir.types import FLOAT32, HALF_DTYPES
from primir.ops.core.matmul import matmul
from primir.ops.core.reduction import sum
from primir.ops.core.sources import require_size
from primir.ops.core.views import expand_dims, moveaxis, numel, reshape
from primir.ops.library.creation import asarray, one_or_many
from primir.ops.library.indexing import flattened
from primir.ops.promotion import cast, promote
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor
from primir.shape import Size, normalize_axes


def _require_equal(a: Size, b: Size) -> None:
    require_size(a, "==", b, f"{user_line()}: the axes that a product sums over must have equal sizes")


@public()
def outer(x1: Any, x2: Any) -> Tensor:
    """The matrix of each element of `x1` times each element of `x2`."""
    return expand_dims(flattened(x1), 1) * flattened(x2)


@public()
def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Tensor:
    """Sums products over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
    a, b = as_tensor(x1), as_tensor(x2)
    if len(axes := one_or_many(axes)) == 1 and axes[0] >= 0:
        axes = [range(-axes[0], 0), range(axes[0])]
    if len(axes) != 2:
        raise ArgumentError(f"{user_line()}: tensordot's axes is a count, or a pair of lists of axes")
    summed_a, summed_b = normalize_axes(axes[0], a.ndim), normalize_axes(axes[1], b.ndim)
    if len(summed_a) != len(summed_b):
        raise ShapeError(f"{user_line()}: tensordot needs as many axes of one operand as of the other")
    for i, j in zip(summed_a, summed_b):
        _require_equal(a.sizes[i], b.sizes[j])
    count = len(summed_a)
    a, b = moveaxis(a, summed_a, range(-count, 0)), moveaxis(b, summed_b, range(count))
    rows, depth, columns = a.sizes[: a.ndim - count], numel(b.sizes[:count]), b.sizes[count:]
    a, b = reshape(a, (numel(rows), depth)), reshape(b, (depth, numel(columns)))
    return reshape(matmul(a, b) if count else a * b, rows + columns)


@public()
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along `axis`. The other axes broadcast."""
    a, b = (moveaxis(x, axis, -1) for x in promote([x1, x2]))
    _require_equal(a.sizes[-1], b.sizes[-1])
    wide = FLOAT32 if a.dtype in HALF_DTYPES else a.dtype
    return cast(sum(cast(a, wide) * cast(b, wide), -1), a.dtype)


@public()
def dot(x1: Any, x2: Any) -> Tensor:
    """NumPy's `dot`: sums over the last axis of `x1` and the last but one, or only, axis of `x2`."""
    a, b = asarray(x1), asarray(x2)
    if not (a.ndim and b.ndim):
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@public()
def inner(x1: Any, x2: Any) -> Tensor:
    """Sums products over the last axis of each operand."""
    a, b = asarray(x1), asarray(x2)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@public()
def vdot(x1: Any, x2: Any) -> Tensor:
    """The dot product of the flattened operands."""
    return vecdot(flattened(x1), flattened(x2))


@public()
def kron(x1: Any, x2: Any) -> Tensor:
    """The Kronecker product: a copy of `x2` for each element of `x1`, scaled by it."""
    a, b = as_tensor(x1), as_tensor(x2)
    rank = max(a.ndim, b.ndim)
    a, b = (expand_dims(x, range(rank - x.ndim)) for x in (a, b))
    blocks = expand_dims(a, range(1, 2 * rank, 2)) * expand_dims(b, range(0, 2 * rank, 2))
    return reshape(blocks, [m * n for m, n in zip(a.sizes, b.sizes)])
