"""Checks a graph against the rules of the IR and the records of its ops."""

from collections.abc import Mapping, Sequence
from typing import Any

from primir.errors import Error, VerifyError, suggestion
from primir.ir.definition import IMPLICIT_ATTRS, REQUIRED, OpDef
from primir.ir.graph import Graph, Op, Value
from primir.ir.inference import infer
from primir.ir.provenance import ROLES
from primir.shape import Expr, symbols_in

Symbols = frozenset[str]


def verify(graph: Graph) -> None:
    """Raises `VerifyError` at the first fault."""
    _verify_graph(graph, None)
    for op in graph.ops:
        if op.name == "weight":
            array, declared = graph.weights.get(op.attrs["name"]), op.attrs["type"]
            if array is None or (array.shape, array.dtype) != (declared.shape, declared.dtype):
                raise VerifyError(f"the graph holds no weight {op.attrs['name']!r} of type {declared}")


def _verify_graph(graph: Graph, outer: Symbols | None) -> None:
    defined = set(graph.inputs)
    if len(defined) != len(graph.inputs):
        raise VerifyError("a value is an input twice")
    symbols = bound_on_entry(graph.inputs, outer)
    for op in graph.ops:
        try:
            if not defined.issuperset(op.operands):
                raise VerifyError("an operand is used before it is defined")
            if not defined.isdisjoint(op.results) or any(result.op is not op for result in op.results):
                raise VerifyError("a result belongs to another op")
            verify_signature(op.definition, len(op.operands), op.attrs)
            for region in op.regions:
                _verify_graph(region, bound_inside(op, symbols))
            symbols = bound_after(op, symbols)
            verify_op(op, symbols, outer is not None)
        except Error as error:
            raise VerifyError(f"{op.describe()}: {error}") from None
        defined.update(op.results)
    if not defined.issuperset(graph.outputs):
        raise VerifyError("an output is not defined in its graph")


def bound_on_entry(inputs: Sequence[Value], outer: Symbols | None) -> Symbols:
    """A program's inputs give symbols their values. A region's only use those from outside."""
    mentioned = symbols_in(size for value in inputs for size in value.shape)
    if outer is None:
        return mentioned
    _require_bound(mentioned, outer)
    return outer


def bound_inside(op: Op, symbols: Symbols) -> Symbols:
    """The symbols that the op's regions may use: a tile group `binds` the size of a tile."""
    binds = op.attrs.get("binds") if op.definition.regions else None
    return _with_new(binds, symbols) if isinstance(binds, Expr) else symbols


def bound_after(op: Op, symbols: Symbols) -> Symbols:
    return _with_new(op.attrs["binds"], symbols) if op.name == "bind_size" else symbols


def _with_new(size: Any, symbols: Symbols) -> Symbols:
    if not (isinstance(size, Expr) and size.is_symbol) or str(size) in symbols:
        raise VerifyError(f"it can only bind a symbol that has no value yet, not {size}")
    return symbols | size.symbols


def _require_bound(mentioned: Symbols, symbols: Symbols) -> None:
    if unbound := mentioned - symbols:
        raise VerifyError(f"nothing gives {', '.join(sorted(unbound))} a value")


def verify_signature(record: OpDef, operands: int, attrs: Mapping[str, Any]) -> None:
    absent = attrs.get("absent", ())
    if not isinstance(absent, tuple) or set(absent) - {s.name for s in record.operands if s.optional}:
        raise VerifyError(f"only optional operands can be absent, not {absent!r}")
    present = [spec for spec in record.operands if spec.name not in absent]
    fixed = sum(not spec.variadic for spec in present)
    if operands < fixed or (operands > fixed and fixed == len(present)):
        raise VerifyError(f"it takes {fixed} operands, not {operands}")
    if unknown := attrs.keys() - record.attrs.keys() - IMPLICIT_ATTRS:
        raise VerifyError(f"it has no attribute {min(unknown)!r}{suggestion(min(unknown), record.attrs)}")
    for name, spec in record.attrs.items():
        if spec.default is REQUIRED and name not in attrs:
            raise VerifyError(f"its attribute {name!r} is missing")


def verify_op(op: Op, symbols: Symbols, in_region: bool) -> None:
    """Checks an op whose signature and regions are sound."""
    _require_bound(symbols_in(op.attrs.sizes()), bound_inside(op, symbols))
    if op.op_role not in ROLES:
        raise VerifyError(f"{op.op_role!r} is not a role")
    if len(op.regions) != len(op.definition.regions):
        raise VerifyError(f"it takes {len(op.definition.regions)} regions, not {len(op.regions)}")
    if in_region and op.name == "weight":
        raise VerifyError("a region takes weights as inputs")
    if check := op.definition.rules.get("verify"):
        check(op)
    types, _ = infer(op.definition, tuple(value.type for value in op.operands), op.attrs, op.regions)
    if types != tuple(result.type for result in op.results):
        raise VerifyError(f"its results should be {list(types)}, not {[value.type for value in op.results]}")
    _require_bound(symbols_in(size for type in types for size in type.shape), symbols)
