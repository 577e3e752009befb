"""Promotion, integer arithmetic, casts, NaN and 16-bit floats."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from ops.against_numpy import assert_same

import primir as pr

INTEGERS = [np.dtype(f"{kind}{width}") for kind in "iu" for width in (1, 2, 4, 8)]
DTYPES = [np.dtype(bool), *INTEGERS, *map(np.dtype, ("f2", "f4", "f8"))]
HALVES = [np.float16, ml_dtypes.bfloat16]


def traced_dtype(function, *dtypes):
    types = [pr.TensorType("n", dtype) for dtype in dtypes]
    return pr.trace(lambda xs: function(*xs), xs=types).outputs[0].dtype


@pytest.mark.parametrize(
    "function",
    [
        np.add,
        np.divide,
        np.maximum,
        np.floor_divide,
        np.remainder,
        np.power,
        np.less,
        np.logical_or,
        np.outer,
    ],
)
def test_pairs_promote_as_in_numpy(function):
    for a, b in itertools.product(DTYPES, DTYPES[1:]):
        assert traced_dtype(function, a, b) == function(np.ones(1, a), np.ones(1, b)).dtype, (a, b)


@pytest.mark.parametrize(
    "function",
    [
        *(np.sum, np.prod, np.mean, np.var, np.std, np.max, np.argmax, np.any, np.floor, np.sinh, np.log2),
        lambda x: x * 2.0,
        lambda x: 2 - x,
        lambda x: x / x.shape[0],
        lambda x: x * x.shape[0],
        lambda x: x * x.shape[0] ** 0.5,
        lambda x: x * np.float32(2),
        lambda x: x + np.int16(2),
        lambda x: np.clip(x, 0, 1),
        lambda x: np.clip(x, 0, 0.5),
        lambda x: np.where(x > 0, x, 0),
        lambda x: np.hypot(x, 1.5),
        lambda x: np.append(x, 1.0),
    ],
)
def test_numbers_and_sizes_are_weak(function):
    for dtype in DTYPES:
        assert traced_dtype(function, dtype) == function(np.ones(1, dtype)).dtype, dtype


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_never_pass_through_floats(dtype):
    info = np.iinfo(dtype)
    values = {
        info.min,
        info.min + 1,
        info.max,
        info.max - 1,
        0,
        1,
        3,
        7,
        8,
        *([-1, -3, -8] if info.min else []),
    }
    a, b = np.array([(a, b) for a in sorted(values) for b in sorted(values) if b], dtype).T

    def results(a, b):
        arithmetic = [a + b, a - b, a * b, -a, abs(a), np.square(a), a**3, a // b, a % b, np.fmod(a, b)]
        return [*arithmetic, np.sign(a), np.clip(a, -300, 300), np.sum(a), np.argmax(a), np.vecdot(a, b)]

    with np.errstate(over="ignore"):
        expected = results(a, b)
    for position, pair in enumerate(zip(pr.jit(results)(a, b), expected, strict=True)):
        assert_same(*pair, f"result {position}")


def test_floor_and_truncating_division_differ():
    a, b = np.array([8, -8, 7, -7]), np.array([-3, 3, -2, 2])
    floored, truncated = pr.jit(lambda a, b: (a // b, (a - pr.fmod(a, b)) // b))(a, b)
    assert (floored.tolist(), truncated.tolist()) == ([-3, -3, -4, -4], [-2, -2, -3, -3])


@pytest.mark.parametrize("function", [pr.floor_divide, pr.remainder, pr.fmod])
def test_integer_division_by_zero_raises(function):
    with pytest.raises(ZeroDivisionError):
        pr.jit(lambda a, b: function(a, b))(np.array([1, 1]), np.array([2, 0]))


@pytest.mark.parametrize("source", [np.float16, np.float32, np.float64])
def test_casts_to_integers_saturate(source):
    x = np.array([np.inf, -np.inf, np.nan, 300.7, -300.7, -0.9, 60000, np.finfo(source).max], source)
    results = pr.jit(lambda x: [x.astype(dtype) for dtype in INTEGERS])(x)
    for dtype, actual in zip(INTEGERS, results):
        info = np.iinfo(dtype)
        expected = [
            0 if np.isnan(value) else int(min(max(value, info.min), info.max)) for value in x.tolist()
        ]
        assert actual.tolist() == expected, dtype


def test_nan_passes_on_in_every_lane_and_in_the_tail():
    def results(x):
        rows = [np.max(x, 1), np.min(x, 1), np.argmax(x, 1), np.argmin(x, 0), np.ptp(x, 0)]
        limits = [
            np.clip(x, 0, 1),
            np.clip(np.float32(0.5), x, 1),
            np.clip(np.float32(0.5), 0, x),
            np.maximum(x, 1),
            np.minimum(1, x),
        ]
        return [*rows, *limits, np.fmax(x, 2), np.fmin(2, x), x * 0]

    compiled = pr.jit(results, shapes={"x": "n, n"})
    for n in (1, 7, 37):
        x = np.where(np.eye(n), np.float32(np.nan), np.float32(1))
        for position, pair in enumerate(zip(compiled(x), results(x), strict=True)):
            assert_same(*pair, f"result {position} at n = {n}")


def test_signed_zeros_and_exact_cancellation_survive():
    reciprocal, difference = pr.jit(lambda x, a, b: (1 / (-x), a**2 - np.square(b)))(np.zeros(1), 0.1, 0.1)
    assert (reciprocal[0], difference) == (-np.inf, 0)


def test_long_sums_are_blocked():
    x = np.full((10**6, 2), 1 / 255, np.float32)
    total, columns = pr.jit(lambda x: (x[:, 0].sum(), x.mean(0)))(x)
    np.testing.assert_allclose([total / 10**6, *columns], 1 / 255, rtol=2e-6)


@pytest.mark.parametrize("dtype", HALVES)
def test_halves_widen_once_and_round_once(dtype):
    def results(x):
        rows = [
            pr.mean(x, 1),
            pr.var(x, 1),
            pr.std(x, 1),
            pr.logsumexp(x, 1),
            pr.vecdot(x, x),
            pr.nanmean(x, 1),
        ]
        return [*rows, pr.sinh(x), pr.log10(x), pr.hypot(x, x), pr.logaddexp(x, x), pr.erfc(x), x % x[:1]]

    x = np.random.default_rng(0).uniform(0.5, 3, (3, 5000)).astype(dtype)
    half_ulp = float(ml_dtypes.finfo(dtype).eps) / 2
    for actual, wide in zip(pr.jit(results)(x), pr.jit(results, backend="reference")(x.astype(np.float64))):
        assert actual.dtype == dtype
        np.testing.assert_allclose(actual.astype(np.float64), wide, rtol=half_ulp * 1.01, atol=2.0**-25)
    assert pr.jit(lambda x: x.mean())(np.ones(100_000, dtype)) == 1
