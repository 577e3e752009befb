"""Running sums and products."""

from typing import Any

import numpy as np

from primir.errors import ArgumentError
from primir.ir import user_line
from primir.ops.core.control import scan_tensors
from primir.ops.core.reduction import accumulator, running_sum, widely
from primir.ops.core.views import moveaxis, pad_axis, slice_axis
from primir.ops.library.indexing import along
from primir.ops.operator import Operator, declare
from primir.ops.registry import public
from primir.ops.tensor import Tensor, filled

running_product = declare(__file__).running_product
running_product.shape(lambda x, *, axis: x)
running_product.reference(widely(np.cumprod))


@running_product.jvp
def _(dx: Tensor, x: Tensor, y: Tensor, *, axis: int) -> Tensor:
    # Nothing here divides, so derivatives of any order are right at zeros.
    before = slice_axis(pad_axis(y, axis, 1, 0, 1), axis, 0, 1, x.sizes[axis])
    steps = [moveaxis(t, axis, 0) for t in (x, before * dx)]
    zero = filled(x.type.with_shape(steps[0].sizes[1:]), 0)
    _, tangents = scan_tensors(lambda t, factor, term: [t * factor + term] * 2, [zero], steps, x.sizes[axis])
    return moveaxis(tangents, 0, axis)


def _cumulative(running: Operator, x: Tensor, axis: int | None, initial: int | None) -> Tensor:
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"{user_line()}: a cumulative op on {x.type} needs an axis")
    x, axis = along(x, axis)
    return running(x, axis) if initial is None else pad_axis(running(x, axis), axis, 1, 0, initial)


@public()
def cumulative_sum(
    x: Any, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The sum of each element and those before it. With `include_initial`, a 0 comes first."""
    return _cumulative(running_sum, accumulator(x, dtype), axis, 0 if include_initial else None)


@public()
def cumulative_prod(
    x: Any, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The product of each element and those before it. With `include_initial`, a 1 comes first."""
    return _cumulative(running_product, accumulator(x, dtype), axis, 1 if include_initial else None)


@public()
def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumulative_sum`, over the flattened tensor if no axis is given."""
    return cumulative_sum(*along(x, axis), dtype)


@public()
def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumulative_prod`, over the flattened tensor if no axis is given."""
    return cumulative_prod(*along(x, axis), dtype)
