"""Constants, and ops that read shapes or rearrange elements."""

from typing import Any

import numpy as np

from primir.frontend.importing.library import choose, internal, pr
from primir.frontend.importing.limits import check_pieces
from primir.frontend.importing.shapes import (
    arange,
    depth_to_space,
    padded,
    pieces,
    reshaped,
    sliced,
    space_to_depth,
    squeezed,
)
from primir.frontend.importing.static import signed_sizes_of, sizes_of, static
from primir.ir import TensorType
from primir.ir.types import FLOAT32, HALF_DTYPES, INT64
from primir.onnx.registry import converts, stored
from primir.onnx.scope import Call
from primir.onnx.tensors import dtype_of
from primir.ops import Tensor
from primir.ops.core.views import numel
from primir.ops.promotion import broadcast_shape
from primir.ops.tensor import constant, filled, scalar
from primir.shape import Size, ceil_div, max_size, min_size, normalize_axis

_CONSTANT_DTYPES: dict[str, Any] = {
    "value_int": INT64,
    "value_ints": INT64,
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
}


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
converts("Squeeze")(lambda x, axes=None: squeezed(x) if axes is None else pr.squeeze(x, static(axes, "axes")))
converts("Reshape")(lambda x, shape, *, allowzero=0: reshaped(x, shape, zero_copies=not allowzero))


@converts("Flatten")
def _(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else normalize_axis(axis, x.ndim)
    return pr.reshape(x, (numel(x.sizes[:axis]), numel(x.sizes[axis:])))


@converts("Slice")
def _(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, steps = signed_sizes_of(starts), static(steps, "steps")
    for i, (axis, step) in enumerate(zip(static(axes, "axes") or range(len(starts)), steps or ())):
        # Going backward from before the first element takes that element, where Python takes none.
        if step < 0 and not (isinstance(starts[i], int) and starts[i] >= -1):
            starts[i] = max_size(starts[i], -x.sizes[normalize_axis(axis, x.ndim)])
    return sliced(x, starts, ends, axes, steps)


def chunk_sizes(length: Size, chunk: Size, count: int) -> list[Size]:
    """`count` sizes of `chunk`, of which the last is what is left of `length`."""
    check_pieces(count)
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
    return arange(start, limit, delta, dtype_of(stash_type) if start.dtype in HALF_DTYPES else start.dtype)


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
    fill = value if constant_value is None else pr.reshape(constant_value, ())
    return padded(x, axes, amounts[: len(axes)], amounts[len(axes) :], mode, fill)


converts("DepthToSpace")(depth_to_space)
converts("SpaceToDepth")(space_to_depth)
