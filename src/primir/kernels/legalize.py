"""Rewrites primitives into the forms that kernels implement."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from primir.ir import Graph, Op, Value, is_float, tagged
from primir.ir.types import FLOAT32, FLOAT64, HALF_DTYPES
from primir.ops.core.elementwise import fma, where
from primir.ops.core.matmul import matmul
from primir.ops.core.reduction import sum
from primir.ops.core.sources import iota
from primir.ops.core.views import broadcast_to, concat, expand_dims, moveaxis, numel, reshape, slice_axis
from primir.ops.promotion import cast
from primir.ops.registry import operators
from primir.ops.tensor import Tensor, filled, scalar
from primir.rewrite import PatternSet, Rebuild
from primir.rewrite.patterns import fill_value
from primir.shape import Expr, fresh_symbol, is_nonnegative
from primir.transforms.simplify import rewrite

# A matmul over so few terms is cheaper as element-wise arithmetic, which fuses.
_MAX_UNROLLED_DEPTH = 4
_MAX_TRANSPOSED_TERMS = 8
# A reduction over so few elements takes them in one go, however they lie.
_MAX_WINDOW = 64

_rules = PatternSet(Tensor, lambda tensor: tensor.value)
_rules.pattern("stop_gradient(x)")(lambda x: x)


@_rules.pattern("(c := matmul(a, b))")
def _(c: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    depth = a.sizes[-1]
    if a.dtype in HALF_DTYPES:
        return cast(matmul(cast(a, FLOAT32), cast(b, FLOAT32)), a.dtype)
    if shared := _repeated_matrix(b.value):
        return matmul(a, reshape(Tensor(shared), b.sizes[-2:]))
    if depth == 0:
        return filled(c.type, 0)
    if isinstance(depth, int) and depth <= _MAX_UNROLLED_DEPTH:
        return _unrolled_product(a, b, depth)
    turn = a.value.made_by("permute_dims")
    if b.sizes[-1] == 1 and turn and turn.attrs["axes"][-1] != a.ndim - 1:
        # As in a last layer's weight gradient. The sum then runs over the leading axis, which a tile can cut.
        return reshape(sum(a.mT * b, -2, a.dtype, keepdims=True), c.sizes)
    if b.sizes[-1] == 1:
        return sum(a * reshape(b, (*b.sizes[:-2], 1, depth)), -1, a.dtype, keepdims=True)
    if not is_float(a.dtype):
        return sum(expand_dims(a, -1) * expand_dims(b, -3), -2, a.dtype)
    return None


def _repeated_matrix(stack: Value) -> Value | None:
    """The one matrix of which a stack is a broadcast."""
    if stack.type.ndim <= 2 or not (broadcast := stack.made_by("broadcast_to")):
        return None
    (source,) = broadcast.operands
    is_one_matrix = all(size == 1 for size in source.shape[:-2])
    return source if is_one_matrix and source.shape[-2:] == stack.shape[-2:] else None


def _unrolled_product(a: Tensor, b: Tensor, depth: int) -> Tensor:
    (column, row), *rest = [(slice_axis(a, -1, k, 1, 1), slice_axis(b, -2, k, 1, 1)) for k in range(depth)]
    total = column * row
    for column, row in rest:
        total = fma(column, row, total) if is_float(a.dtype) else column * row + total
    return total


@_rules.pattern("permute_dims(x, axes=axes)")
def _(x: Tensor, axes: tuple[int, ...]) -> Tensor | None:
    """Nested derivatives transpose sums of products. Computed transposed, they need no strided access."""
    swaps = axes == (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
    return _transposed(x.value) if swaps and _is_derived_product(x.value, _MAX_TRANSPOSED_TERMS) else None


def _is_derived_product(value: Value, depth: int) -> bool:
    op = value.op
    if not (op and op.tags.derived and depth):
        return False
    if op.name == "add":
        return all(_is_derived_product(term, depth - 1) for term in op.operands)
    return op.name == "matmul"


def _transposed(value: Value) -> Tensor:
    assert value.op
    a, b = value.op.operands
    with tagged(value.op.tags):
        return Tensor(b).mT @ Tensor(a).mT if value.op.name == "matmul" else _transposed(a) + _transposed(b)


@_rules.pattern(*(f"(y := {name}(x, axis=axis))" for name in ("sum", "prod", "max", "min")))
def _(y: Tensor, x: Tensor, axis: tuple[int, ...]) -> Tensor | None:
    """A loop kernel reduces one run of adjacent axes."""
    assert y.value.op
    op, real = operators[y.value.op.name], [i for i in axis if x.sizes[i] != 1]
    kept_before = [len([j for j in range(i) if j not in axis and x.sizes[j] != 1]) for i in real]
    runs = [[i for _, i in run] for _, run in groupby(zip(kept_before, real), key=lambda pair: pair[0])]
    runs = [list(range(run[0], run[-1] + 1)) for run in runs]
    if runs == [list(axis)] and x.dtype not in HALF_DTYPES:
        return None
    total = cast(x, FLOAT32) if x.dtype in HALF_DTYPES else x
    if len(runs) > 1 and is_nonnegative(_MAX_WINDOW - numel([x.sizes[i] for i in axis])):
        together = tuple(range(axis[0], axis[0] + len(axis)))
        total, runs = moveaxis(total, axis, together), [list(together)]
    for run in reversed(runs):
        total = op.bind(total, axis=tuple(run), keepdims=True)
    return reshape(cast(total, x.dtype), y.sizes)


def _widened_scatter(op: Op) -> Tensor | None:
    x, updates, *indices = map(Tensor, op.operands)
    if x.dtype not in HALF_DTYPES or op.attrs["mode"] != "add":
        return None
    wide = operators["scatter"].bind(cast(x, FLOAT32), cast(updates, FLOAT32), *indices, **op.attrs)
    return cast(wide, x.dtype)


def _selected_concat(op: Op) -> Tensor | None:
    """Padding one thin piece with constants is a choice per element, which fuses."""
    axis, pieces = op.attrs["axis"], [value for value in op.operands if value.shape[op.attrs["axis"]] != 0]
    real = [value for value in pieces if fill_value(value) is None]
    if len(pieces) != len(op.operands):
        return concat.bind(*map(Tensor, pieces or op.operands[:1]), axis=axis)
    if len(real) > 1 or any(value.shape[axis] != 1 for value in real) or len(pieces) > 3:
        return None
    position = expand_dims(iota(op.result.shape[axis]), range(1, op.result.type.ndim - axis))
    result, start = None, 0
    for value in pieces:
        piece = Tensor(value) if value in real else scalar(fill_value(value), value.dtype)
        result = piece if result is None else where(position < start, result, piece)
        start += value.shape[axis]
    return broadcast_to(result, op.result.shape)


def _spelt_out_constant(op: Op) -> Tensor | None:
    """Kernels read a constant from memory, where a size that is not known yet cannot be."""
    values, type = op.attrs["values"], op.result.type
    if len(values) < 2 or not any(isinstance(value, Expr) for value in values):
        return None
    position, result = iota(len(values)), scalar(0, type.dtype)
    for i, value in enumerate(values):
        result = where(position == i, scalar(value, type.dtype), result)
    return reshape(result, type.shape)


_SPECIAL = {"scatter": _widened_scatter, "concat": _selected_concat, "constant": _spelt_out_constant}


def _rewrite(op: Op) -> Sequence[Value] | None:
    if replacement := rewrite(op) or _rules(op):
        return replacement
    special = _SPECIAL.get(op.definition.name)
    tensor = special(op) if special else None
    return None if tensor is None else [tensor.value]


class Legalize(Rebuild):
    """Simplifies as it goes. No derivative or split follows, so calls open up and roles may merge."""

    rewriter = staticmethod(_rewrite)
    merges_roles = True

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.name != "call":
            return super().visit(op, operands)
        (body,) = op.regions
        # Two calls may each bind a symbol of the same name, and now share a graph.
        local = {str(inner.attrs["binds"]): fresh_symbol() for inner in body.ops if inner.name == "bind_size"}
        return self.inline(Rebuild(local)(body) if local else body, operands)


class Contract(Rebuild):
    """Turns the multiply-adds that derivative rules made into FMAs, once, before anything is duplicated."""

    def __init__(self) -> None:
        super().__init__()
        self.lone: set[Value] = set()

    def __call__(self, graph: Graph) -> Graph:
        self.lone |= {value for value, users in graph.uses().items() if len(users) == 1} - set(graph.outputs)
        return super().__call__(graph)

    def visit(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.tags.derived and op.has("contracts") and op.result.dtype in (FLOAT32, FLOAT64):
            for position in (1, 0):
                product = operands[position].made_by("multiply")
                if product and product.tags.derived and op.operands[position] in self.lone:
                    a, b, other = map(Tensor, (*product.operands, operands[1 - position]))
                    if op.name == "subtract":
                        a, other = (-a, other) if position else (a, -other)
                    return [fma.bind(a, b, other).value]
        return super().visit(op, operands)
