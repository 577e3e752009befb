"""Ops that move elements."""

from typing import Any

import numpy as np

from primir.frontend.importing.library import internal, pr
from primir.ir import current_builder, is_float
from primir.ir.types import BOOL
from primir.onnx.export.folding import fold
from primir.onnx.export.lowering import active
from primir.onnx.export.nodes import compact, is_private, node, number, opset, result_type, vector
from primir.onnx.export.registry import form
from primir.ops import Tensor
from primir.ops.core.views import numel
from primir.ops.library.indexing import gather_at
from primir.ops.promotion import cast
from primir.shape import Relation, Shape, Size, exact_quotient

_END, _BEFORE_START = np.iinfo(np.int64).max, np.iinfo(np.int64).min


def _is_static(*sizes: Size) -> bool:
    return all(isinstance(size, int) for size in sizes)


@form("output")
def _(x: Tensor, *, position: int) -> Tensor:
    return node("Identity", x, unique=position)


@form("output")
def _(x: Tensor, *, position: int) -> Tensor:
    return node("Reshape", x, shape=[0] * x.ndim, unique=position)


@form("output")
def _(x: Tensor, *, position: int) -> Tensor:
    return node("Mul", x, cast(1, x.dtype), unique=position)


form("stop_gradient")(lambda x: x)


@form("reshape", "permute_dims", "slice_axis", "windows")
def _(x: Tensor, **attrs: Any) -> Tensor | None:
    if (source := compact(x)) is x or source.type.numel != 1:
        return None
    return pr.broadcast_to(pr.reshape(source, ()), result_type().shape)


form("reshape(reshape(x), shape=shape)")(lambda x, shape: pr.reshape(x, shape))


@form("reshape")
def _(x: Tensor, *, shape: Shape) -> Tensor | None:
    """With no shape to compute: 0 copies a size, and one -1 stands for the rest."""
    copied = [
        axis < x.ndim and size == x.sizes[axis] and not _is_static(size) for axis, size in enumerate(shape)
    ]
    literal = [0 if copy else size if _is_static(size) else -1 for copy, size in zip(copied, shape)]
    if 0 in shape or literal.count(-1) > 1 or (-1 in literal and any(copied)):
        return None
    return node("Reshape", x, shape=literal)


def _added_axes(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size 1 that make `long` of `short`."""
    rest, added = list(short), []
    for axis, size in enumerate(long):
        if rest and rest[0] == size:
            rest.pop(0)
        elif size == 1:
            added.append(axis)
        else:
            return None
    return None if rest else added


@form("reshape")
def _(x: Tensor, *, shape: Shape) -> Tensor | None:
    if axes := _added_axes(x.sizes, shape):
        return node("Unsqueeze", x, axes=axes)
    return node("Squeeze", x, axes=axes) if (axes := _added_axes(shape, x.sizes)) else None


@form("reshape")
def _(x: Tensor, *, shape: Shape) -> Tensor | None:
    splits = (axis for axis in range(x.ndim + 1) if (numel(x.sizes[:axis]), numel(x.sizes[axis:])) == shape)
    return next((node("Flatten", x, axis=axis) for axis in splits), None)


@form("reshape")
def reshaped(x: Tensor, *, shape: Shape, stale: bool = False) -> Tensor:
    """With `stale`, an empty `x` may not have the sizes that its type says."""
    out = x.type.with_shape(shape)
    if opset() >= 14:
        return node("Reshape", x, shape=shape, allowzero=1, out=out)
    # A size that turns out 0 copies the operand's size on that axis, which must therefore be 0 too.
    if stale or any(
        not Relation(1, "<=", size).decide()
        and (axis >= x.ndim or (x.sizes[axis] != 0 and exact_quotient(x.sizes[axis], size) is None))
        for axis, size in enumerate(shape)
    ):
        column = x.type.with_shape((x.type.numel, *[1] * (len(shape) - 1)))
        x = node("Reshape", x, shape=[-1, *column.shape[1:]], out=column)
        if len(shape) > 1:
            axes = range(1, len(shape))
            x = node("Slice", x, starts=[0] * len(axes), ends=shape[1:], axes=axes, out=column)
    return node("Reshape", x, shape=shape, out=out)


@form("permute_dims(permute_dims(x, axes=inner), axes=outer)")
def _(x: Tensor, inner: Any, outer: Any) -> Tensor:
    return pr.permute_dims(x, [inner[axis] for axis in outer])


form("permute_dims")(lambda x, *, axes: node("Transpose", x, perm=axes))


@form("permute_dims")
def _(x: Tensor, *, axes: Any) -> Tensor | None:
    moved = [axis for axis in axes if x.sizes[axis] != 1]
    return pr.reshape(x, result_type().shape) if moved == sorted(moved) else None


def _folded(shared: set[Any] | None) -> list[Tensor] | None:
    values = fold(active().op, shared)
    return values and list(map(Tensor, values))  # type: ignore[return-value]


def _aligned(x: Tensor, shape: Shape) -> tuple[Tensor, list[Size]]:
    """`x` before any broadcast, and `shape` with 1 on the axes that it has already."""
    x = compact(x)
    own = (1,) * (len(shape) - x.ndim) + x.sizes
    return x, [1 if old == new else new for old, new in zip(own, shape)]


form("broadcast_to")(lambda x, *, shape: _folded(set()))


@form("broadcast_to")
def _(x: Tensor, *, shape: Shape) -> Tensor:
    x, repeats = _aligned(x, shape)
    return node("Expand", x, shape=repeats)


form("broadcast_to")(lambda x, *, shape: _folded(None))


@form("broadcast_to")
def _(x: Tensor, *, shape: Shape) -> Tensor | None:
    x, repeats = _aligned(x, shape)
    x = pr.expand_dims(x, range(len(shape) - x.ndim))
    if any(old not in (1, new) for old, new in zip(x.sizes, shape)):
        return None
    return x if set(repeats) <= {1} else node("Tile", x, repeats=repeats)


@form("broadcast_to")
def _(x: Tensor, *, shape: Shape) -> Tensor | None:
    x, repeats = _aligned(x, shape)
    if not _is_static(*repeats):
        return None
    ones = Tensor(current_builder().weight(np.ones(repeats, x.dtype), "ones"))  # type: ignore[arg-type]
    return node("And" if x.dtype == BOOL else "Mul", x, ones)


@form("slice_axis")
def _(x: Tensor, *, axis: int, start: Size, step: int, size: Size) -> Tensor:
    length, stop = x.sizes[axis], start + size * step
    if size == 0:
        start, stop, step = 0, 0, 1  # Its start may be -1, which ONNX counts from the end.
    elif step > 0:
        # Counting from the end keeps symbols out of the commonest slices.
        stop = _END if stop == length and not _is_static(stop) else stop
        if not _is_static(start) and _is_static(size, start - length):
            start, stop = start - length, stop if stop is _END else _unless_past_the_end(stop - length)
    elif _is_static(start, size):
        stop = stop if stop >= 0 else _BEFORE_START  # type: ignore[operator]
    elif (start, step, size) == (length - 1, -1, length):
        start, stop = -1, _BEFORE_START
    else:
        return pr.flip(internal.slice_axis(x, axis, stop - step, -step, size), axis)
    return node("Slice", x, starts=[start], ends=[stop], axes=[axis], steps=None if step == 1 else [step])


def _unless_past_the_end(from_end: Any) -> int:
    return from_end if from_end < 0 else _END


@form("slice_axis")
def _(x: Tensor, *, axis: int, start: Size, step: int, size: Size) -> Tensor:
    return node("Gather", x, internal.iota(size) * step + start if size != 1 else vector([start]), axis=axis)


@form("slice_axis")
def _(x: Tensor, *, axis: int, start: Size, step: int, size: Size) -> Tensor | None:
    if step != 1 or not _is_static(start, size, x.sizes[axis]):
        return None
    sizes = [n for n in (start, size, x.sizes[axis] - start - size) if n != 0]
    pieces = node("Split", x, axis=axis, split=sizes, out=[x.type.with_size(axis, n) for n in sizes])
    return pieces[0 if start == 0 else 1]


@form("windows")
def _(x: Tensor, *, axis: int, size: int, step: int, dilation: int) -> Tensor | None:
    if (step, dilation) != (size, 1):
        return None
    whole = internal.slice_axis(x, axis, 0, 1, result_type().shape[axis] * size)
    return pr.reshape(whole, result_type().shape)


@form("windows")
def _(x: Tensor, *, axis: int, size: int, step: int, dilation: int) -> Tensor:
    starts = pr.expand_dims(internal.iota(result_type().shape[axis]) * step, 1)
    return gather_at(x, [starts + internal.iota(size) * dilation], axis)


@form("windows")
def _(x: Tensor, *, axis: int, size: int, step: int, dilation: int) -> Tensor:
    count = result_type().shape[axis]
    taps = [internal.slice_axis(x, axis, tap * dilation, step, count) for tap in range(size)]
    return pr.stack(taps, axis + 1)


def _padding(arrays: list[Tensor], axis: int) -> tuple[Tensor, Size, Size, str] | None:
    """The one piece that is not a border, the borders' widths, and the number that fills them, as text."""
    inner = [position for position, x in enumerate(arrays) if number(x) is None]
    fills = {repr(number(x)) for x in arrays} - {"None"}
    if len(inner) != 1 or len(fills) != 1:
        return None
    (middle,), widths = inner, [x.sizes[axis] for x in arrays]
    return arrays[middle], sum(widths[:middle]), sum(widths[middle + 1 :]), fills.pop()


@form("concat")
def _(arrays: list[Tensor], *, axis: int) -> Tensor | None:
    # A vector of integers is most likely a shape.
    if not (arrays[0].ndim > 1 or is_float(arrays[0].dtype)) or not (found := _padding(arrays, axis)):
        return None
    x, fill, text = found[0], next(compact(x) for x in arrays if x is not found[0]), found[3]
    pads: list[Size] = [0] * (2 * x.ndim)
    while found and found[3] == text:
        x, before, after, _ = found
        pads[axis], pads[axis + x.ndim] = pads[axis] + before, pads[axis + x.ndim] + after
        if not ((inner := x.value.made_by("concat")) and is_private(x)):
            break
        axis = inner.attrs["axis"]
        found = _padding(list(map(Tensor, inner.operands)), axis)
    return node("Pad", x, pads=pads, constant_value=cast(number(fill), x.dtype))


form("concat")(lambda arrays, *, axis: node("Concat", *arrays, axis=axis))
