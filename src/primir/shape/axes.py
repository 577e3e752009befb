"""The one place where axes and slices are normalised."""

import operator
from collections.abc import Iterable
from typing import Any

from primir.errors import ArgumentError, ArgumentTypeError, AxisError, UnsupportedError
from primir.shape.size import Size, ceil_div, is_nonnegative, max_size, min_size

# No axis is this long, so a slice bound beyond it means "to the end".
_UNBOUNDED = 1 << 62


def normalize_axis(axis: Any, rank: int) -> int:
    try:
        axis = operator.index(axis)
    except TypeError:
        raise ArgumentTypeError(f"an axis must be an integer, not {axis!r}") from None
    if not -rank <= axis < rank:
        raise AxisError(f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def normalize_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """Distinct non-negative axes, in the order given. None means all."""
    if axes is None:
        return tuple(range(rank))
    result = tuple(normalize_axis(axis, rank) for axis in (axes if isinstance(axes, Iterable) else [axes]))
    if len(set(result)) != len(result):
        raise AxisError(f"axes {axes} name one axis twice")
    return result


def normalize_slice(start: Size | None, stop: Size | None, step: int, length: Size) -> tuple[Size, Size]:
    """The first index and the count of `start:stop:step` on an axis of `length`, as in Python."""
    if step == 0:
        raise ArgumentError("a slice's step cannot be zero")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def index(bound: Size | None, default: Size) -> Size:
        """Counted from the front, and perhaps outside the axis."""
        if bound is None:
            return default
        if isinstance(bound, int) and abs(bound) >= _UNBOUNDED:
            return high if bound > 0 else low
        if is_nonnegative(bound) or is_nonnegative(-bound - 1):
            return bound if is_nonnegative(bound) else bound + length
        return bound + min_size(max_size(-bound, 0), 1) * length

    if not isinstance(step, int):
        raise UnsupportedError(f"a slice's step must be a number, not the symbolic {step}")
    begin, end = index(start, low if step > 0 else high), index(stop, high if step > 0 else low)
    lower, upper = (begin, end) if step > 0 else (end, begin)
    # Each end is clamped on one side only, so that x[1:-1] and x[2:] get the same expression.
    span = max_size(min_size(upper, high) - max_size(lower, low), 0)
    first = min_size(max_size(begin, low), high)
    return first, min_size(span, 1) if abs(step) >= _UNBOUNDED else ceil_div(span, abs(step))
