"""Ops that read images between their pixels."""

from functools import partial, reduce
from typing import Any

from primir.frontend.importing.library import choose, internal, nn, pr
from primir.frontend.importing.resizing import Target, interpolated, scaled
from primir.frontend.importing.static import elements, sizes_of
from primir.ir import is_float
from primir.ir.types import FLOAT32, FLOAT64, INT64
from primir.onnx.registry import converts
from primir.ops import Tensor
from primir.ops.library.detection import roi_align
from primir.ops.library.resampling import FILTER_RADII, read_nearest, source_positions
from primir.ops.promotion import cast
from primir.shape import Size, normalize_axes


def _sized(lengths: list[Size], sizes: list[Size], policy: str) -> list[Target]:
    policies = {"stretch": None, "not_larger": pr.minimum, "not_smaller": pr.maximum}
    pick = choose(policies, policy, "the policy")
    if pick is None:
        return list(map(Target, sizes))
    scale = reduce(pick, (cast(size, FLOAT64) / length for size, length in zip(sizes, lengths)))
    return [Target(sizes_of(cast(pr.floor(scale * length + 0.5), INT64))[0], scale) for length in lengths]


def _is_given(x: Any) -> bool:
    return x is not None and not (isinstance(x, Tensor) and x.type.numel == 0)


@converts("Resize", since=11)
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
        targets = [scaled(length, scale) for length, scale in zip(lengths, elements(scales), strict=True)]
    changed = {
        axis: target
        for axis, length, target in zip(axes, lengths, targets, strict=True)
        if crops or target.scale is not None or target.size != length
    }
    if not antialias and (y := interpolated(x, changed, mode, rule, nearest_mode)) is not None:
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


@converts("Resize", "Upsample")
def _(x: Tensor, scales: Any, *, mode: str = "nearest") -> Tensor:
    how: Any = {
        "mode": "linear" if mode == "bilinear" else mode,
        "coordinate_transformation_mode": "asymmetric",
    }
    scales = elements(scales)
    # Before opset 11, an axis that shrinks takes the next pixel, and one that grows the previous.
    for axis, scale in enumerate(scales if mode == "nearest" else ()):
        if isinstance(scale, Tensor) or scale < 1:
            size = scaled(x.sizes[axis], scale).size
            positions = cast(internal.iota(size), FLOAT32) / scale
            x = read_nearest(x, pr.where(scale < 1, pr.ceil(positions), positions), axis, "floor")
            scales[axis] = 1
    return resize(x, None, scales, nearest_mode="floor", **how)


@converts("GridSample")
def _(
    x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return cast(nn.grid_sample(x, grid, mode, padding_mode, bool(align_corners)), x.dtype)


@converts("RoiAlign", since=16)
def align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    alignments = {"half_pixel": True, "output_half_pixel": False}
    aligned = choose(alignments, coordinate_transformation_mode, "the mode")
    largest = choose({"avg": False, "max": True}, mode, "mode")
    size = output_height, output_width
    return roi_align(x, rois * spatial_scale, images, size, sampling_ratio, aligned, largest)


converts("RoiAlign")(partial(align, coordinate_transformation_mode="output_half_pixel"))
