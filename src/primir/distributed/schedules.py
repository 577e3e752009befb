"""The order in which a pipeline's ranks run their segments on the micro-batches."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from primir.distributed.plan import Task
from primir.distributed.segments import Segment

SCHEDULES = ("forward_then_backward", "1f1b", "interleaved")


def ordered_tasks(segments: Sequence[Segment], schedule: str, micro_batches: int, ranks: int) -> list[Task]:
    """All ranks' tasks, each after those that it needs. So no rank can wait for ever."""
    queues = []
    for rank in range(ranks):
        own = [segment for segment in segments if segment.rank == rank]
        queues.append(deque(_wished_order(own, schedule, micro_batches, ranks, ranks - rank - 1)))
    return _merged(queues, segments)


def _wished_order(
    own: Sequence[Segment], schedule: str, count: int, ranks: int, later: int
) -> Iterable[Task]:
    """For one rank, which has `later` ranks after it."""
    group = ranks if schedule == "interleaved" else 1
    batches = [range(start, min(start + group, count)) for start in range(0, count, group)]
    forward = [segment for segment in own if segment.role == "forward"]
    backward = [segment for segment in own if segment.role != "forward"]
    if schedule == "interleaved":
        forwards, backwards = (
            [[Task(segment, m)] for batch in batches for segment in segments for m in batch]
            for segments in (forward, backward)
        )
        ahead = 2 * later + max(len(forward) - 1, 0) * ranks
    else:
        forwards, backwards = (
            [[Task(segment, m) for segment in segments] for m in range(count)]
            for segments in (forward, backward)
        )
        ahead = later if schedule == "1f1b" else count
    steady = chain.from_iterable(zip_longest(forwards[ahead:], backwards, fillvalue=[]))
    return chain(*forwards[:ahead], *steady)


def _merged(queues: list[deque[Task]], segments: Sequence[Segment]) -> list[Task]:
    """Keeps each rank's order, unless all would be stuck.

    That happens where data passes a rank several times, as it does for a loss that holds derivatives.
    """
    makers = {value: segment for segment in segments for value in segment.outputs}
    needs = {segment: {makers[value] for value in segment.inputs if value in makers} for segment in segments}
    runs = dict.fromkeys(segments, 0)

    def is_ready(task: Task) -> bool:
        segment, micro_batch = task
        return runs[segment] == micro_batch and all(runs[other] > micro_batch for other in needs[segment])

    order: list[Task] = []
    while any(queues):
        ready = [(queue, queue[0]) for queue in queues if queue and is_ready(queue[0])]
        others = ((queue, task) for queue in queues for task in queue if is_ready(task))
        for queue, task in ready or [min(others, key=lambda pair: pair[1].micro_batch)]:
            queue.remove(task)
            order.append(task)
            runs[task.segment] += 1
    return order
