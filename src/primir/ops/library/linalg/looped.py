"""Factorisations of matrices of any size, as scans whose steps work on whole masked matrices."""

from collections.abc import Callable

from primir.ops.core.control import conform, scan_tensors
from primir.ops.core.elementwise import abs, log, sqrt, stop_gradient, where
from primir.ops.core.gather import gather
from primir.ops.core.reduction import max, prod, sum
from primir.ops.core.sources import iota
from primir.ops.core.views import broadcast_to, concat, flip, slice_axis
from primir.ops.library.arithmetic import sign
from primir.ops.library.creation import eye
from primir.ops.library.diagonals import diagonal
from primir.ops.library.searching import argmax
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor, filled
from primir.shape import Size


def row_numbers(count: Size) -> Tensor:
    return iota(count)[:, None]


def identity(like: Tensor, columns: Size) -> Tensor:
    """The identity with the batch, rows and dtype of `like`."""
    return broadcast_to(eye(like.sizes[-2], columns, dtype=like.dtype), (*like.sizes[:-1], columns))


def _row(x: Tensor, k: Tensor) -> Tensor:
    return x[..., k, :][..., None, :]


def _column(x: Tensor, k: Tensor) -> Tensor:
    return x[..., k][..., None]


def _for_each(count: Size, step: Callable[..., list[Tensor]], *state: Tensor) -> list[Tensor]:
    """`state = step(k, *state)` for each `k` below `count`."""

    def body(*given: Tensor) -> list[Tensor]:
        return [conform(new, old.type) for new, old in zip(step(given[-1], *given[:-1]), state, strict=True)]

    return scan_tensors(body, state, [iota(count)], count) if count != 0 else list(state)


def _eliminate(a: Tensor, b: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Elimination with partial pivoting: the upper triangle, what `b` became, and the exchanges' sign."""
    n = a.sizes[-1]
    rows = row_numbers(n)

    def step(k: Tensor, m: Tensor, parity: Tensor) -> list[Tensor]:
        best = argmax(where(rows >= k, abs(_column(m, k)), -1), axis=-2, keepdims=True)
        top = gather(m, [best[..., 0]], m.ndim - 2)
        m = where(rows == k, top, where(rows == best, _row(m, k), m))
        pivot = _column(top, k)
        reduced = m - _column(m, k) / where(pivot == 0, 1, pivot) * top
        return [where(rows > k, reduced, m), where(best == k, parity, -parity)]

    one = filled(a.type.with_shape((*a.sizes[:-2], 1, 1)), 1)
    m, parity = _for_each(n, step, a if b is None else concat([a, b], -1), one)
    return slice_axis(m, -1, 0, 1, n), slice_axis(m, -1, n, 1, m.sizes[-1] - n), parity


def solve(a: Tensor, b: Tensor) -> Tensor:
    upper, b, _ = _eliminate(a, b)
    return flip(solve_lower(flip(upper, (-2, -1)), flip(b, -2), False), -2)


def solve_lower(a: Tensor, b: Tensor, unit_diagonal: bool) -> Tensor:
    rows = row_numbers(a.sizes[-1])

    def step(k: Tensor, x: Tensor) -> list[Tensor]:
        column = _column(a, k)
        solved = _row(x, k) if unit_diagonal else _row(x, k) / _row(column, k)
        return [where(rows > k, x - column * solved, where(rows == k, solved, x))]

    return _for_each(a.sizes[-1], step, b)[0]


def determinant(a: Tensor) -> Tensor:
    upper, _, parity = _eliminate(a)
    return parity[..., 0, 0] * prod(diagonal(upper, 0, -2, -1), -1)


def log_determinant(a: Tensor) -> tuple[Tensor, Tensor]:
    upper, _, parity = _eliminate(a)
    pivots = diagonal(upper, 0, -2, -1)
    return parity[..., 0, 0] * prod(sign(pivots), -1), sum(log(abs(pivots)), -1)


def cofactors(a: Tensor) -> Tensor:
    """With `T @ a = U`, the adjugate is `det(T) * adj(U) @ T`. That of `U` grows without any division."""
    n = a.sizes[-1]
    upper, transform, parity = _eliminate(a, identity(a, n))
    rows, columns = row_numbers(n), iota(n)

    def step(k: Tensor, adjugate: Tensor, minor: Tensor) -> list[Tensor]:
        column = _column(upper, k)
        border = where(rows == k, minor, -sum(adjugate * column.mT, -1, keepdims=True))
        return [where(columns == k, border, adjugate * _row(column, k)), minor * _row(column, k)]

    return (_for_each(n, step, filled(a.type, 0), parity)[0] @ transform).mT


def cholesky(a: Tensor) -> Tensor:
    n = a.sizes[-1]
    rows, columns = row_numbers(n), iota(n)

    def step(k: Tensor, lower: Tensor) -> list[Tensor]:
        rest = _column(a, k) - sum(lower * _row(lower, k), -1, keepdims=True)
        root = sqrt(_row(rest, k))
        return [where((columns == k) & (rows >= k), where(rows == k, root, rest / root), lower)]

    return _for_each(n, step, filled(a.type, 0))[0]


def householder(a: Tensor, steps: Size, width: Size) -> tuple[Tensor, Tensor]:
    """The first `width` columns of the product of `steps` reflections, and what they make of `a`."""
    if steps == 0:
        return identity(a, width), a
    rows = row_numbers(a.sizes[-2])

    def reflect(x: Tensor, normal: Tensor) -> list[Tensor]:
        return [x - normal * sum(normal * x, -2, keepdims=True)]

    def step(r: Tensor, k: Tensor) -> list[Tensor]:
        column = where(rows >= k, _column(r, k), 0)
        scale = stop_gradient(max(abs(column), -2, keepdims=True))
        column = where(scale == 0, cast(rows == k, a.dtype), column / where(scale == 0, 1, scale))
        first, norm = _row(column, k), sqrt(sum(column * column, -2, keepdims=True))
        norm = where(first < 0, -norm, norm)
        # Scaled so that the reflection is `I - normal @ normal.T`.
        normal = (column + where(rows == k, norm, 0)) / sqrt(norm * (norm + first))
        return [*reflect(r, normal), normal]

    r, normals = scan_tensors(step, [a], [iota(steps)], steps)
    return scan_tensors(reflect, [identity(a, width)], [normals], steps, reverse=True)[0], r
