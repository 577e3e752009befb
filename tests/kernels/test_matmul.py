"""Every path through the matmul kernel: dots, panels in place, packed panels, and several blocks."""

import numpy as np
import pytest

import primir as pr


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("transposed", ["", "a", "b", "ab"])
def test_any_rows_against_a_large_matrix(transposed, dtype):
    def function(a, b):
        product = (a.T if "a" in transposed else a) @ (b.T if "b" in transposed else b)
        return product, abs((2 * a.T if "a" in transposed else 2 * a) @ (b.T if "b" in transposed else b))

    rng = np.random.default_rng(0)
    compiled = pr.jit(function, shapes={"a": "_, n" if "a" in transposed else "n, _"})
    b = rng.integers(-4, 5, (203, 401) if "b" in transposed else (401, 203)).astype(dtype)
    for rows in (0, 1, 3, 4, 7, 130, 1100):
        a = rng.integers(-4, 5, (401, rows) if "a" in transposed else (rows, 401)).astype(dtype)
        for got, expected in zip(compiled(a, b), function(a, b)):
            np.testing.assert_array_equal(got, expected)
    assert compiled.compilations == 1
