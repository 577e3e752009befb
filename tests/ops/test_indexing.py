"""Indexing and `at[...]` updates against NumPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import primir as pr

BLOCK = np.arange(60.0).reshape(3, 4, 5)
UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def random_index(rng, shape):
    """An index of any kind, which is usually but not always valid."""
    items, axis = [], 0
    while axis < len(shape) and rng.random() < 0.85:
        size, kind = shape[axis], rng.integers(11)
        if kind < 2:
            items.append(int(rng.integers(-size - (kind == 0), size + 1)))
        elif kind < 5:
            start, stop = (None if rng.random() < 0.3 else int(rng.integers(-6, 7)) for _ in range(2))
            items.append(slice(start, stop, rng.choice([None, 1, 2, 3, -1, -2])))
        elif kind < 7:
            items.append(rng.integers(-size, max(size, 1), [(), (1,), (2,), (3, 1), (3, 2)][rng.integers(5)]))
        elif kind == 7:
            items.append(np.asarray(rng.random(shape[axis : axis + rng.integers(3)]) < 0.6))
            axis += items[-1].ndim - 1
        elif kind == 8 and not any(item is ... for item in items):
            items.append(...)
            axis += rng.integers(len(shape) - axis + 1) - 1
        else:
            items.append(None)
            axis -= 1
        axis += 1
    return tuple(items)


def random_cases(seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        x = rng.normal(size=rng.choice([0, 1, 2, 3, 4, 5], rng.integers(5), p=[0.04, 0.16, *[0.2] * 4]))
        yield rng, np.asarray(x), random_index(rng, x.shape)


def with_symbolic_sizes(function, x, index, *rest):
    """`function(x, index, *rest)`, where the sizes of `x` are symbols and the index's arrays are traced."""
    arrays = {i: item for i, item in enumerate(index) if isinstance(item, np.ndarray)}

    def traced(x, arrays, rest):
        return function(x, tuple(arrays.get(i, item) for i, item in enumerate(index)), *rest)

    shapes = {"x": ", ".join("abcd"[: x.ndim])}
    return pr.jit(traced, shapes=shapes, backend="reference")(x, arrays, rest)


def directly(function, *arguments):
    return function(*arguments)


def read(x, index):
    return pr.at(x)[index].get()


@pytest.mark.parametrize("run", [directly, with_symbolic_sizes])
def test_random_indices_read_what_numpy_reads(run):
    valid = 0
    for _, x, index in random_cases(0, 400):
        try:
            expected = x[index]
        except IndexError:
            if x.size:
                with pytest.raises((IndexError, pr.ShapeError)):
                    run(read, x, index)
            continue
        valid += 1
        assert_array_equal(run(read, x, index), expected, f"{x.shape} at {index}", strict=True)
    assert valid > 300


@pytest.mark.parametrize("run", [directly, with_symbolic_sizes])
def test_random_updates_write_what_numpy_writes(run):
    for rng, x, index in random_cases(1, 400):
        try:
            places = np.arange(x.size).reshape(x.shape)[index]
        except IndexError:
            continue
        mode = rng.choice(["set", *UFUNCS])
        values = rng.normal(size=places.shape[rng.integers(places.ndim + 1) :])
        expected, spread = x.flatten(), np.broadcast_to(values, places.shape).ravel()
        if mode == "set":
            expected[places.ravel()] = spread
        else:
            UFUNCS[mode].at(expected, places.ravel(), spread)
        actual = run(lambda x, index, v, mode=mode: getattr(pr.at(x)[index], mode)(v), x, index, values)
        assert_array_equal(actual, expected.reshape(x.shape), f"{mode} on {x.shape} at {index}", strict=True)


def test_one_compilation_serves_every_size():
    def select(x, i):
        n = x.shape[0]
        reads = x[1:], x[::-2, None], x[n // 2 :, -1], x[x > 4], x[x[:, 0] > 2, ::2], x[:, i], x[..., i, None]
        return *reads, pr.at(x)[1::2, i].add(1), pr.at(x)[-2:, 1:].set(7), pr.at(x)[x > 4].multiply(2)

    compiled = pr.jit(select, shapes={"x": "n, 3", "i": "k"})
    for n, i in [(7, [2, -3, 2]), (1, [0]), (0, [1, 1]), (2, []), (37, [1] * 20)]:
        x, i = np.arange(3.0 * n).reshape(n, 3), np.array(i, int)
        for actual, expected in zip(compiled(x, i), select(x, i), strict=True):
            assert_array_equal(actual, expected, strict=True)
    assert compiled.compilations == 1


def op_names(function, *types):
    return {op.name for op in pr.decompose(pr.trace(function, *types)).ops} - {"require", "constant"}


def test_basic_indexing_is_views_only():
    names = op_names(lambda x: x[-1, None, ..., x.shape[1] - 2, 5:1:-2], pr.TensorType("n, m, 7", "float32"))
    assert names == {"slice_axis", "reshape"}


def test_slices_and_masks_update_without_a_scatter():
    def update(x):
        return x.at[1:-1, 0].add(1.0), x.at[::-2].set(x[0]), x.at[x < 0].set(0), x.at[:, x[0] < 0].max(1)

    assert not op_names(update, pr.TensorType("n, 5", "float32")) & {"scatter", "gather", "bind_size"}


def test_a_known_mask_gives_a_static_size():
    program = pr.trace(lambda x: x[:, np.array([True, False, True])], pr.TensorType("4, 3", "float32"))
    assert program.outputs[0].shape == (4, 2)


def test_slices_take_extreme_bounds():
    big = 2**63 - 1
    slices = [
        np.s_[-big - 1 : big],
        np.s_[big : -big - 1 : -1],
        np.s_[::big],
        np.s_[:: -big - 1],
        np.s_[big:],
    ]
    x = np.arange(5)
    for actual, part in zip(pr.jit(lambda x: [x[s] for s in slices], shapes={"x": "n"})(x), slices):
        assert_array_equal(actual, x[part])
    program = pr.trace(lambda x: x[..., 1:2], pr.TensorType("n, 460, 12", "float32"))
    assert program.outputs[0].shape[1:] == (460, 1)


def test_traced_scalars_index_and_bound_slices():
    def select(x, i, j):
        return x[i], x[:, i], x[i:j], x[j:i:-1], pr.at(x)[i:j].set(0), pr.at(x)[i, 1:].add(1)

    compiled = pr.jit(select)
    for i, j in [(0, 2), (-1, 9), (1, -1), (2, -9)]:
        for actual, expected in zip(compiled(BLOCK, i, j), select(BLOCK, i, j), strict=True):
            assert_array_equal(actual, expected, strict=True)
    assert compiled.compilations == 1


def test_lists_and_python_booleans_index():
    def select(x):
        return (
            x[[]],
            x[[0, -1], :, [[1], [2]]],
            x[[True, False, True]],
            x[True],
            x[0, False],
            x[[x.shape[0] - 1, 0]],
        )

    for actual, expected in zip(pr.jit(select, shapes={"x": "n, 4, 5"})(BLOCK), select(BLOCK), strict=True):
        assert_array_equal(actual, expected, strict=True)


def test_indices_that_depend_on_data_are_checked():
    x = np.array([1, 2, 3, 4, 5])
    lookup = pr.jit(lambda x, i: x[i], shapes={"i": "k"})
    write = pr.jit(lambda x, i: x.at[i].add(1), shapes={"i": "k"})
    assert lookup(x, np.array([-1, -3, 0])).tolist() == [5, 3, 1]
    for function in (lookup, write):
        for bad in (5, -6, 2**62):
            with pytest.raises(IndexError) as caught:
                function(x, np.array([0, bad]))
            assert isinstance(caught.value, pr.Error)
    with pytest.raises(IndexError):
        lookup(x, np.array([2**64 - 1], np.uint64))


def test_an_integer_is_checked_against_a_symbolic_size_when_it_runs():
    third_from_end = pr.jit(lambda x: x[-3], shapes={"x": "n"})
    assert third_from_end(np.arange(4)) == 1
    with pytest.raises(pr.OutOfRangeError, match="index -3"):
        third_from_end(np.arange(2))
    first_positive = pr.jit(lambda x: x[x > 0][0])
    assert first_positive(np.array([-1, 4, 2])) == 4
    with pytest.raises(pr.OutOfRangeError, match="index 0"):
        first_positive(np.array([-1, -4, -2]))


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (3, "index 3 is out of range for axis 0 of size 3"),
        ((0, -5), "index -5 is out of range for axis 1"),
        ((0, 0, 0, 0), "too many indices"),
        ((..., 0, ...), "one ellipsis"),
        (1.0, "not float64"),
        ("a", "not str"),
        (np.ones(4, bool), "mask"),
        (([0, 1], [0, 1, 2]), "cannot index together"),
    ],
)
def test_a_bad_index_fails_while_tracing(index, message):
    with pytest.raises(pr.OutOfRangeError, match=rf"test_indexing.py.*{message}"):
        pr.trace(lambda x: x[index], BLOCK)


def test_updates_keep_the_dtype_and_leave_the_array_alone():
    x = np.arange(4, dtype=np.int8)
    assert_array_equal(pr.at(x)[1:3].set([[7.9, 8]]), np.int8([0, 7, 8, 3]), strict=True)
    assert_array_equal(pr.at(x)[[0, 0]].add(np.int64(3)), np.int8([6, 1, 2, 3]), strict=True)
    assert x.tolist() == [0, 1, 2, 3]
    with pytest.raises(pr.ArgumentTypeError, match="floats into int8"):
        pr.at(x)[0].multiply(0.5)
    with pytest.raises(pr.ShapeError, match=r"\(3,\) do not fit"):
        pr.at(x)[:2].set(np.ones(3))


@pytest.mark.parametrize("mode", ["set", "add", "multiply", "max"])
def test_update_gradients_match_pytorch_with_repeats_and_zeros(mode):
    x, values, index = np.array([1.0, 0, 3, -2]), np.array([2.0, 0, 5, -1, 4]), np.array([2, 0, 2, 1, -2])

    def loss(x, values):
        return pr.sum(pr.sin(getattr(x.at[index], mode)(values)))

    leaves = [torch.tensor(array, requires_grad=True) for array in (x, values)]
    combine = {"set": lambda a, b: b, "add": torch.add, "multiply": torch.mul, "max": torch.maximum}[mode]
    elements = list(leaves[0])
    for i, value in zip(index, leaves[1]):
        elements[i] = combine(elements[i], value)
    expected = torch.autograd.grad(torch.stack(elements).sin().sum(), leaves)
    for actual, wanted in zip(pr.jit(pr.grad(loss, (0, 1)))(x, values), expected):
        assert_allclose(actual, wanted, atol=1e-14)


def test_read_gradients_match_pytorch():
    def loss(x):
        return (x[x > 20] ** 2).sum() + (x[[0, 0, 2], 1:, [1, 1, -1]] ** 3).sum() + x[1, ::2].sum()

    actual = pr.jit(pr.grad(loss), shapes={"x": "a, b, c"})(BLOCK)
    assert_allclose(actual, torch.func.grad(loss)(torch.tensor(BLOCK)))


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_vmap_of_indexing_matches_a_loop(axes):
    def select(x, i):
        at = pr.at(x)
        return at[:, i].get(), at[i[0]].get(), at[1:, i].multiply(2), at[i, i].set(-1), at[x > 25].set(0)

    indices = np.array([[0, 3], [2, 2], [-1, 1]])
    batch = [a if axis == 0 else a[0] for a, axis in zip((BLOCK, indices), axes)]
    rows = [select(*(a[k] if axis == 0 else a for a, axis in zip(batch, axes))) for k in range(3)]
    for actual, expected in zip(pr.jit(pr.vmap(select, axes))(*batch), zip(*rows), strict=True):
        assert_array_equal(actual, np.stack(expected), strict=True)


def test_take_matches_numpy():
    for indices, axis in [([3, -1], 1), ([[59, 0]], None), (2, -1), (np.int8([[0], [1]]), 0), ([], 2)]:
        assert_array_equal(pr.take(BLOCK, indices, axis), np.take(BLOCK, indices, axis), strict=True)
    rng = np.random.default_rng(2)
    for x, shape, axis in [(BLOCK, (3, 7, 5), 1), (BLOCK, (1, 4, 2), -1), (BLOCK[:, :1], (2, 6, 5), 0)]:
        indices = rng.integers(-3, 3, shape)
        assert_array_equal(pr.take_along_axis(x, indices, axis), np.take_along_axis(x, indices, axis))
    with pytest.raises(pr.ShapeError, match="rank 3"):
        pr.take_along_axis(BLOCK, np.array([0]))
    with pytest.raises(pr.ArgumentTypeError, match="integers"):
        pr.take(BLOCK, [True, False, True], 0)


def test_nonzero_matches_numpy():
    compiled, rng = pr.jit(pr.nonzero, shapes={"x": "a, b, c"}), np.random.default_rng(3)
    for shape in [(3, 4, 5), (1, 1, 1), (2, 0, 3), (2, 3, 0)]:
        x = rng.choice([0, -0.0, 2, np.nan], shape)
        assert_array_equal(compiled(x), np.nonzero(x), strict=True)


def test_segment_sum_takes_a_symbolic_or_traced_count():
    def sums(data, ids, nodes, count):
        return pr.segment_sum(data, ids, nodes.shape[0]), pr.segment_sum(data, ids, num_segments=count)

    compiled, rng = pr.jit(sums, shapes={"data": "e, 3", "ids": "e", "nodes": "n"}), np.random.default_rng(4)
    for edges, count in [(20, 4), (1, 1), (0, 2), (0, 0)]:
        data, ids = rng.normal(size=(edges, 3)), rng.integers(max(count, 1), size=edges)
        for actual in compiled(data, ids, np.zeros(count), count):
            assert_allclose(actual, (ids == np.arange(count)[:, None]) @ data, atol=1e-14, strict=True)
    assert compiled.compilations == 1
    for bad in (2, -1):
        with pytest.raises(IndexError):
            pr.segment_sum(np.ones(2), [0, bad], 2)
