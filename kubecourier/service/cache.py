"""A bounded cache of what the log holds too. It only saves reading that back."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

ENTRY_BYTES = 500


class Cache(Generic[K, V]):
    def __init__(self, capacity: int) -> None:
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._room = capacity

    def put(self, key: K, value: V, size: int) -> None:
        self.take(key)
        self._entries[key] = value, size + ENTRY_BYTES
        self._room -= size + ENTRY_BYTES
        while self._room < 0:
            self.take(next(iter(self._entries)))

    def take(self, key: K) -> V | None:
        """Remove a value, and return it if it was still there."""
        value, size = self._entries.pop(key, (None, 0))
        self._room += size
        return value
