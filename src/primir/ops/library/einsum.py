"""Einstein summation, as a sequence of pairwise products in a cheap order."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from primir.errors import ArgumentError, ShapeError
from primir.ir import user_line
from primir.ir.types import BOOL, HALF_DTYPES, INT64
from primir.ops.core.matmul import matmul
from primir.ops.core.reduction import sum
from primir.ops.core.sources import require_size
from primir.ops.core.views import broadcast_to, numel, permute_dims, reshape
from primir.ops.library.diagonals import diagonal
from primir.ops.library.indexing import to_int
from primir.ops.promotion import cast, promote
from primir.ops.registry import public
from primir.ops.tensor import Tensor
from primir.shape import Size, broadcast_size, evaluate, symbols_in

# A letter's code or a number that the caller chose. Those below 0 are the axes of the ellipsis.
Label = int
Labels = tuple[Label, ...]
Path = list[tuple[int, int]]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
# The order is fixed before the sizes are known, so it takes every symbol to be fairly large.
_NOMINAL_SIZE = 256
# Up to here all orders are tried; five operands have 180.
_MAX_EXHAUSTIVE = 5


class Term(NamedTuple):
    tensor: Tensor
    labels: Labels

    def sizes(self, labels: Sequence[Label]) -> list[Size]:
        """The size that each label has here, or 1."""
        own = dict(zip(self.labels, self.tensor.sizes))
        return [own.get(label, 1) for label in labels]

    def arranged(self, labels: Sequence[Label], shape: Sequence[Size] | None = None) -> Tensor:
        axes = [self.labels.index(label) for label in labels if label in self.labels]
        return reshape(permute_dims(self.tensor, axes), self.sizes(labels) if shape is None else shape)

    def summed_to(self, kept: Collection[Label]) -> Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return Term(sum(self.tensor, axes, self.tensor.dtype), tuple(i for i in self.labels if i in kept))


@public()
def einsum(*arguments: Any, optimize: Any = True) -> Tensor:
    """NumPy's `einsum`, with subscripts as text or as lists. It picks an order whatever `optimize` says."""
    operands, inputs, output = _parse(arguments)
    tensors = promote(operands)
    dtype = tensors[0].dtype
    if dtype == BOOL:
        tensors = [cast(x, INT64) for x in tensors]
    labels = [_with_ellipsis(term, x.ndim) for term, x in zip(inputs, tensors)]
    result = _output_labels(output, labels)
    terms = [_without_repeats(Term(x, term)) for x, term in zip(tensors, labels)]
    sizes = _label_sizes(terms)
    terms = [_broadcast(term, sizes) for term in terms]
    for first, second in _cheap_order([set(term.labels) for term in terms], set(result), _nominal(sizes))[1]:
        b, a = terms.pop(second), terms.pop(first)
        terms.append(_contract(a, b, {*result, *(label for term in terms for label in term.labels)}))
    return cast(terms[0].summed_to(result).arranged(result), dtype)


def _parse(arguments: Sequence[Any]) -> tuple[Sequence[Any], list[list[Any]], list[Any] | None]:
    """The operands, the subscripts of each, and those of the result if they are given."""
    if len(arguments) < 2:
        raise _invalid("it needs subscripts and at least one operand")
    if not isinstance(arguments[0], str):
        output = _listed(arguments[-1]) if len(arguments) % 2 else None
        return arguments[:-1:2], list(map(_listed, arguments[1::2])), output
    left, arrow, right = arguments[0].replace(" ", "").partition("->")
    inputs = list(map(_spelled, left.split(",")))
    if len(inputs) != len(arguments) - 1:
        raise _invalid(f"{arguments[0]!r} names {len(inputs)} operands, but {len(arguments) - 1} came")
    return arguments[1:], inputs, _spelled(right) if arrow else None


def _spelled(text: str) -> list[Any]:
    if not (match := _TERM.fullmatch(text)):
        raise _invalid(f"subscripts are letters and at most one '...', not {text!r}")
    return [*map(ord, match[1]), *([...] if match[2] else []), *map(ord, match[3])]


def _listed(items: Any) -> list[Any]:
    term = [item if item is ... else to_int(item, "a subscript") for item in items]
    if term.count(...) > 1 or any(item is not ... and item < 0 for item in term):
        raise _invalid(f"subscripts are non-negative integers and at most one ..., not {items!r}")
    return term


def _invalid(cause: str) -> ArgumentError:
    return ArgumentError(f"{user_line()}: einsum: {cause}")


def _with_ellipsis(term: list[Any], rank: int) -> Labels:
    named = len(term) - term.count(...)
    if named > rank or (named < rank and ... not in term):
        raise ShapeError(f"{user_line()}: einsum: {named} subscripts do not fit an operand of rank {rank}")
    return tuple(label for item in term for label in (range(named - rank, 0) if item is ... else [item]))


def _output_labels(output: list[Any] | None, inputs: Sequence[Labels]) -> Labels:
    counts = Counter(label for labels in inputs for label in labels)
    unnamed = [label for label in counts if label < 0]
    if output is None:
        return tuple(sorted(label for label, count in counts.items() if count == 1 or label < 0))
    if unnamed and ... not in output:
        raise _invalid("the operands have axes under '...', so the result needs '...' too")
    labels = _with_ellipsis(output, len(output) - output.count(...) + len(unnamed))
    if len(set(labels)) < len(labels) or not counts.keys() >= set(labels):
        raise _invalid("each subscript of the result must occur once there, and in an operand")
    return labels


def _without_repeats(term: Term) -> Term:
    x, labels = term
    for first, second in combinations(range(x.ndim), 2):
        if labels[first] == labels[second]:
            require_size(x.sizes[first], "==", x.sizes[second], "einsum: a repeated subscript has one size")
            rest = [label for axis, label in enumerate(labels) if axis not in (first, second)]
            return _without_repeats(Term(diagonal(x, 0, first, second), (*rest, labels[first])))
    return term


def _label_sizes(terms: Sequence[Term]) -> dict[Label, Size]:
    sizes: dict[Label, Size] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.sizes):
            sizes[label] = broadcast_size(sizes.get(label, 1), size)
    for x, labels in terms:
        for label, size in zip(labels, x.sizes):
            require_size(size, "broadcasts to", sizes[label], "einsum: a subscript's sizes must agree")
    return sizes


def _broadcast(term: Term, sizes: Mapping[Label, Size]) -> Term:
    """An axis that would only be repeated is dropped, so that it costs no arithmetic."""
    labels = tuple(i for i, size in zip(term.labels, term.tensor.sizes) if size != 1 or sizes[i] == 1)
    return Term(broadcast_to(reshape(term.tensor, term.sizes(labels)), [sizes[i] for i in labels]), labels)


def _nominal(sizes: Mapping[Label, Size]) -> dict[Label, int]:
    values = dict.fromkeys(symbols_in(sizes.values()), _NOMINAL_SIZE)
    return {label: evaluate(size, values) for label, size in sizes.items()}


def _cheap_order(terms: list[set[Label]], result: set[Label], sizes: Mapping[Label, int]) -> tuple[int, Path]:
    """A count of multiplications, and pairs of positions: each pair leaves and its product joins the end."""
    if len(terms) < 3:
        return math.prod(sizes[i] for i in set().union(*terms)), [(0, 1)] * (len(terms) - 1)

    def volume(labels: set[Label]) -> int:
        return math.prod(sizes[label] for label in labels)

    def after(pair: tuple[int, int]) -> list[set[Label]]:
        rest = [term for position, term in enumerate(terms) if position not in pair]
        return [*rest, (terms[pair[0]] | terms[pair[1]]) & result.union(*rest)]

    def work(pair: tuple[int, int]) -> int:
        return volume(terms[pair[0]] | terms[pair[1]])

    def promise(pair: tuple[int, int]) -> tuple[int, int]:
        """The growth in memory, and then the work."""
        return volume(after(pair)[-1]) - volume(terms[pair[0]]) - volume(terms[pair[1]]), work(pair)

    def starting_with(pair: tuple[int, int]) -> tuple[int, Path]:
        cost, path = _cheap_order(after(pair), result, sizes)
        return cost + work(pair), [pair, *path]

    pairs = list(combinations(range(len(terms)), 2))
    return min(map(starting_with, pairs if len(terms) <= _MAX_EXHAUSTIVE else [min(pairs, key=promise)]))


def _contract(a: Term, b: Term, kept: set[Label]) -> Term:
    a, b = a.summed_to(kept | set(b.labels)), b.summed_to(kept | set(a.labels))
    rows, columns = ([i for i in x.labels if i not in other.labels] for x, other in ((a, b), (b, a)))
    batch = [i for i in a.labels if i in b.labels and i in kept]
    inner = [i for i in a.labels if i not in kept]
    if not inner or not (rows or columns or a.tensor.dtype in HALF_DTYPES):
        # An element-wise product, or one dot product per row, fuses with its neighbours.
        labels = (*a.labels, *columns)
        return Term(a.arranged(labels) * b.arranged(labels), labels).summed_to(kept)
    m, k, n = numel(a.sizes(rows)), numel(a.sizes(inner)), numel(b.sizes(columns))
    left = a.arranged(batch + rows + inner, [*a.sizes(batch), m, k])
    right = b.arranged(batch + inner + columns, [*a.sizes(batch), k, n])
    return Term(
        reshape(matmul(left, right), a.sizes(batch + rows) + b.sizes(columns)), (*batch, *rows, *columns)
    )
