"""The faults that random programs and review have found, each with its right value."""

import numpy as np
import pytest

import primir as pr
from tests.fuzz.machines import fenced
from tests.semantics.processes import in_new_process


def floats(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(np.float32) / 4 for shape in shapes]


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(("count", "width"), [(2, 1), (10**6, 1), (1000, 19), (10**5, 19)])
def test_a_long_segment_sum_is_blocked(backend, count, width):
    row, segments = np.arange(1, width + 1, dtype=np.float32) / 255, np.ones(300_000, int)
    step = pr.jit(lambda x, segments: pr.segment_sum(x, segments, count), backend=backend)
    totals = step(np.broadcast_to(row, (len(segments), width)), segments)
    np.testing.assert_allclose(totals[1], row * len(segments), rtol=2e-5)
    assert np.count_nonzero(totals) == width


@pytest.mark.parametrize("shape", [(), (3,), (40,), (5, 7)])
@pytest.mark.parametrize("count", [7, 100_000])
def test_a_blocked_scatter_loses_no_update(shape, count):
    rng = np.random.default_rng(0)
    base, updates = (rng.integers(-9, 9, (n, *shape)).astype(np.float32) for n in (count, 5000))
    step, places = pr.jit(lambda x, i, u: pr.at(x)[i].add(u.T)), rng.integers(-count, count, 5000)
    result = step(base, places, updates.T.copy())
    np.add.at(base, places, updates)
    np.testing.assert_array_equal(result, base)
    places[-1] = count
    with pytest.raises(IndexError):
        step(base, places, updates.T.copy())


def test_a_running_total_is_no_place_to_keep_a_costly_value():
    def function(x):
        y = np.exp(np.sin(x))
        return np.sum(y + np.mean(y, -1, keepdims=True), 0)

    x = np.random.default_rng(0).normal(size=(70, 64, 1024)).astype(np.float32)
    np.testing.assert_allclose(pr.jit(function, shapes={"x": "n, 64, 1024"})(x), function(x), rtol=1e-5)


def test_a_gathered_matrix_is_transposed():
    x = np.random.default_rng(0).normal(size=(3, 70, 37)).astype(np.float32)
    step = pr.jit(lambda x, i: x[i].T)
    np.testing.assert_array_equal(step(x, np.array(-2)), x[-2].T)
    with pytest.raises(IndexError):
        step(x, np.array(1 << 40))


@pytest.mark.parametrize("shapes", [None, {"x": "1, 2, n"}])
def test_the_gradient_of_a_convolution_that_reads_only_padding(shapes):
    def loss(x, weight):
        return pr.sum(pr.nn.conv1d(x, weight, padding=1))

    dx, dweight = pr.jit(pr.grad(loss, (0, 1)), shapes=shapes)(np.ones((1, 2, 0)), np.ones((3, 2, 2)))
    assert dx.shape == (1, 2, 0) and not dweight.any()


def test_the_gradient_of_a_wide_concat_of_symbolic_sizes():
    def function(*pieces):
        return pr.sum(pr.concat(pieces) ** 2)

    pieces = [np.full((i % 3, 2), float(i)) for i in range(24)]
    program = pr.trace(function, *(pr.TensorType(f"n{i}, 2", "float64") for i in range(24)))
    np.testing.assert_equal(pr.gradients(program)(*pieces), [function(*pieces), *(2 * x for x in pieces)])


def test_every_width_of_a_pad_may_be_traced():
    step = pr.jit(lambda x, widths: -pr.pad(x, [list(pair) for pair in widths]), shapes={"x": "a, b, c, d"})
    rng = np.random.default_rng(0)
    for _ in range(20):
        x, widths = rng.normal(size=rng.integers(0, 4, 4)), rng.integers(0, 3, (4, 2))
        np.testing.assert_array_equal(step(x, widths), -np.pad(x, widths), strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:1, -1:] + np.arange(5),
        lambda x: np.sum(x[:1, -1:] * np.arange(5)) + 1,
        lambda x: np.sum(x[:1, -1:, None] * np.ones((5, 20)), (0, 1)),
        lambda x: x[:1, -1:] * (x[:1, -6:] @ np.ones((6, 20))),
        lambda x: pr.segment_sum(x[:0, :3], x[:0, -1].astype(int), 2),
    ],
)
def test_nothing_is_read_from_an_axis_that_is_empty(function):
    step = pr.jit(function, shapes={"x": "n, m"})
    # In the empty array, the last column would lie far outside any memory.
    for x in (np.ones((3, 7)), np.ones((0, 1 << 40))):
        np.testing.assert_array_equal(step(x), function(x), strict=True)


def test_a_kernel_with_no_results_reads_nothing():
    step = pr.jit(
        lambda x: x.at[2 : x.shape[0] // 2 : -2].set(-x[2 : x.shape[0] // 2 : -2]), shapes={"x": "n, 2"}
    )
    assert step(np.ones((3, 2), np.float32))[:, 0].tolist() == [1, 1, -1]
    assert step(fenced(np.ones((0, 2), np.float32), at_end=True)).shape == (0, 2)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_deep_matmul_is_blocked(backend):
    a, b = np.full((1, 200_000), 1 / 255, np.float32), np.ones((200_000, 64), np.float32)
    np.testing.assert_allclose(pr.jit(pr.matmul, backend=backend)(a, b), 200_000 / 255, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_vectors_of_integers_divide_exactly(dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    drawn = rng.integers(info.min, info.max, 200, dtype) >> rng.integers(0, info.bits, 200, dtype)
    x = np.concatenate([drawn, np.array([info.min, info.min + 1, info.max - 1, info.max, 1, 3], dtype)])
    with np.errstate(over="ignore"):
        expected = np.divmod(x[:, None], x[x != 0])
    np.testing.assert_equal(pr.jit(lambda a, b: (a // b, a % b))(x[:, None], x[x != 0]), expected)


def test_a_running_total_stays_whole_in_a_nested_tile():
    def function(x, w, v):
        y = np.exp(np.sin(np.tanh(x @ w) @ v))
        return np.sum(y + np.mean(y, -1, keepdims=True), 0)

    arrays = floats((5, 512, 16), (5, 16, 512), (5, 512, 128))
    np.testing.assert_allclose(pr.jit(function)(*arrays), function(*arrays), rtol=1e-4)


def test_a_later_tile_group_reads_the_gradient_of_a_shared_weight():
    def function(w, scale, x):
        z = x * scale[:, None, None]
        slope = pr.grad(lambda w: pr.mean(pr.tanh(pr.tanh(z.reshape(-1, 128) @ w) @ w)))(w)
        return pr.sum(pr.tanh(z * slope[:, None, :]), 0)

    arrays = floats((128, 128), (128,), (128, 16, 128))
    expected = pr.jit(function, backend="reference")(*arrays)
    np.testing.assert_allclose(pr.jit(function)(*arrays), expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize(("places", "repeats"), [([2, 1, 2], 32), ([2], 96)])
def test_a_scatter_at_a_repeated_index(places, repeats):
    step = pr.jit(lambda x, places: pr.segment_sum(x, pr.repeat(places, repeats), 5))
    totals = step(np.ones(96, np.float32), np.array(places))
    np.testing.assert_array_equal(totals, np.bincount(places, minlength=5) * repeats)


def test_the_last_of_transposed_updates_wins():
    x, updates = floats((2, 32), (32, 3, 40))
    places = np.zeros((40, 3), int)
    places[0, 2] = places[1, 0] = 1
    result = pr.jit(lambda x, places, updates: pr.at(x)[places].set(updates.T))(x, places, updates)
    np.testing.assert_array_equal(result, [updates.T[-1, -1], updates.T[1, 0]])


def test_a_long_scatter_keeps_the_sign_of_a_zero_that_it_misses():
    x, updates = np.full((4, 8), -0.0, np.float32), np.ones((100_000, 8), np.float32)
    step = pr.jit(lambda x, places, updates: pr.at(x)[places].add(updates))
    assert np.signbit(step(x, np.ones(len(updates), int), updates)[0]).all()


def test_an_empty_row_checks_no_index():
    step = pr.jit(lambda x, y: pr.sum(x[pr.zeros(y.shape, int)] * y, 1), shapes={"x": "m", "y": "3, m"})
    assert step(np.zeros(0), np.zeros((3, 0))).tolist() == [0, 0, 0]


def test_a_loop_is_not_split_into_two_of_negative_length():
    def function(x, weight, bias):
        return pr.sum(pr.nn.conv1d(x, weight, bias, padding=1, groups=2))

    arrays = np.ones((1, 32, 4)), np.ones((2, 16, 2)), np.ones(2)
    assert pr.jit(function, shapes={"x": "k, 32, m"})(*arrays) == 2 * (4 * 16 * 2 + 5)


def bytes_beside_doubles():
    def function(a, b):
        equal = a == b
        return np.arccosh(a), equal

    compiled, x = pr.jit(function, shapes={"a": "n, m", "b": "n, m"}), np.ones((1, 17))
    return all(compiled(x, x)[1].all() for _ in range(1000))


def test_bytes_beside_doubles_stay_inside_their_buffer():
    """So many masks are live that one is spilled. A store past the end would corrupt the heap."""
    assert in_new_process(bytes_beside_doubles)


def test_a_matmul_reads_overlapping_windows_of_a_transpose():
    def function(x, weight):
        return pr.nn.conv1d(x.T.reshape(1, 1, -1)[..., :24], weight)

    x, weight = floats((5, 4, 3), (8, 1, 5))
    windows = np.lib.stride_tricks.sliding_window_view(x.T.ravel()[:24], 5)
    np.testing.assert_allclose(pr.jit(function)(x, weight)[0], weight[:, 0] @ windows.T, atol=1e-6)


def test_a_negative_size_takes_no_memory_from_the_others():
    def function(x, y):
        z = x[x > 0]
        return pr.cumsum(pr.full((z.shape[0] - 3, 199_000), pr.cumsum(y * z[0])[-1]), axis=0)

    with pytest.raises(pr.ShapeError):
        pr.jit(function)(np.ones(2), np.ones(200_000))


@pytest.mark.parametrize(
    "body",
    [
        lambda a, b: pr.sum(a + b),
        lambda a, b: pr.sum(pr.zeros(a.shape[0] - b.shape[0]) + a[b.shape[0] :]),
        lambda a, b: pr.sort(pr.ones((a.shape[0] - b.shape[0], 100)) * a[0]).max(),
    ],
)
def test_sizes_need_not_fit_where_nothing_runs(body):
    def function(a, b):
        looped = pr.while_loop(lambda total: total > 9, lambda total: total - body(a, b), a.sum())
        return pr.cond(looped > 9, lambda: body(a, b), lambda: looped)

    compiled = pr.jit(function, shapes={"a": "n", "b": "m"})
    assert [compiled(np.ones(n), np.ones(m)) for n, m in [(3, 5), (5, 3)]] == [3, 5]


def test_a_prepared_weight_and_a_kernel_agree_on_a_value():
    (weight,) = floats(256)

    def function(x):
        gate = pr.tanh(pr.asarray(weight))
        return (x + gate * 2).max(0) / 2 - gate

    assert not pr.jit(function)(np.zeros((3, 256), np.float32)).any()


def test_the_text_of_slices_of_slices_can_be_read_back():
    def function(x, y):
        for _ in range(6):
            x = x[x.shape[0] // 2 : -y.shape[0] : 2]
        return x

    program = pr.trace(function, pr.TensorType("n"), pr.TensorType("k"))
    assert len(str(program.outputs[0].shape)) > 1 << 14
    assert str(pr.parse(str(program))) == str(program)
