"""Exports every op, by the samples in its record, and runs it in ONNX Runtime."""

import numpy as np
import pytest
from ops.samples import OPS, SAMPLES, arguments, trace

import primir as pr
from primir.ir import is_float
from primir.ir.types import BFLOAT16, DTYPES, FLOAT32, INT32
from primir.onnx.export.registry import has_form
from primir.ops.promotion import DTYPE_CLASSES
from tests.export.exporting import assert_close, exported, reference, runner

SIZES = [{"n": n, "m": m} for n, m in [(7, 5), (1, 1), (0, 3), (3, 0)]]
# The exporter stores these, or reads sizes from them, and writes no node.
STRUCTURAL = {"weight", "require", "bind_size"}
# ONNX Runtime refuses an empty input to these nodes, or aborts.
NEED_ELEMENTS = {
    "gru",
    "lstm",
    "rnn",
    "max_pool3d",
    "avg_pool3d",
    "adaptive_max_pool3d",
    "adaptive_avg_pool3d",
}


def dtypes_of(sample, every):
    """NumPy cannot hand bfloat16 to ONNX Runtime."""
    allowed = [d for d in DTYPES.values() if DTYPE_CLASSES[sample.record.dtypes](d) and d != BFLOAT16]
    usual = [FLOAT32 if FLOAT32 in allowed else INT32]
    return allowed if every and not all(operand.dtype for operand in sample.operands) else usual


def check(sample, function, dtypes, opset, ulps=64):
    def everything(*groups):
        results = [y for group in groups for y in function(group)]
        return [pr.astype(y, FLOAT32) if y.dtype == BFLOAT16 else y for y in results]

    program, rng = trace(everything, *map(sample.types, dtypes)), np.random.default_rng(0)
    run = runner(exported(program, opset=opset))
    for sizes in SIZES[: 2 if sample.op.__name__ in NEED_ELEMENTS else None]:
        arrays = arguments(sizes, *(sample.draw(rng, dtype, sizes) for dtype in dtypes))
        try:
            expected = reference(program)(*arrays)
        except pr.Error:
            assert min(sizes.values()) < 2
            continue
        assert_close(run(*arrays), expected, ulps, f"at {sizes} in opset {opset}")


@pytest.mark.parametrize("name", sorted(pr.primitives - STRUCTURAL))
def test_every_primitive_has_a_form(name):
    assert has_form(name)


def test_every_form_is_for_an_op():
    from primir.onnx.export.registry import _forms

    assert {name.removesuffix("_grad") for name in _forms} <= {*OPS, "output"}


@pytest.mark.parametrize("sample", SAMPLES, ids=repr)
def test_sample(sample):
    """A primitive's first sample runs in every dtype."""
    dtypes = dtypes_of(sample, every=sample.has("primitive") and not sample.position)
    casts_to_bfloat16 = sample.record.samples[sample.position].get("dtype") == "bfloat16"
    for opset in (13 if casts_to_bfloat16 else 11, 20):
        check(sample, sample, dtypes, opset)


def differentiable(sample):
    floats = any(is_float(type.dtype) for type in sample.types(dtypes_of(sample, False)[0]))
    own_rule = sample.record.definition.rules.keys() & {"jvp", "vjp", "transpose"}
    return floats and (own_rule or sample.op.__name__.startswith("conv")) and not sample.has("elementwise")


@pytest.mark.parametrize("sample", list(filter(differentiable, SAMPLES)), ids=repr)
def test_gradient(sample):
    def gradient(operands):
        floats = [i for i, x in enumerate(operands) if is_float(x.dtype)]

        def loss(given):
            results = sample([dict(zip(floats, given)).get(i, x) for i, x in enumerate(operands)])
            return sum(pr.sum(pr.sin(y)) for y in results if is_float(y.dtype))

        return pr.grad(loss)([operands[i] for i in floats])

    check(sample, gradient, [FLOAT32], 20 if sample.position % 2 else 11, ulps=1024)
