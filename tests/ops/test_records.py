"""Checks every op by the samples in its record. Select one with `-k name`."""

import ml_dtypes
import numpy as np
import pytest
from ops.samples import OPS, SAMPLES, arguments, trace

import primir as pr
from primir import ir
from primir.backends.reference import run_reference
from primir.ir.types import BOOL, DTYPES, FLOAT64, HALF_DTYPES, INT32
from primir.ops.expansion import as_list
from primir.ops.promotion import DTYPE_CLASSES
from primir.shape import evaluate

SIZES = [{"n": n, "m": m} for n, m in [(7, 5), (37, 3), (2, 19), (1, 1), (0, 3), (3, 0)]]
SMALL = {"n": 3, "m": 5}
COMPOSITE_DTYPES = [DTYPES[name] for name in ("float32", "float64", "float16", "int32", "bool")]
# The builder and the driver handle these themselves, and they have no public function to sample.
STRUCTURAL = {"constant", "weight", "require", "bind_size", "measure"}
STEP = 1e-6


def dtypes_of(sample):
    """Every dtype that a primitive allows, and one of each kind for a composite."""
    if all(operand.dtype for operand in sample.operands):
        return [FLOAT64]
    candidates = DTYPES.values() if sample.has("primitive") else COMPOSITE_DTYPES
    return list(filter(DTYPE_CLASSES[sample.record.dtypes], candidates))


def widest_dtype(sample):
    return next(filter(DTYPE_CLASSES[sample.record.dtypes], [FLOAT64, INT32, BOOL]))


def float_positions(sample):
    return [i for i, type in enumerate(sample.types(widest_dtype(sample))) if ir.is_float(type.dtype)]


def on(backend, program):
    return pr.Program(program.graph, backend)


def assert_close(actual, expected, ulps, context):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), context
    if not ir.is_float(expected.dtype):
        np.testing.assert_array_equal(actual, expected, context)
        return
    tolerance = float(ml_dtypes.finfo(expected.dtype).eps) * (
        min(ulps, 2) if expected.dtype in HALF_DTYPES else ulps
    )
    actual, expected = actual.astype(FLOAT64), expected.astype(FLOAT64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=context)


def run_checking_types(graph, arrays, sizes):
    """The reference's outputs. Each op's results must have the types that were inferred."""

    def observe(op, operands, results):
        for value, array in zip(op.results, results, strict=True):
            inferred = tuple(evaluate(size, sizes) for size in value.shape)
            assert (array.shape, array.dtype) == (inferred, value.dtype), f"{op} at {sizes}"

    return run_reference(graph, arrays, sizes, observe)


def assert_backends_agree(program, draw, ulps):
    decomposed, native = pr.decompose(program).graph, on("cpu", program)
    ir.verify(program.graph)
    ir.verify(decomposed)
    assert decomposed.output_types == program.graph.output_types
    assert {op.name for op in decomposed.walk()} <= pr.primitives
    for sizes in SIZES:
        arrays = draw(sizes)
        try:
            expected = run_checking_types(decomposed, arrays, sizes)
        except pr.Error as error:
            # An op may refuse an axis that is too short, if both back ends do.
            if min(sizes.values()) > 2:
                raise
            with pytest.raises(type(error)):
                native(*arrays)
            continue
        for position, pair in enumerate(zip(as_list(native(*arrays)), expected, strict=True)):
            assert_close(*pair, ulps, f"output {position} at {sizes}")
    assert native.compilations == 1


def ulps_of(sample):
    if sample.has("primitive") and sample.has("elementwise"):
        return 0 if sample.has("exact") else 4
    return 64


def loss_of(sample, operands):
    """A smooth scalar function of the float operands, in which each result element has its own role."""
    positions = float_positions(sample)

    def loss(floats):
        given = dict(zip(positions, floats))
        results = sample([given.get(i, x) for i, x in enumerate(operands)])
        total = pr.ops.as_tensor(np.float64(0))
        for y in results:
            if y.dtype == FLOAT64:
                phase = pr.astype(pr.reshape(pr.ops.sources.iota(y.size), y.shape), FLOAT64)
                total = total + pr.sum(pr.sin(y + phase))
        return total

    return loss, [operands[i] for i in positions]


DIFFERENTIABLE = [sample for sample in SAMPLES if float_positions(sample) and not sample.has("predicate")]


@pytest.mark.parametrize("name", OPS)
def test_op_has_the_rules_it_needs(name):
    record = OPS[name].record
    op = record.definition
    rules, traits = op.rules.keys(), op.traits
    assert record.doc
    if op.regions:
        assert rules >= {"shape", "pushforward", "pullback", "batch_regions"}
    elif name in STRUCTURAL:
        assert "shape" in rules
    elif "primitive" in traits:
        assert record.samples
        assert "shape" in rules or "elementwise" in traits
        assert "reference" in rules
        assert "decomposition" not in rules
        sample = next(sample for sample in SAMPLES if sample.record is record)
        program = trace(sample, sample.types(widest_dtype(sample)))
        gives_floats = any(ir.is_float(port.dtype) for port in program.outputs)
        if gives_floats and "nondifferentiable" not in traits:
            assert "transpose" in rules if "linear" in traits else "jvp" in rules
        assert not op.operands or "batching" in rules or traits & {"elementwise", "batched"}
    else:
        assert record.samples
        assert "decomposition" in rules
        # Batching through the decomposition would lose a derivative rule of its own.
        assert not rules & {"jvp", "vjp"} or "batching" in rules or traits & {"elementwise", "batched"}


def test_there_are_few_primitives():
    assert len(pr.primitives) <= 80


@pytest.mark.parametrize("sample", SAMPLES, ids=repr)
def test_native_matches_reference(sample):
    rng, dtypes = np.random.default_rng(0), dtypes_of(sample)
    program = trace(lambda *groups: list(map(sample, groups)), *map(sample.types, dtypes))
    assert_backends_agree(
        program,
        lambda sizes: arguments(sizes, *(sample.draw(rng, d, sizes) for d in dtypes)),
        ulps_of(sample),
    )


@pytest.mark.parametrize("sample", DIFFERENTIABLE, ids=repr)
def test_native_gradient_matches_reference(sample):
    def gradient(operands):
        loss, floats = loss_of(sample, operands)
        return pr.grad(loss)(floats)

    rng = np.random.default_rng(1)
    program = trace(gradient, sample.types(FLOAT64))
    # The sine in the loss turns a result's relative error into an absolute one, which its size magnifies.
    assert_backends_agree(program, lambda sizes: arguments(sizes, sample.draw(rng, FLOAT64, sizes)), 1 << 16)


@pytest.mark.parametrize("sample", DIFFERENTIABLE, ids=repr)
def test_derivatives_match_finite_differences(sample):
    positions = float_positions(sample)

    def derivatives(operands, direction):
        def by_reverse(f):
            return lambda xs: sum(pr.sum(g * v) for g, v in zip(pr.grad(f)(xs), direction))

        def by_forward(f):
            return lambda xs: pr.jvp(f, (xs,), (direction,))[1]

        loss, floats = loss_of(sample, operands)
        reverse, forward = [loss], [loss]
        for _ in range(3):
            reverse.append(by_reverse(reverse[-1]))
            forward.append(by_forward(forward[-1]))
        return [pr.astype(f(floats), FLOAT64) for f in reverse + forward]

    types, rng = sample.types(FLOAT64), np.random.default_rng(2)
    program = on("reference", trace(derivatives, types, [types[i] for i in positions]))
    ir.verify(program.graph)
    point = sample.draw(rng, FLOAT64, SMALL)
    direction = {i: rng.uniform(-1, 1, point[i].shape).astype(point[i].dtype) for i in positions}

    def at(step):
        moved = [np.asarray(x + step * direction[i]) if i in direction else x for i, x in enumerate(point)]
        return np.reshape(program(*arguments(SMALL, moved, direction.values())), (2, 4))

    reverse, forward = at(0)
    np.testing.assert_allclose(forward, reverse, rtol=1e-9, atol=1e-9)
    if sample.has("nondifferentiable"):
        assert not reverse[1:].any()
    else:
        differences = (at(STEP) - at(-STEP))[0, :3] / (2 * STEP)
        np.testing.assert_allclose(reverse[1:], differences, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("sample", [sample for sample in SAMPLES if sample.operands], ids=repr)
def test_vmap_matches_a_loop(sample):
    """Maps every operand, and then each alone."""
    rng, dtype = np.random.default_rng(3), widest_dtype(sample)
    types, count = sample.types(dtype), len(sample.operands)
    choices = dict.fromkeys(
        [(0,) * count, *(tuple(0 if i == j else None for i in range(count)) for j in range(count))]
    )
    examples = [sample.draw(rng, dtype, SMALL) for _ in range(2)]

    def mapped(stacks, singles):
        return [
            pr.vmap(lambda *xs: sample(xs), axes)(
                *(b if axis == 0 else x for b, x, axis in zip(stacks, singles, axes))
            )
            for axes in choices
        ]

    program = on("reference", trace(mapped, [t.with_shape(("batch", *t.shape)) for t in types], types))
    ir.verify(program.graph)
    single = on("reference", trace(sample, types))
    expected = []
    for axes in choices:
        rows = [
            [x if axis == 0 else first for x, first, axis in zip(xs, examples[0], axes)] for xs in examples
        ]
        expected += map(np.stack, zip(*(as_list(single(*arguments(SMALL, row))) for row in rows)))
    actual = as_list(program(*arguments(SMALL, map(np.stack, zip(*examples)), examples[0])))
    for position, pair in enumerate(zip(actual, expected, strict=True)):
        assert_close(*pair, 64, f"output {position}")
