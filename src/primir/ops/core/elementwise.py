"""Element-wise primitives: their NumPy references and their derivatives."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from primir.errors import ArgumentError, DivisionByZeroError
from primir.ir import is_float, is_integer
from primir.ir.types import BOOL, FLOAT32, FLOAT64, HALF_DTYPES, INT64
from primir.ops.contents import Undecided
from primir.ops.operator import Operator, declare
from primir.ops.promotion import cast, common_dtype, without_wrapping
from primir.ops.tensor import Tensor, as_tensor, filled, is_weak
from primir.rewrite.patterns import fill_value
from primir.shape import Relation, Size, is_nonnegative, max_size, min_size

ops = declare(__file__)
add, subtract, multiply, divide, negative = ops.add, ops.subtract, ops.multiply, ops.divide, ops.negative
abs, maximum, minimum, fma, pow, atan2 = ops.abs, ops.maximum, ops.minimum, ops.fma, ops.pow, ops.atan2
truncate_divide, fmod, sqrt, exp, expm1 = ops.truncate_divide, ops.fmod, ops.sqrt, ops.exp, ops.expm1
log, log1p, sin, cos, tanh, erf = ops.log, ops.log1p, ops.sin, ops.cos, ops.tanh, ops.erf
floor, ceil, trunc, round = ops.floor, ops.ceil, ops.trunc, ops.round
where, astype, bitcast, stop_gradient = ops.where, ops.astype, ops.bitcast, ops.stop_gradient

# Up to here a power by repeated multiplication stays within 4 ulp.
_MAX_UNROLLED_POWER = 6


def _in_float64(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    return lambda *xs: np.asarray(function(*(x.astype(FLOAT64) for x in xs)), FLOAT64).astype(xs[0].dtype)


for _name in (
    *("add", "subtract", "multiply", "divide", "negative", "abs", "maximum", "minimum", "fmod", "sqrt"),
    *("floor", "ceil", "trunc", "equal", "not_equal", "less", "less_equal", "bitwise_and", "bitwise_or"),
    *("bitwise_xor", "bitwise_invert", "bitwise_left_shift", "bitwise_right_shift", "where"),
):
    getattr(ops, _name).reference(getattr(np, _name))
for _name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "atan2"):
    getattr(ops, _name).reference(_in_float64(getattr(np, _name)))
erf.reference(_in_float64(np.frompyfunc(math.erf, 1, 1)))
fma.reference(_in_float64(lambda x1, x2, x3: x1 * x2 + x3))
round.reference(np.rint)
bitcast.reference(lambda x, *, dtype: np.array(x).view(dtype))
stop_gradient.reference(lambda x: x)


@truncate_divide.reference
def _(x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
    if not x2.all():
        raise DivisionByZeroError("integer division by zero")
    return (x1 - np.fmod(x1, x2)) // x2


@pow.reference
def _(x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
    if is_float(x1.dtype):
        return _in_float64(np.power)(x1, x2)
    if (x2 < 0).any():
        raise ArgumentError("an integer cannot be raised to a negative power")
    return np.power(x1, x2)


@astype.reference
def _(x: np.ndarray, *, dtype: np.dtype) -> np.ndarray:
    if not (is_float(x.dtype) and is_integer(dtype)):
        return (x.astype(FLOAT32) if x.dtype in HALF_DTYPES else x).astype(dtype)
    limits, wide = np.iinfo(dtype), x.astype(FLOAT64)
    high = wide >= float(limits.max)
    inside = np.where(high | np.isnan(wide), 0, np.maximum(wide, limits.min)).astype(dtype)
    return np.where(high, dtype.type(limits.max), inside)


def _each(function: Callable[..., Any], arity: int = 2) -> Callable[..., Any]:
    return lambda *arrays: np.frompyfunc(function, arity, 1)(*(array.astype(object) for array in arrays))


def _decided(relation: Relation) -> bool:
    if (verdict := relation.decide()) is None:
        raise Undecided
    return verdict


def _quotient(a: Size, b: Size) -> Size:
    if not (is_nonnegative(a) and is_nonnegative(b)) or b == 0:
        raise Undecided
    return a // b


@astype.contents
def _(x: np.ndarray, *, dtype: np.dtype) -> np.ndarray:
    if not is_float(dtype):
        raise Undecided
    return x


add.contents(_each(operator.add))
subtract.contents(_each(operator.sub))
multiply.contents(_each(operator.mul))
negative.contents(_each(operator.neg, 1))
maximum.contents(_each(max_size))
minimum.contents(_each(min_size))
truncate_divide.contents(_each(_quotient))
where.contents(np.where)
ops.equal.contents(_each(lambda a, b: _decided(Relation(a, "==", b))))
ops.not_equal.contents(_each(lambda a, b: _decided(Relation(a, "!=", b))))
ops.less.contents(_each(lambda a, b: _decided(Relation(a + 1, "<=", b))))
ops.less_equal.contents(_each(lambda a, b: _decided(Relation(a, "<=", b))))
astype.identity(lambda x, *, dtype: x.dtype == dtype)


@divide.builder
def _(x1: Any, x2: Any) -> Tensor:
    x1, x2 = (x if is_weak(x) else as_tensor(x) for x in (x1, x2))
    if is_float(common_dtype([x1, x2])) or (is_weak(x1) and is_weak(x2)):
        return divide.build(x1, x2)
    return divide.build(cast(x1, FLOAT64), cast(x2, FLOAT64))


@where.builder
def _(condition: Any, x1: Any, x2: Any) -> Tensor:
    result = where.build(cast(condition, BOOL), x1, x2)
    return Tensor(result.value, is_weak(condition) and is_weak(x1) and is_weak(x2))


@pow.builder
def _(x1: Any, x2: Any) -> Tensor:
    x1, x2 = (x if is_weak(x) else as_tensor(x) for x in (x1, x2))
    exponent = x2 if not isinstance(x2, Tensor) else fill_value(x2.value) if x2.ndim == 0 else None
    dtype = common_dtype([x1, x2])
    if dtype == BOOL or dtype in HALF_DTYPES or not isinstance(exponent, int | float):
        return without_wrapping(pow.build, x1, x2)
    if exponent in range(_MAX_UNROLLED_POWER + 1):
        result = _repeated_product(cast(x1, dtype), int(exponent))
    elif exponent in (-1, 0.5) and is_float(dtype):
        result = sqrt(cast(x1, dtype)) if exponent == 0.5 else 1 / cast(x1, dtype)
    else:
        return pow.build(x1, x2)
    return Tensor(result.value, is_weak(x1) and is_weak(x2))


def _repeated_product(x: Tensor, count: int) -> Tensor:
    if count < 2:
        return x if count else filled(x.type, 1)
    half = _repeated_product(x, count // 2)
    return half * half * x if count % 2 else half * half


def _keeps_integers(op: Operator) -> None:
    @op.builder
    def _(x: Any) -> Tensor:
        x = as_tensor(x)
        return op.build(x) if is_float(x.dtype) else x


def _compares_any_integer(op: Operator) -> None:
    @op.builder
    def _(x1: Any, x2: Any) -> Tensor:
        x1, x2 = (x if is_weak(x) else as_tensor(x) for x in (x1, x2))
        dtype = common_dtype([x1, x2])
        # A number that the dtype cannot hold still has an order among its values.
        if is_integer(dtype) and dtype.itemsize < 8 and any(_may_overflow(x, dtype) for x in (x1, x2)):
            x1, x2 = cast(x1, INT64), cast(x2, INT64)
        return op.build(x1, x2)


def takes_any_integer(op: Operator) -> None:
    """For an op whose result would not merely wrap along with an operand."""

    @op.builder
    def _(x1: Any, x2: Any) -> Tensor:
        return without_wrapping(op.build, x1, x2)


def _may_overflow(x: Any, dtype: np.dtype) -> bool:
    return not np.iinfo(dtype).min <= x <= np.iinfo(dtype).max if isinstance(x, int) else is_weak(x)


for _op in (floor, ceil, trunc, round):
    _keeps_integers(_op)
for _op in (ops.equal, ops.not_equal, ops.less, ops.less_equal):
    _compares_any_integer(_op)
for _op in (maximum, minimum, truncate_divide, ops.bitwise_left_shift, ops.bitwise_right_shift):
    takes_any_integer(_op)


add.jvp(lambda dx, dy, x, y, z: dx + dy)
add.transpose(lambda ct, x, y: (ct, ct))
subtract.jvp(lambda dx, dy, x, y, z: dx - dy)
subtract.transpose(lambda ct, x, y: (ct, -ct))
multiply.transpose(lambda ct, x, y: (ct * y, x * ct))
divide.jvp(lambda dx, dy, x, y, z: (dx - dy * z) / y)
divide.transpose(lambda ct, x, y: (ct / y, None))
negative.transpose(lambda ct, x: -ct)
fma.jvp(lambda dx, dy, dz, x, y, z, out: dx * y + dy * x + dz)
fmod.jvp(lambda dx, dy, x, y, z: dx - dy * round((x - z) / y))
where.transpose(lambda ct, condition, x, y: (None, where(condition, ct, 0), where(condition, 0, ct)))
astype.transpose(lambda ct, x, *, dtype: cast(ct, x.dtype))
sqrt.jvp(lambda dx, x, y: dx * (0.5 / y))
exp.jvp(lambda dx, x, y: dx * y)
expm1.jvp(lambda dx, x, y: dx * exp(x))
log.jvp(lambda dx, x, y: dx / x)
log1p.jvp(lambda dx, x, y: dx / (1 + x))
sin.jvp(lambda dx, x, y: dx * cos(x))
cos.jvp(lambda dx, x, y: dx * -sin(x))
tanh.jvp(lambda dx, x, y: dx * (1 - y * y))
abs.jvp(lambda dx, x, y: dx * (cast(x > 0, x.dtype) - cast(x < 0, x.dtype)))


@multiply.jvp
def _(dx: Tensor, dy: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return dx * y + dy * x


@erf.jvp
def erf_tangent(dx: Tensor, x: Tensor, y: Tensor) -> Tensor:
    # The slope is 0 long before 40, and higher derivatives would multiply that 0 by an infinite x.
    x = where(abs(x) > 40, 40, x)
    return dx * (exp(-(x * x)) * (2 / math.sqrt(math.pi)))


@atan2.jvp
def _(dy: Tensor, dx: Tensor, y: Tensor, x: Tensor, angle: Tensor) -> Tensor:
    # Scaling keeps the squares from overflowing. At the origin the slope is 0, as in PyTorch.
    scale = stop_gradient(maximum(abs(x), abs(y)))
    origin = scale == 0
    scale = where(origin, 1, scale)
    x, y = x / scale, y / scale
    radius = where(origin, 1, x * x + y * y) * scale
    return dy * (x / radius) - dx * (y / radius)


@pow.jvp
def _(dx: Tensor, dy: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    lowered = where((y == 0) & (x == 0), 1, y - 1)
    return dx * (y * pow(x, lowered)) + dy * (z * log(where(x == 0, 1, x)))


def _choose(first_loses: Tensor, tie: Tensor, dx: Tensor, dy: Tensor) -> Tensor:
    """The tangent of whichever operand wins. A tie shares evenly, as in PyTorch."""
    return where(tie, (dx + dy) * 0.5, where(first_loses, dy, dx))


maximum.jvp(lambda dx, dy, x, y, z: _choose(x < y, x == y, dx, dy))
minimum.jvp(lambda dx, dy, x, y, z: _choose(x > y, x == y, dx, dy))
