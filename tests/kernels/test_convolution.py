"""Convolutions at the sizes where layouts, prepared weights and Winograd's form come into play."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import primir as pr


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def kernels(program):
    return [op for op in pr.lower(program).graph.walk() if op.name == "kernel"]


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, atol=2e-5 * np.abs(np.asarray(expected)).max())


LAYERS = [
    ((64, 64, 3, 3), {"padding": 1}),
    ((70, 65, 3, 2), {"stride": (1, 2), "padding": (2, 0)}),
    ((72, 64, 1, 3), {"padding": (0, 1)}),
    ((20, 3, 7, 7), {"stride": 2, "padding": 3}),
    ((24, 40, 1, 1), {"stride": 2}),
    ((24, 6, 3, 3), {"groups": 4, "dilation": 2, "padding": 2}),
    ((40, 1, 5, 5), {"groups": 40, "stride": 2, "padding": 2}),
    ((36, 1, 3, 3), {"groups": 18, "padding": 1}),
]


@pytest.mark.parametrize(("shape", "options"), LAYERS)
def test_a_layer_with_constant_weights_runs_at_every_size(shape, options):
    w, channels = normal(*shape), shape[1] * options.get("groups", 1)
    mix = normal(channels, 5, 1, 1)
    program = pr.trace(
        lambda x: pr.nn.relu(pr.nn.conv2d(pr.nn.conv2d(x, mix), w, **options)),
        pr.TensorType("n, 5, h, w", "float32"),
    )
    for size in [(2, 5, 9, 14), (1, 5, 1, 2), (3, 5, 30, 7), (0, 5, 4, 4)]:
        x = normal(*size)
        mixed = functional.conv2d(torch.tensor(x), torch.tensor(mix))
        expected = functional.conv2d(mixed, torch.tensor(w), **options).relu().numpy()
        assert program(x).shape == expected.shape
        if x.size:
            assert_close(program(x), expected)
    assert program.compilations == 1


@pytest.mark.parametrize(("shape", "options"), LAYERS[1:])
def test_gradients_through_a_pooled_layer(shape, options):
    def loss(nn, x, mix, w):
        y = nn.max_pool2d(nn.conv2d(nn.conv2d(x, mix), w, **options), 3, 2, 1)
        return (y * y).sum()

    arrays = normal(2, 5, 11, 12), normal(shape[1] * options.get("groups", 1), 5, 1, 1), normal(*shape)
    got = pr.jit(pr.grad(lambda x, mix, w: loss(pr.nn, x, mix, w), (0, 1, 2)), shapes={"x": "n, 5, h, w"})
    expected = torch.func.grad(lambda *xs: loss(functional, *xs), (0, 1, 2))(*map(torch.tensor, arrays))
    for ours, theirs in zip(got(*arrays), expected):
        assert_close(ours, theirs)


def test_a_nan_reaches_only_the_windows_that_hold_it():
    w, x = normal(64, 64, 3, 3), normal(1, 64, 12, 12)
    x[0, 0, 4, 4] = x[0, 1, 9, 1] = np.nan
    touched = functional.max_pool2d(torch.tensor(np.isnan(x).any(1) * 1.0), 3, 1, 1).numpy() > 0
    y = pr.jit(lambda x: pr.nn.conv2d(x, w, padding=1))(x)
    np.testing.assert_array_equal(np.isnan(y), np.broadcast_to(touched, y.shape))


def test_a_block_is_one_packed_product_per_convolution_with_nothing_transposed():
    w, mean, variance = normal(32, 32, 3, 3), normal(32), normal(32) ** 2

    def block(x):
        y = pr.nn.batch_norm(pr.nn.conv2d(x, w, padding=1), mean, variance)
        return pr.nn.relu(pr.nn.conv2d(pr.nn.relu(y), -w, padding=1) + y).mean((2, 3))

    lowered = kernels(pr.trace(block, pr.TensorType("n, 32, h, w", "float32")))
    assert [op.attrs["kernel_name"] for op in lowered] == ["concat", "matmul", "concat", "matmul", "loop"]
    assert all(op.attrs["packed"] for op in lowered if op.attrs["kernel_name"] == "matmul")


def test_prepared_weights_follow_new_weights_and_survive_lowering():
    w, x = normal(8, 4, 3, 3), normal(2, 4, 6, 6)
    program = pr.trace(lambda x: pr.nn.conv2d(x, w), x)
    expected = functional.conv2d(torch.tensor(x), torch.tensor(w)).numpy()
    assert_close(program(x), expected)
    assert_close(program.with_weights(dict.fromkeys(program.weights, 2 * w))(x), 2 * expected)
    assert_close(pr.lower(pr.lower(program))(x), expected)
