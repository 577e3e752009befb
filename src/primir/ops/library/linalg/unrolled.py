"""Factorisations of tiny matrices, entry by entry. All is element-wise over the batch, so it fuses.

`looped` has the same functions for any size.
"""

import operator
from collections.abc import Sequence
from functools import reduce

from primir.ops.core.elementwise import abs, log, sqrt, where
from primir.ops.core.views import concat
from primir.ops.library.arithmetic import sign
from primir.ops.tensor import Tensor, filled

MAX_SIZE = 4

# Each entry keeps its two axes, so that it broadcasts against a row of right-hand sides.
Entries = list[list[Tensor]]


def _rows(x: Tensor) -> list[Tensor]:
    return [x[..., i : i + 1, :] for i in range(x.shape[-2])]


def _entries(a: Tensor) -> Entries:
    return [[row[..., j : j + 1] for j in range(a.shape[-1])] for row in _rows(a)]


def _matrix(entries: Entries) -> Tensor:
    return concat([concat(row, -1) for row in entries], -2)


def _less_products(x: Tensor, left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
    return reduce(operator.sub, map(operator.mul, left, right), x)


def _eliminate(rows: Entries) -> Tensor:
    """Gaussian elimination with partial pivoting, in place. Gives the sign of the row exchanges."""
    parity = filled(rows[0][0].type, 1)
    for k in range(len(rows)):
        for i in range(k + 1, len(rows)):
            larger = abs(rows[i][k]) > abs(rows[k][k])
            for j, (top, other) in enumerate(zip(rows[k][k:], rows[i][k:]), k):
                rows[k][j], rows[i][j] = where(larger, other, top), where(larger, top, other)
            parity = where(larger, -parity, parity)
        pivot, *rest = rows[k][k:]
        for row in rows[k + 1 :]:
            factor = row[k] / where(pivot == 0, 1, pivot)
            row[k + 1 :] = [x - factor * top for x, top in zip(row[k + 1 :], rest)]
    return parity


def _forward(lower: Entries, b: Sequence[Tensor], unit_diagonal: bool) -> list[Tensor]:
    x: list[Tensor] = []
    for i, row in enumerate(lower):
        rest = _less_products(b[i], row, x)
        x.append(rest if unit_diagonal else rest / row[i])
    return x


def solve(a: Tensor, b: Tensor) -> Tensor:
    rows = [[*row, side] for row, side in zip(_entries(a), _rows(b))]
    _eliminate(rows)
    backwards = [row[-2::-1] for row in reversed(rows)]
    return concat(_forward(backwards, [row[-1] for row in reversed(rows)], False)[::-1], -2)


def solve_lower(a: Tensor, b: Tensor, unit_diagonal: bool) -> Tensor:
    return concat(_forward(_entries(a), _rows(b), unit_diagonal), -2)


def _pivots(a: Tensor) -> list[Tensor]:
    """Factors of the determinant."""
    rows = _entries(a)
    parity = _eliminate(rows)
    return [x[..., 0, 0] for x in (parity, *(row[k] for k, row in enumerate(rows)))]


def determinant(a: Tensor) -> Tensor:
    return reduce(operator.mul, _pivots(a))


def log_determinant(a: Tensor) -> tuple[Tensor, Tensor]:
    parity, *pivots = _pivots(a)
    return reduce(operator.mul, map(sign, pivots), parity), reduce(operator.add, map(log, map(abs, pivots)))


def cofactors(a: Tensor) -> Tensor:
    """By Laplace expansion: a polynomial, whose derivatives of any order are right at any rank."""

    def cofactor(entries: Entries, i: int, j: int) -> Tensor:
        minor = [row[:j] + row[j + 1 :] for row in entries[:i] + entries[i + 1 :]]
        if not minor:
            return filled(entries[0][0].type, 1)
        value = reduce(operator.add, (x * cofactor(minor, 0, k) for k, x in enumerate(minor[0])))
        return -value if (i + j) % 2 else value

    entries = _entries(a)
    return _matrix([[cofactor(entries, i, j) for j in range(len(entries))] for i in range(len(entries))])


def cholesky(a: Tensor) -> Tensor:
    lower: Entries = []
    for i, given in enumerate(_entries(a)):
        row = _forward(lower, given, False)
        lower.append([*row, sqrt(_less_products(given[i], row, row))])
    zero = filled(lower[0][0].type, 0)
    return _matrix([row + [zero] * (len(lower) - len(row)) for row in lower])
