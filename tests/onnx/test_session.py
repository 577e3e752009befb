import numpy as np
import onnx
import pytest

import primir as pr
import primir.onnx as ort
from tests.onnx.models import assert_same, floats, model, oracle

PROTO = model(
    "(float[batch, 3] x, float[3] w) => (float[batch, 3] y, int64[2] s) { y = Mul(x, w) s = Shape(x) }",
    w=floats(3),
)
onnx.helper.set_model_props(PROTO, {"labels": "a,b"})


def test_it_answers_as_onnx_runtime_does(tmp_path):
    onnx.save(PROTO, tmp_path / "model.onnx")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    ours = ort.InferenceSession(str(tmp_path / "model.onnx"), options, providers=["CPUExecutionProvider"])
    theirs = oracle(PROTO)
    for call in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        a, b = ([(arg.name, arg.type, arg.shape) for arg in getattr(s, call)()] for s in (ours, theirs))
        assert a == b
    for field in ("custom_metadata_map", "graph_name", "producer_name"):
        assert getattr(ours.get_modelmeta(), field) == getattr(theirs.get_modelmeta(), field)
    for names, feed in [
        (None, {"x": floats(2, 3)}),
        (["s", "y"], {"x": [[1, 2, 3]]}),
        (["y"], {"x": floats(2, 3), "w": floats(3, seed=1)}),
    ]:
        assert_same(ours.run(names, feed), theirs.run(names, feed))


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (["z"], {"x": floats(2, 3)}, "no output 'z'"),
        (None, {}, "no value was given for 'x'"),
        (None, {"x": floats(2, 3), "v": 1}, "no input 'v'"),
        (None, {"x": np.zeros((2, 3))}, "'x' should be float32"),
        (None, {"x": floats(2, 4)}, "'x' should be"),
    ],
)
def test_a_bad_call(names, feed, message):
    with pytest.raises(pr.Error, match=message):
        ort.InferenceSession(PROTO.SerializeToString()).run(names, feed)


def test_an_input_that_sets_an_axis_selects_a_program():
    session = ort.InferenceSession(
        model("(float[n, m] x, int64[1] a) => (float[] y) { y = ReduceSum<keepdims=0>(x, a) }")
    )
    programs = set()
    for x, axis in [(floats(2, 3), 0), (floats(2, 3), 1), (floats(4, 5), 0)]:
        feed = {"x": x, "a": np.array([axis])}
        assert_same(session.run(None, feed), [x.sum(axis)])
        programs.add(session.variants.program_for(feed))
    assert len(programs) == 2


def test_an_input_of_unknown_rank():
    session = ort.InferenceSession(model("(float[] x) => (float[] y) { y = Neg(x) }"))
    for x in (floats(2), floats(2, 3)):
        assert_same(session.run(None, {"x": x}), [-x])


def test_a_size_that_sets_a_rank():
    session = ort.InferenceSession(model("(float[2, 3] x, int64[k] i) => (float[] y) { y = GatherND(x, i) }"))
    x = floats(2, 3)
    for index in [(1,), (1, 2)]:
        assert_same(session.run(None, {"x": x, "i": np.array(index)}), [x[index]])


def test_the_backend_runs_models_and_nodes():
    x = floats(2, 3)
    assert pr.onnx.backend.supports_device("CPU") and not pr.onnx.backend.supports_device("CUDA")
    assert pr.onnx.backend.prepare(PROTO).run([x])["s"].tolist() == [2, 3]
    assert_same(
        pr.onnx.backend.run_node(onnx.helper.make_node("Relu", ["x"], ["y"]), [x]), [np.maximum(x, 0)]
    )


def test_sizes_that_outgrow_their_limit_are_fixed_for_each_call():
    step = "x{1} = Concat<axis=0>(x{0}, one) s{1} = Slice(x{1}, start, end, axis, stride) x{2} = Add(s{1}, y)"
    body = " ".join(step.format(i, f"_{i}", i + 1) for i in range(24))
    ints = {"start": [-5], "end": [-1], "axis": [0], "stride": [2]}
    weights = {name: np.array(value) for name, value in ints.items()} | {"one": np.float32([1])}
    file = model(f"(float[n] x0, float[m] y) => (float[] x24) {{ {body} }}", **weights).SerializeToString()
    feed, session = {"x0": floats(9), "y": floats(2)}, pr.onnx.InferenceSession(file)
    with pytest.raises(pr.UnsupportedError, match="too complicated"):
        pr.onnx.load(file)
    np.testing.assert_allclose(session.run(None, feed), oracle(file).run(None, feed), 1e-6)
