"""A branch on a run-time condition, whose sides may differ in shape, or be valid only when taken."""

from collections.abc import Callable
from typing import Any

from primir.errors import ArgumentError, AxisError, Error, OutOfRangeError, ShapeError, UnsupportedError
from primir.frontend.importing.static import not_static
from primir.frontend.nests import flatten
from primir.frontend.tracing import Traced, trace_inner
from primir.ir.types import INT64
from primir.ops import Tensor
from primir.ops.core.control import cond_tensors, conform
from primir.ops.core.sources import require_size, size_of
from primir.ops.tensor import scalar

Side = Callable[[], list[Any]]


class RanksDiffer(Exception):
    """The two sides give results that no one type describes."""

    def __init__(self, predicate: Tensor) -> None:
        self.predicate = predicate


def branch(predicate: Tensor, if_true: Side, if_false: Side, forked: bool = False) -> list[Any]:
    """The results of the side that `predicate` picks. If `forked`, each side is all the rest of a body."""
    first, second = _attempt(if_true), _attempt(if_false)
    if isinstance(first, Error):
        if isinstance(second, Error):
            raise first
        return _only(second, predicate, False, first)
    if isinstance(second, Error):
        return _only(first, predicate, True, second)
    types = list(zip(first.graph.output_types, second.graph.output_types))
    if first.tree != second.tree or any(a.ndim != b.ndim for a, b in types):
        if forked:
            raise not_static("the rank of an output depends on the condition of an If", predicate)
        raise RanksDiffer(predicate)
    if any(a.dtype != b.dtype for a, b in types):
        raise UnsupportedError("its branches give different element types")

    # A size on which the sides differ comes out of a first branch, which computes nothing else.
    open_axes = [(i, k) for i, (a, b) in enumerate(types) for k in range(a.ndim) if a.shape[k] != b.shape[k]]
    shared = [a for a, _ in types]

    def measure(side: Traced) -> Side:
        return lambda: [scalar(ys[i].sizes[k], INT64) for ys in [side([])] for i, k in open_axes]

    def compute(side: Traced) -> Side:
        return lambda: list(map(conform, side([]), shared))

    if open_axes:
        for (i, k), size in zip(open_axes, cond_tensors(predicate, measure(first), measure(second))):
            shared[i] = shared[i].with_size(k, size_of(size))
    return first.tree.unflatten(cond_tensors(predicate, compute(first), compute(second)))  # type: ignore[return-value]


def _attempt(side: Side) -> Traced | Error:
    try:
        return trace_inner(side, flatten(())[1], [])
    except (ArgumentError, AxisError, OutOfRangeError, ShapeError) as error:
        return error


def _only(side: Traced, predicate: Tensor, taken: bool, error: Error) -> list[Any]:
    require_size(size_of(predicate), "==", int(taken), f"an If took a branch that is invalid: {error}")
    return side.tree.unflatten(side([]))  # type: ignore[return-value]
