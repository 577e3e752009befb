import jax
import ml_dtypes
import numpy as np
import pytest
from scipy import stats

import primir as pr
from primir import random
from primir.frontend.tracing import eager
from primir.ops.library.random import threefry

KEY = random.key(42)


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_threefry_known_answers(key, counter, expected):
    assert tuple(eager(threefry)(*np.uint32([*key, *counter]))) == expected


def test_keys_and_bits_are_those_of_jax():
    def draw(random, key):
        return [
            key,
            random.split(key),
            random.split(key, (2, 3)),
            random.fold_in(key, 7),
            *(random.bits(key, (3, 19), dtype) for dtype in ("uint8", "uint32", "uint64")),
            *(random.uniform(key, (37,), dtype) for dtype in ("float16", "float32", "float64")),
            random.uniform(key, (37,), "float32", -2, 6),
            random.bernoulli(key, np.float32(0.3), (5, 19)),
            random.bernoulli(key, np.linspace(0, 1, 19)),
        ]

    seed = 2**40 + 5
    with jax.enable_x64():
        expected = draw(jax.random, jax.random.PRNGKey(seed))
    for found, wanted in zip(
        pr.jit(lambda seed: draw(random, random.key(seed)))(seed), expected, strict=True
    ):
        np.testing.assert_array_equal(found, np.asarray(wanted), strict=True)


def test_a_value_depends_on_the_key_and_its_index_alone():
    draw = pr.jit(lambda key, x: random.normal(key, x.shape), shapes={"x": "n, m"})
    whole = draw(KEY, np.empty((1, 60)))[0]
    for shape in [(0, 3), (1, 1), (7, 5), (3, 20)]:
        np.testing.assert_array_equal(draw(KEY, np.empty(shape)).ravel(), whole[: np.prod(shape)])
    assert draw.compilations == 1
    assert not np.isin(draw(random.key(43), np.empty((1, 60))), whole).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normal_is_normal(dtype):
    x = pr.jit(lambda key: random.normal(key, 200_000, dtype))(KEY)
    assert x.dtype == dtype
    assert stats.kstest(x, "norm").pvalue > 0.01
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 0.01


def test_bfloat16_stays_below_one():
    x = random.uniform(KEY, 5000, ml_dtypes.bfloat16).astype(float)
    np.testing.assert_array_equal(np.unique(x), np.arange(128) / 128)


def test_randint_covers_its_range_evenly():
    def draw(key):
        return (
            random.randint(key, 70_000, -3, 4),
            random.randint(key, 5000, 0, 256, "uint8"),
            random.randint(key, 5000, -(2**63), 2**63 - 1, "int64"),
            random.randint(key, 2, np.array([5, 9]), 5),
        )

    small, bytes, wide, empty = pr.jit(draw)(KEY)
    values, counts = np.unique(small, return_counts=True)
    np.testing.assert_array_equal(values, np.arange(-3, 4, dtype=np.int32), strict=True)
    assert stats.chisquare(counts).pvalue > 0.01
    assert len(np.unique(bytes)) == 256
    assert stats.kstest(wide / 2.0**64 + 0.5, "uniform").pvalue > 0.01
    np.testing.assert_array_equal(empty, [5, 9])


def test_every_permutation_is_as_likely():
    orders = pr.jit(pr.vmap(lambda key: random.permutation(key, 4)))(random.split(KEY, 12_000))
    np.testing.assert_array_equal(np.sort(orders), np.tile(np.arange(4), (12_000, 1)))
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.01


def test_permutation_of_an_array():
    x = np.arange(24).reshape(3, 8)
    np.testing.assert_array_equal(random.permutation(KEY, x, 1), x[:, random.permutation(KEY, 8)])
    apart = random.permutation(KEY, x, 1, independent=True)
    np.testing.assert_array_equal(np.sort(apart), x)
    assert len(np.unique(apart % 8, axis=0)) == 3


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda: random.key(0.5), "integer"),
        (lambda: random.normal(0), "pr.random.key"),
        (lambda: random.normal(random.split(KEY)), "vmap"),
        (lambda: random.uniform(KEY, (), "int32"), "float"),
        (lambda: random.uniform(KEY, 2, maxval=np.ones(3)), "broadcast"),
        (lambda: random.randint(KEY, (), 0, 300, "uint8"), "does not fit"),
    ],
)
def test_bad_arguments_name_the_cause(function, cause):
    with pytest.raises(pr.Error, match=cause):
        function()
