"""Convolution, pooling and resizing."""

from collections.abc import Sequence
from typing import Any

from primir.frontend.importing.library import choose, internal, nn, pr
from primir.frontend.importing.resizing import resize
from primir.frontend.importing.static import elements, sizes_of, static
from primir.frontend.importing.windows import (
    average_pool,
    convolve,
    convolve_transposed,
    geometry,
    max_pool,
    of_rank,
    sum_patches,
)
from primir.ops import Tensor
from primir.ops.core.sources import require_size
from primir.ops.core.views import numel
from primir.ops.library.nn.sliding import Window, unfold
from primir.ops.library.resampling import affine_grid
from primir.paddle.operands import in_layout, joined
from primir.paddle.registry import converts
from primir.shape import ceil_div

_PADDING_RULES = {"EXPLICIT": "NOTSET", "VALID": "VALID", "SAME": "SAME_UPPER"}
_FILTERS = {
    "nearest": "nearest",
    "bicubic": "cubic",
    **dict.fromkeys(["linear", "bilinear", "trilinear"], "linear"),
}


def _window(
    strides: list[int], paddings: list[int], padding_algorithm: str = "EXPLICIT", dilations: Any = None
) -> dict[str, Any]:
    """The arguments of `geometry`. Each axis has one padding, or one for each of its ends."""
    rule = choose(_PADDING_RULES, padding_algorithm, "its padding")
    pads = paddings * 2 if len(paddings) == len(strides) else paddings[::2] + paddings[1::2]
    dilations = None if padding_algorithm == "SAME" else dilations
    return {"strides": strides, "pads": pads, "auto_pad": rule, "dilations": dilations}


@converts("conv2d", "depthwise_conv2d", "conv3d")
def _(x: Tensor, weight: Tensor, *, groups: int, data_format: str, **window: Any) -> Tensor:
    return in_layout(data_format, x, lambda x: convolve(x, weight, group=groups, **_window(**window)))


@converts("conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose")
def _(
    x: Tensor,
    weight: Tensor,
    output_size: Any = (),
    *,
    output_padding: list[int],
    groups: int,
    data_format: str,
    **window: Any,
) -> Tensor:
    def transposed(x: Tensor) -> Tensor:
        g = geometry(x, weight.sizes[2:], **_window(**window))
        extra, after = output_padding, g.after
        if wanted := sizes_of(joined(output_size)):
            whole = ((length - 1) * step + span for length, step, span in zip(x.sizes[2:], g.stride, g.spans))
            extra, after = [], [n - cut - size for n, cut, size in zip(whole, g.before, wanted, strict=True)]
        moves = {"strides": g.stride, "dilations": g.dilation, "pads": [*g.before, *after]}
        return convolve_transposed(x, weight, group=groups, output_padding=extra, **moves)

    return in_layout(data_format, x, transposed)


@converts("deformable_conv")
def _(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Any = None,
    *,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    deformable_groups: int,
    groups: int,
    im2col_step: int,
) -> Tensor:
    return internal.deformable_convolution(
        x, weight, offset, mask, strides, paddings, dilations, groups, deformable_groups
    )


@converts("pool2d", "pool3d")
def pool(
    x: Tensor,
    kernel_size: Any,
    *,
    pooling_type: str,
    data_format: str,
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool,
    exclusive: bool,
    **window: Any,
) -> Tensor:
    largest = choose({"max": True, "avg": False}, pooling_type, "its type")

    def pooled(x: Tensor) -> Tensor:
        if global_pooling or adaptive:
            bins = 1 if global_pooling else sizes_of(joined(kernel_size))
            return of_rank(f"adaptive_{pooling_type}_pool", x)(x, bins)
        g = geometry(x, static(joined(kernel_size), "the size of its kernel"), **_window(**window))
        y = max_pool(x, g, ceil_mode) if largest else average_pool(x, g, ceil_mode, not exclusive)
        # Paddle would also pool a last window that lies wholly in the padding, and give nonsense for it.
        for length, count, size, step, _, before, after in zip(x.sizes[2:], y.sizes[2:], *g):
            if ceil_mode and not (isinstance(after, int) and size >= step + after):
                expected = ceil_div(length + before + after - size, step) + 1
                require_size(count, "==", expected, "with ceil_mode, the last window must reach the input")
        return y

    return in_layout(data_format, x, pooled)


@converts("max_pool2d_with_index", "max_pool3d_with_index")
def _(x: Tensor, *, ceil_mode: bool = False, **window: Any) -> Tensor:
    layout = {"pooling_type": "max", "data_format": "NCHW", "exclusive": True}
    return pool(x, ceil_mode=ceil_mode, **layout, **window)  # type: ignore[arg-type]


def _patch_geometry(x: Tensor, kernel_sizes: Any, strides: Any, paddings: Any, dilations: Any) -> Any:
    return geometry(x, kernel_sizes, strides=strides, pads=paddings, dilations=dilations)


@converts("unfold")
def _(x: Tensor, **window: Any) -> Tensor:
    patches = pr.permute_dims(unfold(x, list(map(Window, *_patch_geometry(x, **window)))), (0, 1, 3, 5, 2, 4))
    return pr.reshape(patches, (x.sizes[0], numel(patches.sizes[1:4]), numel(patches.sizes[4:])))


converts("fold")(
    lambda x, *, output_sizes, **window: sum_patches(x, _patch_geometry(x, **window), output_sizes)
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
    mode, axes = choose(_FILTERS, interp_method, "its method"), range(2, x.ndim)
    given = out_size if size_tensor is None else size_tensor
    scales: Sequence[Any] = scale if scale_tensor is None else elements(scale_tensor)
    if given is None and not (scales and all(isinstance(s, Tensor) or s > 0 for s in scales)):
        given = [out_d, out_h, out_w][-len(axes) :]
    centred = mode == "cubic" or (mode == "linear" and align_mode == 0)
    options: dict[str, Any] = {
        "scales": list(scales) * (len(axes) if len(scales) == 1 else 1),
        "sizes": joined(given),
        "coordinate_transformation_mode": (
            "align_corners" if align_corners else "half_pixel" if centred else "asymmetric"
        ),
        "nearest_mode": "round_prefer_ceil" if align_corners else "floor",
    }
    return in_layout(data_format, x, lambda x: resize(x, axes=axes, mode=mode, **options))


@converts("grid_sample")
def _(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    return nn.grid_sample(x, grid, mode, padding_mode, align_corners)


@converts("affine_grid")
def _(theta: Tensor, shape: Any, *, align_corners: bool) -> Tensor:
    return affine_grid(theta, sizes_of(joined(shape))[2:], align_corners)
