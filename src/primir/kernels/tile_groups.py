"""Finds tile groups: ops that are independent along one dimension (points, tokens, heads), or sum over it.

A thread can run a whole group on a few rows at a time, so that what lies between its ops stays in cache.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from primir.ir import Graph, Op, Value
from primir.kernels.axes import OperandAxes, leading_axis, operand_axes, summed_axes
from primir.kernels.indices import view_of
from primir.kernels.target import Target
from primir.shape import Size, estimate, exact_quotient

_MAX_NARROW = 128
_MIN_REPEATED_WIDTH = 8
_MAX_REPEATED_WEIGHTS = 2048


class Read(NamedTuple):
    """What an operand comes down to once views are seen through: a value, whole or along an axis."""

    value: Value
    axis: int | None
    sizes: tuple[Size, ...] = ()
    """Of the axis, in each view on the way."""


def read_of(value: Value, axis: int | None) -> Read:
    sizes = []
    while axis is not None:
        sizes.append(value.shape[axis])
        if not (value.op and value.op.has("view")) or (axes := operand_axes(value.op, axis)) is None:
            return Read(value, axis, tuple(sizes))
        value, axis = value.op.operands[0], axes[0]
    return Read(view_of(value).source, None, tuple(sizes))


class Member(NamedTuple):
    """How an op takes part. `axis` is its result's, or None if its result is a sum over the dimension."""

    axis: int | None
    operand_axes: OperandAxes
    reads: tuple[Read, ...]


@dataclass
class Dimension:
    extent: Size = 0
    members: dict[Op, Member] = field(default_factory=dict)

    def inside(self, read: Read) -> bool:
        """Whether a tile of the read value is made by the same tile of a member."""
        member = self.members.get(read.value.op) if read.value.op else None
        return member is not None and read.axis is not None and member.axis == read.axis


def find_dimensions(graph: Graph, target: Target, is_nested: bool) -> list[Dimension]:
    """The dimensions along which ops could be tiled, those that cover the most bytes first."""
    parents: dict[Hashable, Hashable] = {}

    def find(node: Hashable) -> Hashable:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node] = parents[parent]
            node = parents[node]
        return node

    candidates = [(op, member) for op in graph.ops for member in _roles(op, target, is_nested)]
    for op, member in candidates:
        for read in member.reads:
            if read.axis is not None:
                parents[find((read.value, read.axis))] = find((op.result, member.axis))
    dimensions: dict[Hashable, Dimension] = defaultdict(Dimension)
    for op, member in candidates:
        dimensions[find((op.result, member.axis))].members.setdefault(op, member)
    # Along the rows of an image, each window would end a group.
    slid = {op.result.shape[op.attrs["axis"]] for op in graph.ops if op.name == "windows"}
    uses = graph.uses()
    for dimension in dimensions.values():
        for op in [op for op in dimension.members if _fuses_outside(op, dimension, uses[op.result])]:
            del dimension.members[op]
        reads = (read for member in dimension.members.values() for read in member.reads)
        sizes = {size for read in reads for size in read.sizes}
        smallest = min(sizes, key=lambda size: (estimate(size), str(size)), default=0)
        if smallest not in slid and all(exact_quotient(size, smallest) is not None for size in sizes):
            dimension.extent = smallest
    return sorted((d for d in dimensions.values() if d.extent != 0), key=lambda d: -_bytes_covered(d))


def _fuses_outside(op: Op, dimension: Dimension, users: Sequence[Op]) -> bool:
    """A bias after a matmul outside the group, or a piece of a concat there, costs nothing where it is."""
    cut = [read.value for read in dimension.members[op].reads if read.axis is not None]
    before = [cut[0].made_by("matmul")] if len(cut) == 1 else []
    after = [user for user in users if user.name == "concat" and len(users) == 1]
    return op.has("elementwise") and any(host and host not in dimension.members for host in before + after)


def _bytes_covered(dimension: Dimension) -> int:
    reads = (read for member in dimension.members.values() for read in member.reads if read.axis is not None)
    return sum(estimate(read.value.type.nbytes) for read in reads)


def _roles(op: Op, target: Target, is_nested: bool) -> Iterator[Member]:
    if len(op.results) != 1 or not op.operands or op.has("view") or op.result.type.numel == 0:
        return
    # Every tile goes over all of a shared matrix or a sum, so a large one is left to ordinary blocking.
    limit = target.l2_bytes // 4
    axis = leading_axis(op.result.shape)
    if axis is not None and (axes := operand_axes(op, axis)):
        reads = tuple(map(read_of, op.operands, axes))
        shared = (read.value for read in reads if read.axis is None)
        is_small = all(estimate(value.type.nbytes) <= limit for value in shared)
        fits = op.name != "matmul" or is_small or (is_nested and _is_narrow(op))
        if fits and not _cuts_windows(reads):
            yield Member(axis, axes, reads)
    if is_nested or _adds_partial_sums(op) or not (axes := summed_axes(op)):
        return
    if estimate(op.result.type.nbytes) <= limit * (4 if op.name == "scatter" else 1):
        reads = tuple(map(read_of, op.operands, axes))
        if not _cuts_windows(reads):
            yield Member(None, axes, reads)


def _adds_partial_sums(op: Op) -> bool:
    follows_tile = view_of(op.operands[0]).source.made_by("tile") is not None
    return follows_tile and op.name == "sum" and op.attrs["axis"] == (0,)


def _is_narrow(matmul: Op) -> bool:
    """As in attention, where reading all keys again costs less than storing a tile's scores."""
    return min(map(estimate, matmul.operands[1].shape[-2:])) <= _MAX_NARROW


def _cuts_windows(reads: Sequence[Read]) -> bool:
    """Windows overlap, so a group could only cut them once they had been copied out."""
    return any(op.name == "windows" for read in reads for op in view_of(read.value).ops)


def schedule(graph: Graph, dimension: Dimension) -> list[tuple[list[Op], list[Op]]]:
    """Stages in order, each as the ops that run before its group and then the ops of its group.

    A group ends where an op needs all of a value: a finished sum, or rows other than its own.
    """
    members = dimension.members
    stages: dict[Op, int] = {}
    readers: dict[Op, list[tuple[Op, bool]]] = defaultdict(list)
    floor = latest = 0
    for op in graph.ops:
        if op.has("view"):
            continue
        reads = members[op].reads if op in members else [Read(value, None) for value in op.operands]
        # Neither a deliberate second computation nor a use of a bound size may move up.
        stage = latest if op.tags.recompute or op.has("ordered") else floor
        for read in reads:
            if producer := view_of(read.value).source.op:
                waits = producer in members and not dimension.inside(read)
                readers[producer].append((op, waits))
                stage = max(stage, stages[producer] + waits)
        stages[op], latest = stage, max(latest, stage)
        if op.name == "bind_size":
            floor = stage
    outputs = {view_of(value).source.op for value in graph.outputs}
    for op in reversed(members):
        # What only a later group reads is computed there, and never reaches memory.
        if members[op].axis is not None and op not in outputs and not any(waits for _, waits in readers[op]):
            stages[op] = min((stages[reader] for reader, _ in readers[op]), default=stages[op])
    result: list[tuple[list[Op], list[Op]]] = [([], []) for _ in range(latest + 1)]
    for op, stage in stages.items():
        result[stage][op in members].append(op)
    return result


def worth_repeating(ops: Sequence[Op], dimension: Dimension) -> set[Op]:
    """Ops of earlier groups that this group should run again, since their results cost more to keep.

    The forces of a network need its forward pass in three groups, with sums over the edges between them.
    """
    members, inside, repeated = dimension.members, set(ops), set[Op]()

    def crossing(readers: Iterable[Op]) -> set[Read]:
        reads = (read for op in readers for read in members[op].reads if read.axis is not None)
        return {Read(read.value, read.axis) for read in reads if read.value.op not in inside}

    before = crossing(ops)
    pending = list(before)
    for read in pending:
        op = read.value.op
        if op and op not in repeated and dimension.inside(read) and _is_cheaper_than_memory(op, dimension):
            repeated.add(op)
            pending += crossing([op])
    kept = sum(estimate(read.value.type.nbytes) for read in set(pending) if read.value.op not in repeated)
    return repeated if kept * 3 <= sum(estimate(read.value.type.nbytes) for read in before) * 2 else set()


def _is_cheaper_than_memory(op: Op, dimension: Dimension) -> bool:
    """A reduction is never repeated: in another layout, it could round differently."""
    if estimate(op.result.type.numel // dimension.extent) < _MIN_REPEATED_WIDTH:
        return False
    if op.name == "matmul":
        return op.result.type.ndim == 2 and estimate(op.operands[1].type.numel) <= _MAX_REPEATED_WEIGHTS
    return op.has("elementwise") or op.name in ("gather", "concat")
