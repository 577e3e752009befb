"""Reads the text form back. Nothing folds or merges, and each op is verified where it stands."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from primir.errors import Error, ParseError, VerifyError, suggestion
from primir.ir.attrs import Attrs
from primir.ir.builder import limited_expansion
from primir.ir.definition import OpDef, definition
from primir.ir.graph import Graph, Op, Value
from primir.ir.inference import infer
from primir.ir.provenance import Origin, Tags, check_tags
from primir.ir.scanner import NAME, Scanner, check_extent
from primir.ir.types import TensorType
from primir.ir.verifier import bound_after, bound_inside, bound_on_entry, verify_op, verify_signature
from primir.shape import Relation

Canonical = Callable[[OpDef, Mapping[str, Any], int], Attrs]
"""Checks an op's attributes, adds defaults, and normalises them for the rank of its first operand."""

_VALUE = re.compile(r"%\w+")
_RETURN = re.compile(r"return\b")
# Only the tags of one line, which many lines repeat.
_TAGS = re.compile(r'@\((?:"(?:[^"\\\n]|\\.)*+"|[^"()\n#])*+\)')


def parse_graph(text: str, canonical: Canonical, check: Callable[[Op], None]) -> Graph:
    """The graph, without arrays for its `weight` ops. Raises `ParseError`, also if `check` refuses an op."""
    parser = _Parser(text, canonical, check)
    graph = parser.graph("graph", None, set())
    if parser.position < len(parser.text):
        parser.expected("the end of the text")
    return graph


@dataclass
class _Scope:
    """One graph as far as it has been read."""

    required: set[Relation]
    is_region: bool
    symbols: frozenset[str] = frozenset()
    values: dict[str, Value] = field(default_factory=dict)
    ops: list[Op] = field(default_factory=list)


@dataclass
class _Declared:
    position: int
    label: str
    name: str
    type: TensorType | None


class _Parser(Scanner):
    def __init__(self, text: str, canonical: Canonical, check: Callable[[Op], None]) -> None:
        super().__init__(text)
        self.canonical, self.check = canonical, check
        self._tags: dict[str, Tags] = {}

    @contextmanager
    def blaming(self, position: int, subject: str = "") -> Iterator[None]:
        """Rules expect sound attributes and may raise anything on others, which is the text's fault."""
        try:
            yield
        except ParseError:
            raise
        except Exception as error:
            cause = (
                error if isinstance(error, Error) else f"its attributes or operands are unsound: {error!r}"
            )
            self.fail(f"{subject}: {cause}" if subject else str(cause), position)

    def graph(self, title: str, symbols: frozenset[str] | None, required: set[Relation]) -> Graph:
        start, scope = self.position, _Scope(set(required), symbols is not None)
        self.expect(title)
        self.expect("(")
        inputs = [self.define(declared, None, scope) for declared in self.listed(self.declared, ")")]
        with self.blaming(start):
            scope.symbols = bound_on_entry(inputs, symbols)
        self.expect("{")
        while not self.match(_RETURN):
            self.op(scope)
        outputs = self.listed(lambda: (self.use(scope), self.string() if self.at('"') else None), "}")
        names = [name or "" for _, name in outputs] if any(name is not None for _, name in outputs) else ()
        return Graph(inputs, scope.ops, [value for value, _ in outputs], {}, names)

    def declared(self) -> _Declared:
        position, label = self.position, self.take(_VALUE, "a value such as %0")
        name = self.string() if self.at('"') else ""
        return _Declared(position, label, name, self.type() if self.accept(":") else None)

    def define(self, declared: _Declared, op: Op | None, scope: _Scope) -> Value:
        if declared.label in scope.values:
            self.fail(f"{declared.label} is defined twice", declared.position)
        if declared.type is None:
            self.fail(f"an input needs a type, as in {declared.label}: float32[n, 16]", declared.position)
        name = declared.name
        if not (name or op or scope.is_region or declared.label[1].isdigit()):
            name = declared.label[1:]
        scope.values[declared.label] = Value(declared.type, op, scope.values, len(scope.values), name)
        return scope.values[declared.label]

    def use(self, scope: _Scope) -> Value:
        position, label = self.position, self.take(_VALUE, "a value such as %0")
        if label not in scope.values:
            hint = "; a region reads only its own inputs and results" if scope.is_region else ""
            self.fail(f"{label} is not defined{hint}", position)
        return scope.values[label]

    def op(self, scope: _Scope) -> None:
        results = self.listed(self.declared, "=") if self.at("%") else []
        start, name = self.position, self.take(NAME, "an op or 'return'")
        with self.blaming(start):
            op_def = definition(name)
        with self.blaming(start, name), limited_expansion():
            operands, given = self.arguments(scope)
            verify_signature(op_def, len(operands), given)
            attrs = self.canonical(op_def, given, operands[0].type.ndim if operands else 0)
            op = Op(op_def, operands, attrs, (), self.tags())
            with self.nested():
                inside = bound_inside(op, scope.symbols)
                op.regions = tuple(self.graph(title, inside, scope.required) for title in op_def.regions)
            types = self.infer(op, scope)
            if len(types) != len(results):
                raise VerifyError(f"it has {len(types)} results, not {len(results)}")
            for declared, type in zip(results, types):
                declared.type = declared.type or type
            op.results = tuple([self.define(declared, op, scope) for declared in results])
            scope.symbols = bound_after(op, scope.symbols)
            verify_op(op, scope.symbols, scope.is_region)
            self.check(op)
        scope.ops.append(op)

    def infer(self, op: Op, scope: _Scope) -> tuple[TensorType, ...]:
        """The types of the results. Adds the checks of sizes that the op needs and the text leaves out."""
        types, requirements = infer(op.definition, tuple([v.type for v in op.operands]), op.attrs, op.regions)
        for type in types:
            check_extent(type)
        if op.name == "require":
            scope.required.add(Relation(op.attrs["left"], op.attrs["kind"], op.attrs["right"]))
        for relation, message in requirements:
            if relation not in scope.required:
                scope.required.add(relation)
                attrs = Attrs(relation._asdict(), message=f"{op.name}: {message}")
                scope.ops.append(Op(definition("require"), (), attrs, (), op.tags))
                scope.ops[-1].results = ()
        return types

    def arguments(self, scope: _Scope) -> tuple[tuple[Value, ...], dict[str, Any]]:
        operands: list[Value] = []
        attrs: dict[str, Any] = {}
        self.expect("(")
        self.listed(lambda: operands.append(self.use(scope)) if self.at("%") else self.assign(attrs), ")")
        return tuple(operands), attrs

    def assign(self, into: dict[str, Any]) -> None:
        position, name = self.position, self.take(NAME, "name=value")
        if name in into:
            self.fail(f"{name} is given twice", position)
        self.expect("=")
        into[name] = self.literal()

    def tags(self) -> Tags:
        start, text = self.position, self.match(_TAGS)
        if text in self._tags:
            return self._tags[text]
        self.position = start
        given: dict[str, Any] = {}
        if self.accept("@("):
            self.listed(lambda: self.assign(given), ")")
        for name in given.keys() - Tags._fields:
            self.fail(f"there is no tag {name!r}{suggestion(name, Tags._fields)}", start)
        with self.blaming(start):
            check_tags(given)
        tags = Tags(**given)._replace(origin=Origin(given.get("origin", ())))
        return self._tags.setdefault(text, tags) if text else tags
