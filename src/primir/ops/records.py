"""Reads op records from YAML. A record holds facts; the Python file beside it holds the rules."""

from __future__ import annotations

import keyword
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from primir.errors import FormatError, suggestion
from primir.ir.definition import AttrSpec, OpDef, OperandSpec
from primir.ops.attributes import NORMALIZERS
from primir.ops.promotion import DTYPE_CLASSES

TRAITS = {
    "elementwise": "each result element depends on the operands' elements at the same index",
    "reduction": "combines the elements along `axis`",
    "view": "rearranges its operand's elements without computing",
    "batched": "leading axes beyond those that its attributes name are independent",
    "linear": "linear in its float operands together, so it is its own JVP",
    "commutative": "its first two operands may swap",
    "predicate": "gives booleans",
    "exact": "correctly rounded, so it may be folded at compile time",
    "contracts": "may become part of an FMA when a derivative rule made it",
    "widens": "computes 16-bit floats in float32 and rounds once",
    "nondifferentiable": "its derivative is zero",
    "literal": "a constant that every region may repeat",
    "sizing": "binds or checks a size, and is never dead",
    "may_fail": "checks its data, and raises at run time",
    "ordered": "never merges, moves or dies",
}
_KEYS = (
    *("doc", "primitive", "namespace", "operands", "attrs", "results", "regions"),
    *("signature", "dtypes", "promote", "traits", "domain", "samples"),
)


@dataclass(frozen=True, slots=True)
class Record:
    definition: OpDef
    doc: str
    namespace: str
    """Where the public function lives: `pr`, `nn`, `linalg`, `random`, or `internal` for nowhere."""
    parameters: tuple[str, ...]
    results: tuple[str, ...]
    dtypes: str
    promoted: tuple[str, ...]
    """The operands that are cast to one dtype of the class `dtypes`."""
    domain: tuple[float, float]
    samples: tuple[dict[str, Any], ...]


def read_records(path: str | os.PathLike[str], namespace: str) -> list[Record]:
    """Top-level keys that start with `_` only hold anchors."""
    path = Path(path)
    try:
        entries = yaml.load(path.read_bytes(), Loader=yaml.CSafeLoader) or {}
    except (yaml.YAMLError, OSError) as error:
        raise FormatError(f"{path}: {error}") from None
    if not isinstance(entries, dict):
        raise FormatError(f"{path}: expected a mapping from op names to records")
    records = []
    for name, entry in entries.items():
        try:
            if not str(name).startswith("_"):
                records.append(_record(_identifier(name), entry, path.stem, namespace))
        except (FormatError, TypeError, AttributeError) as error:
            raise FormatError(f"{path}: in the record of {name!r}: {error}") from None
    return records


def _record(name: str, entry: Any, dialect: str, namespace: str) -> Record:
    if not isinstance(entry, dict):
        raise FormatError("a record is a mapping")
    for key in entry:
        _choice(key, _KEYS, "key")
    operands = tuple(map(_operand, _names(entry, "operands")))
    if any(spec.variadic for spec in operands[:-1]):
        raise FormatError("only the last of the operands may be variadic")
    attrs = {_identifier(key): _attr(spec) for key, spec in entry.get("attrs", {}).items()}
    traits = {_choice(trait, TRAITS, "trait") for trait in _names(entry, "traits")}
    if entry.get("primitive"):
        traits.add("primitive")
    operand_names = [spec.name for spec in operands]
    parameters = _names(entry, "signature", [*operand_names, *attrs])
    if sorted(parameters) != sorted({*operand_names, *attrs}):
        raise FormatError("the signature must name each operand and attribute once")
    return Record(
        OpDef(name, dialect, operands, attrs, frozenset(traits), _names(entry, "regions")),
        doc=entry.get("doc", ""),
        namespace=entry.get("namespace", namespace),
        parameters=parameters,
        results=_names(entry, "results", ["out"]),
        dtypes=_choice(entry.get("dtypes", "any"), DTYPE_CLASSES, "dtype class"),
        promoted=tuple(_choice(n, operand_names, "operand") for n in _names(entry, "promote", operand_names)),
        domain=tuple(entry.get("domain", (-2, 2))),
        samples=tuple(entry.get("samples", ())),
    )


def _names(entry: dict[str, Any], key: str, default: Collection[str] = ()) -> tuple[str, ...]:
    names = entry.get(key, list(default))
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise FormatError(f"{key!r} must be a list of names, not {names!r}")
    return tuple(names)


def _operand(text: str) -> OperandSpec:
    """`x` is required, `x?` optional and `x*` variadic."""
    return OperandSpec(_identifier(text.rstrip("?*")), text.endswith("?"), text.endswith("*"))


def _attr(spec: Any) -> AttrSpec:
    """`kind`, or `[kind, default]`."""
    kind, *default = spec if isinstance(spec, list) else [spec]
    return AttrSpec(_choice(kind, NORMALIZERS, "attribute kind"), *default)


def _identifier(name: Any) -> str:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise FormatError(f"{name!r} is not a valid name")
    return name


def _choice(name: Any, known: Collection[str], what: str) -> str:
    if name not in known:
        raise FormatError(f"unknown {what} {name!r}{suggestion(str(name), known)}")
    return name
