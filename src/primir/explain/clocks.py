"""Compiles a program as usual, but with a clock reading before and after each kernel and tile group."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from primir.backends.cpu.machine import compile_object, host
from primir.explain.costs import bytes_moved, flops
from primir.ir import Graph, Op, Value
from primir.ir.collector import collector_paused
from primir.kernels.loop_ir import I64, POINTER, Function, Reg
from primir.runtime.compiler import Code, build_module
from primir.runtime.driver import Buffer, Driver
from primir.runtime.linking import EXPORTED, Variant, load_library
from primir.runtime.native import NativeRunner
from primir.runtime.support import compile_lock
from primir.runtime.workspace import now
from primir.transforms.broadcasts import Assumptions

NANOSECONDS, CALLS, FLOPS, BYTES = range(4)
"""The columns of the totals."""
MAX_EVENTS = 200_000

_CACHE_LINE_WORDS = 8
_BLOCK_ROWS = 1024
_EVENT_WORDS = 4


class Site(NamedTuple):
    """A kernel or a tile group, the number of the tile group that it is in, and the loops around it."""

    op: Op
    group: int | None
    loops: tuple[Op, ...]


class Recorder:
    """The memory that the generated code adds its readings to."""

    def __init__(self) -> None:
        self.sites: list[Site] = []
        self.graphs: list[Graph] = []
        """Those that the driver was given. The first is the whole program."""
        self.blocks: list[np.ndarray] = []
        self.room = np.zeros(1, np.int64)
        """How many more events to record. They fill `events` from the end."""
        self.events = np.zeros((MAX_EVENTS, _EVENT_WORDS), np.int64)
        """A site, a thread, a start and an end."""

    def add(self, site: Site) -> np.ndarray:
        """The site's counters."""
        row = len(self.sites) % _BLOCK_ROWS
        if not row:
            self.blocks.append(np.zeros((_BLOCK_ROWS, _CACHE_LINE_WORDS), np.int64))
        self.sites.append(site)
        return self.blocks[-1][row]

    def take_totals(self) -> np.ndarray:
        """A row per site. The counters start again from zero."""
        totals = np.concatenate([np.zeros((0, _CACHE_LINE_WORDS), np.int64), *self.blocks])[: len(self.sites)]
        for block in self.blocks:
            block[:] = 0
        return totals

    def start_events(self) -> None:
        self.room[0] = MAX_EVENTS

    def take_events(self) -> np.ndarray:
        unused, self.room[0] = max(self.room[0], 0), 0
        return self.events[unused:][::-1].copy()


def _address(f: Function, array: np.ndarray) -> Reg:
    return f.constant(array.ctypes.data).to(POINTER)


def _add(pointer: Reg, amount: Reg) -> Reg:
    """Tiles run on all threads, so this is atomic. Gives the old value."""
    return pointer.function.effect("atomic", I64, pointer, amount, detail="add")


class _TimingDriver(Driver):
    def __init__(self, recorder: Recorder, *args: Any) -> None:
        super().__init__(*args)
        self.recorder = recorder
        self.group: int | None = None
        self.loops: tuple[Op, ...] = ()

    def graph(self, graph: Graph, inputs: Sequence[Buffer], outputs: Sequence[Reg | None]) -> list[Reg]:
        self.recorder.graphs.append(graph)
        return super().graph(graph, inputs, outputs)

    def op(self, op: Op, buffers: dict[Value, Buffer]) -> None:
        outer = self.group, self.loops
        if op.name in ("kernel", "tile"):
            self._timed(op, buffers)
        else:
            self.loops += (op,) if op.name in ("scan", "while_loop") else ()
            super().op(op, buffers)
        self.group, self.loops = outer

    def _timed(self, op: Op, buffers: dict[Value, Buffer]) -> None:
        f, number = self.function, len(self.recorder.sites)
        counters = _address(f, self.recorder.add(Site(op, self.group, self.loops)))
        self.group = number
        start = now(f)
        super().op(op, buffers)
        end = now(f)
        amounts = {NANOSECONDS: end - start, CALLS: f.constant(1)}
        if op.name == "kernel":
            amounts[FLOPS] = self.sizes(sum(map(flops, op.regions[0].ops)))
            amounts[BYTES] = self.sizes(bytes_moved(op))
        for column, amount in amounts.items():
            _add(counters.at(column), amount)
        room = _address(f, self.recorder.room)
        with f.when(room.load() > 0, rare=True):
            slot = _add(room, f.constant(-1)) - 1
            with f.when(slot >= 0):
                event = _address(f, self.recorder.events).at(slot * _EVENT_WORDS)
                for position, word in enumerate((number, self.thread, start, end)):
                    event.at(position).store(word)


class TimingRunner(NativeRunner):
    """For calls of one kind. Its code holds the recorder's addresses, so it bypasses the cache."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.recorder = Recorder()

    def _variant(self, assumptions: Assumptions) -> Variant:
        with compile_lock, collector_paused():
            make_driver, target = partial(_TimingDriver, self.recorder), host().target
            module, tables = build_module(self.graph, assumptions, assumptions.guards, target, make_driver)
            library, constants = load_library(compile_object(module, EXPORTED)), list(tables.constants)
            code = Code(library, constants, tables.failures, tables.host_steps, tables.preparation)
            self.shortcut = self._bind(code)
        return self.shortcut
