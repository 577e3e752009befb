"""Convolution, pooling, normalisation, attention and losses."""

from collections.abc import Callable
from functools import partial
from typing import Any

from primir.frontend.derivatives import vjp
from primir.frontend.importing.library import internal, nn, pr
from primir.ops import Tensor
from primir.ops.promotion import cast
from primir.torch.converters.registry import Call, converts

_REDUCTIONS = ("none", "mean", "sum")


def _per_axis(values: list[Any], rank: int) -> tuple[int, ...]:
    return tuple(map(int, values * rank if len(values) == 1 else values))


@converts("convolution")
def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Tensor:
    rank = weight.ndim - 2
    # Kernels are generated for given widths and windows.
    weight = pr.reshape(weight, tuple(map(int, weight.shape)))
    x = pr.reshape(x, (x.sizes[0], int(x.shape[1]), *x.sizes[2:]))
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    window |= {"output_padding": output_padding} if transposed else {}
    convolve = getattr(nn, f"conv{'_transpose' if transposed else ''}{rank}d")
    return convolve(x, weight, bias, groups=int(groups), **{k: _per_axis(v, rank) for k, v in window.items()})


@converts("convolution_backward")
def _(ct: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *window: Any) -> list[Tensor]:
    _, pull = vjp(lambda x, weight: _convolution(x, weight, None, *window[:-1]), x, weight)
    return [*pull(ct), pr.sum(ct, (0, *range(2, ct.ndim)))]


def _max_pool(
    rank: int, x: Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[Tensor, Tensor]:
    kernel, stride, padding, dilation = (
        _per_axis(v, rank) for v in (kernel, stride or kernel, padding, dilation)
    )
    largest = getattr(nn, f"max_pool{rank}d")(x, kernel, stride, padding, dilation, ceil_mode)
    return largest, internal.window_pool(x, "argmax", kernel, stride, dilation, padding, padding, ceil_mode)


def _average_pool(rank: int, x: Tensor, kernel: Any, stride: Any, padding: Any, *options: Any) -> Tensor:
    window = (_per_axis(values, rank) for values in (kernel, stride or kernel, padding))
    return getattr(nn, f"avg_pool{rank}d")(x, *window, *options)


def _gradient_of(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda ct, x, *options: vjp(lambda x: function(x, *options), x)[1](ct)[0]


def _adaptive_average_pool(rank: int, x: Tensor, size: Any) -> Tensor:
    return getattr(nn, f"adaptive_avg_pool{rank}d")(x, size)


def _adaptive_max_pool(rank: int, x: Tensor, size: Any) -> tuple[Tensor, None]:
    return getattr(nn, f"adaptive_max_pool{rank}d")(x, size), None


def _adaptive_average_gradient(rank: int, ct: Tensor, x: Tensor) -> Tensor:
    return _gradient_of(partial(_adaptive_average_pool, rank))(ct, x, ct.sizes[-rank:])


for _rank in (2, 3):
    converts(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    converts(f"adaptive_max_pool{_rank}d")(partial(_adaptive_max_pool, _rank))
    converts(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    converts(f"avg_pool{_rank}d_backward")(_gradient_of(partial(_average_pool, _rank)))
    converts(f"_adaptive_avg_pool{_rank}d")(partial(_adaptive_average_pool, _rank))
    converts(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_average_gradient, _rank))


@converts("grid_sampler_2d", "grid_sampler_3d")
def _(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return nn.grid_sample(x, grid, modes[mode], paddings[padding], align_corners)


def _statistics(call: Call, x: Tensor, axes: Any, eps: float) -> list[Tensor]:
    """The mean and the inverse deviation, which PyTorch's own backward pass reads."""
    x = cast(x, call.wide_dtype)
    shape = call.symbols.shape(call.results[1].shape)
    return [pr.reshape(value, shape) for value in (pr.mean(x, axes), 1 / pr.sqrt(pr.var(x, axes) + eps))]


@converts("native_layer_norm")
def _(call: Call, x: Tensor, shape: list[Any], weight: Any, bias: Any, eps: float) -> list[Tensor]:
    return [nn.layer_norm(x, shape, weight, bias, eps), *_statistics(call, x, range(-len(shape), 0), eps)]


@converts("native_group_norm")
def _(
    call: Call,
    x: Tensor,
    weight: Any,
    bias: Any,
    batch: Any,
    channels: Any,
    space: Any,
    groups: int,
    eps: float,
) -> list[Tensor]:
    grouped = pr.reshape(x, (batch, groups, channels // groups * space))
    return [nn.group_norm(x, groups, weight, bias, eps), *_statistics(call, grouped, 2, eps)]


@converts("_native_batch_norm_legit.no_stats")
def _(
    call: Call, x: Tensor, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> list[Tensor]:
    y = nn.batch_norm(x, None, None, weight, bias, training=True, eps=eps)
    return [y, *_statistics(call, x, (0, *range(2, x.ndim)), eps)]


@converts("_native_batch_norm_legit_no_training")
def _(
    call: Call, x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, momentum: float, eps: float
) -> list[Tensor]:
    unused = pr.zeros(call.symbols.shape(call.results[1].shape))
    return [nn.batch_norm(x, mean, variance, weight, bias, eps=eps), unused, unused]


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    p: float,
    is_causal: bool,
    attn_mask: Any,
    scale: Any,
) -> list[Any]:
    # The logarithms of the sums serve PyTorch's backward pass, which is converted without them.
    return [_attention(query, key, value, is_causal, attn_mask, scale), None]


def _attention(query: Tensor, key: Tensor, value: Tensor, is_causal: bool, mask: Any, scale: Any) -> Tensor:
    shares_heads = query.sizes[-3] != key.sizes[-3]
    return nn.scaled_dot_product_attention(query, key, value, mask, 0.0, is_causal, scale, shares_heads)


@converts("_scaled_dot_product_flash_attention_for_cpu_backward")
def _(ct: Tensor, *arguments: Any, attn_mask: Any, scale: Any) -> tuple[Tensor, ...]:
    query, key, value, *_, is_causal = arguments
    return vjp(lambda q, k, v: _attention(q, k, v, is_causal, attn_mask, scale), query, key, value)[1](ct)


@converts("mkldnn_rnn_layer")
def _(call: Call, x: Tensor, *arguments: Any) -> list[Tensor]:
    """One direction of one layer of `torch.nn.LSTM`."""
    *parameters, hidden, cell, reverse, _, _, width, _, has_biases, _, _, _ = arguments

    def reordered(gates: Tensor) -> Tensor:
        admit, forget, candidate, emit = pr.split(gates, 4)
        return pr.concat([admit, emit, forget, candidate])

    weight, recurrence = map(reordered, parameters[:2])
    bias = pr.concat(list(map(reordered, parameters[2:]))) if has_biases else pr.zeros(8 * width, x.dtype)
    state = (pr.reshape(part, (x.sizes[1], width)) for part in (hidden, cell))
    results = [*internal.lstm(x, weight, recurrence, bias, *state, reverse=reverse), pr.zeros(0)]
    return [pr.reshape(y, call.symbols.shape(like.shape)) for y, like in zip(results, call.results)]


@converts("nll_loss_forward", "nll_loss2d_forward")
def _(x: Tensor, target: Tensor, weight: Any, reduction: int, ignore_index: int) -> tuple[Tensor, Any]:
    target = pr.reshape(target, ()) if x.ndim == 1 else target
    counted = target != ignore_index
    shares = counted if weight is None else pr.where(counted, weight[pr.where(counted, target, 0)], 0)
    total = pr.sum(shares) if reduction or x.ndim == 1 else 0
    return nn.nll_loss(x, target, weight, ignore_index, _REDUCTIONS[reduction]), total


converts("mse_loss")(lambda x, target, reduction: nn.mse_loss(x, target, _REDUCTIONS[reduction]))
converts("huber_loss")(
    lambda x, target, reduction, delta: nn.huber_loss(x, target, _REDUCTIONS[reduction], delta)
)


@converts("smooth_l1_loss")
def _(x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    return nn.smooth_l1_loss(x, target, _REDUCTIONS[reduction], beta)


@converts("binary_cross_entropy")
def _(x: Tensor, target: Tensor, weight: Any, reduction: int) -> Tensor:
    return nn.binary_cross_entropy(x, target, weight, _REDUCTIONS[reduction])


@converts("binary_cross_entropy_with_logits")
def _(x: Tensor, target: Tensor, weight: Any, pos_weight: Any, reduction: int) -> Tensor:
    return nn.binary_cross_entropy_with_logits(x, target, weight, _REDUCTIONS[reduction], pos_weight)
