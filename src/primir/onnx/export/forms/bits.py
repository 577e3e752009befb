"""Logic, and ops on the bits of numbers. Old opsets have only arithmetic to write those with."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from primir.frontend.importing.library import pr
from primir.ir import is_float
from primir.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64
from primir.onnx.export.nodes import need, pointwise
from primir.onnx.export.registry import form
from primir.onnx.export.target import element_type
from primir.ops import Tensor, as_tensor
from primir.ops.promotion import cast

_UINT64 = np.dtype(np.uint64)


def _unsigned(x: Tensor) -> Tensor:
    return cast(x, np.dtype(f"u{x.dtype.itemsize}"))


def _logic(op_type: str) -> Callable[..., Tensor]:
    return lambda *xs: pointwise(op_type if xs[0].dtype == BOOL else f"Bitwise{op_type}", *xs)


for _name, _op_type in {"and": "And", "or": "Or", "xor": "Xor", "invert": "Not"}.items():
    form(f"bitwise_{_name}")(_logic(_op_type))


@form("bitwise_and")
def _(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == BOOL:
        return cast(cast(x, INT32) * cast(y, INT32), BOOL)
    # Unlike a sum, a product of integers is exact in every runtime.
    need("MatMul")
    wide = _UINT64 if x.dtype.itemsize == 8 else np.dtype(np.uint32)
    powers = as_tensor(np.array([1 << bit for bit in range(8 * x.dtype.itemsize)], wide))
    a, b = (pr.expand_dims(cast(t, wide), -1) for t in (x, y))
    # A product is odd only if both factors are.
    a, b = (pointwise("Div", *pr.broadcast_arrays(factor, powers)) for factor in (a, b))
    product = a * b
    return cast(pointwise("Mod", product, pr.full_like(product, 2)) @ powers, x.dtype)


form("bitwise_or")(lambda x, y: ~(~x & ~y) if x.dtype == BOOL else x + y - (x & y))
form("bitwise_xor")(lambda x, y: x != y if x.dtype == BOOL else x + y - 2 * (x & y))
form("bitwise_invert")(lambda x: cast(x, INT32) == 0 if x.dtype == BOOL else 0 - x - 1)


def _shifted(x: Tensor, count: Tensor, direction: str) -> Tensor:
    """Shifts in zeros. `BitShift` leaves a count past the width undefined."""
    bits, count = _unsigned(x), _unsigned(count)
    within = cast(count < 8 * x.dtype.itemsize, bits.dtype)
    return cast(pointwise("BitShift", bits, count * within, direction=direction) * within, x.dtype)


form("bitwise_left_shift")(lambda x, count: _shifted(x, count, "LEFT"))


@form("bitwise_right_shift")
def _(x: Tensor, count: Tensor) -> Tensor:
    if x.dtype.kind == "u":
        return _shifted(x, count, "RIGHT")
    return pr.where(x < 0, ~_shifted(~x, count, "RIGHT"), _shifted(x, count, "RIGHT"))


@form("bitcast")
def _(x: Tensor, *, dtype: np.dtype) -> Tensor | None:
    return None if is_float(x.dtype) or is_float(dtype) else cast(x, dtype)


form("bitcast")(lambda x, *, dtype: pointwise("BitCast", x, dtype=dtype, to=element_type(dtype)))


@form("bitcast")
def _(x: Tensor, *, dtype: np.dtype) -> Tensor:
    """By arithmetic, which loses the sign and the payload of a NaN."""
    bits = _bits_of(x) if is_float(x.dtype) else x
    return _float_of(bits, dtype) if is_float(dtype) else cast(bits, dtype)


def _units(dtype: np.dtype) -> Tensor:
    """For each value of the exponent field, the worth of the mantissa's last bit."""
    info = ml_dtypes.finfo(dtype)
    return as_tensor(np.ldexp(1.0, np.arange(1 << info.nexp).clip(1) + info.minexp - 1 - info.nmant))


def _float_of(bits: Tensor, dtype: np.dtype) -> Tensor:
    info, signed = ml_dtypes.finfo(dtype), cast(cast(bits, np.dtype(f"i{dtype.itemsize}")), INT64)
    magnitude = pr.where(signed < 0, signed - -(1 << info.bits - 1), signed)
    field = pointwise("Div", magnitude, pr.full_like(magnitude, 1 << info.nmant))
    fraction = magnitude - field * (1 << info.nmant)
    # The last field overflows to infinity by itself.
    value = cast(pr.where(field == 0, fraction, fraction + (1 << info.nmant)), FLOAT64) * _units(dtype)[field]
    value = pr.where((field == (1 << info.nexp) - 1) & (fraction != 0), np.nan, value)
    return _narrowed(value * pr.where(signed < 0, -1, cast(1, FLOAT64)), dtype)


def _narrowed(x: Tensor, dtype: np.dtype) -> Tensor:
    return cast(x if dtype == FLOAT64 else cast(x, FLOAT32), dtype)


def _bits_of(x: Tensor) -> Tensor:
    info, units, wide = ml_dtypes.finfo(x.dtype), _units(x.dtype), cast(x, FLOAT64)
    finite, top = pr.abs(wide) < np.inf, (1 << info.nexp) - 1
    size = pr.where(finite, pr.abs(wide), 0)
    # A logarithm finds the field to within one, and a comparison settles it.
    guess = pr.round(pr.log(pr.maximum(size, float(info.tiny))) * np.log2(np.e).item()) + (1 - info.minexp)
    field = pointwise("Cast", pr.minimum(guess, top - 1), dtype=INT64, to=element_type(INT64))
    field = pr.where((size / units[field] < 2.0**info.nmant) & (field > 1), field - 1, field)
    steps = pointwise("Cast", size / units[field], dtype=INT64, to=element_type(INT64))
    special = pr.where(wide != wide, (2 * top + 1) << info.nmant - 1, top << info.nmant)
    magnitude = pr.where(finite, steps + (field - 1) * (1 << info.nmant), special)
    return pr.where((wide < 0) | (1 / wide < 0), magnitude + -(1 << info.bits - 1), magnitude)
