"""Arrays that stay on the rank of the pipeline stage that computed them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from primir.distributed import world
from primir.errors import ArgumentTypeError
from primir.frontend.nests import flatten
from primir.ops.tensor import to_array


def stand_in(shape: Any, dtype: np.dtype) -> np.ndarray:
    """An array of this type that takes no memory."""
    return np.ndarray(shape, dtype, bytes(dtype.itemsize), strides=[0] * len(shape))


class StageArray:
    """An array that only `rank` holds. Pass it to the next step, or to `gather`."""

    __slots__ = ("_local", "rank")

    def __init__(self, local: np.ndarray, rank: int) -> None:
        self._local, self.rank = local, rank

    @property
    def shape(self) -> tuple[int, ...]:
        return self._local.shape

    @property
    def dtype(self) -> np.dtype:
        return self._local.dtype

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        # Also where it could be read, so that a script that works on one rank works on many.
        raise ArgumentTypeError(f"{self} is on one rank only; call primir.distributed.gather on every rank")

    def __repr__(self) -> str:
        return f"StageArray({self.dtype.name}{list(self.shape)}, rank={self.rank})"


def local_array(leaf: Any) -> np.ndarray:
    """An argument as an array. One that another rank holds becomes a stand-in."""
    return leaf._local if isinstance(leaf, StageArray) else to_array(leaf)


def fetch(x: StageArray, readers: Collection[int]) -> np.ndarray:
    """Every rank calls it. It gives the array on its own rank and the `readers`, and elsewhere a stand-in."""
    if x.rank == world.RANK:
        for rank in sorted(set(readers) - {x.rank}):
            world.send(x._local, rank, world.FETCH_TAG)
    elif world.RANK in readers:
        return world.recv(x.shape, x.dtype, x.rank, world.FETCH_TAG)
    return x._local


def gathered(nest: Any, readers: Collection[int]) -> Any:
    leaves, tree = flatten(nest)
    world.agree(f"gathering {[x for x in leaves if isinstance(x, StageArray)]}")
    leaves = [fetch(x, readers) if isinstance(x, StageArray) else x for x in leaves]
    world.finish_sending()
    return tree.unflatten(leaves)


def gather(nest: Any) -> Any:
    """The nest with a NumPy array for each `StageArray`. Every rank must call it."""
    return gathered(nest, range(world.SIZE))
