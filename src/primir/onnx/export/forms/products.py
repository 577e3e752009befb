"""Matrix products."""

from typing import Any

from primir.frontend.importing.library import pr
from primir.ir import is_float
from primir.onnx.export.nodes import compact, is_private, joint_shape, node, result_type
from primir.onnx.export.registry import form
from primir.ops import Tensor
from primir.ops.core.views import numel


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor | None:
    if a.ndim != 2 or not is_float(a.dtype):
        return None
    (a, trans_a), (b, trans_b) = _untransposed(a), _untransposed(b)
    return node("Gemm", a, b, c, transA=trans_a, transB=trans_b)


def _untransposed(x: Tensor) -> tuple[Tensor, int | None]:
    moved = x.value.made_by("permute_dims")
    return (Tensor(moved.operands[0]), 1) if moved else (x, None)


@form("add(y := matmul(a, b), c)", first=True)
def _(y: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor | None:
    return _gemm(a, b, compact(c)) if is_private(y) and compact(c) is not c else None


@form("linear")
def _(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    if (x.ndim, weight.ndim) != (2, 2) or not is_float(x.dtype):
        return None
    return node("Gemm", x, weight, bias, transB=1)


@form("reshape(y := matmul(rows := reshape(x), b), shape=shape)", first=True)
def _(y: Tensor, rows: Tensor, x: Tensor, b: Tensor, shape: Any) -> Tensor | None:
    """`MatMul` takes leading axes that share one matrix as they are."""
    if b.ndim != 2 or not is_private(y):
        return None
    for leading, fits in [
        (x.sizes[:-1], x.sizes[-1:] == b.sizes[:1]),
        (shape[:-1], shape[-1:] == b.sizes[1:]),
    ]:
        if fits and len(leading) > 1 and numel(leading) == rows.sizes[0]:
            out = y.type.with_shape((*leading, b.sizes[1]))
            return pr.reshape(node("MatMul", pr.reshape(x, (*leading, b.sizes[0])), b, out=out), shape)
    return None


@form("matmul(a := permute_dims(_), b)", "matmul(a, b := permute_dims(_))")
def _(a: Tensor, b: Tensor) -> Tensor | None:
    return _gemm(a, b)


@form("matmul")
def _(a: Tensor, b: Tensor) -> Tensor:
    full = result_type().shape
    a, b = (source if (source := compact(x)).sizes[-2:] == x.sizes[-2:] else x for x in (a, b))
    out = a.type.with_shape((*joint_shape([a.sizes[:-2], b.sizes[:-2]], full[:-2]), *full[-2:]))
    return pr.broadcast_to(node("MatMul", a, b, out=out), full)


form("matmul")(_gemm)


@form("matmul")
def _(a: Tensor, b: Tensor) -> Tensor | None:
    if a.ndim != 2:
        return None
    pixels, filters = (pr.reshape(x, (*x.sizes, 1, 1)) for x in (a, b.mT))
    y = node("Conv", pixels, filters, kernel_shape=[1, 1], out=pixels.type.with_size(1, b.sizes[1]))
    return pr.reshape(y, result_type().shape)


@form("matmul")
def _(a: Tensor, b: Tensor) -> Tensor:
    return pr.sum(pr.expand_dims(a, -1) * pr.expand_dims(b, -3), -2, dtype=a.dtype)
