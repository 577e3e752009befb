"""The algebra of addresses against Python's integers. A loop counter stays below its extent."""

import operator
import random

import pytest

from primir.shape import evaluate, is_nonnegative, max_size, min_size, symbol

N, M = symbol("n"), symbol("m")
EXTENTS = [N, M, 2, 3, 4, 12, N * M, 4 * N, N + 2, (N + 1) // 2, max_size(M - 2, 0), min_size(N, 5)]
OPERATORS = {operator.add: operator.add, operator.sub: operator.sub, max_size: max, min_size: min}


class Draw:
    """Random addresses, each with its values at a few points at which no extent is 0."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.extents = rng.sample(EXTENTS, 3)
        self.counters = [symbol(name, extent) for name, extent in zip("ijk", self.extents)]
        points = ({"n": rng.choice([1, 2, 3, 4, 7]), "m": rng.choice([1, 2, 3, 5, 8])} for _ in range(24))
        self.points = [point for point in points if all(evaluate(n, point) for n in self.extents)]
        for point in self.points:
            for counter, extent in zip("ijk", self.extents):
                last = evaluate(extent, point) - 1
                point[counter] = rng.choice([0, last, rng.randint(0, last)])

    def leaf(self, sizes):
        size = self.rng.choice(sizes)
        return size, [evaluate(size, point) for point in self.points]

    def address(self, depth):
        if not depth:
            return self.leaf([*self.counters * 3, *self.extents, 1, -1, 2])
        a, xs = self.address(depth - 1)
        if self.rng.random() < 0.6:
            b, ys = self.leaf([*self.extents * 2, 2, 3, 4])
            symbolic = plain = self.rng.choice([operator.mul, operator.floordiv, operator.mod])
        else:
            b, ys = self.address(self.rng.randrange(depth))
            symbolic, plain = self.rng.choice([(operator.add,) * 2, *OPERATORS.items()])
        return symbolic(a, b), list(map(plain, xs, ys))


@pytest.mark.parametrize("start", [0, 400])
def test_simplified_addresses_keep_their_values(start, count=400):
    for seed in range(start, start + count):
        draw = Draw(seed)
        address, values = draw.address(4)
        assert [evaluate(address, point) for point in draw.points] == values, (seed, address)
        for room in (address, draw.extents[0] - 1 - address):
            proved = is_nonnegative(room)
            assert not proved or all(evaluate(room, point) >= 0 for point in draw.points), (seed, room)


def test_a_transposed_index_splits_into_its_counters():
    row, column = symbol("row", 32), symbol("column", 512)
    assert (32 * column + (1 - 32 * 512) * row) // 32 == column - 512 * row
