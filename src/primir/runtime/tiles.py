"""The driver's code for a tile group: a task is a chunk of tiles, and each tile runs all its kernels."""

from __future__ import annotations

import itertools
from contextlib import ExitStack

from primir.ir import Op
from primir.kernels import dialect
from primir.kernels.abi import TASK_SIGNATURE
from primir.kernels.codegen import symbols_of
from primir.kernels.dialect import layouts_of
from primir.kernels.elements import stored_type
from primir.kernels.indices import Sizes
from primir.kernels.loop_ir import BYTE, I32, POINTER, Reg
from primir.runtime.driver import Buffer, Constant, Driver
from primir.runtime.pool import pool_threads
from primir.shape import Expr, Size, ceil_div, min_size, substitute, total

# From this many cycles on, a tile's own kernels can keep all threads busy.
_DIVISIBLE_WORK = 400_000
_CHUNKS_PER_THREAD = 4


def run_tiles(driver: Driver, op: Op, operands: list[Buffer], results: list[Reg]) -> None:
    # A weight stays a name, so that a matmul in the body can ask for its packed form.
    named = [isinstance(buffer, Constant) and cut is None for buffer, cut in zip(operands, op.attrs["cuts"])]
    passed = [driver.pointer(buffer) for buffer, is_named in zip(operands, named) if not is_named] + results
    symbols = [name for name in symbols_of(op) if name in driver.sizes.symbols]
    weights = [buffer if is_named else None for buffer, is_named in zip(operands, named)]
    function, work = _define_task(driver, op, weights, symbols)
    values = [driver.workspace, driver.constants, *passed, *(driver.sizes.symbols[name] for name in symbols)]
    chunks, threads = driver.sizes(op.attrs["chunks"]), pool_threads(driver.function)
    whole = work * ceil_div(op.attrs["extent"], op.attrs["step"])
    # A few large tiles that the threads cannot share evenly run one after another, each on all threads.
    uneven = (chunks < threads * _CHUNKS_PER_THREAD) & (chunks / threads * threads).ne(chunks)
    serial = uneven & (driver.sizes(work) > _DIVISIBLE_WORK)
    driver.launch(function, driver.arguments(values), op.attrs["chunks"], whole, serial)
    driver.stop_on_failure()


def _define_task(outer: Driver, op: Op, weights: list[Buffer | None], symbols: list[str]) -> tuple[str, Size]:
    """The function's name, and the work of one tile."""
    module, (body,) = outer.generator.module, op.regions
    f = module.define(module.fresh_name("tiles"), TASK_SIGNATURE)
    arguments, begin, end, thread = f.parameters
    words = map(arguments.at, itertools.count())
    workspace, constants = next(words).load(POINTER), next(words).load(POINTER)
    buffers = [
        next(words).load(POINTER) if weight is None else weight
        for weight in [*weights, *[None] * len(op.results)]
    ]
    sizes = Sizes(f, {name: next(words).load() for name in symbols})
    extent, step, chunks = (op.attrs[name] for name in ("extent", "step", "chunks"))
    count, largest = op.attrs["binds"], min_size(step, extent)

    def counting(rows: Reg) -> Sizes:
        return sizes.bound({str(count): rows}) if isinstance(count, Expr) else sizes

    most_rows = sizes(step if isinstance(step, int) else largest)
    driver = outer.nested(f, workspace, constants, counting(most_rows), thread)
    emit = driver.prepare(body, op.results)
    first_result, tiles = len(op.operands), sizes(ceil_div(extent, step))
    with f.loop(begin, end) as chunk, ExitStack() as ledgers:
        totals = []
        for position in range(first_result, len(buffers)):
            if op.attrs["cuts"][position] is None:
                size = sizes(body.outputs[position - first_result].type.nbytes)
                totals.append(driver.pointer(buffers[position]).at(chunk * size, BYTE))
                f.call("memset", totals[-1], f.constant(0, I32), size, returns=POINTER)
        if totals:
            first, stop = chunk * tiles / sizes(chunks), (chunk + 1) * tiles / sizes(chunks)
        else:
            first, stop = chunk, chunk + 1
        for value, running in zip(reversed(body.outputs), reversed(totals)):
            assert value.op
            ledgers.enter_context(driver.ledger(value.op, running, stop - first))
        with f.loop(first, stop) as number:
            start = number * sizes(step)
            driver.sizes = counting((sizes(extent) - start).apply("min", sizes(step)))
            parts, ports = list(buffers), zip(op.operands + op.results, op.attrs["cuts"], layouts_of(op))
            for position, (value, cut, layout) in enumerate(ports):
                if cut is not None:
                    offset = start * sizes(cut[1] * layout.strides[cut[0]])
                    parts[position] = driver.pointer(buffers[position]).at(offset, stored_type(value.dtype))
            outputs = list(map(driver.pointer, parts[first_result : len(parts) - len(totals)]))
            emit([*parts[:first_result], *totals], [*outputs, *totals])
    return f.name, substitute(total(driver.work), {str(count): largest})


dialect.tile.definition.attach("driver", run_tiles)
