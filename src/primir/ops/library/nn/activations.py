"""Element-wise activations. Each has its limit at an infinite input, and so has each of its derivatives."""

import math

from primir.ops.core.elementwise import abs, erf, exp, log1p, where
from primir.ops.library.nn.arguments import check_choice
from primir.ops.operator import declare
from primir.ops.tensor import Tensor

ops = declare(__file__, "nn")
relu, sigmoid, silu, gelu, softplus = ops.relu, ops.sigmoid, ops.silu, ops.gelu, ops.softplus

# Beyond this a gate is exactly 0 or 1, even in float64. Stopping `x` here keeps 0 * inf away.
_SATURATED = 800.0
# The tanh form of gelu is x * sigmoid(x * (_GELU_LINEAR + _GELU_CUBIC * x²)), which keeps its left tail.
_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


def at_least(x: Tensor, low: float) -> Tensor:
    """`maximum` for a bound that is a number: one comparison, which still passes NaN on."""
    return where(x < low, low, x)


def clamp(x: Tensor, low: float, high: float) -> Tensor:
    return at_least(where(x > high, high, x), low)


def _gated(x: Tensor, gate: Tensor) -> Tensor:
    return at_least(x, -_SATURATED) * gate


def _unsaturated(x: Tensor) -> Tensor:
    return clamp(x, -_SATURATED, _SATURATED)


relu.decomposition(lambda x: at_least(x, 0))
relu.jvp(lambda dx, x, y: where(y <= 0, 0, dx))


@sigmoid.decomposition
def _(x: Tensor) -> Tensor:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


sigmoid.jvp(lambda dx, x, y: dx * (y * (1 - y)))
silu.decomposition(lambda x: _gated(x, sigmoid(x)))


@silu.jvp
def _(dx: Tensor, x: Tensor, y: Tensor) -> Tensor:
    gate = sigmoid(x)
    return dx * (gate + _unsaturated(x) * (gate * (1 - gate)))


def _gelu_gate(x: Tensor, approximate: str) -> Tensor:
    check_choice("approximate", approximate, ("none", "tanh"))
    if approximate == "tanh":
        return sigmoid(x * (_GELU_LINEAR + _GELU_CUBIC * (x * x)))
    return 0.5 + 0.5 * erf(x * math.sqrt(0.5))


gelu.decomposition(lambda x, *, approximate: _gated(x, _gelu_gate(x, approximate)))


@gelu.jvp
def _(dx: Tensor, x: Tensor, y: Tensor, *, approximate: str) -> Tensor:
    x = _unsaturated(x)
    gate = _gelu_gate(x, approximate)
    if approximate == "tanh":
        return dx * (gate + x * (_GELU_LINEAR + 3 * _GELU_CUBIC * (x * x)) * (gate * (1 - gate)))
    return dx * (gate + x * exp(-0.5 * (x * x)) * (1 / math.sqrt(2 * math.pi)))


def _soft_relu(x: Tensor) -> Tensor:
    return at_least(x, 0) + log1p(exp(-abs(x)))


@softplus.decomposition
def _(x: Tensor, *, beta: float, threshold: float) -> Tensor:
    return where(x * beta > threshold, x, _soft_relu(x * beta) / beta)


@softplus.jvp
def _(dx: Tensor, x: Tensor, y: Tensor, *, beta: float, threshold: float) -> Tensor:
    return dx * where(x * beta > threshold, 1, sigmoid(x * beta))
