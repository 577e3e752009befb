"""Dense layers, embeddings, dropout and attention."""

import math
from typing import Any

from primir.errors import ArgumentError, ArgumentTypeError, ShapeError
from primir.ir import is_float
from primir.ir.types import BOOL, INT64
from primir.ops.core.elementwise import sqrt, stop_gradient, where
from primir.ops.core.gather import as_index, gather
from primir.ops.core.reduction import max
from primir.ops.core.sources import iota, require_size, size_of
from primir.ops.core.views import broadcast_to, expand_dims, reshape
from primir.ops.dim import to_size
from primir.ops.library.nn.arguments import check_fraction
from primir.ops.library.nn.softmax import masked_softmax
from primir.ops.library.random import bernoulli
from primir.ops.operator import declare
from primir.ops.promotion import cast
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor
from primir.shape import Size

ops = declare(__file__, "nn")
linear, embedding, dropout = ops.linear, ops.embedding, ops.dropout
attention = ops.scaled_dot_product_attention


@linear.decomposition
def _(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if weight.ndim > 2:
        raise ShapeError("the weight must have the shape (outputs, inputs)")
    y = x @ weight.T
    return y if bias is None else y + broadcast_to(bias, y.sizes)


def without_wraparound(index: Tensor, size: Size) -> Tensor:
    """An index that `gather` refuses when it is negative, instead of counting from the end."""
    index = as_index(index)
    return where(index < 0, index - size, index)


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


def class_mask(labels: Tensor, count: Size, axis: int, ignored: Tensor | None = None) -> Tensor:
    """True at each label along a new axis of `count` classes. A label that is not `ignored` is checked."""
    index = without_wraparound(labels if ignored is None else where(ignored, 0, labels), count)
    # Each label looks itself up among `count` copies: a range check that needs no table in memory.
    copies = broadcast_to(expand_dims(labels, -1), (*labels.sizes, count))
    checked = gather(copies, [index], labels.ndim)
    return expand_dims(checked, axis) == expand_dims(iota(count), range(1, labels.ndim + 1 - axis))


@public("nn")
def one_hot(tensor: Any, num_classes: Any = -1) -> Tensor:
    """An int64 1 at each index along a new last axis. By default the largest index sets its size."""
    index, count = as_index(tensor), to_size(num_classes)
    return cast(class_mask(index, size_of(max(index) + 1) if count == -1 else count, index.ndim), INT64)


@dropout.builder
def _(key: Any, x: Any, p: float = 0.5, training: bool = True) -> Tensor:
    check_fraction("p", p)
    return dropout.build(key, x, p) if training and p else as_tensor(x)


@dropout.decomposition
def _(key: Tensor, x: Tensor, *, p: float) -> Tensor:
    return where(bernoulli(key, 1 - p, x.sizes), x * (1 / (1 - p) if p < 1 else 0), 0)


@attention.decomposition
def _(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_key: Tensor | None,
    *,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    if min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa:
        raise ShapeError(f"query, key and value need at least {2 + enable_gqa} axes")
    if dropout_p and dropout_key is None:
        raise ArgumentError("dropout_p needs a dropout_key from pr.random")
    if enable_gqa:
        key, value = (_repeat_heads(x, query.sizes[-3]) for x in (key, value))
    scores = query @ key.mT * (1 / sqrt(cast(query.sizes[-1], query.dtype)) if scale is None else scale)
    if mask is not None:
        scores = _masked(scores, broadcast_to(mask, scores.sizes))
    if is_causal:
        scores = _masked(scores, iota(scores.sizes[-1]) <= expand_dims(iota(scores.sizes[-2]), 1))
    return dropout(dropout_key, masked_softmax(scores), dropout_p) @ value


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
