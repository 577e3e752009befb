"""Sorting and searching at the lengths where blocks begin, end and merge."""

import itertools
from collections import Counter

import numpy as np
import pytest

import primir as pr


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint32", "uint64", "bool"])
def test_sorting_is_stable_to_the_bit(dtype):
    rng = np.random.default_rng(0)
    both = pr.jit(lambda x: (pr.sort(x), pr.argsort(x)), shapes={"x": "rows, length"})
    for length in (5, 0, 1, 63, 64, 65, 193, 4099):
        x = rng.integers(-30, 30, (3, length)).astype(dtype)
        if x.dtype.kind == "f":
            for special in (-0.0, np.nan, -np.nan, np.inf, -np.inf):
                x[:2][rng.random((2, length)) < 0.05] = special
        values, order = both(x)
        np.testing.assert_array_equal(order, np.argsort(x, stable=True))
        assert values.tobytes() == np.take_along_axis(x, order, -1).tobytes()


def test_every_permutation_is_as_likely():
    rows = np.broadcast_to(np.arange(3), (6000, 3))
    counts = Counter(map(tuple, pr.random.permutation(pr.random.key(0), rows, 1, independent=True).tolist()))
    assert set(counts) == set(itertools.permutations(range(3)))
    assert all(880 < count < 1120 for count in counts.values())


def test_argmax_of_long_rows_finds_the_first():
    x = np.zeros((5, (1 << 18) + 77), np.float32)
    x[1, [2048, 5000, -1]] = x[2, -1] = x[3, [-100, -2]] = x[4, 3] = 1
    x[4, [9000, -1]] = np.nan
    np.testing.assert_array_equal(pr.jit(lambda x: pr.argmax(x, 1))(x), x.argmax(1))
    np.testing.assert_array_equal(pr.jit(lambda x: pr.argmin(-x, 0, keepdims=True))(x.T), x.argmax(1)[None])


def test_a_rotation_works_in_squares_with_ragged_edges():
    x = np.arange(131 * 70, dtype=np.float32).reshape(131, 70)
    np.testing.assert_array_equal(pr.jit(pr.rot90)(x), np.rot90(x))
