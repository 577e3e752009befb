"""Gather and scatter."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from primir.frontend.importing.library import internal, nn, pr
from primir.onnx.export.folding import known
from primir.onnx.export.nodes import compact, need, node, result_type
from primir.onnx.export.registry import form
from primir.ops import Tensor
from primir.ops.core.control import while_tensors
from primir.ops.core.reduction import extreme
from primir.ops.core.views import numel
from primir.ops.registry import operators
from primir.shape import Shape

_COMBINE = {"add": pr.add, "max": pr.maximum, "min": pr.minimum}


def _unbatched(index: Tensor, batch: int) -> Tensor | None:
    """The index without its first `batch` axes, if it only repeats along those."""
    source, own = compact(index), index.sizes[batch:]
    extra = max(source.ndim - len(own), 0)
    if any(size != 1 for size in source.sizes[:extra]):
        return None
    return pr.broadcast_to(pr.reshape(source, source.sizes[extra:]), own) if batch else index


def _wrapped(index: Tensor, size: Any) -> Tensor:
    return pr.where(index < 0, index + size, index)


def _linear(indices: Sequence[Tensor], sizes: Shape) -> Tensor:
    """One index into the axes of `sizes`, flattened. As the first index does, it may count from the end."""
    total = indices[0]
    for index, size in zip(indices[1:], sizes[1:]):
        total = total * size + _wrapped(index, size)
    return total


@form("gather")
def _(x: Tensor, indices: list[Tensor], *, batch: int) -> Tensor | None:
    index = _unbatched(indices[0], batch) if len(indices) == 1 else None
    return None if index is None else node("Gather", x, index, axis=batch)


@form("gather")
def _(x: Tensor, indices: list[Tensor], *, batch: int) -> Tensor | None:
    along = len(indices) == 1 and x.ndim == indices[0].ndim == batch + 1
    return node("GatherElements", x, indices[0], axis=batch) if along else None


def _known_places(x: Tensor, indices: list[Tensor], batch: int) -> list[int]:
    """The places along one axis that a gather reads, in order, or none if they are not known."""
    index = _unbatched(indices[0], batch) if len(indices) == 1 else None
    array = None if index is None else known(index.value)
    if array is None or not isinstance(length := x.sizes[batch], int):
        return []
    return (array.ravel() % length).tolist() if ((-length <= array) & (array < length)).all() else []


@form("gather")
def _(x: Tensor, indices: list[Tensor], *, batch: int) -> Tensor | None:
    places = _known_places(x, indices, batch)
    steps = {b - a for a, b in pairwise(places)} or {1}
    if not places or len(steps) > 1 or 0 in steps:
        return None
    return pr.reshape(internal.slice_axis(x, batch, places[0], steps.pop(), len(places)), result_type().shape)


@form("gather")
def _(x: Tensor, indices: list[Tensor], *, batch: int) -> Tensor | None:
    """Each element several times over is nearest-neighbour resizing."""
    places = _known_places(x, indices, batch)
    copies, length = places.count(0), x.sizes[batch]
    if batch < 2 or not copies or places != [i // copies for i in range(copies * length)]:  # type: ignore[arg-type]
        return None
    space = x.type.with_size(batch, len(places)).shape[2:]
    return pr.reshape(nn.interpolate(x, space), result_type().shape)


@form("gather")
def _(x: Tensor, indices: list[Tensor], *, batch: int) -> Tensor:
    need("Gather")
    end, shape = batch + len(indices), indices[0].sizes
    index = _linear(indices, x.sizes[batch:end])
    if batch:
        places, items = numel(x.sizes[batch:end]), internal.iota(numel(shape[:batch]))
        leading = (*shape[:batch], *[1] * (len(shape) - batch))
        index = _wrapped(index, places) + pr.reshape(items * places, leading)
    return node("Gather", pr.reshape(x, (numel(x.sizes[:end]), *x.sizes[end:])), index, axis=0)


@form("gather")
def _(x: Tensor, indices: list[Tensor], *, batch: int) -> Tensor:
    return node("GatherND", x, pr.stack(indices, -1), batch_dims=batch or None)


def _along_one_axis(write: Any) -> Any:
    """Gives `write` one index, with one axis after the first `batch`, and `x` and `updates` to match."""

    def scatter(x: Tensor, updates: Tensor, indices: list[Tensor], *, mode: str, batch: int) -> Tensor | None:
        end, count = batch + len(indices), numel(indices[0].sizes[batch:])
        leading, trailing = x.sizes[:batch], x.sizes[end:]
        shared = [_unbatched(index, batch) for index in indices]
        index = _linear(indices if any(i is None for i in shared) else shared, x.sizes[batch:end])  # type: ignore[arg-type]
        index = pr.reshape(index, (*index.sizes[: index.ndim - indices[0].ndim + batch], count))
        flat = pr.reshape(x, (*leading, numel(x.sizes[batch:end]), *trailing))
        y = write(flat, pr.reshape(updates, (*leading, count, *trailing)), index, mode, batch)
        return None if y is None else pr.reshape(y, x.sizes)

    return scatter


def _per_element(index: Tensor, x: Tensor, batch: int) -> Tensor:
    return pr.expand_dims(index, range(batch + 1 - x.ndim, 0))


@form("scatter")
@_along_one_axis
def _(x: Tensor, updates: Tensor, index: Tensor, mode: str, batch: int) -> Tensor | None:
    # ScatterND would be shorter, but ONNX Runtime's loses updates when it runs on several threads.
    need("ScatterElements", since={"set": 11, "add": 16}.get(mode, 18))
    index = pr.broadcast_to(_per_element(index, x, batch), updates.sizes)
    reduction = None if mode == "set" else mode
    return node("ScatterElements", x, index, updates, axis=batch, reduction=reduction, out=x.type)


@form("scatter")
@_along_one_axis
def _(x: Tensor, updates: Tensor, index: Tensor, mode: str, batch: int) -> Tensor | None:
    if mode != "set" or batch:
        return None
    return node("ScatterND", x, pr.expand_dims(index, 1), updates, out=x.type)


@form("scatter")
@_along_one_axis
def _(x: Tensor, updates: Tensor, index: Tensor, mode: str, batch: int) -> Tensor | None:
    """For opsets whose scatter only overwrites: in each round, one waiting update gets to each place."""
    if mode == "set":
        return None
    need("Loop")
    leading, count = x.sizes[:batch], index.sizes[-1]
    index = pr.broadcast_to(index, (*leading, count))
    order = pr.broadcast_to(internal.iota(count), index.sizes)

    def winners(places: Any, targets: Tensor) -> Tensor:
        return internal.scatter(pr.full((*leading, places), -1), order, [targets], "set", batch)

    def read(table: Tensor, at: Tensor) -> Tensor:
        return internal.gather(table, [at], batch)

    # Totals are kept for each update instead of each place, of which there may be far more.
    slots = read(winners(x.sizes[batch], index), index)

    def one_round(totals: Tensor, waiting: Tensor) -> list[Tensor]:
        chosen = internal.slice_axis(winners(count + 1, pr.where(waiting, slots, count)), batch, 0, 1, count)
        combined = _COMBINE[mode](totals, read(updates, chosen))
        totals = pr.where(_per_element(chosen >= 0, x, batch), combined, totals)
        return [totals, waiting & (read(chosen, slots) != order)]

    start = [read(x, index), pr.ones(index.sizes, dtype=bool)]
    totals, _ = while_tensors(lambda _, waiting: pr.any(waiting), one_round, start)
    return internal.scatter(x, read(totals, slots), [index], "set", batch)


@form("scatter")
@_along_one_axis
def _(x: Tensor, updates: Tensor, index: Tensor, mode: str, batch: int) -> Tensor:
    """Compares each place with each index."""
    places, count = x.sizes[batch], index.sizes[-1]
    hits = pr.expand_dims(internal.iota(places), 1) == pr.expand_dims(_wrapped(index, places), -2)
    hits = pr.broadcast_to(hits, (*x.sizes[:batch], places, count))
    if mode == "set":
        last = operators["max"].build(pr.where(hits, internal.iota(count), -1), -1)
        padded = pr.pad(updates, [(0, int(axis == batch)) for axis in range(x.ndim)])
        return pr.where(_per_element(last < 0, x, batch), x, internal.gather(padded, [last], batch))
    neutral = 0 if mode == "add" else extreme(x.dtype, largest=mode == "min")
    spread = pr.where(_per_element(hits, x, batch), pr.expand_dims(updates, batch), neutral)
    return _COMBINE[mode](x, operators["sum" if mode == "add" else mode].build(spread, batch + 1))
