"""NumPy's indexing: first a view for the integers and slices, then one gather for the arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from primir.errors import ArgumentTypeError, OutOfRangeError, ShapeError
from primir.ir import user_line
from primir.ir.types import BOOL, INT32, INT64
from primir.ops.core.elementwise import maximum, minimum, truncate_divide, where
from primir.ops.core.gather import as_index, gather, scatter
from primir.ops.core.reduction import running_sum, sum
from primir.ops.core.sources import iota, require_size, size_of
from primir.ops.core.views import broadcast_to, moveaxis, permute_dims, reshape, slice_axis
from primir.ops.dim import Dim, to_size
from primir.ops.promotion import broadcast_shape, cast
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor, hooks, is_traced, to_array
from primir.shape import (
    Expr,
    Relation,
    Shape,
    Size,
    is_nonnegative,
    max_size,
    min_size,
    normalize_axis,
    normalize_slice,
)

# An integer tensor, or a boolean mask, which stays a NumPy array if it is known.
Pick = Tensor | np.ndarray


class Range(NamedTuple):
    start: Size
    step: int
    size: Size


class Index:
    """What `x[index]` selects from a tensor of a given shape.

    It takes `ranges` from the axes and gives them the shape `view_shape`. Each of `picks` then
    indexes that view, from the axis that is its key on.
    """

    def __init__(self, shape: Shape, index: Any) -> None:
        items = [_item(item) for item in (index if isinstance(index, tuple) else [index])]
        self.ranges: list[Range] = []
        self.view_shape: Shape = ()
        self.picks: dict[int, Pick] = {}
        # NumPy puts the arrays' axes first if anything but an integer stands between them.
        advanced = [i for i, item in enumerate(items) if isinstance(item, int | Expr | Pick)]
        self.separated = bool(advanced) and advanced[-1] - advanced[0] >= len(advanced)
        for item in _without_ellipsis(items, len(shape)):
            self._add(item, shape[len(self.ranges) :])

    def _add(self, item: Any, remaining: Shape) -> None:
        if item is None:
            self.view_shape += (1,)
        elif isinstance(item, slice):
            self.ranges.append(_range(item, remaining[0]))
            self.view_shape += (self.ranges[-1].size,)
        elif isinstance(item, int | Expr):
            self.ranges.append(Range(_position(item, remaining[0], len(self.ranges)), 1, 1))
        else:
            covered = remaining[: _axes_covered(item)]
            if item.dtype == BOOL:
                _require_mask_shape(item, covered)
            if not covered:
                item = reshape(item, 1) if isinstance(item, Tensor) else item.reshape(1)
            self.picks[len(self.view_shape)] = item
            self.ranges += [Range(0, 1, size) for size in covered]
            self.view_shape += covered or (1,)

    def view(self, x: Tensor) -> Tensor:
        for axis, part in enumerate(self.ranges):
            x = slice_axis(x, axis, *part)
        return reshape.bind(x, shape=self.view_shape)

    def lookup(self) -> Lookup:
        indices: dict[int, Tensor] = {}
        for axis, pick in self.picks.items():
            indices.update(enumerate(_coordinates(pick), axis))
        axes = range(len(self.view_shape))
        order = [*indices, *(axis for axis in axes if axis not in indices)] if self.separated else [*axes]
        return Lookup(order, 0 if self.separated else min(indices), _broadcast_indices([*indices.values()]))

    def read(self, x: Tensor) -> Tensor:
        if not self.picks:
            return self.view(x)
        order, axis, indices = self.lookup()
        return gather_at(permute_dims(self.view(x), order), indices, axis)


class Lookup(NamedTuple):
    """With the view's axes in this `order`, the `indices` apply to those from `axis` on."""

    order: list[int]
    axis: int
    indices: list[Tensor]


def _getitem(x: Tensor, index: Any) -> Tensor:
    return Tensor(Index(x.sizes, index).read(x).value, x.weak)


hooks["getitem"] = _getitem


def gather_at(x: Tensor, indices: Sequence[Tensor], axis: int) -> Tensor:
    """`x[:, ..., :, *indices]`, with `axis` full slices, for indices of one shape."""
    return gather(x, _repeated(indices, x.sizes[:axis]), axis)


def scatter_at(x: Tensor, updates: Tensor, indices: Sequence[Tensor], axis: int, mode: str) -> Tensor:
    """Combines `updates` into the places that `gather_at` reads."""
    return scatter(x, updates, _repeated(indices, x.sizes[:axis]), mode, axis)


def _repeated(indices: Sequence[Tensor], leading: Shape) -> list[Tensor]:
    return [broadcast_to(index, leading + index.sizes) for index in indices]


def to_int(number: Any, what: str) -> int:
    if not hasattr(number, "__index__"):
        raise ArgumentTypeError(f"{user_line()}: {what} must be an integer, not {number!r}")
    return operator.index(number)


def flattened(x: Any) -> Tensor:
    x = as_tensor(x)
    return reshape.bind(x, shape=(x.type.numel,))


def positions(length: Size) -> Tensor:
    """`iota`, in 32 bits if they are known to suffice, so that a vector holds as many as it does floats."""
    return cast(iota(length), INT32 if isinstance(length, int) and length < 2**31 else INT64)


def along(x: Any, axis: int | None) -> tuple[Tensor, int]:
    """A tensor and one of its axes. As in NumPy, no axis means the only one of the flattened tensor."""
    x = flattened(x) if axis is None else as_tensor(x)
    return x, normalize_axis(axis or 0, x.ndim)


@public()
def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    """The elements at `indices` along `axis`. Negative indices count from the end."""
    x, axis = along(x, axis)
    if not isinstance(indices, int | Dim):
        indices = as_index(_item(indices))
    return x[(*[slice(None)] * axis, indices)]


@public()
def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Tensor:
    """Looks up each line of `indices` along `axis` in the matching line of `x`."""
    (x, axis), indices = along(x, axis), as_index(indices)
    if indices.ndim != x.ndim:
        raise ShapeError(f"{user_line()}: take_along_axis needs indices of rank {x.ndim}, not {indices.ndim}")
    x, indices = moveaxis(x, axis, -1), moveaxis(indices, axis, -1)
    lines = broadcast_shape(x.sizes[:-1], indices.sizes[:-1])
    x, indices = (broadcast_to(t, (*lines, t.sizes[-1])) for t in (x, indices))
    return moveaxis(gather(x, [indices], len(lines)), -1, axis)


@public()
def nonzero(x: Any) -> tuple[Tensor, ...]:
    """The indices of the elements that are not zero, as one tensor per axis. Their size depends on data."""
    mask = cast(x, BOOL)
    if not mask.ndim:
        raise ShapeError(f"{user_line()}: nonzero needs at least one axis")
    flat, coordinates = _true_positions(flattened(mask)), []
    for size in mask.sizes[:0:-1]:
        outer = truncate_divide(flat, max_size(size, 1))
        coordinates.append(flat - outer * size)
        flat = outer
    return flat, *reversed(coordinates)


def _true_positions(mask: Tensor) -> Tensor:
    ones = cast(mask, INT64)
    count = size_of(sum(ones))
    # The false elements all land on one spare place at the end.
    places = where(mask, running_sum(ones, 0) - 1, count)
    packed = scatter(broadcast_to(0, count + 1), iota(mask.sizes[0]), [places], "set")
    return slice_axis(packed, 0, 0, 1, count)


def _item(item: Any) -> Any:
    """One part of an index as None, an ellipsis, a slice, a size or a pick."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer | Dim | Expr) and not isinstance(item, bool):
        return to_size(item)
    try:
        array = as_tensor(item) if is_traced(item) else to_array(item)
    except ArgumentTypeError:
        raise _invalid(type(item).__name__) from None
    if array.dtype == BOOL:
        return array
    if isinstance(item, list | tuple | range) and isinstance(array, np.ndarray) and not array.size:
        return as_tensor(array.astype(INT64))
    if array.dtype.kind not in "iu":
        raise _invalid(array.dtype)
    return as_index(item)


def _invalid(what: Any) -> OutOfRangeError:
    return OutOfRangeError(
        f"{user_line()}: an index holds integers, slices, ..., None and integer or boolean arrays, not {what}"
    )


def _axes_covered(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if isinstance(item, Pick) and item.dtype == BOOL else 1


def _without_ellipsis(items: list[Any], rank: int) -> list[Any]:
    spare = rank
    for item in items:
        spare -= _axes_covered(item)
    if spare < 0:
        raise OutOfRangeError(f"{user_line()}: too many indices: {rank - spare} for {rank} dimensions")
    position, *others = [i for i, item in enumerate(items) if item is ...] or [len(items)]
    if others:
        raise OutOfRangeError(f"{user_line()}: an index can have only one ellipsis")
    return items[:position] + [slice(None)] * spare + items[position + 1 :]


def _require_index(left: Size, kind: Any, right: Size, message: str) -> None:
    if Relation(left, kind, right).decide() is False:
        raise OutOfRangeError(f"{user_line()}: {message}")
    require_size(left, kind, right, message)


def _position(index: Size, length: Size, axis: int) -> Size:
    message = f"index {index} is out of range for axis {axis} of size {length}"
    position = index + length * min_size(max_size(-index, 0), 1)
    _require_index(0, "<=", position, message)
    _require_index(position + 1, "<=", length, message)
    return position


def _range(item: slice, length: Size) -> Range:
    step = 1 if item.step is None else to_int(item.step, "a slice's step")
    start, size = normalize_slice(_bound(item.start, length), _bound(item.stop, length), step, length)
    # A step that is never taken may be too large for an address.
    return Range(start if size else 0, 1 if is_nonnegative(1 - size) else step, size)


def _bound(bound: Any, length: Size) -> Size | None:
    if not isinstance(bound, Tensor):
        return None if bound is None else to_size(bound)
    if bound.ndim:
        raise ArgumentTypeError(f"{user_line()}: a slice's bound must be a scalar, not {bound.type}")
    # A symbol is never negative, and no bound further out than this selects anything else.
    offset = length + 1
    return size_of(minimum(maximum(as_index(bound), -offset), length) + offset) - offset


def _require_mask_shape(mask: Pick, covered: Shape) -> None:
    shape = mask.sizes if isinstance(mask, Tensor) else mask.shape
    for size, length in zip(shape, covered):
        _require_index(size, "==", length, f"index mask {shape} does not match the axes {covered}")


def _coordinates(pick: Pick) -> Sequence[Tensor]:
    if isinstance(pick, np.ndarray):
        return list(map(as_tensor, np.nonzero(pick)))
    return nonzero(pick) if pick.dtype == BOOL else [pick]


def _broadcast_indices(indices: list[Tensor]) -> list[Tensor]:
    try:
        shape = broadcast_shape(*(index.sizes for index in indices))
    except ShapeError as error:
        raise OutOfRangeError(f"{error}, so they cannot index together") from None
    return [broadcast_to(index, shape) for index in indices]
