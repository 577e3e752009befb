# Generated from the op records by tools/generate_reference.py. Do not edit.
# ruff: noqa
# fmt: off

import builtins
from typing import Any

def cholesky(x: Any, *, upper: builtins.bool = False) -> Any:
    """The lower triangular `L` with `L @ L.mT = x`. It reads the lower triangle only, so the gradient lies there too. With `upper`, both are transposed. A matrix that is not positive definite gives NaN."""
def cross(x1: Any, x2: Any, *, axis: int | None = -1) -> Any:
    """The cross product of the vectors of three elements along `axis`, or the last one."""
def det(x: Any) -> Any:
    """The determinant. Its derivatives are right at any rank. Beyond 4×4, those past the first go through all minors, and those of `slogdet` are much cheaper."""
def diagonal(x: Any, *, offset: int = 0) -> Any:
    """A diagonal of the matrices in the last two axes."""
def inv(x: Any) -> Any:
    """The inverse. A singular matrix gives infinities or NaN."""
def matmul(x1: Any, x2: Any) -> Any:
    """The matrix product, over any leading axes."""
def matrix_norm(x: Any, *, keepdims: builtins.bool = False, ord: Any = 'fro') -> Any:
    """The norm of the matrices in the last two axes. `ord` is 'fro', 1, -1, inf or -inf."""
def matrix_power(x: Any, n: int) -> Any:
    """The product of `n` copies of each matrix, or of its inverse if `n` is negative."""
def matrix_transpose(x: Any) -> Any:
    """Exchanges the last two axes."""
def multi_dot(arrays: Any) -> Any:
    """The product of a chain of matrices, in a cheap order. The first and the last may be vectors."""
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: builtins.bool = False) -> Any:
    """NumPy's `norm`: of vectors along one axis, or of matrices along two."""
def outer(x1: Any, x2: Any) -> Any:
    """The product of each element of one vector with each of another."""
def qr(x: Any, mode: str = 'reduced') -> Any:
    """`Q` with orthonormal columns and upper triangular `R`, whose product is `x`. `mode` is reduced or complete, or r for `R` alone."""
def slogdet(x: Any) -> Any:
    """The sign of the determinant, and the logarithm of its absolute value."""
def solve(a: Any, b: Any) -> Any:
    """The solution of `a @ x = b` for a vector or matrices `b`, by elimination with partial pivoting. A singular matrix gives infinities or NaN."""
def solve_triangular(a: Any, b: Any, trans: int | str = 0, lower: builtins.bool = False, unit_diagonal: builtins.bool = False) -> Any:
    """The solution of `a @ x = b`, or of `a.mT @ x = b` with `trans`, that reads one triangle of `a`. With `unit_diagonal` the diagonal counts as ones."""
def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Any:
    """Sums products over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
def trace(x: Any, *, offset: int = 0, dtype: Any = None) -> Any:
    """The sum of a diagonal of the matrices in the last two axes."""
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    """The dot products of the vectors along `axis`. The other axes broadcast."""
def vector_norm(x: Any, *, axis: Any = None, keepdims: builtins.bool = False, ord: float | None = 2) -> Any:
    """The norm of order `ord` over `axis`. Its derivative is 0 where it has none, at zeros, as in PyTorch."""
