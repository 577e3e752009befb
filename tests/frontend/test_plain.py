"""Calls outside `jit`: traced once when small, and native when large."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import primir as pr
from primir.runtime import compiler

X = np.random.default_rng(0).standard_normal((512, 300))


@pytest.fixture
def built(monkeypatch, tmp_path):
    """The graphs that are compiled."""
    graphs, build = [], compiler.build_module
    monkeypatch.setenv("PRIMIR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "build_module", lambda *args: graphs.append(args[0]) or build(*args))
    return graphs


def test_small_calls_do_not_load_llvm():
    code = (
        "import sys, numpy as np, primir as pr; x = np.ones(9); pr.nn.gelu(x); pr.grad(pr.sum)(x);"
        "assert 'llvmlite' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_repeated_call_sees_new_contents_and_tells_equal_numbers_apart():
    x = np.arange(3, dtype=np.int32)
    for _ in range(2):
        assert [pr.add(x, number).dtype for number in (1, 1.0)] == [np.int32, (x + 1.0).dtype]
        assert [np.signbit(pr.copysign(X[0], zero))[0] for zero in (0.0, -0.0)] == [False, True]
        np.testing.assert_array_equal(pr.repeat(x, x), np.repeat(x, x))
        assert not np.shares_memory(pr.reshape(x, (3,)), x)
        x += 1


def test_a_repeated_call_that_fails_names_its_own_line():
    pr.take(X[0], np.array([1]))
    with pytest.raises(pr.Error, match=f"test_plain.py:{sys._getframe().f_lineno + 1}"):
        pr.take(X[0], np.array([300]))


def test_large_calls_share_code_between_sizes(built):
    for rows in (512, 511, 510, 509):
        np.testing.assert_allclose(pr.erf(X[:rows]), special.erf(X[:rows]), rtol=1e-14)
    assert len(built) == 2


def test_a_large_transform_shares_code_between_contents_and_scalars(built):
    for scale in (0.3, 0.7):
        other = X * scale
        slope = pr.grad(lambda x: (pr.sin(x) * other).sum() * scale)(X[::-1])  # noqa: B023
        np.testing.assert_allclose(slope, np.cos(X[::-1]) * other * scale, atol=1e-14)
    assert len(built) == 1
