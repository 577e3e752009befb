"""Convolution and pooling."""

from typing import Any

from primir.frontend.importing.library import choose, internal, pr
from primir.frontend.importing.static import sizes_of, static
from primir.frontend.importing.windows import (
    Geometry,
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
from primir.paddle.operands import in_layout, joined
from primir.paddle.registry import converts
from primir.paddle.scope import Call
from primir.shape import ceil_div, min_size

_PADDING_RULES = {"EXPLICIT": "NOTSET", "VALID": "VALID", "SAME": "SAME_UPPER"}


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
        moves: dict[str, Any] = {"strides": g.stride, "dilations": g.dilation, "pads": [*g.before, *after]}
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
def _(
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
            return _binned(pooling_type, x, None if global_pooling else kernel_size)
        g = geometry(x, static(joined(kernel_size), "the size of its kernel"), **_window(**window))
        y = max_pool(x, g, ceil_mode) if largest else _averaged(x, g, ceil_mode, exclusive)
        return _within_input(y, x, g) if ceil_mode else y

    return in_layout(data_format, x, pooled)


def _binned(kind: str, x: Tensor, bins: Any) -> Tensor:
    sizes = 1 if bins is None else [None if size == -1 else size for size in sizes_of(joined(bins))]
    return of_rank(f"adaptive_{kind}_pool", x)(x, sizes)


def _averaged(x: Tensor, g: Geometry, ceil_mode: bool, exclusive: bool) -> Tensor:
    if exclusive or g.symmetric:
        return average_pool(x, g, ceil_mode, not exclusive)
    # Of the padding after an axis, Paddle counts only as much as there is before it.
    counted = list(map(min_size, g.before, g.after))
    x = pr.pad(x, [(0, 0), (0, 0), *zip(g.before, counted)])
    rest = g._replace(before=[0] * len(counted), after=[a - b for a, b in zip(g.after, counted)])
    return average_pool(x, rest, ceil_mode, False)


def _within_input(y: Tensor, x: Tensor, g: Geometry) -> Tensor:
    """With `ceil_mode`, Paddle also pools a last window of padding alone, and gives nonsense for it."""
    for length, count, size, step, _, before, after in zip(x.sizes[2:], y.sizes[2:], *g):
        if not (isinstance(after, int) and size >= step + after):
            expected = ceil_div(length + before + after - size, step) + 1
            require_size(count, "==", expected, "with ceil_mode, the last window must reach the input")
    return y


@converts("max_pool2d_with_index", "max_pool3d_with_index")
def _(
    call: Call,
    x: Tensor,
    *,
    kernel_size: list[int],
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool = False,
    **window: Any,
) -> Any:
    if global_pooling or adaptive:
        return _binned("max", x, None if global_pooling else kernel_size)
    g = geometry(x, kernel_size, **_window(**window))
    y = _within_input(max_pool(x, g, True), x, g) if ceil_mode else max_pool(x, g, False)
    return (y, internal.window_pool(x, "argmax", *g, ceil_mode)) if call.wants(1) else y


def _patch_geometry(x: Tensor, kernel_sizes: Any, strides: Any, paddings: Any, dilations: Any) -> Any:
    return geometry(x, kernel_sizes, strides=strides, pads=paddings, dilations=dilations)


@converts("unfold")
def _(x: Tensor, **window: Any) -> Tensor:
    patches = pr.permute_dims(unfold(x, list(map(Window, *_patch_geometry(x, **window)))), (0, 1, 3, 5, 2, 4))
    return pr.reshape(patches, (x.sizes[0], numel(patches.sizes[1:4]), numel(patches.sizes[4:])))


converts("fold")(
    lambda x, *, output_sizes, **window: sum_patches(x, _patch_geometry(x, **window), output_sizes)
)
