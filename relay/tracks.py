"""A track feeds events into lanes of its own: a trigger's live events, or those of one replay."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import TypeAlias

from kubecourier.broker.errors import BrokerError, LogChanged
from kubecourier.broker.log import Log
from kubecourier.relay import clock
from kubecourier.relay.scheduling.lanes import Item, Lanes, Policy
from kubecourier.schemas.backoff import Backoff
from kubecourier.schemas.conditions import Problem, Reason
from kubecourier.schemas.events import Event, EventType
from kubecourier.schemas.records import Change, Position, Record, Stored
from kubecourier.schemas.state import Cursor, Held, Job
from kubecourier.service.cache import Cache
from kubecourier.service.tasks import alongside

# What has been read and will soon be sent, by track and sequence.
Unsent: TypeAlias = Cache[tuple[object, int], tuple[Stored, bytes]]

# Further back in its lane an event is not kept, so that one held object cannot fill the cache.
CACHED_DEPTH = 64
# Reading past notes changes nothing, so it is committed only to keep a restart short.
UNCOMMITTED_NOTES = 10_000
EARLIER = Problem(Reason.FAILING.value, "it failed before this relay took over")


class Track:
    """The live events of a log."""

    def __init__(
        self,
        log: Log,
        job: Job | None,
        cursor: Cursor,
        policy: Policy,
        unsent: Unsent,
        moved: Callable[[], None],
    ) -> None:
        self.job = job
        self.function = job.function if job else ""  # in place of the trigger's target
        self.lanes = Lanes(cursor, policy)
        self.warm = False  # whether it may send
        self.read_out = False  # whether all its events have been admitted
        self.room = asyncio.Event()  # set it when the lanes may accept more
        self._log = log
        self._cursor = cursor
        self._latest_only = policy.latest_only
        self._unsent = unsent
        self._moved = moved
        self._name = object()
        self._holes: dict[str, int] = {}
        self._noted = cursor.position.seq

    async def restore(self, held: tuple[Held, ...] = ()) -> None:
        """Reopen the cursor's lanes. Until then nothing of this track may be committed."""
        problems = {entry.seq: entry.problem for entry in held}
        for hole in self._cursor.holes:
            record, _ = await self._log.get(hole.seq) or (None, b"")
            if isinstance(record, Stored) and record.key not in self._holes:
                self._holes[record.key] = hole.seq
                problem = problems.get(hole.seq, EARLIER)
                self.lanes.reopen(hole, record.key, self._type(record), problem)
                self.lanes.recall(record.key, self._type(record), record.time, clock.now())

    async def run(self) -> None:
        async with alongside(self._retrying(self._recover)):
            await self._retrying(self._read)
            self.read_out = self.warm = True
            self._moved()
            await asyncio.Future()  # lanes may still be recovering

    async def event(self, seq: int, *, old: bool) -> Event | None:
        """Return a whole event, unless someone has removed it."""
        found = self._unsent.take((self._name, seq)) or await self._log.get(seq)
        if found is None and seq > (await self._log.state()).last_seq:
            raise LogChanged("NATS has lost the end of the log")
        if found is None or not isinstance(found[0], Stored):
            return None
        return await self._log.event(found[0], found[1], old=old)

    async def delivered(self, seq: int) -> None:
        """Do what must be done before an event counts as finished."""

    def _wants(self, record: Record) -> bool:
        return type(record) is Change and not record.untargeted

    def _type(self, record: Stored) -> EventType:
        return record.type if isinstance(record, Change) else EventType.ADDED

    async def _retrying(self, work: Callable[[], Awaitable[None]]) -> None:
        backoff = Backoff(longest=4)
        while True:
            reached = self.lanes.position
            try:
                return await work()
            except LogChanged:
                raise
            except BrokerError:
                if self.lanes.position != reached:
                    backoff.reset()
                await self._log.stream.broker.pause(backoff.next())

    async def _recover(self) -> None:
        found: dict[str, list[Item]] = {key: [] for key in self._holes}
        if found:
            scan = self._log.scan(self._cursor.floor, self._cursor.position.seq)
            async with aclosing(scan) as records:
                async for record in records:
                    if (
                        isinstance(record, Stored)
                        and record.seq > self._holes.get(record.key, record.seq)
                        and self._wants(record)
                    ):
                        found[record.key].append(Item(record.seq, self._type(record)))
                        self.lanes.recall(record.key, self._type(record), record.time, clock.now())
            self.lanes.recover(found, clock.now())
            self._moved()

    async def _read(self) -> None:
        if not await self._log.holds(self.lanes.position):
            raise LogChanged("NATS has lost the end of the log")
        if self._latest_only and not self.warm:  # first see what has been superseded meanwhile
            end = (await self._log.state()).last_seq
            await self._admit(self._log.read(self.lanes.position, end, bodies=False), cache=False)
        self.warm = True
        self._moved()
        await self._admit(self._log.read(self.lanes.position))

    async def _admit(
        self, batches: AsyncGenerator[list[tuple[Record, bytes]], None], *, cache: bool = True
    ) -> None:
        lanes = self.lanes
        async with aclosing(batches):
            async for batch in batches:
                for record, data in batch:
                    if isinstance(record, Stored) and self._wants(record):
                        if not lanes.accepts(record.key, record.seq):
                            await self._await_room(record.key, record.seq)
                        item = Item(record.seq, self._type(record))
                        depth = lanes.admit(record.key, item, record.time, clock.now())
                        if cache and 0 < depth <= CACHED_DEPTH:
                            self._unsent.put((self._name, record.seq), (record, data), len(data))
                        self._noted = record.seq
                    elif type(record) is Change or record.seq > self._noted + UNCOMMITTED_NOTES:
                        lanes.changed, self._noted = True, record.seq
                    lanes.position = Position.of(record)
                self._moved()

    async def _await_room(self, key: str, seq: int) -> None:
        self.warm = True
        self._moved()
        while not self.lanes.accepts(key, seq):
            self.room.clear()
            await self.room.wait()
