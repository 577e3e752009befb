"""Loop nests that transpose. They work in squares, each turned in registers and then read by rows."""

from __future__ import annotations

from functools import partial

from primir.kernels.body import Node, Place, slope
from primir.kernels.elements import from_stored, stored_type
from primir.kernels.frame import Frame, Lanes, is_interleaved, needed
from primir.kernels.loop_ir import Reg
from primir.kernels.micro_kernels import transpose_panel
from primir.kernels.nest import Nest, extent_of
from primir.kernels.rows import Rows
from primir.ops.core.views import numel
from primir.shape import Expr, Size, ceil_div

# A square's side, and how many squares may lie on the stack.
_SQUARE, _MAX_TURNED = 64, 4


def turned_loads(nest: Nest) -> tuple[Expr, list[Node]] | None:
    """Loads that lie along another counter than the vectors do, with that counter."""
    if nest.vector is None:
        return None
    # A scatter's updates come in order, so of the counters of its indices only the innermost may be blocked.
    names = {name for store in nest.stores for index in store.place.indices for name in nest.counters[index]}
    in_order = [c for c in nest.kept if str(c) in names][:-1]
    for across in (c for c in nest.kept[:-1] if c not in in_order):
        if loads := [node for node in nest.nodes if _is_turned(nest, node, across, nest.vector)]:
            return across, loads[:_MAX_TURNED]
    return None


def _is_turned(nest: Nest, node: Node, across: Expr, along: Expr) -> bool:
    fills_vector = node.dtype.itemsize * nest.lanes == nest.spec.target.vector_bytes
    if node.kind != "load" or not node.place or node.place.within or not fills_vector:
        return False
    if any({str(across), str(along)} & nest.counters[index] for index in node.place.indices):
        return False
    if not nest.lies_across(node.place, across):
        return False
    step = slope(node.place.address, along)
    return step not in (None, -1, 0, 1) and not is_interleaved(step, nest.lanes)


def emit_squares(frame: Frame, nest: Nest, across: Expr, loads: list[Node]) -> Size:
    """Gives the number of tasks."""
    f, along = frame.function, nest.kept[-1]
    steps = {c: _SQUARE if c in (across, along) else 1 for c in nest.kept}
    extents = [ceil_div(extent_of(c), step) for c, step in steps.items()]
    with frame.tasks(extents) as indices:
        sizes = frame.sizes.bound({str(c): index * steps[c] for c, index in zip(steps, indices)})
        row, column = sizes(across), sizes(along)
        rows, columns = ((sizes(extent_of(c)) - sizes(c)).apply("min", _SQUARE) for c in (across, along))
        squares = {}
        for node in loads:
            assert node.place
            vector, address = stored_type(node.dtype).vector(nest.lanes), node.place.address
            squares[node] = f.stack_array(vector, _SQUARE * _SQUARE)
            routine = transpose_panel(nest.spec.module, vector)
            lowest = sizes(address) if slope(address, across) == 1 else sizes(address) + 1 - rows
            if node.place.op:
                lowest = lowest + _checked_offset(nest, Lanes(frame, sizes, {}), node.place)
            source = frame.buffers[node.place.buffer].at(lowest, vector)
            f.call(routine, source, squares[node], rows, columns, sizes(slope(address, along) or 0), _SQUARE)

        def visit(point: Lanes) -> None:
            down = point.sizes(across) - row
            for node, square in squares.items():
                assert node.place
                line = down if slope(node.place.address, across) == 1 else rows - 1 - down
                offset = line * _SQUARE + point.sizes(along) - column
                vector = stored_type(node.dtype).vector(nest.lanes)
                point.values[node] = from_stored(square.at(offset, vector).load(vector), node.dtype)
            Rows(nest).visit(point)

        inner = partial(nest.sweep, along=along, start=column, stop=column + columns, visit=visit)
        nest.sweep(Lanes(frame, sizes, {}), across, row, row + rows, inner)
    return numel(extents)


def _checked_offset(nest: Nest, corner: Lanes, place: Place) -> Reg:
    """Of a gathered square, whose indices are the same all over it."""
    assert place.op
    corner.evaluate(needed(place.indices, nest.nodes))
    offset, valid = corner.indexed(place)
    with corner.function.when(~valid, rare=True):
        corner.frame.fail(place.op)
        corner.function.leave()
    return offset
