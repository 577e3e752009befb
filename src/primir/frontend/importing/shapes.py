"""Rearranging elements, by sizes that may be symbolic or come from data."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from primir.errors import ArgumentError
from primir.frontend.importing.library import choose, internal, pr
from primir.frontend.importing.static import abbreviated, elements, signed_sizes_of, sizes_of, static
from primir.ir import is_integer
from primir.ir.types import FLOAT64, INT64
from primir.ops import Tensor
from primir.ops.core.sources import require_size, size_of
from primir.ops.core.views import numel
from primir.ops.promotion import cast
from primir.shape import Size, ceil_div, max_size, normalize_axis, normalize_slice

# Exporters write this bound, as well as the 64-bit one, for "to the end".
_INT32_END = np.iinfo(np.int32).max


def reshaped(x: Tensor, shape: Any, zero_copies: bool = True) -> Tensor:
    """In `shape`, -1 is what is left, and with `zero_copies` a 0 keeps that axis's size."""
    sizes: list[Any] = elements(shape)
    for axis, size in enumerate(sizes[: x.ndim if zero_copies else 0]):
        if isinstance(size, Tensor):
            sizes[axis] = pr.where(size == 0, x.sizes[axis], size)
        elif size == 0:
            sizes[axis] = x.sizes[axis]
    if computed := [size for size in sizes if isinstance(size, Tensor)]:
        given = pr.abs(math.prod(computed) * numel([size for size in sizes if not isinstance(size, Tensor)]))
        rest = internal.truncate_divide(x.type.numel, pr.maximum(given, 1))
        sizes = [size_of(pr.where(n == -1, rest, n)) if isinstance(n, Tensor) else n for n in sizes]
    return pr.reshape(x, sizes)


def squeezed(x: Tensor) -> Tensor:
    """Without the axes of size 1. The rank cannot depend on the call, so a symbolic size must not be 1."""
    for size in x.sizes:
        if not isinstance(size, int):
            require_size(size, "!=", 1, "a Squeeze without axes needs fixed shapes to remove an axis")
    return pr.squeeze(x, [axis for axis, size in enumerate(x.sizes) if size == 1])


def sliced(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, ends = signed_sizes_of(starts), signed_sizes_of(ends)
    axes = range(len(starts)) if axes is None else static(axes, "axes")
    steps = [1] * len(starts) if steps is None else static(steps, "steps")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        stop = None if end == _INT32_END and step > 0 else end
        first, count = normalize_slice(start, stop, step, x.sizes[normalize_axis(axis, x.ndim)])
        first, step = first if count != 0 else 0, step if count not in (0, 1) else 1
        x = abbreviated(internal.slice_axis(x, axis, first, step, count))
    return x


def pieces(x: Tensor, sizes: list[Size], axis: int) -> list[Tensor]:
    require_size(sum(sizes), "==", x.sizes[axis], "the pieces must add up to the axis")
    for size in sizes:
        require_size(0, "<=", size, "a piece cannot have a negative size")
    starts = accumulate(sizes, initial=0)
    return [internal.slice_axis(x, axis, start, 1, size) for start, size in zip(starts, sizes)]


def arange(start: Tensor, limit: Tensor, delta: Tensor, wide: np.dtype) -> Tensor:
    """The elements are computed in the dtype `wide`."""
    dtype = start.dtype
    start, limit, delta = (pr.reshape(x, ()) for x in (start, limit, delta))
    known: list[Any] = elements(pr.stack([start, limit, delta])) if is_integer(dtype) else [None] * 3
    if isinstance(step := known[2], int) and not any(isinstance(item, Tensor) for item in known):
        if not step:
            raise ArgumentError("delta cannot be zero")
        count = max_size(ceil_div(known[1] - known[0] if step > 0 else known[0] - known[1], abs(step)), 0)
    elif is_integer(dtype):
        count = size_of(pr.maximum(-((start - limit) // delta), 0))
    else:
        first, last, stride = (cast(x, FLOAT64) for x in (start, limit, delta))
        (count,) = sizes_of(cast(pr.maximum(pr.ceil((last - first) / stride), 0), INT64))
    return cast(cast(internal.iota(count), wide) * cast(delta, wide) + cast(start, wide), dtype)


def padded(
    x: Tensor, axes: Sequence[int], befores: Sequence[Size], afters: Sequence[Size], mode: str, fill: Any
) -> Tensor:
    for axis, before, after in zip(axes, befores, afters, strict=True):
        widths: list[tuple[Size, Size]] = [(0, 0)] * x.ndim
        widths[axis] = (max_size(before, 0), max_size(after, 0))
        # A negative amount removes elements. Only a constant can stand in for more than there are.
        if mode == "constant":
            x = abbreviated(_trimmed(pr.pad(x, widths, constant_values=fill), axis, -before, -after))
        else:
            x = abbreviated(pr.pad(_trimmed(x, axis, -before, -after), widths, mode=mode))
    return x


def _trimmed(x: Tensor, axis: int, head: Size, tail: Size) -> Tensor:
    head, tail = max_size(head, 0), max_size(tail, 0)
    return internal.slice_axis(x, axis, head, 1, x.sizes[axis] - head - tail)


def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = x.sizes, blocksize
    modes = {"DCR": ((b, b, c // b**2), (0, 3, 4, 1, 5, 2)), "CRD": ((c // b**2, b, b), (0, 1, 4, 2, 5, 3))}
    split, order = choose(modes, mode, "mode")
    return pr.reshape(pr.permute_dims(pr.reshape(x, (n, *split, h, w)), order), (n, c // b**2, h * b, w * b))


def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = x.sizes, blocksize
    order = choose({"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, mode, "mode")
    blocks = pr.permute_dims(pr.reshape(x, (n, c, h // b, b, w // b, b)), order)
    return pr.reshape(blocks, (n, c * b * b, h // b, w // b))
