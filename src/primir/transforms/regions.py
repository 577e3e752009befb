"""What the rules for ops with regions share: running a region, and lists that go with a list of flags."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from primir.ir import Graph
from primir.ops.tensor import Tensor
from primir.rewrite import inline

T = TypeVar("T")


def run(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    return list(map(Tensor, inline(graph, [x.value for x in inputs])))


def select(items: Sequence[T], flags: Sequence[bool]) -> list[T]:
    return list(itertools.compress(items, flags))


def spread(items: Sequence[T], flags: Sequence[bool]) -> list[T | None]:
    """Undoes `select`, with None for what it dropped."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def split(items: Sequence[T], *counts: int) -> list[list[T]]:
    """Pieces of the given lengths, and then the rest."""
    ends = [0, *itertools.accumulate(counts), len(items)]
    return [list(items[start:stop]) for start, stop in itertools.pairwise(ends)]


def loop_flags(
    reached: Callable[[Graph, list[bool]], list[bool]], body: Graph, flags: list[bool], carried: int
) -> list[bool]:
    """The flagged inputs of a loop's body, and each carried value that they reach in a later step."""
    while True:
        grown = [a or b for a, b in zip(flags[:carried], reached(body, flags))] + flags[carried:]
        if grown == flags:
            return grown
        flags = grown
