"""Gives each generated function only the buffers and the sizes that it needs.

Otherwise each of a concat's n pieces would add up the sizes of the others, and a product of k sums would
be multiplied out into exponentially many terms.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from primir.ir import Attrs, Graph, Op, Value
from primir.kernels.indices import Sizes
from primir.kernels.loop_ir import Reg
from primir.shape import Expr, Size, is_nonnegative, substitute, symbol, symbols_in

_LONG_SUM_TERMS = 3


class Piece(NamedTuple):
    """A kernel that stores one piece of a concat, `start` elements into the result."""

    kernel: Op
    operands: list[int]
    """Its operands, as positions among the concat's."""
    start: Reg
    steps: dict[str, Reg]
    """The strides that it knows by name alone."""


def pieces_of(kernel: Op, sizes: Sizes) -> Iterator[Piece]:
    (body,), strides = kernel.regions, kernel.attrs["strides"]
    positions = {value: i for i, value in enumerate([*body.inputs, *(op.result for op in body.ops)])}
    steps, pending = list(map(sizes, strides[-1])), [(body.ops[-1].result, sizes(0))]
    names = {axis: f"#step{axis}" for axis, size in enumerate(strides[-1]) if _is_long(size)}
    long = {name: steps[axis] for axis, name in names.items()}
    target = tuple(symbol(names[axis]) if axis in names else size for axis, size in enumerate(strides[-1]))
    for piece, start in pending:
        if op := piece.made_by("concat"):
            axis = op.attrs["axis"]
            for part in op.operands:
                pending.append((part, start))
                start = start + sizes(part.shape[axis]) * steps[axis]
        elif piece.type.numel != 0:
            sources = sorted(_sources(piece), key=positions.__getitem__)
            inputs, ops = [v for v in sources if not v.op], [v.op for v in sources if v.op]
            read = [positions[value] for value in inputs]
            attrs = kernel.attrs.updated(strides=(*(strides[i] for i in read), target))
            yield Piece(_kernel_like(kernel, extracted(inputs, ops, [piece]), attrs), read, start, long)


def _sources(value: Value) -> set[Value]:
    found, pending = set(), [value]
    while pending:
        if (source := pending.pop()) not in found:
            found.add(source)
            pending += source.op.operands if source.op else ()
    return found


def abbreviated(kernel: Op) -> tuple[Op, dict[str, Size]]:
    """The kernel over new symbols, and what they stand for.

    A long sum becomes one symbol by a change of variables, as from (a, b, c) to (a, b, a + b + c), so every
    identity between sizes still holds.
    """
    (body,) = kernel.regions
    found = [size for value in body.inputs for size in value.shape]
    found += [size for op in body.ops for size in (*op.result.shape, *op.attrs.sizes())]
    originals = sorted(dict.fromkeys(size for size in found if isinstance(size, Expr)), key=_length)
    sizes: list[Size] = list(originals)
    changes: list[dict[str, Size]] = []
    for position in range(len(sizes)):
        total = sizes[position]
        if _is_long(total) and (spare := _spare_term(total, sizes)):
            changes.append({spare: symbol(f"#sum{position}") - (total - symbol(spare))})
            sizes = [substitute(size, changes[-1]) for size in sizes]
    if not (changes or (originals and kernel.attrs["kernel_name"] == "concat")):
        return kernel, {}
    # With their symbols numbered, kernels that differ in nothing else are compiled once.
    plain = {str(size): original for size, original in zip(sizes, originals) if _is_plain(size)}
    names: dict[str, Size] = {name: symbol(f"#size{number}") for number, name in enumerate(plain)}
    attrs = kernel.attrs
    for change in [*changes, names]:
        body, attrs = extracted(body.inputs, body.ops, body.outputs, change), attrs.substitute(change)
    return _kernel_like(kernel, body, attrs), {str(names[name]): size for name, size in plain.items()}


def _is_plain(size: Size) -> bool:
    """A symbol with no limit, which would be lost with its name."""
    return isinstance(size, Expr) and size.is_symbol and not size.atoms[0].args


def _is_long(size: Size) -> bool:
    return _length(size) >= _LONG_SUM_TERMS


def _length(size: Size) -> int:
    return sum(bool(monomial) for monomial, _ in size.terms) if isinstance(size, Expr) else 0


def _spare_term(total: Size, sizes: Sequence[Size]) -> str | None:
    """A symbol that is one term of `total`, and that occurs in `sizes` only as a part of that sum."""
    if not (isinstance(total, Expr) and is_nonnegative(total)):
        return None
    elsewhere = symbols_in(size - total if is_nonnegative(size - total) else size for size in sizes)
    plain = {m[0].text for m, scale in total.terms if len(m) == scale == 1 and not m[0].args}
    mixed = (atom.symbols for m, _ in total.terms for atom in m if len(m) > 1 or atom.kind != "symbol")
    return max(plain.difference(elsewhere, *mixed), default=None)


def _kernel_like(kernel: Op, body: Graph, attrs: Attrs) -> Op:
    """Code generation reads nothing but the types of a kernel's operands and results."""
    narrow = Op(kernel.definition, tuple(body.inputs), attrs, (body,), kernel.tags)
    narrow.results = tuple(body.outputs)
    return narrow


def extracted(
    inputs: Sequence[Value],
    ops: Sequence[Op],
    outputs: Sequence[Value],
    sizes: Mapping[str, Size] | None = None,
) -> Graph:
    """The ops as a graph of their own, with `sizes` for symbols. Types are known, so no builder is needed."""

    def like(value: Value, op: Op | None, serial: int) -> Value:
        return Value(value.type.substitute(sizes) if sizes else value.type, op, None, serial)

    values = {value: like(value, None, serial) for serial, value in enumerate(inputs)}
    copies = []
    for op in ops:
        attrs = op.attrs.substitute(sizes) if sizes else op.attrs
        copy = Op(op.definition, tuple([values[value] for value in op.operands]), attrs, op.regions, op.tags)
        copy.results = tuple([like(value, copy, len(values)) for value in op.results])
        values.update(zip(op.results, copy.results))
        copies.append(copy)
    return Graph([values[value] for value in inputs], copies, [values[value] for value in outputs])
