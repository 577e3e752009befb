"""Reads op records from YAML. A record holds facts; the Python file beside it holds the rules."""

from __future__ import annotations

import keyword
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml

from primir.errors import FormatError, suggestion
from primir.ir.definition import IMPLICIT_ATTRS, AttrSpec, OpDef, OperandSpec
from primir.ops.attributes import NORMALIZERS
from primir.ops.promotion import DTYPE_CLASSES

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1 << 18, 1 << 17, 16
_MAX_NUMBER = 100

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
# Passes give these attributes a meaning on any op.
_RESERVED_ATTRS = {*IMPLICIT_ATTRS, "self", "operands", "regions", "cotangents", "wanted", "missing"}
_KEYS = (
    *("doc", "primitive", "namespace", "operands", "attrs", "results", "regions"),
    *("signature", "dtypes", "promote", "traits", "inplace", "domain", "samples"),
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
        entries = _load(path.read_bytes(), path.is_relative_to(Path(__file__).parent.parent))
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"{path}:{mark.line + 1}:{mark.column + 1}" if mark else path
        raise FormatError(f"{where}: {' '.join(filter(None, (error.problem, error.context)))}") from None
    except yaml.YAMLError as error:
        raise FormatError(f"{path} is not text in UTF-8: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise FormatError(f"{path}: lists and mappings may nest at most {MAX_DEPTH} deep") from None
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    except (ValueError, LookupError, AttributeError, ArithmeticError) as error:
        raise FormatError(f"{path}: a value is not what its form or its tag promises: {error}") from None
    if not isinstance(entries, dict):
        raise FormatError(f"{path}: expected a mapping from op names to records")
    records = []
    for name, entry in entries.items():
        try:
            if not str(name).startswith("_"):
                records.append(_record(_identifier(name, "the file"), entry, path.stem, namespace))
        except (FormatError, TypeError, AttributeError) as error:
            raise FormatError(f"{path}: in the record of {name!r}: {error}") from None
    return records


def _load(data: bytes, trusted: bool) -> Any:
    """As `yaml.safe_load`, but within limits, and a key that is given twice does not replace the first."""
    if len(data) > MAX_BYTES:
        raise FormatError(f"a file of records may have at most {MAX_BYTES:,} bytes")
    # The C loader is quicker, but recurses without a limit.
    loader = yaml.CSafeLoader(data) if trusted else yaml.SafeLoader(data)
    root = loader.get_single_node()
    level, count = [root] if root else [], 0
    for _ in range(MAX_DEPTH):
        inner = []
        for node in level:
            inner += _children(node)
            if count + len(inner) > MAX_VALUES:
                raise FormatError(f"with its aliases written out it has more than {MAX_VALUES:,} values")
        level, count = inner, count + len(inner)
    if level:
        raise RecursionError
    return root and loader.construct_document(root)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.ScalarNode):
        if len(node.value) > _MAX_NUMBER and node.tag.endswith((":int", ":float")):
            _refuse("this number is too long", node)
        return []
    if isinstance(node, yaml.SequenceNode):
        return node.value
    keys = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            _refuse("a key must be a name", key)
        if key.value in keys:
            _refuse(f"the key {key.value!r} is given twice", key)
        keys.add(key.value)
    return [part for pair in node.value for part in pair]


def _refuse(problem: str, node: yaml.Node) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _record(name: str, entry: Any, dialect: str, namespace: str) -> Record:
    if not isinstance(entry, dict):
        raise FormatError("a record is a mapping")
    for key in entry:
        _choice(key, _KEYS, "key")
    entry = {key: value for key, value in entry.items() if value is not None}
    operands = tuple(map(_operand, _names(entry, "operands")))
    if any(spec.variadic for spec in operands[:-1]):
        raise FormatError("only the last of the operands may be variadic")
    attrs = {_identifier(key, "attrs"): _attr(key, spec) for key, spec in _mapping(entry, "attrs").items()}
    traits = {_choice(trait, TRAITS, "trait") for trait in _names(entry, "traits")}
    if _typed(entry, "primitive", False, "true or false"):
        traits.add("primitive")
    operand_names = [spec.name for spec in operands]
    if len({*operand_names, *attrs}) < len(operands) + len(attrs):
        raise FormatError("'operands' and 'attrs' use a name twice")
    parameters = _names(entry, "signature", [*operand_names, *attrs])
    if sorted(parameters) != sorted({*operand_names, *attrs}):
        raise FormatError("the signature must name each operand and attribute once")
    results = tuple(_identifier(result, "results") for result in _names(entry, "results", ["out"]))
    if any(result.startswith("_") for result in results):
        raise FormatError("a name in 'results' cannot start with an underscore")
    single = [spec.name for spec in operands if not spec.variadic]
    inplace = tuple(
        (results.index(_choice(result, results, "result")), _choice(operand, single, "operand"))
        for result, operand in _mapping(entry, "inplace").items()
    )
    return Record(
        OpDef(name, dialect, operands, attrs, frozenset(traits), _names(entry, "regions"), inplace=inplace),
        doc=_typed(entry, "doc", "", "text"),
        namespace=_typed(entry, "namespace", namespace, "a name"),
        parameters=parameters,
        results=results,
        dtypes=_choice(entry.get("dtypes", "any"), DTYPE_CLASSES, "class of 'dtypes'"),
        promoted=tuple(_choice(n, operand_names, "operand") for n in _names(entry, "promote", operand_names)),
        domain=_domain(entry.get("domain", [-2, 2])),
        samples=tuple(_typed(entry, "samples", [], "a list")),
    )


def _names(entry: dict[str, Any], key: str, default: Collection[str] = ()) -> tuple[str, ...]:
    names = entry.get(key, list(default))
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise FormatError(f"{key!r} must be a list of names, not {names!r}")
    if len(set(names)) < len(names):
        raise FormatError(f"{key!r} has a name twice: {names}")
    return tuple(names)


def _typed(entry: dict[str, Any], key: str, default: Any, wanted: str) -> Any:
    if type(value := entry.get(key, default)) is not type(default):
        raise FormatError(f"{key!r} must be {wanted}, not {value!r}")
    return value


def _domain(bounds: Any) -> tuple[float, float]:
    match bounds:
        case [int() | float() as low, int() | float() as high] if low <= high:
            return low, high
    raise FormatError(f"'domain' must be [low, high], not {bounds!r}")


def _mapping(entry: dict[str, Any], key: str) -> dict[str, Any]:
    return _typed(entry, key, {}, "a mapping")


def _operand(text: str) -> OperandSpec:
    """`x` is required, `x?` optional and `x*` variadic."""
    name = text[:-1] if text.endswith(("?", "*")) else text
    return OperandSpec(_identifier(name, "operands"), text.endswith("?"), text.endswith("*"))


def _attr(name: str, spec: Any) -> AttrSpec:
    """`kind`, or `[kind, default]`."""
    try:
        if name in _RESERVED_ATTRS:
            raise FormatError("that name is reserved")
        match spec:
            case str(kind) | [str(kind)]:
                return AttrSpec(_choice(kind, NORMALIZERS, "kind"))
            case [str(kind), default]:
                return AttrSpec(_choice(kind, NORMALIZERS, "kind"), _default(kind, default))
        raise FormatError(f"expected a kind or [kind, default], not {spec!r}")
    except (ValueError, TypeError) as error:
        raise FormatError(f"in 'attrs', {name!r}: {error}") from None


def _default(kind: str, value: Any) -> Any:
    if kind == "float" and isinstance(value, str):
        return float(value)  # YAML reads 1e-5, which has no point, as text.
    wanted = {"bool": bool, "str": str, "int": int, "axis": int, "float": int | float}.get(kind, object)
    if value is not None and not isinstance(value, wanted):  # type: ignore[arg-type]
        raise FormatError(f"the default {value!r} is not of the kind {kind}")
    if kind in ("ints", "dtype", "size", "shape"):
        NORMALIZERS[kind](value, 0)
    return value


def _identifier(name: Any, where: str) -> str:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise FormatError(f"{name!r} in {where} is not a valid name")
    return name


def _choice(name: Any, known: Collection[str], what: str) -> str:
    if not isinstance(name, str) or name not in known:
        hint = suggestion(str(name).lower(), known) or f"; use one of {', '.join(known)}"
        raise FormatError(f"unknown {what} {name!r}{hint}")
    return name
