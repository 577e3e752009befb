"""Generates the driver: the native code that sizes buffers, runs loops and branches, and launches kernels."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from primir.errors import UnsupportedError, requirement_error
from primir.ir import Graph, Op, Value
from primir.kernels.abi import OUT_OF_MEMORY
from primir.kernels.codegen import Generator
from primir.kernels.dialect import SORTS
from primir.kernels.elements import stored_type
from primir.kernels.indices import Sizes, Strided, view_of
from primir.kernels.loop_ir import BYTE, I64, POINTER, Function, Reg
from primir.kernels.narrowing import abbreviated, pieces_of
from primir.kernels.scatter import add_back, ledger_bytes, needs_ledger, open_ledger
from primir.ops.expansion import relation_of
from primir.runtime.host_steps import HostStep, emit_host_step
from primir.runtime.memory import Plan, plan_memory
from primir.runtime.pool import MIN_PARALLEL_WORK
from primir.runtime.workspace import ALIGNMENT, MAX_BLOCKS, thread_blocks
from primir.shape import Relation, Size, is_nonnegative, substitute, total

# By the op that failed: the name of the error's class, and its cause.
_FAILURES = {
    "gather": ("OutOfRangeError", "an index is out of range"),
    "scatter": ("OutOfRangeError", "an index is out of range"),
    "truncate_divide": ("DivisionByZeroError", "integer division by zero"),
    "pow": ("ArgumentError", "an integer cannot be raised to a negative power"),
    "bind_size": ("ShapeError", "a size cannot be negative"),
}
_LIGHT_STEPS_PER_POLL = 1024


class Constant(NamedTuple):
    """A weight that the code reads: as it is, or a strided `view` of it packed in panels of `width`."""

    name: str
    view: Strided | None = None
    width: int = 0


@dataclass
class Tables:
    """What the generated code refers to by number."""

    preparation: Graph
    constants: dict[Constant, int] = field(default_factory=dict)
    failures: list[tuple[str, str]] = field(default_factory=list)
    host_steps: list[HostStep] = field(default_factory=list)

    def constant(self, constant: Constant) -> int:
        return self.constants.setdefault(constant, len(self.constants))

    def codes(self, ops: Sequence[Op]) -> int:
        """The first of the consecutive error codes of `ops`."""
        for op in ops:
            if op.name in _FAILURES:
                kind, cause = _FAILURES[op.name]
            else:
                message = op.attrs["message"]
                kind = type(requirement_error(message)).__name__
                cause = f"{message} (needs {relation_of(op.attrs)})"
            self.failures.append((kind, f"{op.describe()}: {cause}"))
        return len(self.failures) - len(ops) + 1


def holds(relation: Relation, sizes: Sizes) -> Reg:
    left, right = sizes(relation.left), sizes(relation.right)
    if relation.kind == "broadcasts to":
        return left.eq(right) | left.eq(1)
    return {"==": left.eq, "!=": left.ne, "<=": left.__le__}[relation.kind](right)


Buffer = Reg | Constant
"""A pointer, or a weight, whose pointer is loaded where it is needed."""


class Driver:
    """Emits graphs of the kernel dialect into `function`. The workspace's first word is the status."""

    def __init__(
        self,
        function: Function,
        generator: Generator,
        tables: Tables,
        workspace: Reg,
        constants: Reg,
        sizes: Sizes,
    ) -> None:
        self.function, self.generator, self.tables = function, generator, tables
        self.workspace, self.constants, self.sizes = workspace, constants, sizes
        self.blocks = 1
        """How many of the workspace's blocks are in use. The first is the entry's."""
        self.thread, self.depth = function.constant(0), 0
        self.work: list[Size] = []
        """Roughly the cycles of each launch so far."""
        self._arguments: dict[int, Reg] = {}
        self._ledgers: dict[Reg, Reg] = {}

    def graph(self, graph: Graph, inputs: Sequence[Buffer], outputs: Sequence[Reg | None]) -> list[Reg]:
        """Runs the graph once. An output of None is placed in the workspace."""
        return self.prepare(graph, outputs)(inputs, outputs)

    def prepare(
        self, graph: Graph, outputs: Sequence[object]
    ) -> Callable[[Sequence[Buffer], Sequence[Reg | None]], list[Reg]]:
        """Reserves the graph's memory, and gives a function that emits it, perhaps inside a loop."""
        placed = {value for value, output in zip(graph.outputs, outputs) if output is not None}
        # Memory whose size depends on data is reserved once that size is bound.
        ends = [0, *(i + 1 for i, op in enumerate(graph.ops) if op.name == "bind_size"), len(graph.ops)]
        segments = [graph.ops[start:stop] for start, stop in itertools.pairwise(ends)]
        outlive = set(graph.outputs)
        plans: list[Plan] = []
        for ops in reversed(segments):
            plans.insert(0, plan_memory(ops, placed, outlive))
            outlive.update(value for op in ops for value in op.operands)
        first = self.place(plans[0])

        def emit(inputs: Sequence[Buffer], outputs: Sequence[Reg | None]) -> list[Reg]:
            buffers: dict[Value, Buffer] = dict(zip(graph.inputs, inputs, strict=True))
            buffers |= {value: output for value, output in zip(graph.outputs, outputs) if output is not None}
            for ops, plan in zip(segments, plans):
                buffers.update(first if plan is plans[0] else self.place(plan))
                for op in ops:
                    blocks = self.blocks
                    self.op(op, buffers)
                    self.blocks = blocks
            return [self.pointer(buffers[value]) for value in graph.outputs]

        return emit

    def place(self, plan: Plan) -> dict[Value, Reg]:
        pointers = self.reserve(plan.slots)
        return {value: pointers[slot] for value, slot in plan.places.items()}

    def offsets(self, slots: Sequence[Size]) -> list[Reg]:
        """Where each slot starts, and then where the last ends."""
        padded = (self.padded(size) for size in slots)
        return list(itertools.accumulate(padded, initial=self.function.constant(0)))

    def padded(self, size: Size) -> Reg:
        if isinstance(size, int):
            return self.function.constant(-(-size // ALIGNMENT) * ALIGNMENT)
        # Memory is reserved ahead of the checks of its sizes, so one may still be negative.
        return (self.sizes(size).apply("max", 0) + (ALIGNMENT - 1)) & -ALIGNMENT

    def reserve(self, slots: Sequence[Size]) -> list[Reg]:
        if not slots:
            return []
        *offsets, end = self.offsets(slots)
        block = self.block(end)
        return [block.at(offset, BYTE) for offset in offsets]

    def block(self, size: Reg) -> Reg:
        if self.blocks == MAX_BLOCKS:
            raise UnsupportedError(f"a program may have at most {MAX_BLOCKS} sizes that depend on data")
        number = self.thread + thread_blocks(self.depth) if self.depth else self.blocks
        block = self.function.call("primir_reserve", self.workspace, number, size, returns=POINTER)
        self.blocks += 1
        self.fail_if(block.to(I64).eq(0), OUT_OF_MEMORY)
        return block

    def fail_if(self, condition: Reg, status: int) -> None:
        with self.function.when(condition, rare=True):
            self.workspace.store(status)
            self._leave()

    def stop_on_failure(self) -> None:
        with self.function.when(self.workspace.load().ne(0), rare=True):
            self._leave()

    def _leave(self) -> None:
        for ledger in self._ledgers.values():
            self.function.call("free", ledger)
        self.function.leave()

    @contextmanager
    def ledger(self, kernel: Op, result: Reg, calls: Reg | int = 1) -> Iterator[list[Reg]]:
        """The ledger, if the kernel needs one, for so many calls on `result`. An open one goes on."""
        op = kernel.regions[0].ops[-1]
        if not needs_ledger(op):
            yield []
            return
        if result in self._ledgers:
            yield [self._ledgers[result]]
            return
        size = ledger_bytes(self.sizes(op.operands[1].type.numel) * calls, self.generator.target)
        ledger = self.function.call("malloc", size, returns=POINTER)
        self.fail_if(ledger.to(I64).eq(0), OUT_OF_MEMORY)
        open_ledger(ledger)
        self._ledgers[result] = ledger
        yield [ledger]
        add_back(ledger)
        self.function.call("free", self._ledgers.pop(result))

    def pointer(self, buffer: Buffer) -> Reg:
        if isinstance(buffer, Reg):
            return buffer
        return self.constants.at(self.tables.constant(buffer)).load(POINTER, fixed=True)

    def op(self, op: Op, buffers: dict[Value, Buffer]) -> None:
        if op.name == "weight":
            buffers[op.result] = Constant(op.attrs["name"])
        elif op.name == "constant":
            array = op.definition.apply("reference", [], op.attrs)
            buffers[op.result] = self.function.address_of(array.tobytes())
        else:
            rule = op.definition.rules.get("driver")
            emit = partial(rule, self) if rule else getattr(self, f"_{op.name}")
            results = [self.pointer(buffers[value]) for value in op.results]
            emit(op, [buffers[value] for value in op.operands], results)

    def arguments(self, values: Sequence[Reg | int]) -> Reg:
        """An array of words that lasts until the next call of this method."""
        capacity = max(1 << len(values).bit_length(), 64)
        if capacity not in self._arguments:
            self._arguments[capacity] = self.function.stack_array(I64, capacity)
        for position, value in enumerate(values):
            self._arguments[capacity].at(position).store(value)
        return self._arguments[capacity]

    def nested(self, function: Function, workspace: Reg, constants: Reg, sizes: Sizes, thread: Reg) -> Driver:
        """A driver for a function that runs on any thread, with memory of that thread's own."""
        inner = copy.copy(self)
        Driver.__init__(inner, function, self.generator, self.tables, workspace, constants, sizes)
        inner.thread, inner.depth = thread, self.depth + 1
        return inner

    def launch(self, function: str, arguments: Reg, tasks: Size, work: Size, serial: Reg | bool) -> None:
        self.work.append(work)
        if tasks == 1 or serial is True or is_nonnegative(MIN_PARALLEL_WORK - 1 - work):
            if tasks != 0:
                self.function.call(function, arguments, 0, self.sizes(tasks), self.thread)
        else:
            cycles = serial.select(0, self.sizes(work)) if isinstance(serial, Reg) else self.sizes(work)
            address = self.function.address_of(function)
            self.function.call("primir_launch", address, arguments, self.sizes(tasks), cycles, self.thread)

    def _kernel(self, op: Op, operands: list[Buffer], results: list[Reg]) -> None:
        (body,) = op.regions
        if op.attrs["kernel_name"] == "host":
            emit_host_step(self, op, [*map(self.pointer, operands), *results])
            return
        if all(value.type.numel == 0 for value in op.results):
            return
        if op.attrs["packed"]:
            view = view_of(next(inner for inner in body.ops if inner.name == "matmul").operands[1])
            position = body.inputs.index(view.source)
            weight = operands[position]
            assert isinstance(weight, Constant)
            operands[position] = Constant(weight.name, view.strided(), op.attrs["packed"])
        if op.attrs["kernel_name"] != "concat":
            with self.ledger(op, results[0]) as ledger:
                self._run_stages(op, operands, results, {}, *ledger)
            return
        for kernel, read, start, steps in pieces_of(op, self.sizes):
            place = results[0].at(start, stored_type(op.result.dtype))
            self._run_stages(kernel, [operands[i] for i in read], [place], steps)

    def _run_stages(
        self, op: Op, operands: list[Buffer], results: list[Reg], known: Mapping[str, Reg], *ledger: Reg
    ) -> None:
        op, sums = abbreviated(op)
        (body,), (stages, symbols) = op.regions, self.generator.generate(op)
        checks = [inner for inner in body.ops if inner.has("may_fail")]
        pointers = [*map(self.pointer, operands), *results, self.workspace]
        known = {**known, **{name: self.sizes(size) for name, size in sums.items()}}
        sizes = (known[name] if name in known else self.sizes.symbols[name] for name in symbols)
        arguments = self.arguments([*pointers, self.tables.codes(checks), *sizes, *ledger])
        base = body.ops[-1].operands[0] if op.attrs["kernel_name"] == "scatter" else None
        in_place = base in body.inputs and operands[body.inputs.index(base)] is results[0]
        # A scatter's first stage copies its base.
        for stage in stages[in_place:]:
            tasks, work = substitute(stage.tasks, sums), substitute(stage.work, sums)
            self.launch(stage.function, arguments, tasks, work, stage.serial)
        if checks or op.attrs["kernel_name"] in SORTS:
            self.stop_on_failure()

    def _require(self, op: Op, operands: list[Buffer], results: list[Reg]) -> None:
        self.fail_if(~holds(relation_of(op.attrs), self.sizes), self.tables.codes([op]))

    def _bind_size(self, op: Op, operands: list[Buffer], results: list[Reg]) -> None:
        size = self.pointer(operands[0]).load()
        self.fail_if(size < 0, self.tables.codes([op]))
        self.sizes = self.sizes.bound({str(op.attrs["binds"]): size})

    def _cond(self, op: Op, operands: list[Buffer], results: list[Reg]) -> None:
        f, sizes, blocks = self.function, self.sizes, self.blocks
        predicate = self.pointer(operands[0]).load(BYTE).ne(0)
        for branch, region in zip((f.when(predicate), f.otherwise()), op.regions):
            with branch:
                self.graph(region, operands[1:], results)
            self.sizes, self.blocks = sizes, blocks

    def _while_loop(self, op: Op, operands: list[Buffer], results: list[Reg]) -> None:
        f, carried, sizes = self.function, op.attrs["carried"], self.sizes
        carry = _Carry(self, op.results, operands, results)
        verdict, steps = f.stack_array(BYTE, 16), f.cell(0)
        test, body = self.prepare(op.regions[0], [verdict]), self.prepare(op.regions[1], results)
        with f.loop_while(lambda: test([*carry.now(), *operands[carried:]], [verdict])[0].load(BYTE).ne(0)):
            body([*carry.now(), *operands[carried:]], carry.next())
            carry.advance()
            self._poll(steps.get())
            steps.set(steps.get() + 1)
        carry.finish()
        self.sizes = sizes

    def _scan(self, op: Op, operands: list[Buffer], results: list[Reg]) -> None:
        carried, end, sizes = op.attrs["carried"], op.attrs["carried"] + op.attrs["scanned"], self.sizes
        carry = _Carry(self, op.results[:carried], operands, results)
        body, length = self.prepare(op.regions[0], results), self.sizes(op.attrs["length"])

        def slices(buffers: Sequence[Buffer], values: Sequence[Value]) -> Iterator[Reg]:
            for buffer, value in zip(buffers, values):
                yield self.pointer(buffer).at(index * sizes(value.type.with_size(0, 1).nbytes), BYTE)

        with self.function.loop(0, length) as step:
            index = length - 1 - step if op.attrs["reverse"] else step
            inputs = [*carry.now(), *slices(operands[carried:end], op.operands[carried:end]), *operands[end:]]
            body(inputs, [*carry.next(), *slices(results[carried:], op.results[carried:])])
            carry.advance()
            self._poll(step)
        carry.finish()
        self.sizes = sizes

    def _poll(self, step: Reg) -> None:
        """Lets Ctrl-C end a long loop."""
        is_light = is_nonnegative(MIN_PARALLEL_WORK - 1 - total(self.work))
        mask = _LIGHT_STEPS_PER_POLL - 1 if is_light else 0
        with self.function.when((step & mask).eq(mask), rare=bool(mask)):
            self.function.call("primir_poll", self.workspace)
            self.stop_on_failure()


class _Carry:
    """A loop's carried values. Steps write to the results' buffers and to spare ones by turns."""

    def __init__(
        self, driver: Driver, values: Sequence[Value], operands: Sequence[Buffer], results: Sequence[Reg]
    ) -> None:
        self.driver, self.results = driver, results[: len(values)]
        self.sizes = [driver.sizes(value.type.nbytes) for value in values]
        self.spares = driver.reserve([value.type.nbytes for value in values])
        self.current = [driver.function.cell(driver.pointer(operand)) for operand in operands[: len(values)]]
        self.odd = driver.function.cell(0)

    def now(self) -> list[Reg]:
        return [cell.get() for cell in self.current]

    def next(self) -> list[Reg]:
        odd = self.odd.get().ne(0)
        return [odd.select(spare, result) for spare, result in zip(self.spares, self.results)]

    def advance(self) -> None:
        for cell, pointer in zip(self.current, self.next()):
            cell.set(pointer)
        self.odd.set(self.odd.get() ^ 1)

    def finish(self) -> None:
        for result, pointer, size in zip(self.results, self.now(), self.sizes):
            self.driver.function.call("memmove", result, pointer, size, returns=POINTER)
