"""Symbolic sizes and what is known about them."""

from primir.shape.axes import normalize_axes, normalize_axis, normalize_slice
from primir.shape.parse import parse_shape, parse_size
from primir.shape.relation import Relation
from primir.shape.size import (
    Atom,
    Expr,
    Shape,
    Size,
    broadcast_size,
    ceil_div,
    estimate,
    evaluate,
    exact_quotient,
    fresh_symbol,
    is_nonnegative,
    max_size,
    min_size,
    substitute,
    symbol,
    symbols_in,
    total,
)

__all__ = [
    "Atom",
    "Expr",
    "Relation",
    "Shape",
    "Size",
    "broadcast_size",
    "ceil_div",
    "estimate",
    "evaluate",
    "exact_quotient",
    "fresh_symbol",
    "is_nonnegative",
    "max_size",
    "min_size",
    "normalize_axes",
    "normalize_axis",
    "normalize_slice",
    "parse_shape",
    "parse_size",
    "substitute",
    "symbol",
    "symbols_in",
    "total",
]
