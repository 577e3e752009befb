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


def row_of(x: Tensor, k: Tensor) -> Tensor:
    return x[..., k, :][..., None, :]


def column_of(x: Tensor, k: Tensor) -> Tensor:
    return x[..., k][..., None]


def for_each(count: Size, step: Callable[..., list[Tensor]], *state: Tensor) -> list[Tensor]:
    """`state = step(k, *state)` for each `k` below `count`."""

    def body(*given: Tensor) -> list[Tensor]:
        return [conform(new, old.type) for new, old in zip(step(given[-1], *given[:-1]), state, strict=True)]

    return scan_tensors(body, state, [iota(count)], count) if count != 0 else list(state)


def eliminate(a: Tensor, b: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Elimination with partial pivoting: the upper triangle, what `b` became, and the exchanges' sign."""
    n = a.sizes[-1]
    rows = row_numbers(n)

    def step(k: Tensor, m: Tensor, parity: Tensor) -> list[Tensor]:
        column = column_of(m, k)
        best = argmax(where(rows >= k, abs(column), -1), axis=-2, keepdims=True)

        def exchanged(x: Tensor) -> tuple[Tensor, Tensor]:
            top = gather(x, [best[..., 0]], x.ndim - 2)
            return top, where(rows == k, top, where(rows == best, row_of(x, k), x))

        # With the column apart, one sweep both exchanges and reduces.
        (top, m), (pivot, column) = exchanged(m), exchanged(column)
        reduced = m - column / where(pivot == 0, 1, pivot) * top
        return [where(rows > k, reduced, m), where(best == k, parity, -parity)]

    one = filled(a.type.with_shape((*a.sizes[:-2], 1, 1)), 1)
    m, parity = for_each(n, step, a if b is None else concat([a, b], -1), one)
    return slice_axis(m, -1, 0, 1, n), slice_axis(m, -1, n, 1, m.sizes[-1] - n), parity


def solve_lower(a: Tensor, b: Tensor, unit_diagonal: bool) -> Tensor:
    rows = row_numbers(a.sizes[-1])

    def step(k: Tensor, x: Tensor) -> list[Tensor]:
        column = column_of(a, k)
        solved = row_of(x, k) if unit_diagonal else row_of(x, k) / row_of(column, k)
        return [where(rows > k, x - column * solved, where(rows == k, solved, x))]

    return for_each(a.sizes[-1], step, b)[0]


def solve(
    a: Tensor, b: Tensor, eliminate: Callable = eliminate, solve_lower: Callable = solve_lower
) -> Tensor:
    upper, b, _ = eliminate(a, b)
    return flip(solve_lower(flip(upper, (-2, -1)), flip(b, -2), False), -2)


def determinant(a: Tensor, eliminate: Callable = eliminate) -> Tensor:
    upper, _, parity = eliminate(a)
    return parity[..., 0, 0] * prod(diagonal(upper, 0, -2, -1), -1)


def log_determinant(a: Tensor, eliminate: Callable = eliminate) -> tuple[Tensor, Tensor]:
    upper, _, parity = eliminate(a)
    pivots = diagonal(upper, 0, -2, -1)
    return parity[..., 0, 0] * prod(sign(pivots), -1), sum(log(abs(pivots)), -1)


def cofactors(a: Tensor, eliminate: Callable = eliminate) -> Tensor:
    """With `T @ a = U`, the adjugate is `det(T) * adj(U) @ T`. That of `U` grows without any division."""
    n = a.sizes[-1]
    upper, transform, parity = eliminate(a, identity(a, n))
    rows, columns = row_numbers(n), iota(n)

    def step(k: Tensor, adjugate: Tensor, minor: Tensor) -> list[Tensor]:
        column = column_of(upper, k)
        border = where(rows == k, minor, -sum(adjugate * column.mT, -1, keepdims=True))
        return [where(columns == k, border, adjugate * row_of(column, k)), minor * row_of(column, k)]

    return (for_each(n, step, filled(a.type, 0), parity)[0] @ transform).mT


def cholesky(a: Tensor) -> Tensor:
    n = a.sizes[-1]
    rows, columns = row_numbers(n), iota(n)

    def step(k: Tensor, lower: Tensor) -> list[Tensor]:
        rest = column_of(a, k) - sum(lower * row_of(lower, k), -1, keepdims=True)
        root = sqrt(row_of(rest, k))
        return [where((columns == k) & (rows >= k), where(rows == k, root, rest / root), lower)]

    return for_each(n, step, filled(a.type, 0))[0]


def normal_for(column: Tensor, k: Tensor) -> Tensor:
    """Of the reflection `I - normal @ normal.T` that clears `column` below row `k`."""
    rows = row_numbers(column.sizes[-2])
    column = where(rows >= k, column, 0)
    scale = stop_gradient(max(abs(column), -2, keepdims=True))
    column = where(scale == 0, cast(rows == k, column.dtype), column / where(scale == 0, 1, scale))
    first = sum(where(rows == k, column, 0), -2, keepdims=True)
    norm = sqrt(sum(column * column, -2, keepdims=True))
    norm = where(first < 0, -norm, norm)
    return (column + where(rows == k, norm, 0)) / sqrt(norm * (norm + first))


def reflected(x: Tensor, normal: Tensor) -> Tensor:
    return x - normal * sum(normal * x, -2, keepdims=True)


def householder(a: Tensor, steps: Size, width: Size) -> tuple[Tensor, Tensor]:
    """The first `width` columns of the product of `steps` reflections, and what they make of `a`."""
    if steps == 0:
        return identity(a, width), a

    def step(r: Tensor, k: Tensor) -> list[Tensor]:
        normal = normal_for(column_of(r, k), k)
        return [reflected(r, normal), normal]

    r, normals = scan_tensors(step, [a], [iota(steps)], steps)
    (q,) = scan_tensors(
        lambda q, normal: [reflected(q, normal)], [identity(a, width)], [normals], steps, True
    )
    return q, r
