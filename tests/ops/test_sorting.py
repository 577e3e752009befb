"""Sorting, searching, distinct elements and cumulative ops."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import primir as pr

AWKWARD = np.array([-np.inf, -1, -0.0, 0, 2, 2.5, np.inf, np.nan])


def assert_all_equal(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        assert_array_equal(a, np.asarray(b), strict=True)


def test_sorting_is_stable_both_ways_with_nan_largest():
    cases = [(axis, descending) for axis in (0, -1) for descending in (False, True)]
    compiled = pr.jit(
        lambda x: [(pr.sort(x, a, descending=d), pr.argsort(x, a, descending=d)) for a, d in cases],
        shapes={"x": "n, m"},
    )
    rng = np.random.default_rng(0)
    for shape in [(9, 37), (1, 1), (0, 3), (3, 0)]:
        x = rng.choice(AWKWARD, shape)
        for actual, (axis, descending) in zip(compiled(x), cases):
            assert_all_equal(
                actual, torch.sort(torch.tensor(x), dim=axis, descending=descending, stable=True)
            )
    assert compiled.compilations == 1


@pytest.mark.parametrize(
    "x", [np.int8([-128, 127, 0]), np.uint64([0, 2**64 - 1, 5]), np.array([False, True, False])]
)
def test_descending_order_survives_extreme_integers(x):
    assert_array_equal(pr.sort(x, descending=True), np.sort(x)[::-1], strict=True)


def test_top_k_prefers_the_first_of_equals():
    x = np.array([[1.0, 5, 5, 0], [7, 7, 7, 9]])
    values, indices = pr.jit(lambda x: pr.top_k(x, x.shape[1] // 2), shapes={"x": "n, m"})(x)
    assert (values.tolist(), indices.tolist()) == ([[5, 5], [9, 7]], [[1, 2], [3, 0]])
    assert pr.top_k(x, 1, axis=0, largest=False).values.tolist() == [[1, 5, 5, 0]]
    assert pr.top_k(x, 0).indices.shape == (2, 0)
    with pytest.raises(pr.ShapeError, match="k cannot exceed"):
        pr.top_k(x, 5)


@pytest.mark.parametrize("values", [AWKWARD, np.uint8([0, 7, 255]), np.array([False, True])])
def test_top_k_of_few_elements_agrees_with_a_stable_sort(values):
    x = np.random.default_rng(0).choice(values, (9, 20))
    both = pr.jit(lambda x: [pr.top_k(x, 19, largest=largest).indices for largest in (False, True)])
    descending = 19 - np.argsort(x[:, ::-1], stable=True)[:, ::-1]
    assert_all_equal(both(x), [np.argsort(x, stable=True)[:, :19], descending[:, :19]])


def test_sorting_differentiates_under_vmap():
    x = np.random.default_rng(1).normal(size=(3, 6))
    actual = pr.jit(pr.vmap(pr.grad(lambda x: pr.sort(x) @ np.arange(6.0) + pr.top_k(x, 2).values.prod())))(x)
    t = torch.tensor(x, requires_grad=True)
    (t.sort().values @ torch.arange(6.0).double() + t.topk(2).values.prod(1)).sum().backward()
    assert_allclose(actual, t.grad)


def test_searchsorted_matches_numpy():
    def search(xp, table, values):
        ascending = xp.sort(table)
        return [
            xp.searchsorted(ascending, values),
            xp.searchsorted(ascending, values, side="right"),
            xp.searchsorted(table, 2, sorter=xp.argsort(table)),
        ]

    compiled, rng = pr.jit(lambda x, v: search(pr, x, v), shapes={"x": "n"}), np.random.default_rng(2)
    for n in (13, 0, 1, 2, 3, 4, 31, 32):
        table, values = rng.choice(AWKWARD, n), AWKWARD.reshape(2, 4)
        assert_all_equal(compiled(table, values), search(np, table, values))
        assert_all_equal(search(pr, table, values), search(np, table, values))
    with pytest.raises(pr.ArgumentError, match="side"):
        pr.searchsorted(table, 1, side="middle")


def test_interpolation_by_search_has_the_slope_of_its_segment():
    def interpolate(x, knots, heights):
        i = pr.searchsorted(knots, x) - 1
        return heights[i] + (x - knots[i]) * (heights[i + 1] - heights[i]) / (knots[i + 1] - knots[i])

    slopes = pr.vmap(pr.grad(interpolate), (0, None, None))
    compiled = pr.jit(lambda x, knots: slopes(x, knots, knots**2), shapes={"knots": "n"})
    assert_allclose(compiled(np.array([0.5, 3.5, 1.1]), np.arange(5.0)), [1, 7, 3])


def test_distinct_elements_match_numpy():
    def distinct(xp, x):
        return [*xp.unique_all(x), *xp.unique_counts(x), *xp.unique_inverse(x)]

    def numpy_forms(x):
        return [np.unique(x), *np.unique(x, True, return_counts=True), np.argwhere(x), np.flatnonzero(x)]

    compiled = pr.jit(lambda x: distinct(pr, x) + numpy_forms(x), shapes={"x": "n, m"})
    rng = np.random.default_rng(3)
    for shape in [(2, 7), (1, 1), (0, 3)]:
        x = rng.choice([-1, 0, 2, 3, np.nan], shape)
        assert_all_equal(compiled(x), distinct(np, x) + numpy_forms(x))
    assert compiled.compilations == 1
    assert pr.unique_values([3, 1, 3]).tolist() == [1, 3]


def test_vmap_refuses_sizes_that_differ_by_example():
    with pytest.raises(pr.UnsupportedError, match="depends on each example"):
        pr.vmap(pr.unique_values)(np.eye(3))


@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
def test_cumulative_ops_match_numpy(dtype):
    def running(x):
        return [
            np.cumulative_sum(x, axis=0),
            np.cumulative_sum(x, axis=-1, dtype=np.float64, include_initial=True),
            np.cumulative_prod(x, axis=1),
            np.cumulative_prod(x, axis=0, dtype=np.int16, include_initial=True),
            x.cumsum(),
            np.cumprod(x),
            np.sort(x, axis=None, kind="mergesort"),
        ]

    compiled, rng = pr.jit(running, shapes={"x": "n, m"}), np.random.default_rng(4)
    for shape in [(4, 5), (1, 1), (0, 3), (3, 0)]:
        x = rng.integers(-2, 4, shape).astype(dtype)
        assert_all_equal(compiled(x), running(x))
    with pytest.raises(pr.ArgumentError, match="needs an axis"):
        pr.cumulative_sum(x)


def test_cumulative_product_has_three_right_derivatives_at_zeros():
    def by_hand(x):
        return x[0] + x[0] * x[1] + x[0] * x[1] * x[2] + x[0] * x[1] * x[2] * x[3]

    x, ours, theirs = np.array([0.0, 2, 0, 3]), lambda x: pr.sum(pr.cumulative_prod(x)), by_hand
    for _ in range(3):
        ours, theirs = pr.jacrev(ours), torch.func.jacrev(theirs)
        assert_array_equal(pr.jit(ours)(x), theirs(torch.tensor(x)))
