"""JAX's keywords work, and the mistakes of a new user get an error that says what to do."""

import re

import numpy as np
import pytest

import primir as pr

X = np.arange(6.0).reshape(2, 3)


def test_static_argnums():
    assert pr.jit(lambda x, axis: x.sum(axis), static_argnums=1)(X, 1).tolist() == [3, 12]
    assert pr.jit(static_argnums=(-1,))(lambda x, how: getattr(np, how)(x))(X, how="max") == 5
    assert pr.grad(pr.checkpoint(lambda x, n: sum([x] * n), static_argnums=1))(1.0, 3) == 3


def test_control_flow_by_keyword():
    assert pr.cond(pred=False, true_fun=lambda: 1, false_fun=lambda: 2) == 2
    assert pr.while_loop(cond_fun=lambda n: n < 3, body_fun=lambda n: n + 2, init_val=0) == 4
    assert pr.scan(f=lambda total, x: (total + x, None), init=0.0, xs=X[1], unroll=2)[0] == 12


def test_a_size_can_be_formatted():
    texts = []
    pr.jit(lambda x: texts.extend([f"{x}", f"{pr.asarray(x.size):03d}"]))(X)
    assert texts == ["Tensor(float64[2, 3])", "006"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("pr.jit(3)", "needs a function"),
        ("pr.jit(np.sum, shapes='n, 3')", "maps parameters to sizes"),
        ("pr.jit(lambda x: x, static_argnums=1)", "parameters are ['x']"),
        ("pr.jit(lambda x, axis: x.sum(axis))(X, 1)", "static_argnames"),
        ("pr.jit(lambda x: print(f'{x.sum():.2f}'))(X)", "print it outside"),
        ("pr.grad(np.sum, argnums='x')(X)", "argnums is 'x'"),
        ("pr.cond(True, X, -X)", "pr.where"),
        ("pr.TensorType((None, 3))", "name an unknown one"),
        *[
            (f"pr.{name}(pr.jit(np.sin))", "expected a Program")
            for name in ("gradients", "lower", "decompose")
        ],
        ("pr.gradients(pr.lower(program))", "before lowering"),
        ("program.apply(X, X)", "must be a dict"),
        ("program.specialize([2, 3])", "must be a dict"),
        ("program.specialize({'n': 2.5})", "takes an integer"),
        ("program.specialize({'x': 2})", "takes a shape"),
    ],
)
def test_mistakes(call, message):
    program = pr.trace(lambda x: np.sin(x), pr.TensorType("n, 3"))
    with pytest.raises(pr.Error, match=re.escape(message)):
        eval(call, globals(), {"program": program})
