"""Knows each object's newest event and state in a log, which a job asks before each request."""

import asyncio
from contextlib import aclosing

from msgspec.structs import replace

from kubecourier.broker.log import Log
from kubecourier.schemas import deltas
from kubecourier.schemas.events import Event, EventType
from kubecourier.schemas.index import Index
from kubecourier.schemas.records import Change, Record, Stored, as_event


class Newest:
    def __init__(self, log: Log, start: int) -> None:
        """Deletions before the sequence `start` are of no interest."""
        self.log = log
        self._start = start
        self._index = Index()
        self._deletions: dict[str, int] = {}
        self._read_to: int | None = None
        self._reading = asyncio.Lock()

    @property
    def sync(self) -> int:
        return self._index.sync

    async def catch_up(self) -> None:
        """Learn all that the log held when this was called."""
        end = (await self.log.state()).last_seq
        async with self._reading:
            if self._read_to is None:
                async with aclosing(self.log.scan(self._start, end)) as records:
                    async for record in records:
                        self._note_deletion(record)
                self._index, self._read_to = await self.log.index(end), end
            elif self._read_to < end:
                async with aclosing(self.log.scan(self._index.end, end)) as records:
                    async for record in records:
                        self._note_deletion(record)
                        self._index.apply(record)
                self._read_to = end

    def is_member(self, key: str) -> bool:
        entry = self._index.objects.get(key)
        return entry is not None and entry.member

    def sequence(self, key: str) -> int:
        """Return the sequence of an object's newest event, or 0 if none is known."""
        entry = self._index.objects.get(key)
        return max(entry.last_event if entry else 0, self._deletions.get(key, 0))

    async def event(self, key: str, *, old: bool) -> Event | None:
        """Return an object's newest event, or its state if that event has been trimmed."""
        seq = self.sequence(key)
        record, data = (await self.log.get(seq) if seq else None) or (None, b"")
        event = await self.log.event(record, data, old=old) if isinstance(record, Stored) else None
        return event or await self.state(key)

    async def state(self, key: str) -> Event | None:
        """Return a member's present state, as ADDED."""
        if not self.is_member(key):
            return None
        entry = self._index.objects[key]
        found = await self.log.body(entry.seq)
        if found is None:
            return None
        event = as_event(self.log.info, found[0], deltas.apply(found[1], entry.delta))
        return replace(event, type=EventType.ADDED, origin="list")

    def _note_deletion(self, record: Record) -> None:
        if isinstance(record, Change) and record.type is EventType.DELETED:
            self._deletions[record.key] = record.seq
