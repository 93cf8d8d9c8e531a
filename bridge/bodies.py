"""Objects' last states, for the triggers that need them with every change.

The log has them all. This only saves reading the busy ones back.
"""

from collections import OrderedDict
from typing import TypeAlias

Key: TypeAlias = tuple[str, str, str]  # a log's id, and an object's uid and resourceVersion

CAPACITY = 16 << 20
ENTRY_BYTES = 300


class Bodies:
    def __init__(self) -> None:
        self._bodies: OrderedDict[Key, bytes] = OrderedDict()
        self._bytes = 0

    def put(self, key: Key, body: bytes) -> None:
        self.take(key)
        self._bodies[key] = body
        self._bytes += len(body) + ENTRY_BYTES
        while self._bytes > CAPACITY:
            self.take(next(iter(self._bodies)))

    def take(self, key: Key) -> bytes | None:
        body = self._bodies.pop(key, None)
        if body is not None:
            self._bytes -= len(body) + ENTRY_BYTES
        return body
