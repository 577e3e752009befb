"""Plain NumPy code on traced tensors and on symbolic sizes."""

import inspect
import math
import warnings

import numpy as np
import pytest
import scipy.special
from ops.against_numpy import arrays, assert_matches, check, evaluate, traced

import primir as pr


def test_ufuncs():
    check("""
        np.mean(np.tanh(x @ W) ** 2); W.T @ x.T; np.float32(2) * x; np.float64(2) * x; W[:, 0] - x
        W[0, 0] < x; np.absolute(i); np.fabs(i); np.power(i, 2); np.float_power(i, 2); np.rint(i)
        np.invert(i); i << 2; np.arctan2(x, 1); np.arcsinh(v); np.exp2(x); np.radians(v); np.degrees(v)
        np.square(i); np.conj(x); np.divmod(i, 3); divmod(v, 0.3); divmod(7, u | 1); np.fmod(i, 3)
        np.reciprocal(i | 1); np.cbrt(v); np.add(i, i, dtype=np.float32); np.less(x, 0, dtype=bool)
        np.heaviside(i, 0.5); np.sinc(v); np.add.reduce(x); np.add.reduce(i, None)
        np.multiply.reduce(x, 1, keepdims=True); np.maximum.reduce(x, axis=1); np.logical_or.reduce(b)
        np.logaddexp.reduce(x, 1); np.add.accumulate(x); np.multiply.accumulate(i, 1); np.subtract.outer(v, x)
        np.add.outer(x, 1.0)
    """)


def test_functions_take_numpys_arguments():
    check("""
        np.sum(x, 0, np.float64, None, True); np.sum(a=x, axis=(0, 1)); np.amax(x, 1); np.var(x, 1, ddof=1)
        np.concatenate([x, i], 1); np.concatenate((x, x), axis=None); np.concatenate([i, i], dtype=float)
        np.stack([v, v], axis=-1); np.where(b, x, 0); np.where(b); np.reshape(t, (-1, 3), order="C")
        np.clip(x, -1, 1); np.clip(x, None, 0); np.clip(x, a_min=0, a_max=None); np.clip(i, max=1.5)
        np.round(x); np.round(v, 2); np.around(i * 7, -1); np.round(i, 1); np.copy(x); np.real(x); np.imag(x)
        np.zeros_like(x); np.ones_like(x, dtype=int); np.full_like(i, 2.5); np.zeros_like(x, shape=(2,))
        np.astype(x, np.int8, copy=False); np.expand_dims(x, (0, -1)); np.moveaxis(t, 0, -1); np.flip(t)
        np.linalg.norm(x); np.linalg.norm(t, axis=-1, keepdims=True); np.einsum("ij,jk", x, W)
        np.take(x, [2, 0], axis=1); np.sort(x); np.cumsum(x); np.trace(t); np.diagonal(t, 0, 0, 2)
        np.nan_to_num(x / i, posinf=9); np.isclose(x, i, atol=0.5); np.allclose(x, x); np.array_equal(i, x)
        np.shape(t); np.ndim(t); np.size(t); np.size(t, -1); np.cross(t, t[::-1]); np.unique(i)
    """)


def test_methods():
    check("""
        x.reshape(-1, 2); x.reshape((n, 2, 2)); x.reshape(-1); x.ravel(); t.flatten(); x.copy(); x.real
        t.transpose(); t.transpose(1, 0, 2); t.transpose((2, 0, 1)); t.swapaxes(0, 1); x[:, :1].squeeze(1)
        x.sum(); x.sum(0, keepdims=True); i.prod(1); x.mean(1); x.std(axis=1, ddof=1); x.var(); x.max(1)
        x.argmin(1); b.any(); b.all(axis=0); x.cumsum(0); x.clip(0); x.clip(max=0); v.round(1); x.dot(W)
        x.astype("float64"); x.astype(dtype=bool); x.view(np.int32); x.repeat(2, 0); x.argsort(); b.nonzero()
        x.nbytes; i.argsort(kind="stable"); x.itemsize; x.size; +x; x.to_device(x.device)
    """)


def test_ufuncs_keep_sizes_symbolic():
    check("""
        np.sqrt(n) * x; n**0.5 * x; np.float32(2) * n; np.ones(2) * n; np.ones(2) < n; np.log1p(n)
        xp.zeros(np.int64(2) * n); xp.zeros(np.maximum(n, 2)); xp.ones(abs(n - 3)); xp.ones(divmod(n, 2))
    """)


@pytest.mark.parametrize(
    "use",
    [
        np.arange,
        np.tri,
        np.round,
        lambda n: np.full(2, n),
        lambda n: np.prod((n, 2)),
        lambda n: np.ones(int(n / 2)),
        lambda n: math.ceil(n / 4) + round(n / 3),
        lambda n: int(np.log2(n)),
        lambda n: 1 if n / 2 > 2 else 0,
        lambda n: 1 if np.int64(4) < n else 0,
        lambda n: len(f"{n:b}"),
    ],
)
def test_python_gets_the_number_of_a_size_under_a_guard(use):
    compiled = pr.jit(lambda v: use(v.shape[0]), shapes={"v": "n"}, backend="reference")
    for n in (3, 8, 3, 5):
        with warnings.catch_warnings(action="ignore"):
            np.testing.assert_array_equal(compiled(np.ones(n)), use(n), strict=True)


def test_a_ufunc_makes_a_python_number_strong():
    def both(x, scale):
        return x * scale, x * np.sqrt(scale)

    x = np.ones(2, np.float32)
    assert_matches(pr.jit(both)(x, 2.0), both(x, 2.0), "")


def test_scipys_ufuncs():
    def special(v):
        return scipy.special.erf(v), scipy.special.erfc(v), scipy.special.expit(v)

    v = np.linspace(-3, 3, 7)
    assert_matches(pr.jit(special)(v), special(v), "")


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("np.fft.fft(x)", "numpy.fft.fft"),
        ("np.unwrap(x)", "numpy.unwrap"),
        ("np.emath.sqrt(x)", "sqrt"),
        ("np.gcd(i, 2)", "numpy.gcd"),
        ("np.subtract.reduce(x)", "numpy.subtract.reduce"),
        ("np.add.at(x, 0, 1)", "numpy.add.at"),
        ("np.sum(x, where=b)", "`where` of numpy.sum"),
        ("np.exp(x, where=b)", "`where` of numpy.exp"),
        ("x.max(initial=0)", "`initial` of numpy.max"),
        ("x.reshape(-1, order='F')", "`order` of numpy.reshape"),
        ("np.pad(v, 1, 'reflect', reflect_type='odd')", "`reflect_type` of numpy.pad"),
    ],
)
def test_what_is_lacking_is_named(expression, named):
    with pytest.raises(pr.UnsupportedError, match=f"<string>:1: .*{named} is not supported"):
        traced(expression)


@pytest.mark.parametrize("expression", ["np.exp(x, out=np.ones((3, 4)))", "x.sum(0, out=np.ones(4))"])
def test_out_is_refused(expression):
    evaluate(expression, np, arrays(3))
    with pytest.raises(pr.TraceError, match="cannot write a traced result"):
        traced(expression)


def test_adding_into_a_plain_array_names_the_line():
    def accumulate(v):
        total = np.zeros(3)
        total += v
        return total

    line = inspect.getsourcelines(accumulate)[1] + 2
    with pytest.raises(pr.TraceError, match=f"test_numpy_protocols.py:{line}: .*a = a \\+ b"):
        pr.jit(accumulate)(np.ones(3))
