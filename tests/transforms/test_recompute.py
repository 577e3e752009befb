import re

import numpy as np
import pytest
from against_jax import assert_nests_close, normal

import primir as pr
from primir import ir
from primir.transforms.memory_budget import working_memory
from primir.transforms.recompute import recompute_cheap

ROWS = pr.TensorType("n, 16", "float64")


def repeated(program):
    return [op for op in program.ops if op.tags.recompute]


def gated(x, w):
    """The backward pass reads four tensors that all come cheaply from one."""
    z = x @ w
    return pr.sum(((z + 1) * (z.T - 2).T * (z * z)) @ w)


def gradient_of(function, *types):
    return pr.trace(pr.value_and_grad(function, 1), *types)


def test_cheap_ops_are_repeated_just_before_their_use():
    program = gradient_of(gated, ROWS, normal(16, 16))
    result = pr.recompute(program)
    ir.verify(result.graph)
    assert {op.name for op in repeated(result)} >= {"add", "multiply"}
    forward = {(op.name, op.origin) for op in result.ops if op.op_role == "forward"}
    assert all(op.op_role == "backward" and (op.name, op.origin) in forward for op in repeated(result))
    assert all(op.has("elementwise") or op.has("view") for op in repeated(result))
    uses, ops = result.graph.uses(), result.ops
    for op in repeated(result):
        between = ops[ops.index(op) : ops.index(uses[op.result][0])]
        assert all(other.tags.recompute or other.has("view") for other in between)
    assert len(repeated(pr.simplify(result))) == len(repeated(result))
    for rows in (0, 1, 7):
        assert_nests_close(
            result(normal(rows, 16), normal(16, 16)), program(normal(rows, 16), normal(16, 16))
        )


def test_sizes_past_32_bits_give_the_same_cut():
    small, huge = (
        gradient_of(gated, pr.TensorType((n, 16), "float64"), normal(16, 16)) for n in (64, 1 << 40)
    )
    assert [op.name for op in repeated(pr.recompute(huge))] == [
        op.name for op in repeated(pr.recompute(small))
    ]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: pr.sum(pr.tanh(pr.tanh(x @ w) @ w)),
        lambda x, w: pr.sum(pr.maximum(x @ w + 1, 0) @ w),
        lambda x, w: pr.sum(pr.sin(x @ w + (x * x) @ w)),
        lambda x, w: pr.scan(lambda c, row: (c + gated(row[None], w), None), 0.0, x)[0],
    ],
    ids=["transcendental", "no smaller", "two for one", "region"],
)
def test_a_graph_with_nothing_to_gain_is_returned(function):
    graph = pr.simplify(pr.decompose(gradient_of(function, ROWS, normal(16, 16)))).graph
    assert recompute_cheap(graph) is graph


def test_a_small_gain_may_be_passed_over():
    graph = pr.simplify(pr.decompose(gradient_of(gated, normal(4, 16), normal(16, 16)))).graph
    assert recompute_cheap(graph, least_gain=1 << 16) is graph
    assert recompute_cheap(graph) is not graph


LAYERS = {
    "plain": lambda x, w: pr.tanh(x @ w),
    "residual": lambda x, w: x + pr.nn.gelu(pr.nn.layer_norm(x, (16,)) @ w),
    "dropout": lambda x, w: pr.nn.dropout(pr.random.key(0), pr.tanh(x @ w), 0.25),
    "region": lambda x, w: pr.tanh(pr.cond(w[0, 0] > 1, pr.sin, pr.cos, w).T @ x.T).T,
}


def deep_gradient(layer, depth):
    def loss(x, weights):
        for w in weights:
            x = layer(x, w)
        return pr.mean(x * x)

    weights = [normal(16, 16, seed=i) / 4 for i in range(depth)]
    return gradient_of(loss, ROWS, weights), weights


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_a_budget_is_met_with_equal_gradients(layer):
    (program, weights), sizes = deep_gradient(layer, 12), {"n": 4096}
    budget = working_memory(pr.simplify(pr.decompose(program)).graph, sizes) * 6 // 10
    result = pr.recompute(program, budget, sizes)
    ir.verify(result.graph)
    assert working_memory(pr.simplify(result).graph, sizes) <= budget
    assert "matmul" in {op.name for op in repeated(result)}
    assert_nests_close(result(normal(5, 16), *weights), program(normal(5, 16), *weights), 1e-12)


def test_a_third_of_the_memory_costs_under_half_as_many_matmuls_again():
    program, sizes = pr.simplify(pr.decompose(deep_gradient(LAYERS["plain"], 24)[0])), {"n": 8192}
    result = pr.recompute(program, working_memory(program.graph, sizes) // 3, sizes)
    before, after = (sum(op.name == "matmul" for op in p.ops) for p in (program, result))
    assert before < after < 1.5 * before


def test_an_impossible_budget_names_one_that_works():
    program = deep_gradient(LAYERS["plain"], 8)[0].specialize({"n": 1000})
    with pytest.raises(pr.OutOfMemoryError, match="cannot meet a budget of 1000 bytes") as error:
        pr.recompute(program, budget=1000)
    least = int(re.findall(r"\d+", str(error.value))[-1])
    assert working_memory(pr.recompute(program, budget=least).graph, {}) <= least < 7 * 1000 * 16 * 8
    assert not repeated(pr.recompute(program, budget=1e12))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 1}, "n is symbolic; pass sizes="),
        ({"budget": 1, "sizes": {"m": 1}}, "no size 'm'"),
        ({"budget": 1, "sizes": {"n": -1}}, "non-negative"),
        ({"budget": "1GB"}, "number of bytes"),
        ({"budget": np.nan}, "number of bytes"),
        ({"sizes": {"n": 1}}, "together with a budget"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(pr.ArgumentError, match=message):
        pr.recompute(gradient_of(gated, ROWS, normal(16, 16)), **options)
