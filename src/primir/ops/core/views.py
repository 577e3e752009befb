"""Ops that move elements without computing."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from primir.errors import ArgumentError, ArgumentTypeError, ShapeError
from primir.ir import TensorType, require, same_shape, same_size, user_line
from primir.ops.core.sources import iota
from primir.ops.dim import to_shape
from primir.ops.operator import declare
from primir.ops.registry import operators, public
from primir.ops.tensor import Tensor, as_tensor, filled
from primir.shape import Relation, Shape, Size, max_size, min_size, normalize_axes, normalize_axis, total

ops = declare(__file__)
reshape, permute_dims, broadcast_to = ops.reshape, ops.permute_dims, ops.broadcast_to
slice_axis, windows, sum_to, concat = ops.slice_axis, ops.windows, ops.sum_to, ops.concat

# A longer window's gradient is one scatter instead of a sum of shifted copies.
_MAX_UNROLLED_WINDOW = 16


def numel(shape: Sequence[Size]) -> Size:
    return math.prod(shape)  # type: ignore[arg-type]


@reshape.builder
def _(x: Any, shape: Any, *, copy: bool | None = None) -> Tensor:
    x, sizes = as_tensor(x), to_shape(shape)
    if -1 in sizes:
        known = numel([size for size in sizes if size != -1])
        if sizes.count(-1) > 1 or known == 0:
            raise ShapeError(f"{user_line()}: reshape cannot infer the -1 in {sizes}")
        sizes = tuple(x.type.numel // known if size == -1 else size for size in sizes)
    return reshape.bind(x, shape=sizes)


@reshape.shape
def _(x: TensorType, *, shape: Shape) -> TensorType:
    _require_sizes(shape)
    same_size(x.numel, numel(shape), f"cannot reshape {x.shape} to {shape}")
    return x.with_shape(shape)


def _require_sizes(shape: Shape) -> None:
    for size in shape:
        require(Relation(0, "<=", size), "a size cannot be negative")


reshape.identity(lambda x, *, shape: x.shape == shape)
reshape.contents(reshape.reference(lambda x, *, shape: x.reshape(shape)))
reshape.transpose(lambda ct, x, *, shape: reshape.bind(ct, shape=x.sizes))

permute_dims.shape(lambda x, *, axes: x.with_shape(x.shape[axis] for axis in axes))
permute_dims.identity(lambda x, *, axes: axes == tuple(range(x.ndim)))
permute_dims.contents(permute_dims.reference(lambda x, *, axes: x.transpose(axes)))
permute_dims.transpose(lambda ct, x, *, axes: permute_dims(ct, np.argsort(axes).tolist()))


@broadcast_to.shape
def _(x: TensorType, *, shape: Shape) -> TensorType:
    _require_broadcast(x.shape, shape)
    return x.with_shape(shape)


def _require_broadcast(source: Shape, target: Shape) -> None:
    _require_sizes(target)
    if len(source) > len(target):
        raise ShapeError(f"cannot broadcast {source} to {target}, which has fewer axes")
    for a, b in zip(reversed(source), reversed(target)):
        require(Relation(a, "broadcasts to", b), f"cannot broadcast {source} to {target}")


broadcast_to.identity(lambda x, *, shape: x.shape == shape)
broadcast_to.reference(lambda x, *, shape: np.broadcast_to(x, shape))


@broadcast_to.transpose
def _(ct: Tensor, x: Tensor, *, shape: Shape) -> Tensor:
    source = (1,) * (len(shape) - x.ndim) + x.sizes
    repeated = [axis for axis, size in enumerate(source) if size == 1 and shape[axis] != 1]
    ct = operators["sum"](ct, repeated, keepdims=True)
    return reshape(sum_to(ct, source), x.sizes)


@broadcast_to.batching
def _(batched: list[bool], x: Tensor, *, shape: Shape) -> Tensor:
    x = expand_dims(x, range(1, len(shape) + 2 - x.ndim))
    return broadcast_to(x, (x.sizes[0], *shape))


@sum_to.shape
def _(x: TensorType, *, shape: Shape) -> TensorType:
    if len(shape) != x.ndim:
        raise ShapeError(f"cannot sum {x.shape} to {shape}, which has another rank")
    _require_broadcast(shape, x.shape)
    return x.with_shape(shape)


@sum_to.reference
def _(x: np.ndarray, *, shape: Any) -> np.ndarray:
    axes = tuple(axis for axis, size in enumerate(shape) if size != x.shape[axis])
    return x.sum(axes, np.float64, keepdims=True).astype(x.dtype)


sum_to.identity(lambda x, *, shape: x.shape == shape)
sum_to.transpose(lambda ct, x, *, shape: broadcast_to(ct, x.sizes))


@slice_axis.shape
def _(x: TensorType, *, axis: int, start: Size, step: int, size: Size) -> TensorType:
    if step == 0:
        raise ArgumentError("a slice's step cannot be zero")
    ends = (start, start + (size - 1) * step)
    if isinstance(size, int) and size > 0:
        for index in ends:
            for relation in (Relation(0, "<=", index), Relation(index + 1, "<=", x.shape[axis])):
                require(relation, f"the index is out of range for axis {axis}")
    return x.with_size(axis, size)


@slice_axis.contents
@slice_axis.reference
def _(x: np.ndarray, *, axis: int, start: int, step: int, size: int) -> np.ndarray:
    before = (slice(None),) * axis
    return x[(*before, slice(start, None, step))][(*before, slice(size))]


slice_axis.identity(lambda x, *, axis, start, step, size: (start, step, size) == (0, 1, x.shape[axis]))


@slice_axis.transpose
def _(ct: Tensor, x: Tensor, *, axis: int, start: Size, step: int, size: Size) -> Tensor:
    return unslice(ct, axis, start, step, x.sizes[axis])


def unslice(x: Tensor, axis: int, start: Size, step: int, length: Size) -> Tensor:
    """Zeros of `length` along `axis`, with `x` placed from `start` on, `step` apart."""
    size = x.sizes[axis]
    if step < 0:
        x, start, step = flip(x, axis=axis), start + (size - 1) * step, -step
    if step > 1 and size != 1:
        spaced = pad_axis(expand_dims(x, axis + 1), axis + 1, 0, step - 1)
        spaced = reshape(spaced, x.type.with_size(axis, size * step).shape)
        x = slice_axis(spaced, axis, 0, 1, max_size(size * step - step + 1, 0))
    room = length - x.sizes[axis]
    # Only an empty slice can start outside the axis.
    before = start if isinstance(size, int) and size else min_size(max_size(start, 0), room)
    return pad_axis(x, axis, before, room - before)


def pad_axis(x: Tensor, axis: int, before: Size, after: Size, fill: float = 0) -> Tensor:
    head, tail = ([filled(x.type.with_size(axis, n), fill)] if n != 0 else [] for n in (before, after))
    return concat.bind(*head, x, *tail, axis=axis)


@windows.shape
def _(x: TensorType, *, axis: int, size: int, step: int, dilation: int) -> TensorType:
    if min(size, step, dilation) < 1:
        raise ArgumentError("a window's size, step and dilation must be positive")
    count = max_size((x.shape[axis] - (size - 1) * dilation - 1) // step + 1, 0)
    return x.with_shape((*x.shape[:axis], count, size, *x.shape[axis + 1 :]))


@windows.reference
def _(x: np.ndarray, *, axis: int, size: int, step: int, dilation: int) -> np.ndarray:
    starts = np.arange(0, max(x.shape[axis] - (size - 1) * dilation, 0), step)
    return x.take(starts[:, None] + np.arange(size) * dilation, axis)


@windows.transpose
def _(ct: Tensor, x: Tensor, *, axis: int, size: int, step: int, dilation: int) -> Tensor:
    if step == size and dilation == 1:
        # Windows that tile the axis only need joining.
        joined = reshape(ct, x.type.with_size(axis, ct.sizes[axis] * size).shape)
        return pad_axis(joined, axis, 0, x.sizes[axis] - joined.sizes[axis])
    if size > _MAX_UNROLLED_WINDOW or dilation > 1:
        index = expand_dims(iota(ct.sizes[axis]) * step, 1) + iota(size) * dilation
        index = broadcast_to(index, ct.sizes[: axis + 2])
        return operators["scatter"](filled(x.type, 0), ct, [index], "add", axis)
    # Each run of `step` elements lies in the same few windows, and adds up its piece of each.
    overlap = -(-size // step)
    runs = ct.sizes[axis] + overlap
    padded = pad_axis(pad_axis(ct, axis + 1, 0, overlap * step - size), axis, overlap - 1, overlap)
    pieces = (
        slice_axis(slice_axis(padded, axis, overlap - 1 - j, 1, runs), axis + 1, j * step, 1, step)
        for j in range(overlap)
    )
    joined = reshape(reduce(Tensor.__add__, pieces), x.type.with_size(axis, runs * step).shape)
    return slice_axis(joined, axis, 0, 1, x.sizes[axis])


@concat.builder
def _(arrays: Sequence[Any], axis: int | None = 0) -> Tensor:
    if not len(arrays):
        raise ArgumentError(f"{user_line()}: concat needs at least one array")
    if axis is None:
        arrays, axis = [reshape(x, as_tensor(x).type.numel) for x in arrays], 0
    return concat.build(arrays, axis)


@concat.shape
def _(arrays: list[TensorType], *, axis: int) -> TensorType:
    if len({(x.dtype, x.ndim) for x in arrays}) != 1:
        raise (ShapeError if len({x.ndim for x in arrays}) > 1 else ArgumentTypeError)(
            "the arrays must have one rank and one dtype"
        )
    shape = same_shape([x.with_size(axis, 0).shape for x in arrays], "sizes off the joined axis must agree")
    return arrays[0].with_shape(shape).with_size(axis, total(x.shape[axis] for x in arrays))


concat.identity(lambda arrays, *, axis: len(arrays) == 1)
concat.contents(concat.reference(lambda arrays, *, axis: np.concatenate(arrays, axis)))


@concat.transpose
def _(ct: Tensor, arrays: list[Tensor], *, axis: int) -> list[Tensor]:
    start: Size = 0
    pieces = []
    for x in arrays:
        pieces.append(slice_axis(ct, axis, start, 1, x.sizes[axis]))
        start = start + x.sizes[axis]
    return pieces


@public()
def expand_dims(x: Any, axis: Any = 0) -> Tensor:
    """Inserts axes of size 1 at the given positions of the result."""
    x = as_tensor(x)
    rank = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    axes, sizes = normalize_axes(axis, rank), iter(x.sizes)
    return reshape.bind(x, shape=tuple(1 if position in axes else next(sizes) for position in range(rank)))


@public()
def squeeze(x: Any, axis: Any = None) -> Tensor:
    """Removes axes of size 1."""
    x = as_tensor(x)
    axes = (
        [i for i, size in enumerate(x.shape) if size == 1] if axis is None else normalize_axes(axis, x.ndim)
    )
    for position in axes:
        operators["require"](x.sizes[position], "==", 1, f"squeeze: axis {position} must have size 1")
    return reshape.bind(x, shape=tuple(size for position, size in enumerate(x.sizes) if position not in axes))


@public()
def flip(x: Any, axis: Any = None) -> Tensor:
    """Reverses the order of elements along the given axes."""
    x = as_tensor(x)
    for position in normalize_axes(axis, x.ndim):
        x = slice_axis(x, position, x.sizes[position] - 1, -1, x.sizes[position])
    return x


@public()
def moveaxis(x: Any, source: Any, destination: Any) -> Tensor:
    """Moves axes to new positions. The others keep their order."""
    x = as_tensor(x)
    sources, destinations = normalize_axes(source, x.ndim), normalize_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ArgumentError(f"{user_line()}: moveaxis needs one destination for each source")
    moved, rest = dict(zip(destinations, sources)), (axis for axis in range(x.ndim) if axis not in sources)
    return permute_dims(x, [moved[axis] if axis in moved else next(rest) for axis in range(x.ndim)])


@public()
def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    """Exchanges two axes."""
    x = as_tensor(x)
    a, b = normalize_axis(axis1, x.ndim), normalize_axis(axis2, x.ndim)
    return permute_dims(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


@public()
def matrix_transpose(x: Any) -> Tensor:
    """Exchanges the last two axes."""
    return swapaxes(x, -1, -2)


@public()
def stack(arrays: Sequence[Any], axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return concat([expand_dims(x, axis) for x in arrays], axis)
