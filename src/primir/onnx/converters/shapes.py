"""Constants, and ops that read shapes or rearrange elements."""

import math
from itertools import accumulate
from typing import Any

import numpy as np

from primir.errors import ArgumentError, UnsupportedError
from primir.ir import TensorType, is_integer
from primir.ir.types import FLOAT32, FLOAT64, HALF_DTYPES, INT64
from primir.onnx.limits import MAX_PIECES
from primir.onnx.registry import choose, converts, internal, pr, stored
from primir.onnx.scope import Call
from primir.onnx.static import abbreviated, elements, signed_sizes_of, sizes_of, static
from primir.onnx.tensors import dtype_of
from primir.ops import Tensor
from primir.ops.core.sources import require_size, size_of
from primir.ops.core.views import numel
from primir.ops.promotion import broadcast_shape, cast
from primir.ops.tensor import constant, filled, scalar
from primir.shape import Size, ceil_div, max_size, min_size, normalize_axis, normalize_slice

_CONSTANT_DTYPES: dict[str, Any] = {
    "value_int": INT64,
    "value_ints": INT64,
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
}
# Exporters write this bound, as well as the 64-bit one, for "to the end".
_INT32_END = np.iinfo(np.int32).max


@converts("Constant")
def _(call: Call, **attributes: Any) -> Tensor:
    ((kind, value),) = attributes.items()
    array = np.asarray(value, _CONSTANT_DTYPES.get(kind))
    array.flags.writeable = False
    # What the standard's own bodies hold is not the model's to train.
    return constant(array) if call.scope.anonymous else stored(array, call.node.outputs[0])


@converts("ConstantOfShape")
def _(shape: Tensor, *, value: np.ndarray | None = None) -> Tensor:
    fill = np.zeros((), FLOAT32) if value is None else value.reshape(())
    return pr.broadcast_to(stored(fill, "value"), sizes_of(shape))


@converts("Shape")
def _(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(np.array(x.sizes[start:end], object), INT64)


converts("Size")(lambda x: scalar(x.type.numel, INT64))
converts("Concat")(lambda *xs, axis: pr.concat(xs, axis))
converts("Transpose")(lambda x, *, perm=None: x.T if perm is None else pr.permute_dims(x, perm))
converts("Expand")(lambda x, shape: pr.broadcast_to(x, broadcast_shape(x.sizes, tuple(sizes_of(shape)))))
converts("Unsqueeze")(lambda x, axes: pr.expand_dims(x, static(axes, "axes")))
converts("Tile")(lambda x, repeats: pr.tile(x, sizes_of(repeats)))


@converts("Squeeze")
def _(x: Tensor, axes: Any = None) -> Tensor:
    # Without axes the rank would depend on the call, so a size that is not fixed is taken not to be 1.
    for size in x.sizes if axes is None else ():
        if not isinstance(size, int):
            require_size(size, "!=", 1, "a Squeeze without axes needs fixed shapes to remove an axis")
    return pr.squeeze(
        x, [i for i, n in enumerate(x.sizes) if n == 1] if axes is None else static(axes, "axes")
    )


@converts("Reshape")
def _(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes: list[Any] = elements(shape)
    for axis, size in enumerate(sizes[: 0 if allowzero else x.ndim]):
        if isinstance(size, Tensor):
            sizes[axis] = pr.where(size == 0, x.sizes[axis], size)
        elif size == 0:
            sizes[axis] = x.sizes[axis]
    if computed := [size for size in sizes if isinstance(size, Tensor)]:
        given = pr.abs(math.prod(computed) * numel([size for size in sizes if not isinstance(size, Tensor)]))
        rest = internal.truncate_divide(x.type.numel, pr.maximum(given, 1))
        sizes = [size_of(pr.where(n == -1, rest, n)) if isinstance(n, Tensor) else n for n in sizes]
    return pr.reshape(x, sizes)


@converts("Flatten")
def _(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else normalize_axis(axis, x.ndim)
    return pr.reshape(x, (numel(x.sizes[:axis]), numel(x.sizes[axis:])))


@converts("Slice")
def _(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, ends = signed_sizes_of(starts), signed_sizes_of(ends)
    axes = range(len(starts)) if axes is None else static(axes, "axes")
    steps = [1] * len(starts) if steps is None else static(steps, "steps")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        first, count = normalize_slice(
            start,
            None if end == _INT32_END and step > 0 else end,
            step,
            x.sizes[normalize_axis(axis, x.ndim)],
        )
        x = internal.slice_axis(
            x, axis, first if count != 0 else 0, step if count not in (0, 1) else 1, count
        )
        x = abbreviated(x)
    return x


def pieces(x: Tensor, sizes: list[Size], axis: int) -> list[Tensor]:
    require_size(sum(sizes), "==", x.sizes[axis], "the pieces must add up to the axis")
    starts = accumulate(sizes, initial=0)
    return [internal.slice_axis(x, axis, start, 1, size) for start, size in zip(starts, sizes)]


def chunk_sizes(length: Size, chunk: Size, count: int) -> list[Size]:
    """`count` sizes of `chunk`, of which the last is what is left of `length`."""
    if count > MAX_PIECES:
        raise UnsupportedError(f"it splits into {count} pieces; the limit is {MAX_PIECES}")
    return [min_size(chunk, max_size(length - chunk * position, 0)) for position in range(count)]


@converts("Split")
def _(call: Call, x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int | None = None) -> Any:
    length, count = x.sizes[normalize_axis(axis, x.ndim)], num_outputs or len(call.node.outputs)
    if split is not None:
        return tuple(pieces(x, sizes_of(split), axis))
    sizes = chunk_sizes(length, ceil_div(length, count), count) if num_outputs else [length // count] * count
    return tuple(pieces(x, sizes, axis))


@converts("Range")
def _(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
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
    wide = dtype_of(stash_type) if dtype in HALF_DTYPES else dtype
    return cast(cast(internal.iota(count), wide) * cast(delta, wide) + cast(start, wide), dtype)


@converts("EyeLike")
def _(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    return pr.eye(*x.sizes, k=k, dtype=x.dtype if dtype is None else dtype_of(dtype))


@converts("Trilu")
def _(x: Tensor, k: Any = 0, *, upper: int = 1) -> Tensor:
    diagonal = internal.iota(x.sizes[-1]) - pr.expand_dims(internal.iota(x.sizes[-2]), 1)
    k = pr.reshape(k, ())
    return pr.where(diagonal >= k if upper else diagonal <= k, x, filled(TensorType((), x.dtype), 0))


@converts("Pad")
def _(
    x: Tensor,
    pads: Any,
    constant_value: Any = None,
    axes: Any = None,
    *,
    mode: str = "constant",
    value: float = 0,
) -> Tensor:
    choose(dict.fromkeys(["constant", "edge", "reflect", "wrap"]), mode, "mode")
    amounts = signed_sizes_of(pads)
    axes = range(x.ndim) if axes is None else static(axes, "axes")
    fill = {"constant_values": value if constant_value is None else pr.reshape(constant_value, ())}
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        widths: list[tuple[Size, Size]] = [(0, 0)] * x.ndim
        widths[axis] = (max_size(before, 0), max_size(after, 0))
        # A negative amount removes elements. Only a constant can stand in for more than there are.
        if mode == "constant":
            x = abbreviated(_trimmed(pr.pad(x, widths, **fill), axis, -before, -after))
        else:
            x = abbreviated(pr.pad(_trimmed(x, axis, -before, -after), widths, mode=mode))
    return x


def _trimmed(x: Tensor, axis: int, head: Size, tail: Size) -> Tensor:
    head, tail = max_size(head, 0), max_size(tail, 0)
    return internal.slice_axis(x, axis, head, 1, x.sizes[axis] - head - tail)


@converts("DepthToSpace")
def _(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = x.sizes, blocksize
    split, order = choose(
        {"DCR": ((b, b, c // b**2), (0, 3, 4, 1, 5, 2)), "CRD": ((c // b**2, b, b), (0, 1, 4, 2, 5, 3))},
        mode,
        "mode",
    )
    return pr.reshape(pr.permute_dims(pr.reshape(x, (n, *split, h, w)), order), (n, c // b**2, h * b, w * b))


@converts("SpaceToDepth")
def _(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = x.sizes, blocksize
    order = choose({"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, mode, "mode")
    blocks = pr.permute_dims(pr.reshape(x, (n, c, h // b, b, w // b, b)), order)
    return pr.reshape(blocks, (n, c * b * b, h // b, w // b))
