"""Every error derives from `Error`, and from the built-in that a NumPy user would catch."""

from collections.abc import Iterable


class Error(Exception):
    """Base of everything that primir raises."""


class ArgumentError(Error, ValueError):
    """An argument has a value that makes no sense."""


class ArgumentTypeError(Error, TypeError):
    """An argument has the wrong type, structure or dtype."""


class ShapeError(Error, ValueError):
    """Sizes do not fit together."""


class OutOfRangeError(Error, IndexError):
    """An index lies outside its axis."""


class AxisError(Error, ValueError, IndexError):
    """An axis lies outside the rank."""


class DivisionByZeroError(Error, ZeroDivisionError):
    """An integer was divided by zero."""


class OutOfMemoryError(Error, MemoryError):
    """A program needs more memory than the system grants."""


class TraceError(Error, TypeError):
    """Python asked a traced value for something that is known only at run time."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but primir lacks the op or the rule."""


class ExportError(UnsupportedError):
    """A program has ops that the opset or the allowed op types cannot express. `lines` lists them."""

    def __init__(self, *lines: str) -> None:
        super().__init__(*lines)
        self.lines = lines

    def __str__(self) -> str:
        return "\n".join(self.lines)


class KernelError(Error, RuntimeError):
    """A user's kernel failed, or gave something other than its shape rule says."""


class FormatError(Error, ValueError):
    """A file or a text cannot be read."""


class ParseError(FormatError):
    """A program's text cannot be read. `line` and `column` count from 1."""

    def __init__(self, message: str, line: int, column: int) -> None:
        super().__init__(message, line, column)
        self.message, self.line, self.column = message, line, column

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}: {self.message}"


class VerifyError(Error, ValueError):
    """A graph breaks a rule of the IR."""


def requirement_error(message: str) -> Error:
    """For a size requirement that fails. One that guards an index says so in its first word."""
    return (OutOfRangeError if message.startswith("index ") else ShapeError)(message)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, if any is near."""
    from difflib import get_close_matches

    return "".join(f"; did you mean {match!r}?" for match in get_close_matches(str(name), list(known), n=1))
