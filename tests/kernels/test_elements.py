"""Element-wise routines and sorting, on the values where their quick paths end."""

import numpy as np
import pytest

import primir as pr

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.1, 3.0, 1e-40, 1e30, -1e30, 2.0**23, 2.0**24 + 2, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fmod_is_exact(dtype):
    rng = np.random.default_rng(0)
    y = (rng.standard_normal(4096) * 10.0 ** rng.integers(-3, 3, 4096)).astype(dtype)
    near_multiples = y * rng.integers(-(10**6), 10**6, 4096).astype(dtype)
    special = np.meshgrid(*[np.array(SPECIAL, dtype)] * 2)
    for a, b in [(near_multiples, y), (np.nextafter(near_multiples, 0), y), (y[::-1], y), special]:
        with np.errstate(invalid="ignore"):
            expected = np.fmod(a, b)
        got = pr.jit(np.fmod)(a, b)
        np.testing.assert_array_equal(got, expected)
        assert (np.signbit(got) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("target", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_casts_saturate(dtype, target):
    info = np.iinfo(target)
    x = np.array([*SPECIAL, -0.9, 127.9, -128.9, 255.5, info.max, info.min, 2.0**31, 2.0**63], dtype)
    clamped = [0 if v != v else min(max(v, info.min), info.max) for v in x.tolist()]
    assert pr.jit(lambda x: x.astype(target))(x).tolist() == list(map(int, clamped))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int64", "uint64"])
def test_long_rows_sort_stably(dtype):
    raw = np.random.default_rng(0).integers(0, 256, (3, 300, np.dtype(dtype).itemsize), np.uint8)
    x = raw.view(dtype)[..., 0].copy()
    x[1], x[2, ::2] = x[1, 0], x[2, 1::2]
    np.testing.assert_array_equal(pr.jit(pr.argsort)(x), np.argsort(x, stable=True))


def test_a_reversed_row_of_any_length():
    compiled = pr.jit(lambda x: x[:, ::-1] - x, shapes={"x": "2, n"})
    for n in (1, 15, 16, 37):
        x = np.arange(2 * n, dtype=np.float32).reshape(2, n) ** 2
        np.testing.assert_array_equal(compiled(x), x[:, ::-1] - x)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_float64_columns_are_summed_in_blocks(backend):
    totals = pr.jit(lambda x: x.sum(0), backend=backend)(np.full((10**6, 2), 1 / 255))
    np.testing.assert_allclose(totals, 10**6 / 255, rtol=2e-14)
