"""Declarative rewrites: a source tree, a constraint and a result.

A source is written as nested calls, such as `reshape(reshape(x), shape=s)`. A name binds an operand or
an attribute, and must bind the same thing wherever it recurs. A number matches a tensor that is filled
with it. `(y := tanh(x))` names an inner result, and the name `_` binds nothing.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from primir.errors import FormatError
from primir.ir import Op, Value

Bindings = dict[str, Any]
Matcher = Callable[[Value, Bindings], Iterator[Bindings]]


def fill_value(value: Value) -> Any:
    """The one number that `value` is filled with, or None."""
    while value.op and value.op.has("view"):
        value = value.op.operands[0]
    values = value.op.attrs["values"] if value.op and value.op.has("literal") else ()
    return values[0] if len(values) == 1 else None


class Pattern:
    """`result` and `constraint` take the source's names as keywords. `result` may decline with None."""

    def __init__(
        self, source: str, result: Callable[..., Any], constraint: Callable[..., bool] | None = None
    ) -> None:
        self.source, self.result, self.constraint = source, result, constraint
        try:
            tree = ast.parse(source, mode="eval").body
        except SyntaxError as error:
            raise FormatError(f"cannot read the pattern {source!r}: {error.msg}") from None
        match tree.value if isinstance(tree, ast.NamedExpr) else tree:
            case ast.Call(func=ast.Name(id=name)):
                self.root = name
            case _:
                raise FormatError(f"the pattern {source!r} must be a call of an op")
        self._match = _compile(tree)

    def matches(self, op: Op) -> Iterator[Bindings]:
        return self._match(op.results[0], {})


class PatternSet:
    """Patterns indexed by their root op. It serves as a builder's rewriter.

    `wrap` and `unwrap` convert between values and what the patterns' functions work with.
    """

    def __init__(self, wrap: Callable[[Value], Any], unwrap: Callable[[Any], Value]) -> None:
        self._wrap, self._unwrap = wrap, unwrap
        self._by_root: dict[str, list[Pattern]] = defaultdict(list)

    def add(self, pattern: Pattern) -> None:
        self._by_root[pattern.root].append(pattern)

    def pattern(self, *sources: str, when: Callable[..., bool] | None = None) -> Callable[[Any], Any]:
        """Decorates the function that gives the result for each of `sources`."""

        def register(result: Callable[..., Any]) -> Callable[..., Any]:
            for source in sources:
                self.add(Pattern(source, result, when))
            return result

        return register

    def __call__(self, op: Op) -> Sequence[Value] | None:
        for pattern in self._by_root.get(op.definition.name, ()):
            for found in pattern.matches(op):
                names = {name: self._wrap(v) if isinstance(v, Value) else v for name, v in found.items()}
                if pattern.constraint is None or pattern.constraint(**names):
                    result = pattern.result(**names)
                    if result is not None:
                        return [self._unwrap(result)]
        return None


def _bind(name: str, thing: Any, bindings: Bindings) -> Iterator[Bindings]:
    if name == "_" or (name in bindings and bindings[name] == thing):
        yield bindings
    elif name not in bindings:
        yield {**bindings, name: thing}


def _compile(node: ast.expr) -> Matcher:
    match node:
        case ast.Name(id=name):
            return lambda value, bindings: _bind(name, value, bindings)
        case ast.NamedExpr(target=ast.Name(id=name), value=inner):
            matcher = _compile(inner)
            return lambda value, bindings: (
                named for found in matcher(value, bindings) for named in _bind(name, value, found)
            )
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
            attrs = {str(keyword.arg): _compile_attr(keyword.value) for keyword in keywords}
            return _op_matcher(name, [_compile(arg) for arg in args], attrs)
    number = _literal(node)
    return lambda value, bindings: iter([bindings] if fill_value(value) == number else ())


def _compile_attr(node: ast.expr) -> Matcher:
    if isinstance(node, ast.Name):
        return _compile(node)
    expected = _literal(node)
    return lambda value, bindings: iter([bindings] if value == expected else ())


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise FormatError(f"a pattern holds ops, names and numbers, not {ast.unparse(node)!r}") from None


def _op_matcher(name: str, operands: list[Matcher], attrs: dict[str, Matcher]) -> Matcher:
    matchers = [*operands, *attrs.values()]

    def match_from(position: int, things: list[Any], bindings: Bindings) -> Iterator[Bindings]:
        if position == len(matchers):
            yield bindings
        else:
            for found in matchers[position](things[position], bindings):
                yield from match_from(position + 1, things, found)

    def match(value: Value, bindings: Bindings) -> Iterator[Bindings]:
        op = value.op
        if op and op.definition.name == name and len(op.operands) == len(operands):
            things = [*op.operands, *map(op.attrs.get, attrs)]
            yield from match_from(0, things, bindings)
            if op.has("commutative"):
                yield from match_from(0, [things[1], things[0], *things[2:]], bindings)

    return match
