"""Hash-consing, so that equal sizes and types compare by identity."""

from collections.abc import Hashable
from threading import RLock
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


class Interner(Generic[T]):
    """Holds one object per key, for as long as anything else refers to it."""

    def __init__(self) -> None:
        self._table: WeakValueDictionary[Hashable, T] = WeakValueDictionary()
        self._lock = RLock()
        self.get = self._table.get

    def add(self, key: Hashable, candidate: T) -> T:
        with self._lock:
            return self._table.setdefault(key, candidate)
