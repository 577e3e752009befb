"""Pins the structure that the speed comes from: how many kernels run, and what reaches memory."""

import numpy as np
import pytest

import primir as pr
from benchmarks.kits import primir_kit
from benchmarks.workloads import ROWS, burgers, force_matching, pinn, transformer_gradient
from primir.shape import evaluate


def compiled(workload, form=None):
    kit = primir_kit()
    return kit.compile(workload.forms[form or next(iter(workload.forms))](kit), workload.shapes)


def lowered(workload, form=None):
    return pr.lower(compiled(workload, form).program(*workload.arguments()))


def stored_per_row(program, symbol="n"):
    """The bytes that one more row adds to what kernels and tile groups store, when there are many rows."""

    def stored(rows):
        sizes = dict.fromkeys(program.graph.symbols, 10) | {symbol: rows}
        ops = (op for op in program.ops if op.name in ("kernel", "tile"))
        return sum(evaluate(value.type.nbytes, sizes) for op in ops for value in op.results)

    return (stored(200_000) - stored(100_000)) // 100_000


def kernels(program, name=None):
    found = [op for op in program.graph.walk() if op.name == "kernel"]
    return [op for op in found if name in (None, op.attrs["kernel_name"])]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: pr.nn.softmax(x * w, axis=-1),
        lambda x, w: pr.nn.layer_norm(x, (100,), w, w),
        lambda x, w: pr.nn.rms_norm(x, (100,), w),
        lambda x, w: pr.grad(lambda x: (pr.nn.layer_norm(x, (100,)) ** 3 * w).sum())(x),
    ],
)
def test_a_row_wise_chain_is_one_kernel(function):
    program = pr.lower(pr.trace(function, pr.TensorType("n, 100", "float32"), np.ones(100, np.float32)))
    assert len(kernels(program)) == 1
    assert stored_per_row(program) == 400


@pytest.mark.parametrize("row", ["layer norm gradient", "GELU gradient"])
def test_a_gradient_stores_nothing_but_its_result(row):
    assert stored_per_row(lowered(ROWS[row])) == ROWS[row].arguments()[0][0].nbytes


@pytest.mark.parametrize("form", ["jvp", "grad"])
def test_a_residual_and_its_gradient_are_one_sweep(form):
    program = lowered(pinn(burgers, [2, 20, 20, 20, 1], 100, passes=4), form)
    assert [op.name for op in program.ops].count("tile") == 1
    assert stored_per_row(program) == 0
    # By hand: u and three derivatives through two hidden products, each forward and twice backward.
    wide = [
        op for op in kernels(program, "matmul") if {(20, 20)} & {v.shape for v in op.operands + op.results}
    ]
    assert len(wide) <= 4 * 2 * 3


def test_forces_repeat_cheap_layers_instead_of_storing_them():
    workload = force_matching(50, 700, 64)
    # Three layers' worth for each edge, out of over twenty that the backward passes read.
    assert stored_per_row(lowered(workload), "e") < 3.5 * 64 * 4
    kit, arguments = primir_kit(), workload.arguments()
    expected = pr.jit(workload.forms["grad"](kit), backend="reference")(*arguments)
    for got, want in zip(*(pr.tree.ravel(x)[:1] for x in (compiled(workload)(*arguments), expected))):
        np.testing.assert_allclose(got, want, atol=1e-5 * abs(want).max())


def test_attention_stores_no_scores():
    def loss(q, k, v):
        return (pr.nn.scaled_dot_product_attention(q, k, v) ** 2).sum()

    program = pr.lower(pr.trace(pr.grad(loss, (0, 1, 2)), *[pr.TensorType("n, 4, 1024, 16", "float32")] * 3))
    assert stored_per_row(program) == 3 * 4 * 1024 * 16 * 4


def test_a_transformer_block_has_the_matmuls_of_a_derivation_by_hand():
    # Eight products forward, and two backward for each.
    assert len(kernels(lowered(transformer_gradient(1, 64, 2, 2, 32)), "matmul")) <= 24
