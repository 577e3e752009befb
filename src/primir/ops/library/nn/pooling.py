"""Pooling: reductions over windows, or over bins whose count is given."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from primir.errors import ArgumentError
from primir.ir.types import INT32
from primir.ops.core.elementwise import maximum, minimum, truncate_divide, where
from primir.ops.core.reduction import Axes, extreme, max, min, sum, unreduce
from primir.ops.core.sources import iota, require_size
from primir.ops.core.views import expand_dims, numel, reshape
from primir.ops.library.indexing import take
from primir.ops.library.nn.arguments import check_spatial_rank, per_axis
from primir.ops.library.nn.sliding import Window, unfold
from primir.ops.operator import Operator, declare
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor, as_tensor
from primir.shape import Shape, Size, ceil_div, exact_quotient

ops = declare(__file__, "nn")
first_max = ops.first_max

first_max.decomposition(lambda x, *, axis: max(x, axis))


@first_max.jvp
def _(dx: Tensor, x: Tensor, y: Tensor, *, axis: Axes) -> Tensor:
    window = [size if i in axis else 1 for i, size in enumerate(x.sizes)]
    order = reshape(cast(iota(numel(window)), INT32), window)
    wins = (x == unreduce(y, x, axis)) | (x != x)
    first = min(where(wins, order, np.iinfo(INT32).max), axis, keepdims=True)
    return sum(where(order == first, dx, 0), axis)


def _slides(x: Tensor, rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> list[Window]:
    check_spatial_rank(x, rank)
    sizes, pads = per_axis("kernel_size", kernel_size, rank, 1), per_axis("padding", padding, rank, 0)
    if any(2 * pad > size for pad, size in zip(pads, sizes)):
        raise ArgumentError("padding can be at most half of kernel_size")
    steps = sizes if stride in (None, ()) else per_axis("stride", stride, rank, 1)
    return list(map(Window, sizes, steps, per_axis("dilation", dilation, rank, 1), pads, pads))


def _max_pool(rank: int, x: Tensor, *, ceil_mode: bool, **window: Any) -> Tensor:
    slides = _slides(x, rank, **window)
    lowest = extreme(x.dtype, largest=False)
    patches = unfold(x, [w.overhanging() for w in slides] if ceil_mode else slides, lowest)
    return first_max(patches, range(1 - 2 * rank, 0, 2))


def _average_pool(
    rank: int,
    x: Tensor,
    *,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
    **window: Any,
) -> Tensor:
    slides = _slides(x, rank, dilation=1, **window)
    total = sum(
        unfold(x, [w.overhanging() for w in slides] if ceil_mode else slides), range(1 - 2 * rank, 0, 2)
    )
    if divisor_override == 0:
        raise ArgumentError("divisor_override cannot be 0")
    if divisor_override or (not ceil_mode and (count_include_pad or not any(w.before for w in slides))):
        return total * (1 / (divisor_override or math.prod(w.size for w in slides)))
    for axis, w in enumerate(slides, -rank):
        margin = w.before if count_include_pad else 0
        start = iota(total.sizes[axis]) * w.step - w.before
        count = minimum(start + w.size, x.sizes[axis] + margin) - maximum(start, -margin)
        total = total * expand_dims(1 / cast(count, x.dtype), range(1, -axis))
    return total


# Takes a tensor, the axis of its bins' elements, their counts, and which are real if not all are.
_BinReduction = Callable[[Tensor, int, Any, Tensor | None], Tensor]


def _bin_max(x: Tensor, axis: int, count: Any, real: Tensor | None) -> Tensor:
    return first_max(x, axis)


def _bin_mean(x: Tensor, axis: int, count: Any, real: Tensor | None) -> Tensor:
    return sum(x if real is None else where(real, x, 0), axis) * (1 / cast(count, x.dtype))


def _pool_bins(x: Tensor, axis: int, bins: Size, reduce: _BinReduction) -> Tensor:
    length, trailing = x.sizes[axis], x.sizes[axis + 1 :]
    for size in (length, bins):
        require_size(1, "<=", size, "the spatial sizes of the input and the output must be positive")
    if (width := exact_quotient(length, bins)) is not None:
        return reduce(reshape(x, (*x.sizes[:axis], bins, width, *trailing)), axis + 1, width, None)
    # Bins differ in width. A short one repeats its last element.
    bin = expand_dims(iota(bins), 1)
    start, end = truncate_divide(bin * length, bins), truncate_divide((bin + 1) * length + bins - 1, bins)
    index, ones = start + iota(ceil_div(length, bins) + 1), [1] * len(trailing)
    count, real = reshape(end - start, (bins, *ones)), reshape(index < end, (*index.sizes, *ones))
    return reduce(take(x, minimum(index, end - 1), axis), axis + 1, count, real)


def _adaptive_pool(reduce: _BinReduction, x: Tensor, *, output_size: Shape) -> Tensor:
    # The last axis goes first, so that among equals the first in row-major order wins.
    for axis, bins in zip(range(x.ndim)[::-1], output_size[::-1]):
        x = _pool_bins(x, axis, bins, reduce)
    return x


adaptive_average_pool = partial(_adaptive_pool, _bin_mean)


def _define_adaptive(op: Operator, rank: int, decomposition: Callable[..., Tensor]) -> None:
    @op.builder
    def _(input: Any, output_size: Any) -> Tensor:
        x = as_tensor(input)
        check_spatial_rank(x, rank)
        wanted = per_axis("output_size", output_size, rank)
        return op.build(x, [old if new is None else new for old, new in zip(x.sizes[-rank:], wanted)])

    op.decomposition(decomposition)


for _rank in (1, 2, 3):
    getattr(ops, f"max_pool{_rank}d").decomposition(partial(_max_pool, _rank))
    getattr(ops, f"avg_pool{_rank}d").decomposition(partial(_average_pool, _rank))
    _define_adaptive(getattr(ops, f"adaptive_max_pool{_rank}d"), _rank, partial(_adaptive_pool, _bin_max))
    _define_adaptive(getattr(ops, f"adaptive_avg_pool{_rank}d"), _rank, adaptive_average_pool)
