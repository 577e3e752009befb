"""Changes a graph op by op: a builder with insertion points and use lists."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from primir.errors import ArgumentError
from primir.ir import Builder, Graph, Op, TensorType, Value, current_tags, tagged


class GraphEditor:
    """Edits a copy of a graph. Inserting and erasing cost the same wherever in the graph they happen."""

    def __init__(self, graph: Graph) -> None:
        self._builder = builder = Builder()
        builder.weights.update(graph.weights)
        # The ops form a ring, in which None stands for both ends.
        self._next: dict[Op | None, Op | None] = {None: None}
        self._previous: dict[Op | None, Op | None] = {None: None}
        self._uses: dict[Value, dict[Op, None]] = {}
        self._insertions: dict[Op, object] = {}
        self._is_inserting = False
        values = {value: self.add_input(value.type, value.name) for value in graph.inputs}
        for old in graph.ops:
            op = Op(
                old.definition, tuple([values[v] for v in old.operands]), old.attrs, old.regions, old.tags
            )
            op.results = tuple([builder.new_value(value.type, op, value.name) for value in old.results])
            values.update(zip(old.results, op.results))
            self._link(op, None)
        self.outputs = [values[value] for value in graph.outputs]
        self.output_names = list(graph.output_names)

    @property
    def inputs(self) -> list[Value]:
        return list(self._builder.inputs)

    @property
    def ops(self) -> list[Op]:
        """The ops as they stand now. Later edits leave the list as it is."""
        ops, op = [], self._next[None]
        while op:
            ops.append(op)
            op = self._next[op]
        return ops

    def uses(self, value: Value) -> list[Op]:
        """The ops that read `value`. Being an output is not listed."""
        return list(self._uses[self._own(value)])

    def add_input(self, type: TensorType, name: str = "") -> Value:
        self._uses[value := self._builder.input(type, name)] = {}
        return value

    @contextmanager
    def inserting(self, anchor: Op | None, after: bool = False) -> Iterator[None]:
        """Ops built in the block go beside `anchor` and take its tags, or else go to the end."""
        if self._is_inserting:
            raise ArgumentError("insertion points do not nest")
        self._check(anchor)
        builder, insertion = self._builder, object()
        builder.restart()
        self._is_inserting = True
        try:
            with builder, tagged(anchor.tags if anchor else current_tags()):
                yield
        finally:
            self._is_inserting = False
        successor = self._next[anchor] if after else anchor
        for op in builder.ops:
            self._link(op, successor)
            self._insertions[op] = insertion

    def replace_uses(self, old: Value, new: Value) -> None:
        """Has ops and outputs read `new` instead, except the ops that were inserted together with `new`."""
        if self._own(old).type is not self._own(new).type:
            raise ArgumentError(f"a value of type {new.type} cannot replace one of type {old.type}")
        together = self._insertions.get(new.op) if new.op else None
        for op in self.uses(old):
            if together is None or self._insertions.get(op) is not together:
                self.set_operands(op, [new if value is old else value for value in op.operands])
        if old in self.outputs:
            self.outputs = [new if value is old else value for value in self.outputs]

    def set_operands(self, op: Op, operands: Sequence[Value]) -> None:
        self._check(op)
        operands = tuple(map(self._own, operands))
        for value in op.operands:
            self._uses[value].pop(op, None)
        op.operands = operands
        for value in operands:
            self._uses[value][op] = None

    def erase(self, op: Op) -> None:
        """Removes an op that nothing reads."""
        self._check(op)
        for value in op.results:
            if self._uses[value] or value in self.outputs:
                reader = next((user.describe() for user in self._uses[value]), "an output")
                raise ArgumentError(f"{op.describe()} cannot be erased, since {reader} reads it")
        self.set_operands(op, ())
        for value in op.results:
            del self._uses[value]
        before, after = self._previous.pop(op), self._next.pop(op)
        self._next[before], self._previous[after] = after, before

    def graph(self) -> Graph:
        """The graph as it stands, without dead ops. It shares nothing that later edits change."""
        outputs = list(map(self._own, self.outputs))
        graph = Graph(self.inputs, self.ops, outputs, self._builder.weights, tuple(self.output_names))
        self._check_order(graph)
        copy = GraphEditor(graph)
        return Graph(copy.inputs, copy.ops, copy.outputs, dict(graph.weights), graph.output_names).pruned()

    def _check_order(self, graph: Graph) -> None:
        defined = set(graph.inputs)
        for op in graph.ops:
            if not defined.issuperset(op.operands):
                raise ArgumentError(f"{op.describe()} reads a value that is made after it; insert earlier")
            defined.update(op.results)

    def _link(self, op: Op, successor: Op | None) -> None:
        for value in op.operands:
            self._uses[self._own(value)][op] = None
        self._uses.update({value: {} for value in op.results})
        before = self._previous[successor]
        self._previous[op], self._next[op] = before, successor
        self._next[before] = self._previous[successor] = op

    def _check(self, op: Op | None) -> None:
        if op not in self._next:
            raise ArgumentError(f"{op!r} is not one of editor.ops: it is erased, or belongs to another graph")

    def _own(self, value: Value) -> Value:
        if value not in self._uses:
            raise ArgumentError(f"{value!r} is erased, of another graph, or in a block that has not ended")
        return value
