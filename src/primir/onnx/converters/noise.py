"""Random ops. A program is a pure function, so each node draws the same numbers on every call."""

import zlib
from typing import Any

from onnx import TensorProto

from primir.frontend.importing.library import pr, random
from primir.frontend.importing.static import known
from primir.ir.types import BOOL, FLOAT32
from primir.onnx.registry import converts
from primir.onnx.scope import Call
from primir.onnx.tensors import dtype_of
from primir.ops import Tensor
from primir.ops.promotion import cast


def _key(call: Call, seed: float | None) -> Tensor:
    return random.key(zlib.crc32(repr(call.node.outputs if seed is None else seed).encode()))


def _type_like(like: Tensor | None, shape: Any, dtype: int | None) -> tuple[Any, Any]:
    if like is None:
        return shape, dtype_of(dtype or TensorProto.FLOAT)
    return like.sizes, dtype_of(dtype) if dtype else like.dtype


@converts("RandomNormal", "RandomNormalLike")
def _(
    call: Call,
    like: Any = None,
    *,
    shape: Any = None,
    dtype: Any = None,
    mean: float = 0,
    scale: float = 1,
    seed: Any = None,
) -> Tensor:
    return random.normal(_key(call, seed), *_type_like(like, shape, dtype)) * scale + mean


@converts("RandomUniform", "RandomUniformLike")
def _(
    call: Call,
    like: Any = None,
    *,
    shape: Any = None,
    dtype: Any = None,
    low: float = 0,
    high: float = 1,
    seed: Any = None,
) -> Tensor:
    return random.uniform(_key(call, seed), *_type_like(like, shape, dtype), low, high)


@converts("Bernoulli")
def _(call: Call, p: Tensor, *, dtype: int | None = None, seed: Any = None) -> Tensor:
    return cast(random.bernoulli(_key(call, seed), p), dtype_of(dtype) if dtype else p.dtype)


@converts("Dropout")
def _(
    call: Call, x: Tensor, ratio: Any = None, training: Any = None, *, seed: Any = None
) -> tuple[Tensor, Tensor]:
    mask_dtype = BOOL if call.opset >= 10 else x.dtype
    if training is None or ((fixed := known(training)) is not None and not fixed):
        return x, pr.ones_like(x, dtype=mask_dtype)
    dropped = pr.where(training, cast(0.5 if ratio is None else ratio, FLOAT32), 0)
    kept = random.uniform(_key(call, seed), x.sizes) >= dropped
    return pr.where(kept, x / cast(1 - dropped, x.dtype), 0), kept
