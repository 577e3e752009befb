"""An op goes the first of three ways that works: our converter, a decomposition, or a call to PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch._ops import OpOverload

from primir.errors import Error, UnsupportedError
from primir.torch.converters import Call, converter_for, decomposition_for, name_of, pure_form
from primir.torch.symbols import SYMBOLIC
from primir.torch.tensors import tensors_in

if TYPE_CHECKING:
    from primir.torch.tracer import Tracer

Arguments = tuple[Sequence[Any], dict[str, Any]]

# Decompositions may lead in a circle.
_MAX_DEPTH = 12


class _Lacking(Exception):
    """A decomposition has come to an op that primir lacks, so the op that it started from runs in PyTorch."""


def traced_in(results: Any) -> list[Any]:
    return [results] if isinstance(results, SYMBOLIC) else tensors_in(results)


def lower(tracer: Tracer, op: OpOverload, arguments: Arguments, results: Any) -> list[Any]:
    """A value for each tensor or symbolic number in `results`."""
    values = _converted(tracer, op, arguments, results)
    if not traced_in(results) and not op._schema.is_mutable:
        if op.namespace != "aten":
            raise UnsupportedError(f"{op} is called for a side effect")
        return []
    if values is None:
        values = _decomposed(tracer, op, arguments, results)
    if values is None and tracer.depth > 1:
        raise _Lacking
    if values is not None and not any(value is None for value in values):
        return values
    from primir.torch.fallback import run_in_pytorch  # It declares an op.

    theirs = run_in_pytorch(tracer, op, arguments, results)
    return theirs if values is None else [b if a is None else a for a, b in zip(values, theirs)]


def _paired(results: Any, values: Any) -> list[tuple[Any, Any]]:
    pairs = zip(results, values, strict=True) if isinstance(results, list | tuple) else [(results, values)]
    return [(result, value) for result, value in pairs if traced_in(result)]


def _converted(tracer: Tracer, op: OpOverload, arguments: Arguments, results: Any) -> list[Any] | None:
    if (converter := converter_for(op)) is None:
        return None
    args, kwargs = arguments
    call = Call(args, results, tracer.symbols, tracer.new_key)
    try:
        values = converter(call, op, tracer.convert(args), {k: tracer.convert(v) for k, v in kwargs.items()})
        if values is NotImplemented:
            return None
        return [
            tracer.fitted(value, result) if torch.is_tensor(result) and value is not None else value
            for result, value in _paired(results, values)
        ]
    except Error:
        return None


def _decomposed(tracer: Tracer, op: OpOverload, arguments: Arguments, results: Any) -> list[Any] | None:
    args, kwargs = arguments
    in_place = op._schema.is_mutable and name_of(op).endswith("_") and results is not None
    function = (in_place and pure_form(op)) or decomposition_for(op)
    if function is None or tracer.depth > _MAX_DEPTH:
        return None
    try:
        with tracer:
            given = function(*args, **kwargs)
    except (_Lacking, NotImplementedError):
        return None
    return None if given is NotImplemented else [tracer.convert(x) for _, x in _paired(results, given)]
