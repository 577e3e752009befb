"""Comparisons and tests of single elements."""

import math
from typing import Any

import numpy as np

from primir.ir import is_float
from primir.ir.types import BOOL
from primir.ops.core import elementwise
from primir.ops.core.elementwise import abs, bitcast
from primir.ops.promotion import cast, inexact
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor, filled


def bits_of(x: Tensor) -> Tensor:
    """A float's bits, as a signed integer of the same width."""
    return bitcast(x, np.dtype(f"i{x.dtype.itemsize}"))


@public()
def greater(x1: Any, x2: Any) -> Tensor:
    """`x1 > x2`."""
    return elementwise.ops.less(x2, x1)


@public()
def greater_equal(x1: Any, x2: Any) -> Tensor:
    """`x1 >= x2`."""
    return elementwise.ops.less_equal(x2, x1)


@public()
def logical_and(x1: Any, x2: Any) -> Tensor:
    """Whether both are non-zero."""
    return cast(x1, BOOL) & cast(x2, BOOL)


@public()
def logical_or(x1: Any, x2: Any) -> Tensor:
    """Whether either is non-zero."""
    return cast(x1, BOOL) | cast(x2, BOOL)


@public()
def logical_xor(x1: Any, x2: Any) -> Tensor:
    """Whether exactly one is non-zero."""
    return cast(x1, BOOL) ^ cast(x2, BOOL)


@public()
def logical_not(x: Any) -> Tensor:
    """Whether `x` is zero."""
    return ~cast(x, BOOL)


@public()
def isnan(x: Any) -> Tensor:
    """Whether `x` is NaN."""
    x = as_tensor(x)
    return x != x


@public()
def isinf(x: Any) -> Tensor:
    """Whether `x` is infinite."""
    x = as_tensor(x)
    return abs(x) == math.inf if is_float(x.dtype) else filled(x.type.with_dtype(BOOL), False)


@public()
def isfinite(x: Any) -> Tensor:
    """Whether `x` is neither infinite nor NaN."""
    x = as_tensor(x)
    return abs(x) < math.inf if is_float(x.dtype) else filled(x.type.with_dtype(BOOL), True)


@public()
def isposinf(x: Any) -> Tensor:
    """Whether `x` is positive infinity."""
    return as_tensor(x) == math.inf


@public()
def isneginf(x: Any) -> Tensor:
    """Whether `x` is negative infinity."""
    return as_tensor(x) == -math.inf


@public()
def signbit(x: Any) -> Tensor:
    """Whether the sign bit is set, as it is in `-0.0`."""
    x = as_tensor(x)
    return (bits_of(x) if is_float(x.dtype) else x) < 0


@public()
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    b = inexact(b)
    close = (abs(b - a) <= atol + rtol * abs(b)) & isfinite(b) | (b == a)
    return close | isnan(a) & isnan(b) if equal_nan else close
