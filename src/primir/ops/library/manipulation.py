"""Functions that rearrange, repeat, join and split tensors."""

import operator
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np

from primir.errors import ArgumentError
from primir.ir import user_line
from primir.ir.types import BOOL
from primir.ops.core.elementwise import where
from primir.ops.core.gather import as_index, scatter
from primir.ops.core.reduction import running_sum, sum
from primir.ops.core.sources import iota, require_size, size_of
from primir.ops.core.views import (
    broadcast_to,
    concat,
    expand_dims,
    flip,
    permute_dims,
    reshape,
    slice_axis,
    squeeze,
    swapaxes,
)
from primir.ops.dim import to_dim, to_shape, to_size
from primir.ops.library.creation import as_shape, as_size, one_or_many
from primir.ops.library.indexing import along, flattened, gather_at
from primir.ops.promotion import broadcast_shape, broadcast_together
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor, is_traced
from primir.shape import Size, max_size, min_size, normalize_axes, normalize_axis, normalize_slice


def between(x: Tensor, axis: int, start: Size | None, stop: Size | None) -> Tensor:
    """`x[start:stop]` along `axis`."""
    first, count = normalize_slice(start, stop, 1, x.sizes[axis])
    return slice_axis(x, axis, first, 1, count)


@public()
def broadcast_shapes(*shapes: Any) -> tuple[Any, ...]:
    """The shape that these shapes broadcast to."""
    return tuple(map(to_dim, broadcast_shape(*map(to_shape, shapes))))


@public()
def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """The tensors, repeated to one shape."""
    return tuple(broadcast_together(list(map(as_tensor, arrays))))


@public()
def ravel(x: Any) -> Tensor:
    """The elements in row-major order, along one axis."""
    return flattened(x)


@public()
def transpose(x: Any, axes: Any = None) -> Tensor:
    """Reorders the axes, and by default reverses them."""
    return as_tensor(x).T if axes is None else permute_dims(x, axes)


@public()
def flipud(x: Any) -> Tensor:
    """Reverses axis 0."""
    return flip(x, 0)


@public()
def fliplr(x: Any) -> Tensor:
    """Reverses axis 1."""
    return flip(x, 1)


@public()
def rot90(x: Any, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    """Turns `k` times by a right angle, from the first of `axes` towards the second."""
    x = as_tensor(x)
    first, second = normalize_axes(axes, x.ndim)
    for _ in range(k % 4):
        x = swapaxes(flip(x, second), first, second)
    return x


def _with_rank(x: Any, rank: int) -> Tensor:
    x = as_tensor(x)
    return expand_dims(x, range(rank - x.ndim))


def _one_or_all(tensors: Sequence[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


@public()
def atleast_1d(*arrays: Any) -> Any:
    """Each tensor, with a scalar turned into a vector."""
    return _one_or_all([_with_rank(x, 1) for x in arrays])


@public()
def atleast_2d(*arrays: Any) -> Any:
    """Each tensor, with a scalar or a vector turned into one row."""
    return _one_or_all([_with_rank(x, 2) for x in arrays])


@public()
def atleast_3d(*arrays: Any) -> Any:
    """Each tensor, as a matrix with a last axis of size 1 if it has fewer than three axes."""
    matrices = [_with_rank(x, 2) for x in arrays]
    return _one_or_all([expand_dims(x, 2) if x.ndim == 2 else x for x in matrices])


@public()
def hstack(arrays: Sequence[Any]) -> Tensor:
    """Joins vectors end to end, and other tensors along axis 1."""
    arrays = list(map(atleast_1d, arrays))
    return concat(arrays, 1 if arrays and arrays[0].ndim > 1 else 0)


@public()
def vstack(arrays: Sequence[Any]) -> Tensor:
    """Joins tensors along axis 0. A vector counts as one row."""
    return concat(list(map(atleast_2d, arrays)), 0)


@public()
def dstack(arrays: Sequence[Any]) -> Tensor:
    """Joins tensors along axis 2, after `atleast_3d`."""
    return concat(list(map(atleast_3d, arrays)), 2)


@public()
def column_stack(arrays: Sequence[Any]) -> Tensor:
    """Joins tensors along axis 1. A vector counts as one column."""
    return concat([x if x.ndim > 1 else atleast_2d(x).T for x in map(as_tensor, arrays)], 1)


@public()
def append(x: Any, values: Any, axis: int | None = None) -> Tensor:
    """Joins `values` to the end of `x`. Without an axis, both are flattened."""
    return concat([x, values], axis)


@public()
def unstack(x: Any, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along `axis`, without that axis."""
    x = as_tensor(x)
    axis = normalize_axis(axis, x.ndim)
    return tuple(squeeze(slice_axis(x, axis, index, 1, 1), axis) for index in range(x.shape[axis]))


def _split(x: Any, cuts: Any, axis: int, evenly: bool) -> list[Tensor]:
    x = as_tensor(x)
    axis = normalize_axis(axis, x.ndim)
    if np.iterable(cuts):
        return [between(x, axis, *ends) for ends in pairwise([None, *to_shape(cuts), None])]
    if (count := operator.index(cuts)) < 1:
        raise ArgumentError(f"{user_line()}: the number of sections must be positive, not {count}")
    size, rest = x.sizes[axis] // count, x.sizes[axis] % count
    if evenly:
        require_size(rest, "==", 0, f"{user_line()}: {x.sizes[axis]} does not split into {count} equal parts")
        rest = 0
    starts = [index * size + min_size(index, rest) for index in range(count)] + [count * size + rest]
    return [slice_axis(x, axis, start, 1, stop - start) for start, stop in pairwise(starts)]


@public()
def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Cuts `x` along `axis`: at the given indices, or into a number of equal parts."""
    return _split(x, indices_or_sections, axis, evenly=True)


@public()
def array_split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Like `split`, but if the parts cannot be equal, the first ones are longer by one."""
    return _split(x, indices_or_sections, axis, evenly=False)


def _repeat_axis(x: Tensor, axis: int, count: Size, whole: bool) -> Tensor:
    """Repeats each element along `axis`, or else the `whole` axis."""
    new = axis if whole else axis + 1
    copies = expand_dims(x, new)
    copies = broadcast_to(copies, copies.type.with_size(new, count).shape)
    return reshape.bind(copies, shape=x.type.with_size(axis, x.sizes[axis] * count).shape)


@public()
def tile(x: Any, repetitions: Any) -> Tensor:
    """Repeats the whole tensor along its last axes, one count for each."""
    counts = as_shape(repetitions)
    x = _with_rank(x, len(counts))
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = x if count == 1 else _repeat_axis(x, axis, count, whole=True)
    return x


@public()
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    """Repeats each element along `axis`, by one count or by a count for each."""
    x, axis = along(x, axis)
    counts = as_index(repeats)
    if not counts.ndim:
        return _repeat_axis(x, axis, as_size(counts), whole=False)
    counts = broadcast_to(counts, x.sizes[axis])
    if is_traced(repeats):
        total = size_of(where(sum(counts < 0) > 0, -1, sum(counts)))
    else:
        total = as_size(np.sum(repeats) if np.min(repeats, initial=0) == 0 else -1)
        total = total * x.sizes[axis] if np.size(repeats) == 1 else total
    # An output's source is the number of runs that have ended by its position.
    ends = scatter(broadcast_to(0, total + 1), broadcast_to(1, counts.sizes), [running_sum(counts, 0)], "add")
    return gather_at(x, [slice_axis(running_sum(ends, 0), 0, 0, 1, total)], axis)


@public()
def roll(x: Any, shift: Any, axis: Any = None) -> Tensor:
    """Shifts elements along axes, and wraps those that leave round to the other end."""
    x = as_tensor(x)
    if axis is None:
        return reshape(roll(flattened(x), shift, 0), x.sizes)
    shifts, axes = one_or_many(shift), one_or_many(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ArgumentError(f"{user_line()}: roll needs one shift, or one for each axis")
    for distance, position in zip(shifts, axes) if len(shifts) == len(axes) else product(shifts, axes):
        x = _roll_axis(x, distance, normalize_axis(position, x.ndim))
    return x


def _roll_axis(x: Tensor, shift: Any, axis: int) -> Tensor:
    length = x.sizes[axis]
    if isinstance(shift, Tensor):
        return gather_at(x, [iota(length) - as_index(shift) % max_size(length, 1)], axis)
    wrapped = to_size(shift) % max_size(length, 1)
    kept = length - wrapped
    return concat([slice_axis(x, axis, kept, 1, wrapped), slice_axis(x, axis, 0, 1, kept)], axis)


@public()
def diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """Differences of neighbours along `axis`, taken `n` times, after joining `prepend` and `append`."""
    x = as_tensor(x)
    axis = normalize_axis(axis, x.ndim)
    if n < 0:
        raise ArgumentError(f"{user_line()}: diff's order cannot be negative, as {n} is")
    if n == 0:
        return x
    edge = x.type.with_size(axis, 1).shape
    pieces = [as_tensor(piece) for piece in (prepend, x, append) if piece is not None]
    x = concat([piece if piece.ndim else broadcast_to(piece, edge) for piece in pieces], axis)
    for _ in range(n):
        later, earlier = between(x, axis, 1, None), between(x, axis, None, -1)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x
