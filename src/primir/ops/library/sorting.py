"""Sorting, and searching what is sorted. NaN counts as larger than any number."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from primir.errors import ArgumentError, ShapeError
from primir.ir import user_line
from primir.ir.types import INT64
from primir.ops.core.control import scan_tensors, while_tensors
from primir.ops.core.elementwise import stop_gradient, where
from primir.ops.core.reduction import extreme, max, min, sort_order
from primir.ops.core.sources import require_size
from primir.ops.core.views import broadcast_to, flip, moveaxis, slice_axis
from primir.ops.library.creation import as_size
from primir.ops.library.indexing import along, positions, take, take_along_axis
from primir.ops.operator import declare
from primir.ops.promotion import cast, promote
from primir.ops.registry import exports, public
from primir.ops.tensor import Tensor, as_tensor, filled
from primir.shape import Size

ops = declare(__file__)
sort_values, top_order = ops.sort_values, ops.top_order

# Up to this many, a pass for each element taken is cheaper than sorting.
_MAX_PICKED = 64


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


@public()
def argsort(x: Any, axis: int | None = -1, *, descending: bool = False, stable: bool | None = True) -> Tensor:
    """The indices that sort along `axis`. Equal elements keep their order, whatever `stable` says."""
    x, axis = along(x, axis)
    lines = moveaxis(x, axis, -1)
    order = x.sizes[axis] - 1 - flip(sort_order(flip(lines, -1)), -1) if descending else sort_order(lines)
    return moveaxis(order, -1, axis)


@public()
def sort(x: Any, axis: int | None = -1, *, descending: bool = False, stable: bool | None = True) -> Tensor:
    """The elements in order along `axis`. NaN is the largest."""
    x, axis = along(x, axis)
    lines = moveaxis(x, axis, -1)
    return moveaxis(flip(sort_values(flip(lines, -1)), -1) if descending else sort_values(lines), -1, axis)


sort_values.shape(lambda x: sort_order.definition.rules["shape"](x).with_dtype(x.dtype))
sort_values.reference(lambda x: np.take_along_axis(x, sort_order.definition.rules["reference"](x), -1))
sort_values.jvp(lambda dx, x, y: take_along_axis(dx, sort_order(x), -1))


def _with_kind(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """NumPy's form. A stable sort is a valid result of every kind."""
    return lambda x, axis=-1, kind=None, stable=None: function(x, axis)


exports["numpy"].update(sort=_with_kind(sort), argsort=_with_kind(argsort))


@public()
def top_k(x: Any, k: Any, axis: int = -1, *, largest: bool = True) -> TopK:
    """The `k` largest elements along `axis`, in order, and their indices. Of equal ones the first wins."""
    (x, axis), k = along(x, axis), as_size(k)
    require_size(k, "<=", x.sizes[axis], "top_k: k cannot exceed the size of the axis")
    indices = top_order(x, axis, k, largest)
    return TopK(take_along_axis(x, indices, axis), indices)


@top_order.decomposition
def _(x: Tensor, *, axis: int, k: Size, largest: bool) -> Tensor:
    if k not in range(1, _MAX_PICKED + 1):
        return top_by_sorting(x, axis=axis, k=k, largest=largest)
    x, length = stop_gradient(moveaxis(x, axis, -1)), x.sizes[axis]
    index, worst = positions(length), extreme(x.dtype, not largest)

    def pick(left: Tensor) -> list[Tensor]:
        best = (max if largest else min)(where(left if largest else left & (x == x), x, worst), -1, True)
        wins = (x == best) | ((x != x) & largest)
        # Where only NaNs are left, nothing wins, and the first of them is taken.
        rank = min(where(left, where(wins, index - length, index), length), -1, True)
        chosen = where(rank < 0, rank + length, rank)
        return [left & (index != chosen), cast(chosen[..., 0], INT64)]

    return moveaxis(scan_tensors(pick, [broadcast_to(True, x.sizes)], [], k)[1], 0, axis)


def top_by_sorting(x: Tensor, *, axis: int, k: Size, largest: bool) -> Tensor:
    return slice_axis(argsort(x, axis, descending=largest), axis, 0, 1, k)


@public()
def searchsorted(x1: Any, x2: Any, side: str = "left", sorter: Any = None) -> Tensor:
    """Where each of `x2` would go in the sorted `x1`: before the elements that equal it, or after them."""
    if side not in ("left", "right"):
        raise ArgumentError(f"{user_line()}: searchsorted's side is 'left' or 'right', not {side!r}")
    table, values = map(stop_gradient, promote([x1, as_tensor(x2)]))
    if table.ndim != 1:
        raise ShapeError(f"{user_line()}: searchsorted needs a sorted vector, not {table.type}")
    if sorter is not None:
        table = take(table, sorter)

    def halve(first: Tensor, candidates: Any) -> list[Any]:
        half = candidates >> 1
        probe = table[first + (half - 1)]
        beyond = _precedes(probe, values) if side == "left" else ~_precedes(values, probe)
        return [where(beyond, first + half, first), candidates - half]

    first, candidates = filled(values.type.with_dtype(INT64), 0), table.sizes[0] + 1
    if not isinstance(candidates, int):
        return while_tensors(lambda _, count: count > 1, halve, [first, as_tensor(candidates)])[0]
    while candidates > 1:
        first, candidates = halve(first, candidates)
    return first


def _precedes(a: Tensor, b: Tensor) -> Tensor:
    return (a < b) | ((a == a) & (b != b))
