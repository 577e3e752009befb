"""The matrix product. The primitive takes equal leading axes; the public function broadcasts."""

from typing import Any

import numpy as np

from primir.errors import ArgumentTypeError, ShapeError
from primir.ir import TensorType, is_float, same_shape, same_size, user_line
from primir.ir.types import FLOAT32, FLOAT64, HALF_DTYPES
from primir.ops.core.views import broadcast_to, expand_dims, moveaxis, numel, reshape
from primir.ops.operator import declare
from primir.ops.promotion import broadcast_shape, promote
from primir.ops.tensor import Tensor, Zero

matmul = declare(__file__).matmul

_BLOCK = 256


@matmul.builder
def _(x1: Any, x2: Any) -> Tensor:
    a, b = promote([x1, x2], "numeric", "matmul")
    if not (a.ndim and b.ndim):
        raise ShapeError(f"{user_line()}: matmul takes no scalars; use *")
    if b.ndim == 1:
        return reshape(matmul(a, expand_dims(b, 1)), a.sizes[:-1])
    if b.ndim == 2:
        # Leading axes that share one matrix are just more rows.
        rows = reshape(a, (numel(a.sizes[:-1]), a.sizes[-1]))
        return reshape(matmul.bind(rows, b), (*a.sizes[:-1], b.sizes[1]))
    if a.ndim == 1:
        return reshape(matmul(expand_dims(a, 0), b), (*b.sizes[:-2], b.sizes[-1]))
    batch = broadcast_shape(a.sizes[:-2], b.sizes[:-2])
    return matmul.bind(broadcast_to(a, batch + a.sizes[-2:]), broadcast_to(b, batch + b.sizes[-2:]))


@matmul.shape
def _(a: TensorType, b: TensorType) -> TensorType:
    if a.dtype != b.dtype or min(a.ndim, b.ndim) < 2:
        raise ArgumentTypeError("the operands must be matrices of one dtype")
    batch = same_shape([a.shape[:-2], b.shape[:-2]], "the leading axes must agree")
    same_size(a.shape[-1], b.shape[-2], "the columns of the first must match the rows of the second")
    return a.with_shape((*batch, a.shape[-2], b.shape[-1]))


@matmul.reference
def _(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    dtype, depth = a.dtype, a.shape[-1]
    if dtype in HALF_DTYPES:
        a, b = a.astype(FLOAT32), b.astype(FLOAT32)
    if depth <= _BLOCK or not is_float(dtype):
        return (a @ b).astype(dtype, copy=False)
    # BLAS may add the terms one by one.
    blocks = (a[..., k : k + _BLOCK] @ b[..., k : k + _BLOCK, :] for k in range(0, depth, _BLOCK))
    return sum(blocks, np.zeros(1, FLOAT64)).astype(dtype, copy=False)


@matmul.jvp
def _(da: Tensor, db: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    if isinstance(da, Zero) or isinstance(db, Zero):
        return a @ db if isinstance(da, Zero) else da @ b
    return da @ b + a @ db


matmul.transpose(lambda ct, a, b: (ct @ b.mT, a.mT @ ct))


@matmul.batching
def _(batched: list[bool], a: Tensor, b: Tensor) -> Tensor:
    if batched[0] or a.ndim > 2:
        return a @ b
    if b.sizes[-1] == 1:
        return (b.mT @ a.mT).mT
    columns = moveaxis(b, 0, 1)
    product = a @ reshape(columns, (b.sizes[1], b.sizes[0] * b.sizes[2]))
    return moveaxis(reshape(product, (a.sizes[0], b.sizes[0], b.sizes[2])), 1, 0)
