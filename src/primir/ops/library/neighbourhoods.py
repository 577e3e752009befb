"""Pooling and normalisation over windows, in the general forms that model files use."""

import math
from typing import Any

import numpy as np

from primir.ir import is_float
from primir.ops.core.elementwise import where
from primir.ops.core.reduction import min, sum, unreduce
from primir.ops.core.sources import iota
from primir.ops.core.views import expand_dims, numel, pad_axis, reshape, windows
from primir.ops.library.nn.arguments import check_choice
from primir.ops.library.nn.pooling import first_max
from primir.ops.library.nn.sliding import Window, unfold
from primir.ops.operator import declare
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor

ops = declare(__file__, "internal")


@ops.window_pool.decomposition
def _(
    x: Tensor,
    *,
    reduction: str,
    kernel: Any,
    stride: Any,
    dilation: Any,
    before: Any,
    after: Any,
    ceil_mode: bool,
) -> Tensor:
    check_choice("reduction", reduction, ("max", "argmax", "sum", "mean", "padded_mean"))
    declared = list(map(Window, kernel, stride, dilation, before, after))
    # Padding that depends on a size is made to fit the last window, so nothing overhangs it.
    slides = [w.overhanging() if ceil_mode and isinstance(w.after, int) else w for w in declared]
    space, elements = x.sizes[-len(slides) :], tuple(range(x.ndim - len(slides) + 1, x.ndim + len(slides), 2))
    if reduction in ("max", "argmax"):
        patches = unfold(x, slides, -math.inf if is_float(x.dtype) else np.iinfo(x.dtype).min)
        largest = first_max(patches, elements)
        if reduction == "max":
            return largest
        nowhere = np.iinfo(np.int64).max
        places = unfold(reshape(iota(numel(space)), space), slides, nowhere)
        wins = (patches == unreduce(largest, patches, elements)) | (patches != patches)
        return min(where(wins, places, nowhere), elements)
    total = sum(unfold(x, slides), elements, x.dtype)
    for axis, w in enumerate(declared if reduction != "sum" else (), -len(slides)):
        low, high = (-w.before, x.sizes[axis] + w.after) if reduction == "padded_mean" else (0, x.sizes[axis])
        taps = expand_dims(iota(total.sizes[axis]) * w.step - w.before, 1) + iota(w.size) * w.dilation
        count = cast(sum((taps >= low) & (taps < high), 1), x.dtype)
        total = total * expand_dims(1 / count, range(1, -axis))
    return total


@ops.response_norm.decomposition
def _(x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    squares = windows(pad_axis(x * x, 1, (size - 1) // 2, size // 2), 1, size)
    return x * (bias + alpha / size * sum(squares, 2)) ** -beta
