"""What every importer does around its converters: types the inputs, and says which node is at fault."""

import inspect
import itertools
import keyword
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from primir.errors import ArgumentError, Error, ShapeError, TraceError, UnsupportedError
from primir.frontend.importing.limits import check_shape
from primir.frontend.importing.static import NotStatic
from primir.shape import Size, symbol
from primir.shape.size import TooComplicated

FAULTS = (Error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a converter may raise on a node that makes no sense."""


def input_sizes(
    name: str, shape: Sequence[int | str | None] | None, fixed: Sequence[int] | None, symbols: set[str]
) -> list[Size]:
    """The sizes that the caller has `fixed`, or those of the file, with a new symbol for each unknown one."""
    what = f"input {name!r}"
    if fixed is not None:
        if shape is not None and not _allows(shape, fixed):
            raise ShapeError(
                f"{what} is declared as {list(shape)}, so it cannot have the shape {list(fixed)}"
            )
        shape = fixed
    if shape is None:
        raise NotStatic(f"{what} has no declared rank; fix its shape", shapes=True)
    check_shape(shape, what)
    return [
        size if isinstance(size, int) else _new_symbol([size or "", f"{name}_axis{axis}"], symbols)
        for axis, size in enumerate(shape)
    ]


def _allows(declared: Sequence[int | str | None], shape: Sequence[int]) -> bool:
    differs = any(isinstance(size, int) and size != given for size, given in zip(declared, shape))
    return len(declared) == len(shape) and not differs


def _new_symbol(hints: Sequence[str], taken: set[str]) -> Size:
    """A name in a file is only a hint: two axes that share one may differ, so each gets its own symbol."""
    words = (re.sub(r"[^A-Za-z0-9]+", "_", hint)[:64].strip("_") for hint in hints)
    base = next((word for word in words if word[:1].isalpha() and not keyword.iskeyword(word)), "size")
    numbers = itertools.chain(range(1, 100), itertools.count(len(taken)))  # Many of one name stay cheap.
    name = next(n for i in numbers if (n := base if i == 1 else f"{base}_{i}") not in taken)
    taken.add(name)
    return symbol(name)


def refuse_ops(missing: Iterable[tuple[str, str]], remedy: str) -> None:
    """Raises one error that lists all the ops that are `missing`, each a type and the label of a node."""
    labels: dict[str, list[str]] = {}
    for name, label in missing:
        labels.setdefault(name, []).append(label)
    if labels:
        listed = (f"{name} ({len(uses)}, as in {uses[0]!r})" for name, uses in sorted(labels.items()))
        raise UnsupportedError(f"these ops are not supported: {', '.join(listed)}; {remedy}")


def apply_converter(function: Callable[..., Any], arguments: list[Any], attributes: dict[str, Any]) -> Any:
    try:
        return function(*arguments, **attributes)
    except TypeError:
        if unknown := attributes.keys() - inspect.signature(function).parameters.keys():
            raise UnsupportedError(f"the attribute {min(unknown)!r} is not supported") from None
        raise


def blamed_on(node: str, error: Exception) -> Error:
    """One of the `FAULTS` as an error that names `node`."""
    if isinstance(error, TraceError):
        problem = "it needs one of its inputs' sizes as a number; fix the shapes of the model's inputs"
        return NotStatic(f"{node}: {problem}", shapes=True)
    if isinstance(error, TooComplicated):
        return NotStatic(f"{node}: {error}", shapes=True)
    if not isinstance(error, Error):
        return ArgumentError(f"{node} has invalid inputs or attributes: {error}")
    error.args = (f"{node}: {error}",)
    return error
