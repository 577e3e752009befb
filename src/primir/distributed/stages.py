"""`pipeline`: each rank runs the ops of some chunks, on one micro-batch after another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from primir.distributed import world
from primir.distributed.phases import phases_of
from primir.distributed.plan import Round, Scheme, Task
from primir.distributed.schedules import SCHEDULES, ordered_tasks
from primir.distributed.segments import Segment, connect, handed_over, is_free
from primir.distributed.step import Step, even_cuts
from primir.errors import ArgumentError, suggestion
from primir.ir import Graph, Op
from primir.kernels.indices import view_of
from primir.shape import estimate


class Pipeline(Step):
    """What `pipeline` returns. A stage is a run of chunks, and stages go to the ranks in turn."""

    def __init__(
        self, function: Callable[..., Any], batch: Any, micro_batches: int, schedule: str, gather: bool
    ) -> None:
        super().__init__(function, batch, micro_batches)
        if schedule not in SCHEDULES:
            hint = suggestion(str(schedule).lower(), SCHEDULES) or f"; use one of {', '.join(SCHEDULES)}"
            raise ArgumentError(f"there is no schedule {schedule!r}{hint}")
        self.schedule, self.gather = schedule, gather

    def timeline(self, *args: Any, **kwargs: Any) -> list[list[tuple[str, tuple[int, ...], int]]]:
        """For each rank, what it runs in order: a role, chunks and a micro-batch. Every rank calls it."""
        lines: list[list[tuple[str, tuple[int, ...], int]]] = [[] for _ in range(world.SIZE)]
        for segment, micro_batch in self._scheme(args, kwargs).tasks:
            if segment.rank is not None:
                chunks = tuple(sorted({op.chunk_id for op in segment.ops if op.chunk_id is not None}))
                lines[segment.rank].append((segment.role, chunks, micro_batch))
        return lines

    def own_rows(self, lengths: Sequence[int]) -> slice:
        return slice(0, lengths[0])

    def spread(self, piece: Graph, symbols: frozenset[str]) -> Scheme:
        stages, wanted = _stages_of_ops(piece, self._stages_of_chunks(piece)), handed_over(piece)
        placed = {op: stage for op, stage in stages.items() if not is_free(op) or wanted & set(op.results)}
        common = Segment([op for op in piece.ops if op not in stages and wanted & set(op.results)])
        phases = phases_of(piece)
        by_phase = [list(_visits(phase.ops, placed, bool(phase.collectives))) for phase in phases]
        connect(piece, [common, *(segment for segments in by_phase for segment in segments)])
        rounds = [Round([Task(common, 0)], [])] if common.outputs else []
        for segments, phase in zip(by_phase, phases):
            tasks = [Task(segment, 0) for segment in segments]
            if phase.collectives:
                tasks = ordered_tasks(segments, self.schedule, self.micro_batches, world.SIZE)
            rounds.append(Round(tasks, phase.collectives))
        owners = {value: stage % world.SIZE for op, stage in placed.items() for value in op.results}
        shared = [
            self.gather or value not in owners or not value.shape or bool(value.made_by("all_gather"))
            for value in piece.outputs
        ]
        return Scheme(piece, rounds, self.micro_batches, owners, shared)

    def _stages_of_chunks(self, graph: Graph) -> dict[int, int]:
        chunks = sorted({op.chunk_id for op in graph.ops if op.chunk_id is not None})
        if len(chunks) < world.SIZE:
            raise ArgumentError(
                f"a pipeline needs a chunk for each of {world.SIZE} ranks, but {self.__name__} has "
                f"{len(chunks)}; mark each with `with pr.guard(chunk_id=i):`, outside any loop or branch"
            )
        count = len(chunks) if self.schedule == "interleaved" else world.SIZE
        return {
            chunk: stage for stage, cut in enumerate(even_cuts(len(chunks), count)) for chunk in chunks[cut]
        }


def _stages_of_ops(graph: Graph, chunks: Mapping[int, int]) -> dict[Op, int]:
    """An op outside all chunks goes where its largest operand is, as an update goes to its gradient.

    One that needs nothing from any chunk has no stage, and is computed wherever it is needed.
    """
    stages: dict[Op, int] = {}
    reduced = {op.operands[0].op for op in graph.ops if op.has("ordered")}
    for op in graph.ops:
        direction = 1 if op.op_role == "forward" else -1
        sources = [
            (estimate(view_of(value).source.type.nbytes), direction * stages[value.op])
            for value in op.operands
            if value.op is not None and value.op in stages
        ]
        if op.chunk_id is not None and not (sources and (op.has("view") or op.has("ordered"))):
            stages[op] = chunks[op.chunk_id]
        elif sources:
            stages[op] = direction * max(sources)[1]
        elif op in reduced or op.has("ordered"):
            stages[op] = max(chunks.values())
    return stages


def _visits(ops: Sequence[Op], stages: Mapping[Op, int], by_role: bool) -> Iterator[Segment]:
    """Cuts a phase. A segment has the first op that is left, and what is ready of its stage and role."""

    def place(op: Op) -> tuple[int, str]:
        return stages[op], "optimize" if not by_role else "forward" if op.op_role == "forward" else "backward"

    while (first := next((op for op in ops if op in stages), None)) is not None:
        own: list[Op] = []
        waiting: dict[Op | None, None] = {}
        for op in ops:
            if (op in stages and place(op) != place(first)) or any(v.op in waiting for v in op.operands):
                waiting[op] = None
            elif op in stages:
                own.append(op)
        ops = [op for op in ops if op in waiting]
        yield Segment(own, stages[first] % world.SIZE, place(first)[1])


def pipeline(
    function: Callable[..., Any] | None = None,
    *,
    batch: str | int | Sequence[str | int],
    micro_batches: int | None = None,
    schedule: str = "1f1b",
    gather: bool = True,
) -> Any:
    """Compiles `function` so that the ranks share its chunks, which `pr.guard(chunk_id=)` marks.

    Every rank passes the same arguments, and gets what one process would. The `batch` arguments pass through
    in `micro_batches` pieces (default: four for each rank). Without `gather`, a result that is neither a
    scalar nor has the batch's rows stays on its stage's rank, as a `StageArray`.
    """
    count = 4 * world.SIZE if micro_batches is None else micro_batches
    wrap = functools.partial(Pipeline, batch=batch, micro_batches=count, schedule=schedule, gather=gather)
    return wrap if function is None else wrap(function)
