"""Reductions that are built from the primitive ones."""

from primir.ops.core.reduction import Axes, sum
from primir.ops.core.views import numel
from primir.ops.operator import declare
from primir.ops.tensor import Tensor

ops = declare(__file__)
mean = ops.mean


@mean.decomposition
def _(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    return sum(x, axis, keepdims=keepdims) / numel([x.sizes[i] for i in axis])
