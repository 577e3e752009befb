"""What a script asks of the job as a whole."""

from __future__ import annotations

import os
from typing import Any

from primir import tree as nests
from primir.distributed import world
from primir.distributed.staged import gathered


def rank() -> int:
    """This process's number, from 0."""
    return world.RANK


def world_size() -> int:
    """The number of ranks: 1 without `mpiexec`."""
    return world.SIZE


def barrier() -> None:
    """Returns once every rank has called it."""
    world.agree("barrier")


def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Has rank 0 call `pr.tree.save`. Every rank calls this, and returns once the file is whole."""
    tree = gathered(tree, [0])
    if world.RANK == 0:
        nests.save(path, tree)
    barrier()
