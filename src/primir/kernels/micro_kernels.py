"""The few routines that serve every matmul in a program: register tiles, and the packing of a panel."""

from typing import NamedTuple

from primir.kernels.loop_ir import BYTE, I64, POINTER, Module, Reg, Type
from primir.kernels.maths import fma
from primir.kernels.target import CACHE_LINE

TABLE_SLACK = 8
_ROWS_AHEAD = 16
_DOTS_AT_ONCE = 8


class Tile(NamedTuple):
    """A block of the product that stays in registers: `rows` by `vectors` vectors."""

    vector: Type
    rows: int
    vectors: int
    masked: bool
    """Whether fewer columns than its width may exist."""

    @property
    def width(self) -> int:
        return self.vectors * self.vector.lanes

    @property
    def lines(self) -> int:
        """The cache lines in one row of a panel."""
        return -(-self.width * self.vector.bits // (8 * CACHE_LINE))


def multiply_panel(module: Module, tile: Tile, prefetches: bool, tabled: bool) -> str:
    """`c = a @ b`, or `c += a @ b`, for any number of rows and one tile's width of columns.

    It can pull the next panel into cache, from `ahead` on, by `pace` bytes for each line that it reads.
    Before each tile it prefetches `reach` bytes of each row of the next.
    If `tabled`, the two strides of `a` are instead tables with the offset of each row and of each column.
    """
    flags = "m" * tile.masked + "p" * prefetches + "t" * tabled
    name = f"panel_f{tile.vector.bits}_{tile.rows}x{tile.width}{flags}"
    if name in module.functions:
        return name
    matrices, extents, prefetch = [POINTER] * 3, [I64] * 3, [POINTER, I64, I64]
    strides = [POINTER if tabled else I64] * 2 + [I64] * 2
    f = module.define(name, [*matrices, *extents, *strides, I64, *prefetch])
    a, b, c, rows, depth, columns, a_row, a_step, b_step, c_row, accumulate, ahead, pace, reach = f.parameters
    vector, lanes = tile.vector, tile.vector.lanes
    masks = [f.lanes_below(columns - v * lanes, lanes) if tile.masked else None for v in range(tile.vectors)]
    upcoming = f.cell(ahead)
    with f.loop(0, rows, tile.rows) as first:
        # Rows past the end repeat the last one, so that one body serves every count.
        numbers = [(first + r).apply("min", rows - 1) if r else first for r in range(tile.rows)]
        a_rows = [a.at(a_row.at(number).load() if tabled else number * a_row, vector) for number in numbers]
        if not tabled:
            with f.loop(0, reach, CACHE_LINE) as line:
                for a_pointer in a_rows:
                    f.effect("prefetch", None, a_pointer.at(tile.rows * a_row, vector).at(line, BYTE))
        sums = [[f.cell(0, vector) for _ in masks] for _ in numbers]
        offset, b_row = f.cell(0), f.cell(b)
        with f.loop(0, depth) as k:
            along, across = a_step.at(k).load() if tabled else offset.get(), b_row.get()
            right = [across.at(v * lanes, vector).load(vector, mask) for v, mask in enumerate(masks)]
            for a_pointer, row in zip(a_rows, sums):
                left = a_pointer.at(along, vector).load(vector.scalar)
                for total, x in zip(row, right):
                    total.set(fma(x, left, total.get()))
            if not tabled:
                offset.set(along + a_step)
            b_row.set(across.at(b_step, vector))
            for _ in range(tile.lines if prefetches else 0):
                f.effect("prefetch", None, upcoming.get())
                upcoming.set(upcoming.get().at(pace, BYTE))
        places = [
            (c.at(number * c_row, vector).at(v * lanes, vector), total, masks[v])
            for number, row in zip(numbers, sums)
            for v, total in enumerate(row)
        ]
        with f.when(accumulate.ne(0)):
            for pointer, total, mask in places:
                total.set(total.get() + pointer.load(vector, mask))
        for pointer, total, mask in places:
            pointer.store(total.get(), mask)
    return name


def multiply_dots(module: Module, vector: Type) -> str:
    """`c = a @ b.T`, as one dot product for each element. For a row or two, that beats transposing `b`."""
    name = f"dots_f{vector.bits}"
    if name in module.functions:
        return name
    f = module.define(name, [POINTER] * 3 + [I64] * 6)
    a, b, c, rows, depth, columns, a_row, b_row, c_row = f.parameters
    with f.loop(0, columns, _DOTS_AT_ONCE) as first, f.loop(0, rows) as row:
        numbers = [(first + j).apply("min", columns - 1) for j in range(_DOTS_AT_ONCE)]
        sums = [f.cell(0, vector) for _ in numbers]
        with f.loop(0, depth, vector.lanes) as k:
            mask = f.lanes_below(depth - k, vector.lanes)
            x = a.at(row * a_row, vector).at(k, vector).load(vector, mask)
            for number, total in zip(numbers, sums):
                total.set(fma(x, b.at(number * b_row, vector).at(k, vector).load(vector, mask), total.get()))
        for number, total in zip(numbers, sums):
            c.at(row * c_row + number, vector).store(total.get().across(Reg.__add__))
    return name


def transpose_panel(module: Module, vector: Type) -> str:
    """Copies `columns` runs of `depth` adjacent elements into the columns of a panel that is `width` wide."""
    name = f"transpose_{vector.lanes}x{vector.bits}"
    if name in module.functions:
        return name
    f, lanes = module.define(name, [POINTER] * 2 + [I64] * 4), vector.lanes
    source, panel, depth, columns, column_stride, width = f.parameters
    with f.loop(0, columns, lanes) as column, f.loop(0, depth, lanes) as row:
        mask = f.lanes_below(depth - row, lanes)
        numbers = [(column + lane).apply("min", columns - 1) for lane in range(lanes)]
        starts = [source.at(number * column_stride, vector).at(row, vector) for number in numbers]
        place = panel.at(row * width + column, vector)
        for x in _transposed([start.load(vector, mask) for start in starts]):
            place.store(x)
            place = place.at(width, vector)
    return name


def pack_panel(module: Module, tile: Tile, dense_rows: bool) -> str:
    """Copies `depth` rows of up to a tile's width into a dense panel, padded with zeros."""
    name = f"pack_f{tile.vector.bits}_{tile.width}{'d' * dense_rows}"
    if name in module.functions:
        return name
    f = module.define(name, [POINTER] * 2 + [I64] * 4)
    source, panel, depth, columns, row_stride, column_stride = f.parameters
    vector, lanes = tile.vector, tile.vector.lanes
    with f.loop(0, depth) as row:
        start = source.at(row * row_stride, vector)
        for line in range(0, tile.width * vector.bits // 8 + 1, CACHE_LINE) if dense_rows else ():
            f.effect("prefetch", None, start.at(_ROWS_AHEAD * row_stride, vector).at(line, BYTE))
        for first in range(0, tile.width, lanes):
            at = first if dense_rows else (f.lane_numbers(I64.vector(lanes)) + first) * column_stride
            x = start.at(at, vector).load(vector, f.lanes_below(columns - first, lanes))
            panel.at(row * tile.width + first, vector).store(x)
    return name


def tabulate(module: Module, rank: int) -> str:
    """Writes the offsets of `count` elements, from the `first` on, of axes given by their sizes and strides.

    It may write up to `TABLE_SLACK` entries more.
    """
    name = f"tabulate_{rank}"
    if name in module.functions:
        return name
    f = module.define(name, [POINTER] + [I64] * (2 + 2 * rank))
    table, first, count, *axes = f.parameters
    done, lanes = f.cell(0), f.lane_numbers(I64.vector(TABLE_SLACK))
    with f.loop_while(lambda: done.get() < count):
        rest, indices = first + done.get(), list[Reg]()
        for size in axes[rank - 1 : 0 : -1]:
            indices.insert(0, rest - rest / size * size)
            rest = rest / size
        indices.insert(0, rest)
        start = sum(index * stride for index, stride in zip(indices, axes[rank:]))
        run = (axes[rank - 1] - indices[-1]).apply("min", count - done.get())
        with f.loop(0, run, TABLE_SLACK) as step:
            table.at(done.get() + step).store(start + step * axes[-1] + lanes * axes[-1])
        done.set(done.get() + run)
    return name


def _transposed(rows: list[Reg]) -> list[Reg]:
    """Swaps the off-diagonal blocks of a square of vectors, at each block size in turn."""
    lanes, rows = len(rows), list(rows)
    for half in (1 << level for level in range(lanes.bit_length() - 1)):
        low = [lanes + lane - half if lane & half else lane for lane in range(lanes)]
        high = [lanes + lane if lane & half else lane + half for lane in range(lanes)]
        for top in (row for row in range(lanes) if not row & half):
            a, b = rows[top], rows[top + half]
            rows[top], rows[top + half] = a.shuffle(b, low), a.shuffle(b, high)
    return rows
