"""Exports a program, checks the file, and runs it in ONNX Runtime."""

import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime

import primir as pr
from primir.ir import is_float
from primir.ops.expansion import as_list


def exported(program, **options):
    with tempfile.TemporaryDirectory() as folder:
        program.save(path := Path(folder) / "model.onnx", **options)
        model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    return model


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def op_types(model):
    return [node.op_type for node in nodes(model.graph)]


def runner(model, threads=1):
    """Takes the inputs by position. ONNX Runtime optimises the graph, as it does for users."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [port.name for port in model.graph.input]
    return lambda *arrays: session.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))


def reference(program):
    return lambda *arrays: as_list(pr.Program(program.graph, "reference")(*arrays))


def assert_close(results, expected, ulps=64, context=""):
    """Floats agree to `ulps` at the scale of each array, and all else exactly."""
    for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        message = f"output {position} {context}"
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), message
        if not is_float(wanted.dtype):
            np.testing.assert_array_equal(result, wanted, message)
            continue
        tolerance = float(ml_dtypes.finfo(wanted.dtype).eps) * (
            min(ulps, 4) if wanted.itemsize == 2 else ulps
        )
        result, wanted = result.astype(np.float64), wanted.astype(np.float64)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * scale, err_msg=message)


def assert_exports(program, *calls, ulps=64, **options):
    """The file gives the program's results for each tuple of arguments."""
    model = exported(program, **options)
    run, expect = runner(model), reference(program)
    for arrays in calls:
        assert_close(run(*arrays), expect(*arrays), ulps, f"for {[np.shape(x) for x in arrays]}")
    return model


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def traced(function, *shapes, dtype="float32"):
    return pr.trace(function, *(pr.TensorType(shape, dtype) for shape in shapes))
