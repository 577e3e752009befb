"""Paddle's tensor arrays: what a Python list becomes once a branch or a loop appends to it.

Each form is a named tuple of tensors, so it passes through regions as a nest.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from primir.errors import OutOfRangeError, UnsupportedError
from primir.frontend.importing.library import internal, pr
from primir.frontend.importing.static import NotStatic, known, sizes_of
from primir.ir import current_builder
from primir.ir.types import INT64
from primir.ops import Tensor
from primir.ops.core.control import conform
from primir.ops.core.sources import require_size
from primir.ops.tensor import scalar
from primir.shape import Size, symbols_in


class Items(NamedTuple):
    """A list whose length is known at load. Its items may differ in shape."""

    items: tuple[Tensor, ...]
    blank: Tensor
    """What stacking gives while there are none."""

    @property
    def length(self) -> Tensor:
        return scalar(len(self.items), INT64)

    def stacked(self) -> Tensor:
        return pr.stack(self.items) if self.items else self.blank

    def read(self, index: Tensor) -> Tensor:
        if (position := known(index)) is None:
            return pr.take(self.stacked(), index, axis=0)
        if not -len(self.items) <= position < len(self.items):
            raise OutOfRangeError(f"index {position} is out of range for a list of {len(self.items)}")
        return self.items[int(position)]

    def write(self, index: Tensor, x: Tensor) -> Items | Rows:
        if (position := known(index)) is None:
            return Rows(self.stacked(), self.length).write(index, x)
        if not 0 <= position <= len(self.items):
            raise UnsupportedError(f"it writes item {position} of a list of {len(self.items)}")
        return self._replace(items=(*self.items[: int(position)], x, *self.items[int(position) + 1 :]))


class Rows(NamedTuple):
    """A list of `length` items of one shape, which are the first of `rows`."""

    rows: Tensor
    length: Tensor

    def stacked(self) -> Tensor:
        return internal.slice_axis(self.rows, 0, 0, 1, *sizes_of(self.length))

    def read(self, index: Tensor) -> Tensor:
        return pr.take(self.rows, pr.where(index < 0, index + self.length, index), axis=0)

    def write(self, index: Tensor, x: Tensor) -> Rows:
        rows = with_room(self.rows, x, self.rows.sizes[0] + 1)
        return Rows(*Reserved(rows, self.length).write(index, x))


class Reserved(Rows):
    """Inside a loop, with rows for all that its steps will append."""

    def write(self, index: Tensor, x: Tensor) -> Rows:
        if x.sizes != self.rows.sizes[1:] and is_local(x, current_builder().bound_sizes.values()):
            raise NotStatic("its items differ in shape")
        x = conform(x, self.rows.type.with_shape(self.rows.sizes[1:]))
        return Reserved(self.rows.at[index].set(x), pr.maximum(self.length, index + 1))


class Tally(NamedTuple):
    """Inside a loop that runs only to find how many rows to reserve."""

    length: Tensor

    def stacked(self) -> Tensor:
        raise NotStatic("it reads a list that grows")

    def read(self, index: Tensor) -> Tensor:
        return self.stacked()

    def write(self, index: Tensor, x: Tensor) -> Tally:
        return Tally(pr.maximum(self.length, index + 1))


TensorList = Items | Rows | Tally


def is_local(x: Tensor, bound: Iterable[Size]) -> bool:
    """Whether a size of `x` is among those that a region has `bound`, and so unknown outside it."""
    return bool(symbols_in(x.sizes) & symbols_in(bound))


def with_room(rows: Tensor, like: Tensor, capacity: Size) -> Tensor:
    """`rows`, filled up to `capacity` rows of the shape of `like`. If there are none, any shape will do."""
    count = rows.sizes[0]
    if count == 0:
        return pr.zeros((capacity, *like.sizes), dtype=like.dtype)
    for size, wanted in zip(rows.sizes[1:], like.sizes, strict=True):
        require_size(count * size, "==", count * wanted, "the items of a list must have one shape")
    return pr.pad(pr.reshape(rows, (count, *like.sizes)), [(0, capacity - count)] + [(0, 0)] * like.ndim)
