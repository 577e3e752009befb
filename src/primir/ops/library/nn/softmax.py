"""Softmax and its kin: element-wise ops and reductions over one set of rows, so each is one kernel."""

import math
from typing import Any

from primir.ops.core.elementwise import astype, exp, log1p, stop_gradient, where
from primir.ops.core.reduction import max, sum
from primir.ops.operator import Operator, declare
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor

ops = declare(__file__, "nn")
softmax, log_softmax, masked_softmax = ops.softmax, ops.log_softmax, ops.masked_softmax


def _peak(x: Tensor, axis: int) -> Tensor:
    # Unlike the public function, the bare op takes an empty axis.
    return max.build(stop_gradient(x), axis, keepdims=True)


def log_softmax_terms(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """A term per element and a term per row, whose difference is `log_softmax`."""
    shifted = x - _peak(x, axis)
    return shifted, ops.log_partition(shifted, axis)


@ops.log_partition.decomposition
def _(x: Tensor, *, axis: int) -> Tensor:
    # A peak's 1 stays out of the sum, where it would swallow the terms that a near certainty differs by.
    peaks = where(x == 0, cast(1, x.dtype), 0)
    others = sum(exp(x) - peaks, axis, keepdims=True)
    return log1p(others + (sum(peaks, axis, keepdims=True) - 1))


@ops.log_partition.jvp
def _(dx: Tensor, x: Tensor, y: Tensor, *, axis: int) -> Tensor:
    return sum(dx * exp(x), axis, keepdims=True) / sum(exp(x), axis, keepdims=True)


@softmax.decomposition
def _(x: Tensor, *, axis: int) -> Tensor:
    e = exp(x - _peak(x, axis))
    return e * (1 / sum(e, axis, keepdims=True))


@masked_softmax.decomposition
def _(x: Tensor, *, axis: int) -> Tensor:
    peak = _peak(x, axis)
    masked = peak == -math.inf
    e = exp(x - where(masked, 0, peak))
    return e * (1 / where(masked, 1, sum(e, axis, keepdims=True)))


# The Jacobian is symmetric, so one rule serves both modes.
@softmax.jvp
@softmax.vjp
@masked_softmax.jvp
@masked_softmax.vjp
def _(dx: Tensor, x: Tensor, y: Tensor, *, axis: int) -> Tensor:
    return y * (dx - sum(dx * y, axis, keepdims=True))


@log_softmax.decomposition
def _(x: Tensor, *, axis: int) -> Tensor:
    shifted, log_total = log_softmax_terms(x, axis)
    return shifted - log_total


log_softmax.jvp(lambda dx, x, y, *, axis: dx - sum(dx * exp(y), axis, keepdims=True))
log_softmax.vjp(lambda ct, x, y, *, axis: ct - exp(y) * sum(ct, axis, keepdims=True))


def _takes_dtype(op: Operator) -> None:
    @op.builder
    def _(input: Any, axis: int = -1, *, dtype: Any = None) -> Tensor:
        return op.build(input if dtype is None else astype(input, dtype), axis)


_takes_dtype(softmax)
_takes_dtype(log_softmax)
