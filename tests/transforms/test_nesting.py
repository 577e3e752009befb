"""Function transforms and control flow, nested in one another under symbolic sizes, against JAX."""

import itertools

import numpy as np
import pytest
from against_jax import JAX, assert_matches_jax, assert_nests_close, normal

import primir as pr


def plain(m):
    return lambda x, a: m.sum(m.sin(x * a) * m.exp(-m.mean(x * x)))


def scanned(m, reverse=False):
    def f(x, a):
        def step(carry, e):
            state = m.sin(carry["state"] * a + e)
            return {"state": state, "count": carry["count"] + 1}, (state * carry["count"], e > 0)

        final, (ys, signs) = m.scan(step, {"state": 0.5, "count": 0}, x, reverse=reverse)
        return final["state"] + m.sum(m.where(signs, ys, ys * ys))

    return f


def swapping(m):
    """The second carried value comes to depend on the inputs only in the second step."""
    return lambda x, a: m.sum(
        m.scan(lambda c, _: ((m.cos(c[1] * a + x), c[0]), None), (x, m.ones_like(x)), length=3)[0][1]
    )


def nested_scans(m):
    def f(x, a):
        return m.scan(lambda c, e: (m.scan(lambda d, g: (m.sin(d + e * g * a), None), c, x)[0], None), a, x)[
            0
        ]

    return f


def branching(m):
    return lambda x, a: m.cond(m.sum(x) > 0, lambda y: m.sum(m.sin(y * a)), lambda y: a**3, x)


def branch_in_scan(m):
    def f(x, a):
        return m.scan(lambda c, e: (m.cond(e > 0, lambda: m.sin(c * m.sqrt(e)), lambda: c * a), None), a, x)[
            0
        ]

    return f


def while_loop(m):
    def f(x, a):
        def step(y):
            return m.sin(y * a) + x

        steps = m.sum(x > 0)
        if m is JAX:
            # JAX cannot go backward through a while loop.
            return m.sum(m.scan(lambda y, i: (m.where(i < steps, step(y), y), None), x, m.arange(x.size))[0])
        return m.sum(m.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + 1, step(s[1])), (0, x))[1])

    return f


def checkpointed(m):
    return m.checkpoint(lambda x, a: m.sin(m.checkpoint(plain(m))(x, a) * a))


def mapped(m):
    return lambda x, a: m.sum(m.vmap(lambda e: m.vmap(lambda g: m.sin(e * g * a))(x), out_axes=1)(x) * x)


def stopped(m):
    return lambda x, a: m.sum(m.sin(x * m.stop_gradient(x * a)) * a)


FUNCTIONS = [
    *(plain, scanned, lambda m: scanned(m, reverse=True), swapping, nested_scans, branching),
    *(branch_in_scan, while_loop, checkpointed, mapped, stopped),
]


# Each takes a scalar function of a vector and a scalar to another.
def reverse(m, f):
    def g(x, a):
        dx, da = m.grad(f, (0, 1))(x, a)
        return m.sum(dx * m.cos(x)) + da

    return g


def forward(m, f):
    return lambda x, a: m.jvp(f, (x, a), (m.cos(x), m.ones_like(a)))[1]


def batched(m, f):
    def g(x, a):
        by_x = m.vmap(f, (1, None))(m.stack([x, -x], 1), a)
        return m.sum(by_x * m.vmap(f, (None, 0))(x, m.stack([a, a * a])))

    return g


ORDERS = [
    (reverse, reverse, reverse),
    (forward, reverse, forward),
    (reverse, forward, batched),
    (batched, reverse, reverse),
]
CALLS = [(np.array([0.3, -0.8, 1.1]), np.float64(0.7)), (np.array([-0.4]), np.float64(1.2))]


@pytest.mark.parametrize("order", ORDERS, ids=lambda order: "-".join(t.__name__ for t in order))
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda f: f.__name__)
def test_transforms_nest(function, order):
    def make(m):
        f = function(m)
        for transform in order:
            f = transform(m, f)
        return f

    assert_matches_jax(make, *CALLS, shapes={"x": "n"})


def test_loops_of_no_steps():
    def make(m):
        functions = [scanned, nested_scans, branch_in_scan, while_loop]
        return lambda x, a: [m.value_and_grad(f(m), (0, 1))(x, a) for f in functions]

    assert_matches_jax(make, (np.zeros(0), np.float64(0.7)), shapes={"x": "n"})


@pytest.mark.parametrize("name", ["jacfwd", "jacrev", "hessian"])
def test_jacobians_nest_like_jaxs(name):
    def make(m):
        def f(p, y, scale):
            return {"outer": m.sin(p["x"][:, None] * y) * scale, "sum": m.sum(y**3) * p["a"]}, y + 1

        return lambda p, y: getattr(m, name)(f, (0, 1), has_aux=True)(p, y, scale=2.0)

    calls = [({"x": normal(n), "a": np.float64(2)}, normal(k, seed=1)) for n, k in [(3, 2), (1, 4)]]
    assert_matches_jax(make, *calls, shapes={"p": {"x": "n"}, "y": "k"})


def test_auxiliary_results_and_unused_arguments():
    def make(m):
        def f(x, unused):
            return m.sum(x**3), {"double": 2 * x, "signs": x > 0}

        def everything(x, y):
            value, pull, aux = m.vjp(f, x, y, has_aux=True)
            return [
                (value, pull(value), pull(m.ones_like(value)), aux),
                m.jvp(f, (x, y), (x, y), has_aux=True),
                m.value_and_grad(f, (1, 0), has_aux=True)(x, y),
                m.grad(f, -2, has_aux=True)(x, y),
            ]

        return everything

    assert_matches_jax(make, (normal(3), normal(2)), shapes={"x": "n"})


def test_vmap_axes():
    def make(m):
        def f(p, y, *, z):
            return {"a": p["w"] @ y + z, "same": p["b"] * 2, "spread": p["b"]}

        out_axes = {"a": -1, "same": None, "spread": 1}
        return lambda p, y, z: m.vmap(f, ({"w": 2, "b": None}, -1), out_axes)(p, y, z=z)

    calls = [({"w": normal(2, 3, n), "b": normal(4)}, normal(3, n), normal(n)) for n in (5, 1, 0)]
    assert_matches_jax(make, *calls, shapes={"p": {"w": "2, 3, n"}, "y": "3, n", "z": "n"})


def test_vmap_does_not_run_a_failing_branch_that_no_example_takes():
    def lookup(table, i):
        return pr.cond(i < 3, lambda: table[i], lambda: -1.0)

    found = pr.jit(pr.vmap(lookup, (None, 0)))(np.array([1.0, 2, 3]), np.array([2, 9, 0]))
    assert found.tolist() == [3, -1, 1]


@pytest.mark.parametrize("function", [scanned, while_loop, branching, checkpointed])
def test_transforms_work_outside_jit(function):
    x, a = CALLS[0]
    for m_transform in (lambda m, f: m.hessian(f), reverse, forward, batched):
        assert_nests_close(
            m_transform(pr, function(pr))(x, a), JAX.jit(m_transform(JAX, function(JAX)))(x, a)
        )


def test_a_pullback_outside_jit_keeps_its_point():
    x = normal(3)
    expected = np.cos(x)
    _, pull = pr.vjp(pr.sin, x)
    x[:] = 0
    assert_nests_close(pull(np.ones(3)), (expected,))


def test_a_checkpoint_computes_its_body_again():
    def count(wrap):
        program = pr.trace(pr.value_and_grad(lambda x: pr.sum(wrap(pr.tanh)(x))), normal(3))
        return sum(op.name == "tanh" for op in pr.simplify(pr.decompose(program)).graph.walk())

    assert (count(lambda f: f), count(pr.checkpoint)) == (1, 2)


def test_sizes_that_turn_out_one_broadcast_and_sum_back():
    def make(m):
        return m.value_and_grad(lambda x, y: m.sum(m.minimum(x, y) ** 2), (0, 1))

    for shapes, rows in [
        ({"x": "n, 4"}, [(2, 2), (1, 2)]),
        ({"x": "n, 4", "y": "k, 4"}, [(3, 3), *itertools.permutations((0, 1)), (1, 3), (3, 1), (1, 1)]),
    ]:
        step = pr.jit(make(pr), shapes=shapes)
        for n, k in rows:
            x, y = normal(n, 4), normal(k, 4, seed=1)
            assert_nests_close(step(x, y), make(JAX)(x, y))
        with pytest.raises(pr.ShapeError, match="broadcast"):
            step(normal(3, 4), normal(2, 4))


def test_the_burgers_gradient_matches_finite_differences():
    def u(weights, t, x):
        h = pr.stack([t, x])
        for w, b in weights[:-1]:
            h = pr.tanh(h @ w + b)
        return (h @ weights[-1][0] + weights[-1][1])[0]

    def residual(*point):
        u_x = pr.grad(u, 2)
        return pr.grad(u, 1)(*point) + u(*point) * u_x(*point) - 0.1 * pr.grad(u_x, 2)(*point)

    def loss(weights, t, x):
        return pr.mean(pr.vmap(residual, (None, 0, 0))(weights, t, x) ** 2)

    layers = [(2, 8), (8, 8), (8, 1)]
    weights, direction = ([(normal(a, b, seed=s) / 2, normal(b, seed=s)) for a, b in layers] for s in (0, 1))
    step = pr.jit(pr.value_and_grad(loss), shapes={"t": "n", "x": "n"})
    for n in (1, 7, 4096):
        t, x = normal(n), normal(n, seed=1)
        above, below = (
            step(pr.tree.map(lambda w, v, h=h: w + h * v, weights, direction), t, x)[0] for h in (1e-6, -1e-6)
        )
        slope = sum(np.sum(g * v) for pair in zip(step(weights, t, x)[1], direction) for g, v in zip(*pair))
        np.testing.assert_allclose(slope, (above - below) / 2e-6, rtol=1e-6)
    assert step.compilations == 1


def test_while_loops_nest_and_map():
    def power(a):
        def raised(y):
            return pr.while_loop(lambda s: s[0] < y, lambda s: (s[0] + 1, s[1] * a), (0.0, y))[1]

        return pr.while_loop(lambda y: y < 10, raised, a)

    def slopes(x):
        return pr.vmap(pr.grad(power))(x), pr.vmap(pr.jacfwd(power))(x), pr.vmap(pr.grad(pr.grad(power)))(x)

    # From these starts the loops give the 7th, 4th and first power.
    x, k = np.array([1.5, 2.5, 11]), np.array([7, 4, 1])
    first = k * x ** (k - 1)
    assert_nests_close(pr.jit(slopes, shapes={"x": "n"})(x), (first, first, first * (k - 1) / x))


def test_derivatives_through_sizes_that_depend_on_data():
    def cubes(x, floor=0):
        return pr.sum(x[x > floor] ** 3)

    def derivatives(x):
        in_loop = pr.grad(lambda x: pr.scan(lambda total, e: (total + cubes(x, e), None), 0.0, x)[0])
        return pr.hessian(cubes)(x), pr.laplacian(cubes)(x), pr.grad(pr.checkpoint(cubes))(x), in_loop(x)

    step = pr.jit(derivatives, shapes={"x": "n"})
    for x in (normal(5), -np.ones(2)):
        bend, below = 6 * x * (x > 0), np.sum(x[:, None] > x, axis=1)
        assert_nests_close(step(x), (np.diag(bend), bend.sum(), bend * x / 2, 3 * x * x * below))
