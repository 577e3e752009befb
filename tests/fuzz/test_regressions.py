"""The faults that random programs and review have found, each with its right value."""

import numpy as np
import pytest

import primir as pr
from tests.fuzz.machines import fenced


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_long_segment_sum_is_blocked(backend):
    x, segments = np.full(10**6, 1 / 255, np.float32), np.zeros(10**6, int)
    totals = pr.jit(lambda x, segments: pr.segment_sum(x, segments, 2), backend=backend)(x, segments)
    np.testing.assert_allclose(totals, [10**6 / 255, 0], rtol=1e-4)


def test_the_gradient_of_a_wide_concat_of_symbolic_sizes():
    def function(*pieces):
        return pr.sum(pr.concat(pieces) ** 2)

    pieces = [np.full((i % 3, 2), float(i)) for i in range(24)]
    program = pr.trace(function, *(pr.TensorType(f"n{i}, 2", "float64") for i in range(24)))
    np.testing.assert_equal(pr.gradients(program)(*pieces), [function(*pieces), *(2 * x for x in pieces)])


def test_every_width_of_a_pad_may_be_traced():
    step = pr.jit(lambda x, widths: -pr.pad(x, [list(pair) for pair in widths]), shapes={"x": "a, b, c, d"})
    rng = np.random.default_rng(0)
    for _ in range(20):
        x, widths = rng.normal(size=rng.integers(0, 4, 4)), rng.integers(0, 3, (4, 2))
        np.testing.assert_array_equal(step(x, widths), -np.pad(x, widths), strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:1, -1:] + np.arange(5),
        lambda x: np.sum(x[:1, -1:] * np.arange(5)) + 1,
        lambda x: np.sum(x[:1, -1:, None] * np.ones((5, 20)), (0, 1)),
        lambda x: x[:1, -1:] * (x[:1, -6:] @ np.ones((6, 20))),
        lambda x: pr.segment_sum(x[:0, :3], x[:0, -1].astype(int), 2),
    ],
)
def test_nothing_is_read_from_an_axis_that_is_empty(function):
    step = pr.jit(function, shapes={"x": "n, m"})
    # In the empty array, the last column would lie far outside any memory.
    for x in (np.ones((3, 7)), np.ones((0, 1 << 40))):
        np.testing.assert_array_equal(step(x), function(x), strict=True)


def test_a_kernel_with_no_results_reads_nothing():
    step = pr.jit(
        lambda x: x.at[2 : x.shape[0] // 2 : -2].set(-x[2 : x.shape[0] // 2 : -2]), shapes={"x": "n, 2"}
    )
    assert step(np.ones((3, 2), np.float32))[:, 0].tolist() == [1, 1, -1]
    assert step(fenced(np.ones((0, 2), np.float32), at_end=True)).shape == (0, 2)
