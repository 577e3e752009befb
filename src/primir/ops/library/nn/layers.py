"""Dense layers, embeddings and attention."""

import math
from typing import Any

from primir.errors import ArgumentError, ArgumentTypeError, ShapeError
from primir.ir import is_float
from primir.ir.types import BOOL
from primir.ops.core.elementwise import sqrt, stop_gradient, where
from primir.ops.core.gather import gather
from primir.ops.core.sources import iota, require_size
from primir.ops.core.views import broadcast_to, expand_dims, reshape
from primir.ops.library.nn.arguments import without_wraparound
from primir.ops.library.nn.softmax import masked_softmax
from primir.ops.operator import declare
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor
from primir.shape import Size

ops = declare(__file__, "nn")
linear, embedding, attention = ops.linear, ops.embedding, ops.scaled_dot_product_attention


@linear.decomposition
def _(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if weight.ndim > 2:
        raise ShapeError("the weight must have the shape (outputs, inputs)")
    y = x @ weight.T
    return y if bias is None else y + broadcast_to(bias, y.sizes)


@embedding.decomposition
def _(index: Tensor, weight: Tensor, *, padding_idx: int | None) -> Tensor:
    if weight.ndim != 2:
        raise ShapeError("the weight must be a matrix")
    count = weight.sizes[0]
    rows = gather(weight, [without_wraparound(index, count)])
    if padding_idx is None:
        return rows
    row = padding_idx if padding_idx >= 0 else count + padding_idx
    for low, high in ((0, row), (row + 1, count)):
        require_size(low, "<=", high, "padding_idx must name a row of the weight")
    return where(expand_dims(index == row, -1), stop_gradient(rows), rows)


@attention.builder
def _(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if dropout_p:
        raise ArgumentError("dropout_p needs a key")
    return attention.build(query, key, value, attn_mask, is_causal, scale, enable_gqa)


@attention.decomposition
def _(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    *,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    if min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa:
        raise ShapeError(f"query, key and value need at least {2 + enable_gqa} axes")
    if enable_gqa:
        key, value = (_repeat_heads(x, query.sizes[-3]) for x in (key, value))
    scores = query @ key.mT * (1 / sqrt(cast(query.sizes[-1], query.dtype)) if scale is None else scale)
    if mask is not None:
        scores = _masked(scores, broadcast_to(mask, scores.sizes))
    if is_causal:
        scores = _masked(scores, iota(scores.sizes[-1]) <= expand_dims(iota(scores.sizes[-2]), 1))
    return masked_softmax(scores) @ value


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype == BOOL:
        return where(mask, scores, -math.inf)
    if not is_float(mask.dtype):
        raise ArgumentTypeError(f"attn_mask must hold booleans or floats, not {mask.dtype}")
    return scores + cast(mask, scores.dtype)


def _repeat_heads(x: Tensor, heads: Size) -> Tensor:
    *batch, shared, length, width = x.sizes
    require_size(heads % shared, "==", 0, "the query heads must be a multiple of the key and value heads")
    repeated = broadcast_to(expand_dims(x, -3), (*batch, shared, heads // shared, length, width))
    return reshape(repeated, (*batch, heads, length, width))
