"""Sizes from text, such as `batch, 2*n + 1`."""

import ast
import operator
from collections.abc import Callable

from primir.errors import FormatError
from primir.shape.size import Shape, Size, broadcast_size, max_size, min_size, symbol

_OPERATORS: dict[type, Callable[..., Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Size]] = {"max": max_size, "min": min_size, "broadcast": broadcast_size}


def parse_shape(text: str) -> Shape:
    """Comma-separated sizes. An empty text is the shape of a scalar."""
    try:
        tree = ast.parse(text.strip() or "()", mode="eval").body
        return tuple(map(_size, tree.elts if isinstance(tree, ast.Tuple | ast.List) else [tree]))
    except (SyntaxError, ValueError, TypeError, ZeroDivisionError, RecursionError):
        raise FormatError(f"cannot read {text!r} as sizes; write them like 'batch, 16'") from None


def parse_size(text: str) -> Size:
    shape = parse_shape(text)
    if len(shape) != 1:
        raise FormatError(f"expected one size, got {text!r}")
    return shape[0]


def _size(node: ast.expr) -> Size:
    match node:
        case ast.Constant(value=int(value)):
            return int(value)
        case ast.Name(id=name):
            return symbol(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_size(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_size(left), _size(right))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(_size, args))
    raise ValueError(node)
