"""Sizes of zero, sizes past 32 bits, and programs that are long or wide."""

import cProfile
import pstats

import numpy as np
import pytest

import primir as pr

BACKENDS = pytest.mark.parametrize("backend", ["cpu", "reference"])


@BACKENDS
@pytest.mark.parametrize("shapes", [None, {"a": "n, k", "b": "k, m"}], ids=["static", "symbolic"])
def test_a_reduction_over_nothing_stores_its_identity(backend, shapes):
    def function(a, b):
        return a @ b, np.sum(a, 1), np.prod(b, 0), np.all(a, 1), np.any(a, 1)

    step = pr.jit(function, shapes=shapes, backend=backend)
    for depth in (9, 0):
        a, b = np.full((4, depth), 2.0), np.full((depth, 4), 2.0)
        np.testing.assert_equal(step(a, b), function(a, b))


@BACKENDS
@pytest.mark.parametrize("function", [np.argmax, np.argmin, np.max, np.min])
def test_a_reduction_without_an_identity_raises_over_nothing(backend, function):
    step = pr.jit(lambda x: function(x), shapes={"x": "n"}, backend=backend)
    assert step(np.zeros(3)) == 0
    with pytest.raises(ValueError, match="empty"):
        step(np.zeros(0))


def test_sizes_and_counters_pass_32_bits():
    count = 2**31 + 5

    def function(x, carrier):
        size = carrier.shape[1]
        ends = pr.arange(size)[::-1][:: 2**31]
        return pr.sum(pr.broadcast_to(x, (size,))), ends, pr.reshape(pr.arange(2 * size), (2, size))[1, -1]

    results = pr.jit(function, shapes={"carrier": "0, n"})(np.int64(3), np.zeros((0, count)))
    np.testing.assert_equal(results, (3 * count, [count - 1, 4], 2 * count - 1))


def test_a_result_that_cannot_fit_is_an_error():
    step = pr.jit(lambda x: pr.sort(pr.arange(x.shape[1]) % 7)[0], shapes={"x": "0, n"})
    with pytest.raises(MemoryError):
        step(np.zeros((0, 2**45)))
    assert step(np.zeros((0, 5))) == 0


@BACKENDS
@pytest.mark.parametrize(
    ("given", "message"),
    [(np.ones((2, 5), np.float32), r"float32\[2, 5\]"), (np.ones((2, 4), np.int8), r"int8\[2, 4\]")],
)
def test_a_wrong_input_is_named_with_what_was_expected(backend, given, message):
    program = pr.Program(pr.trace(lambda pixels: -pixels, pr.TensorType("n, 4")).graph, backend)
    program(np.ones((2, 4), np.float32))
    with pytest.raises(pr.Error, match=rf"'pixels' should be float32\[n, 4\], but is {message}"):
        program(given)


def python_calls(function, *arguments):
    """A measure of compile time that does not depend on the machine's load."""
    with cProfile.Profile() as profile:
        function(*arguments)
    return pstats.Stats(profile).total_calls


def run_chain(length):
    def chain(x):
        for step in range(length // 2):
            x = abs(x - step)
        return x

    x = np.arange(9.0)
    assert np.array_equal(pr.jit(chain, shapes={"x": "n"})(x), chain(x))


def run_concat(count):
    pieces = [np.full((2, i % 3), float(i)) for i in range(count)]
    types = [pr.TensorType(f"2, n{count}_{i}", "float64") for i in range(count)]
    np.testing.assert_equal(pr.trace(lambda xs: pr.concat(xs, 1), types)(*pieces), np.concatenate(pieces, 1))


@pytest.mark.parametrize(("run", "size"), [(run_chain, 3000), (run_concat, 200)])
def test_compiling_is_near_linear(run, size):
    run(4)
    assert python_calls(run, size) < 15 * python_calls(run, size // 10)
