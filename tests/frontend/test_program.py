import numpy as np
import pytest
from against_jax import JAX, assert_nests_close, normal

import primir as pr

W = normal(4, 2)


@pytest.fixture
def model():
    def forward(x, options):
        y = pr.tanh(x @ W) * options["gain"]
        return {"loss": pr.sum(y * y), "y": y}

    return pr.trace(forward, pr.TensorType("n, 4", "float64"), {"gain": np.float64(1)})


def loss(x, gain, w=W):
    return JAX.sum((JAX.tanh(x @ w) * gain) ** 2)


def test_ports_are_named_by_path_and_key(model):
    assert [port.name for port in model.inputs + model.outputs] == ["x", "options.gain", "loss", "y"]
    assert (str(model.outputs[1].shape), model.outputs[1].dtype) == ("(n, 2)", np.float64)
    (weight,) = model.weights.values()
    assert np.array_equal(weight, W) and not weight.flags.writeable


def test_calls_by_position_or_name_share_one_compilation(model):
    assert model.compilations == 0
    for n in (3, 1, 0):
        x = normal(n, 4)
        expected = (loss(x, 2), np.tanh(x @ W) * 2)
        assert_nests_close([model(x, 2), model(**{"options.gain": 2.0, "x": x})], [expected] * 2)
    assert model.compilations == 1


def test_other_weights(model):
    (name,), x, w = model.weights, normal(3, 4), normal(4, 2, seed=1)
    assert_nests_close(model.with_weights({name: w})(x, 1)[0], loss(x, 1, w))
    assert_nests_close(model.apply({name: w}, x, 1)[0], loss(x, 1, w))
    assert_nests_close(model(x, 1)[0], loss(x, 1))
    trained = pr.jit(pr.grad(lambda weights, x: model.apply(weights, x, 1)[0]))({name: w}, x)
    assert_nests_close(trained, {name: JAX.grad(loss, 2)(x, 1, w)})


def test_gradients_by_inputs_and_weights(model):
    (name,), x = model.weights, normal(3, 4)
    backward = pr.gradients(model, wrt=[name, "x"])
    assert [port.name for port in backward.outputs] == ["loss", "y", f"{name}_grad", "x_grad"]
    assert_nests_close(backward(x, 2)[2:], JAX.grad(loss, (2, 0))(x, 2, W))
    second = pr.gradients(backward, of="x_grad", wrt="options.gain")
    assert_nests_close(second(x, 2)[-1], JAX.grad(lambda gain: JAX.grad(loss)(x, gain).sum())(2.0))


def test_a_program_inlines_under_any_transform(model):
    step = pr.jit(pr.vmap(pr.grad(lambda x: model(x, 2)[0])), shapes={"x": "b, rows, 4"})
    assert_nests_close(step(normal(2, 3, 4)), JAX.vmap(JAX.grad(loss), (0, None))(normal(2, 3, 4), 2))


@pytest.mark.parametrize("shapes", [{"n": 3}, {"x": (3, 4)}, {"x": "3, _"}])
def test_specialize(model, shapes):
    fixed = model.specialize(shapes)
    assert fixed.outputs[1].shape == (3, 2)
    assert_nests_close(fixed(normal(3, 4), 1)[0], loss(normal(3, 4), 1))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda p: p(normal(3, 5), 1), r"'x' should be float64\[n, 4\], but is float64\[3, 5\]"),
        (lambda p: p(np.ones((3, 4), np.float32), 1), r"'x' should be float64\[n, 4\], but is float32"),
        (lambda p: p(normal(3, 4)), "no value was given for 'options.gain'"),
        (lambda p: p(normal(3, 4), gain=1), "no input 'gain'"),
        (lambda p: p(1, 2, 3), "too many"),
        (lambda p: pr.jit(lambda x: p(x, 1))(normal(3, 5)), "'x' is float64"),
        (lambda p: p.with_weights({"w": W}), "no weight 'w'"),
        (lambda p: p.with_weights(dict.fromkeys(p.weights, W.T)), r"should be float64\[4, 2\]"),
        (lambda p: p.specialize({"x": (3, 5)}), "cannot have the shape"),
        (lambda p: p.specialize({"k": 3}), "neither an input nor a size"),
        (lambda p: pr.gradients(p, of="los"), "did you mean 'loss'"),
        (lambda p: pr.gradients(p, wrt="z"), "neither an input nor a weight"),
        (lambda p: pr.decompose(p, blacklist={"sofmax"}), "did you mean 'softmax'"),
    ],
)
def test_bad_use_is_refused(model, use, message):
    with pytest.raises(pr.Error, match=message):
        use(model)


def test_decomposing_before_or_after_gradients():
    t = pr.TensorType("8, 16, 32, 64", "float32")
    program = pr.trace(lambda x, y: pr.mean(x / y, axis=0), x=t, y=t)
    whole = pr.gradients(program, wrt=["x", "y"])
    assert {"mean", "divide_grad"} <= {op.name for op in whole.ops}
    assert all(op.comp_op_name is None for op in whole.ops)

    lowered = pr.decompose(pr.gradients(pr.decompose(program), wrt=["x", "y"]))
    assert {op.name for op in lowered.ops} <= pr.primitives
    tags = {(op.name, op.comp_op_name, op.op_role) for op in lowered.ops}
    assert {("sum", "mean", "forward"), ("broadcast_to", "sum_grad", "backward")} <= tags

    x, y = np.random.default_rng(0).uniform(1, 2, (2, *t.shape)).astype(np.float32)
    expected = (np.mean(x / y, axis=0), 1 / y / 8, -x / y / y / 8)
    assert_nests_close([whole(x, y), lowered(x, y)], [expected] * 2, 1e-6)


def test_whitelists_and_blacklists():
    program = pr.trace(lambda x: pr.mean(pr.nn.softmax(x)), normal(3))
    for lists in ({"blacklist": {"softmax"}}, {"whitelist": {"mean"}}):
        assert {op.name for op in pr.decompose(program, **lists).ops} - pr.primitives == {"softmax"}


def test_guards_and_origins_survive_every_transform():
    def f(x):
        with pr.guard(chunk_id=3):
            y = pr.mean(pr.sin(x))
        with pr.guard(op_role="optimize"):
            return y, pr.exp(x)

    ops = pr.simplify(pr.decompose(pr.gradients(pr.trace(f, normal(3))))).ops
    tags = {op.name: (op.op_role, op.chunk_id) for op in ops}
    assert [tags[name] for name in ("sin", "cos", "exp")] == [
        ("forward", 3),
        ("backward", 3),
        ("optimize", None),
    ]
    origin = next(op.origin for op in ops if op.name == "cos")
    assert origin[0].endswith(f"test_program.py:{f.__code__.co_firstlineno + 2}")
    assert "sin_grad" in origin
