"""Arguments over the whole range of floats, and errors in units of the last place."""

import mpmath
import numpy as np
import scipy.special

FLOATS = [np.float32, np.float64]


def numpy_function(name):
    return getattr(np, name, None) or getattr(scipy.special, name)


def special_values(dtype):
    info = np.finfo(dtype)
    positive = np.array([0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 2, 3, info.max, np.inf], dtype)
    return np.concatenate([positive, -positive, [dtype(np.nan)]])


def spread(dtype, count):
    """Numbers of both signs and of every magnitude, with more where formulas switch or cancel."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    overflow = np.log(float(info.max))
    magnitudes = [
        2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 0.01, count),
        2 ** rng.uniform(-8, 7, count),
        rng.uniform(0, 2, count),
        1 + rng.choice([-1, 1], count // 2) * 2 ** rng.uniform(-info.nmant, 0, count // 2),
        rng.uniform(overflow - 1, overflow + 1, count // 4),
        rng.uniform(0, np.sqrt(overflow) + 1, count // 2),
    ]
    values = np.concatenate(magnitudes)
    return (values * rng.choice([-1, 1, 1], values.size)).astype(dtype)


def worst_ulps(actual, exact, rounded, *operands):
    """The largest error where the result is an ordinary number. Elsewhere it must equal `rounded`."""
    ordinary = np.isfinite(rounded) & (rounded != 0) & np.isfinite(operands).all(0)
    tiny = np.finfo(actual.dtype).tiny
    np.testing.assert_allclose(actual[~ordinary], rounded[~ordinary], rtol=1e-6, atol=tiny)
    with mpmath.workdps(40), np.errstate(over="ignore"):
        rows = zip(*(array[ordinary].tolist() for array in (actual, np.spacing(abs(rounded)), *operands)))
        return max(abs(y - exact(*map(mpmath.mpf, xs))) / ulp for y, ulp, *xs in rows)


def rounded_result(name, *operands):
    with np.errstate(all="ignore"):
        return numpy_function(name)(*(x.astype(np.float64) for x in operands)).astype(operands[0].dtype)
