"""`pr.nn` gives PyTorch's values and gradients. The record-derived tests compare the two back ends."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import primir as pr

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.normal(size=shape)


def fractions(*shape):
    return rng.uniform(0.05, 0.95, shape)


def ties(*shape):
    return rng.integers(0, 3, shape).astype(float)


def call(name, *args, **kwargs):
    return pytest.param(name, args, kwargs, id=name)


def is_float_array(x):
    return isinstance(x, np.ndarray) and x.dtype == np.float64


KINKS = np.array([-40, -6, -3, -1, -0.3, 0, 0.4, 1, 3, 6, 19, 21, 40])
LABELS = np.array([2, 0, -100, 3, 3])
MASK = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 1, 1, 1, 1]], bool)
QKV = floats(2, 4, 3, 6), floats(2, 4, 5, 6), floats(2, 4, 5, 2)
REDUCTIONS = ("none", "mean", "sum")
# PyTorch has no gradient for these arguments.
CONSTANTS = {"running_mean", "running_var", "weight", "pos_weight"}

ACTIVATIONS = [
    *(call(name, KINKS) for name in ("relu", "relu6", "sigmoid", "silu", "gelu", "softplus", "tanh", "mish")),
    *(call(name, KINKS) for name in ("leaky_relu", "elu", "selu", "celu", "logsigmoid", "softsign")),
    *(call(name, KINKS) for name in ("hardtanh", "hardswish")),
    call("gelu", KINKS, approximate="tanh"),
    call("softplus", KINKS, 2.0, 5.0),
    call("leaky_relu", KINKS, 0.25),
    call("elu", KINKS, 0.5),
    call("celu", KINKS, 0.5),
    call("hardtanh", KINKS, -3.0, 0.4),
    call("prelu", floats(2, 3, 4), floats(3)),
    call("prelu", KINKS, floats(1)),
    call("glu", floats(3, 8)),
    call("glu", floats(4, 3), 0),
    *(call(name, floats(3, 4, 5), axis) for name in ("softmax", "log_softmax") for axis in (0, -1)),
]
NORMS = [
    call("layer_norm", floats(3, 4, 5), (4, 5), floats(4, 5), floats(4, 5)),
    call("layer_norm", floats(3, 5), (5,), None, floats(5), 0.1),
    call("rms_norm", floats(3, 5), (5,), floats(5)),
    call("rms_norm", floats(3, 5) * 1e-8, (5,)),
    call("group_norm", floats(2, 6, 3, 2), 3, floats(6), floats(6)),
    call("batch_norm", floats(4, 3, 2), None, None, floats(3), floats(3), True),
    call("batch_norm", floats(4, 3), running_mean=floats(3), running_var=fractions(3), bias=floats(3)),
    call("instance_norm", floats(2, 3, 4, 2), None, None, floats(3), floats(3)),
    call(
        "instance_norm",
        floats(2, 3, 4),
        running_mean=floats(3),
        running_var=fractions(3),
        use_input_stats=False,
    ),
    *(call("normalize", floats(3, 4) * [[1], [0], [1]], p, eps=1e-3) for p in (1.0, 2.0, 3.0, np.inf)),
    call("cosine_similarity", floats(3, 4), floats(1, 4)),
    call("cosine_similarity", floats(3, 4) * [[1], [0], [1]], floats(3, 4), -1, 1e-3),
]
LAYERS = [
    call("linear", floats(2, 3, 4), floats(5, 4), floats(5)),
    call("linear", floats(4), floats(4)),
    call("embedding", np.array([[0, 3], [3, 1]]), floats(4, 3)),
    call("embedding", np.array([0, 3, 3, 1]), floats(4, 3), -1),
    call("scaled_dot_product_attention", *QKV, MASK),
    call("scaled_dot_product_attention", *QKV, np.where(MASK, floats(3, 5), -np.inf), scale=0.7),
    call("scaled_dot_product_attention", *QKV, is_causal=True),
    call("scaled_dot_product_attention", QKV[0], floats(2, 2, 5, 6), floats(2, 2, 5, 2), enable_gqa=True),
    call("pad", floats(2, 3, 4), (1, 2, -1, 1), value=1.5),
    *(
        call("pad", floats(1, 2, 4, 5), widths, mode)
        for mode in ("reflect", "replicate", "circular")
        for widths in ((1, 2, 3, 0), (-1, 3, 1, -1))
    ),
]
LOSSES = [
    case
    for r in REDUCTIONS
    for case in (
        call("cross_entropy", floats(5, 4), LABELS, reduction=r),
        call("cross_entropy", floats(5, 4), LABELS, weight=fractions(4), label_smoothing=0.2, reduction=r),
        call("cross_entropy", floats(2, 4, 3), np.array([[0, 1, 2], [3, 1, 0]]), ignore_index=1, reduction=r),
        call("cross_entropy", floats(4), np.array(2), reduction=r),
        call(
            "cross_entropy",
            floats(2, 4, 3),
            fractions(2, 4, 3),
            weight=fractions(4),
            label_smoothing=0.1,
            reduction=r,
        ),
        call("nll_loss", floats(5, 4), LABELS, weight=fractions(4), reduction=r),
        *(call(name, KINKS, KINKS * 0, reduction=r) for name in ("mse_loss", "l1_loss", "smooth_l1_loss")),
        call("smooth_l1_loss", KINKS, floats(13), beta=0.0, reduction=r),
        call("smooth_l1_loss", KINKS, floats(13), beta=2.5, reduction=r),
        call("huber_loss", KINKS, KINKS * 0, delta=3.0, reduction=r),
        call("binary_cross_entropy", fractions(3, 4), fractions(3, 4), weight=fractions(4), reduction=r),
        call("binary_cross_entropy_with_logits", KINKS, fractions(13), pos_weight=fractions(13), reduction=r),
        call("binary_cross_entropy_with_logits", KINKS, fractions(13), weight=fractions(13), reduction=r),
        call("kl_div", floats(3, 4), fractions(3, 4), reduction=r.replace("mean", "batchmean")),
        call("kl_div", floats(3, 4), floats(3, 4), reduction=r, log_target=True),
    )
]
CONVOLUTIONS = [
    call("conv1d", floats(2, 4, 11), floats(6, 2, 3), floats(6), 2, 1, 2, 2),
    call("conv1d", floats(3, 30), floats(2, 3, 19), padding="valid"),
    call("conv2d", floats(2, 3, 6, 7), floats(4, 3, 2, 3), floats(4), (2, 1), (0, 2), (1, 2)),
    call("conv2d", floats(2, 3, 6, 7), floats(4, 3, 4, 3), padding="same", dilation=(1, 2)),
    call("conv2d", floats(2, 3, 6, 7), floats(6, 1, 3, 3), floats(6), 2, 1, groups=3),
    call("conv2d", floats(2, 3, 2, 2), floats(4, 3, 1, 1)),
    call("conv3d", floats(1, 2, 4, 3, 5), floats(3, 2, 2, 1, 3), padding=(1, 0, 1)),
    call("conv_transpose1d", floats(2, 4, 5), floats(4, 3, 3), floats(6), 3, 1, 2, 2, 2),
    call("conv_transpose1d", floats(2, 5), floats(2, 1, 18), stride=2),
    call("conv_transpose2d", floats(2, 3, 4, 3), floats(3, 2, 3, 2), floats(2), (2, 3), (1, 0), (1, 2)),
    call("conv_transpose3d", floats(1, 2, 2, 3, 2), floats(2, 2, 2, 1, 3), stride=2),
]
POOLS = [
    *(
        call(name, ties(2, 2, length), size, stride, size // 2, ceil_mode=ceil, **extra)
        for length, size, stride, ceil in itertools.product((7, 8), (2, 3), (2, 4), (False, True))
        for name, extra in [
            ("max_pool1d", {"dilation": 2}),
            ("avg_pool1d", {}),
            ("avg_pool1d", {"count_include_pad": False}),
        ]
    ),
    call("max_pool2d", ties(2, 3, 7, 6), (3, 2), 2, 1),
    call("max_pool3d", ties(2, 4, 5, 4), 2),
    call("avg_pool2d", floats(2, 3, 7, 6), (3, 2), 2, 1, True, False),
    call("avg_pool3d", floats(1, 2, 4, 5, 4), 2, divisor_override=3),
    *(
        call(f"adaptive_{kind}_pool{rank}d", ties(2, 2, *(7, 6, 5)[:rank]), size)
        for kind in ("max", "avg")
        for rank, size in [(1, 3), (1, 10), (2, 1), (2, (5, 3)), (2, (None, 4)), (3, 2)]
    ),
]
RESIZES = [
    call("interpolate", floats(2, 2, *(5, 4, 3)[:rank]), mode=mode, **target, **corners)
    for mode, rank in [
        *[("nearest", 2), ("nearest-exact", 1), ("area", 2)],
        *[("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2)],
    ]
    for target in [
        *({"size": size} for size in (1, 7)),
        *({"scale_factor": factor} for factor in (2, 0.7, 1.7)),
        {"scale_factor": 1.7, "recompute_scale_factor": True},
    ]
    for corners in ([{}] if mode.startswith(("nearest", "area")) else [{}, {"align_corners": True}])
]


def by_torch(name, args, kwargs, chosen):
    """The value, a random cotangent, and the gradients by the arguments whose keys are `chosen`."""
    given = {
        key: torch.tensor(x, requires_grad=key in chosen) if isinstance(x, np.ndarray) else x
        for key, x in (dict(enumerate(args)) | kwargs).items()
    }
    value = getattr(F, name)(*(given[i] for i in range(len(args))), **{key: given[key] for key in kwargs})
    cotangent = np.asarray(np.random.default_rng(1).normal(size=value.shape))
    gradients = torch.autograd.grad(value, [given[key] for key in chosen], torch.tensor(cotangent))
    return value.detach().numpy(), cotangent, [gradient.numpy() for gradient in gradients]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "args", "kwargs"), [*ACTIVATIONS, *NORMS, *LAYERS, *LOSSES, *CONVOLUTIONS, *POOLS, *RESIZES]
)
def test_value_and_gradients(name, args, kwargs):
    given = dict(enumerate(args)) | kwargs
    chosen = [key for key, x in given.items() if is_float_array(x) and key not in CONSTANTS]
    value, cotangent, gradients = by_torch(name, args, kwargs, chosen)

    def function(*arrays):
        merged = given | dict(zip(chosen, arrays))
        return getattr(pr.nn, name)(*(merged[i] for i in range(len(args))), **{k: merged[k] for k in kwargs})

    found, pull = pr.vjp(function, *(given[key] for key in chosen))
    for actual, expected in zip([found, *pull(cotangent)], [value, *gradients], strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-12, strict=True)


def test_hardsigmoid():
    # PyTorch rounds this slope to float32.
    value, cotangent, (gradient,) = by_torch("hardsigmoid", [KINKS], {}, [0])
    found, pull = pr.vjp(pr.nn.hardsigmoid, KINKS)
    np.testing.assert_allclose(found, value, rtol=1e-15)
    np.testing.assert_array_equal(pull(cotangent)[0], cotangent * (gradient != 0) * (1 / 6))


def test_running_statistics():
    x, mean, variance = floats(4, 3, 5), floats(3), fractions(3)
    expected = torch.tensor(mean), torch.tensor(variance)
    F.batch_norm(torch.tensor(x), *expected, training=True, momentum=0.3)
    np.testing.assert_allclose(pr.nn.update_running_stats(x, mean, variance, 0.3), expected, rtol=1e-12)


@pytest.mark.parametrize("classes", [-1, 6])
def test_one_hot(classes):
    index = np.array([[0, 3], [2, 2]])
    expected = F.one_hot(torch.tensor(index), classes).numpy()
    np.testing.assert_array_equal(pr.nn.one_hot(index, classes), expected, strict=True)


def test_one_compilation_serves_every_image_size():
    weights = floats(4, 3, 3, 3), floats(4, 1, 3, 3), floats(4, 2, 2, 2)

    def network(nn, x, dense, depthwise, transposed):
        x = nn.relu(nn.group_norm(nn.conv2d(x, dense, stride=2, padding=1), 2))
        x = nn.max_pool2d(nn.conv2d(x, depthwise, padding="same", groups=4), 2, ceil_mode=True)
        x = nn.interpolate(nn.conv_transpose2d(x, transposed, stride=2), scale_factor=1.5, mode="bilinear")
        x = nn.avg_pool2d(nn.pad(x, (1, 0, 0, 2), "replicate"), 3, 2, 1, count_include_pad=False)
        return (nn.adaptive_avg_pool2d(nn.interpolate(x, scale_factor=2), (3, 1)) ** 2).sum()

    step = pr.jit(pr.value_and_grad(lambda xs: network(pr.nn, *xs)), shapes={"xs": ["n, 3, h, w"]})
    for shape in [(2, 3, 13, 10), (1, 3, 1, 1), (3, 3, 6, 21)]:
        arrays = [floats(*shape), *weights]
        tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
        loss = network(F, *tensors)
        value, gradients = step(arrays)
        for actual, expected in zip(
            [value, *gradients], [loss.detach(), *torch.autograd.grad(loss, tensors)]
        ):
            np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)
    assert step.compilations == 1
