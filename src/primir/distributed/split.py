"""Rewrites a program for a whole batch into one for a piece of it, with collectives where pieces meet."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from primir.distributed.collectives import ops as collectives
from primir.distributed.partials import find_partials
from primir.distributed.rows import Rows, refuse
from primir.errors import UnsupportedError
from primir.ir import Builder, Graph, Op, TensorType, Value, current_builder, tagged
from primir.ir.types import BOOL, FLOAT32, HALF_DTYPES, INT64
from primir.kernels.indices import view_of
from primir.ops.core.sources import iota
from primir.ops.core.views import broadcast_to, reshape
from primir.ops.promotion import cast
from primir.ops.tensor import Tensor, filled, scalar
from primir.rewrite import Rebuild
from primir.rewrite.patterns import fill_value
from primir.shape import Size, symbol, symbols_in
from primir.transforms.broadcasts import Assumptions, Settle
from primir.transforms.decompose import Decompose
from primir.transforms.simplify import Simplify


def total_of(length: Size | str) -> Size:
    """In a piece's program, `length` counts the piece's rows, and this the whole batch's."""
    return symbol(f"_{length}_total")


def start_of(length: Size | str) -> Size:
    """The position in the whole batch of the piece's first row."""
    return symbol(f"_{length}_start")


def carrier_of(name: str) -> TensorType:
    """An empty input of this type binds a symbol."""
    return TensorType((0, symbol(name)), BOOL)


def in_primitives(graph: Graph, assumptions: Assumptions) -> Graph:
    """The graph with no composite, call or open broadcast left. Roles and chunks stay apart."""
    return Settle(assumptions)(_Open(lambda op: True)(graph))


class _Open(Decompose):
    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        return self.inline(op.regions[0], operands) if op.name == "call" else super().visit(op, operands)


def split(graph: Graph, symbols: Collection[str]) -> Graph:
    """The program of one piece, from a graph in primitives. Its results are those of the whole batch."""
    if bound := [op for op in graph.ops if op.name == "bind_size"]:
        refuse(bound[0], "a size depends on data. Weigh the rows with pr.where instead of selecting them")
    graph = _Isolate(frozenset(symbols))(graph)
    rows = Rows(graph, symbols)
    localize = _Localize(rows, find_partials(graph, rows))
    with Builder() as builder:
        inputs = [builder.input(value.type, value.name) for value in graph.inputs]
        for size in (size(name) for name in sorted(symbols) for size in (total_of, start_of)):
            builder.input(carrier_of(str(size)), str(size))
        # The caller checks these on the whole batch's sizes.
        unchecked = replace(graph, ops=[op for op in graph.ops if op.name != "require"])
        outputs = list(map(localize.whole, graph.outputs, localize.inline(unchecked, inputs)))
        for position, (name, value) in enumerate(zip(graph.output_names, graph.outputs)):
            if (axis := rows.axis(value)) is not None:
                if rows.repeats_of(value) != 1:
                    raise UnsupportedError(f"cannot split the batch: the result {name} interleaves its rows")
                size = value.type.substitute(localize.totals).shape[axis]
                outputs[position] = collectives.all_gather(Tensor(outputs[position]), axis, size).value
        return builder.finish(outputs, graph.output_names)


class _Isolate(Simplify):
    """Makes each reduction over the batch one that pieces can share: from zero, and in 32 bits or more."""

    def __init__(self, symbols: frozenset[str]) -> None:
        super().__init__()
        self.symbols, self.depth = symbols, 0

    def region(self, region: Graph) -> Graph:
        self.depth += 1
        result = self(region)
        self.depth -= 1
        return result

    def _has_rows(self, values: Sequence[Value]) -> bool:
        return any(symbols_in(value.shape) & self.symbols for value in values)

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.regions or not self._has_rows(operands) or self._has_rows(op.results):
            return super().visit(op, operands)
        if op.name == "scatter" and op.attrs["mode"] == "add" and fill_value(operands[0]) != 0:
            (added,) = self.visit(op, [filled(operands[0].type, 0).value, *operands[1:]])
            return [(Tensor(operands[0]) + Tensor(added)).value]
        wide = [cast(Tensor(v), FLOAT32).value if v.dtype in HALF_DTYPES else v for v in operands]
        results = super().visit(op, operands if self.depth else wide)
        return [cast(Tensor(new), old.dtype).value for new, old in zip(results, op.results)]


class _Localize(Rebuild):
    """Shapes count the piece's rows. Everything else that mentions the batch's length means the whole."""

    def __init__(self, rows: Rows, partials: Mapping[Value, str]) -> None:
        super().__init__()
        self.rows, self.partials = rows, partials
        self.totals = {name: total_of(name) for name in rows.symbols}
        self.reduced: dict[Value, Value] = {}

    def whole(self, old: Value, new: Value) -> Value:
        if old in self.partials and new not in self.reduced:
            assert old.op
            with tagged(old.op.tags):
                self.reduced[new] = collectives.all_reduce(Tensor(new), self.partials[old]).value
        return self.reduced[new] if old in self.partials else new

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.regions or op in self.rows.reductions or self.partials.keys().isdisjoint(op.results):
            operands = list(map(self.whole, op.operands, operands))
        if op.name == "iota" and self.rows.axis(op.result) is not None:
            return [self._positions(op.result).value]
        if op in self.rows.numbered:
            table = op.operands[0]
            position = (self.rows.axis(table) or 0) - op.attrs["batch"] + (1 if op.name == "gather" else 2)
            numbers = iota(self.rows.length(table))
            for view in view_of(op.operands[position]).ops:
                numbers = (reshape if view.name == "reshape" else broadcast_to)(numbers, view.result.shape)
            operands[position] = numbers.value
        local = {name: op.attrs[name] for name in ("shape", "length") if name in op.attrs}
        attrs = op.attrs.substitute(self.totals).updated(**local)
        return current_builder().emit(op.definition, operands, attrs, tuple(map(self.region, op.regions)))

    def _positions(self, value: Value) -> Tensor:
        """The piece's part of an `iota`, so that random numbers are those of the whole batch."""
        length, width = self.rows.length(value), self.rows.per_row(value)
        repeats = self.rows.repeats_of(value)
        assert width is not None
        positions = iota(length * width) + scalar(start_of(length) * width, INT64)
        if repeats != 1:
            starts = reshape(iota(repeats), (repeats, 1)) * scalar(total_of(length) * width, INT64)
            positions = positions + starts
        return reshape(positions, value.shape)
