"""Convolutions, as matrix products with a view of the input's windows.

A product has a row for each pixel, so its result lies in memory with the channels last.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from primir.errors import ArgumentError, ShapeError
from primir.ops.core.reduction import sum
from primir.ops.core.sources import require_size
from primir.ops.core.views import (
    expand_dims,
    flip,
    moveaxis,
    numel,
    permute_dims,
    reshape,
    slice_axis,
    swapaxes,
)
from primir.ops.library.nn.arguments import (
    check_choice,
    check_spatial_rank,
    per_axis,
    per_group,
    require_shape,
)
from primir.ops.library.nn.sliding import Window, fold, unfold
from primir.ops.operator import Operator, declare
from primir.ops.tensor import Tensor, as_tensor
from primir.shape import Shape

ops = declare(__file__, "nn")
correlate = ops.correlate


def _split_groups(x: Tensor, axis: int, groups: int) -> Tensor:
    return reshape(x, (*x.sizes[:axis], groups, x.sizes[axis] // groups, *x.sizes[axis + 1 :]))


def _patches(x: Tensor, slides: Sequence[Window], groups: int) -> Tensor:
    """(batch, groups, channels in a group, *kernel, *positions)."""
    patches = _split_groups(unfold(x, slides), 1, groups)
    return permute_dims(patches, (0, 1, 2, *range(4, patches.ndim, 2), *range(3, patches.ndim, 2)))


def _by_pixel(x: Tensor, rank: int) -> Tensor:
    """(batch, groups, channels, *kernel, *positions) as a matrix for each group, with a row per pixel."""
    batch, groups, *inner = x.sizes[:-rank]
    x = permute_dims(x, (1, 0, *range(x.ndim - rank, x.ndim), *range(3, x.ndim - rank), 2))
    return _matrices(x, groups, batch * numel(x.sizes[2 : 2 + rank]), numel(inner))


def _matrices(x: Tensor, groups: Any, rows: Any, columns: Any) -> Tensor:
    return reshape(x, (rows, columns) if groups == 1 else (groups, rows, columns))


def _from_pixels(y: Tensor, groups: int, pixels: Shape, kernel: Shape, channels: Any) -> Tensor:
    """The inverse of `_by_pixel`, but as (batch, groups * channels, *positions, *kernel)."""
    y = moveaxis(reshape(y, (groups, *pixels, *kernel, channels)), 0, -2)
    return moveaxis(reshape(y, (*pixels, *kernel, groups * channels)), -1, 1)


def _filters(weight: Tensor, groups: int) -> Tensor:
    """A matrix for each group, whose rows match the columns of `_by_pixel`."""
    weight = _split_groups(weight, 0, groups)
    _, outputs, *inner = weight.sizes
    return _matrices(permute_dims(weight, (0, *range(3, weight.ndim), 2, 1)), groups, numel(inner), outputs)


def _is_depthwise(weight: Tensor, groups: int) -> bool:
    """Then a matrix product has too few columns to pay."""
    return groups > 1 and weight.sizes[1] == 1


@correlate.decomposition
def _(x: Tensor, weight: Tensor, *, windows: Any, groups: int) -> Tensor:
    rank, patches = len(windows), _patches(x, [Window(*window) for window in windows], groups)
    batch, outputs, space = x.sizes[0], weight.sizes[0] // groups, patches.sizes[-rank:]
    if _is_depthwise(weight, groups):
        taps = reshape(weight, (groups, outputs, *weight.sizes[2:], *[1] * rank))
        return reshape(sum(patches * taps, range(3, 3 + rank), x.dtype), (batch, weight.sizes[0], *space))
    return _from_pixels(
        _by_pixel(patches, rank) @ _filters(weight, groups), groups, (batch, *space), (), outputs
    )


def correlate_stacked(x: Tensor, weight: Tensor, slides: Sequence[Window], count: int) -> Tensor:
    """`count` correlations at once. Their images, filters and results are joined along the first axis."""
    rank, patches = len(slides), _patches(x, slides, 1)
    patches = swapaxes(reshape(patches, (count, x.sizes[0] // count, *patches.sizes[2:])), 0, 1)
    product = _by_pixel(patches, rank) @ _filters(weight, count)
    return _from_pixels(product, 1, (x.sizes[0], *patches.sizes[-rank:]), (), weight.sizes[0] // count)


@correlate.transpose
def _(ct: Tensor, x: Tensor, weight: Tensor, *, windows: Any, groups: int) -> tuple[Tensor, Tensor]:
    rank, slides = len(windows), [Window(*window) for window in windows]
    patches, grouped = _patches(x, slides, groups), _split_groups(ct, 1, groups)
    if _is_depthwise(weight, groups):
        d_weight = sum(patches * expand_dims(grouped, range(3, 3 + rank)), (0, *range(-rank, 0)), x.dtype)
    else:
        outputs, channels, *kernel = weight.sizes
        product = _by_pixel(patches, rank).mT @ _by_pixel(grouped, rank)
        d_weight = moveaxis(
            reshape(product, (groups, *kernel, channels, outputs // groups)), (-1, -2), (1, 2)
        )
    return _spread(ct, weight, slides, groups, x.sizes[2:]), reshape(d_weight, weight.sizes)


def _spread(y: Tensor, weight: Tensor, slides: Sequence[Window], groups: int, lengths: Shape) -> Tensor:
    """The transpose of `correlate` in its input, whose spatial sizes are `lengths`."""
    rank, (batch, _, *space), (_, channels, *kernel) = len(slides), y.sizes, weight.sizes
    if all(window.step == 1 for window in slides):
        return _spread_by_flipping(y, weight, slides, groups, lengths)
    grouped = _split_groups(y, 1, groups)
    if _is_depthwise(weight, groups):
        terms = expand_dims(grouped, range(-rank, 0)) * reshape(weight, (groups, -1, *[1] * rank, *kernel))
        patches = sum(terms, 2, y.dtype)
    else:
        product = _by_pixel(grouped, rank) @ _filters(weight, groups).mT
        patches = _from_pixels(product, groups, (batch, *space), tuple(kernel), channels)
    return fold(moveaxis(patches, range(-rank, 0), range(3, patches.ndim, 2)), slides, lengths)


def _spread_by_flipping(
    y: Tensor, weight: Tensor, slides: Sequence[Window], groups: int, lengths: Shape
) -> Tensor:
    flipped = swapaxes(_split_groups(flip(weight, range(2, weight.ndim)), 0, groups), 1, 2)
    flipped = reshape(flipped, (groups * weight.sizes[1], *flipped.sizes[2:]))
    x = correlate(y, flipped, list(map(_full, slides)), groups)
    for axis, (window, length) in enumerate(zip(slides, lengths), 2):
        x = slice_axis(x, axis, max(window.before + 1 - window.span, 0), 1, length)
    return x


def _full(window: Window) -> Window:
    """Padded to reach every input. Where padding alone holds a window there may be none, yet one must fit."""
    spare = window.before + window.after >= window.span
    before, after = (max(window.span - 1 - padding, 0) for padding in (window.before, window.after))
    return window._replace(before=before, after=after + spare)


def _slides(rank: int, weight: Tensor, stride: Any, dilation: Any) -> list[Window]:
    if weight.ndim != rank + 2:
        raise ShapeError(f"the weight must have {rank + 2} axes")
    kernel = per_axis("the kernel's size", weight.sizes[2:], rank, 1)
    return list(
        map(Window, kernel, per_axis("stride", stride, rank, 1), per_axis("dilation", dilation, rank, 1))
    )


def _padded(window: Window, padding: Any) -> Window:
    if isinstance(padding, str):
        check_choice("padding", padding, ("same", "valid"))
        if padding == "same" and window.step != 1:
            raise ArgumentError("padding='same' needs a stride of 1")
        padding = ((window.span - 1) // 2, window.span // 2) if padding == "same" else 0
    before, after = per_axis("padding", padding, 2, 0)
    return window._replace(before=before, after=after)


def _batched(x: Tensor, rank: int, groups: int) -> Tensor:
    check_spatial_rank(x, rank)
    batch, (channels, *space) = x.sizes[: -rank - 1], x.sizes[-rank - 1 :]
    return reshape(x, (numel(batch), groups * per_group(channels, groups, "input channels"), *space))


def _finished(y: Tensor, x: Tensor, bias: Tensor | None) -> Tensor:
    _, channels, *space = y.sizes
    y = reshape(y, (*x.sizes[: -len(space) - 1], channels, *space))
    if bias is None:
        return y
    require_shape("bias", bias.sizes, (channels,))
    return y + expand_dims(bias, range(1, len(space) + 1))


def _convolve(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> Tensor:
    slides = list(map(_padded, _slides(rank, weight, stride, dilation), per_axis("padding", padding, rank)))
    images = _batched(x, rank, groups)
    outputs, channels = per_group(weight.sizes[0], groups, "output channels"), images.sizes[1] // groups
    require_size(weight.sizes[1], "==", channels, "the weight must have a slice for each channel in a group")
    weight = reshape(weight, (groups * outputs, channels, *weight.sizes[2:]))
    return _finished(correlate(images, weight, slides, groups), x, bias)


def _convolve_transposed(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    stride: Any,
    padding: Any,
    output_padding: Any,
    groups: int,
    dilation: Any,
) -> Tensor:
    slides = []
    for window, cut, extra in zip(
        _slides(rank, weight, stride, dilation),
        per_axis("padding", padding, rank, 0),
        per_axis("output_padding", output_padding, rank, 0),
    ):
        if extra >= max(window.step, window.dilation):
            raise ArgumentError("output_padding must be smaller than the stride or the dilation")
        slides.append(window._replace(before=cut, after=cut - extra))
    images = _batched(x, rank, groups)
    _, channels, *space = images.sizes
    require_size(weight.sizes[0], "==", channels, "the weight must have a slice for each input channel")
    lengths = tuple(map(Window.length, slides, space))
    return _finished(
        _spread(images, reshape(weight, (channels, *weight.sizes[1:])), slides, groups, lengths), x, bias
    )


def _define(op: Operator, decomposition: Callable[..., Tensor]) -> None:
    def build(input: Any, weight: Any, *args: Any, **kwargs: Any) -> Tensor:
        # Windows have static sizes, so a symbolic kernel is fixed, under a guard.
        weight = as_tensor(weight)
        return op.build(
            input, reshape(weight, (*weight.sizes[:2], *map(int, weight.shape[2:]))), *args, **kwargs
        )

    vars(build)["__signature__"] = op.__signature__
    op.builder(build)
    op.decomposition(decomposition)


for _rank in (1, 2, 3):
    _define(getattr(ops, f"conv{_rank}d"), partial(_convolve, _rank))
    _define(getattr(ops, f"conv_transpose{_rank}d"), partial(_convolve_transposed, _rank))
