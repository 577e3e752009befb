"""Small models from ONNX's text form, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime
import pytest

from primir.onnx import load
from primir.ops.expansion import as_list

MINILM_SIZES = [(1, 1), (1, 8), (3, 37), (8, 128)]


def model(text, opset=18, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> g {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in weights.items())
    return proto


def program(text, opset=18, **weights):
    return load(model(text, opset, **weights).SerializeToString())


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def oracle(source):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        source.SerializeToString() if isinstance(source, onnx.ModelProto) else source, options
    )


def assert_same(results, expected, tolerance=1e-5):
    for result, wanted in zip(as_list(results), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance, strict=True)


def assert_matches(proto, *calls):
    """One loaded program gives ONNX Runtime's results for each tuple of arguments."""
    loaded, session = load(proto.SerializeToString()), oracle(proto)
    for arguments in calls:
        feed = {port.name: np.asarray(x) for port, x in zip(loaded.inputs, arguments, strict=True)}
        assert_same(loaded(**feed), session.run(None, feed))
    return loaded


def minilm_path():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except (OSError, hub.errors.EntryNotFoundError) as error:
        pytest.skip(f"MiniLM cannot be downloaded: {error}")


def minilm_feed(batch, length):
    rng = np.random.default_rng([batch, length])
    return {
        "input_ids": rng.integers(0, 30522, (batch, length)),
        "attention_mask": (np.arange(length) < rng.integers(1, length + 1, (batch, 1))).astype(np.int64),
        "token_type_ids": rng.integers(0, 2, (batch, length)),
    }
