"""Builds a graph op by op: infers types, folds, reuses equal ops, and stamps the guards in force."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

import numpy as np

from primir.errors import Error, FormatError, ShapeError, TraceError
from primir.ir.attrs import NO_ATTRS, Attrs
from primir.ir.definition import OpDef, definition
from primir.ir.graph import Graph, Op, Value
from primir.ir.inference import infer
from primir.ir.provenance import Origin, Tags, current_tags, user_line
from primir.ir.types import TensorType
from primir.shape import Relation, Size

Rewriter: TypeAlias = Callable[[Op], Sequence[Value] | None]

MAX_EXPANSION = 1 << 16
"""How many ops one op of a file may ask for."""

_allowance: ContextVar[tuple[int, Iterator[int]] | None] = ContextVar("allowance", default=None)
_active: ContextVar[Builder | None] = ContextVar("builder", default=None)
active_builder = _active.get


def current_builder() -> Builder:
    builder = _active.get()
    if builder is None:
        raise _escaped()
    return builder


@contextmanager
def limited_expansion(limit: int = MAX_EXPANSION) -> Iterator[None]:
    """For an op from a file, whose sizes and attributes may ask its rules for any number of ops."""
    token = _allowance.set((limit, itertools.count()))
    try:
        yield
    finally:
        _allowance.reset(token)


def _escaped() -> TraceError:
    return TraceError(
        f"{user_line()}: a traced value was used after the function that made it had returned; "
        "return the value instead of storing it"
    )


class Builder:
    """Inside `with Builder() as builder:`, ops are emitted into it.

    With a `parent`, it builds a region: each outer value that it reads becomes one more input.
    A `rewriter` sees each op before it is added, and may give values to use instead.
    """

    def __init__(self, parent: Builder | None = None, rewriter: Rewriter | None = None) -> None:
        self.parent = parent
        self.root: Builder = parent.root if parent else self
        self.rewriter = rewriter
        self.inputs: list[Value] = []
        self.ops: list[Op] = []
        self.weights: dict[str, np.ndarray] = {}
        self.captures: dict[Value, Value] = {}
        self.captured: Callable[[np.ndarray], np.ndarray] | None = parent.captured if parent else None
        """While user code is traced: gives the weight to keep for an array that the code captured."""
        self.merges_roles = False
        """Whether equal ops merge across roles and chunks, which is safe once nothing will be split off."""
        self.bound_sizes: dict[Value, Size] = {}
        self._scope = object()
        self._count = 0
        self._known: dict[Hashable, Sequence[Value]] = {}
        self._weight_values: dict[int, Value] = {}

    def __enter__(self) -> Builder:
        self._token = _active.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _active.reset(self._token)

    def restart(self) -> None:
        """Starts on ops for another place in the graph, where those built so far may not have run yet."""
        self.ops, self.bound_sizes, self._known, self._weight_values = [], {}, {}, {}

    def input(self, type: TensorType, name: str = "") -> Value:
        self.inputs.append(self.new_value(type, None, name))
        return self.inputs[-1]

    def weight(self, array: np.ndarray, name: str = "weight") -> Value:
        """A value that reads `array`, which must not change from now on."""
        root = self.root
        if id(array) not in root._weight_values:
            if name in root.weights:
                name = next(
                    n for i in range(len(root.weights), 1 << 62) if (n := f"{name}_{i}") not in root.weights
                )
            root.weights[name] = array
            attrs = Attrs(name=name, type=TensorType(array.shape, array.dtype))
            (root._weight_values[id(array)],) = root.emit(definition("weight"), (), attrs)
        return root._weight_values[id(array)]

    def require(self, relation: Relation, message: str) -> None:
        """Fails now if `relation` is false, and has it checked at run time if it is unknown."""
        attrs = Attrs(left=relation.left, kind=relation.kind, right=relation.right, message=message)
        self.emit(definition("require"), (), attrs)

    def emit(
        self,
        op_def: OpDef,
        operands: Sequence[Value] = (),
        attrs: Attrs = NO_ATTRS,
        regions: tuple[Graph, ...] = (),
    ) -> Sequence[Value]:
        if (allowance := _allowance.get()) and next(allowance[1]) >= allowance[0]:
            raise FormatError(f"it expands to more than {allowance[0]:,} ops")
        scope = self._scope
        operands = tuple([value if value.scope is scope else self.localize(value) for value in operands])
        tags = current_tags()
        key = _identity(op_def, operands, attrs, regions, tags, self.merges_roles)
        if (known := self._known.get(key)) is not None:
            return known
        if self.captured and not tags.origin:
            tags = tags._replace(origin=Origin([user_line()]))
        op = Op(op_def, operands, attrs, regions, tags)
        results = self._add(op)
        if "ordered" not in op_def.traits:
            self._known[key] = results
        return results

    def _add(self, op: Op) -> Sequence[Value]:
        try:
            types, requirements = infer(
                op.definition, tuple([v.type for v in op.operands]), op.attrs, op.regions
            )
        except Error as error:
            raise _located(error, op) from None
        for relation, message in requirements:
            self.require(relation, f"{op.name}: {message}")
        op.results = tuple([self.new_value(type, op) for type in types])
        for simplify in (op.definition.rules.get("fold"), self.rewriter):
            if simplify and (replacement := simplify(op)) is not None:
                return replacement
        self.ops.append(op)
        return op.results

    def localize(self, value: Value) -> Value:
        """`value` as this graph knows it."""
        if value.scope is self._scope:
            return value
        if value.op and value.op.has("literal"):
            return self.emit(value.op.definition, (), value.op.attrs)[0]
        if self.parent is None:
            raise _escaped()
        outer = self.parent.localize(value)
        if outer not in self.captures:
            self.captures[outer] = self.new_value(outer.type, None)
        return self.captures[outer]

    def share_captures(self, outer_values: Sequence[Value]) -> None:
        """Takes exactly these outer values, in order, so that sibling regions have the same inputs."""
        self.captures = {
            outer: self.captures.get(outer) or self.new_value(outer.type, None) for outer in outer_values
        }

    def finish(self, outputs: Sequence[Value], output_names: Sequence[str] = ()) -> Graph:
        """The graph, without dead ops. Its inputs are the declared ones, then one for each of `captures`."""
        outputs = [self.localize(value) for value in outputs]
        return Graph(
            [*self.inputs, *self.captures.values()], self.ops, outputs, self.weights, output_names
        ).pruned()

    def new_value(self, type: TensorType, op: Op | None, name: str = "") -> Value:
        self._count += 1
        return Value(type, op, self._scope, self._count, name)


def _identity(
    op_def: OpDef,
    operands: tuple[Value, ...],
    attrs: Attrs,
    regions: tuple[Graph, ...],
    tags: Tags,
    any_role: bool,
) -> Hashable:
    """What two ops must share to be one. Merging across roles would undo recompute and join stages."""
    if "sizing" in op_def.traits:
        return op_def, operands, attrs.without("message") if "message" in attrs else attrs
    if "commutative" in op_def.traits and operands[0].serial > operands[1].serial:
        operands = (operands[1], operands[0], *operands[2:])
    derived = tags.derived and "contracts" in op_def.traits
    stage = None if any_role else (tags.op_role, tags.chunk_id)
    return op_def, operands, attrs, regions, stage, tags.recompute, derived


def _located(error: Error, op: Op) -> Error:
    if isinstance(error, ShapeError) and op.name == "require":
        return error
    where = f" at {op.origin}" if op.origin else ""
    return type(error)(f"{op.name}({', '.join(str(value.type) for value in op.operands)}){where}: {error}")
