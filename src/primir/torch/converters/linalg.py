"""Matrix products and linear algebra."""

from collections.abc import Callable
from typing import Any

from primir.frontend.importing.library import linalg, pr
from primir.ops import Tensor
from primir.ops.core.elementwise import stop_gradient
from primir.ops.promotion import cast
from primir.torch.converters.elementwise import check
from primir.torch.converters.registry import Call, converts

converts("mm.default", "bmm.default", "mv", "dot", "vdot")(pr.matmul)


def _plus_product(product: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def convert(x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
        y = product(a, b)
        y = y if alpha == 1 else y * cast(alpha, y.dtype)
        # With a `beta` of 0, not even NaN comes through.
        return y if beta == 0 else y + (x if beta == 1 else x * cast(beta, x.dtype))

    return convert


converts("addmm.default", "baddbmm.default", "addmv")(_plus_product(pr.matmul))
converts("addbmm")(_plus_product(lambda a, b: pr.sum(a @ b, 0)))
converts("linalg_cross")(lambda a, b, dim: pr.cross(a, b, axis=dim))
converts("trace")(linalg.trace)


def _is_singular(x: Tensor) -> Tensor:
    """LAPACK's `info`, as 0 or 1."""
    return linalg.slogdet(x)[0] == 0


# Only PyTorch's own derivatives read the LU factors and the pivots.
converts("_linalg_det")(lambda x: (linalg.det(x), None, None))
converts("_linalg_slogdet")(lambda x: (*linalg.slogdet(x), None, None))


@converts("_linalg_solve_ex")
def _(a: Tensor, b: Tensor, left: bool, check_errors: bool) -> tuple[Any, ...]:
    if b.ndim == 1 or b.sizes == a.sizes[:-1]:
        x = linalg.solve(a, b[..., None])[..., 0]
    else:
        x = linalg.solve(a, b) if left else linalg.solve(a.mT, b.mT).mT
    return x, None, None, _is_singular(a)


converts("linalg_inv_ex")(lambda x, check_errors: (linalg.inv(x), _is_singular(x)))
converts("linalg_qr")(
    lambda x, mode: (pr.zeros(0), linalg.qr(x, mode)) if mode == "r" else tuple(linalg.qr(x, mode))
)


@converts("cholesky")
def _cholesky(x: Tensor, upper: bool) -> Tensor:
    # PyTorch reads one triangle, but spreads the gradient over both.
    x = x.mT if upper else x
    symmetric = (x + x.mT) * 0.5
    lower = linalg.cholesky(stop_gradient(x) + (symmetric - stop_gradient(symmetric)))
    return lower.mT if upper else lower


@converts("linalg_cholesky_ex")
def _(x: Tensor, upper: bool, check_errors: bool) -> tuple[Tensor, Tensor]:
    factor = _cholesky(x, upper)
    positive = linalg.diagonal(factor) > 0
    # The order of the first leading minor that is not positive.
    return factor, pr.where(pr.all(positive, -1), 0, pr.sum(pr.cumsum(~positive, -1) == 0, -1) + 1)


@converts("_linalg_check_errors")
def _(info: Tensor, name: str, is_matrix: bool) -> None:
    check(pr.all(info == 0), f"{name}: a matrix is singular, or not positive definite")


@converts("triangular_solve")
def _(call: Call, b: Tensor, a: Tensor, upper: bool, transpose: bool, unit: bool) -> tuple[Tensor, Tensor]:
    x = linalg.solve_triangular(a.mT if transpose else a, b, lower=upper == transpose, unit_diagonal=unit)
    return x, pr.broadcast_to(a, call.symbols.shape(call.results[1].shape))


@converts("linalg_solve_triangular")
def _(a: Tensor, b: Tensor, upper: bool, left: bool, unitriangular: bool) -> Tensor:
    if left:
        return linalg.solve_triangular(a, b, lower=not upper, unit_diagonal=unitriangular)
    return linalg.solve_triangular(a.mT, b.mT, lower=upper, unit_diagonal=unitriangular).mT
