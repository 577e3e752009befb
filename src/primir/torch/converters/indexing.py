"""Reading and writing at indices that are tensors."""

from functools import partial
from typing import Any

from primir.frontend.importing.indexing import scatter, with_own_places
from primir.frontend.importing.library import internal, nn, pr
from primir.ir.types import BOOL, INT64
from primir.ops import Tensor
from primir.ops.core.reduction import extreme
from primir.ops.core.views import numel, slice_axis
from primir.ops.library.nn.layers import without_wraparound
from primir.ops.promotion import cast
from primir.torch.converters.registry import Call, converts
from primir.torch.memory import with_derivative_of

_REDUCTIONS = {None: "none", "sum": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _index(indices: list[Tensor | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if x is None else cast(x, BOOL) if x.dtype == "uint8" else x for x in indices)


converts("index", "_unsafe_index")(lambda x, indices: x[_index(indices)])


@converts("index_put", "_unsafe_index_put", "_index_put_impl")
def _(x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool, *unsafe: bool) -> Tensor:
    places = x.at[_index(indices)]
    return places.add(values) if accumulate else places.set(values)


@converts("index_select")
def _(x: Tensor, axis: int, index: Tensor) -> Tensor:
    x = pr.atleast_1d(x)
    return pr.take(x, without_wraparound(pr.ravel(index), x.sizes[axis]), axis)


converts("take")(pr.take)


@converts("embedding")
def _(table: Tensor, index: Tensor, padding: int, scales_by_frequency: bool, sparse: bool) -> Tensor:
    rows = nn.embedding(index, table, None if padding < 0 else padding)
    if not scales_by_frequency:
        return rows
    counts = pr.segment_sum(pr.ones_like(index, rows.dtype), index, table.sizes[0])
    return with_derivative_of(rows / pr.expand_dims(counts[index], -1), rows)


def _cropped(x: Tensor, like: Tensor, apart_from: int | None = None) -> Tensor:
    for axis, size in enumerate(like.sizes):
        x = x if axis == apart_from else slice_axis(x, axis, 0, 1, size)
    return x


@converts("gather")
def _(call: Call, x: Tensor, axis: int, index: Tensor, sparse_grad: bool) -> Tensor:
    if index.type.numel == 0:
        return pr.zeros(call.shape)
    x, index = pr.atleast_1d(x), pr.atleast_1d(index)
    return pr.take_along_axis(
        _cropped(x, index, axis % x.ndim), without_wraparound(index, x.sizes[axis]), axis
    )


def _scatter(
    x: Tensor, axis: int, index: Tensor, source: Any, reduce: str | None = None, include_self: bool = True
) -> Tensor:
    if index.type.numel == 0:
        return x
    x, index, source = pr.atleast_1d(x), pr.atleast_1d(index), cast(source, x.dtype)
    updates = _cropped(source, index) if source.ndim else pr.broadcast_to(source, index.sizes)
    places = with_own_places(without_wraparound(index, x.sizes[axis]), axis % x.ndim)
    return _combined(x, places, updates, reduce, include_self)


def _combined(
    x: Tensor, places: list[Any], updates: Tensor, reduce: str | None, include_self: bool
) -> Tensor:
    if not include_self:
        identities = {"sum": 0, "mean": 0, "prod": 1}
        x = x.at[tuple(places)].set(identities.get(reduce or "", extreme(x.dtype, largest=reduce == "amin")))
    if reduce != "mean":
        return scatter(x, places, updates, _REDUCTIONS.get(reduce, reduce or ""))
    counts = scatter(pr.full_like(x, int(include_self)), places, pr.ones_like(updates), "add")
    total, counts = scatter(x, places, updates, "add"), pr.maximum(counts, 1)
    return total // counts if x.dtype.kind in "iu" else total / counts


converts("scatter")(_scatter)
converts("scatter_add")(partial(_scatter, reduce="sum"))
converts("scatter_reduce")(_scatter)


def _at_rows(
    x: Tensor, axis: int, index: Tensor, source: Tensor, reduce: str | None, include_self: bool
) -> Tensor:
    x, source = pr.moveaxis(pr.atleast_1d(x), axis, 0), pr.moveaxis(pr.atleast_1d(source), axis, 0)
    rows = without_wraparound(pr.ravel(index), x.sizes[0])
    return pr.moveaxis(_combined(x, [rows], source, reduce, include_self), 0, axis)


converts("index_reduce")(_at_rows)
converts("index_copy")(lambda x, axis, index, source: _at_rows(x, axis, index, source, None, True))


@converts("index_add")
def _(x: Tensor, axis: int, index: Tensor, source: Tensor, alpha: Any) -> Tensor:
    return _at_rows(x, axis, index, source if alpha == 1 else source * cast(alpha, x.dtype), "sum", True)


@converts("put")
def _(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    places = pr.ravel(x).at[pr.ravel(index)]
    return pr.reshape((places.add if accumulate else places.set)(pr.ravel(source)), x.sizes)


converts("nonzero")(lambda x: pr.argwhere(x) if x.ndim else pr.argwhere(pr.ravel(x))[:, :0])


@converts("masked_select")
def _(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = pr.broadcast_arrays(x, mask)
    return pr.ravel(x)[pr.ravel(mask)]


@converts("masked_scatter")
def _(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = pr.broadcast_arrays(x, mask)
    if source.type.numel == 0:
        return x
    positions = pr.reshape(pr.cumsum(pr.ravel(mask)) - 1, x.sizes)
    return pr.where(mask, pr.take(source, pr.where(mask, positions, 0)), x)


@converts("repeat_interleave.Tensor")
def _(counts: Tensor, output_size: Any) -> Tensor:
    return pr.repeat(internal.iota(counts.sizes[0]), counts)


@converts("searchsorted")
def _(
    call: Call, sorted: Tensor, x: Any, out_int32: bool, right: bool, side: str | None, sorter: Any
) -> Tensor:
    sorted = sorted if sorter is None else pr.take_along_axis(sorted, sorter)
    sorted, x, right = cast(sorted, call.common_dtype), cast(x, call.common_dtype), right or side == "right"
    if sorted.ndim == 1:
        return pr.searchsorted(sorted, x, "right" if right else "left")
    sorted, x = pr.expand_dims(sorted, -2), pr.expand_dims(x, -1)
    return pr.sum(~(sorted > x) if right else ~(sorted >= x), -1)


@converts("bucketize")
def _(call: Call, x: Any, bounds: Tensor, out_int32: bool, right: bool) -> Tensor:
    dtype = call.common_dtype
    return pr.searchsorted(cast(bounds, dtype), cast(x, dtype), "right" if right else "left")


@converts("isin")
def _(call: Call, x: Any, candidates: Any, assume_unique: bool, invert: bool) -> Tensor:
    return pr.isin(cast(x, call.common_dtype), cast(candidates, call.common_dtype), invert=invert)


@converts("_embedding_bag", "_embedding_bag_forward_only")
def _(
    call: Call,
    table: Tensor,
    index: Tensor,
    offsets: Tensor,
    scales_by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    include_last_offset: bool,
    padding: int,
) -> Any:
    if scales_by_frequency:
        return NotImplemented
    (count, width), positions = call.shape, internal.iota(index.sizes[0])
    rows = nn.embedding(index, table) * (1 if weights is None else weights[:, None])
    # Padding, and whatever lies past the last offset, goes to one more bag, which is dropped.
    bags = pr.where(index == padding, count, pr.searchsorted(cast(offsets, INT64), positions, "right") - 1)
    reduce = ("sum", "mean", "amax")[mode]
    return (
        _combined(pr.zeros((count + 1, width), rows.dtype), [bags], rows, reduce, False)[:-1],
        None,
        None,
        None,
    )


@converts("max_unpool2d", "max_unpool3d")
def _(call: Call, x: Tensor, index: Tensor, size: list[Any], *window: Any) -> Tensor:
    planes, rank = numel(x.sizes[: -len(size)]), len(size)
    index, x = (pr.reshape(y, (planes, numel(x.sizes[-rank:]))) for y in (index, x))
    zeros = pr.zeros((planes, numel(call.shape[-rank:])), x.dtype)
    # Overlapping windows may name one place twice, and PyTorch gives both its gradient.
    y = with_derivative_of(_scatter(zeros, 1, index, x, "sum"), _scatter(zeros, 1, index, x))
    return pr.reshape(y, call.shape)
