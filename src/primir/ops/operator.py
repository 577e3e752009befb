"""An op as Python sees it: a callable built from its record, with decorators for its rules."""

from __future__ import annotations

import inspect
import os
import sys
from collections import namedtuple
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from primir.errors import ArgumentTypeError, Error, TraceError
from primir.ir import Attrs, Graph, Op, TensorType, Value, current_builder, same_shape, user_line
from primir.ir.definition import REQUIRED, register
from primir.ir.types import BOOL
from primir.ops.attributes import NORMALIZERS
from primir.ops.contents import fold_constants
from primir.ops.expansion import composite_types
from primir.ops.promotion import DTYPE_CLASSES, broadcast_together, promote
from primir.ops.records import Record, read_records
from primir.ops.registry import exports, extended, operators
from primir.ops.tensor import Tensor, as_tensor, hooks, is_weak

F = TypeVar("F", bound=Callable[..., Any])


def _interface(name: str, doc: str) -> Callable[[Operator, F], F]:
    def attach(self: Operator, rule: F) -> F:
        self.definition.attach(name, rule)
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("primir."):
            extended.add(self.definition)
        return rule

    attach.__doc__ = doc
    return attach


class Operator:
    """Calling it converts, promotes and broadcasts the arguments; `bind` takes them as they are.

    Every rule takes the op's attributes as keywords.
    """

    def __init__(self, record: Record) -> None:
        self.record = record
        self.definition = register(record.definition)
        self.__name__, self.__doc__ = record.definition.name, record.doc
        self._call: Callable[..., Any] = self.build
        self._defaults = {spec.name: None for spec in self.definition.operands if spec.optional} | {
            name: spec.default for name, spec in self.definition.attrs.items() if spec.default is not REQUIRED
        }
        self._results: Any = None
        if len(record.results) > 1:
            self._results = namedtuple(self.__name__, record.results)  # type: ignore[misc]
        self._derive_rules()

    shape = _interface("shape", "`(*operand types) -> type(s)`. A composite needs none.")
    reference = _interface("reference", "`(*arrays) -> array(s)`, in NumPy.")
    contents = _interface("contents", "Like `reference`, on arrays of symbolic sizes.")
    decomposition = _interface("decomposition", "`(*operands) -> result(s)`, in other ops.")
    jvp = _interface("jvp", "`(*tangents, *operands, *results) -> tangent(s)`.")
    vjp = _interface("vjp", "`(*cotangents, *operands, *results) -> a cotangent or None per operand`.")
    transpose = _interface(
        "transpose", "`(cotangent, *operands) -> cotangents`, with None where the op is not linear."
    )
    batching = _interface("batching", "`(is_batched, *operands) -> result(s)`, each batched on axis 0.")

    def builder(self, function: F) -> F:
        """Replaces the public function, which then ends in `build` or `bind`."""
        self._call = function
        function.__qualname__ = self.__name__  # Python's message about a wrong argument names it.
        return function

    def identity(self, test: Callable[..., bool]) -> Callable[..., bool]:
        """`(*operand types) -> bool`: whether the op would give its first operand unchanged."""
        fold = self.definition.rules.get("fold")

        def fold_identity(op: Op) -> Sequence[Value] | None:
            if test(*self.definition.arrange([value.type for value in op.operands], op.attrs), **op.attrs):
                return op.operands[:1]
            return fold(op) if fold else None

        self.definition.rules["fold"] = fold_identity
        return test

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def build(self, *args: Any, **kwargs: Any) -> Any:
        """The public function that the record implies."""
        record, op = self.record, self.definition
        given = self._arguments(args, kwargs)
        names, operands, absent = [], [], []
        for spec in op.operands:
            if spec.optional and given[spec.name] is None:
                absent.append(spec.name)
            else:
                items = list(given[spec.name]) if spec.variadic else [given[spec.name]]
                names += [spec.name] * len(items)
                operands += items
        weak = "elementwise" in op.traits and all(map(is_weak, operands))
        if shared := [x for name, x in zip(names, operands) if name in record.promoted]:
            promoted = iter(promote(shared, record.dtypes, op.name))
            operands = [next(promoted) if name in record.promoted else x for name, x in zip(names, operands)]
        tensors = list(map(as_tensor, operands))
        if "elementwise" in op.traits:
            tensors = broadcast_together(tensors)
        attrs = self._attributes(given, tensors[0].ndim if tensors else 0)
        if absent:
            attrs["absent"] = tuple(absent)
        result = self.bind(*tensors, **attrs)
        return Tensor(result.value, True) if weak and "dtype" not in attrs else result

    def bind(self, *operands: Tensor, regions: tuple[Graph, ...] = (), **attrs: Any) -> Any:
        op, frozen = self.definition, Attrs(attrs)
        if "primitive" not in op.traits and "shape" in op.rules and not regions:
            frozen = hooks["fresh_sizes"](op, operands, frozen)
        values = current_builder().emit(op, [x.value for x in operands], frozen, regions)
        if len(self.record.results) == 1 and not regions:
            return Tensor(values[0])
        return self._results(*map(Tensor, values)) if self._results else list(map(Tensor, values))

    @property
    def __signature__(self) -> inspect.Signature:
        if self._call != self.build:
            return inspect.signature(self._call)
        kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
        empty = inspect.Parameter.empty
        parameters: list[inspect.Parameter] = []
        for name in self.record.parameters:
            # Python has no way to write a required positional parameter after an optional one.
            if name not in self._defaults and parameters and parameters[-1].default is not empty:
                kind = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(name, kind, default=self._defaults.get(name, empty)))
        return inspect.Signature(parameters)

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        parameters = self.record.parameters
        given = dict(zip(parameters, args))
        if len(args) == len(parameters) and not kwargs:
            return given
        merged = self._defaults | given | kwargs
        if len(args) > len(parameters) or merged.keys() != set(parameters) or given.keys() & kwargs.keys():
            try:
                inspect.Signature.bind(self.__signature__, *args, **kwargs)
            except TypeError as error:
                raise ArgumentTypeError(f"{user_line()}: {self.__name__}: {error}") from None
        return merged

    def _attributes(self, given: dict[str, Any], rank: int) -> dict[str, Any]:
        attrs = {}
        for name, spec in self.definition.attrs.items():
            is_off = given[name] is None and spec.default is False  # A plain flag has no third state.
            try:
                attrs[name] = False if is_off else NORMALIZERS[spec.kind](given[name], rank)
            except (Error, TypeError, ValueError) as error:
                if isinstance(given[name], Tensor):
                    raise TraceError(
                        f"{user_line()}: {self.__name__}'s {name} cannot be traced; "
                        "name the argument that it comes from in static_argnames"
                    ) from None
                kind = type(error) if isinstance(error, Error) else ArgumentTypeError
                raise kind(f"{user_line()}: {self.__name__}'s {name}: {error}") from None
        return attrs

    def _derive_rules(self) -> None:
        traits, rules = self.definition.traits, self.definition.rules
        strict = "primitive" in traits and "elementwise" in traits
        rules["derived_shape"] = self._elementwise_type if strict else composite_types
        if "exact" in traits:
            rules["fold"] = fold_constants

    def _elementwise_type(self, op: Any, types: Sequence[TensorType], attrs: Attrs) -> TensorType:
        dtypes = {t.dtype for spec, t in zip(op.operands, types) if spec.name in self.record.promoted}
        if len(dtypes) > 1 or not all(map(DTYPE_CLASSES[self.record.dtypes], dtypes)):
            raise ArgumentTypeError(f"the operands must share one dtype of the class {self.record.dtypes!r}")
        if any(t.dtype != BOOL for spec, t in zip(op.operands, types) if spec.name == "condition"):
            raise ArgumentTypeError("the condition must be boolean")
        if op.name == "bitcast" and attrs["dtype"].itemsize != types[0].dtype.itemsize:
            raise ArgumentTypeError(f"{attrs['dtype']} has another width")
        shape = same_shape([t.shape for t in types], "the operands' shapes must be equal")
        return TensorType(shape, BOOL if "predicate" in op.traits else attrs.get("dtype") or dtypes.pop())

    def __repr__(self) -> str:
        return f"<primir op {self.__name__}>"


class Declared:
    """The ops of one file, as attributes."""

    def __init__(self, ops: dict[str, Operator]) -> None:
        vars(self).update(ops)

    def __getattr__(self, name: str) -> Operator:
        raise AttributeError(f"the file declares no op named {name!r}")


def declare_ops(path: str | os.PathLike[str], namespace: str) -> Declared:
    ops = {record.definition.name: Operator(record) for record in read_records(path, namespace)}
    operators.update(ops)
    for name, op in ops.items():
        exports[op.record.namespace][name] = op
    return Declared(ops)


def declare(module_file: str, namespace: str = "pr") -> Declared:
    """Declares the ops in the YAML file beside a module."""
    return declare_ops(Path(module_file).with_suffix(".yaml"), namespace)
