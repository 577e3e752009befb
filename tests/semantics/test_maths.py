"""The vectorised maths routines against mpmath, on each vector unit that this machine can run."""

from functools import cache

import mpmath
import numpy as np
import pytest

import primir as pr
from tests.fuzz.machines import compiled_for
from tests.ops.accuracy import FLOATS, rounded_result, special_values, spread, worst_ulps

UNARY = ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "sqrt"]
BINARY = {"pow": mpmath.power, "atan2": mpmath.atan2}
MACHINES = ["host", "avx2", "baseline"]


@cache
def operands(dtype):
    multiples_of_pi = (np.pi / 2 * np.round(10 ** np.linspace(0, 9, 150))).astype(dtype)
    special = special_values(dtype)
    x = np.concatenate([spread(dtype, 150), multiples_of_pi, [1e-8, 1e10]], dtype=dtype)
    y = np.random.default_rng(1).permutation(
        np.resize(np.concatenate([x[150:450], np.arange(-9, 9)]), x.size)
    )
    return np.concatenate([x, special.repeat(special.size)]), np.concatenate(
        [y, np.tile(special, special.size)], dtype=dtype
    )


@cache
def results(machine, dtype):
    def function(x, y):
        return [getattr(pr, name)(x) for name in UNARY] + [getattr(pr, name)(x, y) for name in BINARY]

    program = compiled_for(pr.trace(function, *[pr.TensorType("n", dtype)] * 2), machine)
    x, y = operands(dtype)
    # Shifted by three, each element lands in another lane, or in the tail.
    return [dict(zip([*UNARY, *BINARY], program(x[start:], y[start:]))) for start in (0, 3)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_within_four_ulp(name, dtype):
    xs, actual = operands(dtype)[: 1 + (name in BINARY)], results("host", dtype)[0][name]
    rounded = rounded_result(name, *xs)
    # mpmath has no negative zero, which picks the side of atan2's cut.
    signed = np.all([x != 0 for x in xs], 0)
    np.testing.assert_allclose(actual[~signed], rounded[~signed], rtol=4 * np.finfo(dtype).eps)
    exact = BINARY.get(name) or getattr(mpmath, name)
    assert worst_ulps(actual[signed], exact, rounded[signed], *(x[signed] for x in xs)) <= 4
    assert np.array_equal(np.signbit(actual[rounded == 0]), np.signbit(rounded[rounded == 0]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("machine", MACHINES)
def test_a_value_has_the_same_bits_in_every_lane_and_on_every_vector_unit(machine, dtype):
    whole, shifted = results(machine, dtype)
    for name, expected in results("host", dtype)[0].items():
        np.testing.assert_array_equal(whole[name], expected, name)
        np.testing.assert_array_equal(shifted[name], expected[3:], name)


@pytest.mark.parametrize("machine", MACHINES)
def test_every_float16_converts_both_ways(machine):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    wide = halves.astype(np.float32)
    with np.errstate(all="ignore"):
        ties = (wide[1:] + wide[:-1]) / 2
        floats = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), wide * 1.0004])
        expected = wide, floats.astype(np.float16)
    program = pr.trace(lambda h, f: (h.astype("float32"), f.astype("float16")), halves, floats)
    for actual, wanted in zip(compiled_for(program, machine)(halves, floats), expected):
        np.testing.assert_array_equal(actual, wanted, strict=True)
        assert np.array_equal(np.signbit(actual[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("machine", MACHINES)
def test_erf_on_each_of_its_pieces(machine):
    """Beside float64, a vector has half as many lanes."""
    x = np.linspace(-4.5, 4.5, 3001, dtype=np.float32)
    exact = np.array([float(mpmath.erf(float(point))) for point in x])
    alone, beside_doubles = (
        compiled_for(pr.trace(function, x), machine)(x)
        for function in (pr.erf, lambda x: pr.erf(x).astype("float64"))
    )
    np.testing.assert_array_max_ulp(alone, exact.astype(np.float32), 2)
    np.testing.assert_array_equal(beside_doubles, alone)
    assert alone[-1] == 1
