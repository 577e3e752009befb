"""Products, powers and diagonals of matrices."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from primir.errors import ArgumentError, ShapeError
from primir.ir import user_line
from primir.ops.core.matmul import matmul
from primir.ops.core.reduction import sum
from primir.ops.core.sources import require_size
from primir.ops.core.views import matrix_transpose, moveaxis, stack
from primir.ops.library import diagonals
from primir.ops.library.einsum import einsum
from primir.ops.library.indexing import to_int
from primir.ops.library.linalg.looped import identity
from primir.ops.library.linalg.matrices import inv, square
from primir.ops.library.products import tensordot, vecdot
from primir.ops.registry import exports, public
from primir.ops.tensor import Tensor, as_tensor

exports["linalg"].update(matmul=matmul, matrix_transpose=matrix_transpose, tensordot=tensordot, vecdot=vecdot)


@public("linalg")
def diagonal(x: Any, *, offset: int = 0) -> Tensor:
    """A diagonal of the matrices in the last two axes."""
    return diagonals.diagonal(x, offset, -2, -1)


@public("linalg")
def trace(x: Any, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of a diagonal of the matrices in the last two axes."""
    return sum(diagonal(x, offset=offset), -1, dtype)


@public()
@public("linalg")
def cross(x1: Any, x2: Any, *, axis: int | None = -1) -> Tensor:
    """The cross product of the vectors of three elements along `axis`, or the last one."""
    axis = -1 if axis is None else axis
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    for x in (a, b):
        require_size(x.sizes[-1], "==", 3, "cross needs vectors of three elements")
    return stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)


@public("linalg")
def outer(x1: Any, x2: Any) -> Tensor:
    """The product of each element of one vector with each of another."""
    a, b = as_tensor(x1), as_tensor(x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise ShapeError(f"{user_line()}: linalg.outer needs two vectors, not {a.type} and {b.type}")
    return a[:, None] * b


@public("linalg")
def matrix_power(x: Any, n: int) -> Tensor:
    """The product of `n` copies of each matrix, or of its inverse if `n` is negative."""
    x, n = square(x, "matrix_power"), to_int(n, "matrix_power's n")
    if n < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        return x if n else identity(x, x.sizes[-1])
    half = matrix_power(x, n // 2)
    return half @ half @ x if n % 2 else half @ half


@public("linalg")
def multi_dot(arrays: Sequence[Any]) -> Tensor:
    """The product of a chain of matrices, in a cheap order. The first and the last may be vectors."""
    if len(arrays) < 2:
        raise ArgumentError(f"{user_line()}: multi_dot needs at least two arrays")
    tensors = list(map(as_tensor, arrays))
    labels = [[i, i + 1] for i in range(len(tensors))]
    labels[0], labels[-1] = labels[0][-tensors[0].ndim :], labels[-1][: tensors[-1].ndim]
    for a, b in pairwise(tensors):
        if a.ndim and b.ndim:
            require_size(a.sizes[-1], "==", b.sizes[0], f"multi_dot cannot multiply {a.type} by {b.type}")
    return einsum(*(item for pair in zip(tensors, labels) for item in pair))
