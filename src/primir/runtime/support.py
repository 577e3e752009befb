"""The native library that all programs share: the entry from Python, the thread pool and workspaces."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from primir.backends.cpu.machine import Library, compile_object
from primir.kernels.loop_ir import Module
from primir.runtime import pool
from primir.runtime.cache import cache_key, read_entry, write_entry
from primir.runtime.entry import define_entry
from primir.runtime.outputs import take_block
from primir.runtime.workspace import ALIGNMENT, define_poll, define_reserve

_FOR_PROGRAMS = ("primir_launch", "primir_reserve", "primir_poll")
_EXPORTED = (*_FOR_PROGRAMS, "primir_entry")
# Positions in NumPy's table of C functions, which its ABI fixes.
_NUMPY_API = {"PyArray_Type": 2, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
_METH_O = 0x0008

compile_lock = threading.RLock()
"""Held while compiling. A fork waits for it, so that the child finds the compiler at rest."""
os.register_at_fork(
    before=compile_lock.acquire, after_in_parent=compile_lock.release, after_in_child=compile_lock.release
)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python_api(name: str, returns: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


def _numpy_api() -> dict[str, int]:
    addresses = ctypes.POINTER(ctypes.c_void_p)
    get_pointer = _python_api("PyCapsule_GetPointer", addresses, ctypes.py_object, ctypes.c_char_p)
    table = get_pointer(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    return {name: table[position] for name, position in _NUMPY_API.items()}


def support_module() -> Module:
    module = Module()
    for define in (pool.define_pool, define_reserve, define_poll, define_entry):
        define(module)
    for function in module.functions.values():
        function.quick = True  # They wait on memory and on Python, and every cold start waits on them.
    return module


class Support:
    def __init__(self) -> None:
        words = np.zeros(pool.STATE_WORDS + ALIGNMENT, np.int64)
        self._pool = words[-words.ctypes.data % (2 * ALIGNMENT) // 8 :]
        self._idle_workspaces = np.zeros(1, np.int64)
        self.threads = pool.thread_count()
        self._reset_pool()
        os.register_at_fork(after_in_child=self._reset_pool)
        key = cache_key("support")
        if (entry := read_entry(key)) is None:
            entry = None, compile_object(support_module(), _EXPORTED)
            write_entry(key, entry)
        state = {"primir_pool": self._pool.ctypes.data}
        private = {"primir_idle_workspaces": self._idle_workspaces.ctypes.data, "primir_none": id(None)}
        self._library = Library(entry[1], _EXPORTED, state | private | _numpy_api())
        self.symbols = state | {name: self._library[name] for name in _FOR_PROGRAMS}
        self._method = _MethodDef(b"compiled_program", self._library["primir_entry"], _METH_O, None)
        self._new_function = _python_api(
            "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        # Workers run this code until the process is gone, so it must outlive Python's own shutdown.
        _python_api("Py_IncRef", None, ctypes.py_object)(self)

    def _reset_pool(self) -> None:
        self._pool[:] = 0
        self._pool[pool.THREADS] = self.threads

    def borrow_team(self, openmp: ctypes.CDLL) -> ctypes.c_int64:
        """A switch. While it is on, jobs run on the threads of this OpenMP library instead of our own."""
        for word, name in ((pool.TEAM_MEMBER, "omp_get_thread_num"), (pool.TEAM_START, "GOMP_parallel")):
            self._pool[word] = ctypes.cast(getattr(openmp, name), ctypes.c_void_p).value or 0
        return ctypes.c_int64.from_buffer(self._pool.data, 8 * pool.WANTS_TEAM)

    def builtin(self, table: np.ndarray, raise_failure: Callable[[int], None], *kept: object) -> Any:
        """The Python function for a program's entry table. It keeps `kept` alive."""
        owner = (table, take_block, raise_failure, kept)
        return self._new_function(ctypes.addressof(self._method), owner, None)


_instances: list[Support] = []


def support() -> Support:
    with compile_lock:
        if not _instances:
            _instances.append(Support())
        return _instances[0]
