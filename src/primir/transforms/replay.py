"""What both kinds of recompute share: a view of a graph by stored values, and the pass that repeats ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from primir.ir import Graph, Op, Value, tagged
from primir.rewrite import Rebuild

Plan = Mapping[Op, Sequence[Op]]
"""The forward ops to run again just before a late op, in order."""


class Joint:
    """A forward and backward graph. A view is no value of its own here: it stands for what it looks into."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.late: set[Op] = set()
        """The ops that are not of the forward role, and all that follow from them."""
        self.reads: dict[Op, list[Value]] = {}
        """For each op that is not a view, in order, the stored values that it reads."""
        self._viewed: dict[Value, Value] = {}
        for op in graph.ops:
            if op.op_role != "forward" or any(value.op in self.late for value in op.operands):
                self.late.add(op)
            if op.has("view"):
                self._viewed[op.result] = self.stored(op.operands[0])
            else:
                self.reads[op] = list(dict.fromkeys(map(self.stored, op.operands)))
        self.outputs = set(map(self.stored, graph.outputs))

    def stored(self, value: Value) -> Value:
        return self._viewed.get(value, value)

    def is_repeatable(self, value: Value) -> bool:
        op = value.op
        return (
            op is not None
            and op not in self.late
            and len(op.results) == 1
            and not (op.regions or op.has("ordered") or op.has("literal") or op.name == "weight")
            and value not in self.outputs
        )

    def missing(self, values: Iterable[Value], is_missing: Callable[[Value], bool]) -> list[Op]:
        """The ops that give the missing ones of `values`, after those that give their missing operands."""
        order: dict[Op, None] = {}
        pending = [(value, False) for value in values][::-1]
        while pending:
            value, is_ready = pending.pop()
            if value.op is None or value.op in order or not is_missing(value):
                continue
            if is_ready:
                order[value.op] = None
            else:
                pending += [(value, True), *((operand, False) for operand in self.reads[value.op][::-1])]
        return list(order)


class _Replay(Rebuild):
    def __init__(self, joint: Joint, plan: Plan, separate: bool) -> None:
        super().__init__()
        self.joint, self.plan, self.separate = joint, plan, separate
        self.mark = 1 + max(op.tags.recompute for op in joint.graph.ops)
        self.first: dict[Value, Value] = {}
        self.again: dict[Value, Value] = {}

    def region(self, region: Graph) -> Graph:
        return region

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        self.first.update(zip(op.operands, operands))
        if op in self.joint.late and not op.has("view"):
            for repeated in self.plan.get(op, ()):
                latest = list(map(self._latest, repeated.operands))
                self.again[repeated.result] = self._repeat(repeated, latest)
            operands = list(map(self._latest, op.operands))
            self.mark += self.separate and op in self.plan
        return super().visit(op, operands)

    def _repeat(self, op: Op, operands: list[Value]) -> Value:
        tags = op.tags if op in self.joint.late else op.tags._replace(op_role="backward", recompute=self.mark)
        with tagged(tags):
            return super().visit(op, operands)[0]

    def _latest(self, value: Value) -> Value:
        """The last computation of `value`, with any views of it taken anew."""
        stored = self.joint.stored(value)
        if stored not in self.again:
            return self.first[value]
        views = []
        while value is not stored and value.op:
            views.append(value.op)
            value = value.op.operands[0]
        latest = self.again[stored]
        for view in reversed(views):
            latest = self._repeat(view, [latest])
        return latest


def replay(joint: Joint, plan: Plan, separate: bool = False) -> Graph:
    """The graph with the plan's ops repeated. Late ops read the latest computation of each value.

    With `separate`, each entry of the plan gets a tag of its own, so that it may repeat an op once more.
    """
    return _Replay(joint, plan, separate)(joint.graph) if plan else joint.graph
