"""Ops that combine or order the elements along axes."""

import math
from collections.abc import Callable

import numpy as np

from primir.frontend.importing.library import internal, pr
from primir.ir import is_float
from primir.ir.types import INT32, INT64
from primir.onnx.export.lowering import active
from primir.onnx.export.nodes import is_private, node, result_type
from primir.onnx.export.registry import form
from primir.ops import Tensor
from primir.ops.core.control import scan_tensors
from primir.ops.core.reduction import Axes, extreme, reduced_shape
from primir.ops.core.views import numel
from primir.ops.library.sorting import top_by_sorting
from primir.ops.promotion import cast
from primir.ops.registry import operators
from primir.ops.tensor import filled
from primir.shape import Shape, Size, min_size

_UINT64 = np.dtype(np.uint64)
# Composites whose result is NaN even if their maximum is not.
_PASS_NAN_ON = [
    (name,) for name in ("softmax", "log_softmax", "masked_softmax", "logsumexp", "cross_entropy")
]


def _count(x: Tensor, axis: Axes) -> Size:
    return numel([x.sizes[i] for i in axis])


def _reduced(op_type: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    out = x.type.with_shape(reduced_shape(x.sizes, axis, keepdims))
    return node(op_type, x, axes=axis, keepdims=int(keepdims), out=out) if axis else x


def _reduction(op_type: str) -> Callable[..., Tensor]:
    return lambda x, *, axis, keepdims: _reduced(op_type, x, axis, keepdims)


def _as_rows(x: Tensor, axis: Axes) -> Tensor:
    """`x` with the axes `axis` as one last axis."""
    rows = reduced_shape(x.sizes, axis, False)
    return pr.reshape(pr.moveaxis(x, axis, range(len(rows), x.ndim)), (*rows, _count(x, axis)))


def _is_spatial(x: Tensor, axis: Axes) -> bool:
    return x.ndim > 2 and sorted(axis) == list(range(2, x.ndim)) and is_float(x.dtype)


def _global_pool(op_type: str, x: Tensor, axis: Axes) -> Tensor | None:
    if not _is_spatial(x, axis):
        return None
    pooled = node(op_type, x, out=x.type.with_shape(reduced_shape(x.sizes, axis, True)))
    return pr.reshape(pooled, result_type().shape)


@form("reshape(y := sum(x, axis=axis), shape=shape)", first=True)
def _(y: Tensor, x: Tensor, axis: Axes, shape: Shape) -> Tensor | None:
    fits = shape == reduced_shape(x.sizes, axis, False) and is_private(y) and is_float(x.dtype)
    return _reduced("ReduceSum", x, axis, False) if fits else None


@form("mean")
def _(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor | None:
    return _global_pool("GlobalAveragePool", x, axis) if keepdims and x.ndim == 4 else None


@form("mean")
def _(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor | None:
    # The standard leaves the mean of nothing undefined. Here it is 0 / 0.
    mean, filled = _reduced("ReduceMean", x, axis, keepdims), min_size(_count(x, axis), 1)
    return mean if filled == 1 else mean / filled


form("mean")(_reduction("ReduceMean"))
form("sum")(_reduction("ReduceSum"))
form("prod")(_reduction("ReduceProd"))


@form("sum", wide=True)
def _(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor | None:
    return _reduced("ReduceMean", x, axis, keepdims) * _count(x, axis) if is_float(x.dtype) else None


@form("sum", wide=True)
def _(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor | None:
    mean = _global_pool("GlobalAveragePool", x, axis)
    return None if mean is None else mean * _count(x, axis)


@form("sum")
def _(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    return pr.reshape(_as_rows(x, axis) @ pr.ones((_count(x, axis), 1), dtype=x.dtype), result_type().shape)


def _signed(x: Tensor) -> Tensor:
    """int64 in the order of uint64."""
    return cast(x + np.uint64(1 << 63), INT64)


def _add_extreme(name: str, op_type: str, pairwise: Callable[..., Tensor], opposite: str) -> None:
    @form(name)
    def _(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor | None:
        """Runtimes skip a NaN."""
        if not is_float(x.dtype) or active().op.origin[-1:] in _PASS_NAN_ON:
            return None
        has_nan = pr.isnan(_reduced("ReduceL1", x, axis, keepdims))
        return pr.where(has_nan, math.nan, _reduced(op_type, x, axis, keepdims))

    @form(name)
    def _(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
        if x.dtype == _UINT64:
            return cast(operators[name].build(_signed(x), axis, keepdims), _UINT64) + np.uint64(1 << 63)
        return _reduced(op_type, x, axis, keepdims)

    if name == "max":
        form(name)(lambda x, *, axis, keepdims: _global_pool("GlobalMaxPool", x, axis))

    @form(name)
    def _(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor | None:
        return -_reduced(opposite, -x, axis, keepdims) if is_float(x.dtype) else None

    @form(name)
    def _(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor | None:
        for i in axis:
            if not isinstance(length := x.sizes[i], int):
                return None
            if not length:
                return pr.full(result_type().shape, extreme(x.dtype, name == "min"), dtype=x.dtype)
            while length > 1:
                half = (length + 1) // 2
                x = pairwise(*(internal.slice_axis(x, i, start, 1, half) for start in (0, length - half)))
                length = half
        return pr.reshape(x, result_type().shape)


_add_extreme("max", "ReduceMax", pr.maximum, "ReduceMin")
_add_extreme("min", "ReduceMin", pr.minimum, "ReduceMax")


@form("max")
def _(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor | None:
    if not isinstance(count := _count(x, axis), int):
        return None
    rows = _as_rows(x, axis)
    image = pr.reshape(rows, (1, 1, numel(rows.sizes[:-1]), count))
    pooled = node("MaxPool", image, kernel_shape=[1, count], out=image.type.with_size(3, 1))
    return pr.reshape(pooled, result_type().shape)


for _name, _op_type in {"argmax": "ArgMax", "argmin": "ArgMin"}.items():
    form(_name)(lambda x, *, axis, keepdims, op=_op_type: node(op, x, axis=axis, keepdims=int(keepdims)))
form("logsumexp")(_reduction("ReduceLogSumExp"))


@form("sum_to")
def _(x: Tensor, *, shape: Shape) -> Tensor:
    """An axis that may or may not be summed is split in two, of which the first is 1 if it is not."""
    split: list[Size] = []
    axes = []
    for old, new in zip(x.sizes, shape):
        if old != new:
            axes.append(len(split))
            split.append(old // new)
        split.append(new)
    return pr.sum(pr.reshape(x, split), axes)


@form("running_sum")
def _(x: Tensor, *, axis: int) -> Tensor:
    return node("CumSum", x, cast(axis, INT64))


form("running_product")(lambda x, *, axis: node("CumProd", x, cast(axis, INT64)))


@form("running_product")
def _(x: Tensor, *, axis: int) -> Tensor:
    factors = pr.moveaxis(x, axis, 0)
    one = filled(x.type.with_shape(factors.sizes[1:]), 1)
    _, products = scan_tensors(
        lambda product, factor: [product * factor] * 2, [one], [factors], x.sizes[axis]
    )
    return pr.moveaxis(products, 0, axis)


def _ascending(keys: Tensor) -> Tensor:
    """`TopK` puts the first of equal elements first."""
    out = [keys.type, keys.type.with_dtype(INT64)]
    return node("TopK", keys, K=keys.sizes[-1:], axis=-1, largest=0, out=out)[1]


@form("sort_order")
def _(x: Tensor) -> Tensor:
    if not is_float(x.dtype):
        return _ascending(_signed(x) if x.dtype == _UINT64 else x)
    # NaN sorts as infinity, and a second stable sort moves it behind that.
    order = _ascending(pr.where(x != x, math.inf, x))
    last = _ascending(cast(pr.take_along_axis(x != x, order), INT32))
    return pr.take_along_axis(order, last)


form("sort_values")(lambda x: pr.take_along_axis(x, pr.argsort(x)))
form("top_order")(top_by_sorting)
