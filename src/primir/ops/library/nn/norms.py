"""Normalisation layers. All are `standardize` over some axes, then a scale and a shift."""

import numpy as np

from primir.ops.core.elementwise import sqrt
from primir.ops.core.reduction import Axes, sum
from primir.ops.core.views import numel
from primir.ops.library.nn.arguments import require_shape
from primir.ops.operator import declare
from primir.ops.tensor import Tensor
from primir.shape import Shape

ops = declare(__file__, "nn")
standardize, layer_norm, rms_norm = ops.standardize, ops.layer_norm, ops.rms_norm


def _mean(x: Tensor, axis: Axes) -> Tensor:
    return sum(x, axis, keepdims=True) / numel([x.sizes[i] for i in axis])


def _deviation_and_scale(x: Tensor, axis: Axes, eps: float, center: bool) -> tuple[Tensor, Tensor]:
    deviation = x - _mean(x, axis) if center else x
    return deviation, 1 / sqrt(_mean(deviation * deviation, axis) + eps)


@standardize.decomposition
def _(x: Tensor, *, axis: Axes, eps: float, center: bool) -> Tensor:
    deviation, scale = _deviation_and_scale(x, axis, eps, center)
    return deviation * scale


# The Jacobian is symmetric, so one rule serves both modes.
@standardize.jvp
@standardize.vjp
def _(dx: Tensor, x: Tensor, y: Tensor, *, axis: Axes, eps: float, center: bool) -> Tensor:
    deviation = dx - _mean(dx, axis) if center else dx
    return (deviation - y * _mean(dx * y, axis)) * _deviation_and_scale(x, axis, eps, center)[1]


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _trailing_axes(x: Tensor, shape: Shape, **parameters: Tensor | None) -> range:
    require_shape("the input's trailing axes", x.sizes[-len(shape) :], shape)
    for name, parameter in parameters.items():
        if parameter is not None:
            require_shape(name, parameter.sizes, shape)
    return range(-len(shape), 0)


@layer_norm.decomposition
def _(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, normalized_shape: Shape, eps: float
) -> Tensor:
    axes = _trailing_axes(x, normalized_shape, weight=weight, bias=bias)
    return _affine(standardize(x, axes, eps), weight, bias)


@rms_norm.decomposition
def _(x: Tensor, weight: Tensor | None, *, normalized_shape: Shape, eps: float | None) -> Tensor:
    axes = _trailing_axes(x, normalized_shape, weight=weight)
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    return _affine(standardize(x, axes, eps, center=False), weight, None)
