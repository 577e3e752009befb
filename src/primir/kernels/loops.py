"""Loop kernels: element-wise ops, and any number of reductions over the same rows, in one loop nest."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import chain

from primir.ir import Graph, Value
from primir.kernels.body import Body, Domain, Place, Store
from primir.kernels.frame import Frame, KernelSpec, Lanes, Stage, is_short_and_ragged
from primir.kernels.fusion import fold_of, is_repeatable
from primir.kernels.indices import Fold, Strided, spread_by, view_of
from primir.kernels.loop_ir import Reg
from primir.kernels.nest import Nest, counter, extent_of
from primir.kernels.rows import Rows
from primir.kernels.squares import emit_squares, turned_loads
from primir.ops.core.views import numel
from primir.shape import Expr, ceil_div, is_nonnegative

# A task covers this many elements of a long innermost axis.
_TASK_ELEMENTS = 2048

_Loop = tuple[Expr, Reg | int, Reg]
"""A counter, its start and its stop."""


def loop_kernel(spec: KernelSpec) -> list[Stage]:
    graph = spec.body
    fold = _fold_in(graph)
    if fold is None:
        return [copy_stage(spec, [(value, *spec.output(i)) for i, value in enumerate(graph.outputs)])]
    outer, inner, after = map(counter, "oia", fold)
    element, row = (outer * fold.inner + inner) * fold.after + after, outer * fold.after + after
    body = Body(graph, spec.layouts, Domain(element, row, fold))
    indices = [row if value.type.numel == fold.rows else element for value in graph.outputs]
    nodes = body.build(list(zip(graph.outputs, indices)))
    outputs = map(spec.output, range(len(nodes)))
    places = [Place(buffer, layout.address(index)) for (buffer, layout), index in zip(outputs, indices)]
    return [_emit(Nest(spec, body, list(map(Store, places, nodes)), [outer, after], [inner]))]


def _fold_in(graph: Graph) -> Fold | None:
    """The kernel's rows: those that it reduces, or else those over which it repeats what it computes."""
    views = (view_of(value) for op in graph.ops if not op.has("view") for value in op.operands)
    spreads = (spread_by(view) for view in views if view.source.op and not is_repeatable(view.source))
    return next(filter(None, chain((fold_of(op) for op in graph.ops if op.has("reduction")), spreads)), None)


def copy_stage(spec: KernelSpec, outputs: Sequence[tuple[Value, int, Strided]]) -> Stage:
    """Stores values, which have equally many elements, each in a buffer under a layout."""
    index = counter("e", max((value.type.numel for value, _, _ in outputs), key=lambda n: n != 1))
    body = Body(spec.body, spec.layouts, Domain(index))
    nodes = body.build([(value, index) for value, _, _ in outputs])
    places = [Place(buffer, layout.address(index)) for _, buffer, layout in outputs]
    return _emit(Nest(spec, body, list(map(Store, places, nodes)), [index], []))


def concat_kernel(spec: KernelSpec) -> list[Stage]:
    """Stores one piece. The driver launches each where it belongs."""
    return [copy_stage(spec, [(spec.body.outputs[0], *spec.output(0))])]


def _emit(nest: Nest) -> Stage:
    return emit_nest(Frame(nest.spec, "loop", numel([extent_of(c) for c in nest.kept])), nest)


def emit_nest(frame: Frame, nest: Nest) -> Stage:
    f, extents = frame.function, [extent_of(c) for c in nest.kept]

    def whole_of(counter: Expr) -> _Loop:
        return counter, 0, frame.sizes(extent_of(counter))

    elements = numel(extents + [extent_of(c) for c in nest.reduced])
    work = elements * (nest.cost + 2 * len(nest.stores)) // (nest.lanes if nest.vector is not None else 1)
    if nest.vector in nest.kept and is_short_and_ragged(extent_of(nest.kept[-1])):
        _visit(nest, [*map(whole_of, nest.kept[-1:] + nest.kept[:-1])], Lanes(frame, frame.sizes, {}))
        return Stage(f.name, 1, work)
    if turned := turned_loads(nest):
        return Stage(f.name, emit_squares(frame, nest, *turned), work)
    # A task is a block of one counter, with all of the short counters inside it.
    block = _TASK_ELEMENTS if not nest.reduced else _TASK_ELEMENTS * 4 if nest.unrolled else nest.lanes * 4
    blocked = len(extents) - 1 if nest.vector in nest.kept or not nest.reduced else -1
    while blocked > 0 and isinstance(extent := extents[blocked], int) and 0 < 2 * extent <= block:
        blocked, block = blocked - 1, block // extent
    if blocked >= 0:
        whole = extents[blocked]
        extents[blocked:] = [1 if is_nonnegative(block - whole) else ceil_div(whole, block)]
    with frame.tasks(extents) as indices:
        point = Lanes(frame, frame.sizes.bound(dict(zip(map(str, nest.kept), indices))), {})
        if blocked < 0:
            Rows(nest).visit(point)
        else:
            start, stop = indices[-1] * block, frame.sizes(whole)
            stop = stop if extents[-1] == 1 else stop.apply("min", start + block)
            loops = [(nest.kept[blocked], start, stop), *map(whole_of, nest.kept[blocked + 1 :])]
            # With the channels outermost, a depthwise filter stays in registers.
            _visit(nest, loops[-1:] + loops[:-1] if nest.reduced else loops, point)
    return Stage(f.name, numel(extents), work)


def _visit(nest: Nest, loops: Sequence[_Loop], point: Lanes) -> None:
    if loops:
        nest.sweep(point, *loops[0], partial(_visit, nest, loops[1:]))
    else:
        Rows(nest).visit(point)
