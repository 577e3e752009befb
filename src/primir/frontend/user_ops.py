"""`load_ops`: ops from a user's YAML file. Their rules attach as the built-in ones do."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any, TypeVar

from primir.errors import ArgumentError, FormatError
from primir.frontend.tracing import eager
from primir.ir import definition, definitions
from primir.ir.definition import GRAD_SUFFIX
from primir.ops.operator import Declared, Operator
from primir.ops.records import Record, read_records
from primir.ops.registry import operators

__all__ = ["load_ops", "register_decomposition"]

F = TypeVar("F", bound=Callable[..., Any])

NAMESPACE = "user"
# The compiler takes an op with one of these for a primitive that it has code for.
_RESERVED_TRAITS = frozenset({"primitive", "view", "literal", "sizing", "reduction", "exact", "contracts"})


class UserOperator(Operator):
    """Outside a trace it computes at once, as `pr.*` functions do."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return eager(self._call)(*args, **kwargs)

    def __primir_captures__(self) -> tuple[()]:
        return ()


def load_ops(path: str | os.PathLike[str]) -> Declared:
    """Declares the ops in a YAML file, all or none, and gives them as attributes."""
    importlib.import_module("primir.kernels.external")  # Declares the kernel dialect, whose names are taken.
    records = read_records(path, NAMESPACE)
    for record in records:
        record.definition.dialect = f"{NAMESPACE}.{record.definition.dialect}"
        if fault := _fault(record):
            raise FormatError(f"{os.fspath(path)}: in the record of {record.definition.name!r}: {fault}")
    ops: dict[str, Operator] = {record.definition.name: UserOperator(record) for record in records}
    operators.update(ops)
    return Declared(ops)


def _fault(record: Record) -> str | None:
    op = record.definition
    if op.name in definitions:
        return "an op of that name is already declared"
    if op.name.endswith(GRAD_SUFFIX):
        return (
            f"gradient ops are derived and need no record; pr.register_kernel({op.name!r}) gives one a kernel"
        )
    reserved = sorted(op.traits & _RESERVED_TRAITS)
    reserved += ["regions"] * bool(op.regions) + ["namespace"] * (record.namespace != NAMESPACE)
    reserved += op.attrs.keys() & {"binds"}
    return f"{reserved[0]!r} is for built-in ops only" if reserved else None


def register_decomposition(name: str) -> Callable[[F], F]:
    """Decorates the decomposition of the op `name`, which must have none yet, as `@op.decomposition` does."""
    op = definition(name)

    def register(rule: F) -> F:
        op.attach("decomposition", rule)
        return rule

    if "primitive" in op.traits:
        raise ArgumentError(f"{name} is a primitive, which has no decomposition; rewrite it with pr.Patterns")
    return register
