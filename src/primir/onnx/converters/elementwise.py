"""Arithmetic, logic, casts and activations."""

import math
import operator
from functools import reduce
from typing import Any

from onnx import TensorProto

from primir.frontend.importing.library import choose, internal, nn, pr
from primir.frontend.importing.static import divided, known
from primir.ir import is_float
from primir.onnx.registry import Narrow, converts
from primir.onnx.scope import Call
from primir.onnx.tensors import dtype_of
from primir.ops import Tensor
from primir.ops.promotion import cast
from primir.ops.tensor import constant

_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Exp Expm1 Floor Greater IsNaN Less Log "
    "Log1p Reciprocal Round Sign Sin Sinh Sqrt Tan Tanh Where"
)
_RENAMED = {
    "And": "bitwise_and",
    "Or": "bitwise_or",
    "Xor": "bitwise_xor",
    "Not": "bitwise_invert",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "BitwiseNot": "bitwise_invert",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Sub": "subtract",
} | {name: name.lower() for name in _SAME_NAME.split()}


@converts(*_RENAMED)
def _(call: Call, *operands: Tensor) -> Tensor:
    return getattr(pr, _RENAMED[call.node.op_type])(*operands)


converts("Identity", narrow=True)(lambda x=None: x)
converts("Erf")(lambda x: cast(pr.erf(x), x.dtype))
converts("Sum")(lambda *xs: reduce(pr.add, xs))
converts("Mean")(lambda *xs: reduce(pr.add, xs) / len(xs))
converts("Max")(lambda *xs: reduce(pr.maximum, xs))
converts("Min")(lambda *xs: reduce(pr.minimum, xs))
converts("Div")(lambda a, b: a / b if is_float(a.dtype) else internal.truncate_divide(a, b))
converts("Clip")(lambda x, min=None, max=None: pr.clip(x, min, max))
converts("BitCast")(lambda x, *, to: internal.bitcast(x, dtype_of(to)))


@converts("Pow")
def _(x: Tensor, y: Tensor) -> Tensor:
    # As a scalar, a fixed exponent becomes a few products.
    if y.type.numel == 1 and 0 < y.ndim <= x.ndim and (exponent := known(y)) is not None:
        y = constant(exponent.reshape(()))
    return x ** cast(y, x.dtype) if is_float(x.dtype) else cast(x**y, x.dtype)


@converts("Mod")
def _(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return pr.fmod(a, b) if fmod else divided(pr.remainder, operator.mod, a, b)


@converts("BitShift")
def _(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    shift = choose({"LEFT": pr.bitwise_left_shift, "RIGHT": pr.bitwise_right_shift}, direction, "direction")
    return shift(x, y)


@converts("IsInf")
def _(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative:
        return pr.isinf(x) if detect_positive else pr.isneginf(x)
    return pr.isposinf(x) if detect_positive else pr.zeros_like(x, dtype=bool)


# `saturate` and `round_mode` concern only the 8-bit floats.
@converts("Cast", narrow=True)
def _(x: Tensor, *, to: int = TensorProto.UNDEFINED, saturate: Any = 1, round_mode: Any = "up") -> Tensor:
    return cast(Narrow.widen(x), dtype_of(to))


@converts("CastLike")
def _(x: Tensor, like: Tensor, *, saturate: Any = 1, round_mode: Any = "up") -> Tensor:
    return cast(x, like.dtype)


converts("Relu")(lambda x: nn.relu(x))
converts("Sigmoid")(lambda x: nn.sigmoid(x))
converts("Softplus")(lambda x: nn.softplus(x, threshold=math.inf))
converts("Softsign")(lambda x: nn.softsign(x))
converts("Mish")(lambda x: nn.mish(x))
converts("HardSwish")(lambda x: nn.hardswish(x))
converts("Gelu")(lambda x, *, approximate="none": nn.gelu(x, approximate=approximate))
converts("Elu")(lambda x, *, alpha=1.0: nn.elu(x, alpha))
converts("Celu")(lambda x, *, alpha=1.0: nn.celu(x, alpha))
converts("LeakyRelu")(lambda x, *, alpha=0.01: nn.leaky_relu(x, alpha))
converts("PRelu")(lambda x, slope: pr.where(x > 0, x, x * slope))
converts("ThresholdedRelu")(lambda x, *, alpha=1.0: pr.where(x > alpha, x, 0))
converts("Swish")(lambda x, *, alpha=1.0: nn.silu(x) if alpha == 1 else NotImplemented)
converts("Selu")(lambda x, *, alpha=1.6732631921768188, gamma=1.0507010221481323: gamma * nn.elu(x, alpha))


@converts("HardSigmoid")
def _(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    usual = math.isclose(alpha, 1 / 6, rel_tol=1e-7) and beta == 0.5
    return nn.hardsigmoid(x) if usual else nn.hardtanh(x * alpha + beta, 0, 1)
