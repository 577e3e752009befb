"""Workspaces: the memory of one running call. They are kept between calls, so that no page faults recur.

Their words are the status, a spare word, a link, a time, and a table of blocks that grow on demand.
"""

import mmap
import time

from primir.kernels.abi import MAX_TILE_DEPTH, PYTHON_ERROR
from primir.kernels.loop_ir import I32, I64, POINTER, Function, Module, Reg

ALIGNMENT = 64
MAX_BLOCKS = 1 << 14
MAX_THREADS = 256

_NEXT, _LAST_POLL, _TABLE = 2, 3, 4
_HUGE_PAGE = 1 << 21
# A block above this size is given back when a call needs only a small part of it.
_ALWAYS_KEPT = 1 << 28
_POLL_NANOSECONDS = 50_000_000


def thread_blocks(depth: int) -> int:
    """The number of the first thread's block, for tile groups that are nested `depth` deep."""
    return MAX_BLOCKS + (depth - 1) * MAX_THREADS


def now(f: Function) -> Reg:
    """A monotonic time in nanoseconds."""
    spec = f.stack_array(I64, 2)
    f.call("clock_gettime", f.constant(time.CLOCK_MONOTONIC, I32), spec, returns=I32)
    return spec.load() * 1_000_000_000 + spec.at(1).load()


def take_workspace(f: Function) -> Reg:
    """The idle ones form a list, which the GIL guards. Null if there is no memory for a new one."""
    idle = f.address_of("primir_idle_workspaces")
    workspace = f.cell(idle.load(POINTER))
    with f.when(workspace.get().to(I64).eq(0), rare=True):
        workspace.set(f.call("calloc", _TABLE + 2 * thread_blocks(MAX_TILE_DEPTH + 1), 8, returns=POINTER))
    with f.otherwise():
        idle.store(workspace.get().at(_NEXT).load())
    return workspace.get()


def return_workspace(f: Function, workspace: Reg) -> None:
    idle = f.address_of("primir_idle_workspaces")
    workspace.at(_NEXT).store(idle.load())
    idle.store(workspace)


def define_reserve(module: Module) -> None:
    """`reserve(workspace, number, size)`: a block of at least `size` bytes, with any contents, or null."""
    f = module.define("primir_reserve", [POINTER, I64, I64], POINTER)
    workspace, number, size = f.parameters
    block = workspace.at(_TABLE + number * 2)
    capacity = block.at(1).load()
    wasteful = (capacity > _ALWAYS_KEPT) & (size < capacity / 16)
    with f.when((size.bits_as("u") >= capacity.bits_as("u")) | wasteful, rare=True):
        f.call("free", block.load(POINTER))
        # Room to spare, so that slowly growing sizes do not fault everything in again each time.
        huge = size >= _HUGE_PAGE // 2
        unit = huge.select(_HUGE_PAGE, ALIGNMENT)
        wanted = (size + size / 4 + unit) & -unit
        fresh = f.call("aligned_alloc", unit, wanted, returns=POINTER)
        block.store(fresh)
        block.at(1).store(fresh.to(I64).eq(0).select(0, wanted))
        if hasattr(mmap, "MADV_HUGEPAGE"):
            with f.when(huge):
                f.call("madvise", fresh, wanted, f.constant(mmap.MADV_HUGEPAGE, I32), returns=I32)
    f.leave(block.load(POINTER))


def define_poll(module: Module) -> None:
    """`poll(workspace)`: now and then, takes the GIL and runs Python's signal handlers."""
    f = module.define("primir_poll", [POINTER])
    (workspace,) = f.parameters
    moment = now(f)
    with f.when(moment - workspace.at(_LAST_POLL).load() > _POLL_NANOSECONDS, rare=True):
        workspace.at(_LAST_POLL).store(moment)
        state = f.call("PyGILState_Ensure", returns=I32)
        with f.when(f.call("PyErr_CheckSignals", returns=I32).ne(0)):
            workspace.store(PYTHON_ERROR)
        f.call("PyGILState_Release", state)
