import collections
import copy
import dataclasses
import threading
import warnings

import numpy as np
import pytest
from against_jax import assert_nests_close, normal

import primir as pr

HERE = r"test_jit\.py:\d+"
SCALE = 2.0
Pair = collections.namedtuple("Pair", "left right")


def test_declared_sizes_compile_once():
    def loss(params, x):
        return np.sum(np.tanh(x @ params["w"]) ** 2) / (x.shape[0] + 1)

    step, w = pr.jit(loss, shapes={"x": "batch, 16"}), normal(16, 3)
    for rows in (1, 0, 7, 64):
        assert_nests_close(step({"w": w}, normal(rows, 16)), loss({"w": w}, normal(rows, 16)))
    assert step.compilations == 1
    assert [(port.name, str(port.shape)) for port in step.program({"w": w}, normal(2, 16)).inputs] == [
        ("params.w", "(16, 3)"),
        ("x", "(batch, 16)"),
    ]


def test_an_axis_that_changes_becomes_symbolic():
    step = pr.jit(lambda x, y: pr.sum(x * y, axis=0))
    for rows in (4, 4, 5, 6, 0, 1, 4):
        x = normal(rows, 3)
        assert_nests_close(step(x, x), np.sum(x * x, axis=0))
    assert step.compilations == 2
    assert step.recompile_reasons[0] == "first call"
    assert "'x' should be float64[4, 3], but is float64[5, 3]" in step.recompile_reasons[1]


def test_each_kind_of_call_has_its_reason():
    step = pr.jit(lambda x, power=1: pr.tree.map(lambda a: a**power, x), static_argnames="power")
    x = np.ones(2, np.float32)
    for _ in range(2):
        step(x), step(x.astype(np.int32)), step([x]), step([x], power=2), step([x], power=3)
    assert [reason.split()[1] for reason in step.recompile_reasons] == [
        *("call", "dtypes", "nesting", "static", "static")
    ]


def test_nests_go_in_and_out():
    @pr.jit(shapes={"pair": {"left": "n"}, "rest": ["_, n"]})
    def f(pair, rest, *more, **named):
        return {"pair": Pair(pair.right, pair.left + rest[0]), "none": None, "more": [*more, named["z"]]}

    x, y = normal(3), normal(2, 3)
    result = f(Pair(x, np.int8(1)), [y], x, z=y)
    assert_nests_close(result, {"pair": Pair(np.int8(1), x + y), "none": None, "more": [x, y]})
    assert not np.shares_memory(result["more"][0], x)


def test_python_numbers_are_weak_data():
    step, x = pr.jit(lambda x, a, k: x * a + k), np.ones(2, np.float32)
    for a, k in [(2.0, 1), (0.5, -3)]:
        assert_nests_close(step(x, a, k), x * a + k)
    assert step.compilations == 1
    assert step(x, np.float64(2), 1).dtype == np.float64


def test_static_arguments_are_keyed_by_type_and_bits():
    step = pr.jit(lambda x, a: 1 / (x * a) if isinstance(a, float) else x * a, static_argnames=["a"])
    x = np.ones(1, bool)
    results = [step(x, a) for a in (0.0, -0.0, 1, True, 1.0, 1)]
    assert [y.item() for y in results] == [np.inf, -np.inf, 1, True, 1, 1]
    assert [y.dtype.kind for y in results] == list("ffibfi")
    assert step.compilations == 5


def test_a_comparison_of_sizes_is_a_guard():
    step = pr.jit(lambda x: x * 2 if x.shape[0] > 3 else -x, shapes={"x": "n"})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [step(np.ones(n))[0] for n in (5, 2, 9, 3, 4)] == [2, -1, 2, -1, 2]
    assert step.compilations == 2
    assert "had assumed that 4 <= n" in step.recompile_reasons[1]


def test_fixing_a_declared_size_warns_once():
    step = pr.jit(lambda x: sum(x[i] for i in range(len(x))), shapes={"x": "n"})
    with pytest.warns(UserWarning, match=HERE + ": this line fixes the size n") as caught:
        assert [step(np.ones(n)) for n in (2, 3, 2)] == [2, 3, 2]
    assert (len(caught), step.compilations) == (1, 2)


def test_new_contents_of_a_captured_array_compile_nothing():
    w, x = normal(3, 3), normal(3)
    for function in (lambda x: w @ x, lambda x: np.tanh(w) @ x):
        step = pr.jit(function)
        for _ in range(3):
            assert_nests_close(step(x), function(x))
            w[:] += 1
        assert step.compilations == 1


def test_captured_values_never_go_stale(monkeypatch):
    @dataclasses.dataclass
    class Model:
        layers: list
        options: dict

        @pr.jit
        def __call__(self, x):
            for layer in self.layers:
                x = x + layer
            return x * SCALE * self.options["gain"] + offset

    model, offset = Model([np.ones(1)], {"gain": 1}), 0
    assert model(1.0) == 4
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert model(1.0) == 6
    offset = 1
    assert model(1.0) == 7
    model.layers.append(np.ones(1))
    assert model(1.0) == 10
    model.options["gain"] = 2
    assert model(1.0) == 19
    model.layers[0][0] = 0
    assert model(1.0) == 13
    model.layers = []
    assert model(1.0) == 7
    assert Model([], {"gain": 0})(1.0) == 1


def test_inputs_in_any_layout_and_fresh_outputs():
    step, x = pr.jit(lambda x: (x, x + 1), shapes={"x": "n, m"}), normal(4, 6)
    frozen = x.copy()
    frozen.flags.writeable = False
    inputs = [x, x.T, x[::-1, ::2], np.broadcast_to(x[0], (3, 6)), frozen, x.astype(">f8")]
    for given, (same, more) in zip(inputs, list(map(step, inputs))):
        assert np.array_equal(same, given) and np.array_equal(more, given + 1)
        assert same.flags.writeable and not np.shares_memory(same, given)
    assert step.compilations == 1


def test_threads_may_share_a_function():
    step, results = pr.jit(lambda x: pr.sum(x * x), shapes={"x": "n"}), {}
    threads = [threading.Thread(target=lambda n=n: results.update({n: step(np.ones(n))})) for n in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: n for n in range(6)}
    assert step.compilations == 1


def python_loop(x):
    while x[0] < 5:
        x = x + 1


def assign(x):
    x[0] = 1


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x if x[0] > 0 else -x, TypeError, "pr.cond, pr.while_loop or pr.where"),
        (python_loop, TypeError, "pr.cond, pr.while_loop or pr.where"),
        (lambda x: np.arange(5)[pr.argmax(x)], TypeError, "pr.take"),
        (lambda x: np.array([x[0], x[1]]), TypeError, "pr.stack"),
        (assign, TypeError, r"x.at\[index\].set"),
        (lambda x: x + np.ones(4), ValueError, r"\(3,\) and \(4,\) do not broadcast"),
        (lambda x: x @ np.ones((4, 2)), ValueError, "columns"),
        (lambda x: pr.sum(x, axis=1), IndexError, "axis 1 is out of range"),
        (pr.grad(lambda x: x), TypeError, "grad needs a float scalar"),
        (lambda x: pr.grad(pr.sum)(x > 0), TypeError, "grad needs floats"),
        (lambda x: pr.grad(pr.sum, 1)(x), TypeError, "argnums is 1"),
        (lambda x: pr.jvp(pr.sin, (x,), (x[:2],)), ValueError, r"tangents should be float64\[3\]"),
        (lambda x: pr.vmap(pr.add)(x, x[:2]), ValueError, "mapped axes must have one size"),
        (lambda x: pr.vmap(pr.sin, None)(x), ValueError, "axis_size"),
        (lambda x: pr.vmap(pr.sin, 1)(x), ValueError, "axis 1"),
        (lambda x: pr.vmap(pr.sin, out_axes=None)(x), ValueError, "differs between examples"),
        (lambda x: pr.cond(x > 0, pr.sin, pr.cos, x), ValueError, "pr.where"),
        (lambda x: pr.cond(True, pr.sin, pr.sum, x), ValueError, "must have one shape"),
        (lambda x: pr.cond(True, lambda: x, lambda: (x, x)), TypeError, "must be nested as"),
        (lambda x: pr.scan(lambda c, e: c, 0.0, x), TypeError, r"pair \(carry, y\)"),
        (lambda x: pr.scan(lambda c, e: (c + e, e), np.int32(0), x), TypeError, "must have one dtype"),
        (lambda x: pr.scan(lambda c, e: (c, e), 0.0, x, length=2), ValueError, "same length"),
        (lambda x: pr.while_loop(lambda y: y[0] < 1, lambda y: y[1:], x), ValueError, "one shape"),
    ],
)
def test_errors_name_the_users_line(function, error, message):
    with pytest.raises(error, match=f"{HERE}.*{message}") as caught:
        pr.jit(function)(np.ones(3))
    assert isinstance(caught.value, pr.Error)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"shapes": {"z": "n"}}, (), "no parameter 'z'"),
        ({"backend": "cpuu"}, (), "did you mean 'cpu'"),
        ({"shapes": {"x": "n, 2"}}, (np.ones(2), 1), "'x' is declared as 'n, 2', but has 1 axes"),
        ({"shapes": {"x": "3"}}, (np.ones(2), 1), r"'x' should be float64\[3\], but is float64\[2\]"),
        ({"shapes": {"x": "n", "y": "n"}}, (np.ones(2), np.ones(3)), "n is 2 in 'x'"),
        ({"shapes": {"x": {"v": "n"}}}, ({"w": np.ones(2)}, 1), "shapes names 'v'"),
        ({}, (1, "text"), "argument 'y'.*static_argnames"),
        ({}, (1, np.ones(1, complex)), "complex128 is not supported"),
        ({}, (1,), "missing a required argument: 'y'"),
        ({"static_argnames": "y"}, (1, [1]), "must be hashable"),
    ],
)
def test_bad_calls_are_refused(options, arguments, message):
    with pytest.raises(pr.Error, match=message):
        pr.jit(lambda x, y: x, **options)(*arguments)


def test_a_traced_value_cannot_outlive_its_trace():
    kept = []
    pr.jit(lambda x: kept.append(x) or x)(1.0)
    for use in (lambda: kept[0] + 1, lambda: pr.jit(lambda y: y + kept[0])(1.0)):
        with pytest.raises(pr.TraceError, match=HERE + ".* return the value instead"):
            use()


def test_the_order_of_a_dicts_keys_counts():
    by_order = pr.jit(lambda d: np.stack(list(d.values())))
    by_name = pr.jit(lambda d: d["a"] - d["b"])
    a, b = np.zeros(2), np.ones(2)
    for d in [{"a": a, "b": b}, {"b": b, "a": a}] * 3:
        np.testing.assert_array_equal(by_order(d), list(d.values()))
        np.testing.assert_array_equal(by_order(d=d), list(d.values()))
        np.testing.assert_array_equal(by_name(d), a - b)
    assert (by_order.compilations, by_name.compilations) == (2, 1)


def test_self_may_be_named_static():
    class Model:
        @pr.jit(static_argnums=0)
        def double(self, x):
            return x * 2

    assert Model().double(1.0) == 2


def test_storing_into_a_numpy_array_names_the_remedy():
    def function(x):
        out = np.zeros(3)
        out[0] = x[0]
        return out.sum()

    for transform in (pr.jit, pr.grad):
        with pytest.raises(pr.TraceError, match=rf"{HERE}.*pr\.at"):
            transform(function)(np.ones(3))


def test_traced_values_may_be_copied():
    assert pr.jit(lambda params: copy.deepcopy(params))({"w": 2.0}) == {"w": 2}


def test_a_lowered_program_cannot_be_mapped():
    with pytest.raises(pr.UnsupportedError, match="before lowering"):
        pr.vmap(pr.lower(pr.trace(pr.sin, np.ones(3))))(np.ones((2, 3)))
