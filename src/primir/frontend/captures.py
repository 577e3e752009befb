"""Watches what a function can reach besides its arguments, so that a trace never goes stale."""

from __future__ import annotations

import functools
import sysconfig
import weakref
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterator, ValuesView
from operator import attrgetter, call, is_
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from primir.ir.attrs import exact_key

_MISSING = object()
_SCALARS = (bool, int, float, complex, str, bytes, np.generic)
_MAPPINGS = (dict, UserDict, ChainMap, MappingProxyType)
_CONTAINERS = (list, set, deque, UserList, ValuesView, *_MAPPINGS)
_BINARY = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow")
_UNNAMED = ("call", "getitem", "iter", "array", "getattr", "len", "contains", "bool", "float", "int", "index")
# Methods that run though no code names them.
_IMPLICIT = {f"__{name}__" for name in (*_UNNAMED, "neg", *_BINARY, *(f"r{name}" for name in _BINARY))}
REFLECTION = frozenset({"getattr", "vars", "__dict__", "asdict", "astuple"})
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
# Their own state is not the user's data. What users hand them is reached through closures and attributes.
_FRAMEWORKS = frozenset({"primir", "numpy", "optree", "scipy", "ml_dtypes", "torch", "jax", "matplotlib"})


class Captures:
    """A snapshot of the scalars, arrays and containers that are reachable from a function.

    It follows closures, defaults, the globals that code names, bound objects, and those attributes whose
    names occur in any code that it reaches. An object can say what it stands for in `__primir_captures__`.
    """

    def __init__(self, *roots: Any) -> None:
        self._readers: list[Callable[[], Any]] = []
        self._expected: list[Any] = []
        self._containers: list[tuple[Any, list[Any]]] = []
        self._arrays: list[tuple[np.ndarray, Any, bytearray]] = []
        self.walk().run(roots)

    def walk(self) -> Walk:
        return Walk(self)

    def unchanged(self) -> bool:
        if not all(map(is_, map(call, self._readers), self._expected)) and not self._equal_by_value():
            return False
        for container, items in self._containers:
            now = _items(container)
            if len(now) != len(items) or not (all(map(is_, now, items)) or all(map(_same, now, items))):
                return False
        for array, layout, contents in self._arrays:
            if (array.shape, array.dtype) != layout or contents != _bytes(array):
                return False
        return True

    def _equal_by_value(self) -> bool:
        return all(map(_same, map(call, self._readers), self._expected))

    def watch(self, reader: Callable[[], Any]) -> Any:
        self._readers.append(reader)
        self._expected.append(reader())
        return self._expected[-1]

    def watch_container(self, container: Any) -> list[Any]:
        self._containers.append((container, _items(container)))
        return self._containers[-1][1]

    def watch_array(self, array: np.ndarray) -> None:
        self._arrays.append((array, (array.shape, array.dtype), bytearray(_bytes(array))))


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, _MAPPINGS) else list(container)


def _attributes(thing: Any) -> Any:
    """Never asks the object's own `__getattr__`, which may raise anything."""
    return getattr(thing, "__dict__", None) if type(thing).__dictoffset__ else None


def _bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, _SCALARS) and type(a) is type(b) and exact_key(a) == exact_key(b))


def cell_contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    if "getattr" in code.co_names or "hasattr" in code.co_names:
        yield from (constant for constant in code.co_consts if isinstance(constant, str))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _is_framework(module_name: str | None, file: str | None = None) -> bool:
    standard = (
        file is not None and file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in file
    )
    return standard or (module_name or "").partition(".")[0] in _FRAMEWORKS


class Walk:
    def __init__(self, captures: Captures) -> None:
        self.captures = captures
        self.seen: dict[int, Any] = {}
        self.names = set(_IMPLICIT)
        self.unread: list[tuple[Any, set[str]]] = []
        """Attribute tables, each with the names in it that no code has mentioned so far."""

    def run(self, roots: tuple[Any, ...]) -> None:
        pending = list(roots)
        while pending:
            while pending:
                thing = pending.pop()
                if id(thing) not in self.seen and not isinstance(thing, _SCALARS):
                    self.seen[id(thing)] = thing
                    pending.extend(self.children(thing))
            for table, names in self.unread:
                reflective = type(table) is dict and "__name__" not in table and self.names & REFLECTION
                for name in set(names) if reflective else names & self.names:
                    names.remove(name)
                    pending.append(self.entry(table, name))
            pending = pending or self.constructors()

    def constructors(self) -> list[Any]:
        """Those of the classes without an instance in reach, which the code may be there to make."""
        made = {id(base) for thing in self.seen.values() for base in type(thing).__mro__}
        classes = (kind for kind in self.seen.values() if isinstance(kind, type) and id(kind) not in made)
        found = (vars(kind).get(name) for kind in classes for name in ("__init__", "__post_init__"))
        return [method for method in found if type(method) is FunctionType and id(method) not in self.seen]

    def attributes(self, table: Any) -> None:
        """A new attribute counts too: it may hide the class's, or answer a `hasattr`."""
        self.unread.append((table, set(table)))
        self.captures.watch(table.__len__)

    def entry(self, table: dict[str, Any] | MappingProxyType[str, Any], name: str) -> Any:
        return self.captures.watch(functools.partial(table.get, name, _MISSING))

    def children(self, thing: Any) -> list[Any]:
        if isinstance(thing, np.ndarray):
            if not thing.dtype.hasobject:
                self.captures.watch_array(thing)
            return self.captures.watch_container(thing.reshape(-1)) if thing.dtype == object else []
        if isinstance(thing, tuple | frozenset):
            return [*thing, type(thing)]
        if isinstance(thing, _CONTAINERS):
            if table := _attributes(thing):
                self.attributes(table)
            return [*self.captures.watch_container(thing), type(thing)]
        if isinstance(thing, BuiltinMethodType):
            return [thing.__self__]
        if isinstance(thing, weakref.ref):
            return [thing()]
        if isinstance(thing, attrgetter):
            self.names.add("getattr")
            return []
        if isinstance(thing, FunctionType):
            return self.function(thing)
        if isinstance(thing, MethodType):
            return [thing.__self__, thing.__func__]
        if isinstance(thing, functools.partial):
            return [thing.func, thing.args, thing.keywords]
        if isinstance(thing, staticmethod | classmethod | property):
            return [thing.fget if isinstance(thing, property) else thing.__func__]
        if isinstance(thing, ModuleType):
            file = vars(thing).get("__file__", _STANDARD_LIBRARY if thing.__name__ != "__main__" else None)
            if not _is_framework(thing.__name__, file):
                self.unread.append((vars(thing), set(vars(thing))))
            return []
        if isinstance(thing, type):
            if thing.__module__ != "builtins" and not _is_framework(thing.__module__):
                self.attributes(vars(thing))
            return list(thing.__bases__)
        return self.instance(thing)

    def function(self, function: FunctionType) -> list[Any]:
        cells, module = function.__closure__ or (), function.__globals__
        if _is_framework(module.get("__name__"), function.__code__.co_filename):
            return [cell_contents(cell) for cell in cells]
        names = set(names_in(function.__code__))
        self.names |= names
        if vars(function):
            self.unread.append((vars(function), set(vars(function))))
        return [
            *(self.captures.watch(functools.partial(cell_contents, cell)) for cell in cells),
            *(self.entry(module, name) for name in names if name in module),
            function.__defaults__ and self.captures.watch(lambda: function.__defaults__),
            function.__kwdefaults__,
        ]

    def instance(self, thing: Any) -> list[Any]:
        kind = type(thing)
        if hasattr(kind, "__primir_captures__"):
            return list(thing.__primir_captures__())
        if hasattr(kind, "__dlpack__") and not getattr(thing, "requires_grad", False):
            return [np.from_dlpack(thing)]
        table = _attributes(thing)
        if _is_framework(kind.__module__):
            ours = kind.__module__.startswith("primir") and table is not None
            return [self.entry(table, name) for name in table] if table and ours else []
        if isinstance(table, dict):
            self.attributes(table)
        slots = [
            name
            for base in kind.__mro__
            for name, v in vars(base).items()
            if isinstance(v, MemberDescriptorType)
        ]
        stored = (
            [] if kind.__module__ == "builtins" else [name for name in slots if not name.startswith("__")]
        )
        return [
            kind,
            *(self.captures.watch(functools.partial(getattr, thing, name, _MISSING)) for name in stored),
        ]
