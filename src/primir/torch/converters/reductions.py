"""Reductions, running totals and sorting."""

import math
from collections.abc import Callable
from typing import Any

from primir.frontend.importing.library import internal, linalg, nn, pr
from primir.ir import is_float
from primir.ir.types import INT64
from primir.ops import Tensor
from primir.ops.core.control import scan_tensors
from primir.ops.promotion import cast
from primir.torch.converters.registry import Call, F, converts


def _axes(x: Tensor, dim: Any) -> Any:
    """To PyTorch, no axes mean all of them, and a scalar has an axis 0."""
    return None if not x.ndim or dim in (None, []) else dim


def along(*names: str) -> Callable[[F], F]:
    """Like `converts`, for an op along one axis. A scalar comes as a vector."""

    def register(function: F) -> F:
        converts(*names)(lambda x, *args, **kwargs: function(pr.atleast_1d(x), *args, **kwargs))
        return function

    return register


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(call: Call, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
        return reduce(cast(x, call.dtype), _axes(x, dim), keepdims=keepdim)

    return convert


_REDUCTIONS = {
    pr.sum: ["sum"],
    pr.mean: ["mean"],
    pr.prod: ["prod"],
    pr.nansum: ["nansum"],
    pr.logsumexp: ["logsumexp"],
    pr.max: ["amax", "max.default"],
    pr.min: ["amin", "min.default"],
}
for _reduce, _names in _REDUCTIONS.items():
    converts(*_names)(_reduction(_reduce))


def _over_listed_axes(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For the ops to which an empty list means no axis."""

    def convert(x: Tensor, dim: Any = None, keepdim: bool = False, output_dtype: Any = None) -> Tensor:
        return reduce(x, dim if x.ndim else None, keepdims=keepdim)

    return convert


for _name, _reduce in {"sum": pr.sum, "prod": pr.prod, "amax": pr.max, "amin": pr.min}.items():
    converts(f"prims::{_name}")(_over_listed_axes(_reduce))
converts("any")(_over_listed_axes(pr.any))
converts("all")(_over_listed_axes(pr.all))
converts("argmax")(lambda x, dim, keepdim: pr.argmax(x, _axes(x, dim), keepdims=keepdim))
converts("argmin")(lambda x, dim, keepdim: pr.argmin(x, _axes(x, dim), keepdims=keepdim))
converts("count_nonzero")(lambda x, dim: pr.count_nonzero(x, _axes(x, dim)))


def _spread(measure: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(x: Tensor, dim: Any, correction: Any, keepdim: bool) -> Tensor:
        return measure(x, _axes(x, dim), correction=1 if correction is None else correction, keepdims=keepdim)

    return convert


def _with_mean(measure: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    return lambda x, dim, correction, keepdim: (
        measure(x, dim, correction, keepdim),
        pr.mean(x, _axes(x, dim), keepdims=keepdim),
    )


for _name in ("var", "std"):
    converts(f"{_name}.correction")(_spread(getattr(pr, _name)))
    converts(f"{_name}_mean.correction")(_with_mean(_spread(getattr(pr, _name))))


@converts("linalg_vector_norm")
def _(call: Call, x: Tensor, order: float, dim: Any, keepdim: bool) -> Tensor:
    return linalg.vector_norm(cast(x, call.dtype), axis=_axes(x, dim), keepdims=keepdim, ord=order)


def _picked(x: Tensor, index: Tensor, axis: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The elements at `index`, whose size along `axis` is 1. They alone get a gradient."""
    results = pr.take_along_axis(x, index, axis), index
    return results if keepdim else (pr.squeeze(results[0], axis), pr.squeeze(index, axis))


along("max.dim")(lambda x, axis, keepdim: _picked(x, pr.argmax(x, axis, keepdims=True), axis, keepdim))
along("min.dim")(lambda x, axis, keepdim: _picked(x, pr.argmin(x, axis, keepdims=True), axis, keepdim))


def _ranked(x: Tensor, rank: Any, axis: int) -> Tensor:
    """The index of the element that has this many smaller ones."""
    ranks = pr.broadcast_to(cast(rank, INT64), x.type.with_size(axis % x.ndim, 1).shape)
    return pr.take_along_axis(pr.argsort(x, axis), ranks, axis)


along("kthvalue")(lambda x, k, axis, keepdim: _picked(x, _ranked(x, k - 1, axis), axis, keepdim))


def _middle(x: Tensor, axis: int, keepdim: bool, skips_nan: bool) -> tuple[Tensor, Tensor]:
    numbers = pr.sum(x == x, axis, keepdims=True)
    middle = pr.maximum(numbers - 1, 0) // 2
    return _picked(
        x,
        _ranked(x, middle if skips_nan else pr.where(numbers < x.shape[axis], numbers, middle), axis),
        axis,
        keepdim,
    )


def _median_of_all(x: Tensor, skips_nan: bool) -> Any:
    if x.type.numel == 0:
        return NotImplemented
    median = _middle(pr.ravel(x), 0, False, skips_nan)[0]
    if not is_float(x.dtype):
        return median
    # Equal elements share the gradient.
    return pr.max(pr.where((x == median) | ((x != x) & (median != median)), x, -math.inf))


along("median.dim")(lambda x, axis, keepdim: _middle(x, axis, keepdim, skips_nan=False))
along("nanmedian.dim")(lambda x, axis, keepdim: _middle(x, axis, keepdim, skips_nan=True))
converts("median.default")(lambda x: _median_of_all(x, skips_nan=False))
converts("nanmedian.default")(lambda x: _median_of_all(x, skips_nan=True))


@along("sort")
def _(x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> tuple[Tensor, Tensor]:
    order = pr.argsort(x, dim, descending=descending)
    return pr.take_along_axis(x, order, dim), order


along("topk")(lambda x, k, axis, largest, sorted: tuple(pr.top_k(x, k, axis, largest=largest)))
along("_softmax")(lambda x, axis, half_to_float: nn.softmax(x, axis))
along("_log_softmax")(lambda x, axis, half_to_float: nn.log_softmax(x, axis))
converts("_safe_softmax")(
    lambda call, x, axis, dtype: internal.masked_softmax(pr.atleast_1d(cast(x, call.dtype)), axis)
)
converts("cumsum")(lambda call, x, axis: pr.cumsum(pr.atleast_1d(cast(x, call.dtype)), axis))
converts("cumprod")(lambda call, x, axis: pr.cumprod(pr.atleast_1d(cast(x, call.dtype)), axis))


def _running(
    step: Callable[..., list[Tensor]], first: list[Tensor], xs: list[Tensor], axis: int
) -> list[Tensor]:
    """Each state that `step(*state, *elements)` goes through along `axis`."""
    lines = [pr.moveaxis(x, axis, 0) for x in xs]
    start = [pr.broadcast_to(x, lines[0].sizes[1:]) for x in first]
    states = scan_tensors(lambda *both: step(*both) * 2, start, lines, lines[0].sizes[0])
    return [pr.moveaxis(x, 0, axis) for x in states[len(first) :]]


@along("logcumsumexp")
def _(x: Tensor, axis: int) -> Tensor:
    return _running(lambda total, item: [pr.logaddexp(total, item)], [cast(-math.inf, x.dtype)], [x], axis)[0]


def _running_extreme(beats: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    def step(best: Tensor, place: Tensor, item: Tensor, position: Tensor) -> list[Tensor]:
        wins = (position == 0) | (item != item) | beats(item, best)
        return [pr.where(wins, item, best), pr.where(wins, position, place)]

    def convert(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        positions = pr.expand_dims(internal.iota(x.sizes[axis]), range(1, x.ndim - axis % x.ndim))
        first = [cast(0, x.dtype), cast(0, INT64)]
        index = _running(step, first, [x, pr.broadcast_to(positions, x.sizes)], axis)[1]
        return pr.take_along_axis(x, index, axis), index

    return convert


along("cummax")(_running_extreme(pr.greater_equal))
along("cummin")(_running_extreme(pr.less_equal))


@converts("_unique2")
def _(x: Tensor, sorted: bool, has_inverse: bool, has_counts: bool) -> list[Tensor]:
    values, _, inverse, counts = pr.unique_all(x)
    nothing = pr.zeros(0, INT64)
    return [values, inverse if has_inverse else nothing, counts if has_counts else nothing]
