"""Sorting kernels: a merge sort of integer keys, in which a bitonic network orders a block at a time.

A block is a list of columns, each a vector several registers wide. Later columns break ties in earlier ones.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from primir.kernels.body import Body, Domain, Node, Place, Store
from primir.kernels.elements import register_type
from primir.kernels.frame import Frame, KernelSpec, Lanes, Stage
from primir.kernels.indices import Fold
from primir.kernels.loop_ir import BIT, I32, I64, POINTER, Reg, Type
from primir.kernels.nest import counter
from primir.shape import Expr

Columns = list[Reg]

_BLOCK_REGISTERS = 4
_MAX_PACKED_LENGTH = 1 << 32


def sort_order_kernel(spec: KernelSpec) -> list[Stage]:
    """Sorts keys with their positions, which makes the order stable. Both share a word if they fit."""
    packs = spec.body.ops[-1].operands[0].dtype.itemsize <= 4
    rows = _Rows(spec, I64, columns=1 if packs else 2)

    def encode(x: Reg, position: Reg) -> Columns:
        key = _sort_key(x).to(I64)
        return [key << 32 | position] if packs else [key, position]

    with rows.each(_MAX_PACKED_LENGTH if packs else 1 << 56):
        rows.sort(encode, lambda columns: columns[0] & _MAX_PACKED_LENGTH - 1 if packs else columns[1])
    return rows.stages


def sort_values_kernel(spec: KernelSpec) -> list[Stage]:
    """Sorts the keys alone, and turns them back into elements."""
    type = register_type(spec.body.ops[-1].result.dtype)
    rows = _Rows(spec, I64 if type.bits == 64 else I32, columns=1)
    f = rows.function
    with rows.each(1 << 56):
        inexact = f.cell(0, BIT.vector(rows.lanes))

        def encode(x: Reg, position: Reg) -> Columns:
            if type.kind == "f":
                inexact.set(inexact.get() | x.ne(x) | x.bits_as("i").eq(_least(x.type)))
            return [_sort_key(x)]

        rows.sort(encode, lambda columns: _from_key(columns[0], type))
        if type.kind == "f":
            with f.when(inexact.get().any(), rare=True):
                _restore_ties(rows)
    return rows.stages


def _restore_ties(rows: "_Rows") -> None:
    """Zeros share one key, as do NaNs. This puts the row's own in their places, in their order."""
    f = rows.function
    next_zero, next_nan = f.cell(0), f.cell(0)
    with f.loop(0, rows.length) as position:
        x = rows.read(position)
        next_zero.set(next_zero.get() + (x < 0).to(I64))
        next_nan.set(next_nan.get() + x.eq(x).to(I64))
    with f.loop(0, rows.length) as position:
        x = rows.read(position)
        for is_tied, place in ((x.eq(0), next_zero), (x.ne(x), next_nan)):
            with f.when(is_tied):
                rows.write(x, place.get())
                place.set(place.get() + 1)


def _least(type: Type) -> int:
    return -(1 << type.bits - 1)


def _sort_key(x: Reg) -> Reg:
    """A signed integer of 32 or 64 bits that orders as `x` does, with both zeros equal and NaN last."""
    if x.type.kind == "f":
        size = x.apply("abs").bits_as("i")
        return x.ne(x).select(~_least(x.type), (x < 0).select(-size, size))
    if x.type.bits < 32:
        return x.to(I32)
    return x.bits_as("i") ^ _least(x.type) if x.type.kind == "u" else x


def _from_key(key: Reg, type: Type) -> Reg:
    if type.kind == "f":
        return (key < 0).select(-key | _least(type), key).bits_as("f")
    if type.bits < 32:
        return key.to(type)
    return (key ^ _least(type)).bits_as("u") if type.kind == "u" else key


class _Rows:
    """A kernel that takes each row in turn through two scratch arrays of keys, padded to whole blocks."""

    def __init__(self, spec: KernelSpec, key: Type, columns: int) -> None:
        op, (buffer, layout) = spec.body.ops[-1], spec.output(0)
        fold = Fold.of(op.result.shape, [op.result.type.ndim - 1])
        self.outer, self.inner, _ = map(counter, "oia", fold)
        index = self.outer * fold.inner + self.inner
        self.body = Body(spec.body, spec.layouts, Domain(index))
        (self.element,) = self.body.build([(op.operands[0], index)])
        self.result = Store(Place(buffer, layout.address(index)), Node("given", op.result.dtype))
        self.frame = Frame(spec, op.name, fold.elements)
        self.function, self.length = self.frame.function, self.frame.sizes(fold.inner)
        self.key, self.columns = key, columns
        self.width = spec.target.vector_bytes * 8 // key.bits * _BLOCK_REGISTERS // columns
        if isinstance(fold.inner, int):
            self.width = min(self.width, max(2, 1 << (fold.inner - 1).bit_length()))
        self.is_one_block = isinstance(fold.inner, int) and fold.inner <= self.width
        self.lanes = min(self.width, spec.target.lanes(op.operands[0].dtype))
        self.padded = self.length + (self.width - 1) & -self.width
        self.stages = [Stage(self.function.name, fold.outer, fold.elements * columns * key.bits // 4)]

    @contextmanager
    def each(self, max_length: int) -> Iterator[None]:
        f, frame = self.function, self.frame
        with f.when(self.length > max_length, rare=True):
            frame.run_out_of_memory()
        # A merge may read one key past the end, but never takes it.
        count = self.padded * (2 * self.columns) + 1
        self.scratch = f.call("malloc", count * (self.key.bits // 8), returns=POINTER)
        with f.when(self.scratch.to(I64).eq(0), rare=True):
            frame.run_out_of_memory()
        with f.loop(frame.begin, frame.end) as row:
            self.row = Lanes(frame, frame.sizes.bound({str(self.outer): row}), {})
            yield
        f.call("free", self.scratch)

    def _along(self, position: Reg, lanes: int, mask: Reg | None) -> Lanes:
        return self.row.along(self.inner, position, lanes, mask) if isinstance(self.inner, Expr) else self.row

    def read(self, position: Reg, lanes: int = 1, mask: Reg | None = None) -> Reg:
        here = self._along(position, lanes, mask).at({})
        here.evaluate(self.body.nodes.values())
        return here.values[self.element].splat(lanes)

    def write(self, value: Reg, position: Reg, mask: Reg | None = None) -> None:
        here = self._along(position, value.type.lanes, mask).at({})
        here.values[self.result.node] = value
        here.store(self.result)

    def _load(self, array: Reg, position: Reg, lanes: int) -> Columns:
        places = (array.at(self.padded * column + position, self.key) for column in range(self.columns))
        return [place.load(self.key.vector(lanes)) for place in places]

    def _store(self, array: Reg, position: Reg, block: Columns) -> None:
        for column, keys in enumerate(block):
            array.at(self.padded * column + position, self.key).store(keys)

    def sort(self, encode: Callable[[Reg, Reg], Columns], decode: Callable[[Columns], Reg]) -> None:
        """`encode` takes elements and their positions. `decode` gives the row's results."""
        f, lanes = self.function, self.lanes if isinstance(self.inner, Expr) else 1
        last = ~_least(self.key)

        def take(position: Reg, mask: Reg | None) -> None:
            keys = encode(self.read(position, lanes, mask), position + f.lane_numbers(I64.vector(lanes)))
            self._store(self.scratch, position, [k if mask is None else mask.select(k, last) for k in keys])

        def give(position: Reg, mask: Reg | None) -> None:
            self.write(decode(self._load(ordered, position, lanes)), position, mask)

        padding = [f.constant(last, self.key.vector(self.width))] * self.columns
        self._store(self.scratch, self.padded - self.width, padding)
        self.frame.vector_loop(0, self.length, False, lanes, take)
        with f.loop(0, self.padded, self.width) as position:
            self._store(self.scratch, position, _sorted_block(self._load(self.scratch, position, self.width)))
        ordered = self.scratch if self.is_one_block else self._merge_all()
        self.frame.vector_loop(0, self.length, False, lanes, give)

    def _merge_all(self) -> Reg:
        """Merges runs of doubling length. Gives the array in which the keys end up."""
        f, padded = self.function, self.padded
        source, target = f.cell(self.scratch), f.cell(self.scratch.at(padded * self.columns, self.key))
        length = f.cell(self.width)
        with f.loop_while(lambda: length.get() < padded):
            src, dst, run = source.get(), target.get(), length.get()
            with f.loop(0, padded, run * 2) as start:
                self._merge(src, dst, start, *((start + run * n).apply("min", padded) for n in (1, 2)))
            source.set(dst)
            target.set(src)
            length.set(run * 2)
        return source.get()

    def _merge(self, source: Reg, target: Reg, start: Reg, middle: Reg, stop: Reg) -> None:
        """The block with the smaller head joins the keys in hand, and the lower half of them all is final."""
        f, width = self.function, self.width
        held = list(map(f.cell, self._load(source, start, width)))
        left, right = f.cell(start + width), f.cell(middle)
        with f.loop(start, stop - width, width) as position:
            i, j = left.get(), right.get()
            is_right = (j < stop) & ((i >= middle) | _less(*(self._load(source, k, 1) for k in (j, i))))
            left.set(is_right.select(i, i + width))
            right.set(is_right.select(j + width, j))
            taken = _partners(self._load(source, is_right.select(j, i), width), width - 1)
            low, high = (_settled(half, width) for half in _ordered([cell.get() for cell in held], taken))
            self._store(target, position, low)
            for cell, keys in zip(held, high):
                cell.set(keys)
        self._store(target, stop - width, [cell.get() for cell in held])


def _less(a: Columns, b: Columns) -> Reg:
    return (a[0] < b[0]) | (a[0].eq(b[0]) & _less(a[1:], b[1:])) if a[1:] else a[0] < b[0]


def _ordered(a: Columns, b: Columns) -> tuple[Columns, Columns]:
    """The smaller and the larger of each lane."""
    if len(a) == 1:
        return [a[0].apply("min", b[0])], [a[0].apply("max", b[0])]
    less = _less(a, b)
    return list(map(less.select, a, b)), list(map(less.select, b, a))


def _partners(block: Columns, flipped: int) -> Columns:
    return [x.shuffle(x, [lane ^ flipped for lane in range(x.type.lanes)]) for x in block]


def _exchanged(block: Columns, flipped: int) -> Columns:
    """Orders each lane with the one whose number differs in the `flipped` bits."""
    width = block[0].type.lanes
    partners = _partners(block, flipped)
    if len(block) > 1:
        lane = block[0].function.lane_numbers(block[0].type)
        swaps = _less(partners, block) ^ (lane > lane ^ flipped)
        return list(map(swaps.select, partners, block))
    picks = [lane if lane < lane ^ flipped else width + lane for lane in range(width)]
    return [low.shuffle(high, picks) for low, high in zip(*_ordered(block, partners))]


def _settled(block: Columns, run: int) -> Columns:
    """Sorts each bitonic run of that length."""
    while run := run // 2:
        block = _exchanged(block, run)
    return block


def _sorted_block(block: Columns) -> Columns:
    run = 1
    while run < block[0].type.lanes:
        block, run = _settled(_exchanged(block, 2 * run - 1), run), 2 * run
    return block
