import itertools
import math

import numpy as np
import pytest
from against_jax import JAX, assert_matches_jax, assert_nests_close, normal

import primir as pr


def network(m):
    def apply(x, weights):
        for w in weights[:-1]:
            x = m.tanh(x @ w + 0.1)
        return x @ weights[-1]

    return apply


def weights_for(*widths):
    return [normal(a, b, seed=i) / math.sqrt(a) for i, (a, b) in enumerate(itertools.pairwise(widths))]


def with_custom_rule(m):
    f = m.custom_jvp(lambda x: m.sin(x))
    f.defjvps(lambda dx, y, x: 2 * y * x * dx)
    return lambda x: f(x * m.sum(x))


FUNCTIONS = {
    "element-wise": lambda m: (
        lambda x: m.exp(x) * m.sin(m.sum(x)) / m.sqrt(1 + x * x) + m.atan2(x, m.flip(x))
    ),
    "piecewise": lambda m: lambda x: m.where(x > 0, m.maximum(x, 0.3) ** 3, m.abs(x) * m.max(x)),
    "bilinear": lambda m: lambda x: (x[:, None] * m.sin(x)) @ m.cos(x),
    "composites": lambda m: lambda x: m.var(x**3) * m.prod(x) + m.mean(m.nn.softmax(x) * m.nn.softplus(x)),
    "indexing": lambda m: lambda x: x[0] * x[-1] ** 2 + m.concat([x, x * x])[np.array([0, 4])],
    "linear": lambda m: lambda x: 2 * x + 1,
    "scan": lambda m: lambda x: m.scan(lambda c, e: (m.sin(c * e + 1), c * c), m.sum(x), x)[1],
    "cond": lambda m: lambda x: m.cond(m.sum(x) > 0, lambda: m.sin(x) * m.sum(x), lambda: x**3),
    "gradient": lambda m: m.grad(lambda x: m.tanh(m.sum(x**3))),
    "custom rule": with_custom_rule,
}


@pytest.mark.parametrize("shape", ["_", "d"], ids=["separate", "stacked"])
@pytest.mark.parametrize("make", FUNCTIONS.values(), ids=FUNCTIONS)
def test_it_is_the_trace_of_the_hessian(make, shape):
    assert_matches_jax(lambda m: m.laplacian(make(m)), (normal(3),), shapes={"x": shape})


@pytest.mark.parametrize(("d", "shape"), [(3, "n, 3"), (3, "n, d"), (40, "n, 40")])
def test_under_vmap_and_grad(d, shape):
    def make(m):
        residual = m.vmap(m.laplacian(network(m)), (0, None))
        return m.value_and_grad(lambda weights, x: m.sum(residual(x, weights) ** 2))

    weights = weights_for(d, 8, 8, 2)
    assert_matches_jax(make, (weights, normal(5, d)), (weights, normal(1, d)), shapes={"x": shape})


def test_it_nests_in_itself():
    assert_matches_jax(lambda m: m.laplacian(m.laplacian(network(m))), (normal(2), weights_for(2, 5, 1)))


@pytest.mark.parametrize("shape", ["_, _", "n, d"])
def test_chosen_coordinates_and_arguments(shape):
    def make(m):
        return lambda x, t: {"u": m.sum(m.sin(x * t)) ** 2}

    x, t = normal(2, 3), np.float64(0.7)
    (by_x, _), (_, by_t) = JAX.hessian(make(JAX), (0, 1))(x, t)["u"]
    diagonal = np.einsum("ijij->ij", by_x)

    def chosen(x, t):
        f = make(pr)
        options = [{"axes": (0, -1)}, {"axes": 1}, {"axes": ()}, {"argnums": 1}, {"argnums": (0, 1)}]
        return [pr.laplacian(f, **option)(x, t)["u"] for option in options]

    expected = [diagonal[:, ::2].sum(), diagonal[:, 1].sum(), 0.0, by_t, diagonal.sum() + by_t]
    assert_nests_close(pr.jit(chosen, shapes={"x": shape})(x, t), expected)


@pytest.mark.parametrize(("axes", "message"), [(3, "coordinate 3"), ((0, -3), "twice"), (0.5, "integers")])
def test_bad_coordinates_are_refused(axes, message):
    with pytest.raises(pr.Error, match=message):
        pr.laplacian(pr.sin, axes=axes)(np.ones(3))


def primitives_of(function, *arguments):
    return pr.simplify(pr.decompose(pr.trace(function, *arguments))).ops


@pytest.mark.parametrize("d", [2, 8, 40])
def test_it_costs_d_plus_two_forward_passes(d):
    def cost(function):
        ops = primitives_of(pr.vmap(function, (0, None)), normal(100, d), weights_for(d, 64, 64, 64, 1))
        flops = sum(op.result.type.numel * op.operands[0].shape[-1] for op in ops if op.name == "matmul")
        return flops, sum(op.name == "tanh" for op in ops)

    (forward, activations), (flops, evaluations) = cost(network(pr)), cost(pr.laplacian(network(pr)))
    assert flops <= (d + 2) * forward
    assert evaluations == activations


def test_divisions_do_not_grow_with_the_directions():
    def divisions(d):
        ops = primitives_of(pr.laplacian(lambda x: pr.log(x) / pr.sum(x * x)), normal(d))
        return sum(op.name == "divide" for op in ops)

    assert divisions(3) == divisions(9)
