import inspect

import numpy as np
import pytest

import primir as pr

X = np.array([1.0, 0.0, -1.0], np.float32)


def line_with(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}"


def norm(x):
    squares = pr.sum(x * x)
    return pr.sqrt(squares)


@pytest.mark.parametrize("wrap", [lambda f: f, pr.jit, lambda f: pr.trace(f, pr.TensorType("n"))])
def test_the_gradient_of_a_norm_at_zero_blames_sqrt_grad(wrap):
    found = pr.find_nan(wrap(pr.grad(norm)), np.zeros(3, np.float32))
    assert (found.op.name, found.op.op_role, found.value) == ("sqrt_grad", "backward", np.inf)
    assert found.origin[:2] == (line_with(norm, "sqrt"), "sqrt_grad") and found.origin[-1] in pr.primitives
    assert found.operands == ("x = 0", "result = 0", "cotangent = 1")
    assert found.turned_nan.origin[0] == line_with(norm, "x * x")
    assert "sqrt_grad made inf at" in str(found) and found.line.rpartition("/")[2] in str(found)
    assert not pr.find_nan(wrap(pr.grad(norm)), X)


@pytest.mark.parametrize("stage", [pr.decompose, pr.lower, lambda program: pr.parse(str(pr.lower(program)))])
def test_later_stages_still_name_the_line_and_the_gradient(stage):
    found = pr.find_nan(stage(pr.gradients(pr.trace(norm, X))), X * 0)
    assert found.origin[:2] == (line_with(norm, "sqrt"), "sqrt_grad")


@pytest.mark.parametrize("dtype", [pr.float16, pr.bfloat16, pr.float32, pr.float64])
def test_a_nan_is_found_with_its_element_and_operands(dtype):
    found = pr.find_nan(lambda x: {"y": pr.log(x) * 2}, X.astype(dtype))
    assert (found.op.name, found.index, found.operands) == ("log", (2,), ("x = -1",))
    assert np.isnan(found.value) and found.output == "output 'y'"


def test_what_is_absorbed_or_written_on_purpose_is_not_blamed():
    def masked(x):
        hidden = pr.where(x > 0, pr.log(x), -np.inf)
        return pr.nn.softmax(hidden, axis=0), hidden

    found = pr.find_nan(masked, X)
    assert not found and found.absorbed.op.name == "log" and "which reaches none" in str(found)
    assert pr.find_nan(lambda x: masked(x)[0] + pr.exp(100 * x), X).op.name == "exp"
    assert pr.find_nan(masked, -abs(X)).op.name == "softmax"
    assert str(pr.find_nan(lambda x: x + 1, np.array([np.inf]))).endswith("that an op made")


def test_a_nan_that_was_passed_in_names_its_input_or_weight():
    bad = np.array([0, np.nan, 0], np.float32)
    assert str(pr.find_nan(lambda p, x: p["w"] * x, {"w": bad}, X)).startswith("input 'p.w' holds nan at [1]")
    weights = np.tile(bad, (100, 1))
    assert pr.find_nan(lambda x: weights @ x, X).source.startswith("weight ")


def test_loops_branches_and_sizes_that_depend_on_data():
    def grow(x):
        return pr.scan(lambda c, _: (c * c, c), x, pr.arange(10))[1]

    found = pr.find_nan(grow, np.float32(10))
    assert (found.op.name, found.run) == ("multiply", 5) and "run 6 in a loop" in str(found)

    def shrink(x):
        return pr.while_loop(lambda s: s[0] < 4, lambda s: (s[0] + 1, pr.log(s[1])), (0, x))[1]

    assert pr.find_nan(shrink, 10.0).run == 3

    def either(x, root):
        return pr.cond(root, lambda: pr.sqrt(x), lambda: 1 / x)

    assert [pr.find_nan(either, X, flag).op.name for flag in (True, False)] == ["sqrt", "divide"]
    assert pr.find_nan(lambda x: pr.log(x[x < 0]), X).index == (0,)
    assert pr.find_nan(pr.grad(lambda x: pr.checkpoint(norm)(x)), X * 0).op.name == "sqrt_grad"


def test_the_origin_goes_down_through_composites():
    found = pr.find_nan(lambda x: pr.nn.layer_norm(x, (3,), eps=0.0), np.ones(3, np.float32))
    assert found.op.name == found.origin[1] == "layer_norm" and found.origin[-1] in pr.primitives


def test_arguments_are_taken_as_jit_takes_them():
    scaled = pr.jit(lambda x, how, by=1: getattr(pr, how)(x * by), static_argnames="how")
    assert pr.find_nan(scaled, X, by=1000, how="exp").op.name == "exp"
    with pytest.raises(pr.ShapeError, match="should be float32"):
        pr.find_nan(pr.trace(norm, X), X[:2])
    with pytest.raises(pr.ArgumentTypeError, match="expected a function"):
        pr.find_nan(X)
    with pytest.raises(pr.TraceError, match="outside jit"):
        pr.jit(lambda x: pr.find_nan(norm, x))(X)
