"""Distinct and nonzero elements, whose number depends on data. Distinct ones ascend, and NaNs all differ."""

from itertools import compress
from typing import Any, NamedTuple

from primir.ir.types import INT64
from primir.ops.core.gather import scatter
from primir.ops.core.reduction import running_sum, sort_order
from primir.ops.core.views import broadcast_to, concat, reshape, stack
from primir.ops.library.indexing import flattened, nonzero
from primir.ops.library.sorting import sort_values
from primir.ops.promotion import cast
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor, filled
from primir.shape import min_size


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def run_starts(x: Tensor, equal_nan: bool = False) -> Tensor:
    """Whether each element of a sorted vector is the first or differs from the one before it."""
    before, after = x[:-1], x[1:]
    differs = (before != after) & (before == before) if equal_nan else before != after
    starts = concat([broadcast_to(True, min_size(x.sizes[0], 1)), differs])
    return reshape.bind(starts, shape=x.sizes)


def _distinct(x: Tensor, equal_nan: bool) -> UniqueAll:
    order = sort_order(flattened(x))
    ascending = sort_values(flattened(x))
    is_start = run_starts(ascending, equal_nan)
    (starts,) = nonzero(is_start)
    inverse = scatter(filled(order.type, 0), running_sum(cast(is_start, INT64), 0) - 1, [order], "set")
    ends = concat([starts, broadcast_to(x.type.numel, 1)])[1:]
    return UniqueAll(ascending[starts], order[starts], reshape.bind(inverse, shape=x.sizes), ends - starts)


@public()
def unique_all(x: Any) -> UniqueAll:
    """The distinct elements, where each first occurs, which of them each element is, and their counts."""
    return _distinct(as_tensor(x), equal_nan=False)


@public()
def unique_values(x: Any) -> Tensor:
    """The distinct elements."""
    return unique_all(x).values


@public()
def unique_counts(x: Any) -> UniqueCounts:
    """The distinct elements, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


@public()
def unique_inverse(x: Any) -> UniqueInverse:
    """The distinct elements, and the indices into them that give `x` back."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


@public("numpy")
def unique(
    x: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    equal_nan: bool = True,
) -> Any:
    values, *extras = _distinct(as_tensor(x), equal_nan)
    wanted = tuple(compress(extras, (return_index, return_inverse, return_counts)))
    return (values, *wanted) if wanted else values


@public()
def argwhere(x: Any) -> Tensor:
    """The indices of the elements that are not zero, one row for each."""
    return stack(nonzero(x), -1)


@public()
def flatnonzero(x: Any) -> Tensor:
    """The indices of the elements that are not zero, in the flattened tensor."""
    return nonzero(flattened(x))[0]
