"""Kernels in which each element of a row waits for the others: running sums and sorting."""

from primir.ir import is_float
from primir.kernels.body import Body, Domain, Node, Place, Store
from primir.kernels.elements import convert, from_stored, register_type, stored_type
from primir.kernels.frame import Frame, KernelSpec, Lanes, Stage
from primir.kernels.indices import Fold
from primir.kernels.loop_ir import F64, I64, POINTER, Function, Reg
from primir.kernels.nest import counter
from primir.shape import Expr, ceil_div

_MIN_RADIX_LENGTH = 64


def running_sum_kernel(spec: KernelSpec) -> list[Stage]:
    op, (buffer, layout) = spec.body.ops[-1], spec.output(0)
    fold, dtype = Fold.of(op.result.shape, [op.attrs["axis"]]), op.result.dtype
    outer, inner, after = map(counter, "oia", fold)
    index = (outer * fold.inner + inner) * fold.after + after
    body = Body(spec.body, spec.layouts, Domain(index))
    (term,) = body.build([(op.operands[0], index)])
    result = Store(Place(buffer, layout.address(index)), Node("given", dtype))
    frame = Frame(spec, "running_sum", fold.elements)
    f, lanes = frame.function, spec.target.lanes(dtype) if isinstance(after, Expr) else 1
    blocks = ceil_div(fold.after, lanes)
    with f.loop(frame.begin, frame.end) as task:
        row = task / frame.sizes(blocks).apply("max", 1)
        point = Lanes(frame, frame.sizes.bound({str(outer): row}), {})
        if isinstance(after, Expr):
            first = (task - row * frame.sizes(blocks)) * lanes
            point = point.along(after, first, lanes, f.lanes_below(frame.sizes(fold.after) - first, lanes))
        total = f.cell(0, (F64 if is_float(dtype) else register_type(dtype)).vector(lanes))
        with f.loop(0, frame.sizes(fold.inner)) as step:
            here = point.at({str(inner): step})
            here.evaluate(body.nodes.values())
            total.set(total.get() + here.values[term].to(total.type))
            here.values[result.node] = convert(total.get(), dtype)
            here.store(result)
    return [Stage(f.name, fold.outer * blocks, fold.elements * 4 // lanes)]


def sort_order_kernel(spec: KernelSpec) -> list[Stage]:
    op, (buffer, layout) = spec.body.ops[-1], spec.output(0)
    fold, dtype = Fold.of(op.result.shape, [op.result.type.ndim - 1]), op.operands[0].dtype
    source, strided = Body(spec.body, spec.layouts, Domain(0)).in_memory(op.operands[0])
    outer, inner, _ = map(counter, "oia", fold)
    index = outer * fold.inner + inner
    frame = Frame(spec, "sort_order", fold.elements)
    f, length = frame.function, frame.sizes(fold.inner)
    # Two arrays of (key, position) pairs, with a spare pair that a merge may read but never takes.
    scratch = f.call("malloc", (length * 2 + 1) * 16, returns=POINTER)
    with f.when(scratch.to(I64).eq(0), rare=True):
        frame.run_out_of_memory()
    with f.loop(frame.begin, frame.end) as row:
        with f.loop(0, length) as position:
            at = frame.sizes.bound({str(outer): row, str(inner): position})(strided.address(index))
            x = frame.buffers[source].at(at, stored_type(dtype)).load(stored_type(dtype))
            scratch.at(position * 2).store(_sort_key(from_stored(x, dtype)))
            scratch.at(position * 2 + 1).store(position)
        result = f.cell(scratch)
        with f.when(length < _MIN_RADIX_LENGTH):
            result.set(_merge_sort(f, scratch, scratch.at(length * 2), length))
        with f.otherwise():
            result.set(_radix_sort(f, scratch, scratch.at(length * 2), length))
        ordered = result.get()
        with f.loop(0, length) as position:
            at = frame.sizes.bound({str(outer): row, str(inner): position})(layout.address(index))
            frame.buffers[buffer].at(at).store(ordered.at(position * 2 + 1).load())
    f.call("free", scratch)
    return [Stage(f.name, fold.outer, fold.elements * 60)]


def _sort_key(x: Reg) -> Reg:
    """An integer that orders as `x` does, with both zeros equal and NaN last."""
    if x.type.kind != "f":
        return x.to(I64) ^ -(1 << 63) if x.type.kind == "u" else x.to(I64)
    size = x.apply("abs").bits_as("i")
    return x.ne(x).select((1 << x.type.bits - 1) - 1, (x < 0).select(-size, size)).to(I64)


def _radix_sort(f: Function, pairs: Reg, spare: Reg, length: Reg) -> Reg:
    """Sorts pairs stably by each byte of the keys in turn, as far as they differ. Gives where they end up."""
    least, most = f.cell(pairs.load()), f.cell(pairs.load())
    with f.loop(0, length) as i:
        key = pairs.at(i * 2).load()
        least.set(least.get().apply("min", key))
        most.set(most.get().apply("max", key))
    source, target, shift, base = f.cell(pairs), f.cell(spare), f.cell(0), least.get()
    spread, starts = (most.get() - base).bits_as("u"), f.stack_array(I64, 256)
    with f.loop_while(lambda: (shift.get() < 64) & (spread >> (shift.get() & 63).bits_as("u")).ne(0)):
        src, dst, bits, total = source.get(), target.get(), shift.get(), f.cell(0)

        def advance(i: Reg) -> Reg:
            place = starts.at((src.at(i * 2).load() - base) >> bits & 255)
            place.store((old := place.load()) + 1)
            return old

        with f.loop(0, 256) as digit:
            starts.at(digit).store(0)
        with f.loop(0, length) as i:
            advance(i)
        with f.loop(0, 256) as digit:
            count = starts.at(digit).load()
            starts.at(digit).store(total.get())
            total.set(total.get() + count)
        with f.loop(0, length) as i:
            dst.at(advance(i) * 2).store(src.at(i * 2).load(I64.vector(2)))
        source.set(dst)
        target.set(src)
        shift.set(bits + 8)
    return source.get()


def _merge_sort(f: Function, pairs: Reg, spare: Reg, length: Reg) -> Reg:
    """Sorts pairs stably by merging runs of doubling width. Gives the array in which they end up."""
    source, target, width = f.cell(pairs), f.cell(spare), f.cell(1)
    pair = I64.vector(2)
    with f.loop_while(lambda: width.get() < length):
        src, dst, run = source.get(), target.get(), width.get()
        with f.loop(0, length, run * 2) as start:
            middle, stop = (start + run).apply("min", length), (start + run * 2).apply("min", length)
            left, right = f.cell(start), f.cell(middle)
            with f.loop(start, stop) as out:
                i, j = left.get(), right.get()
                take_right = (j < stop) & ((i >= middle) | (src.at(j * 2).load() < src.at(i * 2).load()))
                dst.at(out * 2).store(src.at(take_right.select(j, i) * 2).load(pair))
                left.set(i + (~take_right).to(I64))
                right.set(j + take_right.to(I64))
        source.set(dst)
        target.set(src)
        width.set(run * 2)
    return source.get()
