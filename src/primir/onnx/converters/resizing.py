"""Ops that read images between their pixels."""

from functools import partial
from typing import Any

from primir.frontend.importing.library import choose, nn
from primir.frontend.importing.resizing import resize
from primir.onnx.registry import converts
from primir.ops import Tensor
from primir.ops.library.detection import roi_align
from primir.ops.promotion import cast

converts("Resize", since=11)(resize)


@converts("Resize", "Upsample")
def _(x: Tensor, scales: Any, *, mode: str = "nearest") -> Tensor:
    mode = "linear" if mode == "bilinear" else mode
    return resize(
        x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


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
    aligned = choose(
        {"half_pixel": True, "output_half_pixel": False}, coordinate_transformation_mode, "the mode"
    )
    largest = choose({"avg": False, "max": True}, mode, "mode")
    return roi_align(
        x, rois * spatial_scale, images, (output_height, output_width), sampling_ratio, aligned, largest
    )


converts("RoiAlign")(partial(align, coordinate_transformation_mode="output_half_pixel"))
