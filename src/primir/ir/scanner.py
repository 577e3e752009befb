"""Reads the words, literals and types of the text form, and knows where it is."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

from primir.errors import Error, FormatError, ParseError
from primir.ir.attrs import PythonObject
from primir.ir.types import DTYPES, TensorType
from primir.shape import parse_shape, parse_size

T = TypeVar("T")

MAX_CHARACTERS = 1 << 26
MAX_NESTING = 32
MAX_RANK = 64

NAME = re.compile(r"[^\W\d]\w{0,199}(?!\w)")
STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"')
_SPACE = re.compile(r"(?:\s+|#.*)*+")
_NUMBER = re.compile(r"-?(?:inf|nan|[0-9]{1,40}(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)(?![\w.])")
_TYPE = re.compile(r"(\w+)\[([^]\n]*)\]")
_BRACKET = re.compile(r"[()\n]")
_NEXT_WORD = re.compile(r"%?\w{1,30}|.")
_WORDS = {"True": True, "False": False, "None": None, **DTYPES}


def check_extent(type: TensorType) -> TensorType:
    if type.ndim > MAX_RANK:
        raise FormatError(f"a tensor may have at most {MAX_RANK} axes")
    if any(isinstance(size, int) and size >> 63 for size in type.shape):
        raise FormatError("a size must be under 2**63")
    return type


class Scanner:
    """Always stands at the start of a token. Space and `#` comments separate tokens, and mean no more."""

    def __init__(self, text: str) -> None:
        self.text = text.replace("\r\n", "\n").replace("\r", "\n")
        self.position = self._depth = 0
        self._types: dict[str, TensorType] = {}
        if len(text) > MAX_CHARACTERS:
            self.fail(f"a program's text may have at most {MAX_CHARACTERS} characters")
        self._move_to(1 if text.startswith("\ufeff") else 0)

    def _move_to(self, position: int) -> None:
        self.position = _SPACE.match(self.text, position).end()  # type: ignore[union-attr]

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        position = self.position if position is None else position
        line, column = self.text.count("\n", 0, position) + 1, position - self.text.rfind("\n", 0, position)
        raise ParseError(message, line, column) from None

    def expected(self, what: str) -> NoReturn:
        found = _NEXT_WORD.match(self.text, self.position)
        self.fail(f"expected {what}, found {repr(found[0]) if found else 'the end of the text'}")

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth == MAX_NESTING:
            self.fail(f"regions and lists may nest at most {MAX_NESTING} deep")
        self._depth += 1
        yield
        self._depth -= 1

    def at(self, token: str) -> bool:
        return self.text.startswith(token, self.position)

    def accept(self, token: str) -> bool:
        if found := self.text.startswith(token, self.position):
            self._move_to(self.position + len(token))
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.expected(repr(token))

    def match(self, pattern: re.Pattern[str]) -> str | None:
        if found := pattern.match(self.text, self.position):
            self._move_to(found.end())
        return found[0] if found else None

    def take(self, pattern: re.Pattern[str], what: str) -> str:
        return self.match(pattern) or self.expected(what)

    def listed(self, item: Callable[[], T], closing: str) -> list[T]:
        """Items with commas between them, up to and including `closing`."""
        items = []
        while not self.accept(closing):
            items.append(item())
            if not self.accept(",") and not self.at(closing):
                self.expected(f"',' or {closing!r}")
        return items

    def string(self) -> str:
        start, text = self.position, self.take(STRING, "a string that ends on its line")
        try:
            return json.loads(text)
        except ValueError:
            self.fail("a string is written as in JSON", start)

    def type(self) -> TensorType:
        start, text = self.position, self.take(_TYPE, "a type such as float32[n, 16]")
        if text not in self._types:
            dtype, _, sizes = text[:-1].partition("[")
            if dtype not in DTYPES:
                self.fail(f"{dtype!r} is not a dtype; use one of {', '.join(DTYPES)}", start)
            try:
                self._types[text] = check_extent(TensorType(parse_shape(sizes), DTYPES[dtype]))
            except Error as error:
                self.fail(str(error), start + len(dtype) + 1)
        return self._types[text]

    def literal(self) -> Any:
        """An attribute's value."""
        start = self.position
        if number := self.match(_NUMBER):
            return int(number) if number.lstrip("-").isdigit() else float(number)
        if self.at('"'):
            return self.string()
        if self.accept("["):
            with self.nested():
                return tuple(self.listed(self.literal, "]"))
        if self.at("size("):
            return self._size()
        if self.accept("python("):
            description = self.string()
            self.expect(")")
            return PythonObject(description)
        if _TYPE.match(self.text, start):
            return self.type()
        if (word := self.match(NAME)) not in _WORDS:
            self.position = start
            self.expected("a number, a string, a list, a dtype, a type or size(...)")
        return _WORDS[word]

    def _size(self) -> Any:
        start, depth = self.position + len("size("), 1
        for bracket in _BRACKET.finditer(self.text, start):
            depth += 1 if bracket[0] == "(" else -1
            if bracket[0] == "\n":
                break
            if depth == 0:
                self._move_to(bracket.end())
                try:
                    return parse_size(self.text[start : bracket.start()])
                except Error as error:
                    self.fail(str(error), start)
        self.fail("this size(...) is not closed on its line")
