"""Registered kernels, their selection, and opaque ops."""

import ctypes
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest

import primir as pr
from primir import ir

X = np.linspace(-1, 2, 12, dtype=np.float32).reshape(3, 4)
ROWS = pr.TensorType("n, 4", "float32")


class Buffer(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_char_p),
        ("size", ctypes.c_int64),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )

    @property
    def array(self):
        dtype = np.dtype(self.dtype.decode())
        first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(self.data), dtype)
        strides = [stride * dtype.itemsize for stride in self.strides[: self.rank]]
        return np.lib.stride_tricks.as_strided(first, self.shape[: self.rank], strides)


def c_kernel(function):
    """A C function pointer that leads to `function(buffers, attrs)`."""
    kind = ctypes.CFUNCTYPE(
        ctypes.c_int, ctypes.c_int64, ctypes.POINTER(Buffer), ctypes.POINTER(ctypes.c_double)
    )
    return kind(lambda count, buffers, attrs: function(buffers[:count], attrs) or 0)


def kernels(function, *types, **options):
    lowered = pr.lower(pr.trace(function, *types), **options)
    ir.verify(lowered.graph)
    return [
        (op.attrs["op_name"], op.attrs["kernel_name"], *op.attrs["kernel_key"])
        for op in lowered.graph.walk()
        if op.name == "kernel"
    ]


def everywhere(function, *args):
    """The results of native code, of the reference, and of the lowered program."""
    program = pr.trace(function, *args)
    return [pr.jit(function)(*args), pr.jit(function, backend="reference")(*args), pr.lower(program)(*args)]


def test_a_lowered_program_names_its_kernels_and_runs():
    program = pr.trace(lambda x, y: pr.nn.softmax(x * y, axis=-1), ROWS, pr.TensorType("m, 4", "float32"))
    lowered = pr.lower(program)
    (kernel,) = [op for op in lowered.ops if op.name == "kernel"]
    assert (kernel.attrs["op_name"], kernel.attrs["kernel_name"]) == ("softmax", "loop")
    assert (kernel.attrs["kernel_key"].backend, kernel.attrs["kernel_key"].dtype) == ("cpu", "float32")
    np.testing.assert_array_equal(lowered(X, X), program(X, X))
    with pytest.raises(pr.ShapeError):
        lowered(X, X[:1])
    np.testing.assert_array_equal(pr.lower(program, sizes={"m": 1})(X, X[:1]), program(X, X[:1]))
    with pytest.raises(pr.ArgumentError, match="no size 'k'"):
        pr.lower(program, sizes={"k": 1})


def test_lowering_for_the_reference_gives_one_reference_kernel_per_op():
    assert kernels(lambda x: pr.exp(pr.sin(x)), ROWS, backend="reference") == [
        (name, "host", "reference", "dense", "float32") for name in ("sin", "exp")
    ]
    lowered = pr.lower(pr.trace(lambda x: pr.nn.softmax(x.T @ x, axis=0), ROWS), "reference")
    np.testing.assert_allclose(lowered(X), pr.nn.softmax(X.T @ X, axis=0), rtol=1e-6)


def test_a_built_in_op_with_a_kernel_stays_whole_for_that_dtype_only():
    def f(x):
        return pr.nn.softmax(x + 1, axis=1) * 2

    before = pr.jit(f)(X)
    pr.register_kernel("softmax", lambda x, *, axis: x * 0 + axis, dtype="float32")
    assert ("softmax", "host", "cpu", "dense", "float32") in kernels(f, ROWS)
    assert [kernel[1] for kernel in kernels(f, ROWS.with_dtype("float64"))] == ["loop"]
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(pr.jit(f)(X), np.full_like(X, 2))
    np.testing.assert_allclose(pr.jit(f, backend="reference")(X), before, rtol=1e-6)
    pr.unregister_kernel("softmax", dtype="float32")
    np.testing.assert_array_equal(pr.jit(f)(X), before)


def test_a_kernel_for_a_primitive_serves_composites_and_loops():
    def f(x):
        return pr.scan(lambda total, row: (total + pr.nn.softmax(row, axis=0), None), x[0] * 0, x)[0]

    pr.jit(f)(X)
    pr.register_kernel(pr.exp)(np.ones_like)
    np.testing.assert_array_equal(pr.jit(f)(X), np.full(4, 0.75))


def test_selection_takes_the_exact_key_then_any_layout_then_the_reference(declare):
    op = declare("{operands: [x]}")
    op.shape(lambda x: x)
    op.reference(lambda x: x + 1)

    def chosen(function, dtype="float32"):
        return next(k[2:] for k in kernels(function, ROWS.with_dtype(dtype)) if k[0] == op.__name__)

    def transposed(x):
        return op(x.T[::-1])

    assert chosen(op) == ("reference", "dense", "float32")
    with pytest.warns(UserWarning, match=f"{op.__name__}: no native kernel"):
        np.testing.assert_array_equal(pr.jit(transposed)(X), X.T[::-1] + 1)
    pr.register_kernel(op, lambda x: x + 2, dtype="float32")
    assert chosen(op) == chosen(transposed) == ("cpu", "dense", "float32")
    pr.register_kernel(op, lambda x: x + 3, layout="any", dtype="float32")
    assert (chosen(op)[1], chosen(transposed)[1], chosen(op, "int32")[0]) == ("dense", "any", "reference")
    assert len(kernels(transposed, ROWS)) == 1
    np.testing.assert_array_equal(pr.jit(op)(X), X + 2)
    np.testing.assert_array_equal(pr.jit(transposed)(X), X.T[::-1] + 3)


def test_bad_registrations_are_refused(declare):
    pr.register_kernel("tanh", np.tanh)
    for arguments, options, message in [
        (("tanh", np.tanh), {}, "already has a kernel"),
        (("tanj", np.tanh), {}, "did you mean"),
        (("scan", np.tanh), {}, "structure"),
        (("constant", np.tanh), {}, "structure"),
        (("exp", 0x1000), {}, "ctypes function pointer"),
        (("exp", np.exp), {"layout": "nchw"}, "layout"),
        (("exp", np.exp), {"backend": "tpu"}, "tpu"),
        (("exp", np.exp), {"dtype": "complex64"}, "dtype"),
        (("exp", c_kernel(print)), {}, "needs a dtype"),
    ]:
        with pytest.raises(pr.Error, match=message):
            pr.register_kernel(*arguments, **options)
    with pytest.raises(pr.ArgumentError, match="has no kernel"):
        pr.unregister_kernel("exp")
    for record in ("{operands: [x], inplace: {out: y}}", "{operands: [x], inplace: [x]}"):
        with pytest.raises(pr.FormatError, match=r"unknown operand 'y'|must be a mapping"):
            declare(record)


def test_an_opaque_op_takes_symbolic_sizes_optional_operands_and_attributes(declare):
    op = declare("{operands: [x, 'bias?'], attrs: {times: [size, 2]}, results: [tiled, total]}")
    op.shape(lambda x, bias, *, times: [x.with_size(0, x.shape[0] * times), x.with_shape(())])

    @pr.register_kernel(op)
    def _(x, bias, *, times):
        return np.tile(x if bias is None else x + bias, (times, 1)), x.sum()

    step = pr.jit(
        lambda x: (op(x).tiled, op(x, x, times=x.shape[0]).tiled, op(x).total), shapes={"x": "n, 4"}
    )
    for x in (X, X[:1], X[:0]):
        for actual, expected in zip(step(x), (np.tile(x, (2, 1)), np.tile(2 * x, (len(x), 1)), x.sum())):
            np.testing.assert_array_equal(actual, expected)
    assert step.compilations == 1
    np.testing.assert_array_equal(pr.jit(pr.vmap(lambda x: op(x).total))(X[:, None]), X.sum(1))


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_faults_in_a_kernel_reach_the_caller(declare, backend):
    op = declare("{operands: [x], attrs: {fault: int}}")
    op.shape(lambda x, *, fault: x)
    faults = [
        lambda x: x[1:],
        lambda x: x.astype(float),
        lambda x: (x, x),
        lambda x: x.fill(0),
        lambda x: 1 // 0,
    ]
    pr.register_kernel(op, lambda x, *, fault: faults[fault](x), dtype="float32")
    pr.register_kernel(op, c_kernel(lambda buffers, attrs: 1), dtype="float64")
    for fault, x, error, message in [
        (0, X, pr.KernelError, r"test_custom_kernels.py.*gave float32\[2, 4\], not float32\[3, 4\]"),
        (1, X, pr.KernelError, "gave float64"),
        (2, X, pr.KernelError, "gave 2 results, not 1"),
        (3, X, ValueError, "read-only"),
        (4, X, ZeroDivisionError, "by zero"),
        (0, X.astype(float), pr.KernelError, "C kernel reported a failure"),
        (0, X.astype(int), pr.UnsupportedError, "no kernel for int64"),
    ]:
        with pytest.raises(error, match=message):
            pr.jit(lambda x, fault=fault: op(x, fault) + 1, backend=backend)(x)


def test_a_c_kernel_runs_without_the_gil(declare, native):
    op = declare("{operands: [x]}")
    op.shape(lambda x: pr.TensorType((), "int32"))
    text = """
    declare i32 @PyGILState_Check()
    define i32 @kernel(i64 %count, ptr %buffers, ptr %attrs) {
      %field = getelementptr i64, ptr %buffers, i64 6
      %out = load ptr, ptr %field
      %held = call i32 @PyGILState_Check()
      %mark = add i32 %held, 7
      store i32 %mark, ptr %out
      ret i32 0
    }"""
    pr.register_kernel(op, native(text), dtype="float32")
    assert pr.jit(op)(X) == 7


def test_a_c_kernel_sees_shapes_strides_and_attributes(declare):
    op = declare("{operands: [x, 'unused?'], attrs: {scale: float, shifts: ints}}")
    op.shape(lambda x, unused, **attrs: x)

    @pr.register_kernel(op, layout="any", dtype="float32")
    @c_kernel
    def _(buffers, attrs):
        x, unused, out = buffers
        out.array[...] = x.array * attrs[0] + attrs[1] - attrs[2] + x.size
        return unused.data is not None

    for y in everywhere(lambda x: op(x[1:].T, scale=0.5, shifts=(5, 2)), X):
        np.testing.assert_allclose(y, X[1:].T * 0.5 + 3 + 8, rtol=1e-6)


@pytest.mark.parametrize("language", ["numpy", "c"])
def test_a_shape_rule_may_give_fresh_symbols(declare, language):
    op = declare("{operands: [x]}")
    op.shape(lambda x: x.with_shape([pr.fresh_symbol()]))
    calls = []

    def in_c(buffers, attrs):
        kept = buffers[0].array[buffers[0].array > 0]
        if buffers[1].data is None:
            buffers[1].shape[0] = len(kept)
        elif len(kept):
            buffers[1].array[...] = kept

    in_numpy = lambda x: calls.append(1) or x[x > 0]  # noqa: E731
    pr.register_kernel(op, c_kernel(in_c) if language == "c" else in_numpy, dtype="float32")
    pr.register_kernel(f"{op.__name__}_grad", lambda ct, x, y: np.where(x > 0, ct.mean(), 0).astype(x.dtype))

    def f(x):
        return pr.concat([op(x) * 2, op(-x)])

    for x in (X, np.abs(X)):
        for y in everywhere(f, x):
            np.testing.assert_array_equal(y, np.concatenate([x[x > 0] * 2, -x[x < 0]]))
    assert len(calls) == (12 if language == "numpy" else 0)
    program = pr.trace(f, ROWS)
    ir.verify(program.graph)
    assert len({op.results[0].shape for op in program.ops if "fresh" in op.attrs}) == 2
    assert pr.jit(lambda x: program(x).sum() - program(x + 9).sum())(X) == pytest.approx(
        program(X).sum() - 2 * (X + 9).sum(), rel=1e-6
    )
    np.testing.assert_array_equal(pr.jit(pr.grad(lambda x: op(x).sum()))(X), X > 0)


@pytest.mark.parametrize("how", ["vjp", "numpy", "c"])
def test_the_gradient_of_an_opaque_op_needs_no_shape_rule(declare, how):
    op = declare("{operands: [x, y], attrs: {scale: [float, 3.0]}, results: [product, copy]}")
    op.shape(lambda x, y, *, scale: [x, x])
    pr.register_kernel(op, lambda x, y, *, scale: (x * y * scale, x))

    def f(y, x):
        return op(x, y).product.sum()

    with pytest.raises(pr.UnsupportedError, match="has no derivative"):
        pr.jit(pr.grad(f))(X, X)

    def vjp(d_product, d_copy, x, y, product, copy, *, scale):
        return d_product * y * scale + d_copy, d_product * x * scale

    def in_c(buffers, attrs):
        d_product, d_copy, x, _, _, _, dx, dy = buffers
        dy.array[...] = d_product.array * x.array * attrs[0]
        return bool(d_copy.data or dx.data)

    if how == "vjp":
        op.vjp(vjp)
    else:
        pr.register_kernel(f"{op.__name__}_grad", vjp if how == "numpy" else c_kernel(in_c), dtype="float32")
    program = pr.decompose(pr.trace(pr.grad(f), ROWS, ROWS))
    assert program.outputs[0].shape == ROWS.shape
    for gradient in [program(X + 1, X), *everywhere(pr.grad(f), X + 1, X)]:
        np.testing.assert_allclose(gradient, 3 * X)


def test_the_planner_writes_in_place_only_over_a_dead_intermediate(declare):
    op = declare("{operands: [x], inplace: {out: x}}")
    op.shape(lambda x: x)
    shared = []

    @pr.register_kernel(op, dtype="float32")
    @c_kernel
    def _(buffers, attrs):
        shared.append(buffers[0].data == buffers[1].data)
        buffers[1].array[...] = buffers[0].array * 2

    def still_needed(x):
        y = pr.exp(x)
        return op(y) + y

    for function, expected, in_place in [
        (lambda x: op(op(pr.exp(x))) + 1, np.exp(X) * 4 + 1, [True, True]),
        (still_needed, np.exp(X) * 3, [False]),
        (lambda x: op(x) + 1, X * 2 + 1, [False]),
    ]:
        shared.clear()
        x = X.copy()
        np.testing.assert_allclose(pr.jit(function)(x), expected, rtol=1e-6)
        assert shared == in_place and np.array_equal(x, X)


def test_the_disk_cache_never_serves_code_for_another_rule_or_kernel(tmp_path):
    (tmp_path / "ops.yaml").write_text("mine: {operands: [x]}")
    script = """
import sys, numpy as np, primir as pr
x = np.float32([-2, 2])
if sys.argv[1] == "abs":
    pr.register_kernel("exp", np.ones_like)
print(pr.jit(lambda x: pr.nn.softmax(x, axis=0))(x)[0] == 0.5)
mine = pr.load_ops("ops.yaml").mine
mine.decomposition(getattr(pr, sys.argv[1]))
print(pr.jit(mine)(x)[1])
"""
    environment = os.environ | {"PRIMIR_CACHE_DIR": str(tmp_path)}
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", script, rule], cwd=tmp_path, env=environment, text=True
        )
        for rule in ("negative", "abs")
    ]
    assert [output.split() for output in outputs] == [["False", "-2.0"], ["True", "2.0"]]
