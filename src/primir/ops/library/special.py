"""Functions beyond the Array API standard that need an approximation of their own."""

import math

import numpy as np

from primir.ir.types import FLOAT32, FLOAT64
from primir.ops.core.elementwise import abs, bitcast, erf, erf_tangent, exp, fma, log, round, sin, where
from primir.ops.library.arithmetic import clip, copysign, horner
from primir.ops.library.logic import isinf
from primir.ops.operator import declare
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor

ops = declare(__file__)
erfc, sinc, cbrt = ops.erfc, ops.sinc, ops.cbrt

# For each dtype: the `a` beyond which erfc(a) is 0, a centre `c`, and mpmath's `chebyfit` up to there of
# `(1 + 2a) exp(a²) erfc(a) - 1` as a polynomial in `(a - c) / (a + c)`.
# fmt: off
_ERFC_FITS = {
    FLOAT32: (10.5, 2, (
        2.68610928e-05, -0.000362295492, -0.00124995839, 0.00127345517, 0.00863576043, -0.00804556518,
        -0.0542045392, 0.164053421, -0.166031403, -0.0927639115, 0.276978393,
    )),
    FLOAT64: (27.5, 4, (
        -1.8822551750393533e-09, -1.387063343675277e-08, -7.770852409868655e-09, 1.1579545491817747e-07,
        6.309931892048124e-08, -8.355403600708081e-07, 3.00822697160671e-07, 5.718019430428633e-06,
        -1.1224436722701745e-05, -2.440316536962711e-05, 0.00015062210715057866, -0.00019925552619520982,
        -0.0007577733091379332, 0.005031969762284736, -0.016197734063710445, 0.03716751556148306,
        -0.06633036581115447, 0.0937328349968727, -0.10103906603636773, 0.06809705425473468,
        0.015379652102620996, -0.13962111684056286, 0.2329951186255525,
    )),
}
# fmt: on

_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11))]


def erfc_tail(x: Tensor) -> Tensor:
    """`erfc(x)` for `x >= 0`, without `erf`."""
    limit, centre, fit = _ERFC_FITS[x.dtype]
    a = clip(x, 0, limit)
    # exp would magnify the rounding of a², so that is recovered from a short part with an exact square.
    short, square = round(a * 128) / 128, a * a
    lost = (short * short - square) + (a - short) * (a + short)
    excess = horner(fit, (a - centre) / (a + centre))
    gaussian = exp(-square)
    return (gaussian + gaussian * (excess - lost * (1 + excess))) / (1 + 2 * a)


erfc.decomposition(lambda x: where(x < 0.6, 1 - erf(x), erfc_tail(x)))
erfc.jvp(lambda dx, x, y: -erf_tangent(dx, x, y))


@sinc.decomposition
def _(x: Tensor) -> Tensor:
    # The quotient's derivatives cancel catastrophically near 0.
    angle = x * math.pi
    near = abs(angle) < 1
    small, large = where(near, angle, 0), where(near, 1, angle)
    return where(near, horner(_SINC_SERIES, small * small), sin(large) / large)


@cbrt.decomposition
def _(x: Tensor) -> Tensor:
    limits, whole = np.finfo(x.dtype), np.dtype(f"i{x.dtype.itemsize}")
    is_tiny = abs(x) < float(limits.smallest_normal)
    size = abs(x) * where(is_tiny, cast(2.0**54, x.dtype), 1)
    # A float's bits are nearly its logarithm, so a third of them gives the root within 4%.
    bias, half = int(((limits.maxexp - 1) * 2 / 3 - 0.0325) * 2**limits.nmant), limits.bits // 2
    root = bitcast((bitcast(size, whole) >> half) * (2**half // 3) + bias, x.dtype)
    for _ in range(3 if x.dtype == FLOAT32 else 4):
        root = _closer_cube_root(root, size)
    root = root * where(is_tiny, cast(2.0**-18, x.dtype), 1)
    return where((x == 0) | isinf(x), x, where(x < 0, -root, root))


def _closer_cube_root(root: Tensor, x: Tensor) -> Tensor:
    """One step of Newton's method, which doubles the digits that are right."""
    return fma(x / (root * root) - root, cast(1 / 3, x.dtype), root)


def cbrt_by_logarithm(x: Tensor) -> Tensor:
    """For where a float's bits cannot be read."""
    return where((x == 0) | isinf(x), x, _closer_cube_root(copysign(exp(log(abs(x)) * (1 / 3)), x), x))


cbrt.jvp(lambda dx, x, y: dx / (3 * y * y))
