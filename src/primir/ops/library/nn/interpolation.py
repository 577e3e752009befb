"""Resizing, one axis at a time: each output is a weighted sum of a few neighbouring inputs."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

from primir.errors import ArgumentError, ArgumentTypeError, ShapeError
from primir.ir import is_float
from primir.ir.types import FLOAT64, INT64
from primir.ops.core.elementwise import floor, maximum, minimum
from primir.ops.core.sources import iota, require_size
from primir.ops.core.views import broadcast_to, expand_dims, reshape
from primir.ops.library.indexing import take
from primir.ops.library.nn.arguments import check_choice, per_axis
from primir.ops.library.nn.pooling import adaptive_average_pool
from primir.ops.operator import declare
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor
from primir.shape import Shape, Size, exact_quotient, max_size

interpolate = declare(__file__, "nn").interpolate

_CUBIC_SHARPNESS = -0.75


class _Resize(NamedTuple):
    """An axis's new `size`. Every `outputs` of its elements cover `inputs` of the old ones."""

    size: Size
    inputs: Size
    outputs: Size

    def position(self, offset: float) -> Tensor:
        """Where each output lies. Dividing last keeps whole positions exact."""
        return (cast(iota(self.size), FLOAT64) + offset) * self.inputs / self.outputs


# The first input that each output reads, and a weight for it and for each one after it.
_Taps = tuple[Tensor, list[Tensor]]


def _linear(position: Tensor) -> _Taps:
    position = maximum(position, 0)
    t = position - floor(position)
    return floor(position), [1 - t, t]


def _cubic(position: Tensor) -> _Taps:
    a, t = _CUBIC_SHARPNESS, position - floor(position)
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [a * d * (1 - d) ** 2 for d in (t, 1 - t)]
    return floor(position) - 1, [far[0], *near, far[1]]


# Each smooth mode's taps, and the number of spatial axes that its name stands for.
_FILTERS: dict[str, tuple[Callable[[Tensor], _Taps], int]] = {
    "linear": (_linear, 1),
    "bilinear": (_linear, 2),
    "trilinear": (_linear, 3),
    "bicubic": (_cubic, 2),
}


def _read(x: Tensor, axis: int, index: Tensor) -> Tensor:
    return take(x, minimum(maximum(cast(index, INT64), 0), x.sizes[axis] - 1), axis)


def _nearest(x: Tensor, axis: int, resize: _Resize, offset: float) -> Tensor:
    if (copies := exact_quotient(resize.outputs, resize.inputs)) is None:
        return _read(x, axis, resize.position(offset))
    single = expand_dims(x, axis + 1)
    repeated = broadcast_to(single, single.type.with_size(axis + 1, copies).shape)
    return reshape(repeated, x.type.with_size(axis, resize.size).shape)


def _filtered(x: Tensor, axis: int, resize: _Resize, mode: str, align_corners: bool) -> Tensor:
    if align_corners:
        position = _Resize(resize.size, x.sizes[axis] - 1, max_size(resize.size - 1, 1)).position(0)
    else:
        position = resize.position(0.5) - 0.5
    first, weights = _FILTERS[mode][0](position)
    terms = (
        _read(x, axis, first + tap) * expand_dims(cast(weight, x.dtype), range(1, x.ndim - axis))
        for tap, weight in enumerate(weights)
    )
    return reduce(Tensor.__add__, terms)


def _scaled(length: Size, factor: Any, recompute: bool) -> _Resize:
    if not isinstance(factor, int | float) or not 1e-6 <= factor < math.inf:
        raise ArgumentError(f"scale_factor must be a positive number, not {factor!r}")
    ratio = Fraction(factor).limit_denominator(10**6)
    size = length * ratio.numerator // ratio.denominator
    return _Resize(size, length, size) if recompute else _Resize(size, ratio.denominator, ratio.numerator)


@interpolate.decomposition
def _(
    x: Tensor,
    *,
    size: Shape | None,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
) -> Tensor:
    space, rank = x.sizes[2:], x.ndim - 2
    check_choice("mode", mode, ("nearest", "nearest-exact", "area", *_FILTERS))
    if rank < 1 or (mode in _FILTERS and rank != _FILTERS[mode][1]):
        raise ShapeError(f"mode {mode!r} does not fit an input with {x.ndim} axes")
    if (size is None) == (scale_factor is None):
        raise ArgumentError("give either size or scale_factor")
    if align_corners is not None and mode not in _FILTERS:
        raise ArgumentError(f"align_corners has no meaning in mode {mode!r}")
    if not (is_float(x.dtype) or mode.startswith("nearest")):
        raise ArgumentTypeError(f"mode {mode!r} needs floats")
    if size is None:
        factors = per_axis("scale_factor", scale_factor, rank)
        resizes = [_scaled(old, factor, bool(recompute_scale_factor)) for old, factor in zip(space, factors)]
    else:
        resizes = [_Resize(new, old, new) for old, new in zip(space, per_axis("size", size, rank))]
    for length in (*space, *(resize.size for resize in resizes)):
        require_size(1, "<=", length, "the spatial sizes of the input and the output must be positive")
    if mode == "area":
        return adaptive_average_pool(x, output_size=tuple(resize.size for resize in resizes))
    for axis, resize in reversed(list(enumerate(resizes, 2))):
        if mode in _FILTERS:
            x = _filtered(x, axis, resize, mode, bool(align_corners))
        else:
            x = _nearest(x, axis, resize, 0.5 if mode == "nearest-exact" else 0)
    return x
