"""Nested arguments: tuples, lists, dicts and named tuples, with None as an empty nest."""

from collections.abc import Sequence
from typing import Any

import optree

from primir.errors import ArgumentTypeError
from primir.ir import user_line

Tree = optree.PyTreeSpec

AS_ORDERED = "primir.as_ordered"
"""The namespace in which optree keeps the order of a dict's keys, instead of sorting them."""
_ordering = optree.dict_insertion_ordered(True, namespace=AS_ORDERED)
_ordering.__enter__()


def flatten(nest: Any) -> tuple[list[Any], Tree]:
    return optree.tree_flatten(nest)


def ordered_structure(nest: Any) -> Tree:
    return optree.tree_structure(nest, namespace=AS_ORDERED)


def flatten_like(tree: Tree, nest: Any, what: str) -> list[Any]:
    leaves, found = flatten(nest)
    if found != tree:
        raise ArgumentTypeError(
            f"{user_line()}: {what} must be nested as {_show(tree)}, not as {_show(found)}"
        )
    return leaves


def spread_prefix(prefix: Any, nest: Any, what: str) -> list[Any]:
    """One entry of `prefix` per leaf of `nest`. An entry, None included, covers all that lies below it."""
    entries, tree = optree.tree_flatten(prefix, none_is_leaf=True)
    try:
        parts = tree.flatten_up_to(nest)
    except ValueError:
        raise ArgumentTypeError(
            f"{user_line()}: {what} {prefix!r} does not match {_show(flatten(nest)[1])}"
        ) from None
    return [entry for entry, part in zip(entries, parts) for _ in flatten(part)[0]]


def leaf_names(root: str, tree: Tree) -> list[str]:
    """Each leaf's path below `root`, as in `params.layers.0`."""
    return [".".join(filter(None, [root, *map(_step, accessor)])) for accessor in tree.accessors()]


def unique_names(names: Sequence[str]) -> list[str]:
    seen: dict[str, None] = {}
    for position, name in enumerate(names):
        while name in seen:
            name += f"_{position}"
        seen[name] = None
    return list(seen)


def _step(entry: Any) -> str:
    return str(getattr(entry, "field", entry.entry))


def _show(tree: Tree) -> str:
    return str(tree).removeprefix("PyTreeSpec(").removesuffix(")")
