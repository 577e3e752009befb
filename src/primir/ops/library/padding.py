"""NumPy's `pad`."""

from collections.abc import Callable
from typing import Any

from primir.errors import ArgumentError, UnsupportedError
from primir.ir import user_line
from primir.ops.core.elementwise import minimum
from primir.ops.core.sources import iota, require_size
from primir.ops.core.views import broadcast_to, concat
from primir.ops.library.arithmetic import clip
from primir.ops.library.creation import as_size, one_or_many
from primir.ops.library.indexing import gather_at
from primir.ops.promotion import cast
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor
from primir.shape import Size, max_size, min_size


def _mirrored(position: Tensor, period: Size, repeats_edge: bool) -> Tensor:
    phase = position % period
    return minimum(phase, (period - repeats_edge) - phase)


# For a position outside an axis of the given length, the index inside that it copies.
SOURCES: dict[str, Callable[[Tensor, Size], Tensor]] = {
    "edge": lambda position, length: clip(position, 0, length - 1),
    "wrap": lambda position, length: position % max_size(length, 1),
    "reflect": lambda position, length: _mirrored(position, max_size(2 * length - 2, 1), False),
    "symmetric": lambda position, length: _mirrored(position, max_size(2 * length, 1), True),
}


def _pairs(value: Any, rank: int, name: str) -> list[list[Any]]:
    """One value, one pair, or a pair for each axis, as a pair for each axis."""
    rows = one_or_many(value)
    nested = bool(rows) and one_or_many(rows[0])[0] is not rows[0]
    pairs = list(map(one_or_many, rows)) if nested else [rows]
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ArgumentError(
            f"{user_line()}: pad's {name} is one value, one pair, or a pair for each of {rank} axes"
        )
    return [[pair[0], pair[-1]] for pair in pairs] * (rank if len(pairs) == 1 else 1)


@public()
def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> Tensor:
    """Extends each axis at both ends. `mode` is constant, edge, reflect, symmetric or wrap, as in NumPy."""
    x = as_tensor(x)
    if mode != "constant" and mode not in SOURCES:
        raise UnsupportedError(
            f"{user_line()}: pad's mode is one of constant, {', '.join(SOURCES)}, not {mode!r}"
        )
    if mode != "constant" and constant_values is not None:
        raise ArgumentError(f"{user_line()}: pad takes constant_values only in the mode 'constant'")
    fills = _pairs(0 if constant_values is None else constant_values, x.ndim, "constant_values")
    widths = [list(map(as_size, pair)) for pair in _pairs(pad_width, x.ndim, "pad_width")]

    def pieces(x: Tensor, axis: int) -> list[Tensor]:
        (before, after), (first, last) = widths[axis], fills[axis]
        head = [_border(x, axis, -before, before, mode, first)] if before != 0 else []
        tail = [_border(x, axis, x.sizes[axis], after, mode, last)] if after != 0 else []
        return [*head, x, *tail]

    for axis in range(x.ndim):
        if mode != "constant" and axis == x.ndim - 2:
            # Piece by piece, so that the last axis's borders need no copy of the whole to read from.
            return concat([concat(pieces(piece, axis + 1), -1) for piece in pieces(x, axis)], axis)
        x = concat(pieces(x, axis), axis)
    return x


def _border(x: Tensor, axis: int, start: Size, width: Size, mode: str, fill: Any) -> Tensor:
    """The `width` elements from position `start` on, all of which lie outside the axis."""
    if mode == "constant":
        return broadcast_to(cast(fill, x.dtype), x.type.with_size(axis, width).shape)
    length = x.sizes[axis]
    require_size(min_size(width, 1), "<=", length, f"{user_line()}: pad cannot extend the empty axis {axis}")
    return gather_at(x, [SOURCES[mode](iota(width) + start, length)], axis)
