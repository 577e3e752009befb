"""Statements about two sizes, which are true, false or unknown until run time."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from primir.shape.size import Size, is_nonnegative, substitute, symbols_in

RelationKind = Literal["==", "!=", "<=", "broadcasts to"]


class Relation(NamedTuple):
    left: Size
    kind: RelationKind
    right: Size

    @property
    def symbols(self) -> frozenset[str]:
        return symbols_in((self.left, self.right))

    def decide(self) -> bool | None:
        """True or False where that holds for all values of the symbols, else None."""
        gap = self.right - self.left
        if self.kind == "<=":
            return True if is_nonnegative(gap) else False if is_nonnegative(-gap - 1) else None
        equal = True if gap == 0 else False if is_nonnegative(gap - 1) or is_nonnegative(-gap - 1) else None
        if self.kind == "broadcasts to":
            unit = Relation(self.left, "==", 1).decide()
            return True if equal or unit else False if equal is unit is False else None
        return equal if equal is None or self.kind == "==" else not equal

    def negated(self) -> "Relation":
        if self.kind == "<=":
            return Relation(self.right + 1, "<=", self.left)
        assert self.kind != "broadcasts to", "its negation is a conjunction"
        return self._replace(kind="!=" if self.kind == "==" else "==")

    def substitute(self, values: Mapping[str, Size]) -> "Relation":
        return Relation(substitute(self.left, values), self.kind, substitute(self.right, values))

    def __str__(self) -> str:
        return f"{self.left} {self.kind} {self.right}"
