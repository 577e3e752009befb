"""What a model command works on: the program, and the inputs that the options give or describe."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from primir.cli.terminal import working
from primir.errors import ArgumentError, OutOfMemoryError, ShapeError, suggestion
from primir.frontend.files import load, reader_of
from primir.frontend.importing.static import NotStatic
from primir.frontend.passes import gradients
from primir.frontend.program import Port, Program
from primir.ir import TensorType, is_float
from primir.onnx.model import Model
from primir.shape import Expr, substitute

Shapes = dict[str, tuple[int, ...]]


class Subject:
    def __init__(
        self,
        model: Path,
        given: dict[str, np.ndarray],
        shapes: Sequence[str] | None,
        grad: Sequence[str] | None = None,
        backend: str = "cpu",
    ) -> None:
        self.given, self.shapes = given, dict(map(_parse_shape, shapes or ()))
        self.stated = set(self.shapes)
        """The names that --shape gives."""
        for name, array in self.given.items():
            if self.shapes.setdefault(name, array.shape) != array.shape:
                raise ShapeError(f"input {name!r} has the shape {array.shape}, not {self.shapes[name]}")
        with working(f"loading {model}"):
            program = self._load(model)
            program = program if backend == program.backend else Program(program.graph, backend)
            self.program = gradients(program, wrt=list(grad)) if grad else program
        self._sizes = _sizes(self.program.inputs, self.shapes)

    def _load(self, model: Path) -> Program:
        try:
            return load(model)
        except NotStatic:
            if reader_of(model) == "primir.paddle":
                from primir import paddle

                return paddle.load(model, self.shapes)
            from primir.onnx.reader import read_model

            return self._variant(read_model(model))

    def _variant(self, model: Model) -> Program:
        """The program of an ONNX model, with as little fixed as it needs."""
        from primir.onnx.variants import Variants

        variants = Variants(model)
        stand_ins = {name: np.broadcast_to(0, shape) for name, shape in self.shapes.items()}
        program = variants.program_for(stand_ins | self.given)
        for name in sorted(variants.fixed_values - self.given.keys()):
            raise NotStatic(f"the value of {name!r} must be known; give --input {name}=FILE.npy")
        self.shapes = {name: s for name, s in self.shapes.items() if name not in variants.fixed_values}
        return program

    def specialized(self) -> Program:
        """The program with the sizes fixed that the options give."""
        inputs = {port.name for port in self.program.inputs}
        shapes = {name: shape if name in inputs else shape[0] for name, shape in self.shapes.items()}
        return self.program.specialize(shapes) if shapes else self.program

    def stated_sizes(self) -> dict[str, int]:
        """The value that --shape gives each symbol, or another axis of the same name in the file."""
        shapes = {name: shape for name, shape in self.shapes.items() if name in self.stated}
        sizes, symbols = _sizes(self.program.inputs, shapes), self.program.graph.symbols
        inherited = {s: sizes[_family(s)] for s in symbols if _family(s) in sizes.keys() & symbols}
        return inherited | {s: sizes[s] for s in symbols & sizes.keys()}

    @property
    def made_up(self) -> list[str]:
        """The inputs that no file gives."""
        return [port.name for port in self.program.inputs if port.name not in self.given]

    def arguments(self, guesses: Mapping[str, int] | None = None) -> list[np.ndarray]:
        """An array for each input. Made-up floats are random; the rest are 1, which suits masks and ids.

        `guesses` has values for the symbols that the options leave open.
        """
        generator = np.random.default_rng(0)

        def make_up(port: Port) -> np.ndarray:
            shape = (
                self.shapes[port.name] if port.name in self.shapes else self._shape_of(port, guesses or {})
            )
            try:
                floats = is_float(port.dtype)
                return np.asarray(generator.standard_normal(shape) if floats else np.ones(shape), port.dtype)
            except (MemoryError, ValueError):
                raise OutOfMemoryError(
                    f"input {port.name!r} of shape {shape} does not fit in memory"
                ) from None

        return [self.given[p.name] if p.name in self.given else make_up(p) for p in self.program.inputs]

    def _shape_of(self, port: Port, guesses: Mapping[str, int]) -> tuple[int, ...]:
        names = (name for size in port.shape if isinstance(size, Expr) for name in size.symbols)
        sizes = {name: self._sizes[_family(name)] for name in names if _family(name) in self._sizes}
        shape = [substitute(size, {**guesses, **sizes, **self._sizes}) for size in port.shape]
        if not all(isinstance(size, int) for size in shape):
            example = ",".join(str(size) if isinstance(size, int) else "N" for size in shape)
            raise ArgumentError(
                f"input {port.name!r} is {TensorType(port.shape, port.dtype)}; give "
                f"--input {port.name}=FILE.npy or --shape {port.name}={example}"
            )
        return tuple(shape)  # type: ignore[arg-type]


def _family(symbol: str) -> str:
    """Axes that share a name in a file are `batch`, `batch_2` and so on. They most likely share a size."""
    return re.sub(r"_\d+$", "", symbol)


def _sizes(ports: Sequence[Port], shapes: Shapes) -> dict[str, int]:
    """The values that `shapes` gives to symbols."""
    inputs = {port.name: port for port in ports}
    symbols = {
        name for port in ports for size in port.shape if isinstance(size, Expr) for name in size.symbols
    }
    sizes: dict[str, int] = {}
    for name, shape in shapes.items():
        if name in inputs:
            sizes |= {str(size): n for size, n in zip(inputs[name].shape, shape) if str(size) in symbols}
        elif name in symbols and len(shape) == 1:
            sizes[name] = shape[0]
        else:
            hint = suggestion(name, [*inputs, *symbols])
            raise ArgumentError(f"there is no input {name!r}{hint}; the inputs are {list(inputs)}")
    return {_family(name): size for name, size in sizes.items()} | sizes


def _parse_shape(option: str) -> tuple[str, tuple[int, ...]]:
    name, _, text = option.rpartition("=")
    if not name or not re.fullmatch(r"(\d{1,18}([,x]\d{1,18})*,?)?", text.replace(" ", ""), re.ASCII):
        raise ArgumentError(f"--shape takes NAME=1,3,224, not {option!r}")
    return name, tuple(map(int, re.findall(r"\d+", text)))
