"""Losses."""

from primir.errors import ShapeError
from primir.ir import is_float
from primir.ops.core.elementwise import where
from primir.ops.core.gather import gather
from primir.ops.core.reduction import reduced_shape, sum
from primir.ops.core.sources import iota
from primir.ops.core.views import expand_dims, reshape
from primir.ops.library.nn.arguments import check_choice, check_fraction, require_shape, without_wraparound
from primir.ops.library.nn.softmax import log_softmax_terms
from primir.ops.operator import declare
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor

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

    def along(self, vector: Tensor) -> Tensor:
        return expand_dims(vector, range(1, 1 + len(self.rows) - self.axis))

    def weighted_sum(self, x: Tensor) -> Tensor:
        return sum(x if self.weight is None else x * self.along(self.weight), self.axis)

    def pick(self, scores: Tensor, target: Tensor, ignored: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's score for its target, and its share of the loss."""
        require_shape("target", target.sizes, self.rows)
        index = without_wraparound(where(ignored, 0, target), self.count)
        # The look-up checks the index. Comparing, unlike a gather from the scores, has no scatter for a gradient.
        hit = expand_dims(gather(iota(self.count), [index]), self.axis) == self.along(iota(self.count))
        share = cast(1, self.dtype) if self.weight is None else gather(self.weight, [index])
        return sum(where(hit, scores, 0), self.axis), where(ignored, 0, share)


@ops.nll_loss.decomposition
def _(x: Tensor, target: Tensor, weight: Tensor | None, *, ignore_index: int, reduction: str) -> Tensor:
    ignored = target == ignore_index
    picked, shares = _Classes(x, weight).pick(x, target, ignored)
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
    picked, shares = classes.pick(shifted, target, ignored)
    losses = (reshape(log_total, classes.rows) - picked) * shares
    return _reduce(where(ignored, 0, smoothed(losses)), reduction, shares)
