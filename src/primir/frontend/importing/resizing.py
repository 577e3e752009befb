"""Resizing in the general form of ONNX's `Resize`, which covers the other formats' too."""

import math
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

from primir.errors import ArgumentError
from primir.frontend.importing.library import choose, internal, nn, pr
from primir.frontend.importing.static import elements, sizes_of
from primir.ir import is_float
from primir.ir.types import FLOAT32, FLOAT64, INT64
from primir.ops import Tensor
from primir.ops.core.sources import size_of
from primir.ops.library.resampling import FILTER_RADII, read_nearest, source_positions
from primir.ops.promotion import cast
from primir.shape import Size, normalize_axes

_LINEAR_MODES = {3: "linear", 4: "bilinear", 5: "trilinear"}


class Target(NamedTuple):
    """An axis's new size, and its scale if that is not just the ratio of the sizes."""

    size: Size
    scale: Any = None


def _scaled(length: Size, scale: Any) -> Target:
    if isinstance(scale, Tensor):
        return Target(size_of(pr.floor(scale * length)), cast(scale, FLOAT64))
    if not 0 < scale < math.inf:
        raise ArgumentError(f"a scale must be positive, not {scale}")
    # The float in the file stands for a simple ratio, with which a symbolic size stays an expression.
    ratio = Fraction(scale).limit_denominator(10**5)
    return Target(length * ratio.numerator // ratio.denominator, None if ratio.denominator == 1 else scale)


def _sized(lengths: list[Size], sizes: list[Size], policy: str) -> list[Target]:
    pick = choose(
        {"stretch": None, "not_larger": pr.minimum, "not_smaller": pr.maximum}, policy, "the policy"
    )
    if pick is None:
        return list(map(Target, sizes))
    scale = reduce(pick, (cast(size, FLOAT64) / length for size, length in zip(sizes, lengths)))
    return [Target(sizes_of(cast(pr.floor(scale * length + 0.5), INT64))[0], scale) for length in lengths]


def _is_given(x: Any) -> bool:
    return x is not None and not (isinstance(x, Tensor) and x.type.numel == 0)


def resize(
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    axes: Any = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    keep_aspect_ratio_policy: str = "stretch",
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Tensor:
    axes, rule, dtype = normalize_axes(axes, x.ndim), coordinate_transformation_mode, x.dtype
    lengths, crops = [x.sizes[axis] for axis in axes], rule == "tf_crop_and_resize"
    if _is_given(sizes):
        targets = _sized(lengths, sizes_of(sizes), keep_aspect_ratio_policy)
    else:
        targets = [_scaled(length, scale) for length, scale in zip(lengths, elements(scales), strict=True)]
    changed = {
        axis: target
        for axis, length, target in zip(axes, lengths, targets, strict=True)
        if crops or target.scale is not None or target.size != length
    }
    if not antialias and (y := _interpolated(x, changed, mode, rule, nearest_mode)) is not None:
        return y
    x = x if mode == "nearest" or is_float(dtype) else cast(x, FLOAT32)
    for axis, (size, scale) in reversed(changed.items()):
        length = x.sizes[axis]
        region = cast(roi, FLOAT64)[axes.index(axis) :: len(axes)] if crops and _is_given(roi) else (0, 1)
        positions = source_positions(rule, length, size, scale, list(region))
        if mode == "nearest":
            x = read_nearest(x, positions, axis, nearest_mode)
        else:
            radius: Size
            radius, widening = choose(FILTER_RADII, mode, "mode"), None
            if antialias:
                widening = cast(size, FLOAT64) / length if scale is None else cast(scale, FLOAT64)
                (radius,) = sizes_of(cast(pr.ceil(radius / pr.minimum(widening, 1)), INT64))
            x = internal.resample(x, positions, widening, axis, mode, radius, cubic_coeff_a, exclude_outside)
        if crops:
            outside = pr.expand_dims((positions < 0) | (positions > length - 1), range(1, x.ndim - axis))
            x = pr.where(outside, cast(extrapolation_value, x.dtype), x)
    return x if x.dtype == dtype else cast(pr.round(x), dtype)


def _interpolated(
    x: Tensor, changed: dict[int, Target], mode: str, rule: str, rounding: str
) -> Tensor | None:
    """The result, if `pr.nn.interpolate` computes just this. That is how PyTorch's resizing comes back."""
    if not changed or min(changed) < 2 or any(target.scale is not None for target in changed.values()):
        return None
    size = [changed[axis].size if axis in changed else x.sizes[axis] for axis in range(2, x.ndim)]
    if (mode, rule, rounding) == ("nearest", "asymmetric", "floor"):
        return nn.interpolate(x, size)
    if mode == "linear" and rule in ("half_pixel", "align_corners") and is_float(x.dtype) and x.ndim <= 5:
        return nn.interpolate(x, size, mode=_LINEAR_MODES[x.ndim], align_corners=rule == "align_corners")
    return None
