"""Factorisations of large matrices of fixed size. A step of the scan takes a block of rows or columns.

The steps of `looped` work on that block alone, and one matmul updates the rest.
"""

from functools import partial

from primir.ops.core.control import scan_tensors
from primir.ops.core.elementwise import abs, where
from primir.ops.core.gather import gather
from primir.ops.core.sources import iota
from primir.ops.core.views import broadcast_to, concat, flip, moveaxis, pad_axis, reshape, slice_axis
from primir.ops.library.creation import tril
from primir.ops.library.linalg import looped
from primir.ops.library.linalg.looped import column_of, for_each, identity, row_numbers, row_of
from primir.ops.library.searching import argmax
from primir.ops.tensor import Tensor, filled
from primir.shape import Size, ceil_div

MIN_SIZE = 128
_BLOCK = 32


def _blocks(size: Size) -> Size:
    return ceil_div(size, _BLOCK)


def _padded(x: Tensor, axis: int = -2) -> Tensor:
    return pad_axis(x, axis % x.ndim, 0, -x.sizes[axis] % _BLOCK)


def _completed(a: Tensor) -> Tensor:
    """A square matrix in whole blocks, continued by the identity."""
    padded = _padded(_padded(a), -1)
    return where(row_numbers(padded.sizes[-1]) < a.sizes[-1], padded, identity(padded, padded.sizes[-1]))


def _split_rows(x: Tensor) -> Tensor:
    return reshape(x, (*x.sizes[:-2], _blocks(x.sizes[-2]), _BLOCK, x.sizes[-1]))


def _rows(x: Tensor, p: Tensor) -> Tensor:
    return _split_rows(x)[..., p, :, :]


def _columns(x: Tensor, p: Tensor) -> Tensor:
    return reshape(x, (*x.sizes[:-1], _blocks(x.sizes[-1]), _BLOCK))[..., p, :]


def _merged(p: Tensor, above: Tensor, rows: Tensor, below: Tensor) -> Tensor:
    """`rows` as block `p`, and the rest from the matrices `above` and `below`."""
    place = iota(_blocks(above.sizes[-2]))[:, None, None]
    rest = where(place < p, _split_rows(above), _split_rows(below))
    return reshape(where(place == p, rows[..., None, :, :], rest), above.sizes)


def _substitute(p: Tensor, x: Tensor, columns: Tensor, unit_diagonal: bool) -> Tensor:
    """Solves for block `p` of `x`, given that block's `columns` of a lower triangle."""
    solved = looped.solve_lower(_rows(columns, p), _rows(x, p), unit_diagonal)
    return _merged(p, x, solved, x - columns @ solved)


def solve_lower(a: Tensor, b: Tensor, unit_diagonal: bool) -> Tensor:
    n, a = a.sizes[-1], _completed(a)
    (x,) = for_each(_blocks(n), lambda p, x: [_substitute(p, x, _columns(a, p), unit_diagonal)], _padded(b))
    return slice_axis(x, -2, 0, 1, n)


def _pivoted(p: Tensor, columns: Tensor, parity: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Eliminates within block `p`'s columns. Gives the multipliers, the new order of rows, and the sign."""
    # Transposed, so that the long axis lies along the vector lanes.
    rows, places = iota(columns.sizes[-2]), row_numbers(_BLOCK)

    def step(j: Tensor, panel: Tensor, order: Tensor, parity: Tensor) -> list[Tensor]:
        k = p * _BLOCK + j
        best = argmax(where(rows >= k, abs(row_of(panel, j)), -1), axis=-1, keepdims=True)

        def exchanged(x: Tensor) -> Tensor:
            return where(rows == k, at_best(x), where(rows == best, column_of(x, k), x))

        def at_best(x: Tensor) -> Tensor:
            return gather(x.mT, [best[..., 0]], x.ndim - 2).mT

        top = at_best(panel)
        pivot = row_of(top, j)
        multipliers = exchanged(row_of(panel, j)) / where(pivot == 0, 1, pivot)
        reduced = where(places == j, multipliers, exchanged(panel) - multipliers * top)
        panel = where((rows > k) & (places >= j), reduced, exchanged(panel))
        return [panel, exchanged(order), where(best == k, parity, -parity)]

    order = broadcast_to(rows, (*parity.sizes[:-1], *rows.sizes))
    panel, order, parity = for_each(_BLOCK, step, columns.mT, order, parity)
    return panel.mT, order[..., 0, :], parity


def eliminate(a: Tensor, b: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """As `looped.eliminate`."""
    n, a = a.sizes[-1], _completed(a)
    width = 0 if b is None else b.sizes[-1]

    def step(p: Tensor, m: Tensor, parity: Tensor) -> list[Tensor]:
        multipliers, order, parity = _pivoted(p, _columns(m, p), parity)
        m, diagonal = gather(m, [order], m.ndim - 2), _rows(multipliers, p)
        # No multiplier exceeds 1, so the block's inverse is safe to use.
        solved = looped.solve_lower(diagonal, identity(diagonal, _BLOCK), True) @ _rows(m, p)
        return [_merged(p, m, solved, m - multipliers @ solved), parity]

    joined = a if b is None else concat([a, _padded(_padded(b), -1)], -1)
    m, parity = for_each(_blocks(n), step, joined, filled(a.type.with_shape((*a.sizes[:-2], 1, 1)), 1))
    m = slice_axis(m, -2, 0, 1, n)
    return slice_axis(m, -1, 0, 1, n), slice_axis(m, -1, a.sizes[-1], 1, width), parity


solve = partial(looped.solve, eliminate=eliminate, solve_lower=solve_lower)
determinant = partial(looped.determinant, eliminate=eliminate)
log_determinant = partial(looped.log_determinant, eliminate=eliminate)
cofactors = partial(looped.cofactors, eliminate=eliminate)


def cholesky(a: Tensor) -> Tensor:
    n, a = a.sizes[-1], _completed(a)
    numbers = iota(a.sizes[-1])

    def step(p: Tensor, upper: Tensor) -> list[Tensor]:
        rest = _columns(a, p).mT - _columns(upper, p).mT @ upper
        rows = looped.solve_lower(looped.cholesky(_columns(rest, p).mT), rest, False)
        rows = where(numbers >= p * _BLOCK + row_numbers(_BLOCK), rows, 0)
        return [_merged(p, upper, rows, upper)]

    return for_each(_blocks(n), step, filled(a.type, 0))[0][..., :n, :n].mT


def _reflected(x: Tensor, normals: Tensor) -> Tensor:
    """`x` after the reflections by the rows of `normals`, first to last."""
    return x - normals.mT @ looped.solve_lower(tril(normals @ normals.mT), normals @ x, True)


def householder(a: Tensor, steps: Size, width: Size) -> tuple[Tensor, Tensor]:
    """As `looped.householder`."""

    def block_step(r: Tensor, p: Tensor) -> list[Tensor]:
        def step(panel: Tensor, j: Tensor) -> list[Tensor]:
            k = p * _BLOCK + j
            normal = where(k < steps, looped.normal_for(row_of(panel, j).mT, k), 0)
            return [looped.reflected(panel.mT, normal).mT, normal[..., 0]]

        normals = moveaxis(scan_tensors(step, [_columns(r, p).mT], [iota(_BLOCK)], _BLOCK)[1], 0, -2)
        return [_reflected(r, normals), normals]

    def undo(q: Tensor, normals: Tensor) -> list[Tensor]:
        return [_reflected(q, flip(normals, -2))]

    count = _blocks(steps)
    r, normals = scan_tensors(block_step, [_padded(a, -1)], [iota(count)], count)
    (q,) = scan_tensors(undo, [identity(a, width)], [normals], count, reverse=True)
    return q, slice_axis(r, -1, 0, 1, a.sizes[-1])
