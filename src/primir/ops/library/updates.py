"""Copies of a tensor with some places changed: `x.at[index].set(value)` and its kin."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primir.errors import ArgumentTypeError, ShapeError
from primir.ir import is_float, user_line
from primir.ir.types import BOOL
from primir.ops.core.control import scan_tensors
from primir.ops.core.elementwise import maximum, minimum, where
from primir.ops.core.gather import as_index, gather, scatter
from primir.ops.core.reduction import sort_order
from primir.ops.core.views import (
    broadcast_to,
    concat,
    expand_dims,
    moveaxis,
    numel,
    permute_dims,
    reshape,
    slice_axis,
    unslice,
)
from primir.ops.library.creation import as_size
from primir.ops.library.indexing import Index, Range, flattened, gather_at, scatter_at
from primir.ops.library.selection import run_starts
from primir.ops.promotion import cast
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor, filled, hooks, is_weak
from primir.shape import Shape, max_size, min_size

_COMBINE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "set": lambda old, new: new,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "max": maximum,
    "min": minimum,
}


class At:
    """Waits for the index in `at(x)[index]`."""

    def __init__(self, x: Any) -> None:
        self._x = x

    def __getitem__(self, index: Any) -> Places:
        return Places(self._x, index)


class Places:
    """Some places of an array. An update gives a copy, in the array's dtype, and counts every repeat."""

    def __init__(self, x: Any, index: Any) -> None:
        self._x, self._index = x, index

    def get(self) -> Any:
        """`x[index]`."""
        return hooks["eager"](lambda: as_tensor(self._x)[self._index])()

    def set(self, values: Any) -> Any:
        """`x[index] = values`. Where an index repeats, the last value stays."""
        return self._update(values, "set")

    def add(self, values: Any) -> Any:
        """`x[index] += values`."""
        return self._update(values, "add")

    def subtract(self, values: Any) -> Any:
        """`x[index] -= values`."""
        return self._update(values, "subtract")

    def multiply(self, values: Any) -> Any:
        """`x[index] *= values`."""
        return self._update(values, "multiply")

    def max(self, values: Any) -> Any:
        """`x[index] = maximum(x[index], values)`."""
        return self._update(values, "max")

    def min(self, values: Any) -> Any:
        """`x[index] = minimum(x[index], values)`."""
        return self._update(values, "min")

    def _update(self, values: Any, mode: str) -> Any:
        return hooks["eager"](update)(self._x, self._index, values, mode)


@public()
def at(x: Any) -> At:
    """`at(x)[index].set(values)` is a copy of `x` with `values` at `index`.

    `add`, `subtract`, `multiply`, `max` and `min` combine instead, and `get` reads.
    """
    return At(x)


@public()
def segment_sum(data: Any, segment_ids: Any, num_segments: Any) -> Tensor:
    """Row `i` is the sum of the rows of `data` whose id is `i`. An id with no row is an `IndexError`."""
    data, ids, count = as_tensor(data), as_index(segment_ids), as_size(num_segments)
    zeros = filled(data.type.with_shape((count, *data.sizes[ids.ndim :])), 0)
    # As an index, a negative id would count from the end.
    return scatter(zeros, data, [where(ids < 0, count, ids)], "add")


def update(x: Any, index: Any, values: Any, mode: str) -> Tensor:
    x = as_tensor(x)
    values = values if is_weak(values) else as_tensor(values)
    if mode != "set" and is_float(as_tensor(values).dtype) and not is_float(x.dtype):
        raise ArgumentTypeError(f"{user_line()}: at[...].{mode} cannot put floats into {x.dtype}; cast first")
    places, values = Index(x.sizes, index), cast(values, x.dtype)
    view = places.view(x)
    if not places.picks:
        view = _COMBINE[mode](view, _fitted(values, view.sizes))
    elif (mask := _uniform_mask(places, values)) is not None:
        view = where(mask, _COMBINE[mode](view, _fitted(values, view.sizes)), view)
    else:
        order, axis, indices = places.lookup()
        view = _scattered(permute_dims(view, order), values, indices, axis, mode)
        view = permute_dims(view, np.argsort(order).tolist())
    return _replaced(x, places.ranges, reshape.bind(view, shape=tuple(part.size for part in places.ranges)))


def _fitted(values: Tensor, shape: Shape) -> Tensor:
    while values.ndim > len(shape) and values.sizes[0] == 1:
        values = reshape.bind(values, shape=values.sizes[1:])
    try:
        return broadcast_to(values, shape)
    except ShapeError:
        raise ShapeError(f"{user_line()}: values of shape {values.sizes} do not fit places {shape}") from None


def _uniform_mask(places: Index, values: Tensor) -> Tensor | None:
    """The index as a condition on its view, if it is one mask and all that it selects get the same values."""
    (axis, pick), *others = places.picks.items()
    trailing = len(places.view_shape) - axis - pick.ndim
    if others or pick.dtype != BOOL or values.ndim > trailing:
        return None
    return reshape(pick, places.view_shape[axis : axis + pick.ndim] + (1,) * trailing)


def _replaced(x: Tensor, ranges: Sequence[Range], block: Tensor, axis: int = 0) -> Tensor:
    """`x` with `block` in place of the given ranges of its axes, from `axis` on."""
    if axis == x.ndim:
        return block
    (start, step, size), length = ranges[axis], x.sizes[axis]
    block = _replaced(slice_axis(x, axis, start, step, size), ranges, block, axis + 1)
    if step != 1:
        inside = expand_dims(
            unslice(broadcast_to(True, size), 0, start, step, length), range(1, x.ndim - axis)
        )
        return where(inside, unslice(block, axis, start, step, length), x)
    # Only an empty slice can start outside the axis.
    before = start if isinstance(size, int) else min_size(max_size(start, 0), length - size)
    head = slice_axis(x, axis, 0, 1, before)
    tail = slice_axis(x, axis, before + size, 1, length - size - before)
    return concat([part for part in (head, block, tail) if part is block or part.sizes[axis] != 0], axis)


def _scattered(x: Tensor, values: Tensor, indices: list[Tensor], axis: int, mode: str) -> Tensor:
    values = _fitted(values, x.sizes[:axis] + indices[0].sizes + x.sizes[axis + len(indices) :])
    if mode == "multiply":
        return _multiplied(x, values, indices, axis)
    if mode == "subtract":
        values, mode = -values, "add"
    return scatter_at(x, values, indices, axis, mode)


def _multiplied(x: Tensor, factors: Tensor, indices: list[Tensor], axis: int) -> Tensor:
    """Sorts the factors by place and multiplies along each run of one place. Its last product is stored."""
    indexed, rest = x.sizes[axis : axis + len(indices)], x.sizes[axis + len(indices) :]
    indices, count = list(map(flattened, indices)), numel(indices[0].sizes)
    place: Any = 0
    for index, size in zip(indices, indexed):
        place = place * size + where(index < 0, index + size, index)
    order = sort_order(place)
    place, *indices = (gather(index, [order]) for index in (place, *indices))
    factors = gather_at(reshape(factors, (*x.sizes[:axis], count, *rest)), [order], axis)

    def step(product: Tensor, starts_run: Tensor, original: Tensor, factor: Tensor) -> list[Tensor]:
        return [where(starts_run, original, product) * factor] * 2

    one = filled(x.type.with_shape(x.sizes[:axis] + rest), 1)
    rows = [moveaxis(t, axis, 0) for t in (gather_at(x, indices, axis), factors)]
    _, products = scan_tensors(step, [one], [run_starts(place), *rows], count)
    return scatter_at(x, moveaxis(products, 0, axis), indices, axis, "set")
