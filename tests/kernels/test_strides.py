"""Reads and writes that do not run along a buffer: transposed, interleaved, and rolled."""

import numpy as np
import pytest

import primir as pr

DTYPES = ["float32", "float64", "int32", "int8", "float16"]


def numbers(shape, dtype):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_transposes_of_any_size(dtype):
    def function(x, y):
        return x.transpose(0, 2, 1) * y + x[::-1].transpose(0, 2, 1)

    compiled = pr.jit(function, shapes={"x": "b, n, m", "y": "b, m, n"})
    for b, n, m in [(2, 67, 131), (1, 1, 17), (3, 64, 1), (2, 0, 5)]:
        x, y = numbers((b, n, m), dtype), numbers((b, m, n), dtype)
        np.testing.assert_array_equal(compiled(x, y), function(x, y))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [2, 3, 7])
def test_short_rows_are_read_and_written_across_lanes(dtype, width):
    def function(x):
        return x - x.max(1, keepdims=True), np.stack([x[:, 1], x[:, 0] * 2], 1)

    compiled = pr.jit(function, shapes={"x": "n, _"})
    for n in (37, 1, 16, 1000):
        x = numbers((n, width), dtype)
        for got, expected in zip(compiled(x), function(x)):
            np.testing.assert_array_equal(got, expected)


def test_rolls_of_symbolic_axes():
    def function(x):
        return np.roll(x, 1, 2) + np.roll(x, (-2, 5), (0, 1))

    compiled = pr.jit(function, shapes={"x": "a, b, c"})
    for shape in [(3, 7, 40), (1, 2, 1), (2, 0, 3), (5, 5, 5)]:
        x = numbers(shape, "float32")
        np.testing.assert_array_equal(compiled(x), function(x))


def test_a_periodic_stencil_is_one_kernel():
    def laplace(u):
        return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u

    program = pr.trace(laplace, pr.TensorType("h, w", "float32"))
    assert [op.name for op in pr.lower(program).ops].count("kernel") == 1
    for shape in [(5, 37), (1, 1), (16, 16), (2, 0)]:
        u = numbers(shape, "float32")
        np.testing.assert_array_equal(program(u), laplace(u))


def test_shifted_slices_have_one_size():
    program = pr.trace(lambda u: (u[2:], u[1:-1], u[:-2], u[-2:0:-1]), pr.TensorType("n", "float32"))
    assert len({port.shape for port in program.outputs}) == 1
