"""Moves each tile group that pays into the body of a `tile` op, and chooses its tiles and their layout."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from primir.ir import Builder, Graph, Op, TensorType, Value, current_builder, is_float, tagged
from primir.kernels import dialect
from primir.kernels.abi import MAX_TILE_DEPTH
from primir.kernels.axes import operand_axes
from primir.kernels.fusion import is_repeatable
from primir.kernels.indices import view_of
from primir.kernels.legalize import Legalize
from primir.kernels.matmul import choose_tile
from primir.kernels.target import Target
from primir.kernels.tile_groups import Dimension, Read, find_dimensions, schedule, worth_repeating
from primir.ops.core import reduction
from primir.ops.core.views import reshape
from primir.ops.tensor import Tensor
from primir.rewrite import Rebuild
from primir.rewrite.patterns import fill_value
from primir.shape import Size, ceil_div, estimate, max_size, min_size, symbol

_MAX_ROUNDS = 6
_MIN_INNER_TILES = 4
# Rows that a tile gives a matmul at least, so that reading the other matrix is paid back.
_MIN_MATMUL_ROWS = 48
_MAX_PANELS_PER_TILE = 2
# Rows go in the vector lanes only if they are at most this wide.
_MAX_TRANSPOSED_WIDTH = 256
# Partial sums: how many there are at least and at most, and what they may take together in between.
_MIN_CHUNKS, _MAX_CHUNKS, _PARTIAL_BYTES = 8, 64, 1 << 18


def tile_everywhere(graph: Graph, target: Target) -> Graph:
    """Tiles the graph, and the bodies of its loops and branches."""

    class Regions(Rebuild):
        def region(self, region: Graph) -> Graph:
            return tile_everywhere(region, target)

    return tile(Regions()(graph) if any(op.regions for op in graph.ops) else graph, target)


def tile(graph: Graph, target: Target, depth: int = 0) -> Graph:
    """Tiles along one dimension after another. Bodies are tiled again: sequences, heads, then queries."""
    for _ in range(_MAX_ROUNDS if depth < MAX_TILE_DEPTH else 0):
        tiled = (_Tiling(graph, d, target, depth).run() for d in find_dimensions(graph, target, depth > 0))
        if (result := next(filter(None, tiled), None)) is None:
            break
        graph = result
    return graph


class _Group:
    """The ops of one stage, what crosses its border, and how it is best run."""

    def __init__(
        self,
        ops: list[Op],
        repeated: set[Op],
        dimension: Dimension,
        wanted: Collection[Value],
        target: Target,
    ) -> None:
        self.ops, self.repeated, self.dimension, self.target = ops, repeated, dimension, target
        inside = set(ops)
        self.sums = [op for op in ops if dimension.members[op].axis is None]
        self.matmuls = [op for op in ops if op.name == "matmul"]
        reads = [read for op in ops for read in dimension.members[op].reads]
        self.cut_inputs = {r.value for r in reads if r.axis is not None and r.value.op not in inside}
        self.outputs = [op.result for op in ops if op.result in wanted and op not in repeated]
        self.cut_outputs = [value for value in self.outputs if value.op not in self.sums]
        self.units = {size // dimension.extent for read in reads for size in read.sizes}
        # Element-wise results mostly stay in registers. These do not.
        anchors = [op for op in ops if not op.has("elementwise")]
        results = {op.result for op in anchors if op not in self.sums}
        operands = (r.value for op in self.matmuls for r in dimension.members[op].reads if r.axis is not None)
        self.scratch = results.union(operands) - self.cut_inputs - set(self.cut_outputs)
        self.anchors = len(anchors)

    def _per_unit(self, values: set[Value]) -> Size:
        return sum(value.type.nbytes // self.dimension.extent for value in values)

    def is_transposed(self) -> bool:
        """Whether scratch holds rows in the vector lanes, which suits layers of any narrow width."""
        widths = [op.result.type.numel // self.dimension.extent for op in self.ops if op not in self.sums]
        is_narrow = all(isinstance(n, int) and n <= _MAX_TRANSPOSED_WIDTH for n in widths)
        if self.units != {1} or not self.matmuls or not is_narrow:
            return False
        gathered = [op.result for op in self.ops if op.name == "gather"]
        scattered = [op.operands[1] for op in self.ops if op.name == "scatter"]
        border = self._per_unit({*self.cut_inputs, *self.cut_outputs, *gathered, *scattered})
        return estimate(border) * 8 <= estimate(self._per_unit(self.scratch))

    def step(self) -> Size:
        """Units per tile."""
        footprint = max_size(self._per_unit({*self.scratch, *self.cut_inputs, *self.cut_outputs}), 1)
        if not self.matmuls:
            return max_size(self.target.l2_bytes // 4 // footprint, 1)
        fitting = self.target.l2_bytes // 2 // estimate(footprint)
        products = [op.result for op in self.matmuls]
        cuts_rows = any(c.type.ndim <= 2 or c.shape[-2] == self.dimension.extent for c in products)
        if self.units != {1} or not cuts_rows:
            return max(fitting, 1)
        width = choose_tile(self.target, products[0].dtype, 8, symbol("n") * 48).width
        panel = max(width, _MIN_MATMUL_ROWS)
        return panel * (_MAX_PANELS_PER_TILE if fitting >= panel or not self.is_transposed() else 1)

    def pays(self, depth: int) -> bool:
        extent = self.dimension.extent
        if not (self.sums or (self.matmuls and self.anchors > 1)) or not self.outputs:
            return False
        if depth and not self._pays_inside_a_tile():
            return False
        summed_bytes = sum(estimate(op.result.type.nbytes) for op in self.sums if op.result in self.outputs)
        if summed_bytes > 32 * self.target.l2_bytes:
            return False
        return not isinstance(extent, int) or extent > estimate(self.step())

    def _pays_inside_a_tile(self) -> bool:
        extent = self.dimension.extent
        spills = estimate(self._per_unit(self.scratch) * extent) > self.target.l2_bytes // 2
        if not spills or not all(isinstance(unit, int) for unit in self.units):
            return False
        return self.step() == 1 or estimate(extent) >= _MIN_INNER_TILES * estimate(self.step())


class _Tiling(Rebuild):
    def __init__(self, graph: Graph, dimension: Dimension, target: Target, depth: int) -> None:
        super().__init__()
        self.graph, self.dimension, self.target, self.depth = graph, dimension, target, depth
        self.values: dict[Value, Value] = {}

    def run(self) -> Graph | None:
        """None if no group along the dimension pays."""
        graph, members = self.graph, self.dimension.members
        if not any(op.name == "matmul" or member.axis is None for op, member in members.items()):
            return None
        bytes_read = (estimate(value.type.nbytes) for op in members for value in op.operands)
        if isinstance(self.dimension.extent, int) and sum(bytes_read) < self.target.l2_bytes // 4:
            return None
        self.readers: dict[Value, list[Op]] = {value: [] for op in graph.ops for value in op.results}
        for op in graph.ops:
            for value in () if op.has("view") else op.operands:
                self.readers.setdefault(view_of(value).source, []).append(op)
        for value in graph.outputs:
            self.readers.setdefault(view_of(value).source, []).append(None)  # type: ignore[arg-type]
        befores, stages = zip(*schedule(graph, self.dimension))
        paying = [group.pays(self.depth) for group in self._groups(stages, stages)]
        if not any(paying):
            return None
        order = {op: position for position, op in enumerate(graph.ops)}
        extended = [
            sorted({*ops, *worth_repeating(ops, self.dimension)}, key=order.__getitem__) if pays else ops
            for ops, pays in zip(stages, paying)
        ]
        with Builder() as builder:
            self.values.update({value: builder.input(value.type, value.name) for value in graph.inputs})
            for before, group, pays in zip(befores, self._groups(stages, extended), paying):
                for op in before if pays else before + group.ops:
                    self._copy(op)
                if pays and group.outputs:
                    _Outliner(self, group).run()
            return builder.finish(list(map(self.value, graph.outputs)), graph.output_names)

    def _groups(self, stages: Sequence[list[Op]], extended: Sequence[list[Op]]) -> list[_Group]:
        """A group runs its `extended` ops. Of those of its own stage, it stores what is read elsewhere."""
        members = self.dimension.members
        wanted = {value for value, ops in self.readers.items() if not all(op in members for op in ops)}
        for ops in map(set, extended):
            reads = (read for op in ops for read in members[op].reads)
            outside = (read for read in reads if read.value.op not in ops or not self.dimension.inside(read))
            wanted.update(view_of(read.value).source for read in outside)
        return [
            _Group(ops, set(ops).difference(own), self.dimension, wanted, self.target)
            for own, ops in zip(stages, extended)
        ]

    def region(self, region: Graph) -> Graph:
        return region

    def value(self, old: Value) -> Value:
        """Views are copied when they are first read."""
        if old not in self.values:
            for op in view_of(old).ops:
                self._copy(op)
        return self.values[old]

    def _copy(self, op: Op) -> None:
        if op.results and op.results[0] in self.values:
            return
        operands = list(map(self.value, op.operands))
        with tagged(op.tags):
            if op.name == "weight":
                results: Sequence[Value] = [self.weight(self.graph, op.attrs["name"])]
            else:
                results = self.visit(op, operands)
        self.values.update(zip(op.results, results))


class _Outliner:
    """Builds one `tile` op. Each chunk of tiles adds to a partial sum of its own, and those are summed."""

    def __init__(self, tiling: _Tiling, group: _Group) -> None:
        self.tiling, self.group, self.extent = tiling, group, group.dimension.extent
        self.step = step = group.step()
        limit = step + 1 if isinstance(step, int) else None
        self.count = 1 if step == 1 else symbol(f"_tile{tiling.depth}", limit)
        self.inner: dict[tuple[Value, int | None], Value] = {}
        self.operands: list[Read] = []

    def run(self) -> None:
        group, members = self.group, self.group.dimension.members
        totals = self._totals()
        with Builder() as body:
            for op in group.ops:
                if op.name != "scatter" or op not in group.sums:
                    self.inner[op.result, members[op].axis] = self._emit(op, members[op].operand_axes)
            # A scatter's operands have to be inputs before any running total is.
            for op in group.sums:
                if op.name == "scatter":
                    self._updates_and_indices(op)
            outputs = [self.inner[value, members[value.op].axis] for value in group.cut_outputs if value.op]
            graph = body.finish(outputs + [self._accumulate(terms) for terms in totals.values()])
        if self.count == 1:
            graph = tile(Legalize()(graph), self.tiling.target, self.tiling.depth + 1)
        cut = [
            *self.operands,
            *(Read(value, members[value.op].axis) for value in group.cut_outputs if value.op),
        ]
        cuts = [None if axis is None else (axis, value.shape[axis] // self.extent) for value, axis, _ in cut]
        with tagged((group.matmuls or group.ops)[0].tags):
            results = dialect.tile.bind(
                *(Tensor(self.tiling.value(read.value)) for read in self.operands),
                regions=(graph,),
                extent=self.extent,
                step=self.step,
                binds=self.count,
                chunks=self._chunks(list(totals)),
                cuts=(*cuts, *[None] * len(totals)),
                transposed=group.is_transposed(),
            )
        self.tiling.values.update(zip(group.cut_outputs, (y.value for y in results)))
        for value, partials in zip(totals, results[len(group.cut_outputs) :]):
            self._finish_sum(value, partials)

    def _totals(self) -> dict[Value, list[Value]]:
        """Each sum that leaves the group, as its terms. Sums that are only added up share a partial."""
        totals = {op.result: [op.result] for op in self.group.sums}
        pending = [value for value in totals if value.op and value.op.name != "scatter"]
        for value in pending:
            user, *others = self.tiling.readers[value]
            if value not in totals or others or not user or user.name != "add" or not user.tags.derived:
                continue
            if user in self.group.dimension.members:
                continue  # A later group may do this addition, and then needs each term.
            sources = [view_of(operand) for operand in user.operands]
            reshapes = all(op.name == "reshape" for view in sources for op in view.ops)
            lone = all(
                v.source in totals and v.source in pending and len(self.tiling.readers[v.source]) == 1
                for v in sources
            )
            if reshapes and lone:
                totals[user.result] = [term for view in sources for term in totals.pop(view.source)]
                pending.append(user.result)
        # The additions that the body now does must not be copied again.
        self.tiling.values.update({value: value for value in pending if value not in totals})
        return totals

    def _accumulate(self, terms: Sequence[Value]) -> Value:
        op, total = terms[0].op, Tensor(current_builder().input(terms[0].type))
        assert op
        with tagged(op.tags):
            if op.name == "scatter":
                operands = [total.value, *self._updates_and_indices(op)]
                return current_builder().emit(op.definition, operands, op.attrs)[0]
            for term in terms:
                total = total + reshape(Tensor(self.inner[term, None]), total.sizes)
            return total.value

    def _updates_and_indices(self, scatter: Op) -> list[Value]:
        axes = self.group.dimension.members[scatter].operand_axes
        return list(map(self._read, scatter.operands[1:], axes[1:]))

    def _finish_sum(self, value: Value, partials: Tensor) -> None:
        assert value.op
        with tagged(value.op.tags):
            total = reshape(reduction.sum.bind(partials, axis=(0,), keepdims=True), value.shape)
            if value.op.name == "scatter" and fill_value(value.op.operands[0]) != 0:
                base = Tensor(self.tiling.value(value.op.operands[0]))
                # Adding 0.0 would lose the sign of a zero that got no update.
                total = base - (0 - total) if is_float(value.dtype) else base + total
        self.tiling.values[value] = total.value

    def _chunks(self, totals: Sequence[Value]) -> Size:
        """It depends on sizes alone, so sums come out the same on any number of threads."""
        tiles = ceil_div(self.extent, self.step)
        if not totals:
            return tiles
        affordable = _PARTIAL_BYTES // (sum(value.type.nbytes for value in totals) * _MIN_CHUNKS + 1)
        return min_size(tiles, min_size(max_size(affordable, 1), _MAX_CHUNKS // _MIN_CHUNKS) * _MIN_CHUNKS)

    def _emit(self, op: Op, axes: Sequence[int | None], axis: int | None = None) -> Value:
        attrs = op.attrs
        if axis is not None and "shape" in attrs:
            attrs = attrs.updated(shape=self._cut_type(op.result, axis).shape)
        operands = list(map(self._read, op.operands, axes))
        is_repeated = op in self.group.repeated and self.group.ops[-1].op_role != "forward"
        with tagged(op.tags._replace(op_role="backward") if is_repeated else op.tags):
            return current_builder().emit(op.definition, operands, attrs)[0]

    def _read(self, value: Value, axis: int | None) -> Value:
        if (value, axis) not in self.inner:
            op = value.op
            if op and op.has("view") and (axes := (None,) if axis is None else operand_axes(op, axis)):
                self.inner[value, axis] = self._emit(op, axes, axis)
            elif op and axis is None and is_repeatable(value):
                self.inner[value, axis] = self._emit(op, ())
            else:
                self.operands.append(Read(value, axis))
                type = value.type if axis is None else self._cut_type(value, axis)
                self.inner[value, axis] = current_builder().input(type)
        return self.inner[value, axis]

    def _cut_type(self, value: Value, axis: int) -> TensorType:
        return value.type.with_size(axis, value.shape[axis] // self.extent * self.count)
