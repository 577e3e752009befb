"""Reductions that are built from the primitive ones."""

import math
from typing import Any

from primir.errors import ShapeError
from primir.ir import is_float, to_dtype, user_line
from primir.ir.types import BOOL, FLOAT32, FLOAT64, HALF_DTYPES, INT32, INT64
from primir.ops.core.elementwise import exp, log, maximum, sqrt, stop_gradient, where
from primir.ops.core.reduction import Axes, max, min, reduced_shape, sum
from primir.ops.core.sources import require_size
from primir.ops.core.views import broadcast_to, moveaxis, numel, reshape, slice_axis
from primir.ops.library.logic import isclose, isfinite, isnan, logical_not
from primir.ops.library.sorting import sort
from primir.ops.operator import Operator, declare
from primir.ops.promotion import cast, inexact, promote
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor
from primir.shape import Size, is_nonnegative, max_size, normalize_axes

ops = declare(__file__)
mean, var, std, logsumexp = ops.mean, ops.var, ops.std, ops.logsumexp


def _count(x: Tensor, axis: Axes) -> Size:
    return numel([x.sizes[i] for i in axis])


def _averaged(op: Operator, x: Any, dtype: Any, *attrs: Any) -> Tensor:
    if dtype is None:
        return op.build(inexact(x), *attrs)
    dtype = to_dtype(dtype)
    return cast(op.build(inexact(cast(x, dtype)), *attrs), dtype)


@mean.builder
def _(x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    return _averaged(mean, x, dtype, axis, keepdims)


@var.builder
def _(
    x: Any, axis: Any = None, dtype: Any = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    return _averaged(var, x, dtype, axis, correction, keepdims)


@std.builder
def _(
    x: Any, axis: Any = None, dtype: Any = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    return _averaged(std, x, dtype, axis, correction, keepdims)


@mean.decomposition
def _(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    return sum(x, axis, keepdims=keepdims) / _count(x, axis)


@var.decomposition
def _(x: Tensor, *, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    centred = x - mean(x, axis, keepdims=True)
    freedom = cast(_count(x, axis), x.dtype)
    if correction:
        freedom = maximum(freedom - correction, 0)
    return sum(centred * centred, axis, keepdims=keepdims) / freedom


@std.decomposition
def _(x: Tensor, *, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    variance = var(x, axis, correction=correction, keepdims=keepdims)
    return where(variance == 0, 0, sqrt(where(variance == 0, 1, variance)))


@logsumexp.decomposition
def _(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    peak = max.build(stop_gradient(x), axis, keepdims=True)
    # A peak that is not finite is the result, and subtracting it would make NaN.
    total = sum(exp(x - where(isfinite(peak), peak, 0)), axis, keepdims=True)
    return reshape(peak + log(where(isfinite(peak), total, 1)), reduced_shape(x.sizes, axis, keepdims))


@public()
def count_nonzero(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """How many elements over `axis` are not zero."""
    return cast(_nonzeros(x, axis, keepdims), INT64)


def _nonzeros(x: Any, axis: Any, keepdims: bool) -> Tensor:
    """In 32 bits if they are known to suffice, which fills a vector with twice as many."""
    x = cast(x, BOOL)
    return sum(x, axis, INT32 if is_nonnegative(2**31 - 1 - x.type.numel) else INT64, keepdims)


@public()
def any(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element over `axis` is not zero. Over nothing, False."""
    return _nonzeros(x, axis, keepdims) != 0


@public()
def all(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element over `axis` is zero. Over nothing, True."""
    return _nonzeros(logical_not(x), axis, keepdims) == 0


@public()
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `isclose` holds everywhere."""
    return all(isclose(a, b, rtol, atol, equal_nan))


@public()
def ptp(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The largest element over `axis` minus the smallest."""
    return max(x, axis, keepdims) - min(x, axis, keepdims)


@public()
def average(x: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Tensor:
    """The weighted mean. `weights` has the shape of `x`, or of its axes `axis`."""
    if weights is None:
        return mean(x, axis, keepdims=keepdims)
    x, weights = promote([inexact(x), weights])
    if weights.ndim != x.ndim:
        axes = normalize_axes(axis, x.ndim)
        if weights.ndim != len(axes):
            raise ShapeError(f"{user_line()}: average needs weights shaped like {x.sizes} or like its axes")
        weights = reshape(weights, (*weights.sizes, *[1] * (x.ndim - len(axes))))
        weights = moveaxis(weights, range(len(axes)), axes)
    total = sum(broadcast_to(weights, x.sizes), axis, keepdims=keepdims)
    return sum(x * weights, axis, keepdims=keepdims) / total


@public()
def nansum(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The sum over `axis` of the elements that are not NaN."""
    x = as_tensor(x)
    return sum(where(isnan(x), 0, x) if is_float(x.dtype) else x, axis, dtype, keepdims)


@public()
def nanmean(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The mean over `axis` of the elements that are not NaN."""
    x = inexact(x)
    wide = cast(x, FLOAT32) if x.dtype in HALF_DTYPES else x
    count = count_nonzero(~isnan(x), axis, keepdims=keepdims)
    return cast(nansum(wide, axis, keepdims=keepdims) / cast(count, wide.dtype), x.dtype)


@public()
def median(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The middle element over `axis`, or the mean of the middle two. NaN if any element is."""
    x = inexact(x)
    axes = normalize_axes(axis, x.ndim)
    count, rows = _count(x, axes), reduced_shape(x.sizes, axes, False)
    require_size(1, "<=", count, f"{user_line()}: an empty axis has no median")
    ordered = sort(reshape(moveaxis(x, axes, range(-len(axes), 0)), (*rows, count)))
    middle = mean(slice_axis(ordered, -1, (count - 1) // 2, 1, 2 - count % 2), -1)
    return reshape(where(isnan(ordered[..., -1]), math.nan, middle), reduced_shape(x.sizes, axes, keepdims))


@public()
def cov(m: Any, *, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Tensor:
    """The covariances, in float64, of variables that are the rows of `m`, or without `rowvar` its columns."""
    x = cast(m, FLOAT64)
    if x.ndim not in (1, 2):
        raise ShapeError(f"{user_line()}: cov takes a vector or a matrix, not {x.type}")
    x = x if rowvar else x.T
    centred = x - mean(x, -1, keepdims=True)
    result = centred @ centred.T / max_size(x.sizes[-1] - (int(not bias) if ddof is None else ddof), 0)
    return reshape(result, ()) if result.sizes == (1, 1) else result


@public()
def array_equal(a: Any, b: Any, equal_nan: bool = False) -> Tensor:
    """Whether two tensors have the same shape and the same elements."""
    a, b = as_tensor(a), as_tensor(b)
    if a.shape != b.shape:
        return cast(False, BOOL)
    return all((a == b) | isnan(a) & isnan(b) if equal_nan else a == b)
