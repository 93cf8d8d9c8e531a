"""A cache with a size limit, which evicts its oldest entries first.

Everything in it is also in the log, so a miss only costs a read from NATS.
"""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

# An estimate of the memory that an entry takes in addition to its value.
ENTRY_BYTES = 500


class Cache(Generic[K, V]):
    def __init__(self, capacity: int) -> None:
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._free_bytes = capacity

    def put(self, key: K, value: V, size: int) -> None:
        self.take(key)
        self._entries[key] = value, size + ENTRY_BYTES
        self._free_bytes -= size + ENTRY_BYTES
        while self._free_bytes < 0:
            self.take(next(iter(self._entries)))

    def get(self, key: K) -> V | None:
        """Return a value, which then counts as new."""
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def take(self, key: K) -> V | None:
        """Remove a value, and return it if it was still there."""
        value, size = self._entries.pop(key, (None, 0))
        self._free_bytes += size
        return value
