"""Constants, ranges and random numbers."""

import zlib
from typing import Any

import numpy as np

from primir.frontend.importing.library import choose, internal, nn, pr, random
from primir.frontend.importing.shapes import arange
from primir.frontend.importing.static import known, sizes_of, static_scalar
from primir.ir import is_float
from primir.ir.types import FLOAT32, FLOAT64, INT64
from primir.ops import Tensor
from primir.ops.promotion import cast
from primir.ops.tensor import constant
from primir.paddle.operands import joined
from primir.paddle.registry import converts
from primir.paddle.scope import Call


def literal(values: Any, dtype: np.dtype) -> Tensor:
    """Files hold most numbers as floats. A cast saturates the one that stands for the largest integer."""
    array = np.array(values)
    if array.dtype.kind not in "bif":
        raise ValueError(f"{values!r:.40} is not made of numbers")
    return cast(constant(array), dtype)


def _filled(call: Call, shape: Any, value: Any) -> Tensor:
    fill = pr.reshape(value, ()) if isinstance(value, Tensor) else literal(value, call.dtype)
    return pr.broadcast_to(cast(fill, call.dtype), sizes_of(joined(shape)))


converts("full")(lambda call, *, shape, value: _filled(call, shape, value))
converts("full_with_tensor")(lambda call, value, shape: _filled(call, shape, value))
converts("full_like", "fill")(lambda call, x, value: _filled(call, list(x.sizes), value))
converts("empty")(lambda call, shape: _filled(call, shape, 0))
converts("empty_like")(lambda call, x: _filled(call, list(x.sizes), 0))
converts("full_int_array")(lambda *, value: literal(value, INT64))
converts("assign_value")(
    lambda call, x=None, *, shape, values: pr.reshape(literal(values, call.dtype), shape)
)
converts("assign", "share_data")(lambda x: x)
converts("assign_out")(lambda x, target: x)
converts("shape", "shape64")(lambda x: constant(np.array(x.sizes, object), INT64))
converts("numel")(lambda x: constant(np.array(x.type.numel, object), INT64))
converts("is_empty")(lambda x: constant(np.array(x.type.numel, object), INT64) == 0)
converts("meshgrid")(lambda lines: list(pr.meshgrid(*lines, indexing="ij")))


@converts("full_batch_size_like")
def _(
    call: Call, x: Tensor, *, shape: list[Any], value: Any, input_dim_idx: int, output_dim_idx: int
) -> Tensor:
    sizes = [x.sizes[input_dim_idx] if axis == output_dim_idx else size for axis, size in enumerate(shape)]
    return _filled(call, sizes, value)


@converts("arange")
def _(call: Call, *bounds: Tensor) -> Tensor:
    # A size that was cast to a float is still a size, and the length should say so.
    casts = (x.value.made_by("astype") for x in bounds)
    sources = [
        Tensor(op.operands[0]) if op and op.operands[0].dtype == INT64 else x for x, op in zip(bounds, casts)
    ]
    if all(map(_is_whole, sources)):
        start, limit, step = (cast(x, INT64) for x in sources)
        return cast(arange(start, limit, step, INT64), call.dtype)
    # Paddle counts the elements in their own precision.
    precision = FLOAT32 if call.dtype == FLOAT32 else FLOAT64
    start, limit, step = (cast(pr.reshape(x, ()), precision) for x in bounds)
    (count,) = sizes_of(cast(pr.maximum(pr.ceil((limit - start) / step), 0), INT64))
    return cast(cast(internal.iota(count), step.dtype) * step + start, call.dtype)


def _is_whole(x: Tensor) -> bool:
    return not is_float(x.dtype) or ((number := known(x)) is not None and float(number.item()).is_integer())


@converts("linspace")
def _(call: Call, start: Tensor, stop: Tensor, count: Tensor) -> Tensor:
    ends = (cast(pr.reshape(x, ()), FLOAT64) for x in (start, stop))
    return cast(pr.linspace(*ends, *sizes_of(count)), call.dtype)


@converts("eye")
def _(call: Call, rows: Tensor, columns: Tensor) -> Tensor:
    return pr.eye(*sizes_of(cast(rows, INT64)), *sizes_of(cast(columns, INT64)), dtype=call.dtype)


def _key(call: Call, seed: int = 0) -> Tensor:
    """A program is a pure function, so each op draws the same numbers on every call."""
    return random.key(zlib.crc32(repr((seed, call.node.results)).encode()))


@converts("gaussian")
def _(call: Call, shape: Any, *, mean: float, std: float, seed: int = 0) -> Tensor:
    return random.normal(_key(call, seed), sizes_of(joined(shape)), call.dtype) * std + mean


@converts("uniform")
def _(call: Call, shape: Any, low: Tensor, high: Tensor, *, seed: int = 0) -> Tensor:
    bounds = (cast(pr.reshape(x, ()), call.dtype) for x in (low, high))
    return random.uniform(_key(call, seed), sizes_of(joined(shape)), call.dtype, *bounds)


@converts("dropout")
def _(
    call: Call,
    x: Tensor,
    seed_tensor: Any = None,
    p: Any = 0.5,
    *,
    is_test: bool,
    mode: str,
    seed: int = 0,
    fix_seed: bool = False,
) -> Tensor:
    upscales = choose({"upscale_in_train": True, "downgrade_in_infer": False}, mode, "its mode")
    if is_test and upscales:
        return x
    p = static_scalar(p, "its probability")
    y = x if is_test else nn.dropout(_key(call, seed), x, p)
    return y if upscales else y * (1 - p)
