"""Transcendental functions that are built from the primitive ones, each with one call where it can be.

Branches are selects between formulas that are smooth across the switch, so a decomposition has the
right derivatives too.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from primir.ir.types import INT32
from primir.ops.core.elementwise import (
    abs,
    atan2,
    bitcast,
    cos,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    minimum,
    sin,
    sqrt,
    where,
)
from primir.ops.library.arithmetic import clip, sign
from primir.ops.library.logic import bits_of, isinf
from primir.ops.operator import declare
from primir.ops.promotion import cast, promote
from primir.ops.registry import public
from primir.ops.tensor import Tensor

ops = declare(__file__)
log2, log10, tan, asin, acos, atan = ops.log2, ops.log10, ops.tan, ops.asin, ops.acos, ops.atan
sinh, cosh, asinh, acosh, atanh = ops.sinh, ops.cosh, ops.asinh, ops.acosh, ops.atanh
hypot, logaddexp = ops.hypot, ops.logaddexp

# log10(2) in two parts. The first is short, so its product with any exponent is exact.
_LOG10_2 = (1233 / 4096, 4.605038981195214e-06)

# exp(x) overflows before exp(x) / 2 does, so large arguments give up this much, which is exact.
_SHIFT = 32


def _odd(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Extends a function from `x >= 0`. Unlike `abs`, the selects keep the slope at zero, and its sign."""

    def extended(x: Tensor) -> Tensor:
        y = function(where(x < 0, -x, x))
        return where(x < 0, -y, y)

    return extended


def _split_exponent(x: Tensor) -> tuple[Tensor, Tensor]:
    """`m` and `e` with `x == m * 2**e`. Except at the ends of the range, `m` is within √2 of 1."""
    info, bits = np.finfo(x.dtype), bits_of(abs(x))
    bias, root_half = info.maxexp - 1, np.array(math.sqrt(0.5), x.dtype).view(bits.dtype).item()
    exponent = maximum(minimum((bits - root_half) >> info.nmant, bias - 1), 1 - bias)
    return x * bitcast((bias - exponent) << info.nmant, x.dtype), cast(cast(exponent, INT32), x.dtype)


@log2.decomposition
def _(x: Tensor) -> Tensor:
    # Splitting makes powers of the base come out as whole numbers.
    mantissa, exponent = _split_exponent(x)
    return exponent + log(mantissa) * math.log2(math.e)


@log10.decomposition
def _(x: Tensor) -> Tensor:
    mantissa, exponent = _split_exponent(x)
    return exponent * _LOG10_2[0] + (exponent * _LOG10_2[1] + log(mantissa) * math.log10(math.e))


def _one_minus_square(x: Tensor) -> Tensor:
    return (1 - x) * (1 + x)


tan.decomposition(lambda x: sin(x) / cos(x))
asin.decomposition(lambda x: atan2(x, sqrt(_one_minus_square(x))))
acos.decomposition(lambda x: atan2(sqrt(_one_minus_square(x)), x))
atan.decomposition(lambda x: atan2(x, 1))
atanh.decomposition(_odd(lambda x: 0.5 * log1p((x + x) / (1 - x))))


@sinh.decomposition
@_odd
def _(x: Tensor) -> Tensor:
    large = x > 2 * _SHIFT
    t = expm1(where(large, x - _SHIFT, x))
    return where(large, (t + 1) * (math.exp(_SHIFT) / 2), 0.5 * (t + t / (t + 1)))


@cosh.decomposition
def _(x: Tensor) -> Tensor:
    x = where(x < 0, -x, x)
    large = x > 2 * _SHIFT
    e = exp(where(large, x - _SHIFT, x))
    return where(large, e * (math.exp(_SHIFT) / 2), 0.5 * e + 0.5 / e)


def _log_of_about_double(x: Tensor, excess: Callable[[Tensor], Tensor]) -> Tensor:
    """`log1p(excess(x))`, which tends to `log(2 * x)`. That takes over before a square can overflow."""
    large = x > 1 / float(np.finfo(x.dtype).eps)
    y = log1p(where(large, x, excess(where(large, 2, x))))
    return where(large, y + math.log(2), y)


@asinh.decomposition
@_odd
def _(x: Tensor) -> Tensor:
    return _log_of_about_double(x, lambda x: x * (1 + x / (1 + sqrt(1 + x * x))))


@acosh.decomposition
def _(x: Tensor) -> Tensor:
    return where(x < 1, math.nan, _log_of_about_double(x, lambda x: x - 1 + sqrt((x - 1) * (x + 1))))


@hypot.decomposition
def _(x1: Tensor, x2: Tensor) -> Tensor:
    # A power of two brings the squares into range without rounding.
    limit = 2.0 ** (np.finfo(x1.dtype).maxexp * 3 // 8)
    larger = maximum(abs(x1), abs(x2))

    def scale(factor: float) -> Tensor:
        return where(larger > limit, 1 / factor, where(larger < 1 / limit, factor, cast(1, x1.dtype)))

    a, b = x1 * scale(limit**2), x2 * scale(limit**2)
    length = sqrt(where(larger == 0, 1, a * a + b * b)) * scale(limit**-2)
    return where(isinf(x1) | isinf(x2), math.inf, where(larger == 0, 0, length))


@logaddexp.decomposition
def _(x1: Tensor, x2: Tensor) -> Tensor:
    high, low = where(x1 < x2, x2, x1), where(x1 < x2, x1, x2)
    return high + log1p(exp(where(isinf(high) & (high == low), 0, low - high)))


def _tamed(x: Tensor) -> Tensor:
    """For slopes that have long been 0: higher derivatives would multiply that 0 by an infinite `x`."""
    limit = float(np.finfo(x.dtype).max) / 64
    return clip(x, -limit, limit)


log2.jvp(lambda dx, x, y: dx * (math.log2(math.e) / x))
log10.jvp(lambda dx, x, y: dx * (math.log10(math.e) / x))
tan.jvp(lambda dx, x, y: dx * (1 + y * y))
asin.jvp(lambda dx, x, y: dx / sqrt(_one_minus_square(x)))
acos.jvp(lambda dx, x, y: dx / -sqrt(_one_minus_square(x)))
atan.jvp(lambda dx, x, y: dx / (1 + _tamed(x) ** 2))
sinh.jvp(lambda dx, x, y: dx * cosh(x))
cosh.jvp(lambda dx, x, y: dx * sinh(x))
asinh.jvp(lambda dx, x, y: dx / hypot(x, 1))
acosh.jvp(lambda dx, x, y: dx / (sqrt(_tamed(x) - 1) * sqrt(_tamed(x) + 1)))
atanh.jvp(lambda dx, x, y: dx / _one_minus_square(x))


@hypot.jvp
def _(dx: Tensor, dy: Tensor, x: Tensor, y: Tensor, length: Tensor) -> Tensor:
    def slope(side: Tensor) -> Tensor:
        # At the origin it is 0, like that of `abs`.
        edge = isinf(side) | (length == 0)
        return where(edge, sign(side), side) / where(edge, 1, length)

    return dx * slope(x) + dy * slope(y)


@public()
def exp2(x: Any) -> Tensor:
    """`2 ** x`."""
    return 2 ** promote([x], "float")[0]


@public()
def deg2rad(x: Any) -> Tensor:
    """Converts degrees to radians."""
    return promote([x], "float")[0] * (math.pi / 180)


@public()
def rad2deg(x: Any) -> Tensor:
    """Converts radians to degrees."""
    return promote([x], "float")[0] * (180 / math.pi)
