"""Element-wise activations. Each has its limit at an infinite input, and so has each of its derivatives."""

import math
from typing import Any

from primir.errors import ArgumentError
from primir.ops.core.elementwise import abs, erf, exp, expm1, log1p, tanh, where
from primir.ops.core.sources import require_size
from primir.ops.core.views import broadcast_to, expand_dims, reshape, slice_axis
from primir.ops.library.nn.arguments import check_choice
from primir.ops.operator import declare
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor
from primir.shape import normalize_axis

ops = declare(__file__, "nn")
relu, sigmoid, silu, gelu, softplus = ops.relu, ops.sigmoid, ops.silu, ops.gelu, ops.softplus
logsigmoid, hardtanh, hardsigmoid = ops.logsigmoid, ops.hardtanh, ops.hardsigmoid

# Beyond this a gate is exactly 0 or 1, even in float64. Stopping `x` here keeps 0 * inf away.
_SATURATED = 800.0
# The tanh form of gelu is x * sigmoid(x * (_GELU_LINEAR + _GELU_CUBIC * x²)), which keeps its left tail.
_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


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


logsigmoid.decomposition(lambda x: -_soft_relu(-x))
logsigmoid.jvp(lambda dx, x, y: dx * sigmoid(-x))


@ops.softsign.decomposition
def _(x: Tensor) -> Tensor:
    x = clamp(x, -(2.0**60), 2.0**60)
    return x / (1 + abs(x))


ops.softsign.jvp(lambda dx, x, y: dx * (1 / (1 + abs(x))) ** 2)


def _mish_terms(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`x` where the gate still moves, `e = exp(x)`, and `n`, where the gate is `n / (n + 2)`."""
    x = clamp(x, -_SATURATED, 20)
    e = exp(x)
    return x, e, e * (e + 2)


@ops.mish.decomposition
def _(x: Tensor) -> Tensor:
    *_, n = _mish_terms(x)
    return _gated(x, n / (n + 2))


@ops.mish.jvp
def _(dx: Tensor, x: Tensor, y: Tensor) -> Tensor:
    x, e, n = _mish_terms(x)
    scale = 1 / (n + 2)
    return dx * (n * scale + 4 * x * (e * scale) * ((e + 1) * scale))


def _exponential_below_zero(x: Tensor, height: float, width: float = 1) -> Tensor:
    return where(x > 0, x, height * expm1(where(x > 0, 0, x) / width))


ops.elu.decomposition(lambda x, *, alpha: _exponential_below_zero(x, alpha))
ops.selu.decomposition(lambda x: _SELU_SCALE * _exponential_below_zero(x, _SELU_ALPHA))


@ops.celu.decomposition
def _(x: Tensor, *, alpha: float) -> Tensor:
    if not alpha:
        raise ArgumentError("alpha cannot be 0")
    return _exponential_below_zero(x, alpha, alpha)


@ops.leaky_relu.decomposition
def _(x: Tensor, *, negative_slope: float) -> Tensor:
    return where(x > 0, x, x * negative_slope)


@hardtanh.decomposition
def _(x: Tensor, *, min_val: float, max_val: float) -> Tensor:
    if min_val > max_val:
        raise ArgumentError("min_val cannot be above max_val")
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


hardsigmoid.decomposition(lambda x: (hardtanh(x, -3, 3) + 3) * (1 / 6))
ops.hardswish.decomposition(lambda x: where(x >= 3, x, hardtanh(x, -3, 3) * hardsigmoid(x)))
public("nn", "tanh")(tanh)


@public("nn")
def relu6(input: Any) -> Tensor:
    """Clips to the range from 0 to 6."""
    return hardtanh(input, 0, 6)


@public("nn")
def prelu(input: Any, weight: Any) -> Tensor:
    """`leaky_relu` whose slopes are `weight`: one in all, or one for each channel along axis 1."""
    x, weight = as_tensor(input), as_tensor(weight)
    slopes = expand_dims(weight, range(weight.ndim, x.ndim - 1)) if x.ndim > 1 else reshape(weight, ())
    return where(x > 0, x, x * broadcast_to(slopes, x.sizes))


@public("nn")
def glu(input: Any, axis: int = -1) -> Tensor:
    """The first half along `axis`, times the sigmoid of the second."""
    x = as_tensor(input)
    size = x.sizes[normalize_axis(axis, x.ndim)]
    require_size(size % 2, "==", 0, "glu needs an axis of even size")
    value, gate = (slice_axis(x, axis, start, 1, size // 2) for start in (0, size // 2))
    return value * sigmoid(gate)
