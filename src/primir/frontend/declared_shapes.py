"""The `shapes` that a user declares for `jit`'s arguments."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from primir.errors import ArgumentError, ShapeError, suggestion
from primir.frontend.nests import Tree
from primir.shape import Size, parse_size

Declared = tuple[Size | None, ...]
"""One size per axis. None means "as passed"."""


def declared_sizes(spec: Any, tree: Tree, names: Sequence[str], ranks: Sequence[int]) -> list[Declared]:
    """What `spec`, a shape or a nest of shapes, says of each leaf of one argument."""
    _check_keys(spec, tree, names[0].partition(".")[0] if names else "")
    result = []
    for accessor, name, rank in zip(tree.accessors(), names, ranks):
        part = spec
        for entry in accessor:
            if isinstance(part, Mapping):
                part = part.get(getattr(entry, "field", entry.entry))
            elif isinstance(part, list | tuple):
                part = part[entry.entry] if isinstance(entry.entry, int) and entry.entry < len(part) else None
        sizes = (None,) * rank if part is None else parse_declared(part)
        if len(sizes) != rank:
            raise ShapeError(f"input {name!r} is declared as {part!r}, but has {rank} axes")
        result.append(sizes)
    return result


def parse_declared(shape: str | Sequence[int | str | None]) -> Declared:
    items = shape.strip().strip("()[]").split(",") if isinstance(shape, str) else shape
    texts = [text for item in items if (text := "_" if item is None else str(item).strip())]
    return tuple(None if text == "_" else parse_size(text) for text in texts)


def _check_keys(spec: Any, tree: Tree, path: str) -> None:
    """A misspelt key would otherwise leave its sizes static without a word."""
    if tree.is_leaf() and not isinstance(spec, Mapping):
        return
    fields = getattr(tree.type, "_fields", None) if isinstance(spec, Mapping) else None
    children = dict(zip(fields or tree.entries(), tree.children()))
    keyed: Iterable[tuple[Any, Any]] = ()
    if isinstance(spec, Mapping):
        keyed = spec.items()
    elif isinstance(spec, list | tuple):
        keyed = enumerate(spec)
    for key, part in keyed:
        if key not in children:
            raise ArgumentError(
                f"shapes names {key!r}, which {path!r} lacks{suggestion(str(key), map(str, children))}"
            )
        _check_keys(part, children[key], f"{path}.{key}")
