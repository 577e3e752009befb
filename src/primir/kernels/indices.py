"""Index arithmetic: views as strides, and size expressions as loop IR."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from itertools import combinations
from typing import Any, NamedTuple

from primir.ir import Op, Value
from primir.kernels.loop_ir import I64, Function, Reg
from primir.ops.core.views import numel
from primir.shape import Atom, Shape, Size, exact_quotient, is_nonnegative, max_size


class Strided(NamedTuple):
    """Where a tensor's elements lie in a buffer, counted in elements."""

    shape: Shape
    strides: Shape
    offset: Size = 0

    @staticmethod
    def dense(shape: Shape, order: Sequence[int] | None = None) -> Strided:
        """Packed without gaps, with the axes nested in `order`, outermost first."""
        strides: list[Size] = [0] * len(shape)
        step: Size = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], step = step, step * shape[axis]
        return Strided(shape, tuple(strides))

    def runs(self) -> list[tuple[Size, Size]]:
        """(size, stride) pairs, with every two axes merged that walk like one."""
        runs: list[tuple[Size, Size]] = []
        for size, stride in zip(self.shape, self.strides):
            if size != 1 and runs and runs[-1][1] == stride * size:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size != 1:
                runs.append((size, stride))
        return runs

    @property
    def is_dense(self) -> bool:
        return self.offset == 0 and [stride for _, stride in self.runs()] in ([], [1])

    def span(self) -> Size:
        """The elements that a buffer needs for this layout, whose axes nest without overlap."""
        reaches = [size * stride for size, stride in zip(self.shape, self.strides) if size != 1]
        return numel(self.shape) if numel(self.shape) in reaches or not reaches else reduce(max_size, reaches)

    def address(self, flat: Size) -> Size:
        """Where the element lies that is number `flat` in row-major order."""
        address, inner, spanned = self.offset, 1, 0
        for size, stride in reversed(self.runs()):
            address = address + flat // inner * (stride - spanned)
            inner, spanned = inner * size, stride * size  # type: ignore[assignment]
        return address

    def reshaped(self, shape: Shape) -> Strided | None:
        """None where strides cannot express it."""
        runs, strides = self.runs(), []
        if self.is_dense or 0 in shape or (len(runs) == 1 and runs[0][1] == 0):
            dense, step = Strided.dense(shape).strides, runs[0][1] if runs else 1
            return Strided(shape, tuple(stride * step for stride in dense), self.offset)
        left: Size = 1
        stride: Size = 1
        for size in reversed(shape):
            if left == 1 and size != 1 and runs:
                left, stride = runs.pop()
            if (rest := exact_quotient(left, size)) is None:
                return None
            strides.append(stride)
            left, stride = rest, stride * size
        return Strided(shape, tuple(reversed(strides)), self.offset) if left == 1 and not runs else None

    def permuted(self, axes: Sequence[int]) -> Strided:
        return Strided(tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes), self.offset)

    def part(self, axes: slice) -> Strided:
        return Strided(self.shape[axes], self.strides[axes])


class Matrix(NamedTuple):
    """A stack of matrices in a buffer. Its rows, or its columns, may span several axes, as an image's do."""

    batch: Strided
    rows: Strided
    columns: Strided

    @property
    def transposed(self) -> Matrix:
        return Matrix(self.batch, self.columns, self.rows)

    @property
    def is_strided(self) -> bool:
        return len(self.rows.shape) == len(self.columns.shape) == 1

    @property
    def strides(self) -> tuple[Size, Size]:
        return self.rows.strides[-1], self.columns.strides[-1]


def _spanned_by(layout: Strided, size: Size, stride: Size) -> Strided | None:
    """The axes of `layout` that one axis of a reshape of it runs over."""
    inner = [numel(layout.shape[axis:]) for axis in range(len(layout.shape) + 1)]
    if size == 1 or stride == 0:
        return Strided((size,), (0,))
    if stride not in inner or size * stride not in inner:
        return None
    sizes, strides = zip(*layout.part(slice(inner.index(size * stride), inner.index(stride))).runs())
    return Strided(sizes, strides)


def _overlaps(layout: Strided) -> bool:
    """Whether two axes may run over the same elements, as windows do. Their offsets then do not add up."""
    spans = [(stride, size * stride) for size, stride in layout.runs() if stride != 0]
    return any(
        exact_quotient(step, other_reach) is None and exact_quotient(other_step, reach) is None
        for (step, reach), (other_step, other_reach) in combinations(spans, 2)
    )


def _broadcast(x: Strided, shape: Shape, **attrs: Any) -> Strided:
    strides = tuple(0 if size == 1 else stride for size, stride in zip(x.shape, x.strides))
    return Strided(shape, (0,) * (len(shape) - len(strides)) + strides, x.offset)


def _slice(x: Strided, shape: Shape, *, axis: int, start: Size, step: int, **attrs: Any) -> Strided:
    strides = (*x.strides[:axis], x.strides[axis] * (step if shape[axis] != 1 else 1), *x.strides[axis + 1 :])
    return Strided(shape, strides, x.offset + start * x.strides[axis])


def _windows(x: Strided, shape: Shape, *, axis: int, step: int, dilation: int, **attrs: Any) -> Strided:
    stride = x.strides[axis]
    strides = (*x.strides[:axis], stride * step, stride * dilation, *x.strides[axis + 1 :])
    return Strided(shape, strides, x.offset)


# Each takes the operand's layout, the result's shape, and the op's other attributes.
VIEWS: dict[str, Callable[..., Strided | None]] = {
    "reshape": lambda x, shape: x.reshaped(shape),
    "permute_dims": lambda x, shape, *, axes: x.permuted(axes),
    "broadcast_to": _broadcast,
    "slice_axis": _slice,
    "windows": _windows,
}


class View(NamedTuple):
    """A value as a chain of view ops on a `source`, which is not a view."""

    source: Value
    ops: tuple[Op, ...]

    @property
    def repeats(self) -> bool:
        """Whether it may read an element more than once."""
        return any(op.name in ("broadcast_to", "windows") for op in self.ops)

    def stages(self, layout: Strided | None = None) -> list[Strided]:
        """Index maps to apply last to first. There is one, unless a reshape breaks the strides."""
        stages = [layout or Strided.dense(self.source.shape)]
        for op in self.ops:
            if (stage := _through(stages[-1], op.name, op.result.shape, op.attrs)) is None:
                stages.append(Strided.dense(op.result.shape))
            else:
                stages[-1] = stage
        return stages

    def strided(self, layout: Strided | None = None) -> Strided | None:
        stages = self.stages(layout)
        return stages[0] if len(stages) == 1 else None

    def matrix(self, layout: Strided | None = None) -> Matrix | None:
        inner, *outer = self.stages(layout)
        if not outer:
            batch = inner.part(slice(-2))._replace(offset=inner.offset)
            return Matrix(batch, inner.part(slice(-2, -1)), inner.part(slice(-1, None)))
        axes = [part for axis in zip(outer[0].shape, outer[0].strides) if (part := _spanned_by(inner, *axis))]
        if len(outer) > 1 or outer[0].offset != 0 or len(axes) < len(outer[0].shape) or _overlaps(outer[0]):
            return None
        *leading, rows, columns = axes
        shape = tuple(size for axis in leading for size in axis.shape)
        strides = tuple(stride for axis in leading for stride in axis.strides)
        return Matrix(Strided(shape, strides, inner.offset), rows, columns)

    def address(self, flat: Size, layout: Strided | None = None) -> Size:
        return reduce(lambda index, stage: _address(stage, index), reversed(self.stages(layout)), flat)


@lru_cache(maxsize=1 << 12)
def _through(layout: Strided, name: str, shape: Shape, attrs: Mapping[str, Any]) -> Strided | None:
    return VIEWS[name](layout, **{**attrs, "shape": shape})


_address = lru_cache(maxsize=1 << 12)(Strided.address)


def view_of(value: Value) -> View:
    ops = []
    while value.op and "view" in value.op.definition.traits:
        ops.append(value.op)
        value = value.op.operands[0]
    return View(value, tuple(reversed(ops)))


class Fold(NamedTuple):
    """How a reduction groups the elements of its operand: it combines the middle of three axes."""

    outer: Size
    inner: Size
    after: Size

    @staticmethod
    def of(shape: Shape, axes: Sequence[int]) -> Fold:
        first, last = axes[0], axes[-1] + 1
        return Fold(numel(shape[:first]), numel(shape[first:last]), numel(shape[last:]))

    @property
    def rows(self) -> Size:
        return self.outer * self.after

    @property
    def elements(self) -> Size:
        return self.rows * self.inner


def spread_by(view: View) -> Fold | None:
    """The reduction whose result this view would repeat back to its operand's shape, if there is one."""
    strided = view.strided()
    if strided is None or strided.offset != 0:
        return None
    runs = strided.runs()
    after = runs.pop()[0] if runs and runs[-1][1] == 1 else 1
    if not runs or runs[-1][1] != 0 or [stride for _, stride in runs[:-1]] not in ([], [after]):
        return None
    fold = Fold(runs[0][0] if len(runs) == 2 else 1, runs[-1][0], after)
    return fold if fold.rows == view.source.type.numel else None


def keeps_order(view: View) -> bool:
    """Whether the view reads each element of its source once, in row-major order."""
    if not view.ops:
        return True
    strided = view.strided()
    return strided is not None and strided.is_dense and numel(strided.shape) == view.source.type.numel


class Sizes:
    """Computes size expressions in generated code. `symbols` gives each symbol's register."""

    def __init__(
        self, function: Function, symbols: Mapping[str, Reg] | Iterable[tuple[str, Reg]] = ()
    ) -> None:
        self.function = function
        self.symbols = dict(symbols)

    def bound(self, symbols: Mapping[str, Reg]) -> Sizes:
        return Sizes(self.function, {**self.symbols, **symbols})

    def __call__(self, size: Size) -> Reg:
        if isinstance(size, int):
            return self.function.constant(size)
        terms = [self._product([*map(self._atom, monomial), self(scale)]) for monomial, scale in size.terms]
        # What changes least is summed first, to leave the inner loops. A constant is free in an address.
        terms.sort(key=lambda term: (term.type.lanes, term.constant is not None, term.depth))
        return reduce(Reg.__add__, terms)

    def _product(self, factors: list[Reg]) -> Reg:
        return reduce(Reg.__mul__, sorted(factors, key=_variability))

    def _atom(self, atom: Atom) -> Reg:
        if atom.kind == "symbol":
            return self.symbols[atom.text]
        args = list(map(self, atom.args))
        if atom.kind == "ramp":
            return args[0].apply("max", 0)
        if atom.kind == "broadcast":
            # Sizes that do not fit, as in a branch that is not taken, must give what `broadcast_size` gives.
            return reduce(lambda a, b: a.eq(1).select(b, b.eq(1).select(a, a.apply("min", b))), args)
        a, b = args
        divisor = b if b.constant else b.eq(0).select(1, b)
        if all(map(is_nonnegative, atom.args)):
            quotient = (a.bits_as("u") / divisor.bits_as("u")).bits_as("i")
        else:
            quotient = a / divisor
            rest = a - quotient * divisor
            quotient = quotient - (rest.ne(0) & ((rest ^ divisor) < 0)).to(I64)
        return quotient if b.constant else b.eq(0).select(0, quotient)


def _variability(reg: Reg) -> tuple[int, int]:
    return reg.type.lanes, reg.depth
