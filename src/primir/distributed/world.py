"""This process among the job's ranks: MPI on NumPy arrays, and what keeps a rank from waiting for ever.

Every operation is nonblocking and polled. So a rank that waits long sleeps, answers Ctrl-C, and notices
when the rank that it waits for has exited.
"""

from __future__ import annotations

import atexit
import os
import sys
import time
import zlib
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from primir.errors import Error
from primir.ir.types import BOOL, FLOAT32, HALF_DTYPES
from primir.runtime.pool import affinity, thread_count

REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}

SEND_TAG, FETCH_TAG, FIRST_PIPELINE_TAG = range(3)

_SHORTEST_NAP, _LONGEST_NAP = 5e-5, 2e-3
_EVERYONE = "everyone"

# Communicators of our own, so that the user's messages never match ours.
_data, _farewells = MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Dup()
RANK, SIZE = _data.rank, _data.size

_begun: Counter[Hashable] = Counter()
"""How many operations this rank has begun on each channel: `_EVERYONE`, or a (source, destination, tag)."""
_exited: dict[int, Counter[Hashable]] = {}
"""The same counts, of each rank that has exited."""
_sending: list[tuple[MPI.Request, tuple[int, int, int], int]] = []
_bytes_sent = 0


class RankError(Error, RuntimeError):
    """The ranks disagree about what to do, or one has exited while another waits for it."""


def bytes_sent() -> int:
    """The bytes of array data that this rank has handed to MPI so far."""
    return _bytes_sent


def _outgoing(array: np.ndarray) -> np.ndarray:
    global _bytes_sent
    _bytes_sent += array.nbytes
    return array


def _as_bytes(array: np.ndarray) -> np.ndarray:
    """A view, if the array is contiguous. MPI has no type for 16-bit floats."""
    return array.ravel().view(np.uint8)


def _begin(channel: Hashable) -> int:
    _begun[channel] += 1
    return _begun[channel]


def _wait(request: MPI.Request, channel: Any, number: int) -> None:
    """`request` is the `number`th operation on the channel."""
    start = time.monotonic()
    while not request.Test():
        if (waited := time.monotonic() - start) < _SPIN_SECONDS:
            continue
        _nap(min(max(waited / 32, _SHORTEST_NAP), _LONGEST_NAP))
        for rank, begun in _exited.items():
            if begun[channel] < number and (channel == _EVERYONE or rank in channel[:2]):
                raise RankError(f"rank {rank} has exited, but rank {RANK} is waiting for it")


def _nap(seconds: float) -> None:
    time.sleep(seconds)
    while message := _farewells.improbe():
        rank, begun = message.recv()
        _exited[rank] = begun


def _together(request: MPI.Request) -> None:
    _wait(request, _EVERYONE, _begin(_EVERYONE))


def fingerprint(text: str) -> int:
    return zlib.crc32(text.encode())


def exchange(numbers: np.ndarray) -> np.ndarray:
    """A row of int64 from each rank."""
    table = np.empty((SIZE, len(numbers)), np.int64)
    _together(_data.Iallgather(numbers, table))
    return table


def agree(action: str, length: int = 0) -> list[int]:
    """Checks that every rank is about to do `action`, and gives the `length` of each."""
    actions, lengths = exchange(np.array([fingerprint(action), length], np.int64)).T.tolist()
    for rank, other in enumerate(actions):
        if other != actions[RANK]:
            raise RankError(f"rank {RANK} is at {action}, but rank {rank} is at something else")
    return lengths


def all_reduce(array: np.ndarray, op: str) -> np.ndarray:
    """It may overwrite `array`, which is contiguous."""
    if array.dtype in HALF_DTYPES:
        return all_reduce(array.astype(FLOAT32), op).astype(array.dtype)
    if op != "sum" or array.dtype == BOOL:
        # MPI's maximum and minimum may drop a NaN.
        with np.errstate(all="ignore"):
            return np.asarray(REDUCTIONS[op].reduce(all_gather(array[None], 0, [1] * SIZE), 0, array.dtype))
    _together(_data.Iallreduce(MPI.IN_PLACE, _outgoing(array)))
    return array


def all_gather(array: np.ndarray, axis: int, lengths: Sequence[int]) -> np.ndarray:
    rows = np.moveaxis(array, axis, 0)
    result = np.empty((sum(lengths), *rows.shape[1:]), array.dtype)
    counts = [length * result[:1].nbytes for length in lengths]
    _together(_data.Iallgatherv(_outgoing(_as_bytes(rows)), (_as_bytes(result), counts)))
    return np.asarray(np.moveaxis(result, 0, axis), order="C")


def reduce_scatter(array: np.ndarray, axis: int, lengths: Sequence[int]) -> np.ndarray:
    rows = np.array(np.moveaxis(array, axis, 0), FLOAT32 if array.dtype in HALF_DTYPES else None, order="C")
    result = np.empty((lengths[RANK], *rows.shape[1:]), rows.dtype)
    _together(_data.Ireduce_scatter(_outgoing(rows), result, [length * rows[:1].size for length in lengths]))
    return np.moveaxis(result, 0, axis).astype(array.dtype, order="C")


def broadcast(array: np.ndarray, root: int) -> np.ndarray:
    result = np.array(_outgoing(array), order="C") if root == RANK else np.empty(array.shape, array.dtype)
    _together(_data.Ibcast(_as_bytes(result), root))
    return result


def send(array: np.ndarray, destination: int, tag: int) -> None:
    """Returns at once. The array must not change until it has been received."""
    _sending[:] = [entry for entry in _sending if not entry[0].Test()]
    channel = (RANK, destination, tag)
    _sending.append((_data.Isend(_outgoing(_as_bytes(array)), destination, tag), channel, _begin(channel)))


def finish_sending() -> None:
    while _sending:
        _wait(*_sending.pop())


def recv(shape: Sequence[int], dtype: np.dtype, source: int, tag: int) -> np.ndarray:
    result, channel = np.empty(shape, dtype), (source, RANK, tag)
    _wait(_data.Irecv(_as_bytes(result), source, tag), channel, _begin(channel))
    return result


def _share_cores() -> bool:
    """Ranks that may run on the same cores divide them. Gives whether there is a core for each."""
    mine = affinity()
    host = _data.Split_type(MPI.COMM_TYPE_SHARED)
    rivals = sum(not mine.isdisjoint(cores) for cores in host.allgather(mine))
    if rivals > 1 and not (os.environ.get("PRIMIR_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS")):
        os.environ["PRIMIR_NUM_THREADS"] = str(max(thread_count() // rivals, 1))
    return rivals <= len(mine)


def _end_job(*error: Any, show: Any = sys.excepthook) -> None:
    try:
        error[1].add_note(f"on rank {RANK} of {SIZE}, which ends the job")
        show(*error)
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.1)  # An abort may kill the launcher's proxy before it has passed the traceback on.
    finally:
        MPI.COMM_WORLD.Abort(1)


def _leave(pid: int = os.getpid()) -> None:
    """Tells the others how far this rank got, so that none waits for more."""
    if os.getpid() != pid or MPI.Is_finalized():
        return
    try:
        requests = [_farewells.isend((RANK, _begun), rank) for rank in range(SIZE)]
        finish_sending()
        while len(_exited) < SIZE:
            _nap(_LONGEST_NAP)
        MPI.Request.waitall(requests)
    except BaseException:
        _end_job(*sys.exc_info())


_SPIN_SECONDS = 2e-3 if _share_cores() else 2e-5
if SIZE > 1:
    sys.excepthook = _end_job
    atexit.register(_leave)
