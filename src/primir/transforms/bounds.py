"""The checks that keep native code inside its buffers, whatever graph it is given.

Shape rules relate an op's operands to each other. They leave two things to whoever builds the op, which
text from a file need not honour: that symbolic attributes lie in range, and that sizes fit in 64 bits.
Both become `require` ops here, where they cannot be proved.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from primir.errors import OutOfMemoryError
from primir.ir import Attrs, Graph, Op, Tags, definition
from primir.shape import Expr, Relation, Size, is_nonnegative, max_size, min_size, substitute, symbols_in
from primir.shape.size import Monomial

# No term of a size may exceed this, which leaves room to add up the terms, and the sizes of many buffers.
MAX_TERM = 1 << 50
_TOO_LARGE = "a size is too large to address"


def with_range_checks(graph: Graph) -> Graph:
    """The graph, with a check before each op whose attributes might reach outside its operand."""
    ops: list[Op] = []
    checked: set[Relation] = set()
    for op in graph.ops:
        for relation in _ranges(op):
            if relation not in checked and not relation.decide():
                checked.add(relation)
                ops.append(_require(relation, f"{op.name}: its range lies outside the axis", op.tags))
        ops.append(op)
        # Results point at their op, so the op stays. The graph is the compiler's own copy by now.
        op.regions = tuple(map(with_range_checks, op.regions)) if op.regions else ()
    return replace(graph, ops=ops)


def _ranges(op: Op) -> Iterator[Relation]:
    name = op.definition.name
    yield from (Relation(0, "<=", size) for size in _broadcast_members(op.attrs.sizes()))
    if name == "iota" or name == "scan":
        yield Relation(0, "<=", op.attrs["size" if name == "iota" else "length"])
    elif name == "slice_axis" and isinstance(size := op.attrs["size"], Expr):
        yield Relation(0, "<=", size)
        start, length = op.attrs["start"], op.operands[0].shape[op.attrs["axis"]]
        low, high = (start, start + (size - 1) * op.attrs["step"])[:: -1 if op.attrs["step"] < 0 else 1]
        for room in (low, length - 1 - high):
            if not Relation(0, "<=", room).decide():
                # An empty slice may lie anywhere.
                yield Relation(0, "<=", room * min_size(size, 1))


def _broadcast_members(sizes: Iterable[Size]) -> Iterator[Size]:
    for atom in dict.fromkeys(atom for size in sizes if isinstance(size, Expr) for atom in size.atoms):
        yield from _broadcast_members(atom.args)
        yield from atom.args if atom.kind == "broadcast" else ()


def with_overflow_checks(lowered: Graph, original: Graph) -> Graph:
    """The graph, with a limit on each size from where its symbols are known.

    Callers allocate by the `original` sizes, so those are checked to equal the lowered ones.
    """
    pairs = zip(original.inputs + original.outputs, lowered.inputs + lowered.outputs)
    agreed = dict.fromkeys(Relation(a, "==", b) for x, y in pairs for a, b in zip(x.shape, y.shape) if a != b)
    checks = [_require(relation, "the sizes do not fit together", Tags()) for relation in agreed]
    graph = replace(lowered, ops=[*lowered.ops, *checks])
    limits = [limit for limit in dict.fromkeys(_limits(_sizes(graph, {}))) if not limit.decide()]
    known = symbols_in(size for value in original.inputs for size in value.shape)
    on_entry = [_require(limit, _TOO_LARGE, Tags()) for limit in limits if limit.symbols <= known]
    graph = _limit_bound_sizes(graph, limits, known) if len(on_entry) < len(limits) else graph
    return replace(graph, ops=[*on_entry, *graph.ops])


def _limit_bound_sizes(graph: Graph, limits: Sequence[Relation], known: frozenset[str]) -> Graph:
    ops: list[Op] = []
    for op in graph.ops:
        ops.append(op)
        if op.name == "bind_size":
            known |= (new := op.attrs["binds"].symbols)
            ops += [_require(limit, _TOO_LARGE, op.tags) for limit in limits if new <= limit.symbols <= known]
        elif op.has("primitive"):
            op.regions = tuple(_limit_bound_sizes(region, limits, known) for region in op.regions)
    return replace(graph, ops=ops)


def _sizes(graph: Graph, whole: Mapping[str, Size]) -> Iterator[Size]:
    """Every size that native code computes. `whole` gives the most that a tile's size can be."""
    types = {value.type: None for op in graph.ops for value in op.results}
    sizes = [size for type in types for size in (type.nbytes, *type.shape)]
    for op in graph.ops:
        # A literal's values are data, which may wrap round.
        sizes += () if op.has("literal") else op.attrs.sizes()
        for region in op.regions:
            sizes += _sizes(region, {str(op.attrs["binds"]): op.attrs["extent"]} if op.name == "tile" else {})
    return (substitute(size, whole) for size in dict.fromkeys(sizes))


def _limits(sizes: Iterable[Size]) -> Iterator[Relation]:
    """Relations that bound every term, one factor at a time, so that none overflows before one fails."""
    scales: dict[Monomial, int] = {}
    pending = list(sizes)
    seen = set(pending)
    for size in pending:
        for monomial, scale in size.terms if isinstance(size, Expr) else [((), size)]:
            scales[monomial] = max(scales.get(monomial, 1), abs(scale))
            for atom in monomial:
                args = [_without_ceiling(atom.args[0])] if atom.kind == "ramp" else atom.args
                pending += [arg for arg in args if arg not in seen]
                seen.update(args)
    for monomial, scale in scales.items():
        if scale > MAX_TERM:
            raise OutOfMemoryError(f"{_TOO_LARGE}: {scale}")
        product: Size = 1
        for atom in monomial:
            # A broadcast in a branch that is not taken may be negative after all.
            parts = atom.args if atom.kind == "broadcast" else [atom.size]
            magnitude = sum(max_size(part, -part) for part in parts)
            yield Relation(magnitude, "<=", MAX_TERM // scale // max_size(product, 1))
            product = product * magnitude


def _without_ceiling(excess: Size) -> Size:
    """`x[:2**63 - 1]` has the size `n - max(n - (2**63 - 1), 0)`, which cannot overflow unless `n` does."""
    ceiling = -dict(excess.terms).get((), 0) if isinstance(excess, Expr) else 0
    return excess + ceiling if MAX_TERM < ceiling <= 1 << 63 and is_nonnegative(excess + ceiling) else excess


def _require(relation: Relation, message: str, tags: Tags) -> Op:
    op = Op(definition("require"), (), Attrs(relation._asdict(), message=message), (), tags)
    op.results = ()
    return op
