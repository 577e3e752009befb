"""Quantised ops. Integer products are exact, in 32 bits."""

from typing import Any

import ml_dtypes
import numpy as np

from primir.errors import UnsupportedError
from primir.frontend.importing.library import internal, pr
from primir.ir import is_float
from primir.ir.types import FLOAT32, INT32
from primir.onnx.converters.windows import convolve
from primir.onnx.registry import Narrow, converts
from primir.onnx.tensors import dtype_of
from primir.ops import Tensor
from primir.ops.promotion import cast
from primir.shape import normalize_axis


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point for a whole tensor, for each slice or for each block, shaped to fit `x`."""
    if parameter.type.numel == 1:
        return pr.reshape(parameter, ())
    axis = normalize_axis(axis, x.ndim)
    if block_size:
        return internal.slice_axis(pr.repeat(parameter, block_size, axis=axis), axis, 0, 1, x.sizes[axis])
    return pr.expand_dims(parameter, range(1, x.ndim - axis))


# `saturate` concerns only the 8-bit floats.
@converts("QuantizeLinear", narrow=True)
def _(
    x: Tensor,
    scale: Tensor,
    zero_point: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor | Narrow:
    if zero_point is None:
        zero_point = cast(0, dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8))
    if is_float(Narrow.widen(zero_point).dtype):
        raise UnsupportedError(f"quantising to {zero_point.dtype} is not supported")
    dtype = dtype_of(precision) if precision else scale.dtype if is_float(scale.dtype) else FLOAT32
    scale, zero = (_spread(t, x, axis, block_size) for t in (cast(scale, dtype), Narrow.widen(zero_point)))
    y = internal.quantize(cast(x, dtype), scale, zero)
    if not isinstance(zero_point, Narrow):
        return y
    limits = ml_dtypes.iinfo(zero_point.dtype)
    return Narrow(pr.clip(y, int(limits.min), int(limits.max)), zero_point.dtype)


@converts("DequantizeLinear", narrow=True)
def _(
    x: Any, scale: Any, zero_point: Any = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    x, scale = Narrow.widen(x), Narrow.widen(scale)
    zero = cast(0, x.dtype) if zero_point is None else Narrow.widen(zero_point)
    y = internal.dequantize(x, _spread(scale, x, axis, block_size), _spread(zero, x, axis, block_size))
    return cast(y, dtype_of(output_dtype)) if output_dtype else y


def _centred(x: Tensor, zero_point: Tensor | None, axis: int) -> Tensor:
    if zero_point is None:
        return cast(x, INT32)
    return cast(x, INT32) - cast(zero_point if zero_point.ndim > 1 else _spread(zero_point, x, axis), INT32)


def _requantized(total: Tensor, scale: Tensor, y_scale: Tensor, y_zero_point: Tensor) -> Tensor:
    return internal.quantize(cast(total, FLOAT32), cast(y_scale, FLOAT32) / scale, y_zero_point)


@converts("MatMulInteger")
def integer_product(a: Tensor, b: Tensor, a_zero_point: Any = None, b_zero_point: Any = None) -> Tensor:
    return _centred(a, a_zero_point, -2) @ _centred(b, b_zero_point, -1)


@converts("ConvInteger")
def integer_convolution(
    x: Tensor, w: Tensor, x_zero_point: Any = None, w_zero_point: Any = None, bias: Any = None, **window: Any
) -> Tensor:
    return convolve(_centred(x, x_zero_point, 1), _centred(w, w_zero_point, 0), bias, **window)


@converts("QLinearMatMul")
def _(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, *y: Tensor
) -> Tensor:
    rows = a_scale if a_scale.ndim > 1 else _spread(a_scale, a, -2)
    scale = cast(rows, FLOAT32) * cast(b_scale, FLOAT32)
    return _requantized(integer_product(a, b, a_zero, b_zero), scale, *y)


@converts("QLinearConv")
def _(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Any = None,
    **window: Any,
) -> Tensor:
    total = integer_convolution(x, w, x_zero, w_zero, bias, **window)
    return _requantized(total, x_scale * _spread(w_scale, total, 1), y_scale, y_zero)
