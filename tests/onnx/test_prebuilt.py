"""A model that has run before starts from its cached code."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import primir as pr
from primir.onnx import InferenceSession
from primir.ops.registry import extended

X = np.random.default_rng(0).standard_normal((3, 2, 5, 5)).astype(np.float32)


def write_model(path, scale, **options):
    """A convolution, whose weight is prepared, and a product, whose weight is packed where it lies."""
    weights = {
        "w": np.full((4, 2, 3, 3), scale, np.float32),
        "m": np.arange(21, dtype=np.float32).reshape(3, 7),
    }
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node("MatMul", ["c", "m"], ["y"])],
        "g",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 2, 5, 5])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["n", 4, 3, 7])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    onnx.save(helper.make_model(graph, producer_name="tests"), path, **options)
    sums = np.lib.stride_tricks.sliding_window_view(X, (3, 3), (2, 3)).sum((1, 4, 5))
    return np.repeat(scale * sums[:, None], 4, 1) @ weights["m"]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMIR_CACHE_DIR", str(tmp_path / "cache"))
    # What other tests have registered would turn the shortcut off.
    registered = set(extended)
    extended.clear()
    yield tmp_path / "model.onnx"
    extended.update(registered)


def test_a_second_process_loads_neither_onnx_nor_the_compiler(path):
    expected = write_model(path, 2)
    pr.load(path)(X)
    np.savez(path.with_suffix(".npz"), x=X, y=expected)
    script = """
import sys, numpy as np
from primir.onnx import InferenceSession
session, arrays = InferenceSession(sys.argv[1] + ".onnx"), np.load(sys.argv[1] + ".npz")
np.testing.assert_allclose(session.run(["y"], {"x": arrays["x"][:2]})[0], arrays["y"][:2], atol=1e-3)
assert session.get_inputs() == [("x", "tensor(float)", ["n", 2, 5, 5])]
assert session.get_modelmeta().producer_name == "tests"
assert not {"onnx", "primir.ops"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script, path.with_suffix("")], check=True)


def test_a_recalled_program_is_whole_and_outlives_its_file(path):
    expected = write_model(path, 2)
    InferenceSession(path).run(None, {"x": X})
    program = pr.load(path)
    other = write_model(path, 3)
    np.testing.assert_allclose(program(x=X), expected, atol=1e-3)
    assert program.compilations == 1
    np.testing.assert_allclose(program(np.asfortranarray(X)), expected, atol=1e-3)
    np.testing.assert_allclose(pr.jit(lambda x: -program(x))(X), -expected, atol=1e-3)
    assert program.weights["w"].max() == 2
    with pytest.raises(pr.Error, match="'x'"):
        program(X[:, :1])
    np.testing.assert_allclose(pr.load(path)(X), other, atol=1e-3)


def test_new_external_data_counts(path):
    for scale in (2, 3):
        path.with_name("data").unlink(missing_ok=True)
        expected = write_model(path, scale, save_as_external_data=True, location="data", size_threshold=0)
        np.testing.assert_allclose(pr.load(path)(X), expected, atol=1e-3)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_programs_and_sessions_can_be_copied_on_any_load(path, duplicate):
    expected = write_model(path, 2)
    for _ in range(2):
        program, session = pr.load(path), InferenceSession(path)
        program(X), session.run(None, {"x": X})
        np.testing.assert_allclose(duplicate(program)(x=X), expected, atol=1e-3)
        np.testing.assert_allclose(duplicate(session).run(None, {"x": X.tolist()})[0], expected, atol=1e-3)


def test_mistakes_get_the_same_errors_on_any_load(path):
    write_model(path, 2)
    for _ in range(2):
        with pytest.raises(pr.Error, match="no back end 'gpu'"):
            InferenceSession(path, backend="gpu")
        session = InferenceSession(path)
        for names, feed, message in [
            (None, [X], "a dict of inputs"),
            ("y", {"x": X}, "a list of output names"),
            (None, {"x": X, 0: X}, "no input 0"),
            (None, {"x": [[1], [1, 2]]}, "not an array"),
        ]:
            with pytest.raises(pr.Error, match=message):
                session.run(names, feed)
        session.run(None, {"x": X})
    for load in (pr.load, InferenceSession):
        with pytest.raises(pr.Error, match=r"a path.* not NoneType"):
            load(None)


def test_a_registered_kernel_counts_on_a_later_load(path):
    expected = write_model(path, 2)
    pr.load(path)(X)
    program = pr.load(path)
    pr.register_kernel("matmul", lambda a, b: np.zeros_like(a @ b))
    try:
        assert not program(X).any()
    finally:
        pr.unregister_kernel("matmul")
    np.testing.assert_allclose(pr.load(path)(X), expected, atol=1e-3)
