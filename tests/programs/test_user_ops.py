"""Composite ops from a user's YAML file."""

import itertools

import numpy as np
import pytest

import primir as pr

T = pr.TensorType
X = np.arange(6.0).reshape(2, 3)
_numbers = itertools.count()


@pytest.fixture
def declare(tmp_path):
    """Loads a record under a new name, which stands for NAME in its text."""

    def load(text, encoding="utf-8"):
        name = f"user_op_{next(_numbers)}"
        (tmp_path / "mine.yaml").write_bytes(text.replace("NAME", name).encode(encoding))
        return getattr(pr.load_ops(tmp_path / "mine.yaml"), name)

    return load


def test_a_decomposition_gives_shapes_derivatives_batching_and_files(declare, tmp_path):
    op = declare('NAME: {operands: [x, "shift?"], attrs: {axis: [axis, -1]}, results: [centred, power]}')

    @pr.register_decomposition(op.__name__)
    def _(x, shift, *, axis):
        centred = x - (pr.mean(x, axis, keepdims=True) if shift is None else shift)
        return centred, pr.sum(centred**3, axis)

    np.testing.assert_allclose(op(X).centred, X - X.mean(1, keepdims=True))
    curvature = pr.jit(pr.vmap(pr.hessian(lambda row: op(row, 1.0).power)))
    np.testing.assert_allclose(curvature(X), [np.diag(6 * (row - 1)) for row in X])
    program = pr.gradients(pr.trace(lambda x: op(x * x, axis=0).power, T("n, m", "float64")))
    assert {op.__name__, f"{op.__name__}_grad"} <= {inner.name for inner in program.ops}
    program.save(tmp_path / "model.primir")
    np.testing.assert_allclose(pr.load(tmp_path / "model.primir")(X)[1], program(X)[1])
    for register in (op.decomposition, pr.register_decomposition("softmax")):
        with pytest.raises(pr.ArgumentError, match="already has a decomposition"):
            register(_)
    with pytest.raises(pr.ArgumentError, match="is a primitive"):
        pr.register_decomposition("exp")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda x: x.T, r"gives float64\[3, 2\] in place of float64\[2, 3\]"),
        (lambda x: x > 0, "gives bool"),
        (lambda x: (x, x), "gives 2 results, not 1"),
    ],
)
def test_a_replacement_is_checked_against_the_shape_rule(declare, rule, message):
    op = declare("NAME: {operands: [x]}")
    op.shape(lambda x: x)
    op.decomposition(rule)
    program = pr.trace(op, X)
    with pytest.raises(pr.Error, match=f"the decomposition of {op.__name__}.*{message}"):
        pr.decompose(program)
    with pytest.raises(pr.ShapeError, match=op.__name__):
        pr.check_shapes(program, X)


def test_a_shape_rule_must_give_types(declare):
    op = declare("NAME: {operands: [x]}")
    op.shape(lambda x: x.shape)
    with pytest.raises(pr.ArgumentTypeError, match=r"a TensorType for each result, not \(2, 3\)"):
        op(X)


def test_a_python_object_in_an_attribute_cannot_be_saved(declare, tmp_path):
    op = declare("NAME: {operands: [x], attrs: {function: any}}")
    op.decomposition(lambda x, *, function: function(x))
    with pytest.raises(pr.UnsupportedError, match="function was a Python object"):
        pr.trace(lambda x: op(x, pr.exp), X).save(tmp_path / "model.primir")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_from_other_editors_read_the_same(declare, encoding):
    op = declare(
        "---\r\nNAME:\r\n  doc: Größe\r\n  operands: [x]\r\n  attrs: {eps: [float, 1e-5]}\r\n", encoding
    )
    assert (op.__doc__, op.definition.attrs["eps"].default) == ("Größe", 1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("NAME: {operand: [x]}", "unknown key 'operand'; did you mean 'operands'"),
        ("NAME: {traits: [elementwize]}", "did you mean 'elementwise'"),
        ("NAME: {attrs: {k: itn}}", "'k': unknown kind 'itn'"),
        ("NAME: {attrs: {k: [int, 1, 2]}}", "'k': expected a kind"),
        ("NAME: {attrs: {k: [bool, 'false']}}", "'k': the default 'false'"),
        ("NAME: {attrs: {k: [str, no]}}", "'k': the default False"),
        ("NAME: {attrs: {k: [dtype, float33]}}", "'k': dtype float33"),
        ("NAME: {attrs: {absent: int}}", "'absent': that name is reserved"),
        ("NAME: {attrs: [k]}", "'attrs' must be a mapping"),
        ("NAME: {operands: x}", "'operands' must be a list"),
        ("NAME: {operands: [x, x]}", "'operands' has a name twice"),
        ("NAME: {operands: [x], attrs: {x: int}}", "use a name twice"),
        ("NAME: {results: [a, 2b]}", "'2b' in results"),
        ("NAME: {dtypes: [float]}", "'dtypes'"),
        ("NAME: {domain: 3}", "'domain' must be"),
        ("NAME: {doc: [a]}", "'doc' must be text"),
        ("NAME: {primitive: true}", "'primitive' is for built-in ops"),
        ("NAME: {traits: [view]}", "'view' is for built-in ops"),
        ("NAME: {}\nsoftmax: {}", "'softmax': an op of that name is already declared"),
        ("NAME: {}\nkernel: {}", "'kernel': an op of that name is already declared"),
        ("NAME: {}\nNAME_grad: {}", "gradient ops are derived"),
        ("NAME: {}\nNAME: {}", ":2:1: the key 'user_op_.*' is given twice"),
        ("NAME:\n  attrs: {k: int, k: float}", ":2:19: the key 'k' is given twice"),
        ("NAME:\n\toperands: [x]", ":2:1: found character"),
        ("NAME: !!python/object/apply:builtins.dict []", "constructor"),
        ("- NAME", "expected a mapping"),
        ("", "expected a mapping"),
    ],
)
def test_a_fault_names_the_file_and_the_key(declare, text, message):
    known = set(pr.ir.definitions)
    with pytest.raises(pr.FormatError, match=f"mine.yaml.*{message}"):
        declare(text)
    assert set(pr.ir.definitions) == known
