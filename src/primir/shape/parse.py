"""Sizes from text, such as `batch, 2*n + 1`."""

import ast
import copyreg
import math
import operator
from collections.abc import Callable

from primir.errors import FormatError
from primir.shape.size import Expr, Shape, Size, broadcast_size, max_size, min_size, symbol

MAX_CHARACTERS = 1 << 18
MAX_TERMS = 1 << 10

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
    if len(text) > MAX_CHARACTERS:
        raise FormatError(f"a shape may have at most {MAX_CHARACTERS} characters")
    try:
        tree = ast.parse(text.strip() or "()", mode="eval").body
        shape = tuple(map(_size, tree.elts if isinstance(tree, ast.Tuple | ast.List) else [tree]))
        # A type multiplies its sizes out.
        product: Size = 1
        for size in shape:
            product = _apply(operator.mul, [product, size])
        return shape
    except OverflowError:
        raise FormatError(f"the sizes {text[:80]!r} multiply out to too many terms") from None
    except (SyntaxError, ValueError, TypeError, ZeroDivisionError, RecursionError, MemoryError):
        raise FormatError(f"cannot read {text!r} as sizes; write them like 'batch, 16'") from None


def parse_size(text: str) -> Size:
    shape = parse_shape(text)
    if len(shape) != 1:
        raise FormatError(f"expected one size, got {text!r}")
    return shape[0]


# Equal sizes must stay one object.
copyreg.pickle(Expr, lambda size: (parse_size, (str(size),)))  # type: ignore[arg-type,return-value]


def _size(node: ast.expr) -> Size:
    match node:
        case ast.Constant(value=int(value)):
            return int(value)
        case ast.Name(id=name):
            return symbol(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_size(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _apply(_OPERATORS[type(op)], [_size(left), _size(right)])
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
            return _apply(_FUNCTIONS[name], list(map(_size, args)))
    raise ValueError(node)


def _apply(function: Callable[..., Size], sizes: list[Size]) -> Size:
    """Products and maxima can double an expression at each step, so a short text needs these limits."""
    terms = [len(size.terms) for size in sizes if isinstance(size, Expr)]
    if math.prod(terms) > MAX_TERMS or len(str(result := function(*sizes))) > MAX_CHARACTERS:
        raise OverflowError
    return result
