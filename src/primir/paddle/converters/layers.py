"""Matrix products, softmax, normalisation and losses."""

from typing import Any

from primir.frontend.importing.library import linalg, nn, pr
from primir.ops import Tensor
from primir.paddle.operands import in_layout
from primir.paddle.registry import converts
from primir.shape import normalize_axis

converts("bmm", "mv")(lambda a, b: a @ b)
converts("dot")(lambda a, b: pr.vecdot(a, b))
converts("kron")(lambda a, b: pr.kron(a, b))
converts("inverse")(lambda x: linalg.inv(x))
converts("det")(lambda x: linalg.det(x))
converts("einsum")(lambda xs, *, equation: pr.einsum(equation, *xs))
converts("addmm", "baddbmm")(lambda c, a, b, *, beta, alpha: beta * c + alpha * (a @ b))
converts("softmax", "log_softmax")(lambda call, x, *, axis: getattr(nn, call.node.name)(x, axis))


def _plus(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias


@converts("matmul")
def _(a: Tensor, b: Tensor, *, transpose_x: bool, transpose_y: bool) -> Tensor:
    return (a.mT if transpose_x and a.ndim > 1 else a) @ (b.mT if transpose_y and b.ndim > 1 else b)


@converts("linear_v2")
def _(x: Tensor, weight: Tensor, bias: Any = None, *, transpose_weight: bool = False) -> Tensor:
    return _plus(x @ (weight.mT if transpose_weight else weight), bias)


converts("bilinear")(lambda x, y, weight, bias: _plus(pr.einsum("bi,oij,bj->bo", x, weight, y), bias))


@converts("cross")
def _(a: Tensor, b: Tensor, *, axis: int) -> Tensor:
    # 9 stands for the first axis of size 3.
    return pr.cross(a, b, axis=a.sizes.index(3) if axis == 9 else axis)


@converts("batch_norm", "sync_batch_norm")
def _(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Any,
    bias: Any,
    *,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> Tensor:
    stored = use_global_stats or (is_test and not trainable_statistics)
    statistics = (mean, variance) if stored else (None, None)
    return in_layout(
        data_format, x, lambda x: nn.batch_norm(x, *statistics, scale, bias, training=not stored, eps=epsilon)
    )


@converts("layer_norm")
def _(x: Tensor, scale: Any, bias: Any, *, epsilon: float, begin_norm_axis: int) -> Tensor:
    shape = x.sizes[normalize_axis(begin_norm_axis, x.ndim) :]
    scale, bias = (None if flat is None else pr.reshape(flat, shape) for flat in (scale, bias))
    return nn.layer_norm(x, shape, scale, bias, epsilon)


@converts("group_norm")
def _(x: Tensor, scale: Any, bias: Any, *, epsilon: float, groups: int, data_format: str) -> Tensor:
    return in_layout(data_format, x, lambda x: nn.group_norm(x, groups, scale, bias, epsilon))


@converts("instance_norm")
def _(x: Tensor, scale: Any, bias: Any, *, epsilon: float) -> Tensor:
    return nn.instance_norm(x, weight=scale, bias=bias, eps=epsilon)


@converts("cross_entropy_with_softmax")
def _(
    x: Tensor,
    label: Tensor,
    *,
    soft_label: bool,
    use_softmax: bool,
    numeric_stable_mode: bool,
    ignore_index: int,
    axis: int,
) -> tuple[Tensor, Tensor]:
    logs = nn.log_softmax(x, axis) if use_softmax else pr.log(x)
    if soft_label:
        loss = -pr.sum(label * logs, axis=axis)
    else:
        classes = pr.squeeze(label, axis) if label.ndim == x.ndim else label
        loss = nn.nll_loss(pr.moveaxis(logs, axis, min(1, x.ndim - 1)), classes, None, ignore_index, "none")
    return nn.softmax(x, axis) if use_softmax else x, pr.expand_dims(loss, axis)
