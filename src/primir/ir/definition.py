"""What is known about a kind of op, and the registry of all kinds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from primir.errors import ArgumentError, suggestion

REQUIRED: Any = object()
GRAD_SUFFIX = "_grad"
IMPLICIT_ATTRS = frozenset({"absent", "fresh"})
"""Any op may have these: its absent operands, and the sizes that stand for its shape rule's fresh symbols."""


class OperandSpec(NamedTuple):
    name: str
    optional: bool = False
    variadic: bool = False


class AttrSpec(NamedTuple):
    kind: str
    default: Any = REQUIRED


@dataclass(eq=False, repr=False, slots=True)
class OpDef:
    """Facts about an op, and the interfaces (`rules`) that any package may attach to it."""

    name: str
    dialect: str
    operands: tuple[OperandSpec, ...] = ()
    attrs: Mapping[str, AttrSpec] = field(default_factory=dict)
    traits: frozenset[str] = frozenset()
    regions: tuple[str, ...] = ()
    forward: OpDef | None = None
    """For `<op>_grad`, the op that it differentiates."""
    rules: dict[str, Callable[..., Any]] = field(default_factory=dict)
    inplace: tuple[tuple[int, str], ...] = ()
    """Each result that a kernel can write over an operand, by position, with that operand's name."""

    def attach(self, interface: str, rule: Callable[..., Any]) -> None:
        if interface in self.rules:
            raise ArgumentError(f"{self.name} already has a {interface} rule")
        self.rules[interface] = rule

    def arrange(self, flat: Sequence[Any], attrs: Mapping[str, Any]) -> list[Any]:
        """Operands as rules take them: None for one that is absent, a list for a variadic one."""
        absent = attrs.get("absent", ())
        remaining = iter(flat)
        return [
            None if spec.name in absent else list(remaining) if spec.variadic else next(remaining)
            for spec in self.operands
        ]

    def apply(self, interface: str, flat: Sequence[Any], attrs: Mapping[str, Any], *before: Any) -> Any:
        """Calls a rule with `before`, the arranged operands, and the attributes as keywords."""
        return self.rules[interface](*before, *self.arrange(flat, attrs), **keywords(attrs))

    def __repr__(self) -> str:
        return f"<op {self.name}>"


def keywords(attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    """The attributes that a rule takes. It sees absent operands as None instead."""
    if "absent" in attrs or "fresh" in attrs:
        return {name: value for name, value in attrs.items() if name not in IMPLICIT_ATTRS}
    return attrs


definitions: dict[str, OpDef] = {}
# Sources of ops that are declared on first use. Each is asked in turn for a name that is not known yet.
providers: list[Callable[[str], OpDef | None]] = []


def register(op: OpDef) -> OpDef:
    if op.name in definitions:
        raise ArgumentError(f"an op named {op.name!r} is already declared")
    definitions[op.name] = op
    return op


def find_definition(name: str) -> OpDef | None:
    return definitions.get(name) or next(filter(None, (provide(name) for provide in providers)), None)


def definition(name: str) -> OpDef:
    if found := find_definition(name):
        return found
    raise ArgumentError(f"there is no op named {name!r}{suggestion(name, definitions)}")
