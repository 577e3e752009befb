"""One row of a loop nest: a pass over it for each level of reductions."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from typing import NamedTuple

import numpy as np

from primir.kernels.body import Node, Place, Store, slope
from primir.kernels.elements import COMBINE, convert, cost_of, identity_of, register_type
from primir.kernels.frame import Lanes, needed, store_roots
from primir.kernels.loop_ir import F64, Cell, Function, Reg
from primir.kernels.nest import Nest, extent_of
from primir.ops.core.views import numel
from primir.shape import ceil_div, estimate, is_nonnegative, min_size

# A sum moves to a wider total after this many additions per lane.
_SUM_BLOCK = 64
_WORTH_STASHING = 5
_FAR_BYTES = 1024


class _Pass(NamedTuple):
    """One sweep over a row."""

    reductions: list[Node]
    stores: list[Store]

    @property
    def roots(self) -> list[Node]:
        return [node.args[0] for node in self.reductions] + store_roots(self.stores)


class Rows:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest

    def visit(self, point: Lanes) -> None:
        level: dict[Node, int] = {}
        for node in self.nest.nodes:
            level[node] = max((level[arg] for arg in node.args), default=0) + (node.kind == "reduce")
        inner_stores = list(filter(self.nest.varies, self.nest.stores))
        passes = [
            _Pass(
                [node for node in self.nest.nodes if node.kind == "reduce" and level[node] == number + 1],
                [store for store in inner_stores if level[store.node] == number],
            )
            for number in range(max(level.values()) + 1)
        ]
        stashed: dict[Node, Place] = {}
        for number, step in enumerate(passes):
            nodes = needed(step.roots, self.nest.nodes, [*point.values, *stashed])
            point.evaluate(self._ahead_of_the_row(nodes))
            stores = step.stores + self._stashes(nodes, passes[number + 1 :], stashed, point)
            if step.roots:
                self._pass(point, step.reductions, stores, step.roots, stashed)
            overwritten = {store.place for store in stores}
            stashed = {node: place for node, place in stashed.items() if place not in overwritten}
            stashed |= {store.node: store.place for store in stores if self.nest.varies(store.node)}
        outer_stores = [store for store in self.nest.stores if not self.nest.varies(store)]
        point.evaluate(needed(store_roots(outer_stores), self.nest.nodes, point.values))
        for store in outer_stores:
            point.store(store)

    def _ahead_of_the_row(self, nodes: list[Node]) -> list[Node]:
        """What is the same all along a row, but for checks that an empty row would not make."""
        may_be_empty = not is_nonnegative(numel([extent_of(c) for c in self.nest.reduced]) - 1)
        late: set[Node] = set()
        for node in nodes:
            is_check = may_be_empty and node.op is not None and node.op.has("may_fail")
            if is_check or self.nest.varies(node) or not late.isdisjoint(node.args):
                late.add(node)
        return [node for node in nodes if node not in late]

    def _stashes(
        self, nodes: list[Node], later: list[_Pass], stashed: dict[Node, Place], point: Lanes
    ) -> list[Store]:
        """A costly value that a later pass needs again waits in an output that only the last pass writes."""
        later = [step for step in later if step.roots]
        if not later or later[-1].reductions:
            return []
        roots, known = [root for step in later for root in step.roots], [*point.values, *stashed]
        computed = set(filter(self.nest.varies, nodes))
        still_needed = needed(roots, self.nest.nodes, [*computed, *known])
        reused = dict.fromkeys([*(arg for node in still_needed for arg in node.args), *roots])
        taken = {place for node, place in stashed.items() if node in reused}
        own = (store for store in later[-1].stores if store.place.buffer not in self.nest.spec.shared)
        free = [store for store in own if store.place not in taken]
        stashes = []
        for node in filter(computed.__contains__, reused):
            cost = sum(cost_of(n.op) for n in needed([node], self.nest.nodes, known) if n.op)
            lender = next((store for store in free if store.node.dtype == node.dtype), None)
            if cost >= _WORTH_STASHING and lender:
                free.remove(lender)
                stashes.append(Store(lender.place, node))
        # A value that is computed again may need the very stash that its sibling would overwrite.
        complete = len(stashes) == len(computed.intersection(reused))
        return [store for store in stashes if complete or store.place not in stashed.values()]

    def _pass(
        self,
        point: Lanes,
        reductions: list[Node],
        stores: list[Store],
        roots: list[Node],
        stashed: dict[Node, Place],
    ) -> None:
        f = point.frame.function
        across = self.nest.vector in self.nest.reduced
        lanes = self.nest.lanes if self.nest.vector is not None else 1
        totals = [_Total(f, node, lanes) for node in reductions]
        nodes = needed(roots, self.nest.nodes, [*point.values, *stashed])
        read = set(roots).union(*(node.args for node in nodes))
        accesses = [(node.place, node.dtype) for node in nodes if node.place and node.kind == "load"]
        accesses += [(store.place, store.node.dtype) for store in stores]
        columns = [access for access in accesses if self._walks_down_columns(*access)]

        def visit(inner: Lanes) -> None:
            for node, place in stashed.items():
                if node in read and self.nest.varies(node):
                    inner.values[node] = inner.load(place, node.dtype)
            inner.evaluate(nodes)
            for place, dtype in columns:
                inner.prefetch(place, dtype)
            for total in totals:
                total.add(inner.values[total.node.args[0]], inner.mask if across else None)
            for store in stores:
                inner.store(store)

        if self.nest.unrolled:
            for indices in product(*(range(estimate(extent_of(c))) for c in self.nest.reduced)):
                visit(point.at({str(c): f.constant(index) for c, index in zip(self.nest.reduced, indices)}))
        else:
            self._loop_over_row(point, totals, visit)
        point.values.update({total.node: total.finish(across) for total in totals})

    def _walks_down_columns(self, place: Place, dtype: np.dtype) -> bool:
        """Then each row is a stream of its own, and there are too many for the hardware to prefetch."""
        if self.nest.vector not in self.nest.kept or self.nest.unrolled or place.indices:
            return False
        row_bytes = estimate(slope(place.address, self.nest.reduced[-1]) or 0) * dtype.itemsize
        return slope(place.address, self.nest.kept[-1]) == 1 and row_bytes >= _FAR_BYTES

    def _loop_over_row(self, point: Lanes, totals: list[_Total], visit: Callable[[Lanes], None]) -> None:
        f, (*outer, last) = point.frame.function, self.nest.reduced
        lanes = self.nest.lanes if last is self.nest.vector else 1
        terms = numel([extent_of(c) for c in outer]) * ceil_div(extent_of(last), lanes)
        is_long = min_size(terms, _SUM_BLOCK) != terms
        blocked = [total for total in totals if is_long and total.start_blocks()]
        with ExitStack() as loops:
            counters = {str(c): loops.enter_context(f.loop(0, point.sizes(extent_of(c)))) for c in outer}
            start, stop = f.constant(0), point.sizes(extent_of(last))
            if blocked:
                start = loops.enter_context(f.loop(0, stop, _SUM_BLOCK * lanes))
                stop = stop.apply("min", start + _SUM_BLOCK * lanes)
            self.nest.sweep(point.at(counters), last, start, stop, visit)
            for total in blocked:
                total.end_block()


class _Total:
    """A reduction in progress, with a partial result in each lane."""

    def __init__(self, function: Function, node: Node, lanes: int) -> None:
        assert node.op
        self.function, self.node, self.name = function, node, node.op.name
        self.type = register_type(node.dtype).vector(lanes)
        self.identity = function.constant(identity_of(self.name, node.dtype), self.type)
        self.partial = function.cell(self.identity)
        # NaN is tracked apart, which leaves a plain comparison on the loop's critical path.
        compares_floats = self.name in ("max", "min") and self.type.kind == "f"
        self.nan = function.cell(self.identity) if compares_floats else None
        self.wide: Cell | None = None

    def start_blocks(self) -> bool:
        if self.name == "sum" and self.type.kind == "f":
            self.wide = self.function.cell(0, F64.vector(self.type.lanes))
        return self.wide is not None

    def add(self, x: Reg, mask: Reg | None) -> None:
        x, so_far = x if mask is None else mask.select(x, self.identity), self.partial.get()
        if self.nan is None:
            self.partial.set(COMBINE[self.name](so_far, x))
        else:
            self.partial.set((x > so_far if self.name == "max" else x < so_far).select(x, so_far))
            self.nan.set(x.ne(x).select(x, self.nan.get()))

    def end_block(self) -> None:
        assert self.wide
        self.wide.set(self.wide.get() + self.partial.get().to(F64))
        self.partial.set(self.identity)

    def finish(self, across_lanes: bool) -> Reg:
        combine, total = COMBINE[self.name], (self.wide or self.partial).get()
        if self.nan:
            total = combine(total, self.nan.get())
        return convert(total.across(combine) if across_lanes else total, self.node.dtype)
