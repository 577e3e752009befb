"""Allowed composites stay whole, and the rest are written in what the list has."""

import numpy as np
import pytest

import primir as pr
from primir.onnx import load
from tests.export.exporting import (
    assert_close,
    assert_exports,
    exported,
    floats,
    op_types,
    reference,
    runner,
    traced,
)
from tests.onnx.models import model, oracle

IMAGE, ROWS = "2, 4, 6, 6", "2, 3, 4"
WEIGHTS = {
    "kernel": floats(4, 2, 3, 3),
    "matrix": floats(4, 4),
    "v": abs(floats(4)),
    "slopes": floats(4, 1, 1),
    "gates": floats(1, 8, 4),
    "recurrence": floats(1, 8, 2),
    "scales": np.float32([1, 1, 2, 2]),
    "pads": np.int64([0, 0, 1, 2, 0, 0, 3, 0]),
    "axes": np.int64([1]),
    "low": np.float32(0),
    "high": np.float32(0.7),
    "zero": np.int8(3),
}
ACTIVATIONS = (
    "Relu Sigmoid Tanh Softplus Softsign Mish HardSwish Gelu Erf Atan Elu Celu Selu LeakyRelu HardSigmoid "
    "Softmax LogSoftmax"
)
NODES = [
    *((ROWS, f"{name}(x)") for name in ACTIVATIONS.split()),
    *((ROWS, f"Reduce{name}(x, axes)") for name in ("Mean", "Sum", "Max", "Prod")),
    (ROWS, "Clip(x, low, high)"),
    (ROWS, "MatMul(x, matrix)"),
    (ROWS, "LayerNormalization(x, v, v)"),
    (ROWS, "RMSNormalization(x, v)"),
    ("3, 4", "Gemm<transB=1>(x, matrix, v)"),
    (IMAGE, "Attention<is_causal=1>(x, x, x)"),
    (IMAGE, "PRelu(x, slopes)"),
    (IMAGE, "Pad(x, pads)"),
    (IMAGE, "Conv<group=2, pads=[1, 0, 2, 1], strides=[2, 1]>(x, kernel, v)"),
    (IMAGE, "ConvTranspose<group=2, strides=[2, 2], pads=[1, 1, 1, 1], output_padding=[1, 0]>(x, kernel, v)"),
    (IMAGE, "MaxPool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1>(x)"),
    (IMAGE, "AveragePool<kernel_shape=[2, 3], pads=[0, 2, 1, 0]>(x)"),
    (IMAGE, "GlobalAveragePool(x)"),
    (IMAGE, "GlobalMaxPool(x)"),
    (IMAGE, "BatchNormalization(x, v, v, v, v)"),
    (IMAGE, "InstanceNormalization(x, v, v)"),
    (IMAGE, "GroupNormalization<num_groups=2>(x, v, v)"),
    (IMAGE, "LRN<size=3>(x)"),
    (IMAGE, 'Resize<mode="linear">(x, "", scales)'),
    (IMAGE, 'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, "", scales)'),
]


def source(shape, body):
    return model(f"(float[{shape}] x) => (float[] y) {{ {body} }}", 23, **WEIGHTS)


def assert_converts(proto, shape, allow):
    x = floats(*map(int, shape.split(",")))
    result = exported(load(proto.SerializeToString()), opset=23, allow=allow)
    assert_close(runner(result)(x), oracle(proto).run(None, {"x": x}))
    return op_types(result)


@pytest.mark.parametrize(("shape", "call"), NODES, ids=[call for _, call in NODES])
def test_a_node_comes_back_as_itself(shape, call):
    proto = source(shape, f"y = {call}")
    op_type = proto.graph.node[0].op_type
    assert assert_converts(proto, shape, [op_type]) == [op_type]


def test_recurrent_and_quantised_nodes_stay_whole():
    lstm = source(ROWS, "y = LSTM<hidden_size=2>(x, gates, recurrence)")
    assert assert_converts(lstm, ROWS, None).count("LSTM") == 1
    assert "LSTM" not in assert_converts(lstm, ROWS, "MatMul Add Mul Sigmoid Tanh Slice Reshape Concat")
    quantised = source(ROWS, "q = QuantizeLinear(x, high, zero) y = DequantizeLinear(q, high, zero)")
    assert assert_converts(quantised, ROWS, None) == ["QuantizeLinear", "DequantizeLinear"]


KERNEL, MATRIX = floats(3, 4, 3, 3), floats(6, 5)
LISTS = [
    (pr.nn.softmax, "ReduceMax Sub Exp ReduceSum Div Mul"),
    (pr.nn.softmax, "Slice Max Add Mul Exp MatMul Reciprocal Reshape"),
    (pr.nn.softmax, "MaxPool Sub Exp ReduceMean Div Mul Reshape"),
    (pr.nn.log_softmax, "ReduceMax Sub Exp ReduceSum Log"),
    (lambda x: pr.nn.layer_norm(x, [6]), "ReduceMean Sub Mul Add Sqrt Div"),
    (lambda x: pr.nn.layer_norm(x, [6]), "MatMul Reshape Mul Add Pow"),
    (pr.nn.gelu, "Erf Mul Add"),
    (lambda x: pr.nn.gelu(x, "tanh"), "Tanh Mul Add"),
    (pr.nn.silu, "Sigmoid Mul"),
    (pr.nn.sigmoid, "Exp Add Div Mul"),
    (pr.nn.hardswish, "Add Clip Div Mul"),
    (pr.nn.hardswish, "HardSigmoid Mul"),
    (pr.nn.relu, "Clip"),
    (lambda x: pr.clip(x, x[0, 0, 0, 0], 9), "Clip Slice Reshape"),
    (pr.nn.relu6, "Max Min"),
    (pr.nn.leaky_relu, "Relu Mul Add"),
    (lambda x: x @ MATRIX, "Conv Reshape"),
    (lambda x: x @ MATRIX, "Gemm Reshape"),
    (lambda x: pr.nn.conv2d(x, KERNEL, padding=1), "Pad Gather Transpose Reshape MatMul"),
    (lambda x: pr.nn.max_pool2d(x, 3, 2, 1), "Concat Slice Reshape Max"),
    (lambda x: pr.nn.interpolate(x, scale_factor=2), "Reshape Tile"),
    (lambda x: pr.nn.interpolate(x, [7, 9]), "Resize"),
    (lambda x: pr.nn.scaled_dot_product_attention(x, x, x), "Transpose MatMul Mul Softmax"),
    (
        lambda x: pr.nn.scaled_dot_product_attention(x, x, x, is_causal=True),
        "Transpose MatMul Mul Softmax Where",
    ),
    (lambda x: x[:, :, np.arange(12) // 2], "Resize"),
    (lambda x: x[:, 1:3], "Split"),
    (lambda x: x[:, 1] + 1, "Gather Squeeze Sub"),
    (lambda x: x[:, np.array([3, 1])], "Slice"),
    (lambda x: pr.broadcast_to(x, (2, *x.shape)), "Mul"),
]


@pytest.mark.parametrize(("function", "allow"), LISTS, ids=[allow for _, allow in LISTS])
def test_a_short_list(function, allow):
    result = assert_exports(traced(function, IMAGE), [3 * floats(2, 4, 6, 6)], allow=allow.split())
    assert set(op_types(result)) <= set(allow.split())


def test_gradients_of_a_convolution_are_convolutions():
    def layer(x, kernel):
        return pr.sin(pr.nn.conv2d(x, kernel, stride=2, padding=1, groups=2))

    allow = "Conv ConvTranspose Sin Cos Transpose Reshape Slice"
    program = pr.gradients(traced(layer, "2, 4, 7, 8", "4, 2, 3, 3"))
    assert_exports(program, [floats(2, 4, 7, 8), WEIGHTS["kernel"]], ulps=256, allow=allow)


def test_an_opaque_op_is_named(tmp_path):
    (tmp_path / "ops.yaml").write_text("unexportable: {doc: Opaque., operands: [x]}")
    op = pr.load_ops(tmp_path / "ops.yaml").unexportable
    op.shape(lambda x: x)
    with pytest.raises(pr.ExportError, match=r"unexportable .*test_allow.py.* has no ONNX form"):
        exported(traced(lambda x: op(x) + 1, "n"))


def test_all_unmet_ops_are_named_with_their_origins(tmp_path):
    body = "[first] a = Sin(x) b = Add(a, a) [second] c = Sin(b) [rows] y = Softmax(c)"
    with pytest.raises(pr.UnsupportedError) as error:
        load(source(ROWS, body).SerializeToString()).save(tmp_path / "m.onnx", allow=["Add"])
    assert str(error.value).splitlines()[1:] == [
        "  sin (2, from first, second) lacks Sin",
        "  softmax (1, from rows) lacks Softmax, ReduceMax",
    ]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("function", "allow", "error"),
    [
        (pr.erf, "Tanh Mul Add", 4e-4),
        (pr.nn.gelu, "Sigmoid Mul Add", 1e-3),
        (pr.nn.sigmoid, "Tanh Mul Add", 1e-6),
        (pr.nn.softplus, "Relu Abs Exp Log Add Mul Div", 1e-6),
        (lambda x: pr.where(x > 0, x, pr.sin(x)), "Less Cast Mul Add Cos", 1e-5),
    ],
)
def test_approximations_need_permission(function, allow, error):
    program, x = traced(function, "n"), np.linspace(-9, 9, 2001, dtype="f")
    with pytest.raises(pr.UnsupportedError, match="approximate=True"):
        exported(program, allow=allow)
    result = runner(exported(program, allow=allow, approximate=True))(x)
    np.testing.assert_allclose(result, reference(program)(x), atol=error, rtol=0)
