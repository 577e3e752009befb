"""The forms of each op: the ways to write it in ONNX nodes and in other ops, best first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from primir.ir import Op, Value
from primir.ir.types import BOOL, FLOAT32, HALF_DTYPES, INT32, INT64
from primir.ops import Tensor
from primir.ops.expansion import as_list
from primir.ops.promotion import cast
from primir.ops.registry import operators
from primir.rewrite import Pattern, inline
from primir.transforms.decompose import expand, is_composite

F = TypeVar("F", bound=Callable[..., Any])


class Form(NamedTuple):
    write: Callable[[Op], Any]
    """Gives the op's results, or None where the form does not apply."""
    approximation: str | None = None


_forms: dict[str, list[Form]] = defaultdict(list)


def form(
    *sources: str, first: bool = False, wide: bool = False, approximation: str | None = None
) -> Callable[[F], F]:
    """Adds a form, after the op's others unless it is `first`. A source is an op's name or a pattern.

    The function takes the op's operands and attributes, after its regions, or else the pattern's names.
    With `wide`, it has several steps, so 16-bit floats go through float32.
    """

    def register(function: F) -> F:
        for source in sources:
            pattern = None if source.isidentifier() else Pattern(source, function)
            write = _matching(pattern) if pattern else _applying(function)
            forms = _forms[pattern.root if pattern else source]
            new = Form(_in_float32(write) if wide else write, approximation)
            forms.insert(0 if first else len(forms), new)
        return function

    return register


def _applying(function: Callable[..., Any]) -> Callable[[Op], Any]:
    def write(op: Op) -> Any:
        operands = op.definition.arrange(list(map(Tensor, op.operands)), op.attrs)
        return function(*op.regions, *operands, **op.attrs.without("absent"))

    return write


def _matching(pattern: Pattern) -> Callable[[Op], Any]:
    def write(op: Op) -> Any:
        for found in pattern.matches(op):
            names = {name: Tensor(v) if isinstance(v, Value) else v for name, v in found.items()}
            if (result := pattern.result(**names)) is not None:
                return result
        return None

    return write


def _in_float32(write: Callable[[Op], Any]) -> Callable[[Op], Any]:
    return lambda op: _widen(op) if op.operands[0].dtype in HALF_DTYPES else write(op)


def _widen(op: Op) -> list[Tensor] | None:
    """The op in a dtype that holds all the values of its own. Integers wrap as they are cast back."""
    if op.regions or not op.operands or op.name in ("astype", "bitcast", "broadcast_to"):
        return None
    narrow = op.operands[op.name == "where"].dtype
    wide: np.dtype
    if narrow in HALF_DTYPES:
        wide = FLOAT32
    elif not op.has("primitive"):
        return None
    elif narrow.itemsize < 4 or narrow == "uint32" or (narrow == "uint64" and op.name in _SIGN_BLIND):
        wide = INT32 if narrow.itemsize < 4 else INT64
    else:
        return None
    operands = [
        cast(Tensor(x), wide) if x.dtype == narrow and not (op.name == "where" and i == 0) else Tensor(x)
        for i, x in enumerate(op.operands)
    ]
    if narrow == BOOL and op.name == "bitwise_invert":
        return [operands[0] == 0]
    results = as_list(operators[op.name].bind(*operands, **op.attrs)) if op.name in operators else None
    return results and [cast(new, old.dtype) for new, old in zip(results, op.results)]


_SIGN_BLIND = ("where", "sum", "prod", "running_sum", "matmul")

WIDENED = Form(_widen)
DECOMPOSED = Form(lambda op: list(map(Tensor, inline(expand(op), op.operands))))


def by_decomposition(*names: str) -> None:
    """Ranks the decomposition above the forms that are added later. Otherwise it comes last."""
    for name in names:
        _forms[name].append(DECOMPOSED)


def forms_of(op: Op) -> Iterator[Form]:
    own = _forms.get(op.name, [])
    yield from own
    if is_composite(op.definition) and DECOMPOSED not in own:
        yield DECOMPOSED


def has_form(name: str) -> bool:
    return name in _forms
