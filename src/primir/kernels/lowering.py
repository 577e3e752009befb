"""Turns a graph of primitives into the kernel dialect."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from primir.ir import Attrs, Builder, Graph, Op, Value, current_builder, current_tags, tagged
from primir.kernels import dialect
from primir.kernels.external import takes_strides
from primir.kernels.fusion import Group, group_ops, is_repeatable, reads_memory
from primir.kernels.indices import Strided, View, view_of
from primir.kernels.matmul import choose_tile
from primir.kernels.narrowing import extracted
from primir.kernels.target import Target
from primir.ops.tensor import Tensor
from primir.rewrite import Rebuild
from primir.shape import Size, symbols_in

# Ops that the driver carries out itself. It hands them whole, dense buffers.
_DRIVER_OPS = frozenset({"weight", "constant", "require", "bind_size", "cond", "while_loop", "scan", "tile"})


class _Layouts(dict[Value, Strided]):
    """Buffers are dense unless they say otherwise. In a transposed tile, a tile's `units` lie innermost."""

    def __init__(self, units: Size = 1, capacity: Size = 1) -> None:
        self.units, self.capacity = units, capacity

    def __missing__(self, value: Value) -> Strided:
        if self.units == 1 or value.shape.count(self.units) != 1:
            return Strided.dense(value.shape)
        axis = value.shape.index(self.units)
        order = [*range(axis), *range(axis + 1, value.type.ndim), axis]
        full = value.type.with_size(axis, self.capacity).shape
        return Strided(value.shape, Strided.dense(full, order).strides)


def lower(graph: Graph, target: Target) -> Graph:
    return _lower(graph, target, _dense(graph.inputs), _dense(graph.outputs), (), _Layouts())


def _dense(values: Sequence[Value]) -> list[Strided]:
    return [Strided.dense(value.shape) for value in values]


def _lower(
    graph: Graph,
    target: Target,
    inputs: Sequence[Strided],
    outputs: Sequence[Strided],
    constant: Collection[int],
    layouts: _Layouts,
    in_place: Sequence[tuple[int, int]] = (),
) -> Graph:
    """`inputs` and `outputs` are layouts. The inputs at the positions in `constant` are weights.

    `in_place` pairs the position of an output with that of the input whose buffer it shares.
    """
    graph = _Placement(layouts).run(graph, inputs, outputs)
    weights = {op.result for op in graph.ops if op.name == "weight"} | {graph.inputs[i] for i in constant}
    running = {graph.outputs[i]: graph.inputs[j] for i, j in in_place}
    return _Outline(graph, target, layouts, weights, running).run()


class _Placement(Rebuild):
    """Adds a copy wherever an op needs a buffer that it would not get, unless another layout avoids it."""

    def __init__(self, layouts: _Layouts) -> None:
        super().__init__()
        self.layouts = layouts

    def run(self, graph: Graph, inputs: Sequence[Strided], outputs: Sequence[Strided]) -> Graph:
        with Builder() as builder:
            values = [builder.input(value.type, value.name) for value in graph.inputs]
            self.layouts.update(zip(values, inputs))
            results: dict[Value, None] = {}
            for value, layout in zip(self.inline(graph, values), outputs):
                while value in results or not self._can_write(value, layout):
                    value = self._copy(value)
                self.layouts[value], results[value] = layout, None
            return builder.finish(list(results), graph.output_names)

    def region(self, region: Graph) -> Graph:
        return region

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if not op.has("view"):
            operands = [
                self._in_memory(value, op, position) if reads_memory(op, position) else value
                for position, value in enumerate(operands)
            ]
        results = super().visit(op, operands)
        cuts = op.attrs["cuts"][len(operands) :] if op.name == "tile" else [None] * len(results)
        for value, cut in zip(results, cuts):
            if value.op and not value.op.has("view") and not _is_kernel(value.op) and cut is None:
                self.layouts[value] = Strided.dense(value.shape)
        return results

    def _can_write(self, value: Value, layout: Strided) -> bool:
        op = value.op
        if op is None or op.has("view") or op.name in ("weight", "constant", "iota"):
            return False
        return self.layouts.get(value, layout) == layout

    def _copy(self, value: Value) -> Value:
        with tagged(value.op.tags if value.op else current_tags()):
            return dialect.copy.bind(Tensor(value)).value

    def _in_memory(self, value: Value, reader: Op, position: int) -> Value:
        view = view_of(value)
        if is_repeatable(view.source):
            usable = False
        elif reader.name == "tile":
            usable = not view.ops and bool(self._fix(value, self.layouts[value]))
        elif not (_is_kernel(reader) or takes_strides(reader)):
            usable = not view.ops and self._fix(value, Strided.dense(value.shape)).is_dense
        else:
            # A matmul reads its first operand one element at a time, so the windows of an image need no copy.
            describe = view.matrix if (reader.name, position) == ("matmul", 0) else view.strided
            usable = describe(self._fix(view.source, self._best_layout(view))) is not None
        if not usable:
            value = self._copy(value)
            self._fix(value, Strided.dense(value.shape))
        return value

    def _fix(self, value: Value, layout: Strided) -> Strided:
        return self.layouts.setdefault(value, layout)

    def _best_layout(self, view: View) -> Strided:
        """Dense, unless storing the source already permuted is what lets a reshape be a view."""
        dense, first = self.layouts[view.source], view.ops[0] if view.ops else None
        if first and first.name == "permute_dims" and view.strided(dense) is None:
            order = first.attrs["axes"]
            if order[-1] == len(order) - 1:
                return Strided.dense(view.source.shape, order)
        return dense


def _is_kernel(op: Op) -> bool:
    return op.name == "copy" or (op.has("primitive") and op.name not in _DRIVER_OPS)


class _Outline:
    """Moves each group into the body of a kernel op."""

    def __init__(
        self,
        graph: Graph,
        target: Target,
        layouts: Mapping[Value, Strided],
        weights: set[Value],
        running: Mapping[Value, Value],
    ) -> None:
        self.graph, self.target, self.layouts, self.weights = graph, target, layouts, weights
        self.running = running
        """For each output that is updated in place, its input."""
        self.order = {op: position for position, op in enumerate(graph.ops)}
        self.values: dict[Value, Value] = {}

    def run(self) -> Graph:
        groups = group_ops(self.graph)
        self.stored = set(self.graph.outputs).union(*(group.sources for group in groups))
        with Builder() as builder:
            self.values.update({value: builder.input(value.type, value.name) for value in self.graph.inputs})
            for group in groups:
                if group.kind == "tile":
                    self._tile(group.ops[0])
                elif group.kind in _DRIVER_OPS:
                    self._keep(group.ops[0])
                else:
                    self._kernel(group)
            return builder.finish(self._lowered(self.graph.outputs), self.graph.output_names)

    def _lowered(self, values: Sequence[Value]) -> list[Value]:
        return [self.values[value] for value in values]

    def _in_place(self, outputs: Sequence[Value], inputs: Sequence[Value]) -> tuple[tuple[int, int], ...]:
        sources = enumerate(map(self.running.get, outputs))
        return tuple((i, inputs.index(x)) for i, x in sources if x and x in inputs)

    def _tile(self, op: Op) -> None:
        (body,), count = op.regions, len(op.operands)
        strides = [self.layouts[value].strides for value in op.operands + op.results]
        totals = _dense(body.inputs[count:])
        inputs = [Strided(value.shape, steps) for value, steps in zip(body.inputs[:count], strides)]
        cut = body.outputs[: len(body.outputs) - len(totals)]
        outputs = [Strided(value.shape, steps) for value, steps in zip(cut, strides[count:])]
        whole = (i for i in range(count) if not op.attrs["cuts"][i])
        constant = [i for i in whole if op.operands[i] in self.weights]
        scratch = _Layouts(op.attrs["binds"], op.attrs["step"]) if op.attrs["transposed"] else _Layouts()
        own = [(len(cut) + i, count + i) for i in range(len(totals))]
        in_place = [*own, *self._in_place(op.results, op.operands)]
        body = _lower(body, self.target, inputs + totals, outputs + totals, constant, scratch, in_place)
        attrs = op.attrs.updated(strides=tuple(strides))
        with tagged(op.tags):
            results = current_builder().emit(op.definition, self._lowered(op.operands), attrs, (body,))
        self.values.update(zip(op.results, results))

    def _keep(self, op: Op) -> None:
        builder = current_builder()
        with tagged(op.tags):
            if op.name == "weight":
                name = op.attrs["name"]
                results: Sequence[Value] = [builder.weight(self.graph.weights[name], name)]
            else:
                regions = tuple(lower(region, self.target) for region in op.regions)
                results = builder.emit(op.definition, self._lowered(op.operands), op.attrs, regions)
        self.values.update(zip(op.results, results))

    def _kernel(self, group: Group) -> None:
        members, inputs = self._members(group)
        outputs = [value for op in reversed(group.ops) for value in op.results if value in self.stored]
        anchor = _anchor(group)
        host = not _is_kernel(anchor)
        outputs = list(anchor.results) if host else outputs
        body = extracted(inputs, members, outputs)
        packed = self._packed_width(anchor, members, outputs) if group.kind == "matmul" else 0
        backend, layout = "reference" if host else "cpu", "packed" if packed else "strided"
        attrs = Attrs(
            op_name=anchor.name if host or group.kind != "loop" else anchor.comp_op_name or anchor.name,
            kernel_name="host" if host else group.kind,
            kernel_key=dialect.KernelKey(backend, layout, anchor.results[0].dtype.name),
            strides=tuple(self.layouts[value].strides for value in inputs + outputs),
            packed=packed,
        )
        if pairs := self._in_place(outputs, inputs):
            attrs = attrs.updated(inplace=pairs)
        with tagged(anchor.tags):
            results = current_builder().emit(dialect.kernel.definition, self._lowered(inputs), attrs, (body,))
        self.values.update(zip(outputs, results))

    def _members(self, group: Group) -> tuple[list[Op], list[Value]]:
        """The group's ops with their views and literals, in order, and the buffers that they read."""
        members = set(group.ops)
        inputs: dict[Value, None] = {}
        for op in sorted(group.ops, key=self.order.__getitem__):
            for view in map(view_of, op.operands):
                members.update(view.ops)
                if view.source.op and is_repeatable(view.source):
                    members.add(view.source.op)
                elif view.source.op not in members:
                    inputs[view.source] = None
        return sorted(members, key=self.order.__getitem__), list(inputs)

    def _packed_width(self, matmul: Op, members: list[Op], outputs: list[Value]) -> int:
        view = view_of(matmul.operands[1])
        operands = (value for op in members if not op.has("view") for value in op.operands)
        readers = sum(view_of(value).source is view.source for value in operands)
        if view.source not in self.weights or readers > 1 or view.repeats:
            return 0
        layout = view.strided()
        if layout is None or symbols_in((*layout.shape, *layout.strides, layout.offset)):
            return 0
        if not self.layouts[outputs[0]].is_dense and self.layouts[outputs[0]].strides[-1] != 1:
            return 0
        (rows, depth), columns = matmul.operands[0].shape[-2:], matmul.result.shape[-1]
        return choose_tile(self.target, matmul.result.dtype, rows, columns, depth).width


def _anchor(group: Group) -> Op:
    """The op that a kernel is named after."""
    if group.kind != "loop":
        return next(op for op in group.ops if op.name == group.kind)
    names = Counter(op.comp_op_name for op in group.ops if op.comp_op_name)

    def prominence(op: Op) -> tuple[int, bool, bool]:
        return names[op.comp_op_name or ""], op.has("reduction"), op.name != "copy"

    return max(group.ops, key=prominence)
