"""The converters, by the op's name."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Converter(NamedTuple):
    function: Callable[..., Any]
    takes_call: bool


converters: dict[str, Converter] = {}


def converts(*names: str) -> Callable[[F], F]:
    """Registers `function(*operands, **attributes) -> result(s)`, for an op and for its in-place form.

    An absent operand is None, a list of tensors is a list, and several results are a tuple, which may stop
    short of those that only training needs. A result takes the width of its declared dtype. A first
    parameter named `call` gets the `Call`.
    """

    def register(function: F) -> F:
        takes_call = next(iter(inspect.signature(function).parameters), None) == "call"
        converters.update(dict.fromkeys(names, Converter(function, takes_call)))
        return function

    return register
