"""What every kernel function shares: its signature, and the evaluation of nodes one vector at a time.

A kernel is a serial function `(arguments, begin, end, thread)` over a range of tasks. Its arguments are a
pointer per buffer, a pointer to the status word, its first error code, the sizes that it mentions, and
for a scatter its ledger.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from primir.ir import Graph, Op
from primir.kernels.abi import OUT_OF_MEMORY, TASK_SIGNATURE
from primir.kernels.body import Node, Place, Store, slope
from primir.kernels.elements import (
    COMBINE,
    convert,
    from_stored,
    lower_elementwise,
    register_type,
    stored_type,
    to_stored,
)
from primir.kernels.indices import Sizes, Strided
from primir.kernels.loop_ir import BYTE, I32, I64, POINTER, Function, Module, Reg
from primir.kernels.target import CACHE_LINE, Target
from primir.ops.core.views import numel
from primir.shape import Expr, Size, is_nonnegative, symbol

_SHORT_EXTENT = 256
_PREFETCH_BYTES = 256


class Stage(NamedTuple):
    """One launch. `work` is roughly its cycles, from which the driver decides on threads."""

    function: str
    tasks: Size
    work: Size
    serial: bool = False


@dataclass(frozen=True)
class KernelSpec:
    module: Module
    target: Target
    body: Graph
    layouts: Sequence[Strided]
    """Of the inputs, then of the outputs."""
    symbols: Sequence[str]
    packed: int
    shared: Collection[int]
    """The buffers of outputs that may be an input's too."""

    @property
    def checks(self) -> list[Op]:
        """The ops that can fail. Each has the kernel's first error code plus its position here."""
        return [op for op in self.body.ops if op.has("may_fail")]

    def output(self, position: int) -> tuple[int, Strided]:
        buffer = len(self.body.inputs) + position
        return buffer, self.layouts[buffer]


class Frame:
    """A kernel function under construction. It does nothing if the `count` of its results turns out 0."""

    def __init__(self, spec: KernelSpec, stem: str, count: Size) -> None:
        self.spec = spec
        self.function = spec.module.define(spec.module.fresh_name(stem), TASK_SIGNATURE)
        self.arguments, self.begin, self.end, _ = self.function.parameters
        buffers = len(spec.layouts)
        self.buffers = [self.arguments.at(position).load(POINTER, fixed=True) for position in range(buffers)]
        values = (self.arguments.at(buffers + 2 + i).load(fixed=True) for i in range(len(spec.symbols)))
        self.sizes = Sizes(self.function, zip(spec.symbols, values))
        self.before_adding: Callable[[Reg, Reg, Reg | None], Reg] = lambda pointer, so_far, mask: so_far
        """Gives what a scatter adds its next update to."""
        if not is_nonnegative(count - 1):
            # A load that is lifted out of the loops might read an empty buffer.
            with self.function.when(self.sizes(count).eq(0), rare=True):
                self.function.leave()

    def status(self) -> Reg:
        return self.arguments.at(len(self.buffers)).load(POINTER, fixed=True)

    def last_argument(self) -> Reg:
        return self.arguments.at(len(self.buffers) + 2 + len(self.spec.symbols)).load(POINTER, fixed=True)

    def spare_word(self) -> Reg:
        """Where a scalar access goes that must not happen."""
        return self.status().at(1)

    def fail(self, op: Op) -> None:
        self.status().store(self.arguments.at(len(self.buffers) + 1).load() + self.spec.checks.index(op))

    def run_out_of_memory(self) -> None:
        self.status().store(OUT_OF_MEMORY)
        self.function.leave()

    @contextmanager
    def tasks(self, extents: Sequence[Size]) -> Iterator[list[Reg]]:
        """The loop over this call's share of a grid of tasks. Gives the task's index on each axis."""
        with self.function.loop(self.begin, self.end) as task:
            position = symbol("#task", numel(extents))
            sizes = self.sizes.bound({str(position): task})
            yield [sizes(position // numel(extents[i + 1 :]) % n) for i, n in enumerate(extents)]

    def vector_loop(
        self, start: Any, stop: Any, whole: bool, lanes: int, step: Callable[[Reg, Reg | None], None]
    ) -> None:
        """Calls `step(index, mask)` to emit each vector. `whole` says that the lanes divide the range."""
        f = self.function
        start, stop = f.unify(start, stop)
        if whole or lanes == 1:
            with f.loop(start, stop, lanes) as index:
                step(index, None)
        elif self.spec.target.cheap_masks:
            with f.loop(start, stop, lanes) as index:
                step(index, f.lanes_below(stop - index, lanes))
        else:
            tail = stop - ((stop - start) & (lanes - 1))
            with f.loop(start, tail, lanes) as index:
                step(index, None)
            with f.when(tail < stop):
                step(tail, f.lanes_below(stop - tail, lanes))


class Lanes:
    """Evaluates nodes at one point of a loop nest, for `lanes` consecutive values of `counter`."""

    def __init__(
        self,
        frame: Frame,
        sizes: Sizes,
        known: dict[Node, Reg],
        counter: Expr | None = None,
        lanes: int = 1,
        mask: Reg | None = None,
    ) -> None:
        self.frame, self.sizes, self.values = frame, sizes, dict(known)
        self.counter, self.lanes, self.mask = counter, lanes, mask
        self.function: Function = frame.function

    def at(self, counters: dict[str, Reg]) -> Lanes:
        """The same lanes, inside further loops."""
        return Lanes(self.frame, self.sizes.bound(counters), self.values, self.counter, self.lanes, self.mask)

    def along(self, counter: Expr, index: Reg, lanes: int, mask: Reg | None) -> Lanes:
        return Lanes(self.frame, self.sizes.bound({str(counter): index}), self.values, counter, lanes, mask)

    def evaluate(self, nodes: Iterable[Node]) -> None:
        """`nodes` list operands before their users."""
        for node in nodes:
            if node not in self.values:
                self.values[node] = self._value(node)

    def _value(self, node: Node) -> Reg:
        if node.kind == "constant":
            if isinstance(node.literal, Expr):
                return convert(self.sizes(node.literal), node.dtype)
            return self.function.constant(node.literal, register_type(node.dtype))
        if node.kind == "choose":
            return Reg.select(*(self.values[arg] for arg in node.args))
        if node.place and node.kind == "below":
            address = node.place.address
            if self._step(address) == 1:
                return self.function.lanes_below(-self.sizes(address), self.lanes)
            return self._per_lane(address) < 0
        if node.place and node.place.within:
            return self._load_piece(node.place, node.dtype, *node.place.within)
        if node.place and node.kind == "index":
            return self._per_lane(node.place.address)
        if node.place:
            return self.load(node.place, node.dtype)
        assert node.op
        operands = [self.values[arg] for arg in node.args]
        return operands[0] if node.op.name == "copy" else lower_elementwise(node.op, operands, self)

    def fail_where(self, condition: Reg, op: Op) -> None:
        if self.mask is not None and condition.type.lanes > 1:
            condition = condition & self.mask
        with self.function.when(condition.any(), rare=True):
            self.frame.fail(op)

    def _step(self, address: Size) -> Size | None:
        return 0 if self.counter is None or self.lanes == 1 else slope(address, self.counter)

    def _per_lane(self, address: Size) -> Reg:
        step = self._step(address)
        if step == 0:
            return self.sizes(address)
        numbers = self.function.lane_numbers(I64.vector(self.lanes))
        if step is not None:
            return self.sizes(address) + numbers * self.sizes(step)
        name = str(self.counter)
        return self.sizes.bound({name: self.sizes.symbols[name] + numbers})(address)

    def indexed(self, place: Place) -> tuple[Reg, Reg]:
        """The elements by which a place's indices move it, and whether they are in range."""
        assert place.axes
        offsets, inside = [], []
        for node, size, stride in zip(place.indices, place.axes.shape, place.axes.strides):
            index, limit = self.values[node], self.sizes(size)
            index = (index < 0).select(index + limit, index)
            inside.append(index.bits_as("u") < limit.bits_as("u"))
            offsets.append(index * self.sizes(stride))
        return reduce(Reg.__add__, offsets), reduce(Reg.__and__, inside)

    def _locate(self, place: Place, dtype: np.dtype) -> tuple[Reg, int, Reg | None]:
        """A pointer or a vector of them, the lanes that it serves, and their mask."""
        offset, valid = self.indexed(place) if place.indices else (self.function.constant(0), None)
        step = self._step(place.address)
        scattered = step not in (0, 1) or offset.type.lanes > 1
        address = self._per_lane(place.address) if scattered else self.sizes(place.address)
        pointer = self.frame.buffers[place.buffer].at(address + offset, stored_type(dtype))
        is_scalar = step == 0 and not scattered
        if valid is None or place.op is None:
            return (pointer, 1, None) if is_scalar else (pointer, self.lanes, self.mask)
        if is_scalar:
            return self._checked(pointer, valid, place.op), 1, None
        self.fail_where(~valid, place.op)
        return pointer, self.lanes, valid.splat(self.lanes) if self.mask is None else valid & self.mask

    def _checked(self, pointer: Reg, valid: Reg, op: Op) -> Reg:
        if valid.depth < len(self.function.open_blocks) - 1:
            self.fail_where(~valid, op)
            return valid.select(pointer, self.frame.spare_word())
        # Nothing here could move out of the loop, and one branch costs less than a branch and a select.
        safe = self.function.cell(pointer)
        with self.function.when(~valid, rare=True):
            self.frame.fail(op)
            safe.set(self.frame.spare_word())
        return safe.get()

    def _interleaved(self, place: Place, dtype: np.dtype) -> list[tuple[Reg, Reg]]:
        """Lanes that lie a few elements apart, such as x in (x, y, z), as masked, contiguous vectors."""
        step = self._step(place.address)
        if place.indices or not is_interleaved(step, self.lanes):
            return []
        first = self.frame.buffers[place.buffer].at(self.sizes(place.address), stored_type(dtype))
        parts = []
        for number in range(step):
            places = self.function.lane_numbers(I32.vector(self.lanes)) + number * self.lanes
            mask = (places / step * step).eq(places)
            mask = mask if self.mask is None else mask & self._spread(self.mask, number, step)
            parts.append((first.at(number * self.lanes, stored_type(dtype)), mask))
        return parts

    def _spread(self, x: Reg, number: int, step: int) -> Reg:
        """Vector `number` of those that hold each lane of `x` `step` times."""
        return x.shuffle(x, [(number * self.lanes + lane) // step for lane in range(self.lanes)])

    def load(self, place: Place, dtype: np.dtype) -> Reg:
        fixed = place.buffer < len(self.frame.spec.body.inputs)
        if self._step(place.address) == -1 and not place.indices:
            vector, backward = stored_type(dtype).vector(self.lanes), range(self.lanes)[::-1]
            last = self.frame.buffers[place.buffer].at(self.sizes(place.address + 1 - self.lanes), vector)
            mask = None if self.mask is None else self.mask.shuffle(self.mask, backward)
            x = last.load(vector, mask, fixed)
            return from_stored(x.shuffle(x, backward), dtype)
        if parts := self._interleaved(place, dtype):
            step, vector = len(parts), stored_type(dtype).vector(self.lanes)
            loads = [pointer.load(vector, mask, fixed) for pointer, mask in parts]
            x = loads[0]
            for number, part in enumerate(loads):
                places = (divmod(lane * step, self.lanes) for lane in range(self.lanes))
                picks = [self.lanes + at if p == number else lane for lane, (p, at) in enumerate(places)]
                x = x.shuffle(part, picks)
            return from_stored(x, dtype)
        pointer, lanes, mask = self._locate(place, dtype)
        return from_stored(pointer.load(stored_type(dtype).vector(lanes), mask, fixed), dtype)

    def _load_piece(self, place: Place, dtype: np.dtype, too_early: Node | None, in_time: Node | None) -> Reg:
        conditions = [] if self.mask is None else [self.mask]
        conditions += [~self.values[too_early]] if too_early else []
        conditions += [self.values[in_time]] if in_time else []
        mask = reduce(Reg.__and__, conditions)
        if self._step(place.address) != 0:
            masked = Lanes(self.frame, self.sizes, {}, self.counter, self.lanes, mask.splat(self.lanes))
            return masked.load(place, dtype)
        pointer = mask.any().select(self._locate(place, dtype)[0], self.frame.spare_word())
        return from_stored(pointer.load(stored_type(dtype)), dtype)

    def prefetch(self, place: Place, dtype: np.dtype) -> None:
        pointer = self.frame.buffers[place.buffer].at(self.sizes(place.address), stored_type(dtype))
        for line in range(0, self.lanes * dtype.itemsize, CACHE_LINE):
            self.function.effect("prefetch", None, pointer.at(_PREFETCH_BYTES + line, BYTE))

    def store(self, store: Store) -> None:
        dtype, value = store.node.dtype, self.values[store.node]
        if store.mode == "set" and (parts := self._interleaved(store.place, dtype)):
            x = to_stored(value, dtype).splat(self.lanes)
            for number, (part, lanes_in_part) in enumerate(parts):
                part.store(self._spread(x, number, len(parts)), lanes_in_part)
            return
        pointer, lanes, mask = self._locate(store.place, dtype)
        if store.mode != "set":
            old = from_stored(pointer.load(stored_type(dtype).vector(lanes), mask), dtype)
            value = COMBINE[store.mode](self.frame.before_adding(pointer, old, mask), value)
        pointer.store(to_stored(value, dtype).splat(lanes), mask)


def is_interleaved(step: Size | None, lanes: int) -> TypeGuard[int]:
    return isinstance(step, int) and 1 < step <= lanes // 2


def is_short_and_ragged(extent: Size) -> bool:
    """As the rows of a tile are. Their vector loop goes outermost, where each mask is computed once."""
    return isinstance(extent, Expr) and extent.is_symbol and is_nonnegative(_SHORT_EXTENT - extent)


def needed(roots: Iterable[Node], order: Sequence[Node], known: Iterable[Node] = ()) -> list[Node]:
    """What must be evaluated to get `roots`, in the given order."""
    stop, found, pending = set(known), set(), list(roots)
    while pending:
        node = pending.pop()
        if node not in found and node not in stop:
            found.add(node)
            pending.extend(node.args)
    return [node for node in order if node in found]


def store_roots(stores: Iterable[Store]) -> list[Node]:
    return [node for store in stores for node in (store.node, *store.place.indices)]
