"""Normalisation layers. All are `standardize` over some axes, then a scale and a shift."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from primir.errors import ArgumentError, ShapeError, UnsupportedError
from primir.ir.types import FLOAT32
from primir.ops.core.elementwise import abs, sqrt, stop_gradient, where
from primir.ops.core.reduction import Axes, max, sum
from primir.ops.core.sources import require_size
from primir.ops.core.views import expand_dims, numel, reshape, squeeze
from primir.ops.library.nn.activations import at_least
from primir.ops.library.nn.arguments import per_group, require_shape
from primir.ops.operator import declare
from primir.ops.promotion import broadcast_together, cast, common_dtype
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor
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


def _require_parameters(shape: Shape, parameters: Mapping[str, Tensor | None]) -> None:
    for name, parameter in parameters.items():
        if parameter is not None:
            require_shape(name, parameter.sizes, shape)


def _trailing_axes(x: Tensor, shape: Shape, **parameters: Tensor | None) -> range:
    require_shape("the input's trailing axes", x.sizes[-len(shape) :], shape)
    _require_parameters(shape, parameters)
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


def _per_channel(x: Tensor, **parameters: Tensor | None) -> list[Any]:
    """Vectors with an entry per channel, shaped to broadcast along axis 1 of `x`."""
    if x.ndim < 2:
        raise ShapeError("the input must have the shape (batch, channels, ...)")
    _require_parameters(x.sizes[1:2], parameters)
    return [None if v is None else expand_dims(v, range(1, x.ndim - 1)) for v in parameters.values()]


@ops.group_norm.decomposition
def _(x: Tensor, weight: Tensor | None, bias: Tensor | None, *, num_groups: int, eps: float) -> Tensor:
    weight, bias = _per_channel(x, weight=weight, bias=bias)
    batch, channels, *space = x.sizes
    groups = reshape(x, (batch, num_groups, per_group(channels, num_groups, "channels"), *space))
    return _affine(reshape(standardize(groups, range(2, groups.ndim), eps), x.sizes), weight, bias)


def _channel_norm(x: Tensor, vectors: Sequence[Tensor | None], axis: Axes | None, eps: float) -> Tensor:
    """By the statistics over `axis`, or without it by the running ones."""
    names = ("running_mean", "running_var", "weight", "bias")
    mean, variance, weight, bias = _per_channel(x, **dict(zip(names, vectors)))
    if axis is None:
        if mean is None or variance is None:
            raise ArgumentError("running_mean and running_var are needed outside training")
        return _affine(x - mean, (1 if weight is None else weight) / sqrt(variance + eps), bias)
    if mean is not None or variance is not None:
        raise UnsupportedError(
            "running_mean and running_var cannot change in place; pass None for them, "
            "and get their next values from pr.nn.update_running_stats"
        )
    return _affine(standardize(x, axis, eps), weight, bias)


def _all_but_channels(x: Tensor) -> Axes:
    return (0, *range(2, x.ndim))


@ops.batch_norm.decomposition
def _(x: Tensor, *vectors: Tensor | None, training: bool, momentum: float, eps: float) -> Tensor:
    return _channel_norm(x, vectors, _all_but_channels(x) if training else None, eps)


@ops.instance_norm.decomposition
def _(x: Tensor, *vectors: Tensor | None, use_input_stats: bool, momentum: float, eps: float) -> Tensor:
    if x.ndim < 3:
        raise ShapeError("the input must have the shape (batch, channels, length, ...)")
    return _channel_norm(x, vectors, tuple(range(2, x.ndim)) if use_input_stats else None, eps)


@public("nn")
def update_running_stats(
    input: Any, running_mean: Any, running_var: Any, momentum: float = 0.1
) -> tuple[Tensor, Tensor]:
    """`batch_norm`'s running mean and unbiased variance after one more training batch."""
    x, old_mean, old_variance = map(as_tensor, (input, running_mean, running_var))
    _per_channel(x, running_mean=old_mean, running_var=old_variance)
    x, axis = cast(stop_gradient(x), common_dtype([x, FLOAT32.type()])), _all_but_channels(x)
    count = numel([x.sizes[i] for i in axis])
    require_size(2, "<=", count, "a variance needs two values in each channel")
    mean = _mean(x, axis)
    variance = sum((x - mean) ** 2, axis) / (count - 1)

    def moved(old: Tensor, new: Tensor) -> Tensor:
        return cast((1 - momentum) * old + momentum * reshape(new, old.sizes), old.dtype)

    return moved(old_mean, mean), moved(old_variance, variance)


def _inverse_norm(x: Tensor, p: float, axis: int | Axes, eps: float) -> Tensor:
    if not p > 0:
        raise ArgumentError(f"p must be positive, not {p}")
    if p == math.inf:
        return 1 / at_least(max(abs(x), axis, keepdims=True), eps)
    total = sum((x if p == 2 else abs(x)) ** p, axis, keepdims=True)
    # The root has no derivative at 0, and `eps` takes over there.
    return 1 / at_least(where(total == 0, 0, where(total == 0, 1, total) ** (1 / p)), eps)


ops.normalize.decomposition(lambda x, *, p, axis, eps: x * _inverse_norm(x, p, axis, eps))


@ops.cosine_similarity.decomposition
def _(x1: Tensor, x2: Tensor, *, axis: int, eps: float) -> Tensor:
    x1, x2 = broadcast_together([x1, x2])
    product = sum(x1 * x2, axis, keepdims=True)
    return squeeze(product * _inverse_norm(x1, 2, axis, eps) * _inverse_norm(x2, 2, axis, eps), axis)
