"""Element-wise functions that need no transcendental: signs, limits and integer division."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from primir.ir import is_float, is_integer
from primir.ops.core import elementwise
from primir.ops.core.elementwise import abs, bitcast, floor, maximum, minimum, truncate_divide, where
from primir.ops.library.logic import bits_of, isnan, signbit
from primir.ops.operator import declare
from primir.ops.promotion import cast, promote, without_wrapping
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor, filled

ops = declare(__file__)
floor_divide, remainder, sign, clip = ops.floor_divide, ops.remainder, ops.sign, ops.clip
copysign, nextafter = ops.copysign, ops.nextafter


def horner(coefficients: Iterable[Any], x: Tensor) -> Tensor:
    """The polynomial with these coefficients, highest power first, at `x`."""
    return reduce(lambda total, coefficient: total * x + coefficient, coefficients)


@public()
def fmod(x1: Any, x2: Any) -> Tensor:
    """The remainder of a division that rounds towards zero. It has the sign of `x1`."""
    return without_wrapping(_fmod, x1, x2)


def _fmod(x1: Any, x2: Any) -> Tensor:
    x1, x2 = promote([x1, x2], "numeric", "fmod")
    return elementwise.fmod(x1, x2) if is_float(x1.dtype) else x1 - truncate_divide(x1, x2) * x2


def _rounded_up(rest: Tensor, divisor: Tensor) -> Tensor:
    """Whether the truncating division that left `rest` gave more than the floor."""
    return (rest != 0) & ((rest < 0) != (divisor < 0))


@floor_divide.decomposition
def _(x1: Tensor, x2: Tensor) -> Tensor:
    rest = fmod(x1, x2)
    excess = cast(_rounded_up(rest, x2), x1.dtype)
    if not is_float(x1.dtype):
        return truncate_divide(x1, x2) - excess
    # floor(x1 / x2) would be one too many where the division rounds up to an integer.
    nearly = (x1 - rest) / x2 - excess
    quotient = floor(nearly) + cast(nearly - floor(nearly) > 0.5, x1.dtype)
    return copysign(where(x2 == 0, floor(x1 / x2), quotient), x1 / x2)


@remainder.decomposition
def _(x1: Tensor, x2: Tensor) -> Tensor:
    rest = fmod(x1, x2)
    rest = where(_rounded_up(rest, x2), rest + x2, rest)
    # Adding 0 clears the sign of a zero and, unlike copysign, keeps its slope.
    return where(x2 < 0, -(0 - rest), rest + 0) if is_float(x1.dtype) else rest


elementwise.takes_any_integer(floor_divide)
elementwise.takes_any_integer(remainder)
remainder.jvp(lambda dx, dy, x, y, z: dx - dy * floor_divide(x, y))
sign.decomposition(lambda x: where(x > 0, 1, abs(x) if x.dtype.kind == "u" else where(x < 0, -1, abs(x))))
copysign.decomposition(lambda x1, x2: where(signbit(x2), -abs(x1), abs(x1)))


@nextafter.decomposition
def _(x1: Tensor, x2: Tensor) -> Tensor:
    bits = bits_of(x1)
    neighbour = bitcast(where((x1 < x2) == (x1 > 0), bits + 1, bits - 1), x1.dtype)
    smallest = copysign(float(ml_dtypes.finfo(x1.dtype).smallest_subnormal), x2)
    return where(isnan(x1) | isnan(x2), math.nan, where(x1 == x2, x2, where(x1 == 0, smallest, neighbour)))


nextafter.jvp(lambda dx, dy, x, y, z: dx)


@clip.builder
def _(x: Any, min: Any = None, max: Any = None) -> Tensor:
    x = as_tensor(x)
    if is_integer(x.dtype):
        # A bound that the dtype cannot hold limits nothing.
        limits = np.iinfo(x.dtype)
        min = limits.min if type(min) is int and min < limits.min else min
        max = limits.max if type(max) is int and max > limits.max else max
    return without_wrapping(clip.build, x, min, max)


@clip.decomposition
def _(x: Tensor, min: Tensor | None, max: Tensor | None) -> Tensor:
    # Selects, since maximum and minimum would halve the slope at a bound.
    if min is not None:
        x = where((x < min) | isnan(min), min, x)
    if max is not None:
        x = where((x > max) | isnan(max), max, x)
    return x


@public()
def square(x: Any) -> Tensor:
    """`x * x`."""
    return as_tensor(x) ** 2


@public()
def reciprocal(x: Any) -> Tensor:
    """`1 / x`."""
    return 1 / as_tensor(x)


@public(name="conj")
@public(name="real")
@public()
def positive(x: Any) -> Tensor:
    """`x` itself."""
    return as_tensor(x)


@public()
def imag(x: Any) -> Tensor:
    """Zeros, since every dtype is real."""
    return filled(as_tensor(x).type, 0)


@public()
def fmax(x1: Any, x2: Any) -> Tensor:
    """The larger of two, ignoring a NaN."""
    return where(isnan(x2), x1, where(isnan(x1), x2, maximum(x1, x2)))


@public()
def fmin(x1: Any, x2: Any) -> Tensor:
    """The smaller of two, ignoring a NaN."""
    return where(isnan(x2), x1, where(isnan(x1), x2, minimum(x1, x2)))


@public()
def heaviside(x1: Any, x2: Any) -> Tensor:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
    x1, x2 = promote([x1, x2], "float")
    return where(x1 == 0, x2, where(x1 < 0, 0, sign(x1)))


@public()
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    """Replaces NaN by `nan`, and infinities by the given numbers or else the dtype's extremes."""
    x = as_tensor(x)
    if not is_float(x.dtype):
        return x
    largest = float(ml_dtypes.finfo(x.dtype).max)
    result = where(x == math.inf, cast(largest if posinf is None else posinf, x.dtype), x)
    result = where(x == -math.inf, cast(-largest if neginf is None else neginf, x.dtype), result)
    return where(isnan(x), cast(nan, x.dtype), result)
