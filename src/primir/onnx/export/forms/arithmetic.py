"""Arithmetic, comparisons, selects and casts."""

import math
from typing import Any

import numpy as np

from primir.frontend.importing.library import internal, pr
from primir.ir import is_float, is_integer
from primir.ir.types import BOOL, FLOAT32, HALF_DTYPES
from primir.onnx.export.nodes import compact, node, number, pointwise
from primir.onnx.export.registry import by_decomposition, form
from primir.onnx.export.target import element_type
from primir.ops import Tensor
from primir.ops.core.control import while_tensors
from primir.ops.promotion import cast


def same_as(op_type: str, dtype: Any = None, **keywords: Any) -> Any:
    """The form of an element-wise op that is just one node."""
    return lambda *operands: pointwise(op_type, *operands, dtype=dtype, **keywords)


@form("where(less(0, x), x, multiply(x, slope))")
def _(x: Tensor, slope: Tensor) -> Tensor:
    return node("PRelu", x, compact(slope))


form("not_equal(x, x)")(lambda x: pointwise("IsNaN", x, dtype=BOOL) if is_float(x.dtype) else None)
form("pow")(lambda x, y: _integer_power(x, y) if is_integer(x.dtype) else None)

form("add", "maximum")(lambda x, y: x | y if x.dtype == BOOL else None)
form("multiply", "minimum")(lambda x, y: x & y if x.dtype == BOOL else None)

for _name, _op_type in {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "truncate_divide": "Div",
    "negative": "Neg",
    "abs": "Abs",
    "maximum": "Max",
    "minimum": "Min",
    "pow": "Pow",
    "floor": "Floor",
    "ceil": "Ceil",
    "round": "Round",
    "where": "Where",
}.items():
    form(_name)(same_as(_op_type))
form("fmod")(same_as("Mod", fmod=1))
form("equal")(same_as("Equal", BOOL))
form("less")(same_as("Less", BOOL))
form("less_equal")(same_as("LessOrEqual", BOOL))

form("add")(same_as("Sum"))
form("add")(lambda x, y: None if x.dtype == BOOL else x - -y)
form("subtract")(lambda x, y: x + -y)
form("multiply(x, x)")(lambda x: pointwise("Pow", x, pr.full_like(x, 2)) if is_float(x.dtype) else None)
form("multiply")(lambda x, y: x / (1 / y) if is_float(x.dtype) and _has_inverse(y) else None)
form("divide(1, x)")(lambda x: pointwise("Reciprocal", x))
form("divide")(lambda x, y: x * (1 / y))
form("divide(1, x)")(lambda x: pointwise("Pow", x, pr.full_like(x, -1)))
form("negative")(lambda x: x * -1 if is_float(x.dtype) else 0 - x)
form("negative")(lambda x: -0.0 - x if is_float(x.dtype) else None)
form("abs")(lambda x: x if x.dtype.kind in "bu" else pr.maximum(x, -x))
form("abs")(lambda x: pr.where(x < 0, -x, x + 0))
form("fma", wide=True)(lambda x, y, z: x * y + z)
form("ceil")(lambda x: -pr.floor(-x))
form("floor")(lambda x: -pr.ceil(-x))
form("trunc")(lambda x: pr.where(x < 0, pr.ceil(x), pr.floor(x)))
form("less")(lambda x, y: pointwise("Greater", y, x, dtype=BOOL))
form("less_equal")(lambda x, y: pointwise("GreaterOrEqual", y, x, dtype=BOOL))
form("less_equal")(lambda x, y: (x < y) | (x == y) if is_float(x.dtype) else ~(y < x))
form("not_equal")(lambda x, y: ~(x == y))
form("equal")(lambda x, y: (x <= y) & (y <= x))
form("where")(lambda condition, x, y: condition & x | ~condition & y if x.dtype == BOOL else None)


def _has_inverse(x: Tensor) -> bool:
    return 1e-4 < abs(number(x) or 0) < 1e4


def _integer_power(x: Tensor, exponent: Tensor) -> Tensor:
    """By squaring, since runtimes take `Pow` of integers through floats."""

    def step(result: Tensor, square: Tensor, rest: Tensor) -> list[Tensor]:
        half = internal.truncate_divide(rest, 2)
        return [pr.where(rest == half + half, result, result * square), square * square, half]

    return while_tensors(lambda _, __, rest: pr.any(rest > 0), step, [pr.ones_like(x), x, exponent])[0]


@form("clip")
def _clipped(x: Tensor, low: Tensor | None, high: Tensor | None) -> list[Tensor] | None:
    """`Clip` ignores a bound of NaN, and takes one that is left out as the largest finite number."""
    bounds = []
    for bound, missing in ((low, -math.inf), (high, math.inf)):
        if bound is not None and (number(bound) is None or math.isnan(number(bound))):
            return None
        value = number(bound) if bound is not None else missing if is_float(x.dtype) else None
        bounds.append(None if value is None else cast(value, x.dtype))
    return [node("Clip", x, *bounds)]


form("maximum(x, 0)", "maximum(0, x)")(lambda x: pointwise("Relu", x))
form("maximum")(lambda x, y: _clipped(x, y, None) or _clipped(y, x, None))
form("minimum")(lambda x, y: _clipped(x, None, y) or _clipped(y, None, x))
form("maximum")(lambda x, y: pr.where((x < y) | (y != y) if is_float(x.dtype) else x < y, y, x))
form("minimum")(lambda x, y: pr.where((y < x) | (y != y) if is_float(x.dtype) else y < x, y, x))
form("maximum")(lambda x, y: -pr.minimum(-x, -y) if is_float(x.dtype) else None)
form("minimum")(lambda x, y: -pr.maximum(-x, -y) if is_float(x.dtype) else None)


@form("maximum", approximation="max(x, y) as y + relu(x - y)")
def _(x: Tensor, y: Tensor) -> Tensor | None:
    return y + pointwise("Relu", x - y) if is_float(x.dtype) else None


@form("where", approximation="where as a weighted sum, which an infinity in either branch makes NaN")
def _(condition: Tensor, x: Tensor, y: Tensor) -> Tensor | None:
    weight = cast(condition, x.dtype)
    return None if x.dtype == BOOL else x * weight + y * (1 - weight)


@form("clip")
def _(x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    x = x if low is None else pr.maximum(x, low)
    return x if high is None else pr.minimum(x, high)


@form("clip")
def _(x: Tensor, *bounds: Tensor | None) -> Tensor | None:
    if any(bound is not None and compact(bound).ndim for bound in bounds):
        return None
    return node("Clip", x, *(None if bound is None else compact(bound) for bound in bounds))


form("sign")(lambda x: pr.where(x != x, x, pointwise("Sign", x)) if is_float(x.dtype) else None)
form("sign")(same_as("Sign"))
form("remainder")(lambda x, y: pointwise("Mod", x, y) if is_integer(x.dtype) else None)
form("copysign")(lambda x, y: pr.abs(x) * pr.where((y < 0) | (1 / y < 0), -1, cast(1, x.dtype)))
by_decomposition("copysign")


def plain_cast(x: Tensor, *, dtype: np.dtype) -> Tensor:
    return pointwise("Cast", x, dtype=dtype, to=element_type(dtype))


def _saturating(x: Tensor, dtype: np.dtype, nan_to_zero: bool) -> Tensor | None:
    """`Cast` leaves undefined what becomes of a float outside the range."""
    if not (is_float(x.dtype) and is_integer(dtype)):
        return None
    x, limits = cast(x, FLOAT32) if x.dtype in HALF_DTYPES else x, np.iinfo(dtype)
    x = pr.where(x != x, 0, x) if nan_to_zero else x
    if limits.bits < 32:
        return plain_cast(pr.clip(x, limits.min, limits.max), dtype=dtype)
    high = x >= float(limits.max)
    inside = plain_cast(pr.where(high, 0, pr.maximum(x, float(limits.min))), dtype=dtype)
    return pr.where(high, limits.max, inside)


@form("astype")
def _(x: Tensor, *, dtype: np.dtype) -> Tensor | None:
    return _saturating(x, dtype, nan_to_zero=True)


@form("astype")
def _(x: Tensor, *, dtype: np.dtype) -> Tensor | None:
    """Quantising counts on narrow integers to saturate."""
    saturated = _saturating(x, dtype, nan_to_zero=False) if dtype.itemsize < 4 else None
    return plain_cast(x, dtype=dtype) if saturated is None else saturated


form("astype", approximation="a cast that does not saturate")(plain_cast)
form("astype")(lambda x, *, dtype: pr.where(x, cast(1, dtype), 0) if x.dtype == BOOL else None)
