"""`jit`: traces a function once per kind of call, and runs the compiled graph from then on."""

from __future__ import annotations

import functools
import inspect
import pkgutil
import threading
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from types import MethodType
from typing import Any

import numpy as np
from optree import tree_flatten

from primir.errors import ArgumentError, ArgumentTypeError, Error, suggestion
from primir.frontend.captures import Captures
from primir.frontend.declared_shapes import Declared, declared_sizes
from primir.frontend.nests import AS_ORDERED, Tree, flatten, leaf_names, ordered_structure
from primir.frontend.program import Program
from primir.frontend.tracing import trace_outermost
from primir.ir import Graph, TensorType, Value, active_builder
from primir.ir.attrs import exact_key
from primir.ir.printer import format_graph
from primir.ops.dim import Example, current_example
from primir.ops.tensor import is_weak, to_array
from primir.runtime import runner_for
from primir.runtime.binding import bind_sizes
from primir.runtime.runner import Runner
from primir.shape import Expr, Relation, Size, symbol, symbols_in
from primir.transforms.resizing import Resize


@dataclass(slots=True, eq=False)
class _Trace:
    runner: Runner
    results: Tree
    captures: Captures
    order: Tree
    """The arguments' nesting, with the order of each dict's keys, over which the function may iterate."""
    counted: int
    """How many of the runner's compilations have their reason on record."""


_UNSEEN: tuple[list[int], list[_Trace]] = [], []


@dataclass(slots=True)
class Family:
    """The calls that share nesting, static arguments, dtypes and ranks."""

    names: list[str]
    declared: list[Declared]
    shapes: list[tuple[Size, ...]]
    traces: list[_Trace] = field(default_factory=list)


class Call:
    """One call's arguments, taken apart."""

    def __init__(self, function: Jitted, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            self.bound = function.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentTypeError(f"{function.__name__}: {error}") from None
        given = self.bound.arguments
        self.statics = {name: value for name, value in given.items() if name in function.static_argnames}
        self.parameters = [name for name in given if name not in self.statics]
        data = [given[name] for name in self.parameters]
        (self.leaves, self.tree), self.order = flatten(data), ordered_structure(data)
        self.weak = tuple(map(is_weak, self.leaves))
        self.arrays = list(map(self._array, range(len(self.leaves))))
        kinds = tuple((array.dtype, array.ndim) for array in self.arrays)
        self.key = (tuple(self.parameters), self.tree, static_key(self.statics), kinds, self.weak)

    def names(self) -> list[list[str]]:
        return [leaf_names(name, tree) for name, tree in zip(self.parameters, self.tree.children())]

    def _array(self, position: int) -> np.ndarray:
        leaf = self.leaves[position]
        try:
            return np.array(leaf, np.int64) if type(leaf) is int else to_array(leaf)
        except (Error, OverflowError) as error:
            name = [name for names in self.names() for name in names][position]
            raise ArgumentTypeError(
                f"argument {name!r}: {error}; if it is not data, list it in static_argnames"
            ) from None


def _field_keys(value: Any) -> tuple[Any, ...]:
    """A dataclass compares its fields with `==`, to which 2 and 2.0 are the same."""
    if not is_dataclass(value) or type(value).__eq__ is object.__eq__ or isinstance(value, type):
        return ()
    items = (getattr(value, spec.name) for spec in fields(value) if spec.compare)
    return tuple(exact_key(x) if isinstance(x, int | float | np.generic) else _field_keys(x) for x in items)


def static_key(statics: Mapping[Any, Any]) -> Hashable:
    key = tuple((name, exact_key(value), _field_keys(value)) for name, value in statics.items())
    try:
        hash(key)
    except TypeError:
        raise ArgumentTypeError(
            f"static arguments must be hashable, but one of {list(statics)} is not"
        ) from None
    return key


class _Methods:
    """An object's compiled methods. They capture that object, so a copy of it needs its own."""

    def __init__(self, owner: Any = None) -> None:
        self.owner = owner
        self.bound: dict[Jitted, Jitted] = {}

    def __reduce__(self) -> Any:
        return _Methods, ()

    def __primir_captures__(self) -> tuple[()]:
        return ()


class Jitted:
    """A function that `jit` has wrapped.

    A subclass may change which sizes are symbols, in `_new_family` and `_fix_sizes`, and what runs a trace.
    """

    __name__: str
    __qualname__: str

    def __init__(
        self,
        function: Callable[..., Any],
        shapes: Mapping[str, Any],
        static_argnames: Sequence[str],
        backend: str,
    ) -> None:
        self.__name__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self.function, self.shapes, self.backend = function, shapes, backend
        self.signature = inspect.signature(function)
        self.static_argnames = frozenset(static_argnames)
        parameters = self.signature.parameters
        for name in (*shapes, *static_argnames):
            if name not in parameters:
                raise ArgumentError(
                    f"{self.__name__} has no parameter {name!r}{suggestion(name, parameters)}"
                )
        self.recompile_reasons: list[str] = []
        """Why each compilation happened, in order."""
        self._runner_type = runner_for(backend)
        self._families: dict[Hashable, Family] = {}
        self._recent: dict[Hashable, tuple[list[int], list[_Trace]]] = {}
        """By the nesting as it was passed: where each input is among its leaves, and the traces to try."""
        self._warned: set[str] = set()
        self._lock = threading.RLock()

    @property
    def compilations(self) -> int:
        return len(self.recompile_reasons)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if active_builder() is not None:
            return self.function(*args, **kwargs)
        if kwargs or self.static_argnames:
            return self._call_slowly(args, kwargs)
        leaves, tree = tree_flatten(args, namespace=AS_ORDERED)  # type: ignore[arg-type,var-annotated]
        positions, traces = self._recent.get(tree, _UNSEEN)
        if positions:
            leaves = [leaves[position] for position in positions]
        for trace in traces:
            if trace.captures.unchanged() and (outputs := trace.runner.shortcut(leaves)) is not None:
                return trace.results.unflatten(outputs)
        return self._call_slowly(args, kwargs, tree)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """As a method, it is compiled per object, which it captures."""
        if instance is None:
            return self
        if not hasattr(instance, "__dict__"):  # Such as a named tuple, which can be an argument.
            return MethodType(self, instance)
        methods = vars(instance).get("_primir_methods")
        if methods is None or methods.owner is not instance:
            methods = vars(instance)["_primir_methods"] = _Methods(instance)
        if self not in methods.bound:
            statics = self.static_argnames - set(list(self.signature.parameters)[:1])
            method = MethodType(self.function, instance)
            methods.bound[self] = Jitted(method, self.shapes, tuple(statics), self.backend)
        return methods.bound[self]

    @property
    def _options(self) -> tuple[Any, ...]:
        return self.shapes, tuple(self.static_argnames), self.backend

    def __reduce__(self) -> Any:
        """A decorated function goes by its name, as any function does. Compiled code stays behind."""
        with suppress(AttributeError, ImportError, ValueError):
            if pkgutil.resolve_name(f"{self.__module__}:{self.__qualname__}") is self:
                return self.__qualname__
        return Jitted, (self.function, *self._options)

    def __primir_captures__(self) -> tuple[Any, ...]:
        return (self.function,)

    def program(self, *args: Any, **kwargs: Any) -> Program:
        """The `Program` that these arguments run."""
        return Program(self._trace_for(Call(self, args, kwargs))[0].runner.graph, self.backend)

    def _call_slowly(self, args: tuple[Any, ...], kwargs: dict[str, Any], tree: Tree | None = None) -> Any:
        call = Call(self, args, kwargs)
        for trace in getattr(self._families.get(call.key), "traces", ()):
            plain = [
                leaf if weak else array for leaf, weak, array in zip(call.leaves, call.weak, call.arrays)
            ]
            is_current = trace.order == call.order and trace.captures.unchanged()
            if is_current and (outputs := trace.runner.shortcut(plain)) is not None:
                break
        else:
            trace, reason = self._trace_for(call)
            outputs = trace.runner(call.arrays)
            self._count(trace, reason)
        if tree is not None and trace not in (traces := self._recent.get(tree, _UNSEEN)[1]):
            positions = flatten(tree.unflatten(range(tree.num_leaves)))[0]
            self._recent[tree] = [] if positions == sorted(positions) else positions, [trace, *traces]
        return trace.results.unflatten(outputs)

    def _count(self, trace: _Trace, reason: str) -> None:
        with self._lock:
            while trace.counted < trace.runner.compilations:
                variant = "a size of 1 broadcasts against another size"
                self.recompile_reasons.append(variant if trace.counted else reason)
                trace.counted += 1

    def _trace_for(self, call: Call) -> tuple[_Trace, str]:
        with self._lock:
            reason = "first call" if not self._families else self._novelty(call)
            if call.key not in self._families:
                self._families[call.key] = self._new_family(call)
            family, stale, similar = self._families[call.key], None, None
            for trace in family.traces:
                if (misfit := _misfit(trace.runner, call.arrays)) is not None:
                    reason = misfit
                elif trace.order != call.order:
                    similar, reason = trace, "the order of a dict's keys changed"
                elif trace.captures.unchanged():
                    return trace, "first call"
                else:
                    stale, reason = trace, "a captured value changed"
            trace = self._trace(family, call, stale or similar)
            family.traces = [trace, *(other for other in family.traces if other is not stale)]
            self._recent.clear()
            return trace, reason

    def _novelty(self, call: Call) -> str:
        aspects = ("parameters given", "nesting", "static arguments", "dtypes or ranks", "Python numbers")
        last: Any = next(reversed(self._families))
        return f"the {next((name for name, a, b in zip(aspects, last, call.key) if a != b), 'sizes')} changed"

    def _new_family(self, call: Call) -> Family:
        ranks = (array.ndim for array in call.arrays)
        declared = []
        for parameter, tree, names in zip(call.parameters, call.tree.children(), call.names()):
            declared += declared_sizes(self.shapes.get(parameter), tree, names, [next(ranks) for _ in names])
        shapes = [
            tuple(passed if size is None else size for size, passed in zip(sizes, array.shape))
            for sizes, array in zip(declared, call.arrays)
        ]
        return Family([name for names in call.names() for name in names], declared, shapes)

    def _trace(self, family: Family, call: Call, stale: _Trace | None) -> _Trace:
        shapes = _generalized(family, call.arrays)
        types = [TensorType(shape, array.dtype) for shape, array in zip(shapes, call.arrays)]
        inputs = [Value(type, None, None, 0, name) for type, name in zip(types, family.names)]
        example = Example(bind_sizes(inputs, call.arrays))
        family.shapes = shapes

        def function(inputs: list[Any]) -> Any:
            call.bound.arguments.update(zip(call.parameters, call.tree.unflatten(inputs)))
            return self.function(*call.bound.args, **call.bound.kwargs)

        token = current_example.set(example)
        try:
            graph, results = trace_outermost(function, types, family.names, call.weak)
        finally:
            current_example.reset(token)
        graph, guards = self._fix_sizes(graph, example, family)
        if stale and stale.runner.guards == guards and _same_code(stale.runner.graph, graph):
            runner = stale.runner.with_graph(graph)
        else:
            runner = self._runner_type(graph, call.weak, guards)
        captures = Captures(self.function, *call.statics.values())
        return _Trace(runner, results, captures, call.order, runner.compilations)

    def _fix_sizes(
        self, graph: Graph, example: Example, family: Family
    ) -> tuple[Graph, tuple[Relation, ...]]:
        """A symbol that Python code has read as a number is static from here on."""
        declared = symbols_in(size for sizes in family.declared for size in sizes)
        fixed = {}
        for guard, line in example.guards.items():
            if guard.kind == "==" and len(guard.symbols) == 1 and _is_linear(guard.left - guard.right):
                (name,) = guard.symbols
                fixed[name] = example.sizes[name]
                if name in declared and name not in self._warned:
                    self._warned.add(name)
                    message = f"this line fixes the size {name}, so each new value of it compiles again"
                    warnings.warn(f"{line}: {message}", stacklevel=5)
        guards = (guard.substitute(fixed) for guard in example.guards)
        return Resize(fixed)(graph) if fixed else graph, tuple(guard for guard in guards if guard.symbols)


def _is_linear(size: Size) -> bool:
    return isinstance(size, Expr) and [atom.kind for atom in size.atoms] == ["symbol"]


def _same_code(a: Graph, b: Graph) -> bool:
    return format_graph(a, provenance=False) == format_graph(b, provenance=False)


def _generalized(family: Family, arrays: Sequence[np.ndarray]) -> list[tuple[Size, ...]]:
    """The family's shapes, with a symbol for each undeclared axis that now has another size."""
    return [
        tuple(
            symbol(f"_s{position}_{axis}") if wanted is None and size != passed else size
            for axis, (size, wanted, passed) in enumerate(zip(shape, declared, array.shape))
        )
        for position, (shape, declared, array) in enumerate(zip(family.shapes, family.declared, arrays))
    ]


def _misfit(runner: Runner, arrays: Sequence[np.ndarray]) -> str | None:
    """Why the arrays need another trace, if they do."""
    try:
        sizes = bind_sizes(runner.graph.inputs, arrays)
    except Error as error:
        return f"a size changed: {error}"
    broken = (guard for guard in runner.guards if not guard.substitute(sizes).decide())
    return next((f"Python code had assumed that {guard}" for guard in broken), None)


def jit(
    function: Callable[..., Any] | None = None,
    *,
    shapes: Mapping[str, Any] | None = None,
    static_argnames: str | Sequence[str] = (),
    static_argnums: int | Sequence[int] = (),
    backend: str = "cpu",
) -> Any:
    """Compiles `function` to native code on its first call. NumPy arrays go in and come out.

    `shapes` maps a parameter to its sizes, as in `{"x": "batch, 16"}`; one compilation serves every value
    of a named size. An undeclared axis is static until its size changes, and symbolic from then on.
    """
    if function is None:
        return functools.partial(
            jit,
            shapes=shapes,
            static_argnames=static_argnames,
            static_argnums=static_argnums,
            backend=backend,
        )
    if not isinstance(shapes, Mapping | None):
        raise ArgumentTypeError(
            f"shapes maps parameters to sizes, as in {{'x': 'batch, 16'}}, not {shapes!r}"
        )
    names = [static_argnames] if isinstance(static_argnames, str) else list(static_argnames)
    return Jitted(function, shapes or {}, names + _names_at(function, static_argnums), backend)


def _names_at(function: Callable[..., Any], argnums: int | Sequence[int]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError) as error:
        raise ArgumentTypeError(f"jit needs a function with known parameters: {error}") from None
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    try:
        return [names[position] for position in (argnums if isinstance(argnums, Sequence) else [argnums])]
    except (IndexError, TypeError):
        raise ArgumentError(
            f"static_argnums is {argnums!r}, but the positional parameters are {names}"
        ) from None
