"""Chooses which forward values the backward pass keeps, and which it computes again.

The choice is a minimum cut between the values that cannot be computed again and the ops that read them late.
Cutting at a value keeps it, at the price of writing and reading its bytes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from primir.ir import Graph, Op, Value
from primir.shape import estimate
from primir.transforms.replay import Joint, replay

# Moving a byte to or from memory takes about as long as passing this many through a cheap vector op.
_MOVE_COST = 8
# A larger network keeps its values, since max-flow is not linear.
_MAX_NETWORK_VALUES = 2000

_SOURCE, _SINK = "source", "sink"


def _bytes(value: Value) -> int:
    return estimate(value.type.nbytes)


def _fuses(op: Op) -> bool:
    """Whether the op can take its operands from registers."""
    return op.has("elementwise") or op.has("reduction")


def _is_cheap(op: Op) -> bool:
    arithmetic = op.has("elementwise") and op.has("exact") and not op.has("may_fail") and op.name != "fmod"
    return arithmetic or op.name in ("fma", "bitcast", "iota")


class _Cut:
    def __init__(self, joint: Joint) -> None:
        self.joint = joint
        self.in_memory = joint.outputs.union(*(reads for op, reads in joint.reads.items() if not _fuses(op)))
        """Values that are written whether or not they are kept."""
        late_reads = (reads for op, reads in joint.reads.items() if op in joint.late)
        self.read_late = dict.fromkeys(value for reads in late_reads for value in reads)

    def is_optional(self, value: Value) -> bool:
        repeatable = value not in self.in_memory and self.joint.is_repeatable(value)
        return repeatable and value.op is not None and _is_cheap(value.op)

    def networks(self) -> list[list[Op]]:
        """The ops that may be repeated, in groups that share no value and so are cut one by one."""
        ops = self.joint.missing(self.read_late, self.is_optional)
        touching = defaultdict(list)
        for op in ops:
            for value in self._values([op]):
                touching[value].append(op)
        groups = []
        while touching:
            group: dict[Op, None] = {}
            pending = touching.popitem()[1]
            while pending:
                group[op := pending.pop()] = None
                pending += [other for value in self._values([op]) for other in touching.pop(value, ())]
            groups.append(list(group))
        return groups

    def _values(self, ops: Iterable[Op]) -> list[Value]:
        """What the ops read and give, without scalars, which cost nothing and would join every group."""
        operands = (v for op in ops for v in (*self.joint.reads[op], op.result))
        return [v for v in dict.fromkeys(operands) if v.type.numel != 1]

    def price(self, value: Value) -> int:
        is_written = value in self.in_memory or value.op is None or value.op.name in ("weight", "constant")
        return _bytes(value) * _MOVE_COST * (1 if is_written else 2)

    def _is_minimal(self, ops: list[Op]) -> bool:
        """A quick proof that no cut beats the values read now: each has a path of its own, never cheaper."""
        optional, taken = {op.result: op for op in ops}, set()
        for value in filter(self.read_late.__contains__, optional):
            price = self.price(value)
            while value in optional:
                free = [
                    v for v in self.joint.reads[optional[value]] if v not in taken and v not in self.read_late
                ]
                if not free or self.price(value := max(free, key=self.price)) < price:
                    return False
                taken.add(value)
        return True

    def repeated(self, ops: list[Op], least_gain: int) -> set[Value]:
        """The results of `ops` that lie behind the cheapest cut."""
        values = self._values(ops)
        at_stake = sum(self.price(op.result) for op in ops if op.result in self.read_late)
        if at_stake <= least_gain * _MOVE_COST or len(values) > _MAX_NETWORK_VALUES or self._is_minimal(ops):
            return set()

        import networkx

        # Value i is made at node 2i and used at node 2i + 1. An edge without a capacity cannot be cut.
        made = {value: 2 * position for position, value in enumerate(values)}
        network, results = networkx.DiGraph(), {op.result: op for op in ops}
        network.add_nodes_from([_SOURCE, _SINK])
        for value, node in made.items():
            network.add_edge(node, node + 1, capacity=self.price(value))
            if value in self.read_late:
                network.add_edge(node + 1, _SINK)
            if op := results.get(value):
                network.add_edge(_SOURCE, node, capacity=_bytes(value))
                network.add_edges_from((made[v] + 1, node) for v in self.joint.reads[op] if v in made)
            else:
                network.add_edge(_SOURCE, node)
        _, (_, behind) = networkx.minimum_cut(network, _SOURCE, _SINK)
        return {value for value, node in made.items() if node in behind}


def recompute_cheap(graph: Graph, least_gain: int = 0) -> Graph:
    """Repeats cheap element-wise ops in a decomposed graph's backward pass, where that moves fewer bytes.

    A group of ops whose kept values move no more than `least_gain` bytes is left alone, as are regions.
    With nothing to gain, the result is `graph` itself.
    """
    if not any(op.op_role == "backward" for op in graph.ops):
        return graph
    joint = Joint(graph)
    cut = _Cut(joint)
    missing = set().union(*(cut.repeated(ops, least_gain) for ops in cut.networks()))
    plan = {}
    for op, reads in joint.reads.items():
        if op in joint.late and (repeated := joint.missing(reads, missing.__contains__)):
            plan[op] = repeated
            missing.difference_update(again.result for again in repeated)
    return replay(joint, plan)
