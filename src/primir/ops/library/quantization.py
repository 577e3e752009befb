"""Linear quantisation, between floats and narrow integers."""

from primir.ir import is_float
from primir.ir.types import FLOAT32, HALF_DTYPES, INT32
from primir.ops.core.elementwise import round
from primir.ops.operator import declare
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor

ops = declare(__file__, "internal")


@ops.quantize.decomposition
def _(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    # The division has the operands' precision, but 16 bits could not hold the sum.
    steps = cast(round(x / scale), FLOAT32 if x.dtype in HALF_DTYPES else x.dtype)
    return cast(steps + cast(zero_point, steps.dtype), zero_point.dtype)


@ops.dequantize.decomposition
def _(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    exact = scale.dtype if is_float(x.dtype) else INT32
    return cast(cast(x, exact) - cast(zero_point, exact), scale.dtype) * scale
