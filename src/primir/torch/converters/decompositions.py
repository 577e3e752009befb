"""ATen ops in terms of others, where PyTorch has no decomposition or one that loses a composite."""

from typing import Any

import torch
from torch import Tensor

from primir.torch.converters.registry import decomposes

aten = torch.ops.aten


@decomposes("native_batch_norm", "_native_batch_norm_legit.default")
def _(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float
) -> Any:
    if not training:
        return aten._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, momentum, eps)
    if mean is not None:
        axes, plain = [0, *range(2, x.ndim)], x.to(mean.dtype)
        mean.copy_((1 - momentum) * mean + momentum * plain.mean(axes))
        variance.copy_((1 - momentum) * variance + momentum * plain.var(axes))
    return aten._native_batch_norm_legit.no_stats(x, weight, bias, True, momentum, eps)


@decomposes("_cdist_forward")
def _(a: Tensor, b: Tensor, p: float, mode: Any) -> Tensor:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, dim=-1)


@decomposes("_trilinear")
def _(a: Tensor, b: Tensor, c: Tensor, *axes: Any) -> Tensor:
    def spread(x: Tensor, new: list[int]) -> Tensor:
        for axis in sorted(new):
            x = x.unsqueeze(axis)
        return x

    return (spread(a, axes[0]) * spread(b, axes[1]) * spread(c, axes[2])).sum(axes[3])


@decomposes("_pdist_forward")
def _(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1)
    return torch.linalg.vector_norm(x[first] - x[second], p, dim=-1)


@decomposes("rrelu_with_noise")
def _(
    x: Tensor,
    noise: Tensor,
    low: Any = 1 / 8,
    high: Any = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> Tensor:
    if not training:
        return aten.leaky_relu(x, (low + high) / 2)
    return x * noise.copy_(torch.where(x <= 0, torch.empty_like(x).uniform_(low, high), 1))
