"""Transcendental functions. Where a node is missing, the expansion is as accurate as the op."""

import math
from collections.abc import Callable

from primir.frontend.importing.library import nn, pr
from primir.ir.types import FLOAT32, FLOAT64
from primir.onnx.export.forms.arithmetic import same_as
from primir.onnx.export.nodes import need, pointwise
from primir.onnx.export.registry import form
from primir.ops import Tensor
from primir.ops.library.arithmetic import horner
from primir.ops.library.special import cbrt_by_logarithm, erfc_tail
from primir.ops.promotion import cast

_SAME_NAME = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 Log Log1p Sin Sinh Sqrt Tan Tanh"

for _op_type in _SAME_NAME.split():
    form(_op_type.lower())(same_as(_op_type))

form("sqrt")(lambda x: pointwise("Pow", x, pr.full_like(x, 0.5)))
form("cbrt", wide=True)(cbrt_by_logarithm)
form("exp", wide=True)(lambda x: pointwise("Pow", pr.full_like(x, 2), x * math.log2(math.e)))


@form("log1p", wide=True)
def _(x: Tensor) -> Tensor:
    # The quotient makes up for the rounding of 1 + x.
    u = 1 + x
    return pr.where((u == 1) | (u == math.inf), x, pr.log(u) * (x / (u - 1)))


@form("expm1", wide=True)
def _(x: Tensor) -> Tensor:
    series = x * horner([1 / math.factorial(k) for k in range(16 if x.dtype == FLOAT64 else 8, 0, -1)], x)
    return pr.where(pr.abs(x) < 0.5, series, pr.exp(x) - 1)


@form("tanh", wide=True)
def _(x: Tensor) -> Tensor:
    t = pr.expm1(-2 * pr.abs(x))
    return pr.where(x < 0, t, -t) / (t + 2)


_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** k / math.factorial(k) / (2 * k + 1) for k in range(13)][::-1]


@form("erf")
def _(x: Tensor) -> Tensor | None:
    """Runtimes have no `Erf` for float64."""
    if x.dtype != FLOAT64:
        return None
    outer = 1 - erfc_tail(pr.abs(x))
    return pr.where(pr.abs(x) < 0.6, x * horner(_ERF_SERIES, x * x), pr.where(x < 0, -outer, outer))


@form("atan2", wide=True)
def _(y: Tensor, x: Tensor) -> Tensor:
    need("Atan")
    run, rise = pr.abs(x), pr.abs(y)
    slope = pr.where(run == rise, cast(run != 0, x.dtype), pr.minimum(run, rise) / pr.maximum(run, rise))
    angle = cast(pointwise("Atan", cast(slope, FLOAT32)), x.dtype)
    if x.dtype == FLOAT64:
        # Runtimes have `Atan` for float32 alone. The tangent of what is missing is as good as the angle.
        angle = angle + (slope * pr.cos(angle) - pr.sin(angle)) / (pr.cos(angle) + slope * pr.sin(angle))
    angle = pr.where(run < rise, math.pi / 2 - angle, angle)
    return pr.copysign(pr.where((x < 0) | (1 / x < 0), math.pi - angle, angle), y)


def _logarithm(base: int) -> Callable[[Tensor], Tensor]:
    def write(x: Tensor) -> Tensor:
        # Powers of the base come out as whole numbers. Among subnormals, a power may be far from exact.
        y = pr.log(x) * (1 / math.log(base))
        whole = pr.round(y)
        return pr.where((base**whole == x) & (pr.abs(y - whole) < 1e-4), whole, y)

    return write


for _base in (2, 10):
    form(f"log{_base}", wide=True)(_logarithm(_base))
    form(f"log{_base}", wide=True)(lambda x, base=_base: pr.log(x) * (1 / math.log(base)))


def _erf_argument(x: Tensor) -> Tensor:
    return x * (167 / 148 + 11 / 109 * (x * x))


form("erf", approximation="erf as tanh of a cubic, within 4e-4")(lambda x: pr.tanh(_erf_argument(x)))
form("tanh", approximation="tanh(x) as 2 sigmoid(2x) - 1")(lambda x: 2 * nn.sigmoid(2 * x) - 1)
form("log1p", approximation="log1p(x) as log(1 + x)")(lambda x: pr.log(1 + x))
form("expm1", approximation="expm1(x) as exp(x) - 1")(lambda x: pr.exp(x) - 1)
form("cos", approximation="cos(x) as sin(x + pi / 2)")(lambda x: pr.sin(x + math.pi / 2))
form("sin", approximation="sin(x) as cos(x - pi / 2)")(lambda x: pr.cos(x - math.pi / 2))
