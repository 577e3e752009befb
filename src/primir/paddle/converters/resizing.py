"""Ops that read images between their pixels."""

from functools import reduce
from typing import Any

from primir.frontend.importing.library import choose, internal, nn, pr
from primir.frontend.importing.resizing import Target, interpolated, scaled
from primir.frontend.importing.static import elements, sizes_of
from primir.ir.types import FLOAT32, FLOAT64, INT64
from primir.ops import Tensor
from primir.ops.library.resampling import FILTER_RADII, affine_grid, read_nearest, source_positions
from primir.ops.promotion import cast
from primir.paddle.operands import in_layout, joined
from primir.paddle.registry import converts
from primir.shape import Size, exact_quotient, is_nonnegative

_FILTERS = {"nearest": "nearest", "bicubic": "cubic"} | dict.fromkeys(
    ["linear", "bilinear", "trilinear"], "linear"
)


@converts("linear_interp", "bilinear_interp", "trilinear_interp", "bicubic_interp", "nearest_interp")
def _(
    x: Tensor,
    out_size: Any,
    size_tensor: Any,
    scale_tensor: Any,
    *,
    data_format: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: list[float],
    interp_method: str,
    align_corners: bool,
    align_mode: int,
) -> Tensor:
    mode, rank = choose(_FILTERS, interp_method, "its method"), x.ndim - 2
    sizes = out_size if size_tensor is None else size_tensor
    scales = scale if scale_tensor is None else elements(scale_tensor)
    if sizes is None and not (scales and all(isinstance(s, Tensor) or s > 0 for s in scales)):
        sizes = [out_d, out_h, out_w][-rank:]
    centred = mode == "cubic" or (mode == "linear" and align_mode == 0)
    rule = "align_corners" if align_corners else "half_pixel" if centred else "asymmetric"

    def resized(x: Tensor) -> Tensor:
        if sizes is not None:
            return _resized(x, list(map(Target, sizes_of(joined(sizes)))), mode, rule)
        return _resized(x, list(map(scaled, x.sizes[2:], scales * rank)), mode, rule)

    return in_layout(data_format, x, resized)


def _resized(x: Tensor, targets: list[Target], mode: str, rule: str) -> Tensor:
    """Where no size changes, Paddle copies, whatever the scale. A single output reads the first input."""
    axes = list(zip(range(2, x.ndim), x.sizes[2:], targets, strict=True))
    changed = {axis: t for axis, length, t in axes if t != Target(length)}
    regular = all(_is_regular(x.sizes[axis], t.size, mode, rule) for axis, t in changed.items())
    if regular and (y := interpolated(x, changed, mode, rule, "floor")) is not None:
        return y
    same = reduce(pr.logical_and, [cast(length, INT64) == t.size for _, length, t in axes])
    for axis, (size, scale) in reversed(changed.items()):
        length = x.sizes[axis]
        if mode == "nearest":
            positions = _rounded_positions(rule, length, size, scale)
        else:
            first = -0.5 if rule == "half_pixel" else 0
            positions = pr.where(cast(size, INT64) > 1, source_positions(rule, length, size, scale), first)
        positions = pr.where(same, cast(internal.iota(size), positions.dtype), positions)
        if mode == "nearest":
            x = read_nearest(x, positions, axis, "round_prefer_ceil" if rule == "align_corners" else "floor")
        else:
            x = internal.resample(x, positions, None, axis, mode, FILTER_RADII[mode])
    return x


def _is_regular(length: Size, size: Size, mode: str, rule: str) -> bool:
    """Whether Paddle surely reads where `pr.nn.interpolate` does."""
    copies = exact_quotient(size, length)
    if mode == "nearest":
        return isinstance(copies, int) and copies.bit_count() == 1
    return rule == "align_corners" or copies is not None or is_nonnegative(size - 2)


def _rounded_positions(rule: str, length: Size, size: Size, scale: Any) -> Tensor:
    """Paddle multiplies by a float32 ratio. At a whole position, the rounding decides which pixel is read."""
    old, new = (cast(n - (rule == "align_corners"), FLOAT32) for n in (length, size))
    by_sizes = scale is None or rule == "align_corners"
    ratio = old / pr.maximum(new, 1) if by_sizes else cast(1 / cast(scale, FLOAT64), FLOAT32)
    return cast(internal.iota(size), FLOAT32) * ratio


@converts("grid_sample")
def _(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    return nn.grid_sample(x, grid, mode, padding_mode, align_corners)


@converts("affine_grid")
def _(theta: Tensor, shape: Any, *, align_corners: bool) -> Tensor:
    return affine_grid(theta, sizes_of(joined(shape))[2:], align_corners)
