"""Declarative rewrites: a source tree, a constraint and a result.

A source is written as nested calls, such as `reshape(reshape(x), shape=s)`. A name binds an operand or
an attribute, and must bind the same thing wherever it recurs. A number matches a tensor that is filled
with it. `(y := tanh(x))` names an inner result, and the name `_` binds nothing. A call stands for
its op's first result.
"""

from __future__ import annotations

import ast
import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from primir.errors import Error, FormatError, suggestion
from primir.ir import Op, Value, definition, is_float

Bindings = dict[str, Any]
Matcher = Callable[[Value, Bindings], Iterator[Bindings]]


def fill_value(value: Value) -> Any:
    """The one number that `value` is filled with, or None."""
    while value.op and value.op.has("view"):
        value = value.op.operands[0]
    values: Any = value.op.attrs["values"] if value.op and value.op.has("literal") else ()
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
        self._tree, self._match = tree, _compile(tree)

    def check(self) -> None:
        """Raises if the source could never match, or if a function does not take its names."""
        calls = [node for node in ast.walk(self._tree) if isinstance(node, ast.Call)]
        ops = {call.func for call in calls}
        names = {n.id for n in ast.walk(self._tree) if isinstance(n, ast.Name) and n not in ops} - {"_"}
        try:
            for call in calls:
                _check_call(call)
            for function in filter(None, (self.result, self.constraint)):
                inspect.signature(function).bind(**dict.fromkeys(names))
        except Error as error:
            raise FormatError(f"in the pattern {self.source!r}: {error}") from None
        except TypeError as error:
            wanted = f"its functions must take {', '.join(sorted(names)) or 'no arguments'}"
            raise FormatError(f"in the pattern {self.source!r}: {wanted}: {error}") from None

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
                allowed = pattern.constraint is None or pattern.constraint(**names)
                if allowed and (results := self.apply(pattern, op, names)) is not None:
                    return results
        return None

    def apply(self, pattern: Pattern, op: Op, names: Bindings) -> Sequence[Value] | None:
        result = pattern.result(**names)
        return None if result is None else [self._unwrap(result)]


def _check_call(call: ast.Call) -> None:
    op = definition(ast.unparse(call.func))
    if op.name == "weight" or "sizing" in op.traits:
        raise FormatError(f"{op.name} computes nothing, so a pattern cannot name it")
    for name in {str(keyword.arg) for keyword in call.keywords} - op.attrs.keys():
        raise FormatError(f"{op.name} has no attribute {name!r}{suggestion(name, op.attrs)}")
    fewest = sum(not (spec.optional or spec.variadic) for spec in op.operands)
    most = math.inf if any(spec.variadic for spec in op.operands) else len(op.operands)
    if not fewest <= len(call.args) <= most:
        raise FormatError(f"{op.name} takes the operands {', '.join(spec.name for spec in op.operands)}")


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
    if isinstance(number, float):
        return lambda value, bindings: iter([bindings] if _is_filled_with(value, number) else ())
    return lambda value, bindings: iter([bindings] if fill_value(value) == number else ())


def _is_filled_with(value: Value, number: float) -> bool:
    """A float32 0.1 matches the pattern 0.1, though as a Python number it differs."""
    return fill_value(value) == (float(value.dtype.type(number)) if is_float(value.dtype) else number)


def _compile_attr(node: ast.expr) -> Matcher:
    if isinstance(node, ast.Name):
        return _compile(node)
    expected = _literal(node)
    expected = tuple(expected) if isinstance(expected, list) else expected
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
        if op and op.definition.name == name and len(op.operands) == len(operands) and value is op.results[0]:
            things = [*op.operands, *map(op.attrs.get, attrs)]
            yield from match_from(0, things, bindings)
            if op.has("commutative"):
                yield from match_from(0, [things[1], things[0], *things[2:]], bindings)

    return match
