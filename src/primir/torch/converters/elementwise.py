"""Element-wise ops, under PyTorch's rules of promotion."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from primir.frontend.importing.library import nn, pr
from primir.ir import is_float
from primir.ir.types import BOOL
from primir.ops import Tensor
from primir.ops.core.elementwise import truncate_divide
from primir.ops.core.sources import require_size, size_of
from primir.ops.dim import Dim
from primir.ops.promotion import cast
from primir.torch.converters.registry import Call, F, converts


def _in(dtype: np.dtype, arguments: tuple[Any, ...]) -> list[Any]:
    """Python numbers stay as they are, unless one comes first: `x ** 2` is cheaper than a power."""
    return [
        cast(x, dtype) if isinstance(x, Tensor | Dim) or (position == 0 and x is not None) else x
        for position, x in enumerate(arguments)
    ]


def arithmetic(*names: str) -> Callable[[F], F]:
    """Like `converts`, with the tensors cast to the dtype that the result is computed in."""

    def register(function: F) -> F:
        converts(*names)(lambda call, *args, **kwargs: function(*_in(call.wide_dtype, args), **kwargs))
        return function

    return register


def _both(name: str) -> tuple[str, str]:
    return name, f"prims::{name}"


_SAME_NAME = """abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_or bitwise_xor cbrt copysign
    cos cosh deg2rad erf erfc exp exp2 expm1 floor_divide fmax fmin fmod hypot log log10 log1p log2 logaddexp
    maximum minimum nextafter pow rad2deg reciprocal remainder sin sinc sinh sqrt tan tanh"""
_PREDICATES = "isfinite isinf isnan isneginf isposinf signbit logical_and logical_not logical_or logical_xor"
_RENAMED = {
    "neg": pr.negative,
    "bitwise_not": pr.bitwise_invert,
    **dict.fromkeys(["bitwise_left_shift", "__lshift__", "shift_left"], pr.bitwise_left_shift),
    **dict.fromkeys(["bitwise_right_shift", "__rshift__", "shift_right_arithmetic"], pr.bitwise_right_shift),
    **dict.fromkeys(["clamp", "clamp_min"], pr.clip),
    "clamp_max": lambda x, high: pr.clip(x, None, high),
    "rsqrt": lambda x: 1 / pr.sqrt(x),
    "mul": lambda x, y: x & y if x.dtype == BOOL else x * y,
    # Unlike NumPy's, PyTorch's sign of NaN is 0.
    **dict.fromkeys(["sign", "sgn"], lambda x: x if x.dtype == BOOL else pr.where(x != x, 0, pr.sign(x))),
    "angle": lambda x: pr.where(x != x, math.nan, cast(x < 0, x.dtype) * math.pi),
    "ldexp": lambda x, exponent: x * pr.exp2(exponent),
    **{name: getattr(nn, name) for name in ("relu", "sigmoid", "silu", "mish", "gelu", "softplus", "celu")},
    **{name: getattr(nn, name) for name in ("leaky_relu", "hardtanh", "hardsigmoid", "hardswish")},
    "_prelu_kernel": lambda x, slope: pr.where(x > 0, x, slope * x),
    "tanh_backward": lambda ct, y: ct * (1 - y * y),
    "sigmoid_backward": lambda ct, y: ct * (y * (1 - y)),
    "log_sigmoid_backward": lambda ct, x, buffer: ct * nn.sigmoid(-x),
    "threshold_backward": lambda ct, x, threshold: pr.where(x <= threshold, 0, ct),
}
for _name, _function in ({name: getattr(pr, name) for name in _SAME_NAME.split()} | _RENAMED).items():
    arithmetic(*_both(_name))(_function)


def _rounding(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x) if is_float(x.dtype) else x


for _name in ("ceil", "floor", "trunc"):
    arithmetic(*_both(_name))(_rounding(getattr(pr, _name)))


@arithmetic("round", "prims::round")
def _(x: Tensor, decimals: int = 0) -> Any:
    return NotImplemented if decimals else _rounding(pr.round)(x)


def _scaled(x: Any, factor: Any, like: Tensor) -> Any:
    return (
        x if type(factor) in (int, float) and factor == 1 else cast(x, like.dtype) * cast(factor, like.dtype)
    )


@arithmetic("add", "prims::add")
def _(x: Tensor, y: Any, alpha: Any = 1) -> Tensor:
    return x | (cast(y, BOOL) & bool(alpha)) if x.dtype == BOOL else x + _scaled(y, alpha, x)


arithmetic("sub", "prims::sub")(lambda x, y, alpha=1: x - _scaled(y, alpha, x))
arithmetic("rsub")(lambda x, y, alpha=1: y - _scaled(x, alpha, x))
arithmetic("addcmul")(lambda x, a, b, value: x + _scaled(a, value, x) * b)
arithmetic("addcdiv")(lambda x, a, b, value: x + _scaled(a, value, x) / b)


@arithmetic("div", "prims::div")
def _(x: Tensor, y: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return x // y
    if not is_float(x.dtype):
        return truncate_divide(x, y)
    return pr.trunc(x / y) if rounding_mode else x / y


@arithmetic("elu")
def _(x: Tensor, alpha: float, scale: float, input_scale: float) -> Any:
    return _scaled(nn.elu(x, alpha), scale, x) if input_scale == 1 else NotImplemented


@converts("log_sigmoid_forward")
def _(x: Tensor) -> tuple[Tensor, Tensor]:
    return nn.logsigmoid(x), pr.exp(-abs(x))


def _comparison(compare: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda call, x, y: compare(cast(x, call.common_dtype), cast(y, call.common_dtype))


_COMPARISONS = {
    "eq": pr.equal,
    "ne": pr.not_equal,
    "lt": pr.less,
    "le": pr.less_equal,
    "gt": pr.greater,
    "ge": pr.greater_equal,
}
for _name, _function in _COMPARISONS.items():
    converts(*_both(_name))(_comparison(_function))
for _name in [
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "signbit",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
]:
    converts(*_both(_name))(getattr(pr, _name))


@converts("where.self", "prims::where")
def _(call: Call, condition: Tensor, x: Any, y: Any) -> Tensor:
    return pr.where(cast(condition, BOOL), cast(x, call.dtype), cast(y, call.dtype))


converts("masked_fill")(lambda x, mask, value: pr.where(mask, cast(value, x.dtype), x))
converts("nan_to_num")(
    lambda x, nan, posinf, neginf: pr.nan_to_num(x, nan=nan or 0.0, posinf=posinf, neginf=neginf)
)
# Every result is cast to its dtype anyway.
converts("clone", "_to_copy", "lift_fresh_copy", "_conj_physical", "prims::clone", "prims::conj_physical")(
    lambda x: x
)
converts("prims::convert_element_type", "prims::device_put", "prims::copy_strided")(lambda x, *how: x)
converts("copy")(lambda x, source, non_blocking: pr.broadcast_to(source, x.sizes))
converts("_local_scalar_dense", "prims::item")(lambda x: cast(pr.reshape(x, ()), _python_dtype(x.dtype)))


def _python_dtype(dtype: np.dtype) -> np.dtype:
    return dtype if dtype == BOOL else np.dtype(float if is_float(dtype) else int)


def check(condition: Tensor, message: str) -> None:
    """Has the running program fail unless `condition` holds."""
    require_size(size_of(pr.reshape(condition != 0, ())), "==", 1, message)


converts("_assert_async")(lambda condition, message="an assertion has failed": check(condition, message))
