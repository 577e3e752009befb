"""Norms of vectors, and those of matrices that need no singular values."""

import math
from typing import Any

from primir.errors import ArgumentError, UnsupportedError
from primir.ir import user_line
from primir.ops.core.elementwise import abs, pow, where
from primir.ops.core.reduction import Axes, max, min, reduced_shape, sum
from primir.ops.core.views import reshape
from primir.ops.library.linalg.matrices import floating, matrices
from primir.ops.operator import declare
from primir.ops.promotion import cast
from primir.ops.registry import public
from primir.ops.tensor import Tensor
from primir.shape import normalize_axes

vector_norm = declare(__file__, "linalg").vector_norm


@vector_norm.builder
def _(x: Any, *, axis: Any = None, keepdims: bool = False, ord: float | None = 2) -> Tensor:
    return vector_norm.build(floating(x), axis, keepdims, 2 if ord is None else ord)


@vector_norm.decomposition
def _(x: Tensor, *, axis: Axes, keepdims: bool, ord: float) -> Tensor:
    if math.isinf(ord):
        return (max if ord > 0 else min)(abs(x), axis, keepdims)
    if ord in (0, 1):
        return sum(abs(x) if ord else cast(x != 0, x.dtype), axis, keepdims=keepdims)
    return _power(sum(x * x if ord == 2 else _power(abs(x), ord), axis, keepdims=keepdims), 1 / ord)


def _power(x: Tensor, exponent: float) -> Tensor:
    """`x ** exponent`, with a slope of 0 at 0."""
    return where(x == 0, 0 if exponent > 0 else math.inf, pow(where(x == 0, 1, x), exponent))


@public("linalg")
def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """The norm of the matrices in the last two axes. `ord` is 'fro', 1, -1, inf or -inf."""
    return norm(matrices(x, "matrix_norm"), ord, (-2, -1), keepdims)


@public("linalg")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """NumPy's `norm`: of vectors along one axis, or of matrices along two."""
    x = floating(x)
    axes = normalize_axes(axis, x.ndim)
    if (ord is None and axis is None) or (len(axes) == 2 and ord in (None, "fro", "f")):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        raise UnsupportedError(f"{user_line()}: the matrix norm of order {ord!r} needs singular values")
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise ArgumentError(f"{user_line()}: there is no norm of order {ord!r} over {len(axes)} axes")
    summed, compared = axes[::-1] if math.isinf(ord) else axes
    extreme = (max if ord > 0 else min)(sum(abs(x), summed, keepdims=True), compared, keepdims=True)
    return reshape(extreme, reduced_shape(x.sizes, axes, keepdims))
