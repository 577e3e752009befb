"""Recompute under a limit on working memory: the most bytes of intermediate values that are alive at once.

The graph is played through in order. Whenever it would pass the limit, it drops the forward value that is
cheapest to get back for the memory and time that it frees, and computes it again when it is next read.
A value among dropped neighbours is dear, so those that stay spread out as checkpoints, on several levels
if need be.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from primir.errors import ArgumentError, OutOfMemoryError
from primir.ir import Graph, Op, Value
from primir.shape import Size, evaluate, symbols_in
from primir.transforms.replay import Joint, Plan, replay

# A plan may repeat the forward pass this many times over.
_MAX_REPEATS = 8
# A matmul does about this many multiply-adds in the time that an element-wise op takes per element.
_MATMUL_SPEEDUP = 16


class _Policy(NamedTuple):
    drops_spent: bool
    """Whether a value goes once no op reads it, or may stay as a checkpoint."""
    distance_power: float
    """How much it counts that a value's next use is far off."""


# No greedy choice is best for every graph, so each of these gets a try.
_POLICIES = (_Policy(True, 1.0), _Policy(True, 0.5), _Policy(False, 0.5))


class _Timeline:
    """The sizes, costs and uses of a graph's stored values. A step is an op's position."""

    def __init__(self, graph: Graph, sizes: Mapping[str, int]) -> None:
        self.joint = joint = Joint(graph)
        self.sizes = sizes
        self.ops = list(joint.reads)
        self.bytes = {
            value: self._number(value.type.nbytes)
            for op in self.ops
            if op.name not in ("weight", "constant")
            for value in op.results
            if value not in joint.outputs
        }
        """For each value that counts as working memory."""
        self.cost = {value: self._cost(value) for value in self.bytes if joint.is_repeatable(value)}
        self.uses: dict[Value, list[int]] = defaultdict(list)
        self.neighbours: dict[Value, list[Value]] = defaultdict(list)
        self.held_until: dict[Value, int] = defaultdict(int)
        """The last forward op that reads a value."""
        for step, op in enumerate(self.ops):
            for value in joint.reads[op]:
                self.uses[value].append(step)
                if op not in joint.late:
                    self.held_until[value] = step
        self.horizon = self._horizons()
        """The last step that needs a value, if only to compute another again."""

    def _number(self, size: Size) -> int:
        if unknown := symbols_in([size]) - self.sizes.keys():
            name = min(unknown)
            raise ArgumentError(
                f"a budget needs every size, but {name} is symbolic; pass sizes={{{name!r}: ...}}"
            )
        return evaluate(size, self.sizes)

    def _cost(self, value: Value) -> float:
        assert value.op
        elements = max(self._number(v.type.numel) for v in (value, *value.op.operands))
        if value.op.name != "matmul":
            return elements
        return elements + self._number(value.type.numel * value.op.operands[0].shape[-1]) / _MATMUL_SPEEDUP

    def _horizons(self) -> dict[Value, int]:
        horizon = {value: steps[-1] for value, steps in self.uses.items()}
        for step, op in reversed(list(enumerate(self.ops))):
            for value in op.results:
                horizon.setdefault(value, step)
                for operand in self.joint.reads[op] if value in self.cost else ():
                    horizon[operand] = max(horizon[operand], horizon[value])
                    self.neighbours[operand].append(value)
                    self.neighbours[value].append(operand)
        return horizon

    def peak(self) -> int:
        change: Counter[int] = Counter()
        for step, op in enumerate(self.ops):
            for value in op.results:
                change[step] += self.bytes.get(value, 0)
                change[max(self.uses[value], default=step) + 1] -= self.bytes.get(value, 0)
        alive = peak = 0
        for step in range(len(self.ops)):
            alive += change[step]
            peak = max(peak, alive)
        return peak


class _DoesNotFit(Exception):
    pass


class _Rehearsal:
    """One play of the graph under a budget. It ends with a `plan`, or raises `_DoesNotFit`."""

    def __init__(self, timeline: _Timeline, budget: int, policy: _Policy) -> None:
        self.timeline, self.joint, self.free, self.policy = timeline, timeline.joint, budget, policy
        self.alive: dict[Value, None] = {}
        self.dropped: set[Value] = set()
        self.plan: dict[Op, list[Op]] = {}
        self.work = 0.0
        expiring = defaultdict(list)
        for value in timeline.bytes:
            expiring[timeline.horizon[value]].append(value)
        limit = _MAX_REPEATS * sum(timeline.cost.values())
        for step, op in enumerate(timeline.ops):
            self._run(op, step)
            if self.work > limit:
                raise _DoesNotFit
            for value in expiring[step]:
                self._release(value)
                self.dropped.discard(value)

    def _run(self, op: Op, step: int) -> None:
        if repeated := self.joint.missing(self.joint.reads[op], self.dropped.__contains__):
            self.plan[op] = repeated
            self.work += sum(self.timeline.cost[again.result] for again in repeated)
        awaited = Counter(value for each in (*repeated, op) for value in self.joint.reads[each])
        for each in (*repeated, op):
            results = [value for value in each.results if value in self.timeline.bytes]
            self.free -= sum(self.timeline.bytes[value] for value in results)
            self.dropped.difference_update(results)
            while self.free < 0:
                self._drop(self._least_valuable(step, awaited))
            self.alive.update(dict.fromkeys(results))
            awaited.subtract(self.joint.reads[each])
            for value in self.joint.reads[each] if self.policy.drops_spent else ():
                if self._can_drop(value, step + 1, awaited) and self.timeline.uses[value][-1] <= step:
                    self._drop(value)

    def _can_drop(self, value: Value, step: int, awaited: Counter[Value]) -> bool:
        return value in self.timeline.cost and not awaited[value] and self.timeline.held_until[value] < step

    def _drop(self, value: Value) -> None:
        self._release(value)
        self.dropped.add(value)

    def _release(self, value: Value) -> None:
        if value in self.alive:
            del self.alive[value]
            self.free += self.timeline.bytes[value]

    def _least_valuable(self, step: int, awaited: Counter[Value]) -> Value:
        timeline = self.timeline
        gaps: dict[Value, tuple[Value, float]] = {}

        def worth(value: Value) -> float:
            nearby = {self._gap(v, gaps) for v in timeline.neighbours[value] if v in self.dropped}
            later = timeline.uses[value][bisect_left(timeline.uses[value], step) :]
            distance = 1 + (later[0] if later else timeline.horizon[value]) - step
            cost = timeline.cost[value] + math.fsum(cost for _, cost in nearby)
            return cost / (timeline.bytes[value] * distance**self.policy.distance_power)

        candidates = [v for v in self.alive if timeline.bytes[v] and self._can_drop(v, step, awaited)]
        if not candidates:
            raise _DoesNotFit
        return min(candidates, key=worth)

    def _gap(self, start: Value, gaps: dict[Value, tuple[Value, float]]) -> tuple[Value, float]:
        """A name for the connected dropped values around `start`, and what they cost together."""
        if start not in gaps:
            members, pending = {start}, [start]
            while pending:
                found = self.dropped.intersection(self.timeline.neighbours[pending.pop()]) - members
                members |= found
                pending += found
            cost = math.fsum(self.timeline.cost[member] for member in members)
            gaps.update(dict.fromkeys(members, (start, cost)))
        return gaps[start]


def _plan(timeline: _Timeline, budget: int) -> Plan | None:
    fitting = []
    for policy in _POLICIES:
        try:
            fitting.append(_Rehearsal(timeline, budget, policy))
        except _DoesNotFit:
            continue
    return min(fitting, key=lambda rehearsal: rehearsal.work).plan if fitting else None


def working_memory(graph: Graph, sizes: Mapping[str, int]) -> int:
    """The peak in bytes when the ops run one by one. Inputs, weights, outputs and views do not count."""
    return _Timeline(graph, sizes).peak()


def fit_budget(graph: Graph, budget: int, sizes: Mapping[str, int]) -> Graph:
    """Repeats forward ops of a decomposed graph until its working memory is at most `budget` bytes."""
    timeline = _Timeline(graph, sizes)
    enough = timeline.peak()
    if enough <= budget:
        return graph
    if (plan := _plan(timeline, budget)) is not None:
        return replay(timeline.joint, plan, separate=True)
    too_little = budget
    while enough - too_little > max(1, enough // 100):
        middle = (too_little + enough) // 2
        if _plan(timeline, middle) is None:
            too_little = middle
        else:
            enough = middle
    raise OutOfMemoryError(
        f"recompute cannot meet a budget of {budget} bytes; the least that it found is {enough} bytes"
    )
