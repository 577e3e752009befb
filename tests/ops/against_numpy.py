"""Runs expressions twice, on NumPy and compiled, and compares. `xp` in one means `np`, and then `pr`."""

import warnings

import numpy as np

import primir as pr

SHAPES = {"x": "n, 4", "v": "n", "t": "2, n, 3", "i": "n, 4", "u": "n", "b": "n, 4"}
W = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


def arrays(n):
    rng = np.random.default_rng(n)
    return {
        "x": rng.normal(size=(n, 4)).astype(np.float32),
        "v": rng.normal(size=n),
        "t": rng.normal(size=(2, n, 3)),
        "i": rng.integers(-5, 6, (n, 4), np.int32),
        "u": rng.integers(0, 256, n, np.uint8),
        "b": rng.random((n, 4)) < 0.5,
    }


def evaluate(expression, xp, operands):
    return eval(expression, {"np": np, "xp": xp, "W": W, "n": operands["v"].shape[0], **operands})


def assert_same(actual, expected, message=""):
    """Equal in shape, dtype and value, with NaN where there is NaN and the same sign on zeros."""
    np.testing.assert_array_equal(actual, expected, message, strict=True)
    zeros = np.asarray(expected) == 0
    np.testing.assert_array_equal(np.signbit(actual)[zeros], np.signbit(expected)[zeros], message)


def assert_matches(actual, expected, message):
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_matches(*pair, message)
        return
    expected = np.asarray(expected)
    tolerance = 16 * np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=message, strict=True)


def check(text, sizes=(5, 1, 0, 2)):
    """Each line of `text` holds expressions, separated by `;`. One compilation serves every size."""
    expressions = [part.strip() for line in text.strip().splitlines() for part in line.split(";")]

    def everything(x, v, t, i, u, b):
        operands = {"x": x, "v": v, "t": t, "i": i, "u": u, "b": b}
        return [evaluate(expression, pr, operands) for expression in expressions]

    compiled = pr.jit(everything, shapes=SHAPES)
    for n in sizes:
        operands = arrays(n)
        for expression, actual in zip(expressions, compiled(**operands), strict=True):
            with warnings.catch_warnings(action="ignore"):
                assert_matches(actual, evaluate(expression, np, operands), f"{expression} at n = {n}")
    assert compiled.compilations == 1, compiled.recompile_reasons


def traced(expression, n=3):
    """The result of one expression at static sizes, on the reference back end."""
    return pr.jit(lambda operands: evaluate(expression, pr, operands), backend="reference")(arrays(n))
