"""Groups primitives into kernels.

Ops are visited last to first. Each joins the earliest kernel that reads it, if it is read there at the
element or the row that the kernel's loops are at, and otherwise starts a kernel of its own. Ops only ever
move later, so no cycle can form. Views belong to no kernel: each reader repeats them as addresses.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import filterfalse, pairwise
from typing import NamedTuple

from primir.ir import Graph, Op, Value
from primir.kernels.dialect import SOLO_KERNELS, SORTS
from primir.kernels.indices import Fold, View, keeps_order, spread_by, view_of
from primir.shape import Size, estimate

# Past these, a kernel spills registers and is slow to compile.
_MAX_OPS = 160
_MAX_BUFFERS = 24
_MAX_CHOICES = 3


@dataclass(eq=False)
class Group:
    position: int
    """Where in the graph's order it runs."""
    kind: str
    elements: Size
    fold: Fold | None = None
    ops: list[Op] = field(default_factory=list)
    sources: set[Value] = field(default_factory=set)
    readers: dict[Group, bool] = field(default_factory=dict)
    """The groups that read its results, and whether each does so in step with it."""
    merged: Group | None = None

    def current(self) -> Group:
        group = self
        while group.merged:
            group = group.merged
        return group


class _Use(NamedTuple):
    op: Op
    view: View
    in_memory: bool


def is_repeatable(value: Value) -> bool:
    """Whether each kernel can make the value for itself."""
    op = value.op
    return op is not None and (op.name == "iota" or (op.name == "constant" and len(op.attrs["values"]) == 1))


def is_fusible(op: Op) -> bool:
    if op.name == "copy" or op.name == "gather":
        return True
    return op.has("primitive") and (op.has("elementwise") or op.has("reduction"))


def reads_memory(op: Op, position: int) -> bool:
    """Whether the op needs that operand in a buffer."""
    if is_fusible(op):
        return op.name == "gather" and position == 0
    return op.name not in SOLO_KERNELS or op.name in SORTS


def _is_choice(concat: Op, users: Mapping[Value, list[Op]]) -> bool:
    """As in a roll, or a slice's gradient: the few pieces lie in memory anyway, and the result need not."""

    def is_ready(view: View) -> bool:
        source = view.source
        if is_repeatable(source):
            return bool(source.made_by("constant"))
        is_stored = not (source.op and is_fusible(source.op)) or len(users[source]) > 1
        return is_stored and not any(op.name == "reshape" for op in view.ops)

    feeds_loops = all(is_fusible(user) and user.has("elementwise") for user in users[concat.result])
    is_few = 1 < len(concat.operands) <= _MAX_CHOICES
    return is_few and feeds_loops and all(is_ready(view_of(piece)) for piece in concat.operands)


def fold_of(op: Op) -> Fold:
    return Fold.of(op.operands[0].shape, op.attrs["axis"])


def group_ops(graph: Graph) -> list[Group]:
    """The groups in the order in which they run, each with its ops last to first."""
    return _hoist_shrinking(_Fusion(graph).run())


def _hoist_shrinking(groups: list[Group]) -> list[Group]:
    """A kernel that gives less than it reads, such as a weight's update, runs as soon as it can.

    What it reads is then still in cache, and its memory is free sooner.
    """
    made: dict[Value, int] = {}
    after: dict[Group, int] = {}
    barrier = 0
    for position, group in enumerate(groups):
        computed = (value for value in group.sources if value.op and value.op.name != "weight")
        largest = max((estimate(value.type.nbytes) for value in computed), default=0)
        gives = group.elements
        if group.fold and group.ops[0].results[0].type.numel == group.fold.rows:
            gives = group.fold.rows
        shrinks = group.kind in ("loop", "matmul") and estimate(gives) * 16 < largest
        after[group] = max(barrier, *(made.get(value, 0) for value in group.sources)) if shrinks else position
        made.update({value: after[group] for op in group.ops for value in op.results})
        if group.ops[0].has("sizing") or group.ops[0].has("ordered"):
            barrier = position
    return sorted(groups, key=after.__getitem__)


class _Fusion:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.uses: dict[Value, list[_Use]] = defaultdict(list)
        self.groups: dict[Op, Group] = {}
        self.levels: dict[Op, str] = {}
        """`element`, `row`, or `free` for an op that is computed wherever its one reader looks."""
        self.demands: dict[Op, _Use] = {}
        """For a `free` op, the use that sets the index at which it is computed."""
        self.reduced: set[Value] = set()
        """Reductions, and what is computed from them element by element."""
        self.outputs, users = set(graph.outputs), graph.uses()
        self.chosen = {
            op
            for op in graph.ops
            if op.name == "concat" and op.result not in self.outputs and _is_choice(op, users)
        }
        """The concats that their readers carry out, by choosing a piece for each element."""
        self.ops = [op for op in graph.ops if not op.has("view") and not any(map(is_repeatable, op.results))]
        for op in self.ops:
            views = list(map(view_of, op.operands))
            for position, view in enumerate(views):
                self.uses[view.source].append(_Use(op, view, op in self.chosen or reads_memory(op, position)))
            reads_reduced = (view.source in self.reduced and keeps_order(view) for view in views)
            if op.has("reduction") or (op.has("elementwise") and any(reads_reduced)):
                self.reduced.update(op.results)

    def run(self) -> list[Group]:
        for position in reversed(range(len(self.ops))):
            op = self.ops[position]
            for value in op.results:
                self._merge_readers(value)
            group = self._join(op) or self._start(op, position)
            group.ops.append(op)
            group.sources.difference_update(op.results)
            group.sources.update(filterfalse(is_repeatable, (view_of(value).source for value in op.operands)))
            self.groups[op] = group
            for use in (use for value in op.results for use in self.uses[value]):
                if (reader := self._group(use.op)) is not group:
                    in_step = self._level_for(use, group.fold or reader.fold) == self.levels[op] != "free"
                    group.readers[reader] = group.readers.get(reader, True) and in_step
        for value in self.graph.inputs:
            self._merge_readers(value)
        return sorted({self._group(op) for op in self.ops}, key=lambda group: group.position)

    def _group(self, op: Op) -> Group:
        return self.groups[op].current()

    def _start(self, op: Op, position: int) -> Group:
        loops = is_fusible(op) or op in self.chosen
        if op.has("reduction"):
            self.levels[op] = "row"
        else:
            self.levels[op] = "element" if loops or op.name == "matmul" else "free"
        if op.has("reduction") and is_fusible(op):
            return Group(position, "loop", fold_of(op).elements, fold_of(op))
        return Group(position, "loop" if loops else op.name, op.results[0].type.numel if op.results else 0)

    def _level_for(self, use: _Use, fold: Fold | None) -> str | None:
        """The level at which the value would be computed beside its user. None if it must be in memory."""
        if use.in_memory:
            return None
        user = "element" if use.op.has("reduction") else self.levels[use.op]
        wanted = use.op.operands[0] if use.op.has("reduction") else use.op.results[0]
        if keeps_order(use.view) and use.view.source.type.numel == wanted.type.numel:
            return user
        if user == "element" and use.op.name != "gather" and fold is not None and spread_by(use.view) == fold:
            return "row"
        # Computing it on demand is fine as long as no element is asked for twice.
        indexed = use.op.name in ("gather", "scatter") and not keeps_order(use.view)
        return None if use.view.repeats or indexed else "free"

    def _join(self, op: Op) -> Group | None:
        if not (is_fusible(op) or op.name in ("matmul", "concat")) or not (uses := self.uses[op.result]):
            return None
        is_stored_concat = op.name == "concat" and op not in self.chosen
        if is_stored_concat and any(use.op.name != "concat" or use.view.ops for use in uses):
            return None
        group = min((self._group(use.op) for use in uses), key=lambda group: group.position)
        inside = [use for use in uses if self._group(use.op) is group]
        if len(group.ops) >= _MAX_OPS or len(group.sources) >= _MAX_BUFFERS:
            return None
        fold, relabel = group.fold, False
        if fold is None and group.kind == "loop" and op.result in self.reduced:
            # The first reduction that a kernel meets gives it its rows.
            relabel = op.has("reduction") and all(keeps_order(use.view) for use in inside)
            fold = fold_of(op) if relabel else spread_by(inside[0].view)
            if fold is not None and (fold.rows if relabel else fold.elements) != group.elements:
                return None
        levels = {self._level_for(use, None if relabel else fold) for use in inside}
        level = levels.pop() if len(levels) == 1 else None
        if relabel and level == "element":
            level = "row"
        if level is None or (level == "free" and not self._is_read_at_one_index(op, uses, inside)):
            return None
        if op.has("reduction") and (level != "row" or fold_of(op) != fold):
            return None
        if op.name == "matmul" and (level != "element" or group.kind != "loop" or fold is not None):
            return None
        if group.fold is None and fold is not None:
            if not op.has("reduction") and not self._leads_to(op, fold):
                return None
            group.fold, group.elements = fold, fold.elements
            if relabel:
                self.levels |= {member: "row" for member in group.ops if self.levels[member] == "element"}
        if op.name == "matmul":
            group.kind = "matmul"
        self.levels[op] = level
        return group

    def _is_read_at_one_index(self, op: Op, uses: list[_Use], inside: list[_Use]) -> bool:
        """A value that is computed on demand is never stored, and should not be computed twice."""
        follows = (use.op.has("elementwise") and keeps_order(use.view) for use in uses)
        demands = {self.demands.get(use.op, use) if flag else use for use, flag in zip(uses, follows)}
        if len(inside) < len(uses) or len(demands) > 1 or op.result in self.outputs:
            return False
        self.demands[op] = demands.pop()
        return True

    def _leads_to(self, op: Op, fold: Fold) -> bool:
        """Whether a reduction by `fold` lies a few element-wise steps behind `op`."""
        pending = [op]
        for step in pending:
            if step.has("reduction") and fold_of(step) == fold:
                return True
            if step.has("elementwise") and len(pending) < _MAX_OPS:
                sources = (view_of(value).source for value in step.operands)
                pending += [source.op for source in sources if source in self.reduced and source.op]
        return False

    def _merge_readers(self, value: Value) -> None:
        """Kernels that sweep over the same value become one, where the earlier can wait for the later."""
        sweeps = [use for use in self.uses[value] if not use.in_memory and keeps_order(use.view)]
        groups = sorted({self._group(use.op) for use in sweeps}, key=lambda group: group.position)
        for early, late in pairwise(groups):
            if self._can_merge(early, late):
                late.ops += early.ops
                late.sources = (late.sources | early.sources).difference(*(op.results for op in early.ops))
                late.fold, late.kind = late.fold or early.fold, max(late.kind, early.kind)
                for reader, in_step in early.readers.items():
                    if reader.current() is not late:
                        late.readers[reader] = late.readers.get(reader, True) and in_step
                early.merged = late

    def _can_merge(self, early: Group, late: Group) -> bool:
        kinds, folds = sorted([early.kind, late.kind]), {early.fold, late.fold} - {None}
        if kinds != ["loop", "loop"] and (kinds != ["loop", "matmul"] or folds):
            return False
        if early.elements != late.elements or len(folds) > 1:
            return False
        if len(early.ops) + len(late.ops) > _MAX_OPS or len(early.sources | late.sources) > _MAX_BUFFERS:
            return False
        return all(
            in_step if reader.current() is late else reader.current().position > late.position
            for reader, in_step in early.readers.items()
            if reader.current() is not early
        )
