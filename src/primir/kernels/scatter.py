"""Scatter kernels: a copy of the base, and then the updates in order.

A place that gets many float32 updates must sum them in blocks, and a float64 copy of the result would take
two to four times as long. So now and then, the sum that is about to grow moves to a ledger, which is added
back at the end. The driver holds the ledger, since one may serve the kernel's calls on many tiles.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from primir.ir import Op
from primir.ir.types import FLOAT32
from primir.kernels.body import Body, Domain, Store, index_reads, indexed_place
from primir.kernels.frame import Frame, KernelSpec, Stage
from primir.kernels.loop_ir import F32, I64, POINTER, Reg
from primir.kernels.loops import copy_stage, emit_nest
from primir.kernels.nest import Nest, counter
from primir.kernels.target import Target

# A prime, so that it falls on each column of a row by turns.
ADDITIONS_PER_BLOCK = 1021
# A ledger's words: the additions left in this block, the words in use, and then pairs of a place and a sum.
_COUNTDOWN, _USED, _HEADER, _PAIR = 0, 1, 2, 2


def scatter_kernel(spec: KernelSpec) -> list[Stage]:
    op, (buffer, layout) = spec.body.ops[-1], spec.output(0)
    x, updates, *indices = op.operands
    index = counter("e", updates.type.numel)
    body = Body(spec.body, spec.layouts, Domain(index))
    update, *nodes = body.build([(updates, index), *index_reads(x, indices, op.attrs["batch"], index)])
    store = Store(indexed_place(op, buffer, layout, nodes, index), update, op.attrs["mode"])
    frame = Frame(spec, "scatter", updates.type.numel)
    with _in_blocks(frame) if needs_ledger(op) else nullcontext():
        updating = emit_nest(frame, Nest(spec, body, [store], [index], []))
    return [copy_stage(spec, [(x, buffer, layout)]), updating._replace(serial=True)]


def needs_ledger(op: Op) -> bool:
    return op.name == "scatter" and op.attrs["mode"] == "add" and op.result.dtype == FLOAT32


def ledger_bytes(updates: Reg, target: Target) -> Reg:
    return (updates / ADDITIONS_PER_BLOCK * (target.lanes(FLOAT32) * _PAIR) + _HEADER) * 8


def open_ledger(ledger: Reg) -> None:
    ledger.at(_COUNTDOWN).store(ADDITIONS_PER_BLOCK)
    ledger.at(_USED).store(_HEADER)


def add_back(ledger: Reg) -> None:
    with ledger.function.loop(_HEADER, ledger.at(_USED).load(), _PAIR) as word:
        place = ledger.at(word).load(POINTER)
        place.store(place.load(F32) + ledger.at(word + 1).load(F32))


@contextmanager
def _in_blocks(frame: Frame) -> Iterator[None]:
    f, ledger = frame.function, frame.last_argument()
    countdown = f.cell(ledger.at(_COUNTDOWN).load())

    def set_aside(pointer: Reg, so_far: Reg, mask: Reg | None) -> Reg:
        kept, lanes = f.cell(so_far), so_far.type.lanes
        countdown.set(countdown.get() - 1)
        with f.when(countdown.get().eq(0), rare=True):
            used, numbers = ledger.at(_USED).load(), f.lane_numbers(I64.vector(lanes))
            places = pointer if pointer.type.lanes == lanes else pointer.at(numbers, F32)
            pairs = ledger.at(used + numbers * _PAIR)
            pairs.store(places if mask is None else mask.select(places, frame.spare_word()))
            pairs.at(f.constant(1, I64.vector(lanes))).store(so_far)
            ledger.at(_USED).store(used + lanes * _PAIR)
            countdown.set(ADDITIONS_PER_BLOCK)
            kept.set(-0.0)
        return kept.get()

    frame.before_adding = set_aside
    yield
    ledger.at(_COUNTDOWN).store(countdown.get())
