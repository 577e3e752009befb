"""Ops that combine or order the elements along axes."""

from typing import Any

from primir.errors import UnsupportedError
from primir.frontend.importing.indexing import running
from primir.frontend.importing.library import linalg, pr
from primir.frontend.importing.static import sizes_of
from primir.ir.types import INT64
from primir.ops import Tensor
from primir.ops.promotion import cast
from primir.paddle.operands import axes_of, axis_of
from primir.paddle.registry import converts
from primir.paddle.scope import Call

_REDUCTIONS = {
    name: getattr(pr, name) for name in ["all", "any", "logsumexp", "max", "mean", "min", "prod", "sum"]
}
_REDUCTIONS |= {"amax": pr.max, "amin": pr.min, "frobenius_norm": linalg.vector_norm}


def _over(x: Tensor, axis: Any, everything: bool = False) -> list[int] | None:
    """No axes mean all, and a scalar has the axes 0 and -1."""
    return None if everything or not x.ndim else axes_of(axis) or None


@converts(*_REDUCTIONS)
def _(
    call: Call,
    x: Tensor,
    axis: Any,
    *,
    keepdim: bool = False,
    keep_dim: bool = False,
    reduce_all: bool = False,
) -> Tensor:
    x = cast(x, call.dtype) if call.node.name == "sum" else x
    return _REDUCTIONS[call.node.name](x, axis=_over(x, axis, reduce_all), keepdims=keepdim or keep_dim)


@converts("var", "std")
def _(call: Call, x: Tensor, *, axis: Any, keepdim: bool, unbiased: bool, correction: float) -> Tensor:
    return getattr(pr, call.node.name)(x, _over(x, axis), correction=correction, keepdims=keepdim)


@converts("p_norm")
def _(x: Tensor, *, porder: float, axis: int, keepdim: bool, asvector: bool, epsilon: float = 0) -> Tensor:
    return linalg.vector_norm(x, axis=_over(x, [axis], asvector), keepdims=keepdim, ord=porder)


converts("mean_all")(lambda x: pr.mean(x))
converts("dist")(lambda x, y, *, p: linalg.vector_norm(x - y, ord=p))


@converts("argmax", "argmin")
def _(call: Call, x: Tensor, axis: Any, *, keepdims: bool, flatten: bool) -> Tensor:
    along = None if flatten or not x.ndim else axis_of(axis)
    return getattr(pr, call.node.name)(x, axis=along, keepdims=keepdims)


@converts("cumsum")
def _(x: Tensor, axis: Any, *, flatten: bool, exclusive: bool, reverse: bool) -> Tensor:
    if not (x.ndim or flatten):
        return x
    return running(pr.cumulative_sum, pr.ravel(x) if flatten else x, axis_of(axis), exclusive, reverse)


@converts("cumprod")
def _(x: Tensor, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return running(pr.cumulative_prod, x, dim, exclusive, reverse)


@converts("topk")
def _(x: Tensor, k: Tensor, *, axis: int, largest: bool, sorted: bool) -> tuple[Tensor, ...]:
    return tuple(pr.top_k(x, *sizes_of(cast(k, INT64)), axis=axis, largest=largest))


@converts("kthvalue")
def _(x: Tensor, *, k: int, axis: int, keepdim: bool) -> tuple[Tensor, ...]:
    return tuple(pr.take(y, [k - 1] if keepdim else k - 1, axis) for y in pr.top_k(x, k, axis, largest=False))


@converts("argsort")
def _(x: Tensor, *, axis: int, descending: bool, stable: bool = False) -> tuple[Tensor, Tensor]:
    order = pr.argsort(x, axis, descending=descending)
    return pr.take_along_axis(x, order, axis), order


@converts("searchsorted")
def _(sequence: Tensor, values: Tensor, *, out_int32: bool, right: bool) -> Tensor:
    if sequence.ndim == 1:
        return pr.searchsorted(sequence, values, "right" if right else "left")
    sequence, values = pr.expand_dims(sequence, -2), pr.expand_dims(values, -1)
    return pr.sum(sequence <= values if right else sequence < values, axis=-1)


@converts("unique")
def _(x: Tensor, *, axis: list[int], **wanted: bool) -> tuple[Tensor, ...]:
    if axis and x.ndim != 1:
        raise UnsupportedError("unique slices along an axis are not supported")
    return tuple(pr.unique_all(pr.ravel(x)))
