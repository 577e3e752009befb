"""Matrix products, softmax, norms and losses."""

from typing import Any

from primir.onnx.registry import converts, nn, pr
from primir.onnx.scope import Call
from primir.ops import Tensor
from primir.ops.core.views import numel
from primir.ops.promotion import cast
from primir.shape import normalize_axis

converts("MatMul")(lambda a, b: a @ b)
converts("Einsum")(lambda *xs, equation: pr.einsum(equation, *xs))


@converts("Gemm")
def _(
    a: Tensor,
    b: Tensor,
    c: Any = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = (a.mT if transA else a) @ (b.mT if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        y = y + pr.broadcast_to(c if beta == 1 else c * beta, y.sizes)
    return cast(y, a.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    places = pr.expand_dims(pr.arange(x.sizes[axis]), range(1, x.ndim - axis))
    return cast(pr.argmax(x, axis=axis, keepdims=True) == places, x.dtype)


_ROW_OPS = {"Softmax": nn.softmax, "LogSoftmax": nn.log_softmax, "Hardmax": _hardmax}


@converts(*_ROW_OPS, since=13)
def _(call: Call, x: Tensor, *, axis: int = -1) -> Tensor:
    return _ROW_OPS[call.node.op_type](x, normalize_axis(axis, x.ndim))


@converts(*_ROW_OPS)
def _(call: Call, x: Tensor, *, axis: int = 1) -> Tensor:
    # Before opset 13, a row is all the axes from `axis` on.
    axis = normalize_axis(axis, x.ndim)
    rows = pr.reshape(x, (*x.sizes[:axis], numel(x.sizes[axis:])))
    return pr.reshape(_ROW_OPS[call.node.op_type](rows, axis), x.sizes)
