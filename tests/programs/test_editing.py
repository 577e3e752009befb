"""The editor and public patterns."""

import numpy as np
import pytest

import primir as pr

T = pr.TensorType
X = np.array([0.5, -1.0, 2.0], np.float32)


def chain(x):
    with pr.guard(chunk_id=2):
        y = pr.exp(x)
    return y * y + pr.sin(x), y


def named(editor, name):
    return next(op for op in editor.ops if op.name == name)


def test_an_inserted_op_takes_over_the_uses_of_its_operand():
    program = pr.trace(chain, T("n"))
    before, editor = str(program), pr.Editor(program)
    exp = named(editor, "exp")
    assert [op.name for op in editor.uses(exp.result)] == ["multiply"]
    with editor.after(exp):
        y = pr.Tensor(exp.result)
        scaled = pr.tanh(y) * y
    editor.replace_uses(exp.result, scaled)
    assert [op.name for op in editor.uses(exp.result)] == ["tanh", "multiply"]
    edited = editor.finish()
    assert [(op.name, op.chunk_id) for op in edited.ops[:3]] == [("exp", 2), ("tanh", 2), ("multiply", 2)]
    y = np.tanh(np.exp(X)) * np.exp(X)
    np.testing.assert_allclose(edited(X), [y * y + np.sin(X), y], rtol=1e-5)
    assert str(program) == before


def test_a_finished_program_does_not_change_with_later_edits():
    editor = pr.Editor(pr.trace(chain, T("n")))
    first = editor.finish()
    text, sin = str(first), named(editor, "sin")
    editor.replace(sin, sin.operands[0])
    assert str(first) == text and "sin" not in str(editor.finish())


def test_an_equal_op_further_on_is_not_reused():
    editor = pr.Editor(pr.trace(chain, T("3")))
    x, table = pr.Tensor(editor.inputs[0]), np.arange(3, dtype=np.float32)
    with editor.at_end():
        editor.output("late", pr.cos(x) + table)
    with editor.before(exp := named(editor, "exp")):
        early = pr.cos(x) + table
    editor.replace(exp, early)
    np.testing.assert_allclose(editor.finish()(X)[1:], [np.cos(X) + table] * 2, rtol=1e-6)


def test_a_region_is_edited_in_place():
    editor = pr.Editor(pr.trace(lambda x: pr.scan(lambda c, v: (c + v, c + v), np.float32(1), x)[1], T("n")))
    with editor.region(named(editor, "scan")) as body:
        with body.before(add := named(body, "add")):
            product = pr.multiply(*body.operands(add))
        body.replace(add, product)
    np.testing.assert_allclose(editor.finish()(X), np.cumprod(X))


def test_the_editor_refuses_what_would_break_the_program():
    program = pr.trace(chain, T("n"))
    editor = pr.Editor(program)
    exp = named(editor, "exp")
    with pytest.raises(pr.ArgumentError, match=r"cannot be erased, since multiply"):
        editor.erase(exp)
    with pytest.raises(pr.ArgumentError, match="another graph"):
        editor.erase(program.ops[0])
    with pytest.raises(pr.ArgumentError, match="do not nest"), editor.at_end(), editor.before(exp):
        pass
    with editor.at_end():
        total, late = pr.sum(pr.Tensor(exp.result)), -pr.Tensor(editor.inputs[0])
    with pytest.raises(pr.ArgumentError, match=r"float32\[\] cannot replace"):
        editor.replace_uses(exp.result, total)
    editor.replace_uses(exp.result, late)
    with pytest.raises(pr.ArgumentError, match="made after it"):
        editor.finish()


def test_patterns_apply_in_regions_under_their_constraint():
    patterns = pr.Patterns("precise")

    @patterns.pattern("log(add(x, 1))", when=lambda x: x.dtype == np.float32)
    def _(x):
        return pr.log1p(x)

    patterns.pattern("multiply(x, 0.1)")(lambda x: x / 10)

    def function(x, wide):
        with pr.guard(chunk_id=4):
            return pr.cond(x[0] > 0, lambda: pr.log(1 + x), lambda: x * 0.1), pr.log(wide + 1)

    rewritten = patterns(pr.trace(function, T("3"), T("3", "float64")))
    assert rewritten.replaced == {"log": 1, "multiply": 1}
    (new,) = (op for op in rewritten.graph.walk() if op.name == "log1p")
    assert (new.chunk_id, new.origin[-1]) == (4, "precise")
    tiny = np.full(3, 1e-10, np.float32)
    np.testing.assert_allclose(rewritten(tiny, np.ones(3))[0], tiny, rtol=1e-6)


def test_a_root_with_several_results_is_replaced_whole():
    patterns = pr.Patterns()
    patterns.pattern("multiply_grad(a, b, _, ct, wanted=[True, True])")(lambda a, b, ct: (ct * b, ct * a))
    rewritten = patterns(pr.gradients(pr.trace(pr.multiply, T("3"), T("3"))))
    assert rewritten.replaced == {"multiply_grad": 1}
    np.testing.assert_array_equal(rewritten(X, X * 3)[1:], [X * 3, X])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("tanhh(x)", "did you mean 'tanh'"),
        ("sum(x, axes=(0,))", "did you mean 'axis'"),
        ("add(x)", "takes the operands x1, x2"),
        ("add(x, y)", "must take x, y"),
        ("exp(x + 1)", "not 'x \\+ 1'"),
        ("exp(x", "cannot read"),
        ("x", "must be a call"),
    ],
)
def test_a_source_that_cannot_match_is_an_error(source, message):
    with pytest.raises(pr.FormatError, match=message):
        pr.Patterns().pattern(source)(lambda x: x)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda x, y: x.T, r"gives float32\[3, 2\] in place of float32\[2, 3\]"),
        (lambda x, y: pr.astype(x, "float64"), "gives float64"),
        (lambda x, y: (x, x), "2 results in place of 1"),
        (lambda x, y: pr.exp(x / 2) ** 2, "again and again"),
        (lambda x, y: y + 1, "from the op that it replaces"),
    ],
)
def test_a_wrong_result_is_an_error(result, message):
    patterns = pr.Patterns()
    patterns.pattern("(y := exp(x))")(result)
    with pytest.raises(pr.Error, match=message):
        patterns(pr.trace(pr.exp, T("2, 3")))
