"""What `primir convert` makes of a model, and how far that is from the source."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from primir.cli.arrays import read_inputs
from primir.cli.subject import Subject
from primir.errors import ArgumentError, Error, VerifyError, suggestion
from primir.frontend.files import reader_of
from primir.frontend.passes import gradients
from primir.frontend.program import Program
from primir.ir import is_float
from primir.onnx.export import Target, raisable
from primir.onnx.model import Body, Declared, Model
from primir.onnx.reader import read_model
from primir.ops.expansion import as_list
from primir.shape import Expr
from primir.transforms.raising import RAISED, raise_composites
from primir.transforms.resizing import Resize

# By the width of the narrowest float in the program.
_TOLERANCES = {2: 3e-2, 4: 1e-4, 8: 1e-9}
# Sizes to try for the axes that the options leave open: the first axis of an input, and the others.
_GUESSES = [(2, 8), (2, 32), (1, 64), (1, 224), (8, 8), (1, 1)]


class Conversion(Subject):
    def __init__(
        self,
        model: Path,
        inputs: Sequence[str] | None,
        shapes: Sequence[str] | None,
        grad: Sequence[str],
        outputs: Sequence[str],
    ) -> None:
        self._grad, self._outputs = list(grad), list(dict.fromkeys(outputs))
        self._forward = [name for name in self._outputs if name not in {f"{x}_grad" for x in grad}]
        super().__init__(model, read_inputs(inputs), shapes)
        shapes_of_inputs = {
            port.name: self.shapes[port.name] for port in self.program.inputs if port.name in self.stated
        }
        # Specialising by the inputs' shapes first refuses those that do not fit.
        self.program.specialize(shapes_of_inputs)
        self._fixed = Program(Resize(self.stated_sizes())(self.program.graph))

    def _load(self, model: Path) -> Program:
        if self._forward and reader_of(model) == "primir.onnx":
            return self._variant(_cut(read_model(model), self._forward))
        return _selected(super()._load(model), self._forward)

    def _finished(self, program: Program) -> Program:
        return _selected(
            gradients(program, wrt=self._grad) if self._grad else program, self._outputs, self._grad
        )

    def converted(self, target: Target | None) -> Program:
        """Composites are raised first, so that gradients come from their rules."""
        return self._finished(
            Program(raise_composites(self._fixed.graph, raisable(target) if target else RAISED))
        )

    def errors(self, result: Program) -> dict[str, float]:
        """For each output, the largest difference from the source's, as a share of its scale."""
        source = self._finished(self._fixed)
        arguments, expected = self._sample(Program(source.graph, "reference"))
        results = as_list(Program(result.graph, "reference")(*arguments))
        return {port.name: _error(y, wanted) for port, y, wanted in zip(source.outputs, results, expected)}

    def _sample(self, source: Program) -> tuple[list[np.ndarray], list[np.ndarray]]:
        failures = []
        for guesses in _guesses(source):
            arguments = self.arguments(guesses | self.stated_sizes())
            try:
                return arguments, as_list(source(*arguments))
            except Error as error:
                failures.append(error)
        raise ArgumentError(
            f"the check needs inputs that the model takes; give --input, or --no-check: {failures[0]}"
        )

    def require_close(self, errors: Mapping[str, float], tolerance: float | None) -> None:
        if tolerance is None:
            values = [*self._fixed.graph.inputs, *(y for op in self._fixed.graph.walk() for y in op.results)]
            tolerance = _TOLERANCES[min((y.dtype.itemsize for y in values if is_float(y.dtype)), default=8)]
        for name, error in errors.items():
            if not error <= tolerance:
                raise VerifyError(
                    f"output {name!r} is off by {error:.1e} of its scale, and --tolerance is {tolerance:g}; "
                    "nothing was written"
                )


def _guesses(program: Program) -> Iterator[dict[str, int]]:
    """Values for the symbols of the inputs, likeliest first."""
    axes = [(size, axis) for port in program.inputs for axis, size in enumerate(port.shape)]
    leading = {str(size) for size, axis in axes if axis == 0}
    names = list(dict.fromkeys(str(size) for size, _ in axes if isinstance(size, Expr)))
    uniform = [{name: first if name in leading else others for name in names} for first, others in _GUESSES]
    yield from uniform if names else [{}]
    # A mask over a cache and over new tokens is as long as both.
    yield from (uniform[0] | {name: 2 * uniform[0][name]} for name in names)


def _error(result: np.ndarray, expected: np.ndarray) -> float:
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return np.inf
    if not is_float(expected.dtype) and np.array_equal(result, expected):
        return 0.0
    result, expected = result.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(result[~finite], expected[~finite], equal_nan=True):
        return np.inf
    gap = np.abs(result[finite] - expected[finite]).max(initial=0)
    return float(gap / (np.abs(expected[finite]).max(initial=0) or 1))


def _selected(program: Program, names: Sequence[str], grad: Sequence[str] = ()) -> Program:
    """The program with the outputs `names`, and then the gradients that those leave out."""
    if not names:
        return program
    outputs = dict(zip(program.graph.output_names, program.graph.outputs))
    names = list(dict.fromkeys([*names, *list(outputs)[len(outputs) - len(grad) :]]))
    for name in names:
        if name not in outputs:
            raise ArgumentError(
                f"there is no output {name!r}{suggestion(name, outputs)}; there are {list(outputs)}"
            )
    return Program(
        replace(program.graph, outputs=[outputs[name] for name in names], output_names=names).pruned()
    )


def _cut(model: Model, names: Sequence[str]) -> Model:
    """The model with these tensors as its outputs, and without the nodes that they do not need."""
    body = model.body
    tensors = [
        *(name for node in body.nodes for name in node.outputs if name),
        *(x.name for x in body.outputs),
    ]
    for name in sorted(set(names) - set(tensors)):
        raise ArgumentError(f"{model.name} has no tensor {name!r}{suggestion(name, tensors)}")
    live, kept = set(names), []
    for node in reversed(body.nodes):
        if not live.isdisjoint(node.outputs):
            kept.append(node)
            bodies = [Body([], [], [node])]
            bodies += [
                a.value for n in bodies[0].walk() for a in n.attributes.values() if isinstance(a.value, Body)
            ]
            live.update(x for inner in bodies[0].walk() for x in inner.inputs if x)
            live.update(y.name for inner in bodies for y in inner.outputs)
    outputs = [Declared(name, "tensor", 0, None) for name in names]
    return replace(model, body=replace(body, nodes=kept[::-1], outputs=outputs))
