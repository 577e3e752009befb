import itertools

import numpy as np
import pytest
import scipy.linalg
import torch
from numpy.testing import assert_allclose, assert_array_equal

import primir as pr

SINGULAR = {
    "zero": lambda n: np.zeros((n, n)),
    "rank one": lambda n: np.outer(np.arange(n), np.arange(1.0, n + 1)),
    "shift": lambda n: np.eye(n, k=1),
    "two zero pivots": lambda n: np.diag([0, 0, *range(2, n)]).astype(float),
}


def assert_all_close(actual, expected, tolerance=1e-9):
    for position, (a, b) in enumerate(zip(actual, expected, strict=True)):
        assert_allclose(a, np.asarray(b), tolerance, tolerance, err_msg=f"result {position}", strict=True)


def everything(xp, a, b):
    la = xp.linalg
    positive = a @ a.mT + la.matrix_power(a, 0)
    return [
        *(la.solve(a, b), la.solve(a, b.sum((0, 2))), la.inv(a), la.det(a), *la.slogdet(a)),
        *(la.cholesky(positive), la.cholesky(positive, upper=True), la.matrix_power(a, 5), *la.qr(b)),
    ]


def draw(rng, batch, n):
    a = rng.normal(size=(batch, n, n))
    # Without row exchanges, this pivot would ruin everything.
    a[:, :1, : int(n > 1)] = 1e-20
    return a, rng.normal(size=(batch, n, 2))


def test_symbolic_matrix_and_batch_sizes_match_numpy():
    compiled = pr.jit(lambda a, b: everything(np, a, b), shapes={"a": "k, n, n", "b": "k, n, 2"})
    rng = np.random.default_rng(0)
    for batch, n in [(3, 7), (1, 1), (2, 2), (0, 3), (2, 0), (1, 19)]:
        a, b = draw(rng, batch, n)
        assert_all_close(compiled(a, b), everything(np, a, b))
    assert compiled.compilations == 1


@pytest.mark.parametrize("n", [0, 1, 2, 3, 4, 5])
def test_static_sizes_match_numpy(n):
    a, b = draw(np.random.default_rng(n), 20, n)
    assert_all_close(everything(pr, a, b), everything(np, a, b))


def test_matrices_that_are_factorised_in_blocks_match_numpy():
    def factorised(xp, a, b):
        la = xp.linalg
        lower = xp.tril(a @ a.mT + la.matrix_power(a, 0))
        return [la.solve(a, b), *la.slogdet(a), la.cholesky(lower), *la.qr(a[..., :130])]

    a, b = draw(np.random.default_rng(0), 2, 139)
    assert_all_close(pr.jit(lambda a, b: factorised(pr, a, b))(a, b), factorised(np, a, b))


def test_tiny_matrices_need_no_loop():
    def tiny(a):
        return pr.linalg.inv(a), pr.linalg.cholesky(a), pr.grad(lambda a: pr.linalg.det(a).sum())(a)

    program = pr.decompose(pr.trace(tiny, pr.TensorType("k, 4, 4", "float32")))
    assert not {op.name for op in program.ops} & {"scan", "gather"}


@pytest.mark.parametrize("n", [3, 6])
def test_gradients_match_pytorch(n):
    def loss(xp, a, b):
        la = xp.linalg
        results = la.solve(a, b), la.inv(a), la.det(a), la.slogdet(a)[1], la.cholesky(a @ a.mT), *la.qr(b)
        return sum(xp.sum(xp.sin(y + 1)) for y in results)

    a, b = draw(np.random.default_rng(1), 2, n)
    actual = pr.jit(pr.grad(lambda a, b: loss(pr, a, b), (0, 1)))(a, b)
    assert_all_close(actual, torch.func.grad(loss, (1, 2))(torch, torch.tensor(a), torch.tensor(b)), 1e-7)


def leibniz(a):
    n = len(a)
    orders = np.array(list(itertools.permutations(range(n))))
    terms = torch.tensor(np.linalg.det(np.eye(n)[orders]))
    for row in range(n):
        terms = terms * a[row][orders[:, row]]
    return terms.sum()


@pytest.mark.parametrize("n", [2, 3, 5])
def test_the_determinant_has_three_right_derivatives_at_any_rank(n):
    u, v = np.random.default_rng(2).normal(size=(2, n, n))

    def derivatives(grad, det, u, v):
        first = grad(det)
        second = grad(lambda a: (first(a) * u).sum())
        third = grad(lambda a: (second(a) * v).sum())
        return lambda a: (det(a), first(a), second(a), third(a))

    ours = pr.jit(derivatives(pr.grad, pr.linalg.det, u, v))
    theirs = derivatives(torch.func.grad, leibniz, torch.tensor(u), torch.tensor(v))
    for make in SINGULAR.values():
        assert_all_close(ours(make(n)), theirs(torch.tensor(make(n))))


@pytest.mark.parametrize("n", [2, 5])
def test_bad_matrices_show_in_the_results(n):
    singular, unknown = SINGULAR["shift"](n), np.eye(n)
    unknown[-1, 0] = np.nan
    assert tuple(pr.linalg.slogdet(singular)) == (0, -np.inf)
    assert not np.isfinite(pr.linalg.inv(singular)).all()
    assert np.isnan(pr.linalg.cholesky(-np.eye(n))[np.tril_indices(n)]).all()
    assert np.isnan(pr.linalg.det(unknown))
    assert_allclose(pr.linalg.slogdet(np.eye(n) * 1e300).logabsdet, n * np.log(1e300))


@pytest.mark.parametrize("n", [3, 6])
def test_triangular_functions_read_one_triangle(n):
    rng = np.random.default_rng(3)
    a, b = rng.normal(size=(n, n)) + 9 * np.eye(n), rng.normal(size=(n, 2))
    for trans, lower, unit in itertools.product("NT", [False, True], [False, True]):
        unread = ~(np.tri(n, k=-unit, dtype=bool) if lower else np.tri(n, k=-unit, dtype=bool).T)
        actual = pr.linalg.solve_triangular(np.where(unread, np.nan, a), b, trans, lower, unit)
        assert_allclose(actual, scipy.linalg.solve_triangular(a, b, trans, lower, unit))
    assert_allclose(pr.linalg.cholesky(np.where(np.tri(n), a, np.nan)), np.linalg.cholesky(a))


def test_solve_broadcasts_and_promotes_as_numpy_does():
    rng = np.random.default_rng(4)
    for left, right in [
        ((3, 3), (4, 2, 3, 5)),
        ((4, 1, 3, 3), (2, 3, 1)),
        ((3, 3, 3), (3, 3)),
        ((3, 3), (3,)),
    ]:
        a, b = rng.integers(-9, 9, left, np.int8), rng.normal(size=right).astype(np.float32)
        assert_all_close([pr.linalg.solve(a, b)], [np.linalg.solve(a, b)])
    assert pr.linalg.inv(np.eye(5, dtype=np.float16)).dtype == np.float16


@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_qr_factorises_any_shape_scale_and_rank(mode):
    rng = np.random.default_rng(5)
    for x in (rng.normal(size=(5, 3)), rng.normal(size=(2, 4)) * 1e200, np.zeros((3, 2)), np.ones((4, 4))):
        q, r = pr.linalg.qr(x, mode)
        assert (q.shape, r.shape) == tuple(y.shape for y in np.linalg.qr(x, mode))
        assert_allclose(q.T @ q, np.eye(len(r)), atol=1e-14)
        assert_allclose(q @ r, x, 1e-13)
        assert not np.tril(r, -1).any()
    assert_array_equal(pr.linalg.qr(x, "r"), r)


def test_norms_match_numpy():
    def norms(la, x):
        return [
            *(la.norm(x, ord, 1) for ord in (None, 0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)),
            *(la.norm(x, ord, (2, 0), True) for ord in (None, "fro", 1, -1, np.inf, -np.inf)),
            *(la.norm(x), la.norm(x[0], 1), la.matrix_norm(x), la.matrix_norm(x, ord=np.inf, keepdims=True)),
            *(la.vector_norm(x), la.vector_norm(x, axis=(0, 2), ord=1, keepdims=True)),
        ]

    x = np.random.default_rng(6).integers(-3, 4, (3, 4, 5))
    with np.errstate(divide="ignore"):
        expected = norms(np.linalg, x)
    assert_all_close(pr.jit(lambda x: norms(np.linalg, x), shapes={"x": "a, b, c"})(x), expected, 1e-14)


@pytest.mark.parametrize("ord", [2, 1, 3, 1.5])
def test_norm_gradients_at_zeros_match_pytorch(ord):
    x = np.array([[0.0, 0, 0], [0, -3, 4]])
    expected = torch.func.grad(lambda x: torch.linalg.vector_norm(x, ord, 1).sum())(torch.tensor(x))
    assert_allclose(pr.grad(lambda x: pr.linalg.vector_norm(x, axis=1, ord=ord).sum())(x), expected)
    assert np.isfinite(pr.hessian(lambda x: pr.linalg.norm(x, ord))(x[0])).all()


@pytest.mark.parametrize("sizes", ["n, m, k", "n, 4, 3"])
def test_diagonals_and_products_match_numpy(sizes):
    def products(x):
        la, matrix, vector = np.linalg, x.sum(0), x[:, 0, 0]
        return [
            *(np.diagonal(x, k, *axes) for k in (0, 1, -2, 9) for axes in ((0, 1), (2, 0))),
            *(la.diagonal(x, offset=-1), la.trace(x, offset=1), np.trace(x), np.diag(matrix, 1)),
            *(np.diag(vector, k) for k in (0, 2, -1)),
            *(np.cross(x, x[:, :1] ** 2), la.cross(x.mT, x.mT**2, axis=1), la.outer(vector, matrix[0])),
            *(la.multi_dot([vector, x[..., 0], matrix]), la.multi_dot([matrix, matrix.T, matrix, matrix[0]])),
            *(la.matrix_power(matrix[:3, :3], -2), la.tensordot(x, matrix), la.vecdot(x, matrix)),
        ]

    compiled, rng = pr.jit(products, shapes={"x": sizes}), np.random.default_rng(7)
    for n in (5, 1):
        x = rng.normal(size=(n, 4, 3))
        assert_all_close(compiled(x), products(x))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pr.linalg.inv(np.ones((2, 3))), pr.ShapeError, "inv needs square"),
        (lambda: pr.linalg.det(np.ones(3)), pr.ShapeError, "two axes"),
        (lambda: pr.linalg.solve(np.eye(3), np.ones((1, 2))), pr.ShapeError, "right-hand side"),
        (lambda: pr.linalg.solve_triangular(np.eye(2), np.ones(2), "X"), pr.ArgumentError, "trans"),
        (lambda: pr.linalg.qr(np.eye(2), "raw"), pr.ArgumentError, "mode"),
        (lambda: pr.linalg.norm(np.eye(2), 2), pr.UnsupportedError, "singular values"),
        (lambda: pr.linalg.norm(np.ones(2), "fro"), pr.ArgumentError, "no norm"),
        (lambda: pr.linalg.cross(np.ones(2), np.ones(2)), pr.ShapeError, "three"),
        (lambda: pr.linalg.multi_dot([np.ones((2, 1)), np.eye(2)]), pr.ShapeError, "cannot multiply"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
