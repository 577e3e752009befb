"""`primir convert`."""

import os

import numpy as np
import onnx
import pytest

import primir as pr
from primir.onnx.export import Export
from tests.export.exporting import assert_close, floats, op_types, reference, runner
from tests.onnx.models import model

W, X = floats(3, 3), floats(4, 3)
NET = """(float[n, 3] x, float[n, 3] mask) => (float[n, 3] y, float[] flat) {
    [project] h = MatMul(x, w)
    [squash] e = Erf(h)
    masked = Add(e, mask)
    [rows] y = Softmax(masked)
    size = Size(y)
    shape = Unsqueeze(size, zero)
    flat = Reshape(y, shape)
}"""


@pytest.fixture(autouse=True)
def net(convert):
    onnx.save(model(NET, w=W, zero=np.int64([0])), "net.onnx")


def test_gradient_as_onnx_and_as_primir(convert):
    onnx.save(model("(float[n, 3] x) => (float[n, 3] y) { h = MatMul(x, w) y = Sin(h) }", w=W), "net.onnx")
    expected = [np.sin(X @ W), np.cos(X @ W) @ W.T, X.T @ np.cos(X @ W)]
    status, out, _ = convert("-o out.onnx --grad x --grad w --opset 11")
    assert status == 0 and "opset 11" in out and out.count("of its scale") == 3
    assert_close(runner(onnx.load("out.onnx"))(X), expected)
    assert convert("-o out.primir --grad x --grad w")[0] == 0
    assert_close(reference(pr.load("out.primir"))(X), expected)
    assert convert("-o one.onnx --outputs w_grad", "out.primir")[0] == 0
    assert_close(runner(onnx.load("one.onnx"))(X), expected[2:])


def test_shape_fixes_every_axis_of_its_name_and_input_fixes_none(convert):
    assert convert("-o out.onnx --shape x=4,3")[0] == 0
    assert op_types(onnx.load("out.onnx")) == ["MatMul", "Erf", "Add", "Softmax", "Reshape"]
    assert [port.shape for port in pr.load("out.onnx").inputs] == [(4, 3), (4, 3)]
    np.save("x.npy", X)
    assert convert("-o out.onnx --input x=x.npy")[0] == 0
    assert str(pr.load("out.onnx").inputs[0].shape[0]) == "n"


def test_allow_from_a_file(convert, tmp_path):
    (tmp_path / "ops.txt").write_text(
        "# The accelerator, which lacks Softmax\nMatMul, Erf\nAdd Sub Mul Div\n"
    )
    assert convert("-o out.onnx --allow @ops.txt --allow Exp,ReduceMax,ReduceSum --outputs y")[0] == 0
    assert_close(runner(onnx.load("out.onnx"))(X, X), reference(pr.load("net.onnx"))(X, X)[:1])


def test_outputs_may_cut_a_model_before_an_unknown_op(convert):
    onnx.save(model("(float[n, 3] x) => (float[] y) { h = MatMul(x, w) y = local.Odd(h) }", w=W), "net.onnx")
    assert convert("-o out.onnx --outputs h,x_grad --grad x")[0] == 0
    assert_close(runner(onnx.load("out.onnx"))(X), [X @ W, np.ones_like(X) @ W.T])


def test_an_unmet_list_writes_nothing_unless_approximations_do(convert):
    options = "-o out.onnx --outputs y --allow MatMul,Add,Mul,Tanh,Softmax"
    status, _, remarks = convert(options)
    assert status == 1 and "  erf (1, from squash) lacks Erf\nwith --approximate" in remarks
    assert convert(f"{options} --approximate --tolerance 1e-7")[0] == 1
    assert os.listdir() == ["net.onnx"]
    status, out, _ = convert(f"{options} --approximate")
    assert status == 0 and "approximated erf as tanh" in out
    assert 1e-6 < float(out.split("error ")[1].split()[0]) < 1e-3


def test_a_wrong_result_is_not_written(convert, monkeypatch):
    original = Export.__init__
    monkeypatch.setattr(Export, "__init__", lambda e, p, *rest: original(e, p.with_weights({"w": -W}), *rest))
    status, _, remarks = convert("-o out.onnx")
    assert status == 1 and "output 'y' is off by" in remarks and os.listdir() == ["net.onnx"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o out.txt", "ends in .primir or .onnx"),
        ("-o out.primir --allow Add", "for .onnx files"),
        ("-o out.onnx --allow @nowhere", "cannot read nowhere"),
        ("-o out.onnx --allow Softmx", "did you mean 'Softmax'"),
        ("-o out.onnx --opset 9", "from 11 to"),
        ("-o out.onnx --outputs maskd", "did you mean 'masked'"),
        ("-o out.onnx --shape x=4,5", "cannot have the shape"),
        ("-o nowhere/out.onnx", "cannot write nowhere/out.onnx"),
    ],
)
def test_bad_options(convert, options, message):
    status, _, remarks = convert(options)
    assert status == 1 and message in remarks and os.listdir() == ["net.onnx"]
