"""Settles the broadcasts between symbolic sizes, so that no kernel has to test for one.

Sizes that meet are taken to be equal. Only where a call shows that they differ is one taken to be 1,
which makes a variant of the program. The assumptions are guards that each call checks.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from primir.ir import Graph, Op, Value
from primir.ir.types import INT64
from primir.ops.core.gather import gather, scatter
from primir.ops.core.reduction import sum
from primir.ops.core.sources import iota
from primir.ops.core.views import broadcast_to, reshape
from primir.ops.expansion import relation_of
from primir.ops.tensor import Tensor, filled, scalar
from primir.rewrite import Rebuild
from primir.shape import Atom, Relation, Size, evaluate, min_size, substitute, symbol


def _required(ops: Iterable[Op], kind: str, sizes: Mapping[str, int]) -> Iterator[Relation]:
    """The relations of one kind that the ops require of the `sizes` alone."""
    relations = (relation_of(op.attrs) for op in ops if op.name == "require" and op.attrs["kind"] == kind)
    return (relation for relation in relations if relation.symbols <= sizes.keys())


class Assumptions:
    """What a variant of `graph` takes for granted, given one call's `sizes`."""

    def __init__(self, graph: Graph, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._guards: dict[Relation, None] = {}
        self._symbols: dict[str, Size] = {}
        self._atoms: dict[str, Size] = {}
        for relation in _required(graph.ops, "==", sizes):
            self._assume_equal(self._plain(relation.left), self._plain(relation.right))
        pairs = [
            (relation, self._meet(self._plain(relation.left), self._plain(relation.right)))
            for relation in _required(graph.walk(), "broadcasts to", sizes)
            if relation.substitute(sizes).decide()
        ]
        self.guards = tuple(self._guards)
        chosen = {name: substitute(size, self._symbols) for name, size in self._atoms.items()}
        self.values = {name: substitute(symbol(name), self._symbols) for name in sizes} | chosen
        """What replaces each symbol, and each broadcast of sizes."""
        self.repeats = {relation.substitute(self.values): repeats for relation, repeats in pairs}
        """For each broadcast that was met, whether its smaller side is 1."""

    def _meet(self, small: Size, large: Size) -> bool:
        repeats = evaluate(small, self._sizes) != evaluate(large, self._sizes)
        self._assume_equal(small, 1 if repeats else large)
        return repeats

    def _plain(self, size: Size) -> Size:
        """`size`, with each broadcast in it replaced by one of the sizes that meet there."""
        if isinstance(size, int):
            return size
        for atom in size.atoms:
            members = [self._plain(arg) for arg in atom.args]
            if atom.kind == "broadcast" and atom.text not in self._atoms:
                self._choose(atom, members)
        return substitute(size, {name: symbol(name) for name in size.symbols} | self._atoms)

    def _choose(self, atom: Atom, members: list[Size]) -> None:
        chosen = min(members, key=lambda size: (evaluate(size, self._sizes) == 1, len(str(size))))
        if all(evaluate(size, self._sizes) in (1, evaluate(chosen, self._sizes)) for size in members):
            self._atoms[atom.text] = chosen
            for member in members:
                self._meet(member, chosen)

    def _assume_equal(self, a: Size, b: Size) -> None:
        gap = substitute(a - b, self._symbols)
        if isinstance(gap, int):
            return
        self._guards[Relation(a, "==", b)] = None
        is_linear = all(len(monomial) < 2 for monomial, _ in gap.terms)
        if is_linear and all(atom.kind == "symbol" for atom in gap.atoms):
            *others, last = (atom.text for atom in gap.atoms)
            value = symbol(others[0]) if others else self._sizes[last]
            if substitute(gap, {last: value}) == 0:
                self._symbols = {
                    name: substitute(size, {last: value}) for name, size in self._symbols.items()
                }
                self._symbols[last] = value


class Settle(Rebuild):
    """Afterwards, a broadcast repeats only axes whose size is the number 1, and `sum_to` is gone."""

    def __init__(self, assumptions: Assumptions) -> None:
        super().__init__(assumptions.values)
        self.repeats = assumptions.repeats

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.name not in ("broadcast_to", "sum_to"):
            return super().visit(op, operands)
        x, shape = Tensor(operands[0]), self.type(op.result.type).shape
        for axis, wanted in zip(reversed(range(x.ndim)), reversed(shape)):
            if x.sizes[axis] != wanted and not (op.name == "broadcast_to" and x.sizes[axis] == 1):
                x = (self._spread if op.name == "broadcast_to" else self._collect)(x, axis, wanted)
        return [broadcast_to(x, shape).value]

    def _verdict(self, small: Size, large: Size) -> bool | None:
        if small == 1 or large == 1 or isinstance(small, int):
            return small == 1
        return self.repeats.get(Relation(small, "broadcasts to", large))

    def _spread(self, x: Tensor, axis: int, size: Size) -> Tensor:
        repeats = self._verdict(x.sizes[axis], size)
        if repeats is None:
            return gather(x, [_sources(x, axis, x.sizes[axis], size)], axis)
        return reshape(x, x.type.with_size(axis, 1 if repeats else size).shape)

    def _collect(self, x: Tensor, axis: int, size: Size) -> Tensor:
        repeats, type = self._verdict(size, x.sizes[axis]), x.type.with_size(axis, size)
        if repeats is None:
            return scatter(filled(type, 0), x, [_sources(x, axis, size, x.sizes[axis])], "add", axis)
        return reshape(sum(x, axis, keepdims=True) if repeats else x, type.shape)


def _sources(x: Tensor, axis: int, small: Size, large: Size) -> Tensor:
    """Where each element of a broadcast comes from, when only the running program knows if `small` is 1."""
    return broadcast_to(iota(large) * scalar(min_size(small - 1, 1), INT64), (*x.sizes[:axis], large))
