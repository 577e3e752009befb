"""The plan of a loop nest: its counters, their order, and which of them goes in the vector lanes.

The nest starts flat. A counter is split only where some address would otherwise divide it, and the one
along which most accesses are contiguous is vectorised.
"""

from __future__ import annotations

from collections.abc import Callable

from primir.ir import Graph, is_float
from primir.kernels.body import Body, Node, Place, Store, counters_of, places_in, slope, substitute_counters
from primir.kernels.elements import cost_of
from primir.kernels.frame import KernelSpec, Lanes, is_interleaved
from primir.kernels.loop_ir import Reg
from primir.ops.core.views import numel
from primir.shape import Atom, Expr, Size, estimate, exact_quotient, is_nonnegative, symbol
from primir.shape.size import split_linear

_GATHER_COST_PER_LANE = 2
_ACROSS_LANES_COST = 12
_TURN_COST = 5
_LIGHT_COST, _VECTORS_AT_ONCE = 8, 4
_MAX_UNROLLED_EXTENT, _MAX_UNROLLED_COST = 8, 1000


def counter(name: str, extent: Size) -> Size:
    return 0 if extent == 1 else symbol(f"#{name}", extent)


def extent_of(counter: Expr) -> Size:
    assert counter.atom
    return counter.atom.args[0]


def _period(atom: Atom, counter: Expr, body: Graph) -> tuple[Size, bool] | None:
    """How many steps of `counter` move a quotient by 1, and whether it is just `counter // period`."""
    if atom.kind != "floordiv" or str(counter) not in atom.symbols:
        return None
    assert counter.atom
    step, rest = split_linear(atom.args[0], counter.atom)
    if (period := exact_quotient(atom.args[1], step)) is None:
        return None
    if is_nonnegative(period) or (rest == 0 and _is_product_of_axes(period, body)):
        return period, rest == 0
    return (-period, False) if is_nonnegative(-period) else None


def _is_product_of_axes(size: Size, body: Graph) -> bool:
    """Then it is not negative, though the sizes alone may not prove that, as with `h - 2`."""
    values = (*body.inputs, *(op.result for op in body.ops))
    for length in dict.fromkeys(n for value in values for n in value.shape if isinstance(n, Expr)):
        while quotient := exact_quotient(size, length):
            size = quotient
    return is_nonnegative(size)


class Nest:
    """A row is one point of the `kept` counters, and runs over the `reduced` ones."""

    def __init__(
        self, spec: KernelSpec, body: Body, stores: list[Store], kept: list[Size], reduced: list[Size]
    ) -> None:
        self.spec, self.stores = spec, stores
        self.nodes = list(body.nodes.values())
        self.kept = [c for c in kept if isinstance(c, Expr)]
        self.reduced = [c for c in reduced if isinstance(c, Expr)]
        while self._split_one():
            pass
        self.inner_names = frozenset(map(str, self.reduced))
        self.counters = counters_of(self.nodes, self.inner_names)
        floats = [node.dtype for node in self.nodes if is_float(node.dtype)]
        self.lanes = min(map(spec.target.lanes, floats or [node.dtype for node in self.nodes]))
        self.cost = sum(cost_of(node.op) if node.op else 1 for node in self.nodes if node.kind != "constant")
        self.vector = min([*reversed(self.kept + self.reduced), None], key=self._cost_per_element)
        for group in (self.kept, self.reduced):
            group.sort(key=lambda c: c is self.vector)
        self.unrolled = self.vector not in self.reduced and self._has_small_rows()
        if self._is_light_reduction():
            self.lanes *= _VECTORS_AT_ONCE

    def _is_light_reduction(self) -> bool:
        """With one vector at a time, it would wait for its own total, or read one cache line of each row."""
        if self.vector is None or not self.reduced or self.unrolled or self.cost > _LIGHT_COST:
            return False
        places = places_in(self.nodes, self.stores)
        contiguous = all(not p.indices and slope(p.address, self.vector) in (0, 1) for p in places)
        return contiguous and estimate(extent_of(self.vector)) >= 16 * self.lanes

    def _has_small_rows(self) -> bool:
        """Such as a window, or three coordinates. Loops over these would cost more than their bodies."""
        extents = [extent_of(c) for c in self.reduced]
        short = all(isinstance(extent, int) and extent <= _MAX_UNROLLED_EXTENT for extent in extents)
        return short and is_nonnegative(_MAX_UNROLLED_COST - numel(extents) * self.cost)

    def _split_one(self) -> bool:
        places = list(places_in(self.nodes, self.stores))
        atoms = [atom for place in places if isinstance(place.address, Expr) for atom in place.address.atoms]
        for atom in atoms:
            if atom.kind == "floordiv" and isinstance(atom.args[0], Expr):
                atoms.extend(atom.args[0].atoms)
        for whole in self.kept + self.reduced:
            periods = {atom: period for atom in atoms if (period := _period(atom, whole, self.spec.body))}
            for low, _ in periods.values():
                high = exact_quotient(extent_of(whole), low)
                if high is None or 1 in (low, high):
                    continue
                outer, inner = symbol(f"{whole}0", high), symbol(f"{whole}1", low)
                group = self.kept if whole in self.kept else self.reduced
                group[group.index(whole) : group.index(whole) + 1] = outer, inner
                # These follow from the split, though a proof from the sizes alone may be out of reach.
                known = {
                    atom.text: outer // multiple
                    for atom, (period, is_plain) in periods.items()
                    if is_plain and (multiple := exact_quotient(period, low))
                }
                substitute_counters(places, {str(whole): outer * low + inner, **known})
                return True
        return False

    def _cost_per_element(self, vector: Expr | None) -> float:
        if vector is None:
            return self.cost + len(self.stores)
        name, cost = str(vector), float(self.cost + len(self.stores))
        for place in places_in([node for node in self.nodes if node.kind == "load"], self.stores):
            indexed = any(name in self.counters[index] for index in place.indices)
            step = None if indexed else slope(place.address, vector)
            is_load = place.buffer < len(self.spec.body.inputs)
            if place.indices and not is_load and step in (None, 0):
                return float("inf")  # Two lanes of a scatter could hit one place.
            if is_interleaved(step, self.lanes):
                cost += 2 * step
            elif step not in (0, 1) and (step != -1 or not is_load):
                can_turn = is_load and step is not None and any(self.lies_across(place, c) for c in self.kept)
                cost += _TURN_COST if can_turn else _GATHER_COST_PER_LANE * self.lanes
        extent = extent_of(vector)
        vectors = -(-extent // self.lanes) if isinstance(extent, int) else 16
        if vector in self.reduced:
            cost += _ACROSS_LANES_COST / max(vectors, 1)
        return cost * vectors / max(extent, 1) if isinstance(extent, int) else cost / self.lanes

    def lies_across(self, place: Place, across: Expr) -> bool:
        """Whether a square of it could be read along `across`, and be transposed in registers."""
        is_long = estimate(extent_of(across)) >= self.lanes // 2
        return not self.reduced and self.lanes >= 4 and is_long and slope(place.address, across) in (1, -1)

    def sweep(
        self, point: Lanes, along: Expr, start: Reg | int, stop: Reg, visit: Callable[[Lanes], None]
    ) -> None:
        if along is self.vector:

            def visit_vector(index: Reg, mask: Reg | None) -> None:
                visit(point.along(along, index, self.lanes, mask))

            whole = exact_quotient(extent_of(along), self.lanes) is not None
            point.frame.vector_loop(start, stop, whole, self.lanes, visit_vector)
        else:
            with point.frame.function.loop(start, stop) as index:
                visit(point.at({str(along): index}))

    def varies(self, thing: Node | Store) -> bool:
        """Whether it changes within a row."""
        if isinstance(thing, Node):
            return not self.inner_names.isdisjoint(self.counters[thing])
        address = thing.place.address
        return isinstance(address, Expr) and not self.inner_names.isdisjoint(address.symbols)
