"""NumPy's functions of sampled data: polynomials, interpolation, differences, integrals and filters."""

from typing import Any

from primir.errors import ArgumentError, ShapeError, UnsupportedError
from primir.ir import user_line
from primir.ir.types import FLOAT64
from primir.ops.core.elementwise import where
from primir.ops.core.reduction import sum
from primir.ops.core.sources import iota, require_size
from primir.ops.core.views import concat, expand_dims, flip, pad_axis, slice_axis, windows
from primir.ops.library.arithmetic import clip, horner
from primir.ops.library.manipulation import atleast_1d, between, diff
from primir.ops.library.products import vecdot
from primir.ops.library.sorting import searchsorted
from primir.ops.promotion import cast, inexact
from primir.ops.registry import public
from primir.ops.tensor import Tensor, as_tensor, filled
from primir.shape import max_size, min_size, normalize_axes, normalize_axis


def _vector(x: Any, function: str) -> Tensor:
    x = atleast_1d(x)
    if x.ndim != 1:
        raise ShapeError(f"{user_line()}: {function} takes vectors, not {x.type}")
    require_size(1, "<=", x.sizes[0], f"{user_line()}: {function} takes no empty vector")
    return x


@public()
def polyval(p: Any, x: Any) -> Tensor:
    """The polynomial with the coefficients `p`, highest power first, at `x`."""
    x = as_tensor(x)
    return horner([filled(x.type, 0), *as_tensor(p)], x)


@public()
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tensor:
    """Interpolates linearly between the points (`xp`, `fp`), where `xp` increases, in float64."""
    x, xp, fp = (cast(t, FLOAT64) for t in (x, _vector(xp, "interp"), _vector(fp, "interp")))
    require_size(xp.sizes[0], "==", fp.sizes[0], f"{user_line()}: interp needs one value for each point")
    last = xp.sizes[0] - 1
    above = searchsorted(xp, x, side="right")
    low, high = clip(above - 1, 0, last), clip(above, 0, last)
    slope = (fp[high] - fp[low]) / where(low == high, 1, xp[high] - xp[low])
    y = slope * (clip(x, xp[0], xp[-1]) - xp[low]) + fp[low]
    y = y if left is None else where(x < xp[0], left, y)
    return y if right is None else where(x > xp[-1], right, y)


@public()
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """Integrates samples along `axis` by the trapezoid rule. They lie at `x`, or else `dx` apart."""
    y = inexact(y)
    axis = normalize_axis(axis, y.ndim)
    if x is not None:
        x = as_tensor(x)
        dx = expand_dims(diff(x), range(1, y.ndim - axis)) if x.ndim == 1 else diff(x, axis=axis - y.ndim)
    return sum(dx * (between(y, axis, 1, None) + between(y, axis, None, -1)), axis) / 2


@public()
def gradient(f: Any, *spacing: Any, axis: Any = None) -> Any:
    """NumPy's finite differences of evenly spaced samples: central inside, and one-sided at the ends."""
    f = inexact(f)
    axes, steps = normalize_axes(axis, f.ndim), [cast(step, f.dtype) for step in spacing or [1]]
    if len(steps) not in (1, len(axes)):
        raise ArgumentError(f"{user_line()}: gradient takes one spacing, or one for each axis")
    if any(step.ndim for step in steps):
        raise UnsupportedError(f"{user_line()}: gradient takes scalar spacings, not coordinates")
    slopes = [_slope(f, axis, step) for axis, step in zip(axes, steps * len(axes))]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(f: Tensor, axis: int, step: Tensor) -> Tensor:
    length = f.sizes[axis]
    require_size(2, "<=", length, f"{user_line()}: gradient needs two samples along axis {axis}")
    first, last = (diff(slice_axis(f, axis, start, 1, 2), axis=axis) / step for start in (0, length - 2))
    inside = slice_axis(f, axis, 2, 1, length - 2) - slice_axis(f, axis, 0, 1, length - 2)
    return concat([first, inside / (2 * step), last], axis)


def _slid(a: Tensor, v: Tensor, mode: str, mirrors_longer: bool) -> Tensor:
    """The dot product of `v` with `a` at each offset that `mode` keeps."""
    (n,), (m,) = a.sizes, v.sizes
    short, long = min_size(n, m), max_size(n, m)
    # NumPy's correlate exchanges its operands if the second is longer, which moves an even centre.
    lean = min_size(long - n, 1) if mirrors_longer else 0
    kept = {
        "full": (0, n + m - 1),
        "same": ((short - 1 + lean) // 2, long),
        "valid": (short - 1, long - short + 1),
    }
    if mode not in kept:
        raise ArgumentError(f"{user_line()}: mode is one of {', '.join(kept)}, not {mode!r}")
    (start, count), padded = kept[mode], pad_axis(a, 0, m - 1, m - 1)
    if isinstance(m, int):
        return vecdot(slice_axis(windows(padded, 0, m), 0, start, 1, count), v)
    return vecdot(padded[expand_dims(iota(count) + start, 1) + iota(m)], v)


@public()
def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    """The cross-correlation of two vectors. `mode` is full, same or valid."""
    return _slid(_vector(a, "correlate"), _vector(v, "correlate"), mode, mirrors_longer=True)


@public()
def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    """The convolution of two vectors. `mode` is full, same or valid."""
    return _slid(_vector(a, "convolve"), flip(_vector(v, "convolve")), mode, mirrors_longer=False)
