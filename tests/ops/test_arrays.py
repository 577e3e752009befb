"""Statistics, creation, manipulation and products against NumPy, from one compilation for every size."""

import inspect

import array_api_strict
import ml_dtypes
import numpy as np
import pytest
import scipy.special
import torch
from ops.against_numpy import arrays, assert_matches, assert_same, check, evaluate, traced

import primir as pr

NONEMPTY = (5, 1, 2)


def test_statistics():
    check("""
        xp.mean(x); xp.mean(i, axis=0); xp.mean(b); xp.mean(u, dtype=np.float32)
        xp.mean(t, (0, 2), keepdims=True); xp.var(x, axis=0); xp.var(i); xp.var(v, correction=1)
        xp.std(t, axis=1, correction=1.5); xp.std(u); xp.any(x > 1); xp.any(i, axis=0)
        xp.all(i, axis=0, keepdims=True); xp.all(b, axis=()); xp.all(v); xp.count_nonzero(i)
        xp.count_nonzero(b, axis=1); np.ptp(x, axis=1); np.average(i, 1, [1, 2, 3, 4])
        np.average(t, (2, 0), W[:3, :2] + 2); np.nansum(np.log(v)); np.nanmean(np.sqrt(x), axis=1)
        np.logaddexp.reduce(t, 1); np.logaddexp.reduce(v)
        np.median(x, axis=1); np.median(t, axis=-1, keepdims=True); np.median(np.sqrt(x), axis=1)
    """)


def test_searching():
    check(
        """
        xp.argmax(x); xp.argmin(i, axis=0); xp.argmax(i, axis=1, keepdims=True); xp.argmin(t, keepdims=True)
        xp.argmax(b, axis=1); xp.argmin(u); xp.argmax(np.log(x), axis=1); xp.argmin(np.log(t), axis=1)
        np.select([x > 1, b], [x, i], -1); np.median(i); np.isin(i, [1, -2]); np.isin(u % 7, i, invert=True)
        np.median(t, (0, 1))
        """,
        NONEMPTY,
    )


def test_argmax_of_nothing_raises():
    compiled = pr.jit(lambda v: pr.argmax(v), shapes={"v": "n"})
    assert compiled(np.arange(3.0)) == 2
    for function in (compiled, pr.argmin):
        with pytest.raises(pr.ShapeError, match="empty"):
            function(np.ones(0))


def test_variance_centres_before_squaring():
    x = np.float32(40000) + np.arange(4, dtype=np.float32)
    assert pr.jit(pr.var)(x) == 1.25


def test_std_of_a_constant_has_no_slope():
    assert_same(np.abs(pr.jit(pr.grad(lambda v: pr.std(v)))(np.ones(4))), np.zeros(4))


def test_logsumexp():
    inf = np.inf
    x = np.array([[1000, 1000], [-1000, -1001], [-inf, 0], [-inf, -inf], [inf, 1], [inf, -inf], [np.nan, 0]])
    value, gradient = pr.jit(lambda x: (pr.logsumexp(x, 1), pr.grad(lambda y: pr.logsumexp(y, 1).sum())(x)))(
        x
    )
    assert_matches(value, scipy.special.logsumexp(x, 1), "")
    assert_matches(gradient[:4], np.vstack([scipy.special.softmax(x[:3], 1), [0, 0]]), "")
    assert_same(pr.logsumexp(np.ones((2, 0)), 1), np.full(2, -inf))


def test_creation():
    check("""
        xp.zeros((n, 2)); xp.ones(n, dtype=np.int8); xp.full((2, n), 7); xp.full(n, True)
        xp.full((n, 4), W[:, 0]); xp.empty((n, 0)); xp.empty_like(x).shape; xp.full_like(v, n)
        xp.full(2, v.sum()); xp.zeros(b.sum()); xp.asarray(2.0) * x; xp.asarray(x, dtype=np.int32)
        xp.asarray([n, 1]); xp.asarray([v, 2 * v]); xp.arange(n); xp.arange(2, n); xp.arange(n, -3, -2)
        xp.arange(1, 3 * n, 4, dtype=np.float32); xp.arange(0, 1, 0.3); xp.arange(0, n, 0.75); xp.arange(5, 1)
        xp.arange(b.sum(), 0, -3); xp.arange(2.0); xp.eye(n); xp.eye(n, 3, k=1, dtype=bool)
        xp.eye(2, n, k=-1); xp.tril(x); xp.triu(t, k=1); xp.tril(b, -1); xp.linspace(0, 1, n)
        xp.linspace(-1, 2, n, endpoint=False); xp.linspace(-5, 5, 4, dtype=int); np.linspace(x, 2, 3)
        xp.meshgrid(v, u); xp.meshgrid(v, W[0], u, indexing="ij"); xp.meshgrid(v)
        np.meshgrid(v, v, sparse=True); np.triu(v)
    """)


def test_linspace_ends_exactly():
    assert_same(pr.jit(lambda stop: pr.linspace(0.1, stop, 50))(0.7)[[0, -1]], np.array([0.1, 0.7]))


def test_from_dlpack():
    assert_same(pr.from_dlpack(torch.arange(3.0)), np.arange(3, dtype=np.float32))


def test_manipulation():
    check("""
        xp.broadcast_arrays(x, v[:, None], 1); xp.broadcast_shapes((n, 1), (3,)); xp.unstack(t)
        xp.unstack(x, axis=-1); np.hstack([v, v, 1]); np.hstack([x, i]); np.vstack([v, u]); np.dstack([x, x])
        np.column_stack([v, x]); np.atleast_1d(v.sum()); np.atleast_2d(v, t); np.atleast_3d(v, x)
        np.append(x, v); np.append(x, W.T, 0); np.transpose(t); np.ravel(t); np.fliplr(x); np.flipud(x)
        np.rot90(x); np.rot90(t, -1, (2, 1)); np.split(x, 2, axis=1); np.split(v, [1, 3])
        np.split(x, [-1], 0); np.array_split(t, 3, 1); xp.split(np.tile(v, 2), 2); np.tile(x, (2, 1, 3))
        xp.tile(W, (n,)); np.tile(v, 0); np.repeat(x, 2); np.repeat(t, 3, axis=1); xp.repeat(W, n, axis=0)
        np.repeat(x, [1, 0, 3, 2], axis=1); np.repeat(v, [2]); np.repeat(v, u % 3)
        np.repeat(x, b.sum(), axis=1); np.roll(v, 1); np.roll(x, -7); np.roll(t, (1, -2), (1, 2))
        np.roll(x, 3, (0, 1)); xp.roll(W, n, axis=0); np.roll(v, i.sum()); np.roll(x, (1, 1), 1)
        np.diff(v); np.diff(x, 2, axis=0); np.diff(b); np.diff(u); np.diff(x, prepend=0, append=i)
        np.diff(v, 0)
    """)


def test_constant_padding():
    check("""
        np.pad(x, 1); np.pad(v, (0, 2), constant_values=7); np.pad(b, ((1, 0), (0, 2)), constant_values=True)
        np.pad(x, [[1], [2]], constant_values=((1, 2), (3, 4)))
        np.pad(i, np.array([1, 2]), constant_values=(8, 9)); xp.pad(v, (n, 1), constant_values=v.sum())
        np.pad(v, 0, "edge"); np.pad(x, ((0, 0), (1, 1)), "wrap")
    """)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_padding_that_copies(mode):
    check(f"np.pad(x, ((2, 1), (0, 3)), {mode!r}); np.pad(v, 11, {mode!r}); xp.pad(u, n, {mode!r})", NONEMPTY)


def test_rearrangements_differentiate_and_batch():
    def linear(x):
        pieces = [
            np.roll(x, (2, -1), (0, 1)),
            np.tile(x, 2),
            np.repeat(x, [2, 0, 1, 1], 1),
            np.diff(x, axis=0),
        ]
        pieces += [np.pad(x, 3, mode) for mode in ("constant", "edge", "reflect", "symmetric", "wrap")]
        pieces += [*np.array_split(x, 3), np.tril(x), np.convolve(x[:, 0], [1, 2, 3], "same")]
        flat = np.concatenate(pieces, axis=None)
        return flat @ np.sin(pr.arange(flat.size))

    compiled = pr.jit(pr.vmap(pr.grad(linear)), shapes={"x": "2, n, 4"})
    for n in NONEMPTY:
        expected = np.reshape([linear(unit.reshape(n, 4)) for unit in np.eye(4 * n)], (n, 4))
        np.testing.assert_allclose(compiled(np.ones((2, n, 4))), [expected] * 2, atol=1e-12)
    assert compiled.compilations == 1


def test_products():
    check("""
        np.dot(x, W); np.dot(v, v); np.dot(v, x); np.dot(x, 2); np.dot(x.T, t); np.inner(t, W); np.vdot(i, i)
        np.outer(v, x); np.kron(v, W); np.kron(i, i); np.vecdot(t, W[0]); xp.vecdot(i, i, axis=-2)
        np.tensordot(t, t, 0); np.tensordot(x, W, 1); np.tensordot(x, x); np.tensordot(t, t, ([1, 0], [1, 0]))
        np.tensordot(t, v, (1, 0))
    """)


def test_functions_of_samples():
    check("""
        np.polyval([1, -2, 3], v); np.polyval(W[0], x); np.trapezoid(t, axis=1); np.trapezoid(x, dx=0.5)
        np.trapezoid(x, v, axis=0); np.trapezoid(t, t**2); np.interp(t, [-1, 0, 0.5], [3, 1, 2])
        np.interp(i, [-2, 0, 2], [3, 1, 2], left=-9, right=9); np.interp(v, [0], [4])
        np.gradient(x, 0.5, axis=1)
    """)
    check(
        """
        np.gradient(t); np.gradient(i, 2, 3); np.gradient(v); np.interp(x, np.sort(v), v); np.cov(x.T)
        np.convolve(v, [1, 2, 3]); np.convolve(v, [1, -1], "valid"); np.correlate(v, [1, 2], "full")
        np.convolve(v, [1, 3], "same"); np.correlate(v, [1, 3], "same"); np.cov(v)
        np.cov(x, rowvar=False, ddof=0)
        """,
        (5, 2),
    )


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("xp.zeros(-1)", pr.ShapeError),
        ("xp.zeros(2.5)", pr.ArgumentTypeError),
        ("xp.zeros(v.sum())", pr.ArgumentTypeError),
        ("xp.zeros(2, device='gpu')", pr.ArgumentError),
        ("xp.arange(0, np.inf)", pr.ArgumentError),
        ("xp.linspace(0, 1, -1)", pr.ShapeError),
        ("xp.meshgrid(v, indexing='yx')", pr.ArgumentError),
        ("xp.from_dlpack([1])", pr.ArgumentTypeError),
        ("np.split(v, 2)", pr.ShapeError),
        ("np.array_split(v, 0)", pr.ArgumentError),
        ("np.repeat(v, -1)", pr.ShapeError),
        ("np.repeat(v, [1, -1, 2])", pr.ShapeError),
        ("np.repeat(v, np.where(u == u[0], -1, 5))", pr.ShapeError),
        ("np.repeat(v, [1, 2])", pr.ShapeError),
        ("np.roll(t, (1, 2), (0, 1, 2))", pr.ArgumentError),
        ("np.diff(v, -1)", pr.ArgumentError),
        ("np.pad(v, -1)", pr.ShapeError),
        ("np.pad(x, (1, 2, 3))", pr.ArgumentError),
        ("np.pad(v[:0], 1, 'edge')", pr.ShapeError),
        ("np.pad(v, 1, 'edge', constant_values=1)", pr.ArgumentError),
        ("np.tensordot(x, x.T)", pr.ShapeError),
        ("np.vecdot(x, x[:, :1])", pr.ShapeError),
        ("np.average(x, weights=v)", pr.ShapeError),
        ("np.select([b], [])", pr.ArgumentError),
        ("np.where(b, x)", pr.ArgumentError),
        ("np.mean(x, 2)", pr.AxisError),
        ("np.gradient(v[:1])", pr.ShapeError),
        ("np.convolve(v, [1], 'wide')", pr.ArgumentError),
    ],
)
def test_what_numpy_refuses_is_refused(expression, error):
    with pytest.raises((ValueError, TypeError, AttributeError)):
        evaluate(expression, np, arrays(3))
    with pytest.raises(error):
        traced(expression)


def test_the_array_api_is_complete():
    flags = {name for name in array_api_strict.__all__ if "strict" in name.lower()}
    functions = {n for n in array_api_strict.__all__ if inspect.isfunction(getattr(array_api_strict, n))}
    assert functions - flags - set(dir(pr)) == set()


def test_the_array_api_keywords_exist():
    lacking = set()
    for name, function in inspect.getmembers(array_api_strict, inspect.isfunction):
        if hasattr(pr, name):
            theirs = inspect.signature(function).parameters.values()
            keywords = {p.name for p in theirs if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
            lacking |= {(name, k) for k in keywords - inspect.signature(getattr(pr, name)).parameters.keys()}
    assert lacking == set()


def test_dtype_functions():
    dtypes = [dtype for name, dtype in pr.__array_namespace_info__().dtypes().items() if name != "bfloat16"]
    assert len(dtypes) == 12
    for a in dtypes:
        for b in dtypes:
            assert (pr.result_type(a, b), pr.can_cast(a, b)) == (np.result_type(a, b), np.can_cast(a, b))
        for number in (True, 1, 1.0):
            assert pr.result_type(np.ones(1, a), number) == np.result_type(a, number)
        for kind in ("bool", "signed integer", "integral", "numeric", ("real floating", np.uint8)):
            assert pr.isdtype(a, kind) == np.isdtype(a, kind)
    assert pr.finfo(np.ones(1, np.float32))[:3] == (32, 2.0**-23, float(np.finfo(np.float32).max))
    assert pr.finfo(ml_dtypes.bfloat16).eps == 2.0**-7
    assert (pr.iinfo(pr.int8).min, pr.iinfo("uint64").max) == (-128, 2**64 - 1)
    assert (
        traced("x + xp.finfo(x).eps").dtype == traced("x.astype(np.result_type(x, 1.0))").dtype == np.float32
    )
    for refused in (lambda: pr.finfo(int), lambda: pr.iinfo(float), lambda: pr.result_type(complex)):
        with pytest.raises(pr.ArgumentTypeError):
            refused()
