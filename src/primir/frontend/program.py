"""`Program`: a graph that can be called, inspected and transformed."""

from __future__ import annotations

import inspect
import keyword
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from primir.errors import ArgumentError, ArgumentTypeError, ShapeError, suggestion
from primir.frontend.declared_shapes import parse_declared
from primir.frontend.nests import flatten, leaf_names, unique_names
from primir.frontend.tracing import frozen_copy, trace_outermost
from primir.ir import Graph, Op, TensorType, Value, active_builder, current_tags, user_line
from primir.ir.provenance import Tags
from primir.ops import Tensor, as_tensor
from primir.ops.core.control import conform
from primir.ops.core.sources import require_size
from primir.ops.promotion import cast
from primir.ops.tensor import is_weak, to_array
from primir.rewrite import Rebuild
from primir.runtime import runner_for
from primir.runtime.runner import Runner
from primir.shape import Expr, Shape, Size, fresh_symbol
from primir.transforms.resizing import Resize
from primir.transforms.reverse import weights_as_inputs


class Port(NamedTuple):
    """An input or an output of a program."""

    name: str
    shape: Shape
    dtype: np.dtype


class MissingWeight(np.ndarray):
    """Stands for a weight that text names. It has the weight's type, and takes no memory."""

    @classmethod
    def of(cls, type: TensorType) -> MissingWeight:
        return np.broadcast_to(np.zeros((), type.dtype), type.shape).view(cls)  # type: ignore[arg-type]


def checked_graph(program: Program) -> Graph:
    """For a public function that takes a program."""
    if not isinstance(program, Program):
        raise ArgumentTypeError(
            f"expected a Program, not {type(program).__name__}; pr.trace, pr.load and a jit function's "
            "`program` method give one"
        )
    return program.graph


def require_weights(weights: Mapping[str, Any]) -> None:
    if missing := [name for name, array in weights.items() if isinstance(array, MissingWeight)]:
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise ArgumentError(
            f"the program was parsed from text, which holds no array for the weight {missing[0]!r}{others}; "
            "use pr.parse(text, weights=) or program.with_weights"
        )


class Program:
    """Call it by position or by input name. It compiles on first use, and gives one array or a tuple."""

    def __init__(self, graph: Graph, backend: str = "cpu") -> None:
        self.graph, self.backend = graph, backend
        self.replaced: Mapping[str, int] = {}
        """If `decompose` or patterns made this program, how many ops of each name they replaced."""

    @property
    def inputs(self) -> list[Port]:
        return [Port(value.name, value.shape, value.dtype) for value in self.graph.inputs]

    @property
    def outputs(self) -> list[Port]:
        return [Port(name, v.shape, v.dtype) for name, v in zip(self.graph.output_names, self.graph.outputs)]

    @property
    def ops(self) -> list[Op]:
        return list(self.graph.ops)

    @property
    def weights(self) -> Mapping[str, np.ndarray]:
        return dict(self.graph.weights)

    @property
    def compilations(self) -> int:
        return self.runner.compilations

    @cached_property
    def runner(self) -> Runner:
        require_weights(self.graph.weights)
        return runner_for(self.backend)(self.graph)

    @cached_property
    def _open(self) -> Program:
        """The program with its weights as further inputs."""
        graph = Rebuild()(weights_as_inputs(self.graph, list(self.graph.weights)))
        for value, name in zip(graph.inputs[len(self.graph.inputs) :], self.graph.weights):
            value.name = name
        return Program(graph, self.backend)

    @property
    def __signature__(self) -> inspect.Signature:
        names = [
            value.name if value.name.isidentifier() and not keyword.iskeyword(value.name) else f"input{i}"
            for i, value in enumerate(self.graph.inputs)
        ]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(name, kind) for name in unique_names(names)])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = self._arguments(args, kwargs)
        if active_builder() is not None:
            outputs: Sequence[Any] = _inline(self.graph, arguments)
        else:
            outputs = self.runner.shortcut(arguments) or self.runner(
                [typed(x, input.dtype) for x, input in zip(arguments, self.graph.inputs)]
            )
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def arrays(self, /, *args: Any, **kwargs: Any) -> list[np.ndarray]:
        """A call's arguments as one array per input."""
        arguments = self._arguments(args, kwargs)
        return [to_array(typed(x, input.dtype)) for x, input in zip(arguments, self.graph.inputs)]

    def apply(self, weights: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
        """Runs with `weights` in place of its own of those names. They may be traced, and so trained."""
        self._check_weight_names(weights)
        require_weights({**self.graph.weights, **weights})
        builder = active_builder()
        own = (
            Tensor(builder.weight(array, name)) if builder else array
            for name, array in self.graph.weights.items()
        )
        merged = [weights.get(name, default) for name, default in zip(self.graph.weights, own)]
        return self._open(*self._arguments(args, kwargs), *merged)

    def with_weights(self, weights: Mapping[str, Any]) -> Program:
        """A program that has `weights` in place of its own of those names."""
        self._check_weight_names(weights)
        merged = dict(self.graph.weights)
        require_weights(weights)
        for name, value in weights.items():
            old, merged[name] = merged[name], frozen_copy(to_array(value))
            if (old.shape, old.dtype) != (merged[name].shape, merged[name].dtype):
                wanted, given = (TensorType(array.shape, array.dtype) for array in (old, merged[name]))
                raise ShapeError(f"weight {name!r} should be {wanted}, but is {given}")
        return Program(replace(self.graph, weights=merged), self.backend)

    def specialize(self, shapes: Mapping[str, Any]) -> Program:
        """A program for fixed sizes. A key is an input, with its shape, or a symbol, with its value."""
        _require_mapping(shapes, "shapes")
        inputs = {value.name: value for value in self.graph.inputs}
        symbols = self.graph.symbols
        sizes: dict[str, Size] = {}
        for name, shape in shapes.items():
            if name in inputs and isinstance(shape, Iterable):
                _match_shape(inputs[name], parse_declared(shapes[name]), sizes)
            elif name in symbols and isinstance(shape, Integral | Expr):
                sizes[name] = shape if isinstance(shape, Expr) else int(shape)
            elif name in inputs or name in symbols:
                wanted = "a shape" if name in inputs else "an integer"
                raise ArgumentTypeError(f"{name!r} takes {wanted}, not {shape!r}")
            else:
                raise ArgumentError(
                    f"{name!r} is neither an input nor a size{suggestion(name, [*inputs, *symbols])}"
                )
        return Program(Resize(sizes)(self.graph), self.backend)

    def save(
        self,
        path: str | os.PathLike[str],
        opset: int = 20,
        allow: Collection[str] | None = None,
        *,
        approximate: bool = False,
    ) -> None:
        """Writes the program and its weights as a `.primir` or an `.onnx` file, whole or not at all.

        An ONNX file holds only the op types in `allow`, by approximations too if `approximate` is set.
        """
        from primir.frontend.files import save

        save(self, Path(path), opset, allow, approximate)

    def _check_weight_names(self, weights: Mapping[str, Any]) -> None:
        _require_mapping(weights, "weights")
        for name in weights.keys() - self.graph.weights.keys():
            raise ArgumentError(f"there is no weight {name!r}{suggestion(name, self.graph.weights)}")

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        inputs = self.graph.inputs
        if not kwargs and len(args) == len(inputs):
            return list(args)
        names = [value.name for value in inputs]
        for name in kwargs.keys() - names:
            raise ArgumentTypeError(
                f"there is no input {name!r}{suggestion(name, names)}; the inputs are {names}"
            )
        if len(args) > len(names) or kwargs.keys() & names[: len(args)]:
            raise ArgumentTypeError(f"too many arguments, or one given twice; the inputs are {names}")
        if missing := [name for name in names[len(args) :] if name not in kwargs]:
            raise ArgumentTypeError(f"no value was given for {', '.join(map(repr, missing))}")
        return [*args, *(kwargs[name] for name in names[len(args) :])]

    def __reduce__(self) -> Any:
        """It travels as text and weights. Compiled code stays behind."""
        weights = {name: a for name, a in self.graph.weights.items() if not isinstance(a, MissingWeight)}
        return _unpickled, (str(self), weights, self.backend)

    def __deepcopy__(self, memo: Any = None) -> Program:
        return self  # It never changes.

    __copy__ = __deepcopy__

    def __primir_captures__(self) -> tuple[()]:
        return ()

    def __str__(self) -> str:
        return str(self.graph)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{value.name}: {value.type}" for value in self.graph.inputs)
        return f"<Program({inputs}) -> {self.graph.output_types}, {len(self.graph.ops)} ops>"


def _require_mapping(given: Any, what: str) -> None:
    if not isinstance(given, Mapping):
        raise ArgumentTypeError(f"the {what} must be a dict by name, not {type(given).__name__}")


def _unpickled(text: str, weights: Mapping[str, np.ndarray], backend: str) -> Program:
    from primir.frontend.text import parse

    return Program(parse(text, weights).graph, backend)


def typed(argument: Any, dtype: np.dtype) -> Any:
    """Python numbers, and lists of them, take the input's dtype if that loses nothing but float precision."""
    if not (is_weak(argument) or isinstance(argument, list | tuple)):
        return argument
    array = to_array(argument)
    converted = array.astype(dtype)
    return converted if dtype.kind not in "biu" or np.array_equal(converted, array) else array


def _match_shape(input: Value, shape: Sequence[Size | None], sizes: dict[str, Size]) -> None:
    if len(shape) != len(input.shape):
        raise ShapeError(f"input {input.name!r} is {input.type}, so it cannot have the shape {tuple(shape)}")
    for size, given in zip(input.shape, shape):
        if given is not None:
            free = isinstance(size, Expr) and size.is_symbol
            known = sizes.setdefault(str(size), given) if free else size
            if isinstance(known, int) and isinstance(given, int) and known != given:
                raise ShapeError(
                    f"input {input.name!r} is {input.type}, so it cannot have the shape {tuple(shape)}"
                )


class _Inline(Resize):
    """Copies a program into a trace, under the guards in force there."""

    def __init__(self, sizes: Mapping[str, Size]) -> None:
        super().__init__(sizes)
        default = Tags()._asdict()
        self.guards = {
            name: value for name, value in current_tags()._asdict().items() if value != default[name]
        }

    def tags(self, op: Op) -> Tags:
        return op.tags._replace(**self.guards) if self.guards else op.tags


def _inline(graph: Graph, arguments: Sequence[Any]) -> list[Tensor]:
    require_weights(graph.weights)
    tensors = [cast(x, v.dtype) if is_weak(x) else as_tensor(x) for x, v in zip(arguments, graph.inputs)]
    sizes: dict[str, Size] = {
        str(op.attrs["binds"]): fresh_symbol() for op in graph.walk() if "binds" in op.attrs
    }
    for x, input in zip(tensors, graph.inputs):
        if x.dtype != input.dtype:
            raise ArgumentTypeError(
                f"{user_line()}: input {input.name!r} should be {input.type}, but is {x.type}"
            )
        _match_shape(input, x.sizes, sizes)
    types = [input.type.substitute(sizes) for input in graph.inputs]
    for x, type, input in zip(tensors, types, graph.inputs):
        for size, wanted in zip(x.sizes, type.shape):
            require_size(size, "==", wanted, f"input {input.name!r} should be {input.type}")
    inputs = [conform(x, type).value for x, type in zip(tensors, types)]
    return list(map(Tensor, _Inline(sizes).inline(graph, inputs)))


def trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Program:
    """The `Program` of `function`. Each argument is a nest of `TensorType`s or example arrays."""
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentTypeError(f"trace: {error}") from None
    leaves, tree = flatten(list(bound.arguments.values()))
    names = [
        name for root, child in zip(bound.arguments, tree.children()) for name in leaf_names(root, child)
    ]
    examples = [leaf if isinstance(leaf, TensorType) else to_array(leaf) for leaf in leaves]

    def call(inputs: list[Tensor]) -> Any:
        bound.arguments.update(zip(list(bound.arguments), tree.unflatten(inputs)))
        return function(*bound.args, **bound.kwargs)

    types = [TensorType(x.shape, x.dtype) for x in examples]
    return Program(trace_outermost(call, types, names, list(map(is_weak, leaves)))[0])
