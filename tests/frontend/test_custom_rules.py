"""Each rule here is wrong on purpose, so that a result shows whether the rule or the code was used."""

import functools

import numpy as np
import pytest
from against_jax import JAX, assert_matches_jax, assert_nests_close, normal

import primir as pr


def by_jvp(m):
    @m.custom_jvp
    def f(x, y):
        return m.sin(x) * y

    @f.defjvp
    def _(primals, tangents):
        (x, y), (dx, dy) = primals, tangents
        return f(x, y), 2 * f(y, x) * dx + m.cos(x) * dy

    return f


def by_jvps(m):
    f = m.custom_jvp(lambda x, y: m.sin(x) * y)
    f.defjvps(lambda dx, result, x, y: 2 * f(y, x) * dx, lambda dy, result, x, y: m.cos(x) * dy)
    return f


def by_vjp(m):
    f = m.custom_vjp(lambda x, y: m.sin(x) * y)
    f.defvjp(
        lambda x, y: (f(x, y), {"x": x, "y": y, "factor": 2}),
        lambda kept, ct: (kept["factor"] * f(kept["y"], kept["x"]) * ct, m.cos(kept["x"]) * ct),
    )
    return f


def summed(m, f):
    return lambda x, y: m.sum(f(x, y) ** 2)


def looped(m, f):
    if m is JAX:
        # Inside a scan, JAX forgets the rule after the first derivative.
        return lambda x, y: functools.reduce(f, x, m.sum(y))
    return lambda x, y: m.scan(lambda c, e: (f(c, e), None), m.sum(y), x)[0]


def branched(m, f):
    return lambda x, y: m.cond(x > 0, f, lambda x, y: f(y, x * x), x, y)


NESTINGS = {
    "value": lambda m, f: f,
    "grad": lambda m, f: m.grad(summed(m, f), (0, 1)),
    "jvp": lambda m, f: lambda x, y: m.jvp(f, (x, y), (y, x)),
    "third order": lambda m, f: m.vmap(m.grad(m.grad(m.grad(f), 1))),
    "hessian": lambda m, f: m.hessian(summed(m, f)),
    "reverse over forward": lambda m, f: m.jacrev(m.jacfwd(summed(m, f), 1)),
    "grad of vmap": lambda m, f: m.grad(summed(m, lambda x, y: m.vmap(f, (0, None))(x, m.sum(y))), (0, 1)),
    "hessian of vmap": lambda m, f: m.hessian(summed(m, m.vmap(f))),
    "hessian of scan": lambda m, f: m.hessian(looped(m, f)),
    "grad of cond": lambda m, f: m.grad(summed(m, m.vmap(branched(m, f))), (0, 1)),
    "checkpoint": lambda m, f: m.grad(m.checkpoint(summed(m, f))),
    "jit inside": lambda m, f: m.grad(m.jit(summed(m, f))),
}


@pytest.mark.parametrize("nesting", NESTINGS.values(), ids=NESTINGS)
def test_rules_nest(nesting):
    """JAX has no forward mode for a custom VJP, so the equivalent JVP is the oracle of all three."""
    assert_matches_jax(
        lambda m: lambda x, y: [nesting(m, rule(m))(x, y) for rule in (by_jvp, by_jvps, by_vjp)],
        (normal(3), normal(3, seed=1)),
        shapes={"x": "n", "y": "n"},
        oracle=lambda m: lambda x, y: [nesting(m, by_jvp(m))(x, y)] * 3,
    )


@pytest.mark.parametrize("rule", [by_jvp, by_vjp])
def test_rules_serve_programs_and_plain_calls(rule):
    x, y, vector = normal(4), normal(4, seed=1), pr.TensorType("n", "float64")
    expected = JAX.grad(summed(JAX, by_jvp(JAX)), (0, 1))(x, y)
    program = pr.trace(summed(pr, pr.vmap(rule(pr))), x=vector, y=vector)
    assert_nests_close(pr.gradients(program)(x, y)[1:], expected)
    assert_nests_close(pr.gradients(program.specialize({"n": 4}))(x, y)[1:], expected)
    assert_nests_close(pr.grad(program, (0, 1))(x, y), expected)
    assert_nests_close(rule(pr)(x, y=y), np.sin(x) * y)
    assert f'rule=python("vmap({rule.__name__.replace("by", "custom")}(' in str(program)
    assert " at 0x" not in str(program)


def test_a_linear_function_may_apply_itself_to_the_tangent():
    def make(m):
        f = m.custom_jvp(lambda a, x: a * x)
        f.defjvp(lambda p, t: (f(*p), 3 * f(p[0], t[1]) + f(t[0], p[1])))
        return m.grad(summed(m, f), (0, 1))

    assert_matches_jax(make, (normal(3), normal(3, seed=1)))


def test_nondiff_arguments_may_be_functions_or_traced():
    @functools.partial(pr.custom_vjp, nondiff_argnums=(0, 2))
    def clipped(function, x, limit):
        return function(x)

    clipped.defvjp(
        lambda function, x, limit: (function(x), None),
        lambda function, limit, _, ct: (pr.minimum(ct, limit),),
    )

    def loss(x, limits):
        return pr.sum(pr.vmap(lambda x, limit: 5 * clipped(pr.sin, x, limit))(x, limits))

    dx, dlimits = pr.jit(pr.grad(loss, (0, 1)))(np.zeros(3), np.array([1.0, 4, 9]))
    assert (dx.tolist(), dlimits.tolist()) == ([1, 4, 5], [0, 0, 0])


def test_nests_integers_defaults_and_missing_gradients():
    @pr.custom_vjp
    def f(p, count, scale=2.0):
        return {"y": p["a"] * p["b"] * scale, "count": count + 1}

    f.defvjp(
        lambda p, count, scale: (f(p, count, scale), scale),
        lambda s, ct: ({"a": ct["y"] * s, "b": None}, None, None),
    )
    ones = np.ones(2, np.float32)
    found = pr.jit(pr.grad(lambda p: pr.sum(f(p, 3)["y"])))({"a": ones, "b": ones})
    assert_nests_close(found, {"a": 2 * ones, "b": 0 * ones})


def scaled_by(a):
    f = pr.custom_jvp(lambda x: a * x * x)
    f.defjvp(lambda p, t: (f(*p), (a + f(*p)) * t[0]))
    return f


def test_a_rule_reads_what_the_function_closes_over():
    a, x = normal(3), normal(3, seed=1)
    slope = a + a * x * x

    def mapped(x, a):
        return pr.sum(pr.vmap(lambda x, a: scaled_by(a)(x))(x, a))

    def scanned(x, a):
        return pr.sum(pr.scan(lambda _, e: (None, scaled_by(e[1])(e[0])), None, (x, a))[1])

    for loss in (mapped, scanned, lambda x, a: pr.sum(scaled_by(a)(x))):
        assert_nests_close(pr.jit(pr.grad(loss))(x, a), slope)
        assert_nests_close(pr.gradients(pr.trace(loss, x, a), wrt="x")(x, a)[1], slope)
        assert_nests_close(pr.hessian(loss)(x, a), np.diag(slope))


def test_a_changed_capture_of_a_rule_counts():
    slope = np.ones(2)
    f = pr.custom_jvp(lambda x: x)
    f.defjvps(lambda dx, result, x: dx * slope)
    step = pr.jit(pr.grad(lambda x: pr.sum(f(x))))
    step(np.zeros(2))
    slope[0] = 7
    assert step(np.zeros(2)).tolist() == [7, 1]


def test_closures_that_cannot_work_are_refused():
    with pytest.raises(
        pr.UnsupportedError, match=r"test_custom_rules.py:\d+: .* pass that value as an argument"
    ):
        pr.grad(lambda a: scaled_by(a)(1.0))(2.0)

    def loss(x):
        f = pr.custom_jvp(lambda y: y)
        f.defjvps(lambda dy, result, y: dy * x)
        return f(x)

    with pytest.raises(pr.TraceError, match="closes over a traced value"):
        pr.grad(loss)(2.0)


@pytest.mark.parametrize(
    ("forward", "backward", "message"),
    [
        (lambda x: x, None, r"must return a pair \(result, residuals\)"),
        (lambda x: (pr.sum(x), None), None, r"the result from the rule of <lambda> should be float64\[3\]"),
        (lambda x: (x, None), lambda _, ct: ct, "a tuple with one gradient for each of its 1 arguments"),
        (lambda x: (x, None), lambda _, ct: (pr.sum(ct),), r"a gradient .* should be float64\[3\]"),
    ],
)
def test_a_malformed_rule_is_named(forward, backward, message):
    f = pr.custom_vjp(lambda x: x)
    with pytest.raises(pr.ArgumentError, match="give one with defvjp"):
        f(1.0)
    f.defvjp(forward, backward or print)
    with pytest.raises(pr.Error, match=message):
        pr.grad(lambda x: pr.sum(f(x)))(np.ones(3))


def test_a_rule_sees_its_variables_as_they_were_at_the_call():
    def model(x):
        for k in (2.0, 3.0):
            layer = pr.custom_jvp(lambda a: a * k)  # noqa: B023
            layer.defjvp(lambda p, t: (p[0] * k, t[0] * k * k))  # noqa: B023
            x = layer(x)
        return x

    assert pr.jit(pr.value_and_grad(model))(1.0) == (6, 36)


def test_a_rule_sees_a_fixed_array_as_it_was_at_the_call():
    masked = pr.custom_vjp(lambda mask, a: a * mask, nondiff_argnums=(0,))
    masked.defvjp(lambda mask, a: (a * mask, None), lambda mask, _, ct: (-ct * mask,))

    def function(a):
        mask, total = np.zeros(2), 0
        for mask[:] in ([1, 0], [0, 2]):
            total = total + masked(mask, a).sum()
        return total

    np.testing.assert_equal(pr.value_and_grad(function)(np.ones(2)), (3, [-1, -2]))


def test_a_rule_that_reads_a_size_follows_its_program_to_other_sizes():
    def mean(x):
        n, function = x.shape[0], pr.custom_vjp(lambda a: a.sum() / n)
        function.defvjp(lambda a: (a.sum() / n, a), lambda a, ct: (pr.ones_like(a) * -ct / n,))
        return function(x)

    program, x = pr.trace(mean, pr.TensorType("n", "float64")), np.arange(1.0, 4)
    of_rest = pr.jit(pr.value_and_grad(lambda a: program(a[1:])), shapes={"a": "n"})
    np.testing.assert_equal(of_rest(x), (2.5, [0, -0.5, -0.5]))
    np.testing.assert_allclose(pr.jvp(program, (x,), (x,)), (2, -2))
    np.testing.assert_allclose(pr.gradients(program.specialize({"n": 3}))(x)[1], [-1 / 3] * 3)


def test_a_new_trace_brings_its_own_rule_though_the_code_is_the_same():
    def function(x):
        slope, identity = slopes[0], pr.custom_vjp(lambda a: a)
        identity.defvjp(lambda a: (a, None), lambda _, ct: (ct * slope,))
        return identity(x)

    compiled, x = pr.jit(function), np.ones(1)
    for slopes in ([2.0], [3.0]):
        assert pr.gradients(compiled.program(x))(x)[1] == slopes[0]
