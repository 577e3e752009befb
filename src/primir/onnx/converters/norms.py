"""Normalisation. The composites compute 16-bit floats in float32, whatever `stash_type` asks for."""

from typing import Any

import numpy as np

from primir.errors import UnsupportedError
from primir.frontend.importing.library import internal, nn, pr
from primir.ir.types import FLOAT32, FLOAT64
from primir.onnx.registry import converts
from primir.onnx.scope import Call
from primir.onnx.tensors import dtype_of
from primir.ops import Tensor
from primir.ops.promotion import cast
from primir.shape import normalize_axis


def _fit(shape: Any, *parameters: Tensor | None) -> bool:
    return all(x is None or x.sizes == shape for x in parameters)


@converts("LayerNormalization")
def _(
    x: Tensor, scale: Tensor, bias: Any = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, ...]:
    axes = range(normalize_axis(axis, x.ndim), x.ndim)
    if _fit(shape := x.sizes[axes.start :], scale, bias):
        y = nn.layer_norm(x, shape, scale, bias, epsilon)
    else:
        y = nn.layer_norm(x, shape, eps=epsilon) * scale
        y = y if bias is None else y + bias
    stashed = cast(x, dtype_of(stash_type))
    spread = pr.sqrt(pr.var(stashed, axis=axes, keepdims=True) + epsilon)
    return y, pr.mean(stashed, axis=axes, keepdims=True), pr.reciprocal(spread)


@converts("RMSNormalization")
def _(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    if _fit(shape := x.sizes[normalize_axis(axis, x.ndim) :], scale):
        return cast(nn.rms_norm(x, shape, scale, epsilon), scale.dtype)
    return cast(nn.rms_norm(x, shape, eps=epsilon), scale.dtype) * scale


@converts("GroupNormalization")
def _(
    call: Call,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    if call.opset < 21:
        scale, bias = (pr.repeat(per_group, x.sizes[1] // num_groups) for per_group in (scale, bias))
    return nn.group_norm(x, num_groups, scale, bias, epsilon)


@converts("InstanceNormalization")
def _(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return nn.instance_norm(x, weight=scale, bias=bias, eps=epsilon)


@converts("BatchNormalization")
def _(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    if not spatial and scale.ndim > 1:
        raise UnsupportedError("statistics for each position (spatial=0) are not supported")
    if not training_mode:
        return cast(nn.batch_norm(x, mean, variance, scale, bias, eps=epsilon), x.dtype)
    y, axes = nn.batch_norm(x, None, None, scale, bias, training=True, eps=epsilon), (0, *range(2, x.ndim))
    running = (
        old * momentum + statistic(cast(x, old.dtype), axis=axes) * (1 - momentum)
        for old, statistic in [(mean, pr.mean), (variance, pr.var)]
    )
    return cast(y, x.dtype), *running


@converts("MeanVarianceNormalization")
def _(x: Tensor, *, axes: Any = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    # The standard's body takes the variance from the mean square, which cancels.
    over = {"axis": axes or None, "keepdims": True}
    wide = cast(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    return cast((wide - pr.mean(wide, **over)) / (pr.std(wide, **over) + epsilon), x.dtype)


@converts("LpNormalization")
def _(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    return nn.normalize(x, p, axis, eps=float(np.finfo(np.float32).tiny))


@converts("LRN")
def _(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    return internal.response_norm(x, size, alpha, beta, bias)
