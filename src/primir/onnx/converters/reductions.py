"""Ops that combine or order the elements along axes."""

from collections.abc import Callable
from typing import Any

from primir.frontend.importing.indexing import running
from primir.frontend.importing.library import internal, linalg, pr
from primir.frontend.importing.static import sizes_of, static, static_scalar
from primir.ir import is_integer
from primir.ir.types import BOOL
from primir.onnx.registry import converts
from primir.onnx.scope import Call
from primir.ops import Tensor
from primir.ops.core import reduction
from primir.ops.core.views import numel
from primir.ops.promotion import cast
from primir.shape import normalize_axes

Reduction = Callable[..., Tensor]


def _extreme(largest: bool) -> Reduction:
    """Unlike NumPy's, the standard's maximum and minimum of nothing have a value."""

    def reduce(x: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
        if x.dtype == BOOL:
            return (pr.any if largest else pr.all)(x, axis=axis, keepdims=keepdims)
        return (reduction.max if largest else reduction.min).build(x, axis, keepdims)

    return reduce


def _mean(x: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    if not is_integer(x.dtype):
        return pr.mean(x, axis=axis, keepdims=keepdims)
    count = numel([x.sizes[i] for i in axis])
    return internal.truncate_divide(pr.sum(x, axis=axis, keepdims=keepdims), count)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": pr.sum,
    "ReduceProd": pr.prod,
    "ReduceMean": _mean,
    "ReduceMax": _extreme(largest=True),
    "ReduceMin": _extreme(largest=False),
    "ReduceLogSumExp": pr.logsumexp,
    "ReduceLogSum": lambda x, **over: pr.log(pr.sum(x, **over)),
    "ReduceSumSquare": lambda x, **over: pr.sum(pr.square(x), **over),
    "ReduceL1": lambda x, **over: pr.sum(abs(x), **over),
    "ReduceL2": linalg.vector_norm,
}


@converts(*_REDUCTIONS)
def _(call: Call, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
    axes = None if isinstance(axes, Tensor) and axes.type.numel == 0 else static(axes, "axes")
    axis = normalize_axes(axes if axes not in (None, []) else () if noop_with_empty_axes else None, x.ndim)
    return cast(_REDUCTIONS[call.node.op_type](x, axis=axis, keepdims=bool(keepdims)), x.dtype)


@converts("ArgMax", "ArgMin")
def _(call: Call, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    find = getattr(pr, call.node.op_type.lower())
    if not select_last_index:
        return find(x, axis=axis, keepdims=bool(keepdims))
    return x.sizes[axis] - 1 - find(pr.flip(x, axis), axis=axis, keepdims=bool(keepdims))


@converts("CumSum", "CumProd")
def _(call: Call, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    function = pr.cumulative_sum if call.node.op_type == "CumSum" else pr.cumulative_prod
    return running(function, x, static_scalar(axis, "axis"), bool(exclusive), bool(reverse))


@converts("TopK")
def _(x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, ...]:
    (count,) = sizes_of(k if isinstance(k, Tensor) else [k])
    return tuple(pr.top_k(x, count, axis=axis, largest=bool(largest)))
