"""The matmul kernel. A task is one block of rows by one panel of columns, and then its epilogue."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from primir.kernels.body import Body, Domain, Place, Store, slope
from primir.kernels.elements import cost_of, stored_type
from primir.kernels.frame import Frame, KernelSpec, Lanes, Stage, is_short_and_ragged
from primir.kernels.indices import Matrix, Sizes, Strided
from primir.kernels.loop_ir import I64, Reg
from primir.kernels.micro_kernels import (
    TABLE_SLACK,
    Tile,
    multiply_dots,
    multiply_panel,
    pack_panel,
    tabulate,
    transpose_panel,
)
from primir.kernels.target import CACHE_LINE, Target
from primir.ops.core.views import numel
from primir.shape import Size, ceil_div, estimate, exact_quotient, is_nonnegative, max_size, symbol

_DEPTH_BLOCK = 384
_ROW_BLOCK = 128
_MAX_DOTTED_ROWS = 3
_ROWS_PER_READ = 4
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


class _Operand(NamedTuple):
    buffer: int
    layout: Matrix

    @property
    def transposed(self) -> _Operand:
        return _Operand(self.buffer, self.layout.transposed)


class _Task(NamedTuple):
    """A block of the product, and where it goes."""

    sizes: Sizes
    rows: Reg
    columns: Reg
    c: Reg
    c_row: Reg


def matmul_kernel(spec: KernelSpec) -> list[Stage]:
    return [_Matmul(spec).emit()]


class _Matmul:
    def __init__(self, spec: KernelSpec) -> None:
        self.spec = spec
        op = next(op for op in spec.body.ops if op.name == "matmul")
        *batch, rows, columns = op.result.shape
        self.dtype, self.batches, self.depth = op.result.dtype, numel(batch), op.operands[0].shape[-1]
        self.batch = symbol("#b", self.batches)
        self.row, self.column = symbol("#m", rows), symbol("#n", columns)
        index = (self.batch * rows + self.row) * columns + self.column
        body = Body(spec.body, spec.layouts, Domain(index))
        results = body.build([(value, index) for value in spec.body.outputs])
        outputs = map(spec.output, range(len(results)))
        places = [Place(buffer, layout.address(index)) for buffer, layout in outputs]
        self.stores = list(map(Store, places, results))
        self.nodes = list(body.nodes.values())
        self.a, self.b = (_Operand(*body.matrix(value)) for value in op.operands)
        address = self.stores[0].place.address
        self.tabled = not self.a.layout.is_strided
        self.depth_table: Reg | None = None
        steps = slope(address, self.row), slope(address, self.column)
        if not (spec.packed or self.tabled) and columns_are_outer(*steps, rows, columns):
            # Vectors run along the result's dense axis, so compute the transposed product.
            self.a, self.b = self.b.transposed, self.a.transposed
            self.row, self.column, rows, columns = self.column, self.row, columns, rows
        self.rows, self.columns = rows, columns
        self.tile = choose_tile(spec.target, self.dtype, rows, columns, self.depth)
        self.packs = not spec.packed and not self._reads_in_place()
        trivial = all(node.kind == "given" or (node.op and node.op.name == "copy") for node in self.nodes)
        dense = slope(address, self.column) == 1 or columns == 1
        self.direct = trivial and len(self.stores) == 1 and dense and slope(address, self.row) is not None
        # A panel is packed once for each block, and a block that waits for its epilogue should stay in cache.
        height = _ROW_BLOCK * (1 if not self.packs else 4 if self.direct else 2)
        self.block = height // self.tile.rows * self.tile.rows
        if isinstance(rows, int) and rows <= self.block * 3 // 2:
            self.block = max(rows, 1)

    def _reads_in_place(self) -> bool:
        row_stride, column_stride = self.b.layout.strides
        near = isinstance(row_stride, int) and abs(row_stride) * self.dtype.itemsize <= _NEAR_BYTES
        once = isinstance(self.rows, int) and self.rows <= 2 * self.tile.rows
        return (column_stride == 1 or self.columns == 1) and (near or once)

    def emit(self) -> Stage:
        self.frame = frame = Frame(self.spec, "matmul", self.batches * self.rows * self.columns)
        f, tile = frame.function, self.tile
        blocks = 1 if is_nonnegative(self.block - self.rows) else ceil_div(self.rows, self.block)
        grid = [self.batches, blocks, ceil_div(self.columns, tile.width)]
        # Blocks are equally high, so that threads finish together.
        height = ceil_div(self.rows, blocks * tile.rows) * tile.rows if blocks != 1 else self.rows
        if self.tabled and is_nonnegative(_DEPTH_BLOCK - self.depth):
            self.depth_table = self._depth_offsets(f.constant(0), frame.sizes(self.depth))
        with frame.tasks(grid) as (batch, block, panel):
            row, column = block * frame.sizes(height) if blocks != 1 else block, panel * tile.width
            sizes = frame.sizes.bound({str(self.batch): batch, str(self.row): row, str(self.column): column})
            rows = sizes(self.rows) if blocks == 1 else (sizes(self.rows) - row).apply("min", sizes(height))
            columns = sizes(tile.width)
            if tile.masked:
                columns = (sizes(self.columns) - column).apply("min", tile.width)
            if self.direct:
                place = self.stores[0].place
                c = frame.buffers[place.buffer].at(sizes(place.address), tile.vector)
                self._product(_Task(sizes, rows, columns, c, sizes(slope(place.address, self.row) or 0)))
            else:
                c = f.stack_array(tile.vector, self.block * tile.width)
                self._product(_Task(sizes, rows, columns, c, f.constant(tile.width)))
                self._epilogue(sizes, rows, columns, c)
        cost = self.depth + 2 * sum(cost_of(node.op) for node in self.nodes if node.op)
        # However few the rows, the second operand has to be read.
        work = self.batches * (self.rows + _ROWS_PER_READ) * self.columns * cost // (2 * tile.vector.lanes)
        return Stage(f.name, numel(grid), work)

    def _start(self, operand: _Operand, sizes: Sizes, offset: Size) -> Reg:
        address = operand.layout.batch.address(self.batch) + offset
        return self.frame.buffers[operand.buffer].at(sizes(address), self.tile.vector)

    def _table(self, axes: Strided, first: Reg, count: Reg, capacity: int) -> Reg:
        f, numbers = self.frame.function, map(self.frame.sizes, axes.shape + axes.strides)
        table = f.stack_array(I64, capacity + TABLE_SLACK)
        f.call(tabulate(self.spec.module, len(axes.shape)), table, first, count, *numbers)
        return table

    def _depth_offsets(self, first: Reg, count: Reg) -> Reg:
        return self._table(self.a.layout.columns, first, count, _DEPTH_BLOCK)

    def _product(self, task: _Task) -> None:
        (a_row, a_step), (b_step, b_row) = self.a.layout.strides, self.b.layout.strides
        is_large = estimate(self.depth * self.columns) * self.dtype.itemsize > _L1_BYTES
        may_be_few = not is_nonnegative(self.rows - _MAX_DOTTED_ROWS - 1)
        if not (self.packs and not self.tabled and a_step == b_step == 1 and is_large and may_be_few):
            return self._by_panels(task)
        f, sizes = self.frame.function, task.sizes
        with f.when(sizes(self.rows) <= _MAX_DOTTED_ROWS):
            a = self._start(self.a, sizes, self.row * a_row)
            b = self._start(self.b, sizes, self.column * b_row)
            extents = task.rows, sizes(self.depth), task.columns
            strides = sizes(a_row), sizes(b_row), task.c_row
            f.call(multiply_dots(self.spec.module, self.tile.vector), a, b, task.c, *extents, *strides)
        with f.otherwise():
            self._by_panels(task)

    def _by_panels(self, task: _Task) -> None:
        f, tile, sizes = self.frame.function, self.tile, task.sizes
        if self.tabled:
            a = self._start(self.a, sizes, 0)
            a_row = self._table(self.a.layout.rows, sizes(self.row), task.rows, self.block)
        else:
            a = self._start(self.a, sizes, self.row * self.a.layout.strides[0])
            a_row, a_step = map(sizes, self.a.layout.strides)
        # An empty sum still has to store its zeros.
        with f.loop(0, sizes(max_size(self.depth, 1)), _DEPTH_BLOCK) as k:
            count = sizes(self.depth)
            if k.constant != 0:
                count = (count - k).apply("min", _DEPTH_BLOCK)
            if self.tabled:
                a_step = self._depth_offsets(k, count) if self.depth_table is None else self.depth_table
            b, b_step = self._panel(task, k, count)
            next_panel = b.at(count * tile.width, tile.vector)
            prefetch = next_panel, self._pace(task.rows), self._reach(sizes, count)
            for height, first, rows in self._row_groups(task.rows):
                group_tile = tile._replace(rows=height)
                routine = multiply_panel(self.spec.module, group_tile, bool(self.spec.packed), self.tabled)
                a_first = a if self.tabled else a.at(first * a_row + k * a_step, tile.vector)
                strides = (a_row.at(first) if self.tabled else a_row, a_step, b_step, task.c_row)
                c = task.c.at(first * task.c_row, tile.vector)
                f.call(routine, a_first, b, c, rows, count, task.columns, *strides, k, *prefetch)

    def _panel(self, task: _Task, k: Reg, count: Reg) -> tuple[Reg, Reg]:
        """`count` rows of the second operand from `k` on, ready for a micro-kernel, and their stride."""
        f, tile, sizes = self.frame.function, self.tile, task.sizes
        if self.spec.packed:
            column = self.batch * ceil_div(self.columns, tile.width) * tile.width + self.column
            start = sizes(column * self.depth) + k * tile.width
            return self.frame.buffers[self.b.buffer].at(start, tile.vector), sizes(tile.width)
        row_stride, column_stride = self.b.layout.strides
        b = self._start(self.b, sizes, self.column * column_stride).at(k * sizes(row_stride), tile.vector)
        if not self.packs:
            return b, sizes(row_stride)
        panel = f.stack_array(tile.vector, _DEPTH_BLOCK * tile.width)
        # What is read only once is read in place.
        copies = task.rows > (tile.rows if column_stride == 1 else 0)
        with f.when(copies):
            strides: tuple[Size, Size]
            if row_stride == 1 and column_stride != 1:
                routine, strides = transpose_panel(self.spec.module, tile.vector), (column_stride, tile.width)
            else:
                routine = pack_panel(self.spec.module, tile, column_stride == 1)
                strides = row_stride, column_stride
            f.call(routine, b, panel, count, task.columns, *map(sizes, strides))
        return copies.select(panel, b), copies.select(tile.width, sizes(row_stride))

    def _reach(self, sizes: Sizes, count: Reg) -> Reg:
        """Bytes to prefetch of each of the next tile's rows, if those are too many to be in cache."""
        if self.tabled or self.a.layout.strides[1] != 1:
            return sizes(0)
        is_large = sizes(self.rows * self.depth * self.dtype.itemsize) > self.spec.target.l2_bytes
        return is_large.select(count * self.dtype.itemsize, 0)

    def _pace(self, rows: Reg) -> Reg:
        """Bytes to prefetch per line read, so that the next panel arrives as the last row tile ends."""
        if not self.spec.packed:
            return self.frame.function.constant(0)
        line_bytes = self.tile.width * self.dtype.itemsize // self.tile.lines
        return (line_bytes * self.tile.rows / rows.apply("max", 1) + 1).apply("min", CACHE_LINE)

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
