"""Files as they really come."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import primir as pr
from primir.onnx import load
from tests.onnx.models import assert_matches, floats, model, program

WEIGHT = floats(3, 40)
DENSE = "(float[n, 3] x) => (float[n, 40] y) { y = MatMul(x, w) }"


def saved(folder, proto):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


def with_external_weight(location, **entries):
    proto = model(DENSE)
    tensor = proto.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=WEIGHT.shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return proto


def test_onnx_is_imported_on_first_use():
    code = "import sys, primir.onnx, primir.cli.app; primir.load; assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_way_to_write_an_unknown_size_gets_its_own_symbol():
    proto = model("(float[1] x) => (float[1] y) { y = Neg(x) }")
    sizes = ["n", "n", None, -1, "?", "?", "批量", "a + 1", "class", "_d0", 2]
    proto.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, sizes))
    loaded = load(proto.SerializeToString())
    *symbols, fixed = loaded.inputs[0].shape
    assert fixed == 2 and len(set(symbols)) == 10
    assert pr.TensorType(", ".join(map(str, symbols))).shape == tuple(symbols)
    x = floats(2, 3, 1, 2, 3, 1, 2, 1, 1, 2, 2)
    np.testing.assert_array_equal(loaded(x), -x)


def test_axes_with_one_name_may_differ_and_stored_shapes_may_be_stale():
    proto = model("(float[n, 2] a, float[n, 2] b) => (float[n, 2] y) { t = Concat<axis=0>(a, b) y = Neg(t) }")
    proto.graph.value_info.append(helper.make_tensor_value_info("t", TensorProto.FLOAT, [7, 7, 7]))
    a, b = floats(3, 2), floats(5, 2)
    np.testing.assert_array_equal(load(proto.SerializeToString())(a, b), -np.concatenate([a, b]))


def test_weights_among_the_inputs_and_in_constant_nodes_are_weights():
    text = """(float[n, 3] x, float[3, 40] w) => (float[n, 40] y) {
        t = MatMul(x, w) rows = Constant<value = float[1, 1] {2.5}>() y = Mul(t, rows) }"""
    loaded = assert_matches(model(text, w=WEIGHT), [floats(2, 3)])
    assert [port.name for port in loaded.inputs] == ["x"]
    assert set(loaded.weights) == {"w", "rows"}


def test_sparse_and_typed_storage():
    proto = model("(float[2, 2] x) => (float[2, 2] y) { y = Sum(x, sparse, typed) }")
    proto.graph.initializer.append(helper.make_tensor("typed", TensorProto.FLOAT, [2], [10, 20]))
    values = helper.make_tensor("sparse", TensorProto.FLOAT, [2], [1, 2])
    places = helper.make_tensor("places", TensorProto.INT64, [2], [1, 2])
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 2]))
    np.testing.assert_array_equal(
        load(proto.SerializeToString())(np.zeros((2, 2), "f")), [[10, 21], [12, 20]]
    )


def test_a_loaded_model_outlives_its_file(tmp_path):
    path, x = saved(tmp_path, model(DENSE, w=WEIGHT)), floats(2, 3)
    loaded = pr.load(path)
    path.write_bytes(b"")
    np.testing.assert_allclose(loaded(x), x @ WEIGHT, atol=1e-5)


def test_external_data(tmp_path):
    path = saved(tmp_path, with_external_weight("data/w.bin", offset=5, length=WEIGHT.nbytes))
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(b"12345" + WEIGHT.tobytes() + b"rest")
    np.testing.assert_array_equal(pr.load(path).weights["w"], WEIGHT)
    with pytest.raises(pr.FormatError, match="by its path"):
        load(path.read_bytes())


def test_external_data_in_a_hub_cache(tmp_path):
    path = saved(tmp_path / "snapshots/abc/onnx", with_external_weight("w.bin"))
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs/123").write_bytes(WEIGHT.tobytes())
    path.with_name("w.bin").symlink_to("../../../blobs/123")
    np.testing.assert_array_equal(pr.load(path).weights["w"], WEIGHT)


@pytest.mark.parametrize("location", ["../outside.bin", "{root}/outside.bin", "link.bin", ""])
def test_a_model_cannot_name_a_file_outside_its_folder(tmp_path, location):
    (tmp_path / "outside.bin").write_bytes(WEIGHT.tobytes())
    path = saved(tmp_path / "model", with_external_weight(location.format(root=tmp_path)))
    path.with_name("link.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(pr.FormatError, match="outside its own folder"):
        pr.load(path)


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


@pytest.mark.parametrize(
    ("contents", "message"),
    [(None, "'w.bin' is missing"), (b"short", "ends before"), (LFS_POINTER, "git lfs pull")],
)
def test_a_bad_weights_file(tmp_path, contents, message):
    if contents:
        (tmp_path / "w.bin").write_bytes(contents)
    with pytest.raises(pr.FormatError, match=message):
        pr.load(saved(tmp_path, with_external_weight("w.bin")))


def test_a_file_that_is_not_a_model(tmp_path):
    path = tmp_path / "model.onnx"
    with pytest.raises(pr.FormatError, match="No such file"):
        pr.load(path)
    for contents, message in [
        (LFS_POINTER, "git lfs pull"),
        (b"<!DOCTYPE html>", "not an ONNX"),
        (b"", "not an ONNX"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(pr.FormatError, match=message):
            pr.load(path)


def test_every_truncation_is_an_error():
    whole = model(DENSE, w=WEIGHT)
    del whole.opset_import[1:]
    data = whole.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(pr.FormatError, match="truncated"):
            load(data[:length])


def test_damage_never_escapes_as_another_exception():
    text = """(float[n, 3] x) => (float[n] y) { t = Gemm<transB=1>(x, w) s = Softmax<axis=1>(t)
        k = Constant<value = int64[2] {-1, 2}>() r = Reshape(s, k) y = ReduceMax<axes=[1], keepdims=0>(r) }"""
    data, rng, refused = model(text, 13, w=floats(2, 3)).SerializeToString(), np.random.default_rng(0), 0
    for _ in range(1500):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.choice([rng.integers(20), rng.integers(256)])
        try:
            load(bytes(damaged))
        except pr.Error:
            refused += 1
    assert refused > 750


def test_unsupported_ops_are_listed_all_at_once():
    text = """(float[2] x, bool c) => (float[2] y) {
        a = local.Fancy(x) b = local.Fancy(a) d = StringConcat(a, b)
        y = If<then_branch = t () => (float[2] r) { r = local.Hidden(b) },
               else_branch = e () => (float[2] r) { r = Neg(b) }>(c) }"""
    with pytest.raises(pr.UnsupportedError, match=r"StringConcat \(1.*local.Fancy \(2.*local.Hidden \(1"):
        program(text, 20)


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("(float[2] x) => (float[2] y) { y = Add(x, x) }", 6, "version_converter"),
        ("(float[2] x) => (float[2] y) { y = Neg(x) }", 999, "newer than"),
        ("(float[2] x) => (float[2] y) { y = Relu<slope=1>(x) }", 18, "attribute 'slope'"),
        ("(float[2] x) => (float[2] y) { y = Add(x, z) }", 18, "'z' is read"),
        ("(float[2] x) => (float[2] y) { [join] y = Concat(x, x) }", 18, "Concat node 'join'"),
        ("(float[2] x, float[3] z) => (float[2] y) { [plus] y = Add(x, z) }", 18, "'plus'.*do not broadcast"),
        ("(string[2] x) => (string[2] y) { y = Identity(x) }", 18, "input 'x'.*string"),
        ("(seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }", 18, "not a tensor"),
        ("(float[2, 2] x, int64[1] a) => (float[2] y) { y = ReduceSum(x, a) }", 18, "contents of 'a'"),
        ("(float[9999999, 9999999] x) => (float[2] y) { y = Neg(x) }", 18, "the limit is"),
        (
            "() => (float[2] y) <int64[2] s = {9999999, 9999999}> { y = ConstantOfShape(s) }",
            18,
            "the limit is",
        ),
    ],
)
def test_a_bad_model_gets_one_clear_error(text, opset, message):
    with pytest.raises(pr.Error, match=message):
        program(text, opset)


@pytest.mark.parametrize(
    ("dims", "message"),
    [([1 << 50], "limit"), ([1 << 36], "damaged"), ([-3], "negative"), ([1] * 40, "axes")],
)
def test_a_weight_that_claims_a_false_size(dims, message):
    proto = model(DENSE, w=WEIGHT)
    proto.graph.initializer[0].dims[:] = dims
    with pytest.raises(pr.FormatError, match=message):
        load(proto.SerializeToString())


def test_a_function_that_calls_itself():
    text = """(float[2] x) => (float[2] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local": 1]> Again (a) => (b) { b = local.Again(a) }"""
    with pytest.raises(pr.FormatError, match="nested more than"):
        program(text)


def test_names_and_stack_traces_become_origins():
    proto = model("(float[2] x) => (float[2] y) { a = Neg(x) b = Exp(a) y = Tanh(b) }")
    dynamo, script, _ = proto.graph.node
    dynamo.name, script.name = "层/否定", "/exp"
    trace = (
        'File "net.py", line 3, in f\n  File "net.py", line 7, in g\n  File "/lib/torch/nn.py", line 9, in h'
    )
    dynamo.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    script.doc_string = "/lib/torch/nn.py(9): h\nold.py(5): forward\nmain.py(1): <module>\n"
    origins = [str(op.origin) for op in load(proto.SerializeToString()).ops]
    assert origins == ["net.py:7 > 层/否定", "old.py:5 > /exp", "Tanh:y"]


def test_a_run_time_error_names_the_node():
    loaded = program("(float[n] x, int64[k] i) => (float[k] y) { [lookup] y = Gather(x, i) }")
    with pytest.raises(IndexError, match="lookup"):
        loaded(floats(3), np.array([0, 3]))


def test_names_stay_text_in_native_code():
    name = 'a"\\00\n}; %s @main 名'
    proto = model("(float[n] x, int64[k] i) => (float[k] y) { y = Gather(x, i) }")
    proto.graph.node[0].name = proto.graph.node[0].input[0] = proto.graph.input[0].name = name
    loaded = load(proto.SerializeToString())
    assert loaded(i=np.array([1]), **{name: np.array([3, 4], "f")}) == 4
    with pytest.raises(IndexError) as raised:
        loaded(floats(3), np.array([3]))
    assert name in str(raised.value)


def test_four_bit_weights():
    proto = model(
        "(float[4] x) => (float[4] y) <float s = {0.5}> { w = DequantizeLinear(q, s) y = Add(x, w) }", 21
    )
    proto.graph.initializer.append(helper.make_tensor("q", onnx.TensorProto.INT4, [4], b"\xf7\x18", raw=True))
    np.testing.assert_array_equal(load(proto.SerializeToString())(np.zeros(4, "f")), [3.5, -0.5, -4, 0.5])
