"""`data_parallel`: every rank runs the whole program, on its own rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from primir.distributed import world
from primir.distributed.phases import bucketed, phases_of
from primir.distributed.plan import Round, Scheme, Task
from primir.distributed.segments import Segment, connect, handed_over, is_free
from primir.distributed.step import Step, even_cuts, positive
from primir.ir import Graph, Op
from primir.shape import symbols_in


class DataParallel(Step):
    """What `data_parallel` returns."""

    def __init__(
        self, function: Callable[..., Any], batch: Any, micro_batches: int, sharded: bool, bucket_bytes: int
    ) -> None:
        super().__init__(function, batch, micro_batches)
        self.sharded, self.bucket_bytes = sharded, positive("bucket_bytes", bucket_bytes)

    def own_rows(self, lengths: Sequence[int]) -> slice:
        if self.sharded:
            return slice(sum(lengths[: world.RANK]), sum(lengths[: world.RANK + 1]))
        return even_cuts(lengths[0], world.SIZE)[world.RANK]

    def spread(self, piece: Graph, symbols: frozenset[str]) -> Scheme:
        graph = bucketed(piece, self.bucket_bytes)
        wanted = handed_over(graph)

        def is_kept(op: Op) -> bool:
            """Keeping rows for a later phase would take the memory that micro-batches are meant to save."""
            has_rows = any(symbols_in(value.shape) & symbols for value in op.operands + op.results)
            is_repeated = is_free(op) or (has_rows and self.micro_batches > 1)
            return not wanted.isdisjoint(op.results) or not is_repeated

        phases = phases_of(graph)
        segments = [Segment(list(filter(is_kept, phase.ops))) for phase in phases]
        connect(graph, segments)
        rounds = []
        for segment, phase in zip(segments, phases):
            runs = 0 if not segment.outputs else self.micro_batches if phase.collectives else 1
            rounds.append(Round([Task(segment, m) for m in range(runs)], phase.collectives))
        return Scheme(graph, rounds, self.micro_batches, {}, [True] * len(graph.outputs), self.sharded)


def data_parallel(
    function: Callable[..., Any] | None = None,
    *,
    batch: str | int | Sequence[str | int],
    micro_batches: int = 1,
    sharded: bool = False,
    bucket_bytes: int = 25 << 20,
) -> Any:
    """Compiles `function` so that the ranks share the rows of its `batch` arguments (names or positions).

    Every rank passes the same arguments, and gets what one process would. With `sharded`, each passes only
    its own rows, any number of them. A rank works through its rows in `micro_batches` pieces.
    """
    wrap = functools.partial(
        DataParallel, batch=batch, micro_batches=micro_batches, sharded=sharded, bucket_bytes=bucket_bytes
    )
    return wrap if function is None else wrap(function)
