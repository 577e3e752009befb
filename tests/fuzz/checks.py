"""What must hold of a case: the reference agrees with native code, and with one more way to compute it."""

import tempfile
from collections import Counter
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from unittest import mock

import numpy as np

import primir as pr
from primir import ir
from primir.backends.reference import run_reference
from primir.ir.types import FLOAT64
from primir.onnx import load
from primir.ops.expansion import as_list
from tests.fuzz.case import SYMBOLS, new_scope
from tests.fuzz.machines import compiled_for, fenced, poison_workspace
from tests.fuzz.rounding import Mismatch, assert_explained


def check(case):
    """Raises if the case fails. Counts the calls that were compared, and those that were rightly refused."""
    try:
        program = case.program()
        ir.verify(program.graph)
        oracle = Oracle(case, program)
    except (pr.ShapeError, pr.OutOfRangeError):
        # Only static sizes that were made after the case was grown can be refused so early.
        if not case.static:
            raise
        return Counter(refused=len(case.runs))
    oracle.compare(_native(program, case.machine), refusals=True)
    if case.check != "native":
        _FURTHER[case.check](case, program, oracle)
    return oracle.counts


class Oracle:
    def __init__(self, case, program):
        self.graph, self.counts = pr.decompose(program).graph, Counter()
        self.calls = [(sizes, case.arguments(sizes)) for sizes in case.runs]
        self.expected = [
            _attempt(run_reference, self.graph, arguments, sizes) for sizes, arguments in self.calls
        ]

    def compare(self, function, runs=None, refusals=False, may_refuse=False, respelt=False):
        """With `refusals` it must refuse the sizes that the reference does. It `may_refuse` others."""
        for (sizes, arguments), expected in zip(self.calls[:runs], self.expected):
            if isinstance(expected, pr.Error) and not refusals:
                continue
            actual = _attempt(function, *arguments)
            if may_refuse and isinstance(actual, pr.ShapeError | pr.OutOfRangeError):
                continue
            try:
                self._compare(actual, expected, arguments, sizes, respelt)
            except Mismatch as error:
                error.add_note(f"with the sizes {sizes}")
                raise

    def _compare(self, actual, expected, arguments, sizes, respelt):
        if isinstance(expected, pr.Error):
            # An element that nothing needs is not computed, so its index or divisor may go unchecked.
            if isinstance(expected, pr.ShapeError) and not isinstance(actual, pr.Error):
                raise Mismatch(f"no error, in place of: {expected}")
            self.counts["refused"] += 1
        elif isinstance(actual, pr.Error):
            raise Mismatch(f"{type(actual).__name__} in place of a result: {actual}") from actual
        else:
            arrays = list(map(np.asarray, as_list(actual)))
            assert_explained(arrays, expected, self.graph, arguments, sizes, respelt)
            self.counts["compared"] += 1


def _attempt(function, *arguments):
    try:
        return function(*arguments)
    except (pr.ShapeError, pr.OutOfRangeError, pr.DivisionByZeroError, pr.ArgumentError) as error:
        return error


def _native(program, machine, label=""):
    native = compiled_for(program, machine, label)

    def call(*arguments):
        arguments = [
            fenced(array, at_end=(position + array.size) % 3 > 0) for position, array in enumerate(arguments)
        ]
        poison_workspace()
        return native(*arguments)

    return call


def _on_reference(program):
    return pr.Program(program.graph, "reference")


def _unfused(case, program, oracle):
    with (
        mock.patch("primir.kernels.fusion._MAX_OPS", 1),
        mock.patch("primir.kernels.pipeline.tile_everywhere", lambda graph, target: graph),
    ):
        oracle.compare(_native(program, case.machine, "unfused"))


def _text(case, program, oracle):
    """The program, and its kernels, which the reference back end can run as well."""
    for stage in (program, _attempt(pr.lower, program, "cpu", _symbolic(program, case.runs[0]))):
        if isinstance(stage, pr.Program):
            parsed = pr.parse(str(stage), stage.weights)
            assert str(parsed) == str(stage)
            oracle.compare(_on_reference(parsed), runs=1)


def _symbolic(program, sizes):
    return {name: size for name, size in sizes.items() if name in program.graph.symbols}


def _eager(case, program, oracle):
    """On plain arrays every size is a number, so this owes nothing to the algebra of sizes."""

    def run(sizes, *arguments):
        scope, arrays = new_scope(sizes), iter(arguments)
        scope |= {x.name: case.draw(x, {}) if x.is_weight else next(arrays) for x in case.inputs}

        def function():
            return case.execute(scope | {x.name: pr.asarray(scope[x.name]) for x in case.inputs})

        try:
            return _on_reference(pr.trace(function))()
        except pr.ArgumentError as error:
            # As in NumPy, a plain number must fit the dtype that it meets. A symbolic size need not.
            if "does not fit in" not in str(error):
                raise
            return program(sizes, *arguments)

    # Static sizes that do not fit are refused even in a body that never runs, or whose result is dropped.
    oracle.compare(run, may_refuse=any("lambda" in line.source for line in case.lines))


def _modes(case, program, oracle):
    """For any vectors, u·(J v) by forward mode equals (Jᵀ u)·v by reverse mode."""
    floats = [i for i, port in enumerate(program.inputs) if ir.is_float(port.dtype)]

    def dot(xs, ys):
        return sum(
            (pr.sum(pr.astype(x, FLOAT64) * pr.astype(y, FLOAT64)) for x, y in zip(xs, ys)), pr.asarray(0.0)
        )

    def gap(arguments):
        def function(*xs):
            given = dict(zip(floats, xs))
            outputs = as_list(program(*(given.get(i, x) for i, x in enumerate(arguments))))
            return [y for y in outputs if ir.is_float(y.dtype)]

        primals = [arguments[i] for i in floats]
        tangents = list(map(_direction, primals))
        _, slopes = pr.jvp(function, primals, tangents)
        gradients = pr.grad(
            lambda *xs: dot(ys := function(*xs), map(_direction, ys)), tuple(range(len(floats)))
        )(*primals)
        return dot(map(_direction, slopes), slopes) - dot(gradients, tangents)

    if not floats:
        return
    graph = pr.decompose(pr.trace(gap, [value.type for value in program.graph.inputs])).graph
    for sizes, arguments in oracle.calls:
        result = _attempt(run_reference, graph, arguments, sizes)
        if not isinstance(result, pr.Error) and np.isfinite(result[0]):
            assert_explained([np.zeros(())], result, graph, arguments, sizes)
            oracle.counts["compared"] += 1


def _direction(x):
    return pr.astype(pr.reshape(pr.arange(x.size) * 5 % 7 - 2, x.shape), x.dtype) / 4


def _vmap(case, program, oracle):
    """Some inputs get a second example. The first example's results must not notice."""
    count = len(program.inputs)
    mapped = [i > 0 and (i == 1 or (case.seed >> i) % 2 > 0) for i in range(count)]
    types = [v.type.with_shape((2,) * flag + v.shape) for v, flag in zip(program.graph.inputs, mapped)]
    axes = tuple(0 if flag else None for flag in mapped)
    if count < 2 or any(op.name == "bind_size" for op in oracle.graph.walk()):
        return
    batched = _on_reference(pr.trace(lambda xs: pr.vmap(program, axes)(*xs), types))
    ir.verify(batched.graph)

    def run(*first):
        sizes = dict(zip(SYMBOLS, first[0].shape[1:]))
        drawn = replace(case, seed=case.seed + 1).arguments(sizes)
        second = [y if flag else x for x, y, flag in zip(first, drawn, mapped)]
        if isinstance(_attempt(run_reference, oracle.graph, second, sizes), pr.Error):
            second = first
        stacked = [np.stack([y, x]) if flag else x for x, y, flag in zip(first, second, mapped)]
        return [y[1] for y in as_list(batched(*stacked))]

    oracle.compare(run, runs=2)


def _recompute(case, program, oracle):
    oracle.compare(_native(pr.recompute(program), case.machine, "recomputed"))


def _onnx(case, program, oracle):
    with tempfile.TemporaryDirectory() as folder:
        try:
            program.save(Path(folder, "case.onnx"))
        except pr.Error:
            oracle.counts["not exported"] += 1
            return
        # A stored index that is out of range is refused as the file loads.
        oracle.compare(partial(_run_file, Path(folder, "case.onnx"), program), respelt=True)


@lru_cache(1)
def _for_all_sizes(path):
    """None if its sizes are past the stated limit. In a file, axes of one name are unrelated."""
    try:
        return pr.load(path)
    except pr.UnsupportedError as error:
        if "too complicated" not in str(error):
            raise


def _run_file(path, program, *arguments):
    shapes = {port.name: x.shape for port, x in zip(program.inputs, arguments)}
    return _on_reference(_for_all_sizes(path) or load(path, shapes))(*arguments)


_FURTHER = {
    "unfused": _unfused,
    "text": _text,
    "eager": _eager,
    "modes": _modes,
    "vmap": _vmap,
    "recompute": _recompute,
    "onnx": _onnx,
}
