"""Ops that rearrange elements."""

import operator
from typing import Any

from primir.frontend.importing.library import choose, pr
from primir.frontend.importing.limits import check_pieces
from primir.frontend.importing.shapes import (
    depth_to_space,
    padded,
    pieces,
    reshaped,
    space_to_depth,
    squeezed,
)
from primir.frontend.importing.static import elements, signed_sizes_of, sizes_of
from primir.ops import Tensor
from primir.ops.core.sources import size_of
from primir.ops.core.views import numel
from primir.paddle.operands import axes_of, axis_of, channels_last, in_layout, joined, single
from primir.paddle.registry import converts
from primir.shape import normalize_axis

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}

converts("reshape")(lambda x, shape: reshaped(x, joined(shape)))
converts("view_shape")(lambda x, *, dims: reshaped(x, dims))
converts("transpose")(lambda x, *, perm: pr.permute_dims(x, perm))
converts("concat")(lambda xs, axis: pr.concat(xs, axis_of(axis)))
converts("stack")(lambda xs, *, axis: pr.stack(xs, axis))
converts("flip")(lambda x, *, axis: pr.flip(x, axis))
converts("tile")(lambda x, repeats: pr.tile(x, sizes_of(joined(repeats))))
converts("roll")(lambda x, shifts, *, axis: pr.roll(x, signed_sizes_of(joined(shifts)), axis or None))
converts("tril", "triu")(lambda call, x, *, diagonal: getattr(pr, call.node.name)(x, diagonal))
converts("diagonal")(lambda x, *, offset, axis1, axis2: pr.diagonal(x, offset, axis1, axis2))
converts("trace")(lambda x, *, offset, axis1, axis2: pr.sum(pr.diagonal(x, offset, axis1, axis2), axis=-1))
converts("broadcast_tensors")(lambda xs: list(pr.broadcast_arrays(*xs)))
converts("expand_as")(
    lambda x, y=None, *, target_shape: pr.broadcast_to(x, target_shape if y is None else y.sizes)
)


@converts("diag")
def _(x: Tensor, *, offset: int, padding_value: float) -> Tensor:
    y = pr.diag(x, offset)
    return pr.where(pr.eye(*y.sizes, offset, bool), y, single(padding_value, x)) if x.ndim == 1 else y


@converts("diag_embed")
def _(x: Tensor, *, offset: int, dim1: int, dim2: int) -> Tensor:
    line = padded(x, [-1], [max(offset, 0)], [max(-offset, 0)], "constant", single(0, x))
    square = pr.where(pr.eye(line.sizes[-1], k=offset, dtype=bool), pr.expand_dims(line, -2), single(0, x))
    return pr.moveaxis(square, (-2, -1), (dim1, dim2))


@converts("flatten")
def _(x: Tensor, *, start_axis: int, stop_axis: int) -> Tensor:
    start, stop = (normalize_axis(axis, max(x.ndim, 1)) for axis in (start_axis, stop_axis))
    return pr.reshape(x, (*x.sizes[:start], numel(x.sizes[start : stop + 1]), *x.sizes[stop + 1 :]))


@converts("unsqueeze")
def _(x: Tensor, axes: Any) -> Tensor:
    # Each axis counts in the result of those before it.
    for axis in axes_of(axes):
        x = pr.expand_dims(x, axis)
    return x


@converts("squeeze")
def _(x: Tensor, axes: Any) -> Tensor:
    """An axis whose size is not 1 stays, but a symbolic one that is named must be 1."""
    if named := {normalize_axis(axis, x.ndim) for axis in axes_of(axes) if x.ndim}:
        dropped = [axis for axis in named if x.sizes[axis] == 1 or not isinstance(x.sizes[axis], int)]
        return pr.squeeze(x, dropped)
    return squeezed(x)


@converts("expand")
def _(x: Tensor, shape: Any) -> Tensor:
    wanted = elements(joined(shape))
    own = (1,) * (len(wanted) - x.ndim) + x.sizes
    sizes = [
        size_of(pr.where(size == -1, old, size)) if isinstance(size, Tensor) else old if size == -1 else size
        for size, old in zip(wanted, own, strict=True)
    ]
    return pr.broadcast_to(x, sizes)


@converts("split")
def _(x: Tensor, sections: Any, axis: Any) -> list[Tensor]:
    sizes, along = sizes_of(joined(sections)), normalize_axis(axis_of(axis), x.ndim)
    rest = x.sizes[along] - sum(size for size in sizes if size != -1)
    return pieces(x, [rest if size == -1 else size for size in sizes], along)


def _equal_pieces(x: Tensor, count: Any, axis: int) -> list[Tensor]:
    check_pieces(count)
    axis = normalize_axis(axis, x.ndim)
    return pieces(x, [x.sizes[axis] // count] * count, axis)


converts("split_with_num")(lambda x, axis, *, num: _equal_pieces(x, num, axis_of(axis)))


@converts("unbind", "unstack")
def _(x: Tensor, *, axis: int, num: int = 0) -> list[Tensor]:
    return [pr.squeeze(piece, axis) for piece in _equal_pieces(x, num or operator.index(x.shape[axis]), axis)]


@converts("pad")
def _(x: Tensor, pad_value: Any, *, paddings: list[int]) -> Tensor:
    return padded(x, range(x.ndim), paddings[::2], paddings[1::2], "constant", single(pad_value, x))


@converts("pad3d")
def _(x: Tensor, paddings: Any, *, mode: str, pad_value: float, data_format: str) -> Tensor:
    amounts, axes = signed_sizes_of(joined(paddings)), (3, 2, 1) if channels_last(data_format) else (4, 3, 2)
    mode = choose(_PAD_MODES, mode, "its mode")
    return padded(x, axes, amounts[::2], amounts[1::2], mode, single(pad_value, x))


@converts("pixel_shuffle")
def _(x: Tensor, *, upscale_factor: int, data_format: str) -> Tensor:
    return in_layout(data_format, x, lambda x: depth_to_space(x, blocksize=upscale_factor, mode="CRD"))


@converts("pixel_unshuffle")
def _(x: Tensor, *, downscale_factor: int, data_format: str) -> Tensor:
    return in_layout(data_format, x, lambda x: space_to_depth(x, blocksize=downscale_factor, mode="CRD"))


@converts("channel_shuffle")
def _(x: Tensor, *, groups: int, data_format: str) -> Tensor:
    axis = x.ndim - 1 if channels_last(data_format) else 1
    grouped = pr.reshape(x, (*x.sizes[:axis], groups, x.sizes[axis] // groups, *x.sizes[axis + 1 :]))
    return pr.reshape(pr.swapaxes(grouped, axis, axis + 1), x.sizes)


@converts("temporal_shift")
def _(x: Tensor, *, seg_num: int, shift_ratio: float, data_format: str) -> Tensor:
    def shifted(x: Tensor) -> Tensor:
        clips = pr.reshape(x, (x.sizes[0] // seg_num, seg_num, *x.sizes[1:]))
        cuts = [int(operator.index(x.shape[1]) * i * shift_ratio) for i in (1, 2)]
        late, early, rest = pr.split(clips, cuts, 2)
        moved = (padded(y, [1], [by], [-by], "constant", 0) for y, by in [(late, 1), (early, -1)])
        return pr.reshape(pr.concat([*moved, rest], 2), x.sizes)

    return in_layout(data_format, x, shifted)


@converts("repeat_interleave", "repeat_interleave_with_tensor_index")
def _(x: Tensor, repeats: Any, *, axis: int, output_size: int = -1) -> Tensor:
    return pr.repeat(x, repeats, axis)
