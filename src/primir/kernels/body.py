"""A kernel's body as expressions over loop counters: every view has become an address."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from primir.ir import Graph, Op, Value
from primir.ir.types import BOOL
from primir.kernels.indices import Fold, Matrix, Strided, keeps_order, spread_by, view_of
from primir.ops.core.views import numel
from primir.shape import Expr, Size, substitute, symbols_in


@dataclass(slots=True, eq=False)
class Node:
    """`kind` is load, index, constant, compute, reduce, or given (a matmul's product).

    A concat adds two: `below`, whether an index is negative, and `choose`, which selects by that.
    """

    kind: str
    dtype: np.dtype
    op: Op | None = None
    args: tuple[Node, ...] = ()
    place: Place | None = None
    literal: Any = None


@dataclass(slots=True, eq=False)
class Place:
    """An element of a buffer: at `address`, plus each checked index times the stride of its axis."""

    buffer: int
    address: Size
    indices: tuple[Node, ...] = ()
    axes: Strided | None = None
    op: Op | None = None
    within: tuple[Node | None, Node | None] | None = None
    """For a piece of a concat: it is read only where the first is false and the second true."""


class Store(NamedTuple):
    place: Place
    node: Node
    mode: str = "set"


class Domain(NamedTuple):
    """The flat index of the element, and of the row, that a kernel's loops are at."""

    element: Size
    row: Size | None = None
    fold: Fold | None = None


class Body:
    """Builds the nodes for `roots`, each a value at a flat index. `layouts` describe the graph's inputs."""

    def __init__(self, graph: Graph, layouts: Sequence[Strided], domain: Domain) -> None:
        self.graph, self.layouts, self.domain = graph, layouts, domain
        self.buffers = {value: position for position, value in enumerate(graph.inputs)}
        self.nodes: dict[Any, Node] = {}
        """Operands come before their users."""

    def build(self, roots: Sequence[tuple[Value, Size]]) -> list[Node]:
        wanted: dict[Value, dict[Size, None]] = {}
        for value, index in roots:
            self._want(wanted, value, index)
        for op in reversed(self.graph.ops):
            for index in wanted.get(op.results[0], ()):
                for operand, at in self._reads(op, index):
                    self._want(wanted, operand, at)
        for op in self.graph.ops:
            for index in wanted.get(op.results[0], ()):
                self.nodes[op.result, index] = self._node(op, index)
        return [self._lookup(value, index) for value, index in roots]

    def _want(self, wanted: dict[Value, dict[Size, None]], value: Value, index: Size) -> None:
        source, at = self._resolve(value, index)
        if source not in self.buffers:
            wanted.setdefault(source, {})[at] = None

    def _resolve(self, value: Value, index: Size) -> tuple[Value, Size]:
        view = view_of(value)
        if view.source in self.buffers:
            return view.source, view.address(index, self.layouts[self.buffers[view.source]])
        if keeps_order(view):
            return view.source, index
        element, row, fold = self.domain
        if row is not None and index == element and spread_by(view) == fold:
            return view.source, row
        return view.source, 0 if view.source.type.numel == 1 else view.address(index)

    def _lookup(self, value: Value, index: Size) -> Node:
        key = source, address = self._resolve(value, index)
        if key not in self.nodes:
            self.nodes[key] = Node("load", source.dtype, place=Place(self.buffers[source], address))
        return self.nodes[key]

    def _reads(self, op: Op, index: Size) -> list[tuple[Value, Size]]:
        if op.has("reduction"):
            return [(op.operands[0], self.domain.element)]
        if op.name == "gather":
            return index_reads(op.operands[0], op.operands[1:], op.attrs["batch"], index)
        return [(operand, index) for operand in op.operands] if op.has("elementwise") else []

    def _node(self, op: Op, index: Size) -> Node:
        dtype = op.result.dtype
        args = tuple(self._lookup(*read) for read in self._reads(op, index))
        if op.name == "constant":
            return Node("constant", dtype, literal=op.attrs["values"][0])
        if op.name == "iota":
            return Node("index", dtype, place=Place(-1, index))
        if op.name == "concat":
            return self._concat(op, index)
        if op.name == "gather":
            buffer, layout = self.in_memory(op.operands[0])
            return Node("load", dtype, op, args, indexed_place(op, buffer, layout, args, index))
        kind = "reduce" if op.has("reduction") else "given" if op.name == "matmul" else "compute"
        return Node(kind, dtype, op, args)

    def _concat(self, op: Op, index: Size) -> Node:
        axis, shape, dtype = op.attrs["axis"], op.result.shape, op.result.dtype
        position = Strided(shape, tuple(int(i == axis) for i in range(len(shape)))).address(index)
        starts = list(accumulate((piece.shape[axis] for piece in op.operands[:-1]), initial=0))
        before = [self._add(Node("below", BOOL, place=Place(-1, position - start))) for start in starts[1:]]
        result = None
        for piece, start, within in zip(op.operands, starts, pairwise([None, *before, None])):
            if (fill := view_of(piece).source).op:
                node = Node("constant", dtype, literal=fill.op.attrs["values"][0])
            else:
                buffer, (_, strides, offset) = self.in_memory(piece)
                address = Strided(shape, strides, offset - start * strides[axis]).address(index)
                place = Place(buffer, address, within=within)
                node = Node("load", dtype, None, tuple(filter(None, within)), place)
            if result and within[0]:
                node = Node("choose", dtype, None, (within[0], self._add(result), self._add(node)))
            result = node
        assert result
        return result

    def _add(self, node: Node) -> Node:
        return self.nodes.setdefault(node, node)

    def in_memory(self, value: Value) -> tuple[int, Strided]:
        """The buffer and strides of an operand that fusion has left in memory."""
        view = view_of(value)
        buffer = self.buffers[view.source]
        strided = view.strided(self.layouts[buffer])
        assert strided is not None
        return buffer, strided

    def matrix(self, value: Value) -> tuple[int, Matrix]:
        view = view_of(value)
        buffer = self.buffers[view.source]
        matrix = view.matrix(self.layouts[buffer])
        assert matrix is not None
        return buffer, matrix


def index_reads(x: Value, indices: Sequence[Value], batch: int, flat: Size) -> list[tuple[Value, Size]]:
    """Where a gather or a scatter reads its indices, for the element `flat` of what it moves."""
    position = flat // numel(x.shape[batch + len(indices) :])
    return [(index, position) for index in indices]


def indexed_place(op: Op, buffer: int, layout: Strided, indices: Sequence[Node], flat: Size) -> Place:
    batch, shape = op.attrs["batch"], op.operands[-1].shape
    end = batch + len(indices)
    strides = layout.strides[:batch] + (0,) * (len(shape) - batch) + layout.strides[end:]
    address = Strided(shape + layout.shape[end:], strides, layout.offset).address(flat)
    return Place(buffer, address, tuple(indices), layout.part(slice(batch, end)), op)


def places_in(nodes: Iterable[Node], stores: Iterable[Store]) -> Iterator[Place]:
    yield from (node.place for node in nodes if node.place)
    yield from (store.place for store in stores)


def substitute_counters(places: Iterable[Place], values: Mapping[str, Size]) -> None:
    for place in places:
        place.address = substitute(place.address, values)


def counters_of(nodes: Iterable[Node], reduced: frozenset[str] = frozenset()) -> dict[Node, frozenset[str]]:
    """The symbols on which each node's value depends. A reduction no longer depends on `reduced`."""
    found: dict[Node, frozenset[str]] = {}
    for node in nodes:
        own = symbols_in([node.place.address]) if node.place else frozenset()
        symbols = own.union(*(found[arg] for arg in node.args))
        found[node] = symbols - reduced if node.kind == "reduce" else symbols
    return found


def slope(address: Size, counter: Expr) -> Size | None:
    """How far `address` moves per step of `counter`. None if that is not constant."""
    name = str(counter)
    if isinstance(address, int) or name not in address.symbols:
        return 0
    if any(atom.kind != "symbol" and name in atom.symbols for atom in address.atoms):
        return None
    return substitute(address, {name: 1}) - substitute(address, {name: 0})
