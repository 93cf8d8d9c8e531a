"""The readers of jobs, which send stored events again."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from kubecourier.broker.letters import Letters
from kubecourier.broker.log import Log
from kubecourier.relay.progress.readers import Reader
from kubecourier.relay.scheduling.lanes import Item
from kubecourier.relay.scheduling.track import Arrival, Chunk, Payload
from kubecourier.schemas import deltas
from kubecourier.schemas.events import Event, EventType
from kubecourier.schemas.records import Change, Deltas, Forgotten, Stored
from kubecourier.schemas.state import Cursor, Hole, Job, Letter


class Replay(Reader):
    """The events of a range of the log."""

    def __init__(self, log: Log, cursor: Cursor, job: Job) -> None:
        super().__init__(log, cursor)
        self._job = job

    def _wants(self, record: Stored) -> bool:
        return type(record) is Change and self._matches(record)

    def _matches(self, record: Stored) -> bool:
        job = self._job
        return job.key in ("", record.key) and (not job.types or self._type(record) in job.types)

    async def _last(self) -> int:
        """A log that NATS has lost, in whole or in part, has no more to give."""
        if self._job.log != self._log.id:
            return 0
        return min(self._job.last, (await self._log.state()).last_seq)

    async def _read(self) -> AsyncGenerator[Chunk, None]:
        start = self._position if self._position.seq else self._job.first
        async with aclosing(self._log.read(start, await self._last())) as batches:
            async for batch in batches:
                yield self._chunk(batch)


class Current(Replay):
    """Each live object's last state in a range of the log, as ADDED."""

    def __init__(self, log: Log, cursor: Cursor, job: Job) -> None:
        super().__init__(log, cursor, job)
        self._last_states: dict[str, int] = {}
        self._deltas: dict[str, bytes] = {}

    async def behind(self, holes: list[tuple[Hole, Arrival]]) -> list[Arrival]:
        return []  # an object has only one event here

    async def event(self, seq: int, cached: Payload | None, *, old: bool) -> Event | None:
        event = await super().event(seq, cached, old=False)
        if event is None:
            return None
        body = deltas.apply(event.body, self._deltas.get(event.key, b""))
        return replace(event, type=EventType.ADDED, origin="list", body=body)

    def _wants(self, record: Stored) -> bool:
        return self._last_states.get(record.key) == record.seq

    def _type(self, record: Stored) -> EventType:
        return EventType.ADDED

    async def _read(self) -> AsyncGenerator[Chunk, None]:
        first = max(self._job.first, self._cursor.floor - 1)
        async with aclosing(self._log.scan(first, await self._last())) as records:
            async for record in records:
                match record:
                    case Change(type=EventType.DELETED) | Forgotten():
                        self._last_states.pop(record.key, None)
                    case Stored() if record.member and self._matches(record):
                        self._last_states[record.key] = record.seq
                        self._deltas.pop(record.key, None)
                    case Deltas():
                        self._deltas |= {state.key: state.data for state in record.states}
        async with aclosing(super()._read()) as chunks:
            async for chunk in chunks:
                yield chunk


class DeadLetterRetry(Reader):
    """Dead letters. One that is delivered is removed, so the rest are all there is to remember."""

    def __init__(self, log: Log, cursor: Cursor, job: Job) -> None:
        super().__init__(log, Cursor())
        self._job = job
        self._letters = Letters(log.stream.broker, log.info.trigger.uid)
        self._found: list[Letter] = []  # each has its place here, from 1, as its sequence

    async def event(self, seq: int, cached: Payload | None, *, old: bool) -> Event | None:
        return await self._letters.event(self._found[seq - 1])

    async def delivered(self, seq: int) -> None:
        await self._letters.drop(self._found[seq - 1].id)

    async def _read(self) -> AsyncGenerator[Chunk, None]:
        async with aclosing(self._letters.scan()) as letters:
            self._found = [
                letter
                async for letter in letters
                if any(first <= letter.number <= last for first, last in self._job.letters)
            ]
        # Letters outlive a lost log, and those are older than any of this one.
        self._found.sort(key=lambda it: (it.event.log == self._log.id, it.event.sequence))
        events = enumerate((letter.event for letter in self._found), 1)
        yield Chunk([Arrival(it.key, Item(seq, it.type), it.timestamp) for seq, it in events])


def reader_of(job: Job, log: Log, cursor: Cursor) -> Reader:
    if job.source == "letters":
        return DeadLetterRetry(log, cursor, job)
    return (Current if job.source == "current" else Replay)(log, cursor, job)
