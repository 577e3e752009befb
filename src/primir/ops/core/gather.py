"""Reading and writing at indices that depend on data. All indexing is built on these two."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from primir.errors import ArgumentError, ArgumentTypeError, OutOfRangeError, ShapeError
from primir.ir import TensorType, is_float, is_integer, same_shape, user_line
from primir.ir.types import FLOAT64, INT64
from primir.ops.core.elementwise import minimum, where
from primir.ops.core.sources import iota
from primir.ops.core.views import broadcast_to, expand_dims, reshape
from primir.ops.operator import declare
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor, Zero, as_tensor, filled

ops = declare(__file__, "internal")
gather, scatter = ops.gather, ops.scatter

_COMBINE = {"set": None, "add": np.add, "max": np.maximum, "min": np.minimum}


def as_index(index: Any) -> Tensor:
    index = as_tensor(index)
    if not is_integer(index.dtype):
        raise ArgumentTypeError(f"{user_line()}: indices must be integers, not {index.dtype}")
    # A huge unsigned index must stay out of range, not wrap round to a negative one.
    return cast(minimum(index, np.iinfo(INT64).max) if index.dtype == np.uint64 else index, INT64)


@gather.builder
def _(x: Any, indices: Sequence[Any], batch: int = 0) -> Tensor:
    return gather.build(x, map(as_index, indices), batch)


@scatter.builder
def _(x: Any, updates: Any, indices: Sequence[Any], mode: str, batch: int = 0) -> Tensor:
    return scatter.build(x, updates, map(as_index, indices), mode, batch)


@gather.shape
def _gathered(x: TensorType, indices: list[TensorType], *, batch: int) -> TensorType:
    if not indices or any(index.dtype != INT64 for index in indices):
        raise ArgumentTypeError("it needs int64 indices")
    if not 0 <= batch <= x.ndim - len(indices):
        raise ShapeError("there are more indices than axes")
    shape = same_shape([index.shape for index in indices], "the indices must have one shape")
    leading = same_shape([x.shape[:batch], shape[:batch]], "the indices must match the leading axes")
    return x.with_shape(leading + shape[batch:] + x.shape[batch + len(indices) :])


@scatter.shape
def _(x: TensorType, updates: TensorType, indices: list[TensorType], *, mode: str, batch: int) -> TensorType:
    if mode not in _COMBINE:
        raise ArgumentError(f"mode is one of {', '.join(_COMBINE)}, not {mode!r}")
    if updates.dtype != x.dtype:
        raise ArgumentTypeError("the updates must have the dtype of what they update")
    same_shape([_gathered(x, indices, batch=batch).shape, updates.shape], "the updates must fit the indices")
    return x


def _checked(x: np.ndarray, indices: list[np.ndarray], batch: int) -> tuple[np.ndarray, ...]:
    for index, size in zip(indices, x.shape[batch:]):
        if (outside := index[(index < -size) | (index >= size)]).size:
            raise OutOfRangeError(f"index {outside[0]} is out of range for an axis of size {size}")
    return (*np.indices(indices[0].shape, sparse=True)[:batch], *indices)


@gather.reference
def _(x: np.ndarray, indices: list[np.ndarray], *, batch: int) -> np.ndarray:
    return x[_checked(x, indices, batch)]


gather.contents(lambda x, indices, *, batch: x[_checked(x, list(map(_known, indices)), batch)])


def _known(index: np.ndarray) -> np.ndarray:
    if index.dtype == object:
        raise ArgumentError("the index is symbolic")
    return index


@scatter.reference
def _(x: np.ndarray, updates: np.ndarray, indices: list[np.ndarray], *, mode: str, batch: int) -> np.ndarray:
    result = x.astype(FLOAT64 if is_float(x.dtype) else x.dtype)
    if combine := _COMBINE[mode]:
        combine.at(result, _checked(x, indices, batch), updates.astype(result.dtype))
    else:
        result[_checked(x, indices, batch)] = updates
    return result.astype(x.dtype)


@gather.transpose
def _(ct: Tensor, x: Tensor, indices: list[Tensor], *, batch: int) -> list[Tensor | None]:
    return [scatter(filled(x.type, 0), ct, indices, "add", batch), *[None] * len(indices)]


@gather.batching
def _(batched: list[bool], x: Tensor, indices: list[Tensor], *, batch: int) -> Tensor:
    size = next(t.sizes[0] for t, has_axis in zip([x, *indices], batched) if has_axis)
    x, *indices = (
        t if has_axis or (t is x and not batch) else broadcast_to(t, (size, *t.sizes))
        for t, has_axis in zip([x, *indices], batched)
    )
    return gather(x, indices, batch + 1 if batched[0] or batch else 0)


@scatter.transpose
def _(ct: Tensor, x: Tensor, updates: Tensor, indices: list[Tensor], *, mode: str, batch: int) -> list[Any]:
    linear = [ct, gather(ct, indices, batch)] if mode == "add" else [None, None]
    return linear + [None] * len(indices)


@scatter.jvp
def _(
    dx: Tensor,
    dupdates: Tensor,
    dindices: Any,
    x: Tensor,
    updates: Tensor,
    indices: list[Tensor],
    y: Tensor,
    *,
    mode: str,
    batch: int,
) -> Tensor:
    def add_at(base: Tensor, values: Tensor) -> Tensor:
        return base if isinstance(values, Zero) else scatter(base, values, indices, "add", batch)

    if mode == "add":
        return add_at(dx, dupdates)
    if mode == "set":
        # Where an index repeats, only the last update counts.
        order = reshape(iota(indices[0].type.numel), indices[0].sizes)
        places = TensorType(x.sizes[: batch + len(indices)], INT64)
        last = scatter(filled(places, -1), order, indices, "max", batch)
        trailing = range(-(x.ndim - places.ndim), 0)
        kept, wins = (
            expand_dims(last < 0, trailing),
            expand_dims(gather(last, indices, batch) == order, trailing),
        )
        return add_at(where(kept, dx, 0), where(wins, dupdates, 0))
    kept, wins = (x == y) | (x != x), (updates == gather(y, indices, batch)) | (updates != updates)
    ties = add_at(cast(kept, x.dtype), cast(wins, x.dtype))
    return add_at(where(kept, dx, 0), where(wins, dupdates, 0)) / ties
