"""Loop kernels: element-wise ops, and any number of reductions over the same rows, in one loop nest.

The nest starts flat. A counter is split only where some address would otherwise divide it, and the one
along which most accesses are contiguous goes in the vector lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from primir.ir import Graph, Value, is_float
from primir.kernels.body import (
    Body,
    Domain,
    Node,
    Place,
    Store,
    counters_of,
    index_reads,
    indexed_place,
    places_in,
    slope,
    substitute_counters,
)
from primir.kernels.elements import (
    COMBINE,
    convert,
    cost_of,
    from_stored,
    identity_of,
    register_type,
    stored_type,
)
from primir.kernels.frame import (
    Frame,
    KernelSpec,
    Lanes,
    Stage,
    is_interleaved,
    is_short_and_ragged,
    needed,
    store_roots,
)
from primir.kernels.fusion import fold_of, is_repeatable
from primir.kernels.indices import Fold, Strided, spread_by, view_of
from primir.kernels.loop_ir import F64, Cell, Function, Reg
from primir.kernels.micro_kernels import Tile, pack_panel
from primir.ops.core.views import numel
from primir.shape import (
    Atom,
    Expr,
    Size,
    ceil_div,
    estimate,
    exact_quotient,
    is_nonnegative,
    min_size,
    symbol,
)
from primir.shape.size import split_linear

# A task covers this many elements of a long innermost axis.
_TASK_ELEMENTS = 2048
# A sum moves to a wider total after this many additions per lane.
_SUM_BLOCK = 64
_GATHER_COST_PER_LANE = 2
_ACROSS_LANES_COST = 12
_WORTH_STASHING = 5
_FAR_BYTES = 1024
# The side of a square that is transposed at a time, and how many of them may lie on the stack.
_SQUARE, _MAX_TURNED = 64, 4
_MAX_UNROLLED_EXTENT, _MAX_UNROLLED_COST = 8, 1000


def counter(name: str, extent: Size) -> Size:
    return 0 if extent == 1 else symbol(f"#{name}", extent)


def extent_of(counter: Expr) -> Size:
    assert counter.atom
    return counter.atom.args[0]


def loop_kernel(spec: KernelSpec) -> list[Stage]:
    graph = spec.body
    fold = _fold_in(graph)
    if fold is None:
        return [_copy_stage(spec, [(value, *spec.output(i)) for i, value in enumerate(graph.outputs)])]
    outer, inner, after = map(counter, "oia", fold)
    element, row = (outer * fold.inner + inner) * fold.after + after, outer * fold.after + after
    body = Body(graph, spec.layouts, Domain(element, row, fold))
    indices = [row if value.type.numel == fold.rows else element for value in graph.outputs]
    nodes = body.build(list(zip(graph.outputs, indices)))
    outputs = map(spec.output, range(len(nodes)))
    stores = [
        Store(Place(b, layout.address(i)), node) for (b, layout), i, node in zip(outputs, indices, nodes)
    ]
    return [Nest(spec, body, stores, [outer, after], [inner]).emit()]


def _fold_in(graph: Graph) -> Fold | None:
    """The kernel's rows: those that it reduces, or else those over which it repeats what it computes."""
    views = (view_of(value) for op in graph.ops if not op.has("view") for value in op.operands)
    spreads = (spread_by(view) for view in views if view.source.op and not is_repeatable(view.source))
    return next(filter(None, chain((fold_of(op) for op in graph.ops if op.has("reduction")), spreads)), None)


def _copy_stage(spec: KernelSpec, outputs: Sequence[tuple[Value, int, Strided]]) -> Stage:
    """Stores values, which have equally many elements, each in a buffer under a layout."""
    index = counter("e", max((value.type.numel for value, _, _ in outputs), key=lambda n: n != 1))
    body = Body(spec.body, spec.layouts, Domain(index))
    nodes = body.build([(value, index) for value, _, _ in outputs])
    stores = [
        Store(Place(buffer, layout.address(index)), node) for (_, buffer, layout), node in zip(outputs, nodes)
    ]
    return Nest(spec, body, stores, [index], []).emit()


def concat_kernel(spec: KernelSpec) -> list[Stage]:
    """Stores one piece. The driver launches each where it belongs."""
    return [_copy_stage(spec, [(spec.body.outputs[0], *spec.output(0))])]


def scatter_kernel(spec: KernelSpec) -> list[Stage]:
    op, (buffer, layout) = spec.body.ops[-1], spec.output(0)
    x, updates, *indices = op.operands
    index = counter("e", updates.type.numel)
    body = Body(spec.body, spec.layouts, Domain(index))
    update, *nodes = body.build([(updates, index), *index_reads(x, indices, op.attrs["batch"], index)])
    store = Store(indexed_place(op, buffer, layout, nodes, index), update, op.attrs["mode"])
    scatter = Nest(spec, body, [store], [index], []).emit()._replace(work=0)
    return [_copy_stage(spec, [(x, buffer, layout)]), scatter]


def _period(atom: Atom, counter: Expr) -> tuple[Size, bool] | None:
    """How many steps of `counter` move a quotient by 1, and whether it is just `counter // period`."""
    if atom.kind != "floordiv" or str(counter) not in atom.symbols:
        return None
    assert counter.atom
    step, rest = split_linear(atom.args[0], counter.atom)
    period = exact_quotient(atom.args[1], step)
    return None if period is None else (period, rest == 0)


_Loop = tuple[Expr, Reg | int, Reg]
"""A counter, its start and its stop."""


class _Pass(NamedTuple):
    """One sweep over a row."""

    reductions: list[Node]
    stores: list[Store]

    @property
    def roots(self) -> list[Node]:
        return [node.args[0] for node in self.reductions] + store_roots(self.stores)


class Nest:
    """Loops over `kept` counters, and inside them makes one pass over `reduced` per level of reductions."""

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

    def _has_small_rows(self) -> bool:
        """Such as a window, or three coordinates. Loops over these would cost more than their bodies."""
        extents = [extent_of(c) for c in self.reduced]
        short = all(isinstance(extent, int) and extent <= _MAX_UNROLLED_EXTENT for extent in extents)
        return short and is_nonnegative(_MAX_UNROLLED_COST - numel(extents) * self.cost)

    def _split_one(self) -> bool:
        places = list(places_in(self.nodes, self.stores))
        atoms = [atom for place in places if isinstance(place.address, Expr) for atom in place.address.atoms]
        for atom in atoms:
            atoms.extend(
                atom.args[0].atoms if atom.kind == "floordiv" and isinstance(atom.args[0], Expr) else ()
            )
        for whole in self.kept + self.reduced:
            periods = {atom: period for atom in atoms if (period := _period(atom, whole))}
            for low, is_plain in periods.values():
                high = exact_quotient(extent_of(whole), low)
                if high is None or 1 in (low, high) or not (is_plain or is_nonnegative(low)):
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
            if indexed and place.buffer >= len(self.spec.body.inputs):
                return float("inf")  # Two lanes of a scatter could hit one place.
            step = None if indexed else slope(place.address, vector)
            if step not in (0, 1):
                cost += 2 * step if is_interleaved(step, self.lanes) else _GATHER_COST_PER_LANE * self.lanes
        extent = extent_of(vector)
        vectors = -(-extent // self.lanes) if isinstance(extent, int) else 16
        if vector in self.reduced:
            cost += _ACROSS_LANES_COST / max(vectors, 1)
        return cost * vectors / max(extent, 1) if isinstance(extent, int) else cost / self.lanes

    def emit(self) -> Stage:
        self.frame = frame = Frame(self.spec, "loop")
        f, extents = frame.function, [extent_of(c) for c in self.kept]
        elements = numel(extents + [extent_of(c) for c in self.reduced])
        work = elements * (self.cost + 2 * len(self.stores)) // (self.lanes if self.vector is not None else 1)
        if self.vector in self.kept and is_short_and_ragged(extent_of(self.kept[-1])):
            self._rows([*map(self._whole, self.kept[-1:] + self.kept[:-1])], Lanes(frame, frame.sizes, {}))
            return Stage(f.name, 1, work)
        if turned := self._turned():
            return Stage(f.name, self._in_squares(*turned), work)
        # A task is a block of one counter, with all of the short counters inside it.
        block = (
            _TASK_ELEMENTS if not self.reduced else _TASK_ELEMENTS * 4 if self.unrolled else self.lanes * 4
        )
        blocked = len(extents) - 1 if self.vector in self.kept or not self.reduced else -1
        while blocked > 0 and isinstance(extent := extents[blocked], int) and 0 < 2 * extent <= block:
            blocked, block = blocked - 1, block // extent
        if blocked >= 0:
            whole = extents[blocked]
            extents[blocked:] = [1 if is_nonnegative(block - whole) else ceil_div(whole, block)]
        with frame.tasks(extents) as indices:
            point = Lanes(frame, frame.sizes.bound(dict(zip(map(str, self.kept), indices))), {})
            if blocked < 0:
                self._row(point)
            else:
                start, stop = indices[-1] * block, frame.sizes(whole)
                stop = stop if extents[-1] == 1 else stop.apply("min", start + block)
                loops = [(self.kept[blocked], start, stop), *map(self._whole, self.kept[blocked + 1 :])]
                # With the channels outermost, a depthwise filter stays in registers.
                self._rows(loops[-1:] + loops[:-1] if self.reduced else loops, point)
        return Stage(f.name, numel(extents), work)

    def _turned(self) -> tuple[Expr, list[Node]] | None:
        """Loads that lie along another counter than the vectors do, with that counter."""
        if self.reduced or self.vector is None or self.lanes < 4:
            return None
        for across in (c for c in self.kept[:-1] if estimate(extent_of(c)) >= self.lanes // 2):
            loads = [
                node
                for node in self.nodes
                if node.kind == "load"
                and node.place
                and not node.args
                and node.dtype.itemsize * self.lanes == self.spec.target.vector_bytes
                and slope(node.place.address, across) == 1
                and (step := slope(node.place.address, self.vector)) not in (None, 0, 1)
                and not is_interleaved(step, self.lanes)
            ]
            if loads:
                return across, loads[:_MAX_TURNED]
        return None

    def _in_squares(self, across: Expr, loads: list[Node]) -> Size:
        """A task transposes a square of each of `loads`, and then reads it by rows. Gives the tasks."""
        frame, f, along = self.frame, self.frame.function, self.kept[-1]
        counters = [*(c for c in self.kept[:-1] if c is not across), across, along]
        extents = [ceil_div(extent_of(c), _SQUARE) if c in counters[-2:] else extent_of(c) for c in counters]
        with frame.tasks(extents) as (*indices, row_block, column_block):
            row, column = row_block * _SQUARE, column_block * _SQUARE
            sizes = frame.sizes.bound(dict(zip(map(str, counters), [*indices, row, column])))
            rows, columns = ((sizes(extent_of(c)) - sizes(c)).apply("min", _SQUARE) for c in (across, along))
            squares = {}
            for node in loads:
                assert node.place
                vector, address = stored_type(node.dtype).vector(self.lanes), node.place.address
                squares[node] = f.stack_array(vector, _SQUARE * _SQUARE)
                routine = pack_panel(
                    self.spec.module, Tile(vector, 1, _SQUARE // self.lanes, False), "columns"
                )
                source = frame.buffers[node.place.buffer].at(sizes(address), vector)
                f.call(routine, source, squares[node], rows, columns, 1, sizes(slope(address, along) or 0))

            def visit(point: Lanes) -> None:
                offset = (point.sizes(across) - row) * _SQUARE + point.sizes(along) - column
                for node, square in squares.items():
                    vector = stored_type(node.dtype).vector(self.lanes)
                    point.values[node] = from_stored(square.at(offset, vector).load(vector), node.dtype)
                self._row(point)

            inner = partial(self._sweep, along=along, start=column, stop=column + columns, visit=visit)
            self._sweep(Lanes(frame, sizes, {}), across, row, row + rows, inner)
        return numel(extents)

    def _whole(self, counter: Expr) -> _Loop:
        return counter, 0, self.frame.sizes(extent_of(counter))

    def _rows(self, loops: Sequence[_Loop], point: Lanes) -> None:
        if loops:
            self._sweep(point, *loops[0], partial(self._rows, loops[1:]))
        else:
            self._row(point)

    def _sweep(
        self, point: Lanes, along: Expr, start: Reg | int, stop: Reg, visit: Callable[[Lanes], None]
    ) -> None:
        if along is self.vector:
            whole = exact_quotient(extent_of(along), self.lanes) is not None
            self.frame.vector_loop(
                start, stop, whole, self.lanes, lambda i, mask: visit(point.along(along, i, self.lanes, mask))
            )
        else:
            with self.frame.function.loop(start, stop) as index:
                visit(point.at({str(along): index}))

    def _varies(self, thing: Node | Store) -> bool:
        """Whether it changes within a row."""
        if isinstance(thing, Node):
            return not self.inner_names.isdisjoint(self.counters[thing])
        return isinstance(thing.place.address, Expr) and not self.inner_names.isdisjoint(
            thing.place.address.symbols
        )

    def _row(self, point: Lanes) -> None:
        level: dict[Node, int] = {}
        for node in self.nodes:
            level[node] = max((level[arg] for arg in node.args), default=0) + (node.kind == "reduce")
        inner_stores = list(filter(self._varies, self.stores))
        passes = [
            _Pass(
                [node for node in self.nodes if node.kind == "reduce" and level[node] == number + 1],
                [store for store in inner_stores if level[store.node] == number],
            )
            for number in range(max(level.values()) + 1)
        ]
        stashed: dict[Node, Place] = {}
        for number, step in enumerate(passes):
            nodes = needed(step.roots, self.nodes, [*point.values, *stashed])
            point.evaluate(node for node in nodes if not self._varies(node))
            stores = step.stores + self._stashes(nodes, passes[number + 1 :], stashed, point)
            if step.roots:
                self._pass(point, step.reductions, stores, step.roots, stashed)
            overwritten = {store.place for store in stores}
            stashed = {node: place for node, place in stashed.items() if place not in overwritten}
            stashed |= {store.node: store.place for store in stores if self._varies(store.node)}
        outer_stores = [store for store in self.stores if not self._varies(store)]
        point.evaluate(needed(store_roots(outer_stores), self.nodes, point.values))
        for store in outer_stores:
            point.store(store)

    def _stashes(
        self, nodes: list[Node], later: list[_Pass], stashed: dict[Node, Place], point: Lanes
    ) -> list[Store]:
        """A costly value that a later pass needs again waits in an output that only the last pass writes."""
        later = [step for step in later if step.roots]
        if not later or later[-1].reductions:
            return []
        roots, known = [root for step in later for root in step.roots], [*point.values, *stashed]
        computed = set(filter(self._varies, nodes))
        reused = dict.fromkeys(arg for n in needed(roots, self.nodes, [*computed, *known]) for arg in n.args)
        reused |= dict.fromkeys(roots)
        taken = {place for node, place in stashed.items() if node in reused}
        free = [store for store in later[-1].stores if store.place not in taken]
        stashes = []
        for node in filter(computed.__contains__, reused):
            cost = sum(cost_of(n.op) for n in needed([node], self.nodes, known) if n.op)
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
        f = self.frame.function
        across = self.vector in self.reduced
        lanes = self.lanes if self.vector is not None else 1
        totals = [_Total(f, node, lanes) for node in reductions]
        nodes = needed(roots, self.nodes, [*point.values, *stashed])
        read = set(roots).union(*(node.args for node in nodes))

        accesses = [(n.place, n.dtype) for n in nodes if n.kind == "load"] + [
            (s.place, s.node.dtype) for s in stores
        ]
        columns = [
            (place, dtype) for place, dtype in accesses if place and self._walks_down_columns(place, dtype)
        ]

        def visit(inner: Lanes) -> None:
            inner.values.update(
                {
                    node: inner.load(place, node.dtype)
                    for node, place in stashed.items()
                    if node in read and self._varies(node)
                }
            )
            inner.evaluate(nodes)
            for place, dtype in columns:
                inner.prefetch(place, dtype)
            for total in totals:
                total.add(inner.values[total.node.args[0]], inner.mask if across else None)
            for store in stores:
                inner.store(store)

        if self.unrolled:
            for indices in product(*(range(estimate(extent_of(c))) for c in self.reduced)):
                visit(point.at({str(c): f.constant(index) for c, index in zip(self.reduced, indices)}))
        else:
            self._loop_over_row(point, totals, visit)
        point.values.update({total.node: total.finish(across) for total in totals})

    def _walks_down_columns(self, place: Place, dtype: np.dtype) -> bool:
        """Then each row is a stream of its own, and there are too many for the hardware to prefetch."""
        if self.vector not in self.kept or self.unrolled or place.indices:
            return False
        step = slope(place.address, self.reduced[-1])
        return slope(place.address, self.kept[-1]) == 1 and estimate(step or 0) * dtype.itemsize >= _FAR_BYTES

    def _loop_over_row(self, point: Lanes, totals: list[_Total], visit: Callable[[Lanes], None]) -> None:
        f, (*outer, last) = self.frame.function, self.reduced
        lanes = self.lanes if last is self.vector else 1
        terms = numel([extent_of(c) for c in outer]) * ceil_div(extent_of(last), lanes)
        is_long = min_size(terms, _SUM_BLOCK) != terms
        blocked = [total for total in totals if is_long and total.start_blocks()]
        with ExitStack() as loops:
            counters = {str(c): loops.enter_context(f.loop(0, point.sizes(extent_of(c)))) for c in outer}
            start, stop = f.constant(0), point.sizes(extent_of(last))
            if blocked:
                start = loops.enter_context(f.loop(0, stop, _SUM_BLOCK * lanes))
                stop = stop.apply("min", start + _SUM_BLOCK * lanes)
            self._sweep(point.at(counters), last, start, stop, visit)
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
        self.nan = (
            function.cell(self.identity) if self.name in ("max", "min") and self.type.kind == "f" else None
        )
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
