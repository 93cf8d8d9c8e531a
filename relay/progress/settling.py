"""Sees to it that a job leaves its receiver on the truth.

While a job deals with an object, no live event of that object is sent. So the log is consulted
just before each request: whatever is stored after that moment is sent live, and later. If the log
already holds a newer event, the job's last event of that object stays in its lane for a second
request, which carries the newest. A relay that dies between the two makes both again.
"""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager

from msgspec.structs import replace

from kubecourier.broker.errors import LogChanged, StreamMissing
from kubecourier.broker.log import Log
from kubecourier.relay.progress.jobs import DeadLetterRetry, Source, source_of
from kubecourier.relay.progress.newest import Newest
from kubecourier.relay.progress.readers import Reader
from kubecourier.relay.scheduling.track import Arrival, Chunk, Payload
from kubecourier.schemas.events import Event, EventType
from kubecourier.schemas.state import Cursor, Hole, Job
from kubecourier.service.logs import logger


class JobReader(Reader):
    def __init__(self, log: Log, cursor: Cursor, job: Job) -> None:
        super().__init__(log, cursor)
        self._job = job
        self._source: Source | None = None
        own_range = job.log == log.id and job.source != "letters"
        self._own = Newest(log, max(job.first, cursor.floor) if own_range else 1)
        self._previous: Newest | None = None
        # All of these hold the sequences of lanes' first events.
        self._outdated: dict[int, str] = {}  # the newest event of this object must follow
        self._settling: dict[int, str] = {}  # the turn of that newest event has come
        self._delivered: set[int] = set()  # the outdated event itself has been delivered
        self._left_out: set[int] = set()

    async def holes(self) -> list[tuple[Hole, Arrival]]:
        job, log = self._job, self._log
        if job.source == "letters":
            self._source = DeadLetterRetry(log, job)
            return []
        with self._unless_previous_is_gone():
            if job.previous:
                log = await Log.open(log.stream.broker, job.previous)
                self._previous = Newest(log, max(job.first, self._cursor.floor))
            self._source = await source_of(job, log, self._cursor)
            return await self._source.holes()
        return []

    async def behind(self, holes: list[tuple[Hole, Arrival]]) -> list[Arrival]:
        with self._unless_previous_is_gone():
            return await self._source.behind(holes) if self._source else []
        return []

    async def chunks(self) -> AsyncGenerator[Chunk, None]:
        if self._source:
            with self._unless_previous_is_gone():
                async with aclosing(self._source.chunks()) as chunks:
                    async for chunk in chunks:
                        yield chunk
                return
        yield Chunk([], last=True)

    async def event(self, seq: int, cached: Payload | None, *, old: bool) -> Event | None:
        await self._own.catch_up()
        event = None
        with self._unless_previous_is_gone():
            if self._previous:
                await self._previous.catch_up()
            if seq in self._settling:
                event = await self._newest_event(self._settling[seq], old=old)
            else:
                event = await self._stored_event(seq, cached, old=old)
        # A SYNCED that is retried keeps its number, which says what it may remove.
        if event is None or event.type is EventType.SYNCED or not self._own.sync:
            return event
        if event.type is not EventType.DELETED and not self._is_known(event.key):
            self._left_out.add(seq)  # it would bring back a row that no DELETED removes
            return None
        # With an older number, a SYNCED would remove the row that this request writes.
        return replace(event, sync=self._own.sync)

    async def delivered(self, seq: int) -> None:
        if seq in self._outdated:
            self._delivered.add(seq)
        elif self._source and (seq in self._delivered or seq not in self._settling):
            await self._source.delivered(seq)

    def note_missing(self, seq: int) -> None:
        if seq not in self._left_out:
            super().note_missing(seq)

    def needs_another_request(self, seq: int) -> bool:
        self._left_out.discard(seq)
        if seq in self._outdated:
            self._settling[seq] = self._outdated.pop(seq)
            return True
        self._settling.pop(seq, None)
        self._delivered.discard(seq)
        return False

    async def _stored_event(self, seq: int, cached: Payload | None, *, old: bool) -> Event | None:
        source = self._source
        event = await source.event(seq, cached, old=old) if source else None
        if source is None or event is None:
            return None
        key = event.key
        if self._job.source == "current":
            event = await self._own.state(key) or await self._own.event(key, old=old)
            if event is None:
                self._left_out.add(seq)  # it has gone, and a filter has dropped its DELETED
                return None
        if self._job.settles and source.is_last(key, seq) and self._is_outdated(event):
            self._outdated[seq] = key
        return event

    def _is_outdated(self, event: Event) -> bool:
        return any(
            newest.sequence(event.key) > (event.sequence if event.log == newest.log.id else 0)
            for newest in (self._own, self._previous)
            if newest
        )

    def _is_known(self, key: str) -> bool:
        return self._own.is_member(key) or bool(self._own.sequence(key))

    async def _newest_event(self, key: str, *, old: bool) -> Event | None:
        newest = self._previous if self._previous and not self._own.sequence(key) else self._own
        return await newest.event(key, old=old)

    @contextmanager
    def _unless_previous_is_gone(self) -> Iterator[None]:
        """A deleted trigger's log can expire at any time. The job then has no more to send."""
        try:
            yield
        except (LogChanged, StreamMissing):
            if not self._job.previous:
                raise
            trigger = str(self._log.info.trigger)
            logger.warning("a replay's log has gone", trigger=trigger, replay=self._job.id)
