"""Other machines to compile for, and memory in which a stray read or write shows."""

import ctypes
import mmap
import platform
from dataclasses import replace
from unittest import mock

import numpy as np

import primir as pr
from primir.backends.cpu.machine import Machine, host
from primir.runtime import workspace
from primir.runtime.support import support

AVX2 = Machine("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma,+f16c")
AVX512 = Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+avx512bw,+avx512dq,+avx512vl,+f16c")
BASELINE = Machine("x86_64-unknown-linux-gnu", "x86-64", "")
NEON = Machine("aarch64-unknown-linux-gnu", "generic", "+neon")
_POISONED_BYTES = 1 << 21
_libc = ctypes.CDLL(None)


class _TinyCache(Machine):
    """Small tensors are tiled here as large ones are elsewhere."""

    @property
    def target(self):
        return replace(super().target, l2_bytes=1 << 13)


def can_run(machine):
    features = set(filter(None, machine.features.split(",")))
    return machine.triple.startswith(platform.machine()) and features <= set(host().features.split(","))


def compiled_for(program, name, label=""):
    """The program as a function that compiles for the named machine, if this one can run its code.

    The code cache knows nothing of that, so the outputs are renamed. So is code that `label` sets apart.
    """
    machine = {"avx2": AVX2, "baseline": BASELINE, "tiny-cache": _TinyCache(*host())}.get(name, host())
    machine = machine if can_run(machine) else host()
    names = [f"{output} {name} {label}" for output in program.graph.output_names]
    renamed = pr.Program(replace(program.graph, output_names=names))
    support()

    def call(*arguments):
        with (
            mock.patch("primir.backends.cpu.machine.host", lambda: machine),
            mock.patch("primir.runtime.compiler.host", lambda: machine),
        ):
            return renamed(*arguments)

    return call


def fenced(array, at_end):
    """A read-only copy that ends, or else starts, at a page that may not be touched."""
    page = mmap.PAGESIZE
    length = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, length + 2 * page), np.uint8)
    start = page + (length - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    for offset, size, access in ((0, length + 2 * page, 0), (page, length, mmap.PROT_READ)):
        _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(size), access)
    return copy


def poison_workspace():
    """Fills the memory that the next call will use with NaN."""
    if address := int(support()._idle_workspaces[0]):
        count = workspace.thread_blocks(workspace.MAX_TILE_DEPTH + 1)
        table = (ctypes.c_int64 * (2 * count)).from_address(address + 8 * workspace._TABLE)
        blocks = np.frombuffer(table, np.int64).reshape(count, 2)
        for start, size in blocks[np.flatnonzero(blocks[:, 1])].tolist():
            ctypes.memset(start, 0xFF, min(size, _POISONED_BYTES))
