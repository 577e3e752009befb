"""Convolutions, as matrix products with a view of the input's windows."""

from collections.abc import Callable
from functools import partial
from typing import Any

from primir.errors import ArgumentError, ShapeError
from primir.ops.core.reduction import sum
from primir.ops.core.sources import require_size
from primir.ops.core.views import expand_dims, moveaxis, numel, permute_dims, reshape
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

ops = declare(__file__, "nn")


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


def _grouped(x: Tensor, rank: int, groups: int) -> Tensor:
    """`x` as (batch, groups, channels in a group, *space)."""
    check_spatial_rank(x, rank)
    batch, (channels, *space) = x.sizes[: -rank - 1], x.sizes[-rank - 1 :]
    return reshape(x, (numel(batch), groups, per_group(channels, groups, "input channels"), *space))


def _ungrouped(y: Tensor, x: Tensor, bias: Tensor | None) -> Tensor:
    _, groups, channels, *space = y.sizes
    y = reshape(y, (*x.sizes[: -len(space) - 1], groups * channels, *space))
    if bias is None:
        return y
    require_shape("bias", bias.sizes, (groups * channels,))
    return y + expand_dims(bias, range(1, len(space) + 1))


def _mix_channels(matrices: Tensor, x: Tensor, rank: int) -> Tensor:
    """Each group's matrix times `x`, a (batch, groups, *inner, *space), as (batch, groups, rows, *space).

    The batch joins the columns, so that the matrices' gradient is one product too.
    """
    batch, space = x.sizes[0], x.sizes[-rank:]
    groups, rows, inner = matrices.sizes
    columns = reshape(moveaxis(x, 0, -rank - 1), (groups, inner, batch * numel(space)))
    return moveaxis(reshape(matrices @ columns, (groups, rows, batch, *space)), 2, 0)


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
    grouped = _grouped(x, rank, groups)
    outputs, (channels, *kernel) = per_group(weight.sizes[0], groups, "output channels"), weight.sizes[1:]
    require_size(channels, "==", grouped.sizes[2], "the weight must have a slice for each channel in a group")
    patches = unfold(grouped, slides)
    patches = permute_dims(patches, (0, 1, 2, *range(4, patches.ndim, 2), *range(3, patches.ndim, 2)))
    if groups > 1 and channels == 1:
        # Depthwise: too few rows for a matrix product to pay.
        taps = reshape(weight, (groups, outputs, *kernel, *[1] * rank))
        y = sum(patches * taps, range(3, 3 + rank), x.dtype)
    else:
        y = _mix_channels(reshape(weight, (groups, outputs, channels * numel(kernel))), patches, rank)
    return _ungrouped(y, x, bias)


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
    grouped = _grouped(x, rank, groups)
    (batch, _, channels, *space), (inputs, outputs, *kernel) = grouped.sizes, weight.sizes
    require_size(inputs, "==", groups * channels, "the weight must have a slice for each input channel")
    matrices = reshape(weight, (groups, channels, outputs * numel(kernel))).mT
    patches = reshape(_mix_channels(matrices, grouped, rank), (batch, groups, outputs, *kernel, *space))
    return _ungrouped(fold(moveaxis(patches, range(3, 3 + rank), range(4, patches.ndim, 2)), slides), x, bias)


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
