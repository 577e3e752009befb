"""Activations. Their decompositions are selects, which accelerators often lack, so each has forms without."""

import math
from typing import Any

from primir.frontend.importing.library import nn, pr
from primir.onnx.export.forms.arithmetic import same_as
from primir.onnx.export.lowering import active
from primir.onnx.export.nodes import number, opset, pointwise
from primir.onnx.export.registry import by_decomposition, form
from primir.ops import Tensor

# Below this a gate is exactly 0. Stopping its factor here keeps 0 * -inf away.
_SATURATED = -800.0

for _name, _op_type in {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "softsign": "Softsign",
    "mish": "Mish",
    "selu": "Selu",
    "hardswish": "HardSwish",
}.items():
    form(_name)(same_as(_op_type))
form("hardsigmoid")(same_as("HardSigmoid", alpha=1 / 6, beta=0.5))
form("gelu")(lambda x, *, approximate: pointwise("Gelu", x, approximate=approximate))
form("elu")(lambda x, *, alpha: pointwise("Elu", x, alpha=alpha))
form("celu")(lambda x, *, alpha: pointwise("Celu", x, alpha=alpha) if alpha > 0 else None)
form("leaky_relu")(lambda x, *, negative_slope: pointwise("LeakyRelu", x, alpha=negative_slope))
form("leaky_relu")(lambda x, *, negative_slope: pointwise("PRelu", x, pr.full_like(x, negative_slope)))


@form("silu")
def _(x: Tensor) -> Tensor | None:
    # ONNX Runtime cannot load a `Swish` in later opsets, so there it has to be asked for.
    return pointwise("Swish", x) if opset() <= 24 or active().target.allowed else None


@form("hardtanh(add(multiply(x, slope), offset), min_val=0, max_val=1)")
def _(x: Tensor, slope: Tensor, offset: Tensor) -> Tensor | None:
    alpha, beta = number(slope), number(offset)
    return None if None in (alpha, beta) else pointwise("HardSigmoid", x, alpha=alpha, beta=beta)


@form("multiply(elu(x, alpha=alpha), scale)", first=True)
def _(x: Tensor, alpha: float, scale: Tensor) -> Tensor | None:
    return None if number(scale) is None else pointwise("Selu", x, alpha=alpha, gamma=number(scale))


@form("softplus")
def _(x: Tensor, *, beta: float, threshold: float) -> Tensor:
    y = pointwise("Softplus", x) if beta == 1 else pointwise("Softplus", x * beta) / beta
    # From 17 on, the two branches are equal in float32.
    return y if threshold >= 17 else pr.where(x * beta > threshold, x, y)


form("relu")(lambda x: pr.maximum(x, 0))
form("hardtanh")(lambda x, *, min_val, max_val: pr.clip(x, min_val, max_val))
form("hardsigmoid", wide=True)(lambda x: pr.clip(x + 3, 0, 6) / 6)
form("logsigmoid")(lambda x: -nn.softplus(-x, threshold=math.inf))
form("sigmoid", wide=True)(lambda x: pr.exp(pr.minimum(x, 0)) / (1 + pr.exp(-pr.abs(x))))

_GATES: dict[str, Any] = {
    "hardswish": nn.hardsigmoid,
    "silu": nn.sigmoid,
    "mish": lambda x: pr.tanh(nn.softplus(x, threshold=math.inf)),
    "gelu": lambda x, *, approximate: (
        0.5 + 0.5 * pr.erf(x * math.sqrt(0.5))
        if approximate == "none"
        else nn.sigmoid(x * (2 * math.sqrt(2 / math.pi)) * (1 + 0.044715 * (x * x)))
    ),
}
for _name, _gate in _GATES.items():
    form(_name, wide=True)(lambda x, gate=_gate, **attrs: pr.maximum(x, _SATURATED) * gate(x, **attrs))

by_decomposition("sigmoid", "leaky_relu", "softsign", "softplus", *_GATES)

# These are right for all finite inputs.
for _name, _gate in _GATES.items():
    form(_name)(lambda x, gate=_gate, **attrs: x * gate(x, **attrs))
form("sigmoid")(lambda x: 1 / (1 + pr.exp(-x)))
form("softsign")(lambda x: x / (1 + pr.abs(x)))
form("leaky_relu")(lambda x, *, negative_slope: pr.maximum(x, 0) + pr.minimum(x, 0) * negative_slope)
form("relu")(lambda x: x * 0.5 + pr.abs(x) * 0.5 if x.dtype.kind not in "iu" else None)


@form("gelu")
def _(x: Tensor, *, approximate: str) -> Tensor | None:
    inner = math.sqrt(2 / math.pi) * x * (1 + 0.044715 * (x * x))
    return x * (0.5 + 0.5 * pr.tanh(inner)) if approximate == "tanh" else None


@form("softplus")
def _(x: Tensor, *, beta: float, threshold: float) -> Tensor | None:
    scaled = x * beta
    return (pr.maximum(scaled, 0) + pr.log1p(pr.exp(-pr.abs(scaled)))) / beta if threshold >= 17 else None


@form("elu")
def _(x: Tensor, *, alpha: float) -> Tensor:
    return pr.maximum(x, 0) + alpha * pr.expm1(pr.minimum(x, 0))


form("sigmoid", approximation="sigmoid(x) as (1 + tanh(x / 2)) / 2")(lambda x: 0.5 + 0.5 * pr.tanh(0.5 * x))
