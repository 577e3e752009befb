"""What one rank does in a step: the segments that it runs, and the arrays that it sends and combines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from primir.distributed import world
from primir.distributed.segments import Segment
from primir.ir import Graph, Op, Value
from primir.runtime import runner_for
from primir.runtime.runner import Runner
from primir.shape import evaluate

Slots = list[Any]
Key = tuple[Value, int | None]
"""A value on one micro-batch, or on all."""
Action = Callable[[Slots], None]


class Task(NamedTuple):
    segment: Segment
    micro_batch: int


class Round(NamedTuple):
    """A phase as it runs: all ranks' tasks, each after those that it needs, and then the collectives."""

    tasks: list[Task]
    collectives: list[Op]


@dataclass
class Scheme:
    """How a program is spread over the ranks."""

    graph: Graph
    rounds: list[Round]
    micro_batches: int
    owners: Mapping[Value, int]
    """The rank of each value that only one computes. With none, ranks differ in their rows alone."""
    shared: Sequence[bool]
    """For each output, whether every rank gets it."""
    keeps_rows: bool = False
    """Whether a result with rows has only this rank's."""

    @property
    def tasks(self) -> list[Task]:
        return [task for round in self.rounds for task in round.tasks]


class Plan:
    """Arrays pass between actions in numbered slots, so that a step does next to no work in Python."""

    def __init__(self, scheme: Scheme, batch: Sequence[int], backend: str) -> None:
        self.scheme, self.backend = scheme, backend
        graph, count = scheme.graph, scheme.micro_batches
        self._varying = {graph.inputs[position] for position in batch}
        self._varying.update(v for task in scheme.tasks if task.micro_batch for v in task.segment.outputs)
        self._slots: dict[Hashable, int] = defaultdict(lambda: len(self._slots))
        self._slots.update({(value, None): position for position, value in enumerate(graph.inputs)})
        self._pieces = [(p, m, self._slot(graph.inputs[p], m)) for p in batch for m in range(count)]
        self._readers = self._find_readers()
        owners = scheme.owners
        sent = (v for (v, _), ranks in self._readers.items() if v in owners and ranks - {owners[v]})
        self._tags = {value: tag for tag, value in enumerate(dict.fromkeys(sent), world.FIRST_PIPELINE_TAG)}
        self._runners: dict[Segment, tuple[Runner, list[str]]] = {}
        self._carriers: set[tuple[str, int]] = set()
        self._arriving: set[Key] = set()
        self._steps: list[tuple[Action, list[int]]] = []
        for round in scheme.rounds:
            for task in round.tasks:
                if task.segment.rank in (None, world.RANK):
                    self._add_task(task, round.collectives)
            for op in round.collectives:
                if scheme.owners.get(op.result, world.RANK) == world.RANK:
                    self._add_collective(op)
        self._outputs = [
            self._read(value, 0) if is_shared or scheme.owners[value] == world.RANK else None
            for value, is_shared in zip(graph.outputs, scheme.shared)
        ]
        self._actions = self._with_lifetimes()

    def _key(self, value: Value, micro_batch: int) -> Key:
        return value, micro_batch if value in self._varying else None

    def _slot(self, value: Value, micro_batch: int) -> int:
        return self._slots[self._key(value, micro_batch)]

    def _find_readers(self) -> dict[Key, set[int]]:
        readers: dict[Key, set[int]] = defaultdict(set)
        scheme, everyone = self.scheme, range(world.SIZE)
        for segment, micro_batch in scheme.tasks:
            for value in segment.inputs:
                ranks = everyone if segment.rank is None else [segment.rank]
                readers[self._key(value, micro_batch)].update(ranks)
        for value, is_shared in zip(scheme.graph.outputs, scheme.shared):
            readers[self._key(value, 0)].update(everyone if is_shared else ())
        return dict(readers)

    def _read(self, value: Value, micro_batch: int) -> int:
        key, owner = self._key(value, micro_batch), self.scheme.owners.get(value, world.RANK)
        if owner != world.RANK and key not in self._arriving:
            self._arriving.add(key)
            slot = self._slots[key]
            self._steps.append((partial(_receive, slot, value.dtype, owner, self._tags[value]), [slot]))
        return self._slots[key]

    def _publish(self, value: Value, micro_batch: int) -> None:
        key = self._key(value, micro_batch)
        for rank in sorted(self._readers.get(key, set()) - {world.RANK}) if value in self._tags else ():
            slot = self._slots[key]
            self._steps.append((partial(_send, slot, rank, self._tags[value]), [slot]))

    def _add_task(self, task: Task, collectives: Sequence[Op]) -> None:
        segment, micro_batch = task
        if segment not in self._runners:
            graph, symbols = segment.graph(self.scheme.graph)
            self._runners[segment] = runner_for(self.backend)(graph), symbols
        runner, symbols = self._runners[segment]
        self._carriers.update((name, micro_batch) for name in symbols)
        inputs = [self._read(value, micro_batch) for value in segment.inputs]
        inputs += [self._slots[name, micro_batch] for name in symbols]
        outputs = [self._slot(value, micro_batch) for value in segment.outputs]
        self._steps.append((partial(_run, runner, inputs, outputs), inputs + outputs))
        for value in segment.outputs:
            self._publish(value, micro_batch)
        for op in collectives:
            if op.name == "all_reduce" and op.operands[0] in segment.outputs:
                part, total = self._slot(op.operands[0], micro_batch), self._slot(op.result, 0)
                combine = world.REDUCTIONS[op.attrs["op"]] if micro_batch else None
                self._steps.append((partial(_accumulate, combine, part, total), [part, total]))

    def _add_collective(self, op: Op) -> None:
        total, spans_ranks = self._slot(op.result, 0), op.result not in self.scheme.owners
        if op.name == "all_gather":
            parts = [self._slot(op.operands[0], m) for m in range(self.scheme.micro_batches)]
            across_ranks = spans_ranks and not self.scheme.keeps_rows
            gather = partial(_gather, parts, total, op.attrs["axis"], across_ranks)
            self._steps.append((gather, [*parts, total]))
        elif spans_ranks:
            self._steps.append((partial(_all_reduce, total, op.attrs["op"]), [total]))
        self._publish(op.result, 0)

    def _with_lifetimes(self) -> list[tuple[Action, list[int]]]:
        """Each action, with the slots that nothing after it uses."""
        live, actions = set(self._outputs), []
        for action, used in reversed(self._steps):
            actions.append((action, [slot for slot in set(used) if slot not in live]))
            live.update(used)
        return actions[::-1]

    def ranks_reading(self, position: int) -> Collection[int]:
        """The ranks that need an input."""
        value = self.scheme.graph.inputs[position]
        return range(world.SIZE) if value in self._varying else self._readers.get((value, None), ())

    def blank(self, sizes: Sequence[Mapping[str, int]]) -> Slots:
        """The slots before a step, given each micro-batch's sizes. One that awaits an array has its shape."""
        slots: Slots = [None] * len(self._slots)
        for name, micro_batch in self._carriers:
            slots[self._slots[name, micro_batch]] = np.empty((0, sizes[micro_batch][name]), bool)
        for value, m in self._arriving:
            slots[self._slots[value, m]] = [evaluate(size, sizes[m or 0]) for size in value.shape]
        return slots

    def run(self, blank: Slots, arrays: Sequence[np.ndarray], cuts: Mapping[int, Sequence[slice]]) -> Slots:
        """The outputs, with None for those that stay on another rank. `cuts` make the micro-batches."""
        slots = [*arrays, *blank[len(arrays) :]]
        for position, micro_batch, slot in self._pieces:
            slots[slot] = arrays[position][cuts[position][micro_batch]]
        for action, finished in self._actions:
            action(slots)
            for slot in finished:
                slots[slot] = None
        world.finish_sending()
        return [None if slot is None else slots[slot] for slot in self._outputs]


def _run(runner: Runner, inputs: list[int], outputs: list[int], slots: Slots) -> None:
    arrays = [slots[slot] for slot in inputs]
    for slot, result in zip(outputs, runner.shortcut(arrays) or runner(arrays)):
        slots[slot] = result


def _accumulate(combine: np.ufunc | None, part: int, total: int, slots: Slots) -> None:
    if combine is None:
        slots[total] = slots[part]
    else:
        with np.errstate(all="ignore"):
            combine(slots[total], slots[part], out=slots[total])


def _all_reduce(total: int, op: str, slots: Slots) -> None:
    slots[total] = world.all_reduce(slots[total], op)


def _gather(parts: list[int], total: int, axis: int, spans_ranks: bool, slots: Slots) -> None:
    pieces = [slots[part] for part in parts]
    rows = pieces[0] if spans_ranks and len(pieces) == 1 else np.concatenate(pieces, axis)
    if spans_ranks:
        rows = world.all_gather(rows, axis, world.agree("gathering a result", rows.shape[axis]))
    slots[total] = rows


def _send(slot: int, destination: int, tag: int, slots: Slots) -> None:
    world.send(slots[slot], destination, tag)


def _receive(slot: int, dtype: np.dtype, source: int, tag: int, slots: Slots) -> None:
    slots[slot] = world.recv(slots[slot], dtype, source, tag)
