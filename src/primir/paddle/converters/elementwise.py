"""Arithmetic, logic, casts and activations."""

import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from primir.errors import UnsupportedError
from primir.frontend.importing.library import choose, internal, nn, pr
from primir.frontend.importing.static import divided, known
from primir.ir import is_float
from primir.ir.types import FLOAT32
from primir.ops import Tensor
from primir.ops.promotion import cast
from primir.paddle.operands import channels_last, same_kind, single
from primir.paddle.registry import converts
from primir.paddle.scope import Call
from primir.shape import normalize_axis

_OF_FLOATS = (
    "acos acosh asin asinh atan atan2 atanh cos cosh erf exp expm1 log log10 log1p log2 reciprocal sin sinh "
    "sqrt tan tanh"
)
_SAME_NAME = (
    "abs add bitwise_and bitwise_or bitwise_xor ceil copysign equal floor fmax fmin greater_equal heaviside "
    "isfinite isinf isnan less_equal logical_and logical_not logical_or logical_xor maximum minimum multiply "
    "nextafter not_equal sign square subtract trunc where"
)
_RENAMED = {
    "bitwise_not": "bitwise_invert",
    "elementwise_pow": "pow",
    "greater_than": "greater",
    "less_than": "less",
    "rint": "round",
} | {name: name for name in _SAME_NAME.split()}


def _floating(x: Tensor) -> Tensor:
    return x if is_float(x.dtype) else cast(x, FLOAT32)


converts(*_RENAMED)(lambda call, *xs: getattr(pr, _RENAMED[call.node.name])(*xs))
converts(*_OF_FLOATS.split())(lambda call, *xs: getattr(pr, call.node.name)(*map(_floating, xs)))
converts("cast")(lambda call, x: x if same_kind(x.dtype, call.dtype) else cast(x, call.dtype))
converts("bitwise_left_shift")(lambda x, y, *, is_arithmetic: x << y)
converts("add_n")(lambda xs: reduce(pr.add, xs))
converts("rsqrt")(lambda x: pr.reciprocal(pr.sqrt(x)))
converts("divide")(lambda a, b: a / b if is_float(a.dtype) else internal.truncate_divide(a, b))
converts("floor_divide")(lambda a, b: divided(pr.floor_divide, operator.floordiv, a, b))
converts("remainder")(lambda a, b: divided(pr.remainder, operator.mod, a, b))
converts("pow")(lambda x, *, y: x ** (int(y) if y >= 0 and float(y).is_integer() else y))
converts("increment")(lambda x, *, value: x + single(value, x))
converts("clip")(lambda x, low, high: pr.clip(x, single(low, x), single(high, x)))
converts("lerp")(lambda x, y, weight: x + weight * (y - x))
converts("masked_fill")(lambda x, mask, value: pr.where(mask, cast(value, x.dtype), x))
converts("equal_all")(lambda x, y: pr.array_equal(x, y))


@converts("isclose", "allclose")
def _(call: Call, x: Tensor, y: Tensor, rtol: Tensor, atol: Tensor, *, equal_nan: bool = False) -> Tensor:
    return getattr(pr, call.node.name)(x, y, single(rtol, x), single(atol, x), equal_nan)


@converts("scale")
def _(x: Tensor, scale: Tensor, *, bias: float, bias_after_scale: bool) -> Tensor:
    factor = single(scale, x)

    def shifted(y: Tensor) -> Tensor:
        return y + single(pr.asarray(float(bias)), x) if bias else y

    def scaled(y: Tensor) -> Tensor:
        return y if known(factor) == 1 else y * factor

    return shifted(scaled(x)) if bias_after_scale else scaled(shifted(x))


@converts("bitwise_right_shift")
def _(x: Tensor, y: Tensor, *, is_arithmetic: bool) -> Tensor:
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    return x >> y if is_arithmetic else cast(x, unsigned) >> cast(y, unsigned)


@converts("logit")
def _(x: Tensor, *, eps: float) -> Tensor:
    p = pr.clip(x, eps, 1 - eps) if eps else x
    return pr.log(p / (1 - p))


@converts("round")
def _(x: Tensor, *, decimals: int = 0) -> Tensor:
    if not is_float(x.dtype) or not decimals:
        return pr.round(x)
    unit = 10.0 ** abs(decimals)
    return pr.round(x * unit) / unit if decimals > 0 else pr.round(x / unit) * unit


converts("relu", "relu6", "sigmoid", "silu", "logsigmoid", "softsign", "hardswish")(
    lambda call, x: getattr(nn, call.node.name)(x)
)
converts("elu", "celu")(lambda call, x, *, alpha: getattr(nn, call.node.name)(x, alpha))
converts("swish")(lambda x: nn.silu(x))
# Its one attribute is where Paddle's softplus turns linear, which changes nothing that a float holds.
converts("mish")(lambda x, **threshold: nn.mish(x))
converts("gelu")(lambda x, *, approximate: nn.gelu(x, approximate="tanh" if approximate else "none"))
converts("leaky_relu")(lambda x, *, negative_slope: nn.leaky_relu(x, negative_slope))
converts("selu")(lambda x, *, scale, alpha: scale * nn.elu(x, alpha))
converts("softplus")(lambda x, *, beta, threshold: nn.softplus(x, beta, threshold))
converts("hardtanh")(lambda x, *, t_min, t_max: nn.hardtanh(x, t_min, t_max))
converts("hardshrink")(lambda x, *, threshold: pr.where(abs(x) <= threshold, 0, x))
converts("softshrink")(lambda x, *, threshold: x - nn.hardtanh(x, -threshold, threshold))
converts("tanh_shrink")(lambda x: x - pr.tanh(x))
converts("stanh")(lambda x, *, scale_a, scale_b: scale_b * pr.tanh(scale_a * x))
converts("thresholded_relu")(lambda x, *, threshold, value=0.0: pr.where(x > threshold, x, value))


@converts("hardsigmoid")
def _(x: Tensor, *, slope: float, offset: float) -> Tensor:
    # Paddle's default slope is 0.1666667.
    usual = math.isclose(slope, 1 / 6, rel_tol=3e-7) and offset == 0.5
    return nn.hardsigmoid(x) if usual else nn.hardtanh(x * slope + offset, 0, 1)


@converts("prelu")
def _(x: Tensor, slope: Tensor, *, data_format: str, mode: str) -> Tensor:
    per_channel = (-1, *[1] * (0 if channels_last(data_format) else x.ndim - 2))
    shape = choose({"all": (), "channel": per_channel, "element": x.sizes[1:]}, mode, "its mode")
    return pr.where(x > 0, x, x * pr.reshape(slope, shape))


@converts("swiglu")
def _(x: Tensor, y: Any = None) -> Tensor:
    gate, value = pr.split(x, 2, -1) if y is None else (x, y)
    return nn.silu(gate) * value


@converts("rrelu")
def _(x: Tensor, *, lower: float, upper: float, is_test: bool) -> Tensor:
    if not is_test:
        raise UnsupportedError("random slopes are not supported; call eval() before saving")
    return nn.leaky_relu(x, (lower + upper) / 2)


@converts("maxout")
def _(x: Tensor, *, groups: int, axis: int) -> Tensor:
    axis = normalize_axis(axis, x.ndim)
    grouped = pr.reshape(x, (*x.sizes[:axis], x.sizes[axis] // groups, groups, *x.sizes[axis + 1 :]))
    return pr.max(grouped, axis=axis + 1)
