"""Element-wise functions over the whole range of floats: accuracy, special values and derivatives."""

import itertools

import mpmath
import numpy as np
import pytest
import torch
from ops.accuracy import FLOATS, numpy_function, rounded_result, special_values, spread, worst_ulps
from ops.against_numpy import assert_same

import primir as pr

UNARY = [
    *("log2", "log10", "exp2", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "asinh", "acosh", "atanh", "erfc", "cbrt"),
]
EXACT_UNARY = ["sign", "signbit", "isnan", "isinf", "isfinite", "square", "reciprocal", "logical_not"]
EXACT_BINARY = [
    *("floor_divide", "remainder", "fmod", "copysign", "nextafter", "heaviside"),
    *("greater", "greater_equal", "logical_and", "logical_or", "logical_xor", "isclose"),
]


def exact_function(name):
    special = {"log2": lambda x: mpmath.log(x, 2), "exp2": lambda x: 2**x}
    special["cbrt"] = lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x))
    return special.get(name) or getattr(mpmath, name)


@pytest.mark.parametrize("dtype", FLOATS)
def test_within_four_ulp(dtype):
    x = np.concatenate([spread(dtype, 200), special_values(dtype)])
    results = pr.jit(lambda x: {name: getattr(pr, name)(x) for name in UNARY})(x)
    for name, actual in results.items():
        rounded = rounded_result(name, x)
        assert worst_ulps(actual, exact_function(name), rounded, x) <= 4, name
        zeros = (x == 0) & (rounded == 0)
        assert_same(actual[zeros], rounded[zeros], name)


@pytest.mark.parametrize("dtype", FLOATS)
def test_hypot_and_logaddexp(dtype):
    edges = np.array(list(itertools.product(special_values(dtype), repeat=2))).T
    x = spread(dtype, 100)
    a, b = np.concatenate([edges, [x, x[::-1]], [x, x * dtype(0.7)]], axis=1)
    length, total = pr.jit(lambda a, b: (pr.hypot(a, b), pr.logaddexp(a, b)))(a, b)
    assert worst_ulps(length, mpmath.hypot, rounded_result("hypot", a, b), a, b) <= 4
    # Where the result is near 0, it is a difference of numbers near log(2).
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(total, rounded_result("logaddexp", a, b), rtol=4 * eps, atol=2 * eps)


@pytest.mark.parametrize("dtype", FLOATS)
def test_logarithms_of_powers_are_whole(dtype):
    info = np.finfo(dtype)
    twos, tens = np.arange(info.minexp - info.nmant, info.maxexp), np.arange(-37, 38)
    powers = np.ldexp(dtype(1), twos), np.array([float(f"1e{k}") for k in tens], dtype)
    actual = pr.jit(lambda a, b: (pr.log2(a), pr.log10(b)))(*powers)
    assert_same(actual[0], twos.astype(dtype))
    assert_same(actual[1], tens.astype(dtype))


@pytest.mark.parametrize("dtype", [np.float16, *FLOATS])
def test_exact_functions_match_numpy_to_the_bit(dtype):
    values = np.concatenate([special_values(dtype), np.array([7, -7, 0.3, 1000.5], dtype)])
    a, b = np.array(list(itertools.product(values, repeat=2))).T

    def results(xp, a, b):
        unary = {name: getattr(xp, name)(a) for name in EXACT_UNARY}
        return unary | {name: getattr(xp, name)(a, b) for name in EXACT_BINARY}

    with np.errstate(all="ignore"):
        expected = results(np, a, b)
    # Between the two zeros, the standard gives the second. NumPy's float16 alone gives the first.
    expected["nextafter"] = np.where(a == b, b, expected["nextafter"])
    for name, actual in pr.jit(lambda a, b: results(pr, a, b))(a, b).items():
        assert_same(actual, expected[name], name)


def three_derivatives(function, decomposed=False):
    def derivatives(x):
        f, results = function, []
        if decomposed:
            f = pr.decompose(pr.trace(function, x=pr.TensorType(x.shape, x.dtype)))
        for _ in range(3):
            f = pr.grad(lambda x, f=f: pr.sum(f(x)))
            results.append(f(x))
        return pr.stack(results)

    return derivatives


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("name", [*UNARY, "sinc", "hypot", "logaddexp"])
def test_three_derivatives_at_zeros_and_switches(name, decomposed):
    binary = {"hypot": mpmath.hypot, "logaddexp": lambda a, b: mpmath.log(mpmath.exp(a) + mpmath.exp(b))}
    more = [0.5] * (name in binary)
    exact = binary.get(name) or exact_function("sincpi" if name == "sinc" else name)
    points = [0.0, -0.0, 1e-9, 0.3, 0.5, -0.5, 1.0, 2.0, -3.0, 64.0, -70.0]
    with np.errstate(all="ignore"), mpmath.workdps(30):
        x = np.array(
            [p for p in points if np.isfinite(numpy_function(name)(p + np.r_[-1e-3, 1e-3], *more)).all()]
        )
        x = x[abs(x) > 1e-3] if name == "cbrt" else x
        expected = [[float(mpmath.diff(lambda p: exact(p, *more), p, k)) for p in x] for k in (1, 2, 3)]
    function = three_derivatives(lambda x: getattr(pr, name)(x, *more), decomposed)
    np.testing.assert_allclose(pr.jit(function, backend="reference")(x), expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("dtype", FLOATS)
def test_saturated_derivatives_are_not_nan(dtype):
    functions = [pr.atan, pr.asinh, pr.erfc, lambda x: pr.acosh(abs(x)), lambda x: pr.logaddexp(x, 1)]
    functions += [lambda x: pr.hypot(x, 1), lambda x: pr.clip(x, -1, 1)]
    x = np.array([1e30, np.finfo(dtype).max, np.inf, -1e30, -np.inf], dtype)
    expected = np.zeros((len(functions), 3, 5))
    expected[4, 0], expected[5, 0] = x > 0, np.sign(x)
    actual = pr.jit(lambda x: pr.stack([three_derivatives(f)(x) for f in functions]))(x)
    np.testing.assert_allclose(actual, expected, atol=1e-29, rtol=1e-6)


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda xp, a, b: xp.clip(a, -1, 2) * b,
        lambda xp, a, b: xp.clip(a, b, None),
        lambda xp, a, b: xp.clip(a, None, b),
        lambda xp, a, b: xp.copysign(a, b),
        lambda xp, a, b: xp.logaddexp(a, b),
        lambda xp, a, b: xp.remainder(a, b + 4) + xp.remainder(a, b - 4),
        lambda xp, a, b: xp.sign(a) * b + xp.square(a),
    ],
)
def test_ties_follow_pytorch(function, decomposed):
    pairs = np.array(list(itertools.product([-2.0, -1, 0, 1, 2], repeat=2))).T
    a, b = (torch.tensor(side, requires_grad=True) for side in pairs)
    expected = torch.autograd.grad(function(torch, a, b).sum(), (a, b))
    program = pr.trace(lambda a, b: function(pr, a, b), a=pairs[0], b=pairs[1])
    program = pr.decompose(program) if decomposed else program
    actual = pr.grad(lambda a, b: pr.sum(program(a, b)), argnums=(0, 1))(*pairs)
    np.testing.assert_allclose(actual, np.stack(expected), rtol=1e-14)


def test_hypot_has_no_slope_at_the_origin():
    assert pr.grad(pr.hypot, argnums=(0, 1))(0.0, 0.0) == (0, 0)
