"""Sizes: an `int`, or an interned integer polynomial over atoms.

An atom is a symbol, a floor division, `max(d, 0)` or a broadcast. Remainders, minima and maxima are
written with those, so that `n - min(n, 1)` and `max(n - 1, 0)` are one object.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from primir.errors import UnsupportedError
from primir.shape.interning import Interner

AtomKind: TypeAlias = Literal["symbol", "floordiv", "ramp", "broadcast"]

_PROOF_DEPTH, _PROOF_TERMS = 6, 128
_TYPICAL_SYMBOL = 1024
# A short file can double an expression at each step.
_MAX_TERMS, _MAX_DEGREE, _MAX_TEXT, _MAX_ROUNDS = 1 << 15, 256, 1 << 18, 256
_memoised = lru_cache(maxsize=1 << 14)
_atoms: Interner[Atom] = Interner()
_exprs: Interner[Expr] = Interner()
_fresh_numbers = itertools.count()
_text = operator.attrgetter("text")


class TooComplicated(UnsupportedError):
    """An expression has outgrown the limits. With fixed shapes, it would be a number."""


class Atom:
    """An indivisible factor. A symbol's `args` hold its exclusive upper limit, if it has one."""

    __slots__ = ("__weakref__", "args", "kind", "nonnegative", "symbols", "text")

    def __init__(self, kind: AtomKind, args: Shape, text: str) -> None:
        self.kind, self.args, self.text = kind, args, text
        self.nonnegative: bool = kind != "floordiv" or all(map(is_nonnegative, args))
        self.symbols: frozenset[str] = frozenset([text]) if kind == "symbol" else symbols_in(args)

    @property
    def size(self) -> Expr:
        return _intern((((self,), 1),))


class Expr:
    """A sum of monomials with integer coefficients. Equal expressions are the same object."""

    __slots__ = ("__weakref__", "symbols", "terms")

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms
        self.symbols: frozenset[str] = frozenset().union(*(atom.symbols for atom in self.atoms))

    @property
    def atoms(self) -> list[Atom]:
        return [atom for monomial, _ in self.terms for atom in monomial]

    @property
    def atom(self) -> Atom | None:
        """The atom that this expression consists of, if it is no more than that."""
        monomial, coefficient = self.terms[0]
        return monomial[0] if len(self.terms) == len(monomial) == coefficient == 1 else None

    @property
    def is_symbol(self) -> bool:
        return self.atom is not None and self.atom.kind == "symbol"

    def __add__(self, other: Size) -> Size:
        return _add(self, other) if isinstance(other, int | Expr) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        return _multiply(self, other) if isinstance(other, int | Expr) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if isinstance(other, int | Expr) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __deepcopy__(self, memo: Any) -> Expr:
        return self

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            text += " - " if coefficient < 0 else " + "
            text += "*".join(factors + [atom.text for atom in monomial])
        return text[3:] if text[1] == "+" else "-" + text[3:]


Size: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Size, ...]
Monomial: TypeAlias = tuple[Atom, ...]
Term: TypeAlias = tuple[Monomial, int]


def symbol(name: str, limit: Size | None = None) -> Expr:
    """The non-negative integer called `name`. Loop counters give the `limit` that they stay below."""
    return _atom("symbol", () if limit is None else (limit,), name)


def fresh_symbol() -> Expr:
    """A symbol that no graph holds yet, for a size that depends on data."""
    names = (f"_d{number}" for number in _fresh_numbers)
    # A graph that was parsed brings such symbols with it.
    return symbol(next(name for name in names if _atoms.get((name, ())) is None))


def symbols_in(sizes: Iterable[Any]) -> frozenset[str]:
    return frozenset().union(*(size.symbols for size in sizes if isinstance(size, Expr)))


def total(sizes: Iterable[Size]) -> Size:
    """Their sum, in linear time."""
    return _polynomial(term for size in sizes for term in _terms(size))


def ceil_div(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


def max_size(a: Size, b: Size) -> Size:
    return b + _ramp(a - b)


def min_size(a: Size, b: Size) -> Size:
    return a - _ramp(a - b)


def broadcast_size(*sizes: Size) -> Size:
    """The size that `sizes` broadcast to, given that they do: any of them that is not 1."""
    members: set[Size] = set()
    for size in sizes:
        atom = size.atom if isinstance(size, Expr) else None
        members.update(atom.args if atom and atom.kind == "broadcast" else [size])
    members.discard(1)
    static = [size for size in members if isinstance(size, int)]
    if static or len(members) < 2:
        return min(static) if static else next(iter(members), 1)
    args = tuple(sorted(members, key=str))
    return _atom("broadcast", args, f"broadcast({', '.join(map(str, args))})")


def exact_quotient(a: Size, b: Size) -> Size | None:
    """`a / b`, if `b` divides `a` as a polynomial."""
    if b == 0:
        return None
    quotient, remainder = _long_division(a, b)
    return quotient if remainder == 0 else None


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """Replaces symbols by name, and simplifies again. An atom over them may be named by its text."""
    if isinstance(size, int) or values.keys().isdisjoint(size.symbols):
        return size
    terms: list[Term] = []
    for monomial, coefficient in size.terms:
        term: Size = coefficient
        kept = []
        for atom in monomial:
            if not values.keys().isdisjoint(atom.symbols):
                term = term * _substitute_atom(atom, values)
            else:
                kept.append(atom)
        terms += _products([(tuple(kept), 1)], _terms(term))
    return _polynomial(terms)


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    result = substitute(size, values)
    if isinstance(result, Expr):
        raise KeyError(f"no value for {', '.join(sorted(result.symbols))}")
    return result


@_memoised
def estimate(size: Size) -> int:
    """The size as cost models see it, which affects speed alone."""
    atoms = size.atoms if isinstance(size, Expr) else ()
    bounded = {atom.text: estimate(atom.args[0]) - 1 for atom in atoms if atom.kind == "symbol" and atom.args}
    return evaluate(size, dict.fromkeys(symbols_in([size]), _TYPICAL_SYMBOL) | bounded)


def is_nonnegative(size: Size) -> bool:
    """Whether `size >= 0` can be proved. False means "not proved"."""
    return _prove_nonnegative(size, _PROOF_DEPTH)


def _terms(size: Size) -> tuple[Term, ...]:
    if isinstance(size, Expr):
        return size.terms
    return (((), size),) if size else ()


def _intern(terms: tuple[Term, ...]) -> Expr:
    return _exprs.get(terms) or _exprs.add(terms, Expr(terms))


def _limit(amount: int, limit: int) -> None:
    if amount > limit:
        raise TooComplicated("a symbolic size is too complicated; fix the inputs' shapes")


def _atom(kind: AtomKind, args: Shape, text: str) -> Expr:
    _limit(len(text), _MAX_TEXT)
    key = (text, args)
    return (_atoms.get(key) or _atoms.add(key, Atom(kind, args, text))).size


def _polynomial(terms: Iterable[Term]) -> Size:
    summed: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        summed[monomial] = summed.get(monomial, 0) + coefficient
    kept = [term for term in summed.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return int(summed.get((), 0))
    # Graded lexicographic order, which long division needs.
    kept.sort(key=lambda term: (-len(term[0]), *map(_text, term[0])))
    return _intern(tuple(kept))


@_memoised
def _add(a: Size, b: Size) -> Size:
    return _polynomial(_terms(a) + _terms(b))


@_memoised
def _multiply(a: Size, b: Size) -> Size:
    _limit(len(_terms(a)) * len(_terms(b)), _MAX_TERMS)
    _limit(sum(len(monomial) for monomial, _ in _terms(a)[:1] + _terms(b)[:1]), _MAX_DEGREE)
    return _polynomial(_products(_terms(a), _terms(b)))


def _products(a: Iterable[Term], b: Sequence[Term]) -> Iterator[Term]:
    return ((tuple(sorted(m + n, key=_text)) if m and n else m + n, c * d) for m, c in a for n, d in b)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


@_memoised
def _long_division(a: Size, b: Size) -> tuple[Size, Size]:
    """`q` and `r` with `a == q * b + r`, where no term of `r` is a multiple of `b`'s leading term."""
    leading, scale = _terms(b)[0]
    quotient: Size = 0
    rounds = itertools.count()
    while True:
        multiples = ((_without(m, leading), c // scale) for m, c in _terms(a) if c % scale == 0)
        step = _polynomial((rest, c) for rest, c in multiples if rest is not None)
        if step == 0:
            return quotient, a
        _limit(next(rounds), _MAX_ROUNDS)
        quotient, a = quotient + step, a - step * b


@_memoised
def _floordiv(a: Size, b: Size) -> Size:
    """Division by zero gives 0: it arises only in the strides of an empty tensor."""
    if b == 0:
        return 0
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if _terms(b)[0][1] < 0:
        return _floordiv(-a, -b)
    quotient, rest = _long_division(a, b)
    if isinstance(b, int):
        carried = dict(_terms(rest)).get((), 0) // b
        quotient, rest = quotient + carried, rest - carried * b
        # A transposed index has terms such as (1 - 512*b) * i, of which only i is left over.
        if (residue := _polynomial((m, c % b) for m, c in _terms(rest))) != rest and _vanishes(residue, b):
            return quotient + (rest - residue) // b
    return quotient if _vanishes(rest, b) else quotient + _reduced_floordiv(rest, b)


def _vanishes(a: Size, b: Size) -> bool:
    """Whether `a // b` is 0. The index on an axis of size 0 or 1 stays, to keep loads inside its loop."""
    if a == 0 or not (is_nonnegative(a) and is_nonnegative(b - 1 - a)):
        return a == 0
    counters = [atom for monomial, _ in _terms(a) for atom in monomial if atom.kind == "symbol" and atom.args]
    counts = (exact_quotient(split_linear(a, counter)[0] * counter.args[0], b) for counter in counters)
    return all(count is None or is_nonnegative(count - 1) for count in counts)


def _reduced_floordiv(a: Size, b: Size) -> Size:
    # (f*q + r) // (f*d) is q // d when 0 <= r < f.
    for monomial, coefficient in _terms(a) if len(_terms(b)) == 1 else ():
        atoms, scale = _terms(b)[0]
        shared = tuple(atom for atom in dict.fromkeys(atoms) if atom in monomial and atom.nonnegative)
        factor = _polynomial([(shared, math.gcd(coefficient, scale))])
        if factor != 1:
            quotient, rest = _long_division(a, factor)
            if _vanishes(rest, factor):
                return quotient // (b // factor)
    shift = dict(_terms(a)).get((), 0)
    inner = body.atom if isinstance(body := a - shift, Expr) else None
    if (
        inner
        and inner.kind == "floordiv"
        and is_nonnegative(b)
        and (not shift or isinstance(inner.args[1], int))
    ):
        return (inner.args[0] + shift * inner.args[1]) // (inner.args[1] * b)
    a_text, b_text = (str(s) if isinstance(s, int) or s.atom else f"({s})" for s in (a, b))
    return _atom("floordiv", (a, b), f"({a_text} // {b_text})")


@_memoised
def _ramp(size: Size) -> Size:
    """`max(size, 0)`."""
    if is_nonnegative(size):
        return size
    if is_nonnegative(-size):
        return 0
    assert isinstance(size, Expr)
    if size.terms[0][1] < 0:
        return size + _ramp(-size)
    for atom in size.atoms:
        if atom.kind == "ramp" and is_nonnegative(atom.size - size):
            rest = size - atom.size
            if isinstance(rest, int) or atom not in rest.atoms:
                return _ramp(atom.args[0] + rest)
    return _atom("ramp", (size,), f"max({size}, 0)")


def _substitute_atom(atom: Atom, values: Mapping[str, Size]) -> Size:
    if atom.text in values:
        return values[atom.text]
    args = [substitute(arg, values) for arg in atom.args]
    if atom.kind == "floordiv":
        return _floordiv(*args)
    return _ramp(*args) if atom.kind == "ramp" else broadcast_size(*args)


def split_linear(size: Size, atom: Atom) -> tuple[Size, Size]:
    """`slope` and `rest` with `size == slope * atom + rest`."""
    return _long_division(size, atom.size)


@_memoised
def _prove_nonnegative(size: Size, depth: int) -> bool:
    if isinstance(size, int):
        return size >= 0
    if all(c > 0 and all(atom.nonnegative for atom in monomial) for monomial, c in size.terms):
        return True
    if depth == 0 or len(size.terms) > _PROOF_TERMS:
        return False

    def holds(bound: Size) -> bool:
        return _prove_nonnegative(bound, depth - 1)

    # Eliminate one atom by its bounds. Trying a single one keeps the search small.
    # A counter that stands alone goes first, since its extent may cancel other terms.
    nested = frozenset().union(*(atom.symbols for atom in size.atoms if atom.kind != "symbol"))
    for atom in sorted(size.atoms, key=lambda a: (a.kind != "symbol" or a.text in nested, -len(a.text))):
        if not atom.args or atom.kind == "broadcast":
            continue
        slope, rest = split_linear(size, atom)
        rises, falls = _prove_nonnegative(slope, 0), _prove_nonnegative(-slope, 0)
        if atom.kind == "ramp":
            cases = (holds(rest + slope * value) for value in (0, atom.args[0]))
            return any(cases) if rises else all(cases)
        if atom.kind == "symbol" and (rises or falls):
            return holds(rest if rises else rest + slope * (atom.args[0] - 1))
        if atom.kind == "floordiv" and isinstance(divisor := atom.args[1], int) and (rises or falls):
            if rises and atom.nonnegative and holds(rest):
                return True
            # The sum is an integer, so it is enough that it exceeds -1.
            numerator = atom.args[0] - (divisor - 1 if rises else 0)
            return holds(rest * divisor + slope * numerator + divisor - 1)
    return False
