"""The native thread pool.

Each thread starts on its own share of a job's tasks, which keeps its data in its own cache from one kernel
to the next, and then takes from the others' shares. So the caller can always finish alone.
"""

import math
import os
from pathlib import Path

from primir.errors import ArgumentError
from primir.kernels.loop_ir import I32, I64, POINTER, Function, Module, Reg
from primir.runtime.workspace import MAX_THREADS, now

MIN_PARALLEL_WORK = 12_000
"""Cycles of work below which handing some over costs more than it saves."""

_SPIN_NANOSECONDS = 200_000
_CLAIMS_PER_SHARE = 8

# Words of the pool's state. Those that different threads write lie on different cache lines.
THREADS, _BUSY, _STARTED, TEAM_START, TEAM_MEMBER, WANTS_TEAM = 0, 1, 2, 3, 4, 5
_TICKET, _FUNCTION, _ARGUMENTS, _TASKS, _GRAIN = 16, 17, 18, 19, 20
_ACTIVE = 32
_PER_THREAD, _THREAD_WORDS = 48, 32
_NEXT_TASK, _SLEEPING, _LOCK = 0, 16, 17
STATE_WORDS = _PER_THREAD + _THREAD_WORDS * MAX_THREADS


def thread_count() -> int:
    """`PRIMIR_NUM_THREADS`, else `OMP_NUM_THREADS`, else the CPUs that affinity and the container allow."""
    if text := os.environ.get("PRIMIR_NUM_THREADS", "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise ArgumentError(f"PRIMIR_NUM_THREADS must be a positive integer, not {text!r}")
    else:
        text = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(text) if text.isdecimal() and int(text) else _allowed_cpus(), MAX_THREADS)


def affinity() -> set[int]:
    """The CPUs on which this process may run. macOS does not tell, so there it is all of them."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _allowed_cpus() -> int:
    cpus = len(affinity())
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        files = [Path("/sys/fs/cgroup", name) for name in names]
        if all(file.is_file() for file in files):
            quota, period = " ".join(file.read_text() for file in files).split()
            return min(cpus, math.ceil(int(quota) / int(period))) if quota.isdecimal() else cpus
    return cpus


def pool_threads(f: Function) -> Reg:
    return _word(f, THREADS).load()


def _word(f: Function, index: int) -> Reg:
    return f.address_of("primir_pool").at(index)


def _own(f: Function, thread: Reg, index: int) -> Reg:
    return _word(f, _PER_THREAD + index).at(thread * _THREAD_WORDS)


def _read(pointer: Reg) -> Reg:
    return pointer.function.effect("atomic_load", I64, pointer)


def _update(how: str, pointer: Reg, value: Reg | int) -> Reg:
    """An atomic `add` or `xchg`. Gives the old value."""
    return pointer.function.effect("atomic", I64, pointer, pointer.function.coerce(value, I64), detail=how)


def _acquire(f: Function, lock: Reg) -> None:
    f.call("PyThread_acquire_lock", lock, f.constant(1, I32), returns=I32)


def _share_start(f: Function, thread: Reg) -> Reg:
    return (_word(f, _TASKS).load() * thread + pool_threads(f) - 1) / pool_threads(f)


def define_pool(module: Module) -> None:
    _define_work(module)
    _define_worker(module)
    _define_team_work(module)
    _define_launch(module)


def _define_work(module: Module) -> None:
    f = module.define("work", [I64])
    (thread,) = f.parameters
    threads, grain = pool_threads(f), _word(f, _GRAIN).load()
    with f.loop(thread, thread + threads) as turn:
        owner = (turn < threads).select(turn, turn - threads)
        next_task, stop, begin = _own(f, owner, _NEXT_TASK), _share_start(f, owner + 1), f.cell(0)

        def claim() -> Reg:
            begin.set(_update("add", next_task, grain))
            return begin.get() < stop

        with f.loop_while(claim):
            end = (begin.get() + grain).apply("min", stop)
            function, arguments = _word(f, _FUNCTION).load(POINTER), _word(f, _ARGUMENTS).load(POINTER)
            f.call(function, arguments, begin.get(), end, thread)


def _define_worker(module: Module) -> None:
    """An odd ticket is an open job. A worker counts itself in, and then checks that the job is still open."""
    f = module.define("worker", [POINTER], POINTER)
    thread = f.parameters[0].to(I64)
    ticket, sleeping = _word(f, _TICKET), _own(f, thread, _SLEEPING)
    seen, idle_since, spins = f.cell(0), f.cell(now(f)), f.cell(0)
    with f.loop_while(lambda: f.constant(1).ne(0)):
        current = _read(ticket)
        with f.when(current.ne(seen.get())):
            seen.set(current)
            with f.when((current & 1).ne(0)):
                _update("add", _word(f, _ACTIVE), 1)
                with f.when(_read(ticket).eq(current)):
                    f.call("work", thread)
                _update("add", _word(f, _ACTIVE), -1)
            spins.set(0)
        with f.otherwise():
            f.effect("pause", None)
            spins.set(spins.get() + 1)
            with f.when(spins.get().eq(32)):
                idle_since.set(now(f))
            with f.when((spins.get() & 63).eq(0)), f.when(now(f) - idle_since.get() > _SPIN_NANOSECONDS):
                _update("xchg", sleeping, 1)
                # Whoever clears the flag decides: a caller that does so releases the lock.
                woken = f.cell(1)
                with f.when(_read(ticket).ne(current)):
                    woken.set(1 - _update("xchg", sleeping, 0))
                with f.when(woken.get().ne(0)):
                    _acquire(f, _own(f, thread, _LOCK).load(POINTER))
                spins.set(0)


def _define_team_work(module: Module) -> None:
    """What each thread of a borrowed OpenMP team does."""
    f = module.define("team_work", [POINTER])
    thread = f.call(_word(f, TEAM_MEMBER).load(POINTER), returns=I32).to(I64)
    with f.when(thread < pool_threads(f)):
        f.call("work", thread)


def _define_launch(module: Module) -> None:
    """`launch(function, arguments, tasks, work, thread)`. While the pool is in use, the caller runs alone."""
    f = module.define("primir_launch", [POINTER, POINTER, I64, I64, I64])
    function, arguments, tasks, work, caller = f.parameters
    threads, alone = pool_threads(f), f.cell(1)
    worth_sharing = (threads > 1) & (tasks > 1) & (work >= MIN_PARALLEL_WORK)
    with f.when(worth_sharing), f.when(_read(_word(f, _BUSY)).eq(0)):
        alone.set(_update("xchg", _word(f, _BUSY), 1))
    with f.when(alone.get().ne(0)):
        f.call(function, arguments, 0, tasks, caller)
        f.leave()
    # Small jobs are claimed in few pieces, since each claim is an atomic operation.
    claims = (work / (threads * MIN_PARALLEL_WORK)).apply("min", _CLAIMS_PER_SHARE).apply("max", 1) * threads
    job = {_FUNCTION: function, _ARGUMENTS: arguments, _TASKS: tasks, _GRAIN: (tasks + claims - 1) / claims}
    for index, value in job.items():
        _word(f, index).store(value)
    with f.loop(0, threads) as thread:
        _own(f, thread, _NEXT_TASK).store(_share_start(f, thread))
    with f.when(_word(f, TEAM_START).load().ne(0) & _read(_word(f, WANTS_TEAM)).ne(0)):
        default = f.constant(0, I32)
        f.call(_word(f, TEAM_START).load(POINTER), f.address_of("team_work"), 0, default, default)
        _update("xchg", _word(f, _BUSY), 0)
        f.leave()
    with f.when(_word(f, _STARTED).load().eq(0), rare=True):
        _start_workers(f, threads)
    _update("add", _word(f, _TICKET), 1)
    with f.loop(1, threads.apply("min", tasks)) as thread:
        sleeping = _own(f, thread, _SLEEPING)
        with f.when(_read(sleeping).ne(0)), f.when(_update("xchg", sleeping, 0).ne(0)):
            f.call("PyThread_release_lock", _own(f, thread, _LOCK).load(POINTER))
    f.call("work", 0)
    _update("add", _word(f, _TICKET), 1)
    spins = f.cell(0)
    with f.loop_while(lambda: _read(_word(f, _ACTIVE)).ne(0)):
        f.effect("pause", None)
        spins.set(spins.get() + 1)
        with f.when((spins.get() & 1023).eq(0), rare=True):
            f.call("sched_yield", returns=I32)
    _update("xchg", _word(f, _BUSY), 0)


def _start_workers(f: Function, threads: Reg) -> None:
    _word(f, _STARTED).store(1)
    with f.loop(1, threads) as thread:
        lock = f.call("PyThread_allocate_lock", returns=POINTER)
        _acquire(f, lock)
        _own(f, thread, _LOCK).store(lock)
        handle, defaults = f.stack_array(I64, 1), f.constant(0, POINTER)
        f.call("pthread_create", handle, defaults, f.address_of("worker"), thread.to(POINTER), returns=I32)
