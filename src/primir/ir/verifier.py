"""Checks a graph against the rules of the IR and the records of its ops."""

from primir.errors import Error, VerifyError
from primir.ir.definition import REQUIRED
from primir.ir.graph import Graph, Op, Value
from primir.ir.inference import infer
from primir.ir.provenance import ROLES
from primir.shape import symbols_in


def verify(graph: Graph) -> None:
    """Raises `VerifyError` at the first fault."""
    _verify_graph(graph, frozenset())
    for op in graph.ops:
        if op.name == "weight":
            array, declared = graph.weights.get(op.attrs["name"]), op.attrs["type"]
            if array is None or (array.shape, array.dtype) != (declared.shape, declared.dtype):
                raise VerifyError(f"the graph holds no weight {op.attrs['name']!r} of type {declared}")


def _verify_graph(graph: Graph, outer_symbols: frozenset[str]) -> None:
    defined = set(graph.inputs)
    if len(defined) != len(graph.inputs):
        raise VerifyError("a value is an input twice")
    symbols = outer_symbols | symbols_in(size for value in graph.inputs for size in value.shape)
    for op in graph.ops:
        if "binds" in op.attrs:
            symbols |= symbols_in([op.attrs["binds"]])
        try:
            _verify_op(op, defined, symbols)
        except Error as error:
            raise VerifyError(f"{op.describe()}: {error}") from None
        defined.update(op.results)
    if not defined.issuperset(graph.outputs):
        raise VerifyError("an output is not defined in its graph")


def _verify_op(op: Op, defined: set[Value], symbols: frozenset[str]) -> None:
    if not defined.issuperset(op.operands):
        raise VerifyError("an operand is used before it is defined")
    if not defined.isdisjoint(op.results) or any(result.op is not op for result in op.results):
        raise VerifyError("a result belongs to another op")
    if unbound := symbols_in(op.attrs.sizes()) - symbols:
        raise VerifyError(f"nothing gives {', '.join(sorted(unbound))} a value")
    if op.op_role not in ROLES:
        raise VerifyError(f"{op.op_role!r} is not a role")
    _verify_signature(op)
    if check := op.definition.rules.get("verify"):
        check(op)
    for region in op.regions:
        _verify_graph(region, symbols)
    types, _ = infer(op.definition, tuple(value.type for value in op.operands), op.attrs, op.regions)
    if types != tuple(result.type for result in op.results):
        raise VerifyError(f"its results should be {list(types)}, not {[value.type for value in op.results]}")


def _verify_signature(op: Op) -> None:
    record = op.definition
    present = [spec for spec in record.operands if spec.name not in op.attrs.get("absent", ())]
    fixed = sum(not spec.variadic for spec in present)
    if len(op.operands) < fixed or (len(op.operands) > fixed and fixed == len(present)):
        raise VerifyError(f"it takes {fixed} operands, not {len(op.operands)}")
    if len(op.regions) != len(record.regions):
        raise VerifyError(f"it takes {len(record.regions)} regions, not {len(op.regions)}")
    if unknown := op.attrs.keys() - record.attrs.keys() - {"absent"}:
        raise VerifyError(f"it has no attribute {min(unknown)!r}")
    for name, spec in record.attrs.items():
        if spec.default is REQUIRED and name not in op.attrs:
            raise VerifyError(f"its attribute {name!r} is missing")
