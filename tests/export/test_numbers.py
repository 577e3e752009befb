"""Expansions at the edges: infinities, zeros, the ends of integer ranges, and repeated indices."""

import itertools

import numpy as np
import pytest

import primir as pr
from primir.onnx import load
from primir.ops.registry import operators
from tests.export.exporting import assert_exports, exported, floats, op_types, reference, runner

EDGES = [
    0.0,
    -0.0,
    1e-30,
    -1e-30,
    1e-8,
    -1e-8,
    1e-3,
    0.3,
    -0.49,
    0.51,
    0.61,
    1,
    -1,
    2.5,
    -2.5,
    8,
    -20,
    100,
    -100,
]
EDGES += [1000, 1e30, -1e30, np.inf, -np.inf, np.nan]
BASIC = "Add Sub Mul Div Neg Abs Exp Log Sqrt Where Less Equal Not And Or Max Min Cast Identity Shape Slice"


def assert_accurate(function, *arrays, ulps=16, **options):
    program = pr.trace(function, *arrays)
    (result,), (expected,) = runner(exported(program, **options))(*arrays), reference(program)(*arrays)
    if expected.dtype.kind == "f":
        info = np.finfo(expected.dtype)
        np.testing.assert_allclose(result, expected, rtol=ulps * info.eps, atol=1e5 * info.tiny, strict=True)
    else:
        np.testing.assert_array_equal(result, expected, strict=True)


def pairs(values, dtype):
    return np.array(list(itertools.product(values, values)), dtype).T.copy()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name", ["log1p", "expm1", "tanh", "sigmoid", "silu", "softplus", "elu", "mish", "sign", "hardswish"]
)
def test_expansion_is_accurate_relative_to_the_result(name, dtype):
    assert_accurate(operators[name], np.array(EDGES, dtype), allow=BASIC.split(), opset=11)


def test_float64_functions_that_runtimes_have_for_float32_alone():
    assert_accurate(pr.erf, np.array(EDGES))
    assert_accurate(pr.atan2, *pairs(EDGES, "float64"))


@pytest.mark.parametrize(
    "name", ["maximum", "minimum", "less_equal", "not_equal", "copysign", "atan2", "nextafter"]
)
def test_pairs_of_edge_values(name):
    for opset in (11, 20):
        assert_accurate(operators[name], *pairs(EDGES, "float32"), opset=opset)


@pytest.mark.parametrize("name", ["max", "min", "argsort", "logsumexp", "sum"])
def test_reductions_of_edge_values(name):
    rows = np.tile(pairs([0, 1, 2.5, np.inf, -np.inf, np.nan], "float32").T, 9)
    rows[:, 2:-1] = rows[:, :1]
    for axis, x in [(1, rows), (0, rows.T.copy())]:
        assert_accurate(lambda x, axis=axis: getattr(pr, name)(x, axis=axis), x)


def test_logarithms_of_powers_are_whole():
    program = pr.trace(lambda x, y: (pr.log2(x), pr.log10(y)), *[pr.TensorType("n", "float32")] * 2)
    powers = np.arange(-9, 10)
    for result in runner(exported(program))(np.float32(2.0**powers), np.float32(10.0**powers)):
        np.testing.assert_array_equal(result, powers)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_casts_saturate(dtype):
    for opset in (11, 20):
        assert_accurate(lambda x: pr.astype(x, dtype), np.float32([*EDGES, 2**31, 2**63, 2**64]), opset=opset)


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
def test_integers_keep_all_their_bits(dtype, opset):
    info = np.iinfo(dtype)
    x, y = pairs([0, 1, 3, 7, 64, info.max, info.max - 1, info.max // 3, info.min, info.min + 5], dtype)

    def everything(x, y):
        both, count = pr.stack([x, y]), y & 127
        bits = [x & y, x | y, x ^ y, ~x, x << count, x >> count, x * y, x - y, x**count, pr.maximum(x, y)]
        return pr.stack([*bits, pr.max(both, axis=0), pr.sort(x), x // (count | 1), x % (count | 1)])

    assert_accurate(everything, x, y, opset=opset)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_bitcast_by_arithmetic(dtype):
    info, bits = np.finfo(dtype), f"int{8 * np.dtype(dtype).itemsize}"
    x = [0, -0.0, 1, -1.5, info.max, info.tiny, info.smallest_subnormal, -info.tiny / 2, 2 - info.eps, np.inf]
    x = np.array([*x, -np.inf, np.nan, *floats(50)], dtype)
    program = pr.trace(
        lambda x, n: (operators["bitcast"](x, bits), operators["bitcast"](n, dtype)), x, x.view(bits)
    )
    for result in runner(exported(program))(x, x.view(bits)):
        np.testing.assert_array_equal(result.view(bits), x.view(bits))


@pytest.mark.parametrize("opset", [11, 20])
def test_random_numbers_are_the_same(opset):
    key = pr.random.key(7)
    assert_exports(
        pr.trace(lambda k: (pr.random.uniform(k, (9,)), pr.random.normal(k, (9,))), key), [key], opset=opset
    )


def test_bfloat16_is_computed_in_float32():
    def rounded(x):
        x = pr.astype(x, "bfloat16")
        return pr.astype(pr.nn.softmax(pr.log1p(abs(x)) + x[0]).T @ x, "float32")

    assert_exports(pr.trace(rounded, floats(4, 5)), [floats(4, 5)])


@pytest.mark.parametrize(
    ("options", "node"),
    [
        ({}, "ScatterElements"),
        ({"opset": 11}, "Loop"),
        ({"allow": [*BASIC.split(), "ReduceSum", "Unsqueeze", "Reshape"]}, "ReduceSum"),
    ],
)
def test_scatter_add_loses_no_update_on_two_threads(options, node):
    rows, index = floats(2000, 8), np.random.default_rng(0).integers(0, 30, 2000)
    rows[0, 0] = np.inf
    model = exported(
        pr.trace(lambda x, i: pr.zeros((30, 8), dtype="float32").at[i].add(x), rows, index), **options
    )
    assert node in op_types(model) and "ScatterND" not in op_types(model)
    np.add.at(expected := np.zeros((30, 8)), index, rows)
    np.testing.assert_allclose(runner(model, threads=2)(rows, index)[0], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["silu", "hardswish"])
def test_a_spelt_out_gate_rounds_once_in_float16(name):
    x = np.linspace(-18, 4, 999).astype(np.float16)
    program = pr.trace(getattr(pr.nn, name), x)
    file = exported(program, opset=13).SerializeToString()
    (result,), (exact,) = reference(load(file))(x), reference(program)(x)
    np.testing.assert_array_max_ulp(result, exact, 0 if name == "silu" else 1)


def test_attention_gives_zero_where_every_score_is_minus_infinity():
    query, key = np.float32([[-np.inf], [1]]), np.float32([[1], [2]])
    program = pr.trace(lambda q, k: pr.nn.scaled_dot_product_attention(q, k, k), query, key)
    assert runner(exported(program))(query, key)[0][0] == 0


def test_a_backward_slice_that_starts_before_the_axis_is_empty():
    assert_exports(pr.trace(lambda x: x[:, -4::-1], floats(2, 3)), [floats(2, 3)])


def test_the_logarithm_of_a_subnormal_is_not_taken_for_a_whole_number():
    assert_accurate(pr.log10, np.float32([1e-45, 1e-44, 1e-3, 1000]))
