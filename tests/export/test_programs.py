"""Sizes, regions, derivatives and the file itself."""

import itertools
import os

import numpy as np
import onnx
import pytest

import primir as pr
from primir.onnx.export import writer
from tests.export.exporting import assert_close, assert_exports, exported, floats, op_types, reference, traced
from tests.onnx.models import oracle

W = floats(3, 3)
OPSETS = pytest.mark.parametrize("opset", [11, 20])


def dims(port):
    return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]


def test_names_of_inputs_outputs_sizes_and_nodes():
    model = exported(traced(lambda x: {"y": pr.concat([x, x]) @ W}, "batch, 3"))
    assert [(port.name, dims(port)) for port in (*model.graph.input, *model.graph.output)] == [
        ("x", ["batch", 3]),
        ("y", ["2*batch", 3]),
    ]
    assert all(node.name.startswith("test_programs.py:") for node in model.graph.node)


@pytest.mark.parametrize(("opset", "ir_version"), [(11, 6), (13, 7), (17, 8), (20, 9), (21, 10), (23, 11)])
def test_oldest_ir_version(opset, ir_version):
    model = assert_exports(traced(lambda x: pr.nn.softmax(x, 0), "n, 3"), [W], opset=opset)
    assert (model.ir_version, model.opset_import[0].version) == (ir_version, opset)


def test_outputs_that_no_node_makes():
    program = traced(lambda x: {"a": x, "b": pr.sin(x), "c": pr.sin(x), "d": W, "x": x.shape[0] + 1}, "n, 3")
    model = assert_exports(program, [W])
    assert [port.name for port in model.graph.output] == ["a", "b", "c", "d", "x_1"]


@OPSETS
def test_sizes_may_be_zero_or_one_anywhere(opset):
    def shuffle(x, y):
        a, b, c = x.shape
        turned = pr.reshape(x, (c, a * b)), pr.reshape(x, (b, c, a)), pr.reshape(x.T, (-1,))
        return (
            *turned,
            x[::-2, 1:-1, -2:],
            x[1:, ::-1, 3:0:-2],
            x[:, :, :1] + y[:1],
            pr.arange((a - 2 * b) // 3 + 9),
        )

    sizes = [(a, b, c) for a, b, c in itertools.product([0, 1, 4], repeat=3)]
    calls = [(floats(*shape), floats(shape[2])) for shape in sizes]
    assert_exports(traced(shuffle, "a, b, c", "c"), *calls, opset=opset)


@OPSETS
def test_gradient_of_a_broadcast_that_is_decided_at_run_time(opset):
    program = pr.gradients(traced(lambda x, y: pr.sin(x * y), "n, 2", "m, 2"))
    sizes = [(3, 3), (1, 3), (3, 1), (1, 1), (0, 1), (0, 0)]
    assert_exports(program, *[(floats(n, 2), floats(m, 2, seed=1)) for n, m in sizes], opset=opset)


@OPSETS
def test_sizes_that_depend_on_data(opset):
    program = traced(lambda x: (x[x > 0], *pr.unique_counts(pr.round(x)), pr.argwhere(x > 9)), "n, 3")
    assert_exports(program, [W], [floats(0, 3)], [floats(9, 3)], opset=opset)


def recurrence(h, xs):
    def step(h, x):
        h = pr.cond(pr.sum(x) > 0, lambda: pr.tanh(h @ W + x), lambda: h * x.shape[0])
        return h, (h, x)

    h, (states, copies) = pr.scan(step, h, xs, reverse=True)
    _, h = pr.while_loop(lambda s: s[0] < xs.shape[0], lambda s: (s[0] + 1, pr.sin(s[1])), (np.int64(0), h))
    return pr.sum(pr.checkpoint(pr.cos)(h)) + pr.sum(states * copies), states


@OPSETS
def test_regions_and_their_gradients(opset):
    calls = [(floats(b, 3), floats(t, b, 3)) for t, b in [(5, 2), (1, 1), (0, 2), (2, 0)]]
    model = assert_exports(pr.gradients(traced(recurrence, "b, 3", "t, b, 3")), *calls, opset=opset)
    assert {"If", "Loop"} <= set(op_types(model))


def test_without_control_flow_a_scan_unrolls_and_a_branch_selects():
    def run(xs):
        return pr.scan(
            lambda h, x: (pr.cond(x[0] > 0, lambda: h + x, lambda: h * x), h), xs[0], xs, reverse=True
        )

    allow = ["Add", "Mul", "Less", "Where", "Slice", "Reshape", "Concat"]
    assert_exports(traced(run, "6, 3"), [floats(6, 3)], allow=allow)


@OPSETS
def test_fourth_derivative(opset):
    def derivative(f):
        return pr.grad(lambda x: pr.sum(f(x)))

    def network(x):
        return pr.nn.layer_norm(pr.nn.gelu(x @ W), [3]) * pr.nn.softplus(x) * pr.nn.softmax(x)

    program = traced(derivative(derivative(derivative(derivative(network)))), "n, 3", dtype="float64")
    assert_exports(program, [np.float64(floats(4, 3))], ulps=1 << 20, opset=opset)


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(600):
            x = pr.sin(x) + 1
        return x

    assert len(exported(traced(chain, "n")).graph.node) == 1200


def test_a_weight_that_several_ops_read_is_stored_once():
    big = floats(300, 300)
    model = exported(pr.gradients(traced(lambda x: pr.tanh(x @ big), "n, 300")))
    assert model.ByteSize() < 1.1 * big.nbytes


def test_a_large_model_keeps_its_weights_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_FILE_BYTES", 10_000)
    first, second, x = floats(30, 70), floats(70, 50), floats(2, 30)
    program, path = traced(lambda x: x @ first @ second + 1, "n, 30"), tmp_path / "big.onnx"
    program.save(path)
    assert path.stat().st_size < 1000 and sorted(os.listdir(tmp_path)) == ["big.onnx", "big.onnx.data"]
    onnx.checker.check_model(path, full_check=True)
    for results in (oracle(str(path)).run(None, {"x": x}), reference(pr.load(path))(x)):
        assert_close(results, reference(program)(x))


@pytest.mark.parametrize("failing_sync", [0, 1])
def test_a_failed_save_leaves_both_old_files(tmp_path, monkeypatch, failing_sync):
    monkeypatch.setattr(writer, "MAX_FILE_BYTES", 0)
    for name in ("m.onnx", "m.onnx.data"):
        (tmp_path / name).write_bytes(b"old")
    calls = itertools.count()

    def sync(descriptor):
        if next(calls) == failing_sync:
            raise OSError("no space")

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match="no space"):
        traced(lambda x: x @ floats(30, 70), "n, 30").save(tmp_path / "m.onnx")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old", b"old"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.onnx", {"opset": 10}, "from 11 to"),
        ("m.onnx", {"opset": "20"}, "from 11 to"),
        ("m.onnx", {"allow": ["matmul"]}, "did you mean 'MatMul'"),
        ("m.onnx", {"allow": [3]}, "collection of ONNX op types"),
        ("m.primir", {"allow": ["Sin"]}, "for .onnx files"),
    ],
)
def test_bad_options(tmp_path, name, options, message):
    with pytest.raises(pr.Error, match=message):
        traced(pr.sin, "n").save(tmp_path / name, **options)
    assert not os.listdir(tmp_path)
