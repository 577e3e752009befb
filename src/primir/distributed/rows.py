"""Finds how each op treats the batch: row by row, as a reduction over rows, or in a way that cannot be split.

The batch's length is a symbol, so a value has rows exactly if its shape mentions that symbol.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NoReturn

from primir.errors import UnsupportedError
from primir.ir import Graph, Op, Value
from primir.kernels.axes import OperandAxes, operand_axes, summed_axes
from primir.kernels.indices import view_of
from primir.ops.core.views import numel
from primir.shape import Size, exact_quotient, symbol, symbols_in

_MIXES = "it mixes the batch's rows other than by a sum, a product, a maximum or a minimum"
_RESHAPES = "it moves elements between the batch's rows. If it uses len(x), write x.shape[0]"


def refuse(op: Op, reason: str) -> NoReturn:
    raise UnsupportedError(f"cannot split the batch at {op.describe()}: {reason}")


class Rows:
    """What is known about the rows of each value in a graph and its regions."""

    def __init__(self, graph: Graph, symbols: Collection[str]) -> None:
        self.symbols = frozenset(symbols)
        self.reductions: dict[Op, str] = {}
        """The ops that reduce over rows, each with its kind: sum, prod, max or min."""
        self.numbered: set[Op] = set()
        """The gathers and scatters that take row i of their table for row i of their indices."""
        self.repeats: dict[Value, Size] = {value: 1 for value in graph.inputs if self.axis(value) is not None}
        """How often a value's axis runs through the batch: 3 after a reshape of (3, n, 8) to (3 * n, 8)."""
        self._links: dict[Value, list[tuple[Value, Op]]] = defaultdict(list)
        for op in graph.walk():
            self._classify(op)
        self._spread(list(self.repeats))
        # What no input reaches can be cut in any order, best that of a value with one element per row.
        for value in sorted(reversed(self._links), key=lambda value: self.length(value) not in value.shape):
            if value not in self.repeats:
                self.repeats[value] = 1
                self._spread([value])

    def axis(self, value: Value) -> int | None:
        return next((i for i, size in enumerate(value.shape) if symbols_in([size]) & self.symbols), None)

    def length(self, value: Value) -> Size:
        """The symbol for the length of the batch that a value with rows belongs to."""
        return symbol(min(symbols_in(value.shape) & self.symbols))

    def repeats_of(self, value: Value) -> Size:
        return self.repeats.get(value, 1)

    def per_row(self, value: Value) -> Size | None:
        """How many elements of its axis a row takes each time."""
        return exact_quotient(value.shape[self.axis(value) or 0], self.length(value) * self.repeats_of(value))

    def _classify(self, op: Op) -> None:
        if op.has("ordered"):
            refuse(op, "it must run once and in order, as a collective does")
        for value in op.results:
            if (axis := self.axis(value)) is not None:
                if symbols_in(value.shape[axis + 1 :]) & self.symbols:
                    refuse(op, f"its result, {value.type}, pairs each row with the others")
                if (rest := self.per_row(value)) is None or symbols_in([rest]) & self.symbols:
                    refuse(op, _RESHAPES if op.name == "reshape" else _MIXES)
        given = tuple(map(self.axis, op.operands))
        axis = self.axis(op.results[0]) if op.results else None
        if op.regions:
            return self._classify_regions(op)
        if axis is None and all(other is None for other in given):
            return None
        if axis is None:
            self.reductions[op] = _reduction(op, given) or refuse(
                op, _RESHAPES if op.name == "reshape" else _MIXES
            )
        elif op.name in ("gather", "scatter") and self._is_numbered(op, given):
            self.numbered.add(op)
        elif op.operands and op.name != "reshape" and _operand_axes(op, axis) != given:
            refuse(op, _MIXES)
        return self._link(op, op.operands + op.results)

    def _is_numbered(self, op: Op, given: OperandAxes) -> bool:
        """As in `logits[arange(n), labels]`."""
        first = 1 if op.name == "gather" else 2
        position = first + (given[0] or 0) - op.attrs["batch"]
        if given[0] is None or not first <= position < len(given) or len(set(given[1:])) > 1:
            return False
        source, views = view_of(op.operands[position])
        return (
            bool(source.made_by("iota"))
            and source.shape[0] is self.length(source) is op.operands[0].shape[given[0]]
            and all(view.name in ("reshape", "broadcast_to") for view in views)
        )

    def _classify_regions(self, op: Op) -> None:
        if op.name == "scan":
            carried, over_rows = op.attrs["carried"], symbols_in([op.attrs["length"]]) & self.symbols
            if over_rows and (carried or op.regions[0].symbols & self.symbols):
                refuse(op, "it loops over the batch's rows, and each step depends on others")
            if over_rows:
                self._link(op, op.operands + op.results)
        for region in op.regions:
            pairs = [*zip(op.operands[op.name == "cond" :], region.inputs)]
            if op.name != "while_loop" or region is op.regions[1]:
                pairs += zip(op.results, region.outputs)
            for pair in [*pairs, *zip(op.operands[: op.attrs.get("carried", 0)], op.results)]:
                self._link(op, pair)

    def _link(self, op: Op, values: Iterable[Value]) -> None:
        """Those of the values that have rows must have them in one order."""
        linked = [value for value in values if self.axis(value) is not None]
        for other in linked[1:]:
            self._links[linked[0]].append((other, op))
            self._links[other].append((linked[0], op))

    def _spread(self, pending: list[Value]) -> None:
        """Goes against data edges too: random numbers get their rows only from a later reshape."""
        for value in pending:
            for other, op in self._links.get(value, ()):
                repeats: Size | None = self.repeats[value]
                if op.name == "reshape":
                    before, after = (numel(v.shape[: self.axis(v)]) for v in (value, other))
                    repeats = exact_quotient(before * self.repeats[value], after)
                if repeats is not None and other not in self.repeats:
                    self.repeats[other] = repeats
                    pending.append(other)
                if repeats is None or self.repeats[other] != repeats or self.per_row(other) is None:
                    refuse(op, _RESHAPES if op.name == "reshape" else _MIXES)


def _operand_axes(op: Op, axis: int) -> OperandAxes | None:
    """As `operand_axes`, which covers only what tiles need."""
    count = len(op.operands)
    if (op.definition.forward or op.definition).traits >= {"elementwise"}:
        return (axis,) * count
    if op.name in ("sort_order", "sort_values") and axis < op.result.type.ndim - 1:
        return (axis,)
    if op.name in ("gather", "scatter"):
        # Past the indexed axes, the table's axes go along with those of what is read or written.
        indices = count - (1 if op.name == "gather" else 2)
        shift = op.attrs["batch"] + indices - op.operands[-1].type.ndim
        if op.name == "gather" and axis >= op.operands[-1].type.ndim:
            return (axis + shift, *[None] * indices)
        if op.name == "scatter" and axis >= op.attrs["batch"] + indices:
            return (axis, axis - shift, *[None] * indices)
    return operand_axes(op, axis)


def _reduction(op: Op, given: OperandAxes) -> str | None:
    """How the results of an op on pieces of its operands, cut along `given`, make its result."""
    if op.has("reduction") and op.has("primitive"):
        return op.name
    if op.name == "matmul":
        return "sum" if given == (op.result.type.ndim - 1, op.result.type.ndim - 2) else None
    if op.name == "scatter":
        return {"add": "sum", "max": "max", "min": "min"}.get(op.attrs["mode"])
    return "sum" if summed_axes(op) == given else None
