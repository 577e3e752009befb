"""The matmul kernel. A task is one block of rows by one panel of columns, and then its epilogue."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from primir.kernels.body import Body, Domain, Place, Store, slope
from primir.kernels.elements import cost_of, stored_type
from primir.kernels.frame import Frame, KernelSpec, Lanes, Stage, is_short_and_ragged
from primir.kernels.indices import Matrix, Sizes, Strided
from primir.kernels.loop_ir import I64, Reg
from primir.kernels.micro_kernels import CACHE_LINE, TABLE_SLACK, Tile, multiply_panel, pack_panel, tabulate
from primir.kernels.target import Target
from primir.ops.core.views import numel
from primir.shape import Size, ceil_div, estimate, exact_quotient, is_nonnegative, max_size, symbol

_DEPTH_BLOCK = 384
_ROW_BLOCK = 128
_L1_BYTES = 1 << 15
# Rows of the second operand that lie further apart than this fight over cache sets, and are packed.
_NEAR_BYTES = 512
# Each row of a tile needs a pointer register.
_MAX_TILE_ROWS = 8


def choose_tile(target: Target, dtype: np.dtype, rows: Size, columns: Size, depth: Size = 1) -> Tile:
    """The tile that wastes the least on padding and on loads."""
    lanes = target.lanes(dtype)
    vector = stored_type(dtype).vector(lanes)

    def padding(extent: Size, step: int) -> float:
        if isinstance(extent, int):
            return -(-extent // step) * step / max(extent, 1)
        # Sizes that are not known yet are more often than not multiples of 8.
        return 1 + step / 1024 + (0.03 if 8 % step and step % 8 else 0)

    def cost(tile: Tile) -> float:
        fmas, loads = tile.rows * tile.vectors, tile.rows + tile.vectors
        # Two pipes with a latency of four need eight sums in flight.
        cycles = max(fmas, loads, 8) + loads / 8
        if min(estimate(depth), _DEPTH_BLOCK) * tile.width * dtype.itemsize > _L1_BYTES:
            cycles += tile.vectors
        return cycles / fmas * padding(rows, tile.rows) * padding(columns, tile.width)

    heights = range(1, _MAX_TILE_ROWS + 1)
    tiles = [
        Tile(vector, r, v, False) for v in range(1, 5) for r in heights if (r + 1) * v < target.registers
    ]
    best = min(tiles, key=cost)
    return best._replace(masked=exact_quotient(columns, best.width) is None)


def pack_weight(matrices: np.ndarray, width: int) -> np.ndarray:
    """The panels of a constant second operand, each with its rows adjacent."""
    *batch, depth, columns = matrices.shape
    whole, rest = divmod(columns, width)
    shape = (*batch, whole + bool(rest), depth, width)
    size = math.prod(shape) * matrices.itemsize
    raw = np.empty(size + CACHE_LINE, np.uint8)
    panels = raw[-raw.ctypes.data % CACHE_LINE :][:size].view(matrices.dtype).reshape(shape)
    panels[..., :whole, :, :] = (
        matrices[..., : whole * width].reshape(*batch, depth, whole, width).swapaxes(-2, -3)
    )
    panels[..., whole:, :, :rest] = matrices[..., None, :, whole * width :]
    panels[..., whole:, :, rest:] = 0
    return panels


class _Operand(NamedTuple):
    buffer: int
    layout: Matrix

    @property
    def transposed(self) -> _Operand:
        return _Operand(self.buffer, self.layout.transposed)


def matmul_kernel(spec: KernelSpec) -> list[Stage]:
    return [_Matmul(spec).emit()]


class _Matmul:
    def __init__(self, spec: KernelSpec) -> None:
        self.spec = spec
        op = next(op for op in spec.body.ops if op.name == "matmul")
        *batch, rows, columns = op.result.shape
        self.dtype, self.batches, self.depth = op.result.dtype, numel(batch), op.operands[0].shape[-1]
        self.batch, self.row, self.column = (
            symbol("#b", self.batches),
            symbol("#m", rows),
            symbol("#n", columns),
        )
        index = (self.batch * rows + self.row) * columns + self.column
        body = Body(spec.body, spec.layouts, Domain(index))
        results = body.build([(value, index) for value in spec.body.outputs])
        outputs = map(spec.output, range(len(results)))
        self.stores = [
            Store(Place(b, layout.address(index)), node) for (b, layout), node in zip(outputs, results)
        ]
        self.nodes = list(body.nodes.values())
        self.a, self.b = (_Operand(*body.matrix(value)) for value in op.operands)
        address = self.stores[0].place.address
        self.tabled = not self.a.layout.is_strided
        if not (spec.packed or self.tabled) and columns_are_outer(
            slope(address, self.row), slope(address, self.column), rows, columns
        ):
            # Vectors run along the result's dense axis, so compute the transposed product.
            self.a, self.b = self.b.transposed, self.a.transposed
            self.row, self.column, rows, columns = self.column, self.row, columns, rows
        self.rows, self.columns = rows, columns
        self.tile = choose_tile(spec.target, self.dtype, rows, columns, self.depth)
        self.packs = not spec.packed and not self._reads_in_place()
        self.block = (_ROW_BLOCK * (2 if self.packs else 1)) // self.tile.rows * self.tile.rows
        if isinstance(rows, int) and rows <= self.block * 3 // 2:
            self.block = max(rows, 1)
        trivial = all(node.kind == "given" or (node.op and node.op.name == "copy") for node in self.nodes)
        dense = slope(address, self.column) == 1 or columns == 1
        self.direct = trivial and len(self.stores) == 1 and dense and slope(address, self.row) is not None

    def _reads_in_place(self) -> bool:
        row_stride, column_stride = self.b.layout.strides
        near = isinstance(row_stride, int) and abs(row_stride) * self.dtype.itemsize <= _NEAR_BYTES
        once = isinstance(self.rows, int) and self.rows <= 2 * self.tile.rows
        return (column_stride == 1 or self.columns == 1) and (near or once)

    def emit(self) -> Stage:
        self.frame = frame = Frame(self.spec, "matmul")
        f, width = frame.function, self.tile.width
        panels, blocks = (
            ceil_div(self.columns, width),
            1 if is_nonnegative(self.block - self.rows) else ceil_div(self.rows, self.block),
        )
        tasks = self.batches * blocks * panels
        # Blocks are equally high, so that threads finish together.
        height = (frame.sizes(self.rows) - 1) / frame.sizes(
            max_size(blocks, 1) * self.tile.rows
        ) * self.tile.rows + self.tile.rows
        self.depth_table = (
            self._table(self.a.layout.columns, f.constant(0), frame.sizes(self.depth), _DEPTH_BLOCK)
            if self.tabled and is_nonnegative(_DEPTH_BLOCK - self.depth)
            else None
        )
        with f.loop(frame.begin, frame.end) as task:
            position = symbol("#task", tasks)
            sizes = frame.sizes.bound({str(position): task})
            first_row, first_column = (
                sizes(position // panels % blocks) * height if blocks != 1 else sizes(0),
                sizes(position % panels * width),
            )
            counters = {
                self.batch: sizes(position // (panels * blocks)),
                self.row: first_row,
                self.column: first_column,
            }
            sizes = frame.sizes.bound({str(name): value for name, value in counters.items()})
            rows = sizes(self.rows) if blocks == 1 else (sizes(self.rows) - first_row).apply("min", height)
            columns = (
                (sizes(self.columns) - first_column).apply("min", width) if self.tile.masked else sizes(width)
            )
            if self.direct:
                place = self.stores[0].place
                c = frame.buffers[place.buffer].at(sizes(place.address), self.tile.vector)
                self._product(sizes, rows, columns, c, sizes(slope(place.address, self.row) or 0))
            else:
                c = f.stack_array(self.tile.vector, self.block * width)
                self._product(sizes, rows, columns, c, f.constant(width))
                self._epilogue(sizes, rows, columns, c)
        cost = self.depth + 2 * sum(cost_of(node.op) for node in self.nodes if node.op)
        return Stage(
            f.name, tasks, self.batches * self.rows * self.columns * cost // (2 * self.tile.vector.lanes)
        )

    def _start(self, operand: _Operand, sizes: Sizes, offset: Size) -> Reg:
        address = operand.layout.batch.address(self.batch) + offset
        return self.frame.buffers[operand.buffer].at(sizes(address), self.tile.vector)

    def _table(self, axes: Strided, first: Reg, count: Reg, capacity: int) -> Reg:
        f, numbers = self.frame.function, map(self.frame.sizes, axes.shape + axes.strides)
        table = f.stack_array(I64, capacity + TABLE_SLACK)
        f.call(tabulate(self.spec.module, len(axes.shape)), table, first, count, *numbers)
        return table

    def _product(self, sizes: Sizes, rows: Reg, columns: Reg, c: Reg, c_row: Reg) -> None:
        f, tile, module = self.frame.function, self.tile, self.spec.module
        depth = sizes(self.depth)
        if self.spec.packed:
            column = self.batch * ceil_div(self.columns, tile.width) * tile.width + self.column
            b = self.frame.buffers[self.b.buffer].at(sizes(column * self.depth), tile.vector)
            b_step = f.constant(tile.width)
        else:
            row_stride, column_stride = self.b.layout.strides
            b, b_step = self._start(self.b, sizes, self.column * column_stride), sizes(row_stride)
        if self.tabled:
            a = self._start(self.a, sizes, 0)
            a_row = self._table(self.a.layout.rows, sizes(self.row), rows, self.block)
        else:
            a = self._start(self.a, sizes, self.row * self.a.layout.strides[0])
            a_row, a_step = map(sizes, self.a.layout.strides)
        # An empty sum still has to store its zeros.
        with f.loop(0, sizes(max_size(self.depth, 1)), _DEPTH_BLOCK) as k:
            count = depth if k.constant == 0 else (depth - k).apply("min", _DEPTH_BLOCK)
            if self.tabled:
                a_step = (
                    self.depth_table
                    if self.depth_table is not None
                    else self._table(self.a.layout.columns, k, count, _DEPTH_BLOCK)
                )
            b_block = b.at(k * b_step, tile.vector)
            if self.packs:
                layout = "rows" if column_stride == 1 else "columns" if row_stride == 1 else "neither"
                panel = f.stack_array(tile.vector, _DEPTH_BLOCK * tile.width)
                f.call(
                    pack_panel(module, tile, layout),
                    b_block,
                    panel,
                    count,
                    columns,
                    b_step,
                    sizes(column_stride),
                )
                b_block = panel
            strides = (f.constant(tile.width) if self.packs else b_step, c_row)
            ahead, pace = b_block.at(count * tile.width, tile.vector), self._pace(rows)
            for height, first, many in self._row_groups(rows):
                routine = multiply_panel(
                    module, tile._replace(rows=height), bool(self.spec.packed), self.tabled
                )
                a_block, a_rows = (
                    (a, a_row.at(first))
                    if self.tabled
                    else (a.at(first * a_row + k * a_step, tile.vector), a_row)
                )
                pointers = (a_block, b_block, c.at(first * c_row, tile.vector))
                f.call(routine, *pointers, many, count, columns, a_rows, a_step, *strides, k, ahead, pace)

    def _pace(self, rows: Reg) -> Reg:
        """Bytes to prefetch per step, so that the next panel arrives as the last row tile ends."""
        if not self.spec.packed:
            return self.frame.function.constant(0)
        row_bytes = self.tile.width * self.dtype.itemsize
        return (row_bytes * self.tile.rows / rows.apply("max", 1) + 1).apply("min", CACHE_LINE)

    def _row_groups(self, rows: Reg) -> list[tuple[int, Reg, Reg]]:
        """(tile height, first row, count). When the rows are not known, a short rest gets a lower tile."""
        height, zero = self.tile.rows, self.frame.function.constant(0)
        if isinstance(self.rows, int) or height < 4 or exact_quotient(self.rows, height) is not None:
            return [(height, zero, rows)]
        tall = ((rows + (height - height // 2 - 1)) / height * height).apply("min", rows)
        return [(height, zero, tall), (height // 2, tall, rows - tall)]

    def _epilogue(self, sizes: Sizes, rows: Reg, columns: Reg, product: Reg) -> None:
        frame, vector = self.frame, self.tile.vector
        first_row, first_column = sizes(self.row), sizes(self.column)
        given = next(node for node in self.nodes if node.kind == "given")
        whole = exact_quotient(self.columns, vector.lanes) is not None

        def visit(row: Reg, column: Reg, mask: Reg | None) -> None:
            point = Lanes(frame, sizes.bound({str(self.row): first_row + row}), {})
            here = point.along(self.column, first_column + column, vector.lanes, mask)
            here.values[given] = product.at(row * self.tile.width + column, vector).load(vector)
            here.evaluate(self.nodes)
            for store in self.stores:
                here.store(store)

        def down_rows(column: Reg, mask: Reg | None) -> None:
            with frame.function.loop(0, rows) as row:
                visit(row, column, mask)

        if is_short_and_ragged(self.columns):
            frame.vector_loop(0, columns, whole, vector.lanes, down_rows)
        else:
            with frame.function.loop(0, rows) as row:
                frame.vector_loop(0, columns, whole, vector.lanes, partial(visit, row))


def columns_are_outer(row_stride: Size | None, column_stride: Size | None, rows: Size, columns: Size) -> bool:
    return rows != 1 and row_stride == 1 and (column_stride != 1 or columns == 1)
