"""Winograd's F(2, 3): two outputs of a three-tap filter from four products instead of six.

Each output still depends on its own three inputs alone, so a NaN or a huge value spreads no further than it
would otherwise. The longer variants, which save more, do not have this property.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from primir.ir import Graph, Op, Value
from primir.ir.types import FLOAT32, FLOAT64
from primir.kernels.indices import view_of
from primir.ops.core.sources import iota
from primir.ops.core.views import concat, expand_dims, pad_axis, reshape, slice_axis, swapaxes
from primir.ops.expansion import graph_of
from primir.ops.library.nn.convolution import correlate, correlate_stacked
from primir.ops.library.nn.sliding import Window
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor
from primir.shape import Size, ceil_div, estimate

# From so many channels on, the products saved outweigh the additions. A second axis gains little more.
_MIN_CHANNELS = 64
_MIN_OUTPUTS_PER_TAP = 4


def fewer_products(op: Op, operands: Sequence[Value]) -> Graph | None:
    """A cheaper `correlate`, if there is one."""
    x, weight = operands
    slides = [Window(*window) for window in op.attrs["windows"]]
    axis = next((axis for axis, window in enumerate(slides, 2) if window[:3] == (3, 1, 1)), None)
    is_wide = op.attrs["groups"] == 1 and min(map(estimate, weight.shape[:2])) >= _MIN_CHANNELS
    # The filter is transformed once if it is a weight, and otherwise on every call.
    is_once = bool(view_of(weight).source.made_by("weight"))
    repays = is_once or estimate(op.result.type.numel) >= _MIN_OUTPUTS_PER_TAP * estimate(weight.type.numel)
    if axis is None or not (is_wide and repays) or x.dtype not in (FLOAT32, FLOAT64):
        return None
    return graph_of(partial(_in_pairs, slides, axis, op.result.shape[axis]), [x.type, weight.type])


def _in_pairs(slides: Sequence[Window], axis: int, length: Size, x: Tensor, weight: Tensor) -> Tensor:
    for position, window in enumerate(slides, 2):
        # An odd number of outputs needs one more input.
        x = pad_axis(x, position, window.before, window.after + (position == axis))
    d0, d1, d2, d3 = (slice_axis(x, axis, start, 2, ceil_div(length, 2)) for start in range(4))
    g0, g1, g2 = (slice_axis(weight, axis, tap, 1, 1) for tap in range(3))
    images = concat([d0 - d2, d1 + d2, d2 - d1, d1 - d3])
    filters = concat([g0, (g0 + g2 + g1) / 2, (g0 + g2 - g1) / 2, g2])
    rest = [Window(1, 1, 1) if i == axis else Window(*window[:3]) for i, window in enumerate(slides, 2)]
    return slice_axis(_outputs(correlate_stacked(images, filters, rest, 4), axis), axis, 0, 1, length)


def _outputs(products: Tensor, axis: int) -> Tensor:
    """`m1 + (m2 + m0)` and `m1 - (m2 + m3)` by turns, as one expression that fuses with what follows."""
    count = products.sizes[0] // 4
    m = expand_dims(reshape(products, (4, count, *products.sizes[1:])), axis + 2)
    m1, m2 = (reshape(slice_axis(m, 0, i, 1, 1), m.sizes[1:]) for i in (1, 2))
    ends = reshape(swapaxes(slice_axis(m, 0, 0, 3, 2), 0, axis + 2), m1.type.with_size(axis + 1, 2).shape)
    sign = expand_dims(cast(1 - 2 * iota(2), m.dtype), range(1, m1.ndim - axis - 1))
    doubled = products.type.with_size(axis, 2 * products.sizes[axis])
    return reshape(m1 + sign * (m2 + ends), (count, *doubled.shape[1:]))


correlate.definition.attach("cheaper_form", fewer_products)
