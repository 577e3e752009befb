"""Matrix products, softmax, attention and losses."""

from typing import Any

from primir.frontend.importing.library import linalg, nn, pr, rounding_once
from primir.onnx.registry import converts
from primir.onnx.scope import Call
from primir.ops import Tensor
from primir.ops.core.views import numel
from primir.ops.promotion import cast
from primir.shape import normalize_axis

_PLAIN_ATTENTION = {"softcap": 0, "qk_matmul_output_mode": 0, "left_window_size": -1, "right_window_size": -1}

converts("MatMul")(lambda a, b: a @ b)
converts("Det")(lambda x: linalg.det(x))
converts("Einsum")(lambda *xs, equation: pr.einsum(equation, *xs))


@converts("Gemm")
@rounding_once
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
    y = (a.mT if transA and a.ndim > 1 else a) @ (b.mT if transB else b)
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


@converts("Attention")
def _(
    call: Call,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any = None,
    *caches: Any,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    **variations: Any,
) -> Any:
    plain = not caches and not any(call.node.outputs[1:]) and variations.items() <= _PLAIN_ATTENTION.items()
    # The standard pads a mask that is shorter than the keys, where we would broadcast it.
    if not plain or (mask is not None and mask.sizes[-1] != k.sizes[-2]):
        return NotImplemented
    merged = q.ndim == 3
    if merged:
        q, k, v = (
            pr.swapaxes(pr.reshape(x, (*x.sizes[:2], heads, x.sizes[2] // heads)), 1, 2)
            for x, heads in [(q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads)]
        )
    y = nn.scaled_dot_product_attention(
        q, k, v, mask, is_causal=bool(is_causal), scale=scale, enable_gqa=q.sizes[1] != k.sizes[1]
    )
    batch, heads, length, width = y.sizes
    return cast(pr.reshape(pr.swapaxes(y, 1, 2), (batch, length, heads * width)) if merged else y, q.dtype)


@converts("NegativeLogLikelihoodLoss")
def _(
    x: Tensor, target: Tensor, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    return nn.nll_loss(x, target, weight, ignore_index, reduction)


@converts("SoftmaxCrossEntropyLoss")
def _(
    x: Tensor, target: Tensor, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> tuple[Tensor, Tensor]:
    return nn.cross_entropy(x, target, weight, ignore_index, reduction), nn.log_softmax(x, 1)
