"""Random size expressions against Python's own integers."""

import itertools
import operator
import random

import pytest

from primir.shape import (
    Relation,
    broadcast_size,
    evaluate,
    exact_quotient,
    is_nonnegative,
    max_size,
    min_size,
    normalize_slice,
    parse_size,
    substitute,
    symbol,
)

N, M = symbol("n"), symbol("m")
POINTS = [{"n": n, "m": m} for n, m in itertools.product((0, 1, 2, 3, 7, 12, 101), repeat=2)]
OPERATORS = [
    *((op, op) for op in (operator.add, operator.add, operator.sub, operator.mul)),
    *((op, op) for op in (operator.floordiv, operator.mod)),
    (max_size, max),
    (min_size, min),
]


def draw(rng, depth):
    """A size, and its value at each point. That is None where it divides by zero."""
    if depth == 0 or rng.random() < 0.15:
        leaf = rng.choice([N, M, N, rng.randint(-3, 8)])
        return leaf, [point.get(str(leaf), leaf) for point in POINTS]
    symbolic, plain = rng.choice(OPERATORS)
    (a, xs), (b, ys) = draw(rng, depth - 1), draw(rng, rng.randrange(depth))
    divides = plain in (operator.floordiv, operator.mod)
    if divides and b == 0:
        return a, xs
    values = [None if None in (x, y) or (divides and y == 0) else plain(x, y) for x, y in zip(xs, ys)]
    return symbolic(a, b), values


@pytest.mark.parametrize("seed", range(4))
def test_simplified_sizes_keep_their_values(seed):
    rng = random.Random(seed)
    for _ in range(250):
        size, values = draw(rng, 4)
        parsed, halfway = parse_size(str(size)), substitute(size, {"n": M + 0, "m": N + 0})
        for point, value in zip(POINTS, values):
            if value is not None:
                assert evaluate(size, point) == evaluate(parsed, point) == value, (size, point)
                assert evaluate(halfway, {"n": point["m"], "m": point["n"]}) == value, (size, point)


@pytest.mark.parametrize("seed", range(4))
def test_what_is_proved_is_true(seed):
    rng, proved = random.Random(seed), 0
    checks = {"==": operator.eq, "!=": operator.ne, "<=": operator.le}
    checks["broadcasts to"] = lambda a, b: a in (1, b)
    for _ in range(500):
        (a, xs), (b, ys) = draw(rng, 3), draw(rng, 2)
        pairs = [pair for pair in zip(xs, ys) if None not in pair]
        assert not is_nonnegative(a) or all(x >= 0 for x, _ in pairs), a
        if (quotient := exact_quotient(a, b)) is not None:
            assert quotient * b == a
        for kind, holds in checks.items():
            if (verdict := Relation(a, kind, b).decide()) is not None:
                proved += 1
                assert all(holds(*pair) == verdict for pair in pairs), (a, kind, b)
    assert proved > 200


@pytest.mark.parametrize("step", [1, 2, 3, -1, -2, 2**63 - 1, -(2**63)])
def test_slices_are_pythons(step):
    bounds = [None, 0, 1, 5, -1, -2, -6, 2**63 - 1, -(2**63), M, -M, M - 3, N - 1, N // 2]
    for start, stop in itertools.product(bounds, repeat=2):
        first, count = normalize_slice(start, stop, step, N)
        for point in POINTS[::2]:
            numbers = (None if bound is None else evaluate(bound, point) for bound in (start, stop))
            expected = range(point["n"])[slice(*numbers, step)]
            assert evaluate(count, point) == len(expected), (start, stop, point)
            assert not expected or evaluate(first, point) == expected[0], (start, stop, point)


def test_equal_sizes_are_one_object():
    assert (N + 1) * (N - 1) is N * N - 1
    assert 12 * N * M // (4 * M) is 3 * N
    assert N - min_size(N, 1) is max_size(N - 1, 0)
    assert broadcast_size(N, broadcast_size(M, N), 1) is broadcast_size(M, N)


@pytest.mark.parametrize(("n", "m", "expected"), [(0, 1, 0), (1, 0, 0), (1, 1, 1), (1, 5, 5), (5, 5, 5)])
def test_broadcast_is_not_max(n, m, expected):
    assert evaluate(broadcast_size(N, M), {"n": n, "m": m}) == expected
