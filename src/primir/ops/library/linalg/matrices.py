"""Solving, inverting and factorising. Derivatives are stated on whole matrices, not through the loops."""

from types import ModuleType
from typing import Any

from primir.errors import ArgumentError, ShapeError
from primir.ir import is_float, user_line
from primir.ir.types import FLOAT64
from primir.ops.core.control import conform
from primir.ops.core.elementwise import where
from primir.ops.core.reduction import sum
from primir.ops.core.sources import iota, require_size
from primir.ops.core.views import broadcast_to, flip, moveaxis, numel, reshape, slice_axis
from primir.ops.library.creation import tril, triu
from primir.ops.library.linalg import blocked, looped, unrolled
from primir.ops.library.linalg.looped import identity, row_numbers
from primir.ops.operator import Operator, declare
from primir.ops.promotion import broadcast_shape, cast
from primir.ops.tensor import Tensor, Zero, as_tensor
from primir.shape import max_size, min_size

ops = declare(__file__, "linalg")
solve, solve_triangular, inv, det, slogdet = ops.solve, ops.solve_triangular, ops.inv, ops.det, ops.slogdet
cofactors, cholesky, qr = ops.cofactors, ops.cholesky, ops.qr


def floating(x: Any) -> Tensor:
    """As in NumPy's linear algebra, integers of any width become float64."""
    x = as_tensor(x)
    return x if is_float(x.dtype) else cast(x, FLOAT64)


def matrices(x: Any, name: str) -> Tensor:
    x = as_tensor(x)
    if x.ndim < 2:
        raise ShapeError(f"{user_line()}: {name} needs at least two axes, not {x.type}")
    return x


def square(x: Any, name: str) -> Tensor:
    x = matrices(x, name)
    *batch, rows, columns = x.sizes
    require_size(rows, "==", columns, f"{name} needs square matrices, not {x.type}")
    size = columns if isinstance(columns, int) else rows
    return reshape.bind(x, shape=(*batch, size, size))


def _method(a: Tensor) -> ModuleType:
    return unrolled if a.sizes[-1] in range(1, unrolled.MAX_SIZE + 1) else _in_loops(a)


def _in_loops(a: Tensor) -> ModuleType:
    is_large = all(isinstance(size, int) and size >= blocked.MIN_SIZE for size in a.sizes[-2:])
    return blocked if is_large else looped


def _solved(op: Operator, a: Any, b: Any, **attrs: Any) -> Tensor:
    """Brings `a` and `b` to one batch shape."""
    a, b = square(floating(a), op.__name__), floating(b)
    if b.ndim == 1:
        return _solved(op, a, b[:, None], **attrs)[..., 0]
    *batch, rows, columns = matrices(b, op.__name__).sizes
    n = a.sizes[-1]
    require_size(rows, "==", n, f"{op.__name__}: {a.type} does not fit the right-hand side {b.type}")
    if a.ndim == 2:
        # Right-hand sides that share one matrix are just more columns.
        x = op.build(a, reshape(moveaxis(b, -2, 0), (n, numel(batch) * columns)), **attrs)
        return moveaxis(reshape(x, (n, *batch, columns)), 0, -2)
    shape = broadcast_shape(a.sizes[:-2], tuple(batch))
    b = broadcast_to(reshape(b, (*batch, n, columns)), (*shape, n, columns))
    return op.build(broadcast_to(a, (*shape, n, n)), b, **attrs)


@solve.builder
def _(a: Any, b: Any) -> Tensor:
    return _solved(solve, a, b)


@solve_triangular.builder
def _(a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False) -> Tensor:
    if trans in (1, 2, "T", "C"):
        a, lower = matrices(a, "solve_triangular").mT, not lower
    elif trans not in (0, "N"):
        raise ArgumentError(f"{user_line()}: solve_triangular's trans is 0, 1, 'N' or 'T', not {trans!r}")
    return _solved(solve_triangular, a, b, lower=lower, unit_diagonal=unit_diagonal)


def _takes_square_matrices(op: Operator) -> None:
    @op.builder
    def _(x: Any) -> Any:
        return op.build(square(floating(x), op.__name__))


for _op in (inv, det, slogdet):
    _takes_square_matrices(_op)


@cholesky.builder
def _(x: Any, *, upper: bool = False) -> Tensor:
    x = square(floating(x), "cholesky")
    return cholesky.build(x.mT).mT if upper else cholesky.build(x)


@qr.builder
def _(x: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise ArgumentError(f"{user_line()}: qr's mode is 'reduced', 'complete' or 'r', not {mode!r}")
    x = matrices(floating(x), "qr")
    return qr.build(x).R if mode == "r" else qr.build(x, mode)


solve.decomposition(lambda a, b: conform(_method(a).solve(a, b), b.type))
inv.decomposition(lambda x: solve(x, identity(x, x.sizes[-1])))
det.decomposition(lambda x: _method(x).determinant(x))
slogdet.decomposition(lambda x: _method(x).log_determinant(x))
cofactors.decomposition(lambda x: _method(x).cofactors(x))
cholesky.decomposition(lambda x: _method(x).cholesky(x))
solve.batching(lambda batched, a, b: solve(a, b))
solve_triangular.batching(lambda batched, a, b, **attrs: solve_triangular(a, b, **attrs))


@solve_triangular.decomposition
def _(a: Tensor, b: Tensor, *, lower: bool, unit_diagonal: bool) -> Tensor:
    if lower:
        return _method(a).solve_lower(a, b, unit_diagonal)
    return flip(_method(a).solve_lower(flip(a, (-2, -1)), flip(b, -2), unit_diagonal), -2)


@qr.decomposition
def _(x: Tensor, *, mode: str) -> tuple[Tensor, Tensor]:
    rows, columns = x.sizes[-2:]
    width = rows if mode == "complete" else min_size(rows, columns)
    q, r = _in_loops(x).householder(x, min_size(max_size(rows - 1, 0), columns), width)
    return q, triu(slice_axis(r, -2, 0, 1, width))


# Each is linear in `b`. Without these, the transpose of a JVP that solves would be defined by itself.
solve.transpose(lambda ct, a, b: (None, solve(a.mT, ct)))
solve_triangular.transpose(lambda ct, a, b, **attrs: (None, solve_triangular(a, ct, "T", **attrs)))


@solve.jvp
def _(da: Tensor, db: Tensor, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return solve(a, db if isinstance(da, Zero) else db - da @ x)


@solve_triangular.jvp
def _(da: Tensor, db: Tensor, a: Tensor, b: Tensor, x: Tensor, *, lower: bool, unit_diagonal: bool) -> Tensor:
    if not isinstance(da, Zero):
        db = db - (tril(da, -unit_diagonal) if lower else triu(da, int(unit_diagonal))) @ x
    return solve_triangular(a, db, lower=lower, unit_diagonal=unit_diagonal)


inv.jvp(lambda dx, x, y: -(y @ dx @ y))
slogdet.jvp(lambda dx, x, sign, y: (Zero(sign.type), sum(inv(x).mT * dx, (-2, -1))))


@det.jvp
def _(dx: Tensor, x: Tensor, y: Tensor) -> Tensor:
    # Not `det(x) * inv(x)`, which fails at singular matrices.
    return sum((unrolled.cofactors if _method(x) is unrolled else cofactors)(x) * dx, (-2, -1))


@cofactors.jvp
def _(dx: Tensor, x: Tensor, y: Tensor) -> Tensor:
    n = x.sizes[-1]
    rest = iota(max_size(n - 1, 0))
    others = rest + (rest >= row_numbers(n))
    minors = (..., others[:, None, :, None], others[None, :, None, :])
    slopes = sum(cofactors(x[minors]) * dx[minors], (-2, -1))
    return where((row_numbers(n) + iota(n)) & 1, -slopes, slopes)


@cholesky.jvp
def _(dx: Tensor, x: Tensor, y: Tensor) -> Tensor:
    half_solved = solve_triangular(y, tril(dx) + tril(dx, -1).mT, lower=True)
    inner = solve_triangular(y, half_solved.mT, lower=True)
    return y @ ((tril(inner) + tril(inner, -1)) * 0.5)
