"""Where an op came from and what part of training it plays: the guards that stamp each op."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np
import optree

from primir.errors import ArgumentError

ROLES = ("forward", "backward", "optimize")

_LIBRARY_FOLDERS = tuple(
    os.path.dirname(str(path)) + os.sep for path in (os.path.dirname(__file__), np.__file__, optree.__file__)
)


class Origin(tuple[str, ...]):
    """The user's line or the model's node, then each composite and gradient that an op came through."""

    __slots__ = ()

    def through(self, step: str) -> Origin:
        return Origin((*self, step))

    def __str__(self) -> str:
        return " > ".join(self)


class Tags(NamedTuple):
    op_role: str = "forward"
    chunk_id: int | None = None
    comp_op_name: str | None = None
    origin: Origin = Origin()
    recompute: int = 0
    """Non-zero on a deliberate second computation, which must not merge with the first."""
    derived: bool = False
    """Made by a derivative rule, and so free to be reordered, factored or fused into an FMA."""


_tags: ContextVar[Tags] = ContextVar("tags", default=Tags())  # noqa: B039
current_tags = _tags.get


class tagged:
    """Stamps every op built inside the `with` block with exactly these tags."""

    __slots__ = ("_tags", "_token")

    def __init__(self, tags: Tags) -> None:
        self._tags = tags

    def __enter__(self) -> None:
        self._token = _tags.set(self._tags)

    def __exit__(self, *error: object) -> None:
        _tags.reset(self._token)


def guard(**changes: Any) -> Any:
    """Sets `op_role`, `chunk_id`, `comp_op_name` or `origin` for the ops built in a `with` block.

    Guards nest, and each thread has its own. One also serves as a decorator.
    """
    if unknown := changes.keys() - set(Tags._fields):
        raise ArgumentError(f"guard takes op_role, chunk_id, comp_op_name and origin, not {min(unknown)}")
    if isinstance(origin := changes.get("origin"), str | list | tuple):
        changes["origin"] = Origin([origin] if isinstance(origin, str) else origin)
    if isinstance(changes.get("chunk_id"), np.integer):
        changes["chunk_id"] = int(changes["chunk_id"])
    check_tags(changes)
    return _changed(changes)


@contextmanager
def _changed(changes: dict[str, Any]) -> Iterator[None]:
    with tagged(current_tags()._replace(**changes)):
        yield


def check_tags(tags: Mapping[str, Any]) -> None:
    for name, value in tags.items():
        wanted, accepts = _TAG_VALUES[name]
        if not accepts(value):
            raise ArgumentError(f"{name} is {wanted}, not {value!r}")


_TAG_VALUES: dict[str, tuple[str, Any]] = {
    "op_role": (f"one of {', '.join(ROLES)}", ROLES.__contains__),
    "chunk_id": ("an integer or None", lambda value: value is None or type(value) is int),
    "comp_op_name": ("a string or None", lambda value: value is None or isinstance(value, str)),
    "origin": ("a list of strings", lambda v: isinstance(v, tuple) and all(isinstance(s, str) for s in v)),
    "recompute": ("an integer", lambda value: isinstance(value, int)),
    "derived": ("True or False", lambda value: isinstance(value, bool)),
}


def user_line() -> str:
    """The innermost `file:line` on the stack that is not primir's or NumPy's."""
    frame: FrameType | None = sys._getframe(1)
    while frame and _is_library(frame.f_code):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "<unknown>"


def name_user_line(error: Exception) -> None:
    """Puts the user's line that `error` came from before its message, unless that names a line already."""
    frames = [entry for entry in traceback.walk_tb(error.__traceback__) if not _is_library(entry[0].f_code)]
    if frames and not any(f"{frame.f_code.co_filename}:" in str(error) for frame, _ in frames):
        frame, number = frames[-1]
        error.args = (f"{frame.f_code.co_filename}:{number}: {error}",)


@lru_cache(maxsize=4096)
def _is_library(code: CodeType) -> bool:
    return code.co_filename.startswith(_LIBRARY_FOLDERS)
