"""Programs print and parse back at every stage, and bad text is refused with its place."""

import random
import re

import numpy as np
import pytest
from ops.samples import SAMPLES, trace

import primir as pr
from primir.ir.scanner import MAX_NESTING

T = pr.TensorType
rng = np.random.default_rng(0)
W = rng.normal(size=(8, 24)).astype(np.float32)


def network(x):
    with pr.guard(chunk_id=1):
        hidden = pr.nn.layer_norm(pr.tanh(x @ W), (24,))
    return pr.mean(pr.nn.softmax(hidden @ W.T, axis=-1) * x)


def loops(x):
    total, rows = pr.scan(lambda carry, row: (carry + pr.sin(row), carry * row), pr.zeros(8, "float32"), x)
    chosen = pr.cond(pr.sum(total) > 0, lambda: rows * 2, lambda: rows[::-1])
    return pr.sum(pr.checkpoint(pr.exp)(chosen[1:] / 100))


def data_sizes(x):
    positives = pr.checkpoint(lambda y: pr.sum(y[y > 0] ** 2))
    halved = pr.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] / 2), (0, x))[1]
    return positives(x) + positives(halved), x[x < 0]


def attention(x):
    heads = pr.stack([x, x * 2, -x])
    return pr.sum(pr.nn.scaled_dot_product_attention(heads, heads, heads) ** 2)


STAGES = {
    "traced": lambda p: p,
    "gradients": pr.gradients,
    "decomposed": lambda p: pr.decompose(pr.gradients(p)),
    "recomputed": lambda p: pr.recompute(pr.gradients(p)),
    "kernels": lambda p: pr.lower(pr.gradients(p)),
}


def outputs(program, *arguments):
    results = program(*arguments)
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("function", [network, loops, data_sizes, attention])
def test_every_stage_parses_back_and_runs(function, stage):
    traced = pr.trace(function, T("n, 8"))
    program = STAGES[stage](traced)
    parsed = pr.parse(str(program), weights=program.weights)
    assert str(parsed) == str(program)
    assert [(op.name, op.tags) for op in parsed.graph.walk()] == [
        (o.name, o.tags) for o in program.graph.walk()
    ]
    assert (parsed.inputs, [y.name for y in parsed.outputs]) == (
        program.inputs,
        [y.name for y in program.outputs],
    )
    x = rng.normal(size=(37, 8)).astype(np.float32)
    oracle = pr.Program((traced if stage == "traced" else pr.gradients(traced)).graph, "reference")
    for got, expected in zip(outputs(parsed, x), outputs(oracle, x), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


def test_every_op_parses_back():
    for sample in SAMPLES:
        dtype = {"integer": "int32", "bits": "int32", "bool": "bool"}.get(sample.record.dtypes, "float32")
        program = trace(lambda *inputs, sample=sample: sample(inputs), *sample.types(dtype))
        for stage in (program, pr.decompose(program)):
            assert str(pr.parse(str(stage))) == str(stage), sample


@pytest.mark.parametrize(
    ("sizes", "shape", "one_unit_a_tile"),
    [("b, 4, s, 32", (2, 4, 50, 32), True), ("s, 32", (150, 32), False)],
)
def test_parsed_tile_groups_compute_the_same(sizes, shape, one_unit_a_tile):
    def function(q, w):
        return pr.sum(pr.nn.scaled_dot_product_attention(q, q, pr.tanh(q @ w)) ** 2)

    program = pr.gradients(pr.trace(function, T(sizes), T("32, 32")))
    parsed = pr.parse(str(pr.lower(program)))
    assert one_unit_a_tile in [op.attrs["binds"] == 1 for op in parsed.graph.walk() if op.name == "tile"]
    arguments = [rng.normal(size=size).astype(np.float32) for size in [shape, (32, 32)]]
    for got, expected in zip(parsed(*arguments), pr.Program(program.graph, "reference")(*arguments)):
        np.testing.assert_allclose(got, expected, atol=1e-4 * abs(expected).max())


def test_a_parsed_kernel_has_a_named_key():
    kernel = pr.parse(str(pr.lower(pr.trace(pr.exp, T("4"))))).ops[-1]
    assert (kernel.attrs["kernel_key"].backend, kernel.attrs["kernel_key"].dtype) == ("cpu", "float32")


def test_any_names_and_numbers_survive():
    name = 'a "b" \\ ) # %1 \n é 名 \ud800'
    numbers = [np.nan, -np.nan, -np.inf, -0.0, 5e-324, 0.1, 1e308]

    def function(inputs):
        with pr.guard(origin=name, comp_op_name=name, chunk_id=-3, op_role="optimize"):
            return {name: inputs[name] + 1, "": pr.asarray(numbers), "big": pr.full((), 2**64 - 1, "uint64")}

    program = pr.trace(function, {name: T("größe, max", "bfloat16")})
    parsed = pr.parse(str(program))
    assert (parsed.inputs, parsed.outputs) == (program.inputs, program.outputs)
    assert [(op.tags, op.attrs) for op in parsed.ops] == [(op.tags, op.attrs) for op in program.ops]


def test_a_program_with_any_input_names_can_be_transformed():
    program = pr.parse(
        'graph(%0 "in": float64[], %1 "input0": float64[]) { %2 = multiply(%0, %1) return %2 }'
    )
    assert pr.jit(program)(np.float64(2), np.float64(3)) == 6


def test_written_text_may_leave_out_what_follows_from_the_rest():
    program = pr.parse(
        "\ufeff# Sums rows.\r\ngraph(%x: float32[n, 3], %y: float32[m, 3]) {\r\n"
        "  %both = add(%x, %y)  # n == m\r\n\t%rows = sum(%both, axis=-1)\r\n  return %rows\r\n}"
    )
    assert [port.name for port in program.inputs + program.outputs] == ["x", "y", "output"]
    assert list(map(str, pr.constraints(program))) == ["n == m"]
    x = np.ones((2, 3), np.float32)
    np.testing.assert_array_equal(program(x=x, y=x), [6, 6])
    with pytest.raises(pr.ShapeError, match="n is 2"):
        program(x, x[:1])


def test_text_holds_the_types_of_weights_and_not_their_contents():
    program, x = pr.trace(lambda x: x @ W, T("n, 8")), np.ones((2, 8), np.float32)
    bare = pr.parse(str(program))
    assert str(bare) == str(program)
    for use in (bare, pr.jit(bare), pr.gradients(pr.decompose(bare)), lambda x: bare.apply({}, x)):
        with pytest.raises(pr.ArgumentError, match="no array for the weight 'weight'"):
            use(x)
    np.testing.assert_allclose(bare.with_weights(program.weights)(x), x @ W, atol=1e-5)
    np.testing.assert_allclose(bare.apply(program.weights, x), x @ W, atol=1e-5)
    with pytest.raises(pr.ShapeError, match="should be float32"):
        pr.parse(str(program), weights={"weight": W.T})


def test_a_python_rule_runs_forward_and_refuses_a_derivative():
    @pr.custom_jvp
    def double(x):
        return x * 2

    double.defjvp(lambda primals, tangents: (double(*primals), tangents[0] * 7))
    program, x = pr.trace(double, T("3")), np.ones(3, np.float32)
    parsed = pr.parse(str(program))
    assert str(parsed) == str(program)
    np.testing.assert_array_equal(parsed(x), x * 2)
    for differentiate in (
        lambda: pr.gradients(parsed),
        lambda: pr.jvp(pr.vmap(parsed), (x[None],), (x[None],)),
    ):
        with pytest.raises(pr.UnsupportedError, match=r"custom_jvp\(double\) is Python code"):
            differentiate()
    np.testing.assert_array_equal(pr.parse(str(pr.gradients(program)))(x)[1], x * 7)


def test_new_sizes_avoid_those_of_a_parsed_program():
    upcoming = f"_d{int(str(pr.fresh_symbol())[2:]) + 1}"
    program = pr.parse(f"graph(%0: int64[]) {{ bind_size(%0, binds=size({upcoming})) return }}")
    assert str(pr.fresh_symbol()) not in program.graph.symbols


def text_of(line, inputs="%x: float32[n, 4], %i: int64[], %j: int64[3]"):
    return f"graph({inputs}) {{\n  {line}\n  return %y\n}}\n"


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("%y = tanhh(%x)", 8, "did you mean 'tanh'"),
        ("%y = tanh(%z)", 13, "%z is not defined"),
        ("%y = tanh(%x %x)", 16, "expected ',' or ')', found '%x'"),
        ("%x = tanh(%x)", 3, "defined twice"),
        ("%y: float32[n, 5] = tanh(%x)", 23, "should be [float32[n, 4]]"),
        ("%y: float33[n] = tanh(%x)", 7, "not a dtype"),
        ("%y: float32[n +] = tanh(%x)", 15, "as sizes"),
        ("%y, %z = tanh(%x)", 12, "1 results, not 2"),
        ("%y = tanh(%x, %x)", 8, "takes 1 operands"),
        ("%y = tanh(%j)", 8, "class 'float'"),
        ("%y = sum(%x, axes=[0])", 8, "did you mean 'axis'"),
        ("%y = sum(%x, axis=[2])", 8, "axis"),
        ("%y = sum(%x, axis=0, axis=1)", 24, "given twice"),
        ('%y = sum(%x, keepdims="no")', 8, "kind bool"),
        ('%y = tanh(%x)  @(op_role="up")', 18, "op_role is one of"),
        ("%y = tanh(%x)  @(chunk=1)", 18, "did you mean 'chunk_id'"),
        ('%y = tanh(%x)  @(origin=["a)', 28, "string that ends on its line"),
        ("%y = iota(size=size(k))", 8, "nothing gives k a value"),
        ("%y = permute_dims(%x, axes=[0, 0])", 8, "axes"),
        ("%y = slice_axis(%x, axis=1, start=2, step=1, size=3)", 8, "out of range"),
        ("%y = running_sum(%x, axis=None)", 8, "kind axis"),
        ("%y = gather(%x, %j, batch=-1)", 8, "more indices than axes"),
        ("%y = where(%x, %x, %x)", 8, "must be boolean"),
        ("%y = bitcast(%x, dtype=float64)", 8, "another width"),
        ("%y = sum_to(%x, shape=[4])", 8, "another rank"),
        ("%y = exp_grad(%x, %x, %x, cotangents=1, wanted=[True])", 8, "unsound"),
        (f"%y = slice_axis(%x, axis=1, start=0, step={2**64}, size=1)", 8, "fit in 64 bits"),
        ("%y = slice_axis(%x, axis=1, start=0, step=0, size=1)", 8, "cannot be zero"),
        ("%y = sort_order(%i)", 8, "no axis to sort"),
        ("bind_size(%i, binds=size(n))", 3, "no value yet"),
        ("%y = constant(values=[300], type=uint8[])", 8, "do not fit"),
        ('%y = constant(values=["1"], type=int8[])', 8, "must be numbers"),
        ('%y = constant(values=python("f"), type=int8[])', 8, "text cannot hold"),
        ('%y = weight(name="w", type=float32[n])', 8, "sizes are numbers"),
        ('require(left=1, kind="<", right=2, message="")', 3, "a relation is one of"),
        ("%y = call(%i, rule=None) body(%a: int64[]) { return %i }", 55, "only its own inputs"),
        ("%y = call(%j, rule=None) body(%a: int64[k]) { return %a }", 28, "nothing gives k"),
        ("%y = scan(%j, carried=2, scanned=-1, length=1, reverse=False) body() { return }", 8, "split"),
        ("%y = constant(values=" + "[" * 1000, 25 + MAX_NESTING, "nest at most"),
        ("%y = iota(size=size(" + "*".join(f"(a{i} + b{i})" for i in range(40)) + "))", 23, "too many terms"),
        ("%y = iota(size=size(" + "-" * 9000 + "n))", 23, "as sizes"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_error_gives_line_and_column(line, column, message):
    with pytest.raises(pr.ParseError, match=re.escape(message)) as caught:
        pr.parse(text_of(line))
    assert (caught.value.line, caught.value.column) == (2, column)
    assert str(caught.value).startswith(f"line 2, column {column}: ")


def test_regions_nest_only_so_deep():
    def nest(depth):
        return "graph() {" + "call(rule=None) body() {" * depth + "return }" * (depth + 1)

    assert len(list(pr.parse(nest(MAX_NESTING)).graph.walk())) == MAX_NESTING
    with pytest.raises(pr.ParseError, match="nest at most"):
        pr.parse(nest(1000))


def test_damaged_text_parses_or_raises_a_format_error():
    programs = (pr.gradients(pr.trace(loops, T("n, 8"))), pr.lower(pr.trace(network, T("n, 8"))))
    choose, refused = random.Random(0), 0
    for program in programs * 150:
        words = re.findall(r'"[^"]*"|\w+|\s+|.', str(program))
        place = choose.randrange(len(words))
        words[place] = choose.choice([*choose.sample(words, 4), "", "-1", "None", "[]"])
        try:
            pr.parse("".join(words))
        except pr.FormatError:
            refused += 1
    assert refused > 150


X, I, J = np.arange(12, dtype=np.float32).reshape(3, 4), np.int64(1 << 61), np.arange(3)  # noqa: E741


@pytest.mark.parametrize(
    "line",
    [
        "%y = slice_axis(%x, axis=0, start=1000000, step=1, size=size(n))",
        "%y = slice_axis(%x, axis=0, start=0, step=-1, size=size(n))",
        "%y = slice_axis(%x, axis=1, start=0, step=1, size=size(2*n))",
        "%y = slice_axis(%x, axis=0, start=0, step=1, size=size(n - 5))",
        "%k = iota(size=size(n - 100)) %y = concat(%k, %j)",
        "%k = iota(size=size(broadcast(n - 100, n - 2))) %y = concat(%k, %j)",
        "%k = iota(size=2305843009213693952) %y = running_sum(%k, axis=0)",
        "bind_size(%i, binds=size(k)) %k = iota(size=size(k)) %y = running_sum(%k, axis=0)",
        "%k = broadcast_to(%i, shape=[" + "size(256*n - 512), " * 8 + "]) %y = running_sum(%k, axis=0)",
        "%y = broadcast_to(%i, shape=[" + "size(max(256*n - 512, 0)), " * 8 + "])",
        "%y = reshape(%x, shape=[size(n), size(n*n)])",
    ],
    ids=lambda value: value[:60],
)
def test_native_code_refuses_sizes_that_reach_outside_a_buffer(line):
    with pytest.raises((pr.ShapeError, pr.OutOfMemoryError)):
        pr.parse(text_of(line))(X, I, J)


def test_a_flag_of_none_is_off():
    program = pr.parse(text_of("%y = var(%x, axis=[0], keepdims=None)"))
    np.testing.assert_allclose(pr.Program(program.graph, "reference")(X, I, J), X.var(0), rtol=1e-6)


def test_slices_that_are_empty_or_end_far_away_still_run():
    empty = pr.parse(text_of("%y = slice_axis(%x, axis=0, start=99, step=1, size=size(n - 3))"))
    assert empty(X, I, J).shape == (0, 4)
    np.testing.assert_array_equal(pr.jit(lambda x: x[1 : 2**63 - 1], shapes={"x": "n, 4"})(X), X[1:])


def test_the_layouts_in_a_parsed_kernel_are_not_believed():
    text = str(pr.lower(pr.trace(lambda x: pr.exp(x).T, T("3, 4"))))
    edited = re.sub(r"strides=\[\[4, 1\]", "strides=[[4000000000, -77]", text).replace('"loop"', '"matmul"')
    assert "4000000000" in edited
    np.testing.assert_allclose(pr.parse(edited)(X), np.exp(X).T, rtol=1e-6)
