"""Convolution and pooling."""

from typing import Any

from primir.frontend.importing.library import internal, linalg, pr, rounding_once
from primir.frontend.importing.static import sizes_of, static
from primir.frontend.importing.windows import (
    average_pool,
    convolve,
    convolve_transposed,
    geometry,
    max_pool,
    plus_bias,
    sum_patches,
)
from primir.onnx.registry import converts
from primir.onnx.scope import Call
from primir.ops import Tensor
from primir.ops.core.views import numel

converts("Conv")(convolve)
converts("ConvTranspose")(rounding_once(convolve_transposed))


@converts("DeformConv")
@rounding_once
def _(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Any = None,
    mask: Any = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **window: Any,
) -> Tensor:
    g = geometry(x, weight.sizes[2:], **window)
    y = internal.deformable_convolution(
        x, weight, offset, mask, g.stride, g.before, g.dilation, group, offset_group
    )
    return plus_bias(y, bias)


@converts("MaxPool")
def _(call: Call, x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, **window: Any) -> Any:
    g = geometry(x, (), **window)
    y = max_pool(x, g, bool(ceil_mode))
    if not call.wants(1):
        return y
    places, (batch, channels, *space) = internal.window_pool(x, "argmax", *g, ceil_mode), x.sizes
    if storage_order:
        places = pr.ravel(pr.reshape(internal.iota(numel(space)), space[::-1]).T)[places]
    planes = pr.reshape(internal.iota(batch * channels), (batch, channels, *[1] * len(space)))
    return y, planes * numel(space) + places


@converts("AveragePool")
def _(x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **window: Any) -> Tensor:
    return average_pool(x, geometry(x, (), **window), bool(ceil_mode), bool(count_include_pad))


@converts("LpPool")
def _(x: Tensor, *, p: int = 2, ceil_mode: int = 0, **window: Any) -> Tensor:
    return internal.window_pool(abs(x) ** p, "sum", *geometry(x, (), **window), ceil_mode) ** (1 / p)


converts("GlobalAveragePool")(lambda x: pr.mean(x, axis=range(2, x.ndim), keepdims=True))
converts("GlobalMaxPool")(lambda x: pr.max(x, axis=range(2, x.ndim), keepdims=True))
converts("GlobalLpPool")(lambda x, *, p=2: linalg.vector_norm(x, axis=range(2, x.ndim), keepdims=True, ord=p))


@converts("MaxUnpool")
def _(x: Tensor, indices: Tensor, output_shape: Any = None, **window: Any) -> Tensor:
    g = geometry(x, (), **window)
    space = [(n - 1) * step + size - a - b for n, size, step, _, a, b in zip(x.sizes[2:], *g)]
    shape = (*x.sizes[:2], *space) if output_shape is None else sizes_of(output_shape)
    return pr.reshape(pr.zeros(numel(shape), dtype=x.dtype).at[indices].set(x), shape)


@converts("Col2Im")
def _(x: Tensor, image_shape: Tensor, block_shape: Tensor, **window: Any) -> Tensor:
    blocks = geometry(x, static(block_shape, "block_shape"), **window)
    return sum_patches(x, blocks, static(image_shape, "image_shape"))
