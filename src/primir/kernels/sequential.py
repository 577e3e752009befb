"""Running sums and products, in which each element of a row waits for those before it."""

from primir.ir import is_float
from primir.kernels.body import Body, Domain, Node, Place, Store
from primir.kernels.elements import COMBINE, convert, identity_of, register_type
from primir.kernels.frame import Frame, KernelSpec, Lanes, Stage
from primir.kernels.indices import Fold
from primir.kernels.loop_ir import F64
from primir.kernels.nest import counter
from primir.shape import Expr, ceil_div


def running_kernel(reduction: str, spec: KernelSpec) -> list[Stage]:
    op, (buffer, layout) = spec.body.ops[-1], spec.output(0)
    fold, dtype = Fold.of(op.result.shape, [op.attrs["axis"]]), op.result.dtype
    outer, inner, after = map(counter, "oia", fold)
    index = (outer * fold.inner + inner) * fold.after + after
    body = Body(spec.body, spec.layouts, Domain(index))
    (term,) = body.build([(op.operands[0], index)])
    result = Store(Place(buffer, layout.address(index)), Node("given", dtype))
    frame = Frame(spec, op.name, fold.elements)
    f, lanes = frame.function, spec.target.lanes(dtype) if isinstance(after, Expr) else 1
    blocks = ceil_div(fold.after, lanes)
    with f.loop(frame.begin, frame.end) as task:
        row = task / frame.sizes(blocks).apply("max", 1)
        point = Lanes(frame, frame.sizes.bound({str(outer): row}), {})
        if isinstance(after, Expr):
            first = (task - row * frame.sizes(blocks)) * lanes
            point = point.along(after, first, lanes, f.lanes_below(frame.sizes(fold.after) - first, lanes))
        total = f.cell(
            identity_of(reduction, dtype), (F64 if is_float(dtype) else register_type(dtype)).vector(lanes)
        )
        with f.loop(0, frame.sizes(fold.inner)) as step:
            here = point.at({str(inner): step})
            here.evaluate(body.nodes.values())
            total.set(COMBINE[reduction](total.get(), here.values[term].to(total.type)))
            here.values[result.node] = convert(total.get(), dtype)
            here.store(result)
    return [Stage(f.name, fold.outer * blocks, fold.elements * 4 // lanes)]
