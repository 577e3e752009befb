"""Losses: a term for each element or row, and then a `reduction` of none, mean or sum."""

from typing import Any

from primir.errors import ArgumentError, ShapeError
from primir.ir import is_float
from primir.ops.core.elementwise import abs, exp, log, log1p, where
from primir.ops.core.gather import gather
from primir.ops.core.reduction import reduced_shape, sum
from primir.ops.core.views import broadcast_to, expand_dims, moveaxis, numel, reshape
from primir.ops.library.nn.activations import at_least, clamp, logsigmoid, sigmoid
from primir.ops.library.nn.arguments import check_choice, check_fraction, require_shape
from primir.ops.library.nn.layers import class_mask, without_wraparound
from primir.ops.library.nn.softmax import log_softmax_terms
from primir.ops.operator import declare
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor, as_tensor

ops = declare(__file__, "nn")


def _reduce(losses: Tensor, reduction: str, shares: Tensor | None = None) -> Tensor:
    """With `shares`, the mean divides by their sum instead of by the count."""
    check_choice("reduction", reduction, ("none", "mean", "sum"))
    if reduction != "mean":
        return losses if reduction == "none" else sum(losses)
    return sum(losses) / (losses.type.numel if shares is None else sum(shares))


class _Classes:
    """The class axis of some scores, with its optional weights."""

    def __init__(self, scores: Tensor, weight: Tensor | None) -> None:
        if not scores.ndim:
            raise ShapeError("the input needs an axis of classes")
        self.axis, self.weight, self.dtype = min(scores.ndim - 1, 1), weight, scores.dtype
        self.count = scores.sizes[self.axis]
        self.rows = reduced_shape(scores.sizes, (self.axis,), False)
        if weight is not None:
            require_shape("weight", weight.sizes, (self.count,))

    def weighted_sum(self, x: Tensor) -> Tensor:
        if self.weight is not None:
            x = x * expand_dims(self.weight, range(1, x.ndim - self.axis))
        return sum(x, self.axis)

    def shares(self, target: Tensor, ignored: Tensor) -> Tensor:
        """Each row's share of the loss."""
        require_shape("target", target.sizes, self.rows)
        share = (
            cast(1, self.dtype) if self.weight is None else gather(self.weight, [where(ignored, 0, target)])
        )
        return where(ignored, 0, share)


@ops.nll_loss.builder
def _(
    input: Any, target: Any, weight: Any = None, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    x, target = as_tensor(input), as_tensor(target)
    softmax = x.value.made_by("log_softmax")
    if softmax and softmax.attrs["axis"] == min(x.ndim - 1, 1) and not is_float(target.dtype):
        # As one op they fuse, and so do their gradients.
        return ops.cross_entropy(Tensor(softmax.operands[0]), target, weight, ignore_index, reduction)
    return ops.nll_loss.build(x, target, weight, ignore_index, reduction)


@ops.nll_loss.decomposition
def _(x: Tensor, target: Tensor, weight: Tensor | None, *, ignore_index: int, reduction: str) -> Tensor:
    ignored = target == ignore_index
    classes = _Classes(x, weight)
    shares, index = (
        classes.shares(target, ignored),
        without_wraparound(where(ignored, 0, target), classes.count),
    )
    picked = gather(moveaxis(x, classes.axis, -1), [index], target.ndim)
    return _reduce(where(ignored, 0, -picked * shares), reduction, shares)


@ops.cross_entropy.decomposition
def _(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    *,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Tensor:
    check_fraction("label_smoothing", label_smoothing)
    classes = _Classes(x, weight)
    # With the logarithm kept per row, the gradient needs no second exponential.
    shifted, log_total = log_softmax_terms(x, classes.axis)

    def smoothed(losses: Tensor) -> Tensor:
        if not label_smoothing:
            return losses
        uniform = classes.weighted_sum(log_total - shifted) / classes.count
        return (1 - label_smoothing) * losses + label_smoothing * uniform

    if is_float(target.dtype):
        require_shape("a target of probabilities", target.sizes, x.sizes)
        losses = classes.weighted_sum((log_total - shifted) * cast(target, x.dtype))
        return _reduce(smoothed(losses), reduction)
    ignored = target == ignore_index
    shares = classes.shares(target, ignored)
    # A gather from the scores would have a scatter for its gradient, and that does not fuse.
    picked = sum(where(class_mask(target, classes.count, classes.axis, ignored), shifted, 0), classes.axis)
    losses = (reshape(log_total, classes.rows) - picked) * shares
    return _reduce(where(ignored, 0, smoothed(losses)), reduction, shares)


ops.mse_loss.decomposition(lambda x, target, *, reduction: _reduce((x - target) ** 2, reduction))
ops.l1_loss.decomposition(lambda x, target, *, reduction: _reduce(abs(x - target), reduction))


def _huber(error: Tensor, delta: float) -> Tensor:
    if not delta > 0:
        raise ArgumentError(f"the width of the quadratic part must be positive, not {delta}")
    slope = clamp(error, -delta, delta)
    return where(abs(error) < delta, 0.5 * slope * slope, delta * (abs(error) - 0.5 * delta))


ops.huber_loss.decomposition(
    lambda x, target, *, reduction, delta: _reduce(_huber(x - target, delta), reduction)
)


@ops.smooth_l1_loss.decomposition
def _(x: Tensor, target: Tensor, *, reduction: str, beta: float) -> Tensor:
    return _reduce(_huber(x - target, beta) * (1 / beta) if beta else abs(x - target), reduction)


@ops.kl_div.decomposition
def _(x: Tensor, target: Tensor, *, reduction: str, log_target: bool) -> Tensor:
    check_choice("reduction", reduction, ("none", "mean", "sum", "batchmean"))
    p = exp(target) if log_target else target
    losses = p * where(p == 0, 0, (target if log_target else log(where(p == 0, 1, p))) - x)
    if reduction == "batchmean":
        return sum(losses) / numel(losses.sizes[:1])
    return _reduce(losses, reduction)


def _weighted(x: Tensor, weight: Tensor | None) -> Tensor:
    return x if weight is None else x * broadcast_to(weight, x.sizes)


def _bounded_logs(p: Tensor) -> tuple[Tensor, Tensor]:
    """`log(p)` and `log(1 - p)`, no lower than -100 as in PyTorch."""
    yes = where(p == 0, -100, at_least(log(where(p == 0, 1, p)), -100))
    return yes, where(p == 1, -100, log1p(-where(p == 1, 0, p)))


@ops.log_loss.decomposition
def _(p: Tensor, t: Tensor) -> Tensor:
    yes, no = _bounded_logs(p)
    return (t - 1) * no - t * yes


@ops.log_loss.jvp
def _(dp: Tensor, dt: Tensor, p: Tensor, t: Tensor, loss: Tensor) -> Tensor:
    yes, no = _bounded_logs(p)
    return dp * ((p - t) / at_least(p * (1 - p), 1e-12)) + dt * (no - yes)


@ops.binary_cross_entropy.decomposition
def _(x: Tensor, target: Tensor, weight: Tensor | None, *, reduction: str) -> Tensor:
    require_shape("target", target.sizes, x.sizes)
    return _reduce(_weighted(ops.log_loss(x, target), weight), reduction)


@ops.logistic_loss.decomposition
def _(x: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    slope = where(x < 0, -positive, negative)
    return slope * where(slope == 0, 0, x) + (positive + negative) * log1p(exp(-abs(x)))


@ops.logistic_loss.jvp
def _(
    dx: Tensor, dpositive: Tensor, dnegative: Tensor, x: Tensor, positive: Tensor, negative: Tensor, y: Tensor
) -> Tensor:
    by_weights = dpositive * -logsigmoid(x) + dnegative * -logsigmoid(-x)
    return dx * ((positive + negative) * sigmoid(x) - positive) + by_weights


@ops.binary_cross_entropy_with_logits.decomposition
def _(
    x: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, *, reduction: str
) -> Tensor:
    require_shape("target", target.sizes, x.sizes)
    return _reduce(
        _weighted(ops.logistic_loss(x, _weighted(target, pos_weight), 1 - target), weight), reduction
    )
