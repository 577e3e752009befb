"""Stability, saturation, arithmetic cost and refusals of `pr.nn`."""

from collections import Counter
from functools import partial

import mpmath
import numpy as np
import pytest

import primir as pr
from primir import nn

INF = np.inf
SCALE = np.linspace(1, 2, 64, dtype=np.float32)


def sigmoid(x):
    return 1 / (1 + mpmath.exp(-x))


def softplus(x):
    return mpmath.log1p(mpmath.exp(x))


def gelu_tanh(x):
    return x * sigmoid(2 * mpmath.sqrt(2 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3))


# Each function, its definition, and its value and slope at -inf and at +inf.
SMOOTH = {
    "sigmoid": (nn.sigmoid, sigmoid, [0, 1], [0, 0]),
    "logsigmoid": (nn.logsigmoid, lambda x: -softplus(-x), [-INF, 0], [1, 0]),
    "silu": (nn.silu, lambda x: x * sigmoid(x), [0, INF], [0, 1]),
    "softplus": (nn.softplus, softplus, [0, INF], [0, 1]),
    "gelu": (nn.gelu, lambda x: x * mpmath.ncdf(x), [0, INF], [0, 1]),
    "gelu_tanh": (partial(nn.gelu, approximate="tanh"), gelu_tanh, [0, INF], [0, 1]),
    "mish": (nn.mish, lambda x: x * mpmath.tanh(softplus(x)), [0, INF], [0, 1]),
}


def derivatives(function, x):
    """Orders 0 to 3 of an element-wise function, in reverse mode and then in forward mode."""
    reverse, forward = [function], [function]
    for _ in range(3):
        reverse.append(pr.grad(lambda x, f=reverse[-1]: pr.sum(f(x))))
        forward.append(lambda x, f=forward[-1]: pr.jvp(f, (x,), (pr.ones_like(x),))[1])
    return pr.stack([f(x) for f in reverse + forward]).reshape(2, 4, -1)


@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives_at_zero_and_at_saturation(name):
    function, exact, limits, slopes = SMOOTH[name]
    points = [-1000, -100, -12, -1, 0, 1, 12, 100, 1000]
    with mpmath.workdps(60):
        finite = [[float(mpmath.diff(exact, x, order)) for x in points] for order in range(4)]
    expected = np.hstack([finite, [limits, slopes, [0, 0], [0, 0]], np.full((4, 1), np.nan)])
    x = np.array([*points, -INF, INF, np.nan])
    single, double = pr.jit(lambda *xs: [derivatives(function, x) for x in xs])(x.astype(np.float32), x)
    for mode in range(2):
        np.testing.assert_allclose(single[mode], expected, rtol=1e-6, atol=4e-6)
        np.testing.assert_allclose(double[mode], expected, rtol=1e-14, atol=1e-14)


def test_piecewise_activations_pass_nan_and_have_limits():
    limits = {
        nn.relu: [0, INF],
        nn.relu6: [0, 6],
        nn.leaky_relu: [-INF, INF],
        nn.elu: [-1, INF],
        nn.celu: [-1, INF],
        nn.hardtanh: [-1, 1],
        nn.hardsigmoid: [0, 1],
        nn.hardswish: [0, INF],
        nn.softsign: [-1, 1],
    }
    found = pr.jit(lambda x: [derivatives(f, x) for f in limits])(np.float32([-INF, INF, np.nan]))
    for orders, values in zip(found, limits.values()):
        np.testing.assert_array_equal(orders[0, 0], [*values, np.nan])
        assert np.isfinite(orders[:, 1:, :2]).all()


def test_layer_norm_centres_before_it_squares():
    found = pr.jit(lambda x: nn.layer_norm(x, 4))(np.float32([40000, 40001, 40002, 40003]))
    np.testing.assert_allclose(found, [-1.3416, -0.4472, 0.4472, 1.3416], atol=1e-4)


def test_softmax_of_extreme_rows():
    x = np.float32([[-INF, -INF], [-INF, 3], [1e30, 1e30], [-2000, -1000]])
    probabilities, logs = pr.jit(lambda x: (nn.softmax(x), nn.log_softmax(x)))(x)
    np.testing.assert_array_equal(probabilities, [[np.nan] * 2, [0, 1], [0.5, 0.5], [0, 1]])
    np.testing.assert_allclose(logs, [[np.nan] * 2, [-INF, 0], [-np.log(2)] * 2, [-1000, 0]], rtol=1e-6)


def test_a_near_certainty_keeps_its_tiny_loss():
    logs, loss = pr.jit(lambda x: (nn.log_softmax(x), nn.cross_entropy(x, 0)))(np.float32([0, -18, -18]))
    np.testing.assert_allclose([-logs[0], loss], 2 * np.exp(-18), rtol=1e-6)


def test_an_empty_axis_gives_an_empty_softmax_but_has_no_maximum():
    def functions(x):
        attended = nn.scaled_dot_product_attention(np.ones((3, 2), np.float32), x.T, x.T)
        return nn.softmax(x), pr.grad(lambda x: pr.sum(nn.log_softmax(x)))(x), attended

    empty = np.zeros((2, 0), np.float32)
    np.testing.assert_equal(pr.jit(functions, shapes={"x": "2, n"})(empty), (empty, empty, np.zeros((3, 2))))
    with pytest.raises(pr.ShapeError, match="empty axis"):
        pr.jit(lambda x: pr.max(x, axis=1), shapes={"x": "2, n"})(empty)


def test_a_fully_masked_query_gives_zero_to_every_order():
    keys, mask = np.float32([[1, 2], [3, -1]]), np.zeros((1, 2), bool)
    attend = partial(nn.scaled_dot_product_attention, key=keys, value=keys, attn_mask=mask)
    np.testing.assert_array_equal(pr.jit(lambda q: derivatives(attend, q))(keys[:1]), 0)


def test_losses_survive_certainty():
    def losses(logits, x, p):
        return (
            pr.value_and_grad(nn.cross_entropy)(logits, np.array([1, 0])),
            pr.value_and_grad(nn.binary_cross_entropy_with_logits)(x, np.float32([0, 1, 0, 1])),
            pr.value_and_grad(nn.binary_cross_entropy)(p, np.float32([0, 1, 1, 0])),
            pr.value_and_grad(nn.kl_div)(x[:2], np.float32([0, 0])),
        )

    inputs = [[-INF, 0], [-1000, 1000]], [-INF, INF, 100, -100], [0, 1, 0, 1]
    expected = [
        (1000, [[0, 0], [-0.5, 0.5]]),
        (50, [0, 0, 0.25, -0.25]),
        (50, [0, 0, -2.5e11, 2.5e11]),
        (0, [0, 0]),
    ]
    for found, wanted in zip(pr.jit(losses)(*map(np.float32, inputs)), expected):
        for a, b in zip(found, wanted):
            np.testing.assert_allclose(a, b, rtol=1e-6)


def test_half_floats_round_once():
    x = np.random.default_rng(0).normal(300, 100, (3, 50)).astype(np.float16)
    for function in (nn.softmax, nn.gelu, partial(nn.layer_norm, normalized_shape=50), nn.normalize):
        np.testing.assert_array_equal(
            function(x), function(x.astype(np.float32)).astype(x.dtype), strict=True
        )


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: nn.cross_entropy(x, i),
        pr.grad(nn.cross_entropy),
        lambda x, i: nn.nll_loss(x, i),
        lambda x, i: nn.embedding(i, x.T),
        lambda x, i: nn.one_hot(i, 3),
    ],
)
def test_an_index_out_of_range_raises(function):
    compiled, x = pr.jit(function), np.zeros((2, 3), np.float32)
    compiled(x, np.array([0, 2]))
    for label in (3, -1):
        with pytest.raises(IndexError):
            compiled(x, np.array([0, label]))


@pytest.mark.parametrize(
    ("function", "budget"),
    [
        (lambda x, labels: nn.softmax(x), {"exp": 1, "multiply": 3, "sum": 2}),
        (lambda x, labels: nn.layer_norm(x, 64, SCALE), {"multiply": 6, "sum": 4}),
        (lambda x, labels: nn.rms_norm(x, 64, SCALE), {"multiply": 6, "sum": 2}),
        (lambda x, labels: nn.cross_entropy(x, labels), {"exp": 1, "multiply": 1, "sum": 1}),
        (lambda x, labels: nn.gelu(x), {"exp": 1, "erf": 1, "multiply": 7}),
        (lambda x, labels: nn.silu(x), {"exp": 1, "divide": 1, "multiply": 3}),
    ],
)
def test_a_gradient_costs_what_a_derivation_by_hand_does(function, budget):
    def gradient(x, labels):
        y, pull = pr.vjp(lambda x: function(x, labels), x)
        return pull(x if y.ndim else x[0, 0])

    program = pr.trace(gradient, pr.TensorType("8, 64"), pr.TensorType("8", "int64"))
    costly = {"exp", "erf", "log", "sqrt", "divide", "multiply", "sum", "scatter"}
    ops = pr.simplify(pr.decompose(program)).graph.ops
    assert Counter(op.name for op in ops if op.name in costly and op.operands[0].shape == (8, 64)) == budget


@pytest.mark.parametrize(
    "function",
    [
        lambda x, labels: nn.softmax(x),
        lambda x, labels: nn.log_softmax(x),
        lambda x, labels: nn.layer_norm(x, 64, SCALE, SCALE),
        lambda x, labels: nn.rms_norm(x, 64, SCALE),
        lambda x, labels: nn.cross_entropy(x, labels, reduction="none"),
    ],
)
def test_a_row_function_and_its_gradient_are_one_kernel_each(function):
    def gradient(x, labels):
        y, pull = pr.vjp(lambda x: function(x, labels), x)
        return pull(x if y.ndim == 2 else x[:, 0])

    for traced in (function, gradient):
        lowered = pr.lower(pr.trace(traced, pr.TensorType("n, 64"), pr.TensorType("n", "int64")))
        assert sum("kernel_name" in op.attrs for op in lowered.ops) == 1


def test_dropout_keeps_its_mask_under_recompute():
    def both(key, x):
        y, pull = pr.vjp(pr.checkpoint(lambda x: nn.dropout(key, x, 0.25)), x)
        return y, pull(x)[0]

    x = np.ones(10_000, np.float32)
    y, gradient = pr.jit(both)(pr.random.key(0), x)
    np.testing.assert_array_equal(y, gradient)
    assert set(y) == {0, np.float32(4 / 3)}
    assert abs(np.mean(y == 0) - 0.25) < 0.02
    np.testing.assert_array_equal(nn.dropout(pr.random.key(0), x, 1), 0)
    np.testing.assert_array_equal(nn.dropout(None, x, training=False), x)


def test_attention_drops_weights():
    key, x = pr.random.key(1), np.random.default_rng(0).normal(size=(5, 4))
    found = nn.scaled_dot_product_attention(x, x, x, dropout_p=0.5, dropout_key=key)
    np.testing.assert_allclose(found, nn.dropout(key, nn.softmax(x @ x.T / 2)) @ x)


def test_sizes_in_arguments_may_be_symbolic():
    def resized(x, like, kernel):
        x = nn.conv1d(nn.interpolate(x, like.shape, mode="linear"), kernel)
        return nn.layer_norm(nn.adaptive_max_pool1d(x, like.shape), like.shape)

    compiled, rng = pr.jit(resized, shapes={"like": "n"}), np.random.default_rng(0)
    for length, taps, compilations in [(5, 2, 1), (12, 2, 1), (7, 3, 2)]:
        arguments = rng.normal(size=(1, 2, 9)), np.empty(length), rng.normal(size=(3, 2, taps))
        np.testing.assert_allclose(compiled(*arguments), resized(*arguments), atol=1e-12)
        assert compiled.compilations == compilations


def test_python_names_the_op_that_lacks_a_keyword():
    with pytest.raises(TypeError, match=r"^softmax\(\).*'dim'"):
        nn.softmax(MATRIX, dim=1)


IMAGE, MATRIX = np.ones((1, 4, 5, 5)), np.ones((2, 3))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda: nn.gelu(MATRIX, "fast"), "none, tanh"),
        (lambda: nn.normalize(MATRIX, dim=1), "dim"),
        (lambda: nn.glu(MATRIX), "even"),
        (lambda: nn.layer_norm(MATRIX, 2), "trailing axes"),
        (lambda: nn.layer_norm(MATRIX, 3, np.ones(1)), "weight must have"),
        (lambda: nn.group_norm(IMAGE, 3), "3 groups"),
        (lambda: nn.batch_norm(IMAGE, None, None), "running_mean"),
        (lambda: nn.batch_norm(IMAGE, np.ones(4), np.ones(4), training=True), "update_running_stats"),
        (lambda: nn.mse_loss(MATRIX, MATRIX, "average"), "reduction"),
        (lambda: nn.cross_entropy(MATRIX, [0, 1, 2]), "target must have"),
        (lambda: nn.embedding([0.5], MATRIX), "integers"),
        (lambda: nn.embedding([0], MATRIX, 2), "padding_idx"),
        (lambda: nn.dropout(0, MATRIX), "pr.random.key"),
        (lambda: nn.dropout(pr.random.key(0), MATRIX, 1.5), "between 0 and 1"),
        (lambda: nn.scaled_dot_product_attention(MATRIX, MATRIX, MATRIX, dropout_p=0.1), "dropout_key"),
        (lambda: nn.conv2d(IMAGE, np.ones((2, 3, 1, 1))), "each channel"),
        (lambda: nn.conv2d(IMAGE, np.ones((2, 4, 6, 1))), "must fit"),
        (lambda: nn.conv2d(IMAGE, np.ones((2, 4, 1, 1)), stride=0), "stride"),
        (lambda: nn.conv2d(IMAGE, np.ones((2, 4, 1, 1)), stride=2, padding="same"), "stride of 1"),
        (lambda: nn.conv_transpose2d(IMAGE, np.ones((4, 2, 1, 1)), output_padding=1), "output_padding"),
        (lambda: nn.max_pool2d(IMAGE, 2, padding=2), "half"),
        (lambda: nn.max_pool2d(IMAGE, 2, return_indices=True), "return_indices"),
        (lambda: nn.interpolate(IMAGE), "either size or scale_factor"),
        (lambda: nn.interpolate(IMAGE, 3, mode="linear"), "4 axes"),
        (lambda: nn.pad(MATRIX, (1,)), "two widths"),
    ],
)
def test_bad_arguments_name_the_cause(function, cause):
    with pytest.raises(pr.Error, match=cause):
        function()
