"""Times libraries against each other, each in a process of its own. Linux only.

    def with_numpy(size):                  # runs in the contender's process, so it must pickle
        x = np.ones(size)
        return lambda: x.sum()             # the call to time; it gives a nest of arrays

    with Contest([Contender("NumPy", with_numpy), Contender("primir", with_primir)]) as contest:
        timings = contest.run(1000)        # further runs use the same processes

Every process has the same CPUs and thread count, starts on empty compiler caches, and is suspended while
another works, since thread pools spin when idle. Results are compared before anything is timed.
"""

import compileall
import importlib
import importlib.util
import multiprocessing
import os
import signal
import statistics
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np

MODULES = {
    "primir": "primir",
    "JAX": "jax",
    "PyTorch": "torch",
    "Inductor": "torch",
    "ONNX Runtime": "onnxruntime",
    "Paddle Inference": "paddle",
}
"""Each library's bare import, which counts toward neither its memory nor its first call."""

_THREAD_VARIABLES = ("PRIMIR_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_CACHE_VARIABLES = ("PRIMIR_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
_HANDICAPS = ("PYTHONDONTWRITEBYTECODE", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
# A peer this many times slower than another cannot decide the ratio, and gets one round.
_FAR_BEHIND = 3


def thread_count():
    """In a contender's process, the number of threads that it should use."""
    return len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Contender:
    library: str
    prepare: Callable[..., Callable[[], object]]
    """Takes the arguments of `Contest.run`, and gives the call to time."""
    form: str = ""
    """Tells apart several ways to use one library."""


@dataclass(frozen=True)
class Settings:
    threads: int = field(default_factory=thread_count)
    rounds: int = 7
    """With 0, the first call is the one that counts."""
    round_seconds: float = 0.08
    patience: float = 120
    """Seconds that a peer may take until its first result."""
    tolerance: float = 1e-3
    """For float32, as a share of each result's scale. It is squared for float64."""


@dataclass
class Timing:
    library: str
    form: str = ""
    seconds: float | None = None
    """The median over the rounds of each round's median."""
    first_call: float | None = None
    memory: int | None = None
    """Peak resident bytes above the bare import, in this process so far."""
    result_bytes: int = 0
    left_out: str = ""
    """Why it has no time."""

    @property
    def name(self):
        return f"{self.library} ({self.form})" if self.form else self.library


class Disagreement(Exception):
    """Two contenders gave different results."""


class LeftOut(Exception):
    """A contender failed, took too long, or cannot do what was asked."""


def resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def arrays_in(nest):
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    if isinstance(nest, list | tuple):
        return [array for part in nest for array in arrays_in(part)]
    return [] if nest is None else [np.asarray(nest.detach() if hasattr(nest, "detach") else nest)]


def difference(found, expected):
    """The largest error as a share of its array's scale. An array of rounding noise has the others' scale."""
    if [array.shape for array in found] != [array.shape for array in expected]:
        return np.inf
    scales = [float(np.abs(array).max(initial=0, where=np.isfinite(array))) for array in expected]
    floor, errors = max(scales, default=0) * 1e-3 or 1, [0.0]
    for a, b, scale in zip(found, expected, scales):
        differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
        errors.append(np.abs(a[differs].astype(float) - b[differs]).max(initial=0) / max(scale, floor))
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def call_times(call, seconds):
    """Of as many calls as start within `seconds`, and at least one."""
    clock, times = time.perf_counter, []
    end = clock() + seconds
    while not times or clock() < end:
        start = clock()
        call()
        times.append(clock() - start)
    return times


class _Runner:
    """The contender's side."""

    def __init__(self, contender):
        importlib.import_module(MODULES.get(contender.library, "numpy"))
        Path("/proc/self/clear_refs").write_text("5")
        self.contender, self.baseline = contender, resident("VmRSS")

    def start(self, case):
        self.call = self.contender.prepare(*case)
        start = time.perf_counter()
        result = self.call()
        return time.perf_counter() - start, resident("VmHWM") - self.baseline, arrays_in(result)

    def round(self, seconds):
        warming = call_times(self.call, seconds / 4)
        return statistics.median(call_times(self.call, seconds) if warming[0] < 2 * seconds else warming)


def _serve(connection, threads):
    os.setpgid(0, 0)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    os.dup2(2, 1)  # Standard output is for the tables.
    runner = _Runner(connection.recv())
    with suppress(EOFError):
        while True:
            method, argument = connection.recv()
            try:
                connection.send(getattr(runner, method)(argument))
            except LeftOut as reason:
                connection.send(reason)
            except Exception as error:
                traceback.print_exc()
                connection.send(LeftOut(f"failed with {error!r:.200}"))


class _Worker:
    """A contender's process, which is awake only while it answers."""

    def __init__(self, contender, threads):
        self.contender, self.threads, self.process, self.closed_because = contender, threads, None, ""

    def _launch(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.cache = tempfile.TemporaryDirectory(prefix="primir-bench-", ignore_cleanup_errors=True)
        self.process = context.Process(target=_serve, args=(theirs, self.threads))
        environment = {name: value for name, value in os.environ.items() if name not in _HANDICAPS}
        environment |= dict.fromkeys(_THREAD_VARIABLES, str(self.threads))
        environment |= dict.fromkeys(_CACHE_VARIABLES, self.cache.name)
        with theirs, mock.patch.dict(os.environ, environment, clear=True):
            self.process.start()
        self.connection.send(self.contender)

    def _signal(self, number):
        # The group holds the compilers that the contender has started, too.
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def ask(self, method, argument, patience=None):
        if self.closed_because:
            raise LeftOut(self.closed_because)
        try:
            self._signal(signal.SIGCONT) if self.process else self._launch()
            self.connection.send((method, argument))
            if not self.connection.poll(patience):
                raise LeftOut(self.close(f"gave no result within {patience:g} s"))
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            raise LeftOut(self.close("its process died")) from None
        self._signal(signal.SIGSTOP)
        if isinstance(answer, LeftOut):
            raise answer
        return answer

    def close(self, reason="the contest is over"):
        if self.process and not self.closed_because:
            self._signal(signal.SIGKILL)
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.cache.cleanup()
        self.closed_because = reason
        return reason


class Contest(ExitStack):
    def __init__(self, contenders, settings=None):
        super().__init__()
        self.settings = settings or Settings()
        self.workers = [_Worker(contender, self.settings.threads) for contender in contenders]
        for worker in self.workers:
            self.callback(worker.close)
        # pip compiled the peers' bytecode when it installed them, but does not for an editable install.
        compileall.compile_dir(Path(importlib.util.find_spec("primir").origin).parent, quiet=2)

    def run(self, *case):
        """A timing for each contender, in their order. Raises `Disagreement` if their results differ."""
        timings = [Timing(worker.contender.library, worker.contender.form) for worker in self.workers]
        entrants = self._first_calls(timings, case)
        medians = {worker: [] for worker in entrants}
        for index in range(self.settings.rounds):
            for worker in list(entrants)[:: -1 if index % 2 else 1]:
                medians[worker].append(worker.ask("round", self.settings.round_seconds))
                entrants[worker].seconds = statistics.median(medians[worker])
            bar = _FAR_BEHIND * min((t.seconds for t in entrants.values() if is_peer(t)), default=0)
            entrants = {worker: t for worker, t in entrants.items() if not is_peer(t) or t.seconds <= bar}
        return timings

    def _first_calls(self, timings, case):
        entrants, reference = {}, None
        for worker, timing in zip(self.workers, timings):
            try:
                patience = self.settings.patience if is_peer(timing) else None
                timing.first_call, timing.memory, result = worker.ask("start", case, patience)
            except LeftOut as reason:
                timing.left_out = str(reason)
                continue
            timing.seconds, timing.result_bytes = timing.first_call, sum(array.nbytes for array in result)
            name, expected = reference = reference or (timing.name, result)
            double = all(array.dtype == np.float64 for array in expected)
            if (error := difference(result, expected)) > self.settings.tolerance ** (1 + double):
                raise Disagreement(f"{timing.name} differs from {name} by {error:.2g} of the result's scale")
            entrants[worker] = timing
        return entrants


def is_peer(timing):
    return timing.library != "primir"


def fastest(timings):
    """Among those that have a time, or None."""
    return min((t for t in timings if t.seconds is not None), key=lambda t: t.seconds, default=None)
