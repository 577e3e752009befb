"""Reading and writing at indices, and ops whose result's size depends on data."""

from typing import Any

from primir.frontend.importing.indexing import coordinates, scatter, scatter_rows, with_own_places
from primir.frontend.importing.library import choose, internal, pr
from primir.frontend.importing.static import sizes_of
from primir.ir.types import INT64
from primir.onnx.registry import converts
from primir.ops import Tensor
from primir.ops.contents import contents
from primir.ops.core.control import scan_tensors
from primir.ops.core.views import numel
from primir.ops.library.detection import non_max_suppression
from primir.ops.promotion import cast
from primir.shape import normalize_axis


@converts("Gather")
def _(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    # A fixed index is a view, and leaves nothing to check when the program runs.
    fixed = contents(indices.value) if indices.ndim == 0 and indices.dtype.kind == "i" else None
    return pr.take(x, indices if fixed is None or fixed.dtype == object else fixed.item(), axis=axis)


@converts("GatherElements")
def _(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return internal.gather(x, with_own_places(indices, normalize_axis(axis, x.ndim)))


@converts("GatherND")
def _(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return internal.gather(x, coordinates(indices), batch_dims)


@converts("Scatter", "ScatterElements")
def _(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return scatter(x, with_own_places(indices, normalize_axis(axis, x.ndim)), updates, reduction)


@converts("ScatterND")
def _(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return scatter_rows(x, indices, updates, reduction)


@converts("TensorScatter")
def _(cache: Tensor, update: Tensor, starts: Any = None, *, axis: int = -2, mode: str = "linear") -> Tensor:
    cache, update = pr.moveaxis(cache, axis, 1), pr.moveaxis(update, axis, 1)
    places = internal.iota(update.sizes[1]) + (0 if starts is None else pr.expand_dims(starts, 1))
    if choose({"linear": False, "circular": True}, mode, "mode"):
        places = places % cache.sizes[1]
    written = internal.scatter(cache, update, [pr.broadcast_to(places, update.sizes[:2])], "set", 1)
    return pr.moveaxis(written, 1, axis)


@converts("OneHot")
def _(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    (count,), axis = sizes_of(cast(depth, INT64)), normalize_axis(axis, indices.ndim + 1)
    index = pr.expand_dims(cast(indices, INT64), axis)
    classes = pr.expand_dims(internal.iota(count), range(1, index.ndim - axis))
    return pr.where(pr.where(index < 0, index + count, index) == classes, values[1], values[0])


@converts("ReverseSequence")
def _(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    x, lengths = pr.moveaxis(x, (batch_axis, time_axis), (0, 1)), pr.expand_dims(lengths, 1)
    time = internal.iota(x.sizes[1])
    y = internal.gather(x, [pr.where(time < lengths, lengths - 1 - time, time)], 1)
    return pr.moveaxis(y, (0, 1), (batch_axis, time_axis))


converts("NonZero")(lambda x: pr.stack(pr.nonzero(pr.atleast_1d(x))))
converts("Compress")(lambda x, condition, *, axis=None: pr.take(x, pr.nonzero(condition)[0], axis=axis))


@converts("Unique")
def _(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    _, first, inverse, counts = pr.unique_all(pr.ravel(x) if axis is None else _ranks_of_slices(x, axis))
    if not sorted:
        order = pr.argsort(first)
        first, inverse, counts = first[order], pr.argsort(order)[inverse], counts[order]
    return pr.take(x, first, axis=axis), first, inverse, counts


def _ranks_of_slices(x: Tensor, axis: int) -> Tensor:
    """A number for each slice along `axis`, which orders and equates the slices as their elements do."""
    slices = pr.moveaxis(x, axis, -1)
    count, width = slices.sizes[-1], numel(slices.sizes[:-1])

    def refine(ranks: Tensor, column: Tensor) -> list[Tensor]:
        return [pr.unique_inverse(ranks * count + pr.unique_inverse(column)[1])[1]]

    start, columns = pr.zeros(count, dtype=INT64), pr.reshape(slices, (width, count))
    (ranks,) = scan_tensors(refine, [start], [columns], width)
    return ranks


@converts("NonMaxSuppression")
def _(
    boxes: Tensor,
    scores: Tensor,
    limit: Any = None,
    overlap: Any = None,
    threshold: Any = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    limit, overlap = (pr.reshape(0 if x is None else x, ()) for x in (limit, overlap))
    threshold = None if threshold is None else pr.reshape(threshold, ())
    return non_max_suppression(boxes, scores, limit, overlap, threshold, bool(center_point_box))
