import math

import numpy as np
import pytest

import primir as pr
from primir.transforms.raising import ATTENTION, RAISED, raise_composites
from tests.export.exporting import assert_close, assert_exports, floats, op_types, reference, traced

G, B = floats(4), floats(4, seed=1)


def mean(x, axis=-1):
    return pr.mean(x, axis=axis, keepdims=True)


def layer_norm(x, axis=-1):
    d = x - mean(x, axis)
    return d / pr.sqrt(mean(d**2, axis) + 1e-5)


def cubic(x, coefficient=0.044715):
    return math.sqrt(2 / math.pi) * (x + coefficient * x**3)


def attend(scores, v, axis=-1):
    return pr.nn.softmax(scores, axis) @ v


def raised(function):
    program = traced(function, "n, 4, 4")
    result, x = pr.Program(raise_composites(program.graph)), floats(3, 4, 4)
    assert result.outputs == program.outputs
    assert_close(reference(result)(x), reference(program)(x))
    return [op.name for op in result.ops if op.results and op.name not in ("weight", "constant")]


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("layer_norm", lambda x: layer_norm(x) * G + B),
        ("layer_norm", lambda x: B + layer_norm(x)),
        ("layer_norm", lambda x: layer_norm(x, (1, 2))),
        ("layer_norm", lambda x: (x - mean(x)) * (pr.var(x, axis=-1, keepdims=True) + 0.1) ** -0.5),
        ("rms_norm", lambda x: G * (x * (1 / pr.sqrt(mean(x * x) + 1e-6)))),
        ("gelu", lambda x: x * (pr.erf(x / math.sqrt(2)) + 1) * 0.5),
        ("gelu", lambda x: 0.5 * x * (1 + pr.erf(x * math.sqrt(0.5)))),
        ("gelu", lambda x: x * (0.5 * (1 + pr.tanh(cubic(x))))),
        (ATTENTION, lambda x: attend(x @ x.mT / 2, x)),
        (ATTENTION, lambda x: pr.where(pr.isnan(p := pr.nn.softmax(x @ x.mT)), 0, p) @ x),
        (ATTENTION, lambda x: attend(x @ x.mT * 0.3 + G, x)),
    ],
)
def test_raises(name, function):
    assert raised(function) == [name]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: attend(pr.where(np.tri(4, dtype=bool), x @ x, -np.inf), x),
        lambda x: attend(pr.where(~np.tri(4, dtype=bool), -np.inf, x @ x), x),
        lambda x: attend(x[0] @ x[1] + x, x),
    ],
)
def test_raises_attention_under_other_masks(function):
    assert "softmax" not in raised(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: layer_norm(x, 1),
        lambda x: (x - mean(x)) / pr.sqrt(mean((x - mean(x)) ** 2, 1) + 1e-5),
        lambda x: (x - mean(x)) / pr.sqrt(pr.var(x, axis=-1, correction=1, keepdims=True) + 1e-5),
        lambda x: (x - mean(x)) / (pr.sqrt(mean((x - mean(x)) ** 2)) + 1e-5),
        lambda x: x / pr.sqrt(mean(x * x) + x[:, :, :1] ** 2),
        lambda x: x * (pr.erf(x / 1.414) + 1) * 0.5,
        lambda x: (x + 1) * (pr.erf(x / math.sqrt(2)) + 1) * 0.5,
        lambda x: x * (0.5 * (1 + pr.tanh(cubic(x, 0.0447)))),
        lambda x: attend(x @ x.mT, x, axis=1),
        lambda x: attend(x @ x.mT * G, x),
        lambda x: attend(pr.where(x > 0, x @ x.mT, -9), x),
        lambda x: (attend(x @ x.mT, x), pr.nn.softmax(x @ x.mT)),
        pr.grad(lambda x: pr.sum(pr.sin(x * (pr.erf(x / math.sqrt(2)) + 1) * 0.5))),
    ],
)
def test_leaves_what_only_looks_alike_or_is_read_elsewhere(function):
    assert not set(raised(function)) & set(RAISED)


@pytest.mark.parametrize(
    "function", [lambda x: (layer_norm(x) + B) * G, lambda x: layer_norm(x) * x + G[:, None]]
)
def test_takes_only_true_parameters(function):
    assert {"layer_norm", "multiply"} <= set(raised(function))


def test_export_raises_what_the_opset_has():
    def block(x):
        x = layer_norm(attend(x @ x.mT / 2 + G, x)) * G + B
        return x * (pr.erf(x / math.sqrt(2)) + 1) * 0.5

    program, composites = traced(block, "2, 3, 4, 4"), ["Attention", "LayerNormalization", "Gelu"]
    for opset, count in [(16, 0), (17, 1), (20, 2), (23, 3)]:
        found = op_types(assert_exports(program, [floats(2, 3, 4, 4)], opset=opset))
        assert len(set(found) & set(composites)) == count
    assert found == composites
