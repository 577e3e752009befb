"""A symbolic size as users see it in `x.shape`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from primir.errors import ArgumentTypeError, TraceError
from primir.ir import user_line
from primir.shape import Expr, Relation, Shape, Size, evaluate, max_size


@dataclass
class Example:
    """The sizes of the call that is being traced, and what Python code has assumed about them."""

    sizes: Mapping[str, int]
    guards: dict[Relation, str] = field(default_factory=dict)
    """Each assumption, with the line that made it."""


current_example: ContextVar[Example | None] = ContextVar("example", default=None)


def _example_for(size: Expr) -> Example:
    example = current_example.get()
    if example is None or not size.symbols <= example.sizes.keys():
        raise TraceError(
            f"{user_line()}: the size {size} is not known until run time, so Python cannot use it as a "
            "number; pass it to pr.* functions, which take symbolic sizes"
        )
    return example


def decide(relation: Relation) -> bool:
    """Whether `relation` holds: by proof, or else for this call, under a guard that later calls check."""
    verdict = relation.decide()
    if verdict is None:
        gap = relation.left - relation.right
        assert isinstance(gap, Expr)
        example = _example_for(gap)
        verdict = bool(Relation(evaluate(gap, example.sizes), relation.kind, 0).decide())
        example.guards.setdefault(relation if verdict else relation.negated(), user_line())
    return verdict


def to_size(size: Any) -> Size:
    if isinstance(size, Expr | Dim):
        return size if isinstance(size, Expr) else size.size
    try:
        return operator.index(size)
    except TraceError:
        raise
    except TypeError:
        raise ArgumentTypeError(f"a size must be an integer, not {size!r}") from None


def to_shape(shape: Any) -> Shape:
    return tuple(map(to_size, shape if isinstance(shape, Iterable) else [shape]))


def to_dim(size: Size) -> Any:
    return size if isinstance(size, int) else Dim(size)


def _arithmetic(apply: Callable[[Any, Any], Any], integral: bool = True) -> tuple[Any, Any]:
    def combine(a: Any, b: Any) -> Any:
        if integral and all(isinstance(side, int | np.integer | Dim | Expr) for side in (a, b)):
            return to_dim(apply(to_size(a), to_size(b)))
        if any(isinstance(side, list | tuple | str) for side in (a, b)):
            return NotImplemented
        return apply(*(side.tensor() if isinstance(side, Dim) else side for side in (a, b)))

    return combine, lambda self, other: combine(other, self)


def _on_numbers(apply: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """For an operator that sizes lack. It fixes the size."""
    return (lambda self, other: apply(int(self), other)), (lambda self, other: apply(other, int(self)))


def _comparison(apply: Callable[[Any, Any], Any], relate: Callable[[Size, Size], Relation]) -> Any:
    def compare(self: Dim, other: Any) -> Any:
        if isinstance(other, int | np.integer | Dim | Expr):
            return decide(relate(self.size, to_size(other)))
        if isinstance(other, float):
            return apply(int(self), other)
        return apply(self.tensor(), other) if hasattr(other, "dtype") else NotImplemented

    return compare


class Dim:
    """Stays symbolic in arithmetic. Code that needs a number gets one, under a guard."""

    __slots__ = ("size",)

    def __init__(self, size: Expr) -> None:
        self.size = size

    def tensor(self) -> Any:
        from primir.ops.tensor import as_tensor

        return as_tensor(self)

    def __index__(self) -> int:
        number = evaluate(self.size, _example_for(self.size).sizes)
        decide(Relation(self.size, "==", number))
        return number

    def __bool__(self) -> bool:
        return decide(Relation(self.size, "!=", 0))

    def __hash__(self) -> int:
        return hash(int(self))

    def __pos__(self) -> Dim:
        return self

    def __round__(self, digits: int = 0) -> Any:
        return self if digits >= 0 else round(int(self), digits)

    def bit_length(self) -> int:
        return int(self).bit_length()

    def __neg__(self) -> Any:
        return to_dim(-self.size)

    def __abs__(self) -> Any:
        return to_dim(max_size(self.size, -self.size))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __format__(self, spec: str) -> str:
        return format(int(self), spec) if spec else str(self)

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, int) and 0 <= exponent <= 8:
            return self ** (exponent - 1) * self if exponent else 1
        return self.tensor() ** (float(exponent) if type(exponent) is int and exponent < 0 else exponent)

    def __rpow__(self, base: Any) -> Any:
        is_fraction = type(base) is int and Relation(self.size, "<=", 0).decide()
        return (float(base) if is_fraction else base) ** self.tensor()

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(int(self), dtype)

    def __array_ufunc__(self, *args: Any, **kwargs: Any) -> Any:
        return self.tensor().__array_ufunc__(*args, **kwargs)

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, integral=False)
    __and__, __rand__ = _on_numbers(operator.and_)
    __or__, __ror__ = _on_numbers(operator.or_)
    __xor__, __rxor__ = _on_numbers(operator.xor)
    __lshift__, __rlshift__ = _on_numbers(operator.lshift)
    __rshift__, __rrshift__ = _on_numbers(operator.rshift)
    __eq__ = _comparison(operator.eq, lambda a, b: Relation(a, "==", b))
    __ne__ = _comparison(operator.ne, lambda a, b: Relation(a, "!=", b))
    __le__ = _comparison(operator.le, lambda a, b: Relation(a, "<=", b))
    __lt__ = _comparison(operator.lt, lambda a, b: Relation(a + 1, "<=", b))
    __ge__ = _comparison(operator.ge, lambda a, b: Relation(b, "<=", a))
    __gt__ = _comparison(operator.gt, lambda a, b: Relation(b + 1, "<=", a))

    def __repr__(self) -> str:
        return str(self.size)
