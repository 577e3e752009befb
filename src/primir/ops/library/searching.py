"""Finding the extreme elements, and choosing among tensors."""

from collections.abc import Sequence
from typing import Any

from primir.errors import ArgumentError
from primir.ir import user_line
from primir.ir.types import INT64
from primir.ops.core.elementwise import minimum, where
from primir.ops.core.reduction import max, min
from primir.ops.core.sources import iota
from primir.ops.core.views import concat, expand_dims, moveaxis, reshape
from primir.ops.library.indexing import flattened, positions, take_along_axis
from primir.ops.library.logic import isnan
from primir.ops.library.sorting import searchsorted, sort
from primir.ops.library.statistics import any
from primir.ops.operator import Operator, declare
from primir.ops.promotion import cast, promote
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor
from primir.shape import is_nonnegative

ops = declare(__file__)
argmax, argmin = ops.argmax, ops.argmin

# With more members than this, a binary search is cheaper than comparing with each.
_MAX_COMPARED_MEMBERS = 64
# A row this long has left the cache by the time that it is read again.
_MIN_BLOCKED_LENGTH, _BLOCK = 1 << 18, 2048


def _searching(op: Operator, extreme: Operator) -> None:
    @op.builder
    def _(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        if axis is not None:
            return op.build(x, axis, keepdims)
        return reshape(op.build(flattened(x), 0), (1,) * as_tensor(x).ndim if keepdims else ())

    @op.decomposition
    def _(x: Tensor, *, axis: int, keepdims: bool) -> Tensor:
        if is_nonnegative(x.sizes[axis] - _MIN_BLOCKED_LENGTH):
            found = _by_blocks(op, extreme, moveaxis(x, axis, -1))
            return expand_dims(found, axis) if keepdims else found
        # Two plain reductions over the same rows, which fuse with each other and with what makes `x`.
        length = x.sizes[axis]
        index = expand_dims(positions(length), range(1, x.ndim - axis))
        wins = (x == extreme(x, axis, keepdims=True)) | isnan(x)
        return cast(min(where(wins, index, length), axis, keepdims), INT64)


def _by_blocks(op: Operator, extreme: Operator, x: Tensor) -> Tensor:
    """Finds the best block of each row, and reads only that one a second time."""
    *rows, length = x.sizes
    whole = reshape(x[..., : length // _BLOCK * _BLOCK], (*rows, length // _BLOCK, _BLOCK))
    bests = concat([extreme(whole, -1), extreme(x[..., -_BLOCK:], -1, keepdims=True)], -1)
    start = minimum(op(bests, -1) * _BLOCK, length - _BLOCK)
    return start + op(take_along_axis(x, expand_dims(start, -1) + iota(_BLOCK), -1), -1)


_searching(argmax, max)
_searching(argmin, min)


@public()
def isin(x1: Any, x2: Any, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` occurs in `x2`, or with `invert` whether it does not."""
    x, members = promote([x1, flattened(x2)])
    if isinstance(count := members.sizes[0], int) and count <= _MAX_COMPARED_MEMBERS:
        found = any(expand_dims(x, -1) == members, -1)
    else:
        members = sort(members)
        found = (searchsorted(members, x, "left") < searchsorted(members, x, "right")) & ~isnan(x)
    return ~found if invert else found


@public()
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Tensor:
    """For each element, the choice that goes with the first condition that holds, or else `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ArgumentError(f"{user_line()}: select needs one choice for each of one or more conditions")
    *choices, result = promote([*choicelist, default])
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = where(condition, choice, result)
    return result
