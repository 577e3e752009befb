"""This machine's peak arithmetic and bandwidth, from loops in C that owe nothing to primir."""

import ctypes
import mmap
import os
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

_VECTOR_BYTES = (16, 32, 64)
_TRIALS = 10


def _build(width, folder):
    library, source = Path(folder, f"{width}.so"), Path(__file__).with_suffix(".c")
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", f"-DBYTES={width}"]
    subprocess.run(["cc", *flags, "-o", library, source], check=True)
    loops = ctypes.CDLL(library)
    loops.multiply_add.argtypes = ctypes.c_long, ctypes.c_void_p
    loops.stream.argtypes = ctypes.c_long, ctypes.c_void_p, ctypes.c_long
    loops.multiply_add.restype = loops.stream.restype = ctypes.c_double
    return loops


class Hardware:
    def __init__(self, threads):
        self.cpus = sorted(os.sched_getaffinity(0))[:threads]
        with tempfile.TemporaryDirectory() as folder:
            peaks = {loops: self._peak(loops) for loops in (_build(width, folder) for width in _VECTOR_BYTES)}
        self._loops = max(peaks, key=peaks.get)
        self.flops = peaks[self._loops]
        """Per second, in float32. Half as many in float64."""

    def _peak(self, loops):
        return self._rate(lambda _: loops.multiply_add(4_000_000, ctypes.byref(ctypes.c_float(0.5))))

    def _rate(self, work):
        """The best rate of all CPUs at once. `work` takes a thread's index, and says how much it did."""
        together = threading.Barrier(len(self.cpus))

        def rate(index):
            os.sched_setaffinity(0, [self.cpus[index]])
            together.wait()
            # The thread's own clock, so that another process cannot make the limit look lower.
            start = time.thread_time()
            return work(index) / (time.thread_time() - start)

        with ThreadPoolExecutor(len(self.cpus)) as threads:
            return max(sum(threads.map(rate, range(len(self.cpus)))) for _ in range(_TRIALS))

    def bandwidth(self, nbytes):
        """Bytes read per second from a working set of this size, out of whichever cache holds it."""
        share = -(-nbytes // (len(self.cpus) * mmap.PAGESIZE)) * mmap.PAGESIZE
        memory = np.ones(len(self.cpus) * share + mmap.PAGESIZE, np.uint8)
        start, steps = memory.ctypes.data + -memory.ctypes.data % mmap.PAGESIZE, 2**29 // share + 1
        return self._rate(lambda index: self._loops.stream(steps, start + index * share, share))

    def floor(self, flops, nbytes):
        """The least time for this much float32 arithmetic and memory traffic."""
        return max(flops / self.flops, nbytes / self.bandwidth(nbytes))

    def __str__(self):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), "CPU")
        return (
            f"{len(self.cpus)} cores of {name}: {self.flops / 1e9:.0f} GFLOP/s in float32, "
            f"and {self.bandwidth(2**29) / 1e9:.0f} GB/s from memory"
        )
