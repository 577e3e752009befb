"""Reading and making the diagonals of matrices."""

from typing import Any

from primir.errors import ShapeError
from primir.ir import user_line
from primir.ops.core.elementwise import where
from primir.ops.core.reduction import sum
from primir.ops.core.sources import iota
from primir.ops.core.views import moveaxis, pad_axis, reshape, slice_axis
from primir.ops.library.creation import eye
from primir.ops.library.indexing import to_int
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor
from primir.shape import max_size, min_size


@public()
def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements at `i` on `axis1` and `i + offset` on `axis2`, as the last axis."""
    x, offset = moveaxis(x, (axis1, axis2), (-2, -1)), to_int(offset, "a diagonal's offset")
    *batch, rows, columns = x.sizes
    row, column = max(-offset, 0), max(offset, 0)
    count = max_size(min_size(rows - row, columns - column), 0)
    if not isinstance(columns, int):
        return x[..., iota(count) + row, iota(count) + column]
    return slice_axis(reshape(x, (*batch, rows * columns)), -1, row * columns + column, columns + 1, count)


@public()
def diag(x: Any, k: int = 0) -> Tensor:
    """The `k`th diagonal of a matrix, or the matrix that has a vector there and zeros elsewhere."""
    x, k = as_tensor(x), to_int(k, "a diagonal's offset")
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ShapeError(f"{user_line()}: diag takes a vector or a matrix, not {x.type}")
    row = pad_axis(x, 0, max(k, 0), max(-k, 0))
    return where(eye(row.sizes[0], k=k, dtype=bool), row, False)


@public("numpy")
def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return sum(diagonal(x, offset, axis1, axis2), -1, dtype)
