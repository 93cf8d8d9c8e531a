"""Keeps a log within `--retention` and `--max-bytes`.

A trim removes the log's beginning. It never takes what the relay still needs, and it first
carries each live object's last state to the end, as a note.
"""

import asyncio
import random
import time
import zlib
from contextlib import aclosing
from typing import NamedTuple

from kubecourier.bridge.metrics import LOG_BYTES
from kubecourier.bridge.settings import Settings
from kubecourier.broker.backlog import live_cursor
from kubecourier.broker.catalog import Catalog
from kubecourier.broker.letters import Letters
from kubecourier.broker.writer import LogWriter
from kubecourier.schemas import deltas
from kubecourier.schemas.conditions import Problem, Reason
from kubecourier.schemas.index import Entry
from kubecourier.schemas.records import Change, Part, Position, Snapshot, State, Stored
from kubecourier.schemas.state import Control, Report
from kubecourier.schemas.units import format_size
from kubecourier.service.metrics import Series

# A trim aims this far below the limit, and a full trigger waits for this much room, so that
# neither happens with every event.
TRIM_TO, RESUME_AT = 0.75, 0.9
LEAST_GAIN = 0.05
# How long a writer waits for the relay to make room, before the trigger counts as full.
PATIENCE, POLL, POLL_WHEN_FULL = 2.0, 0.1, 1.0
# A log without events is rewritten once its outdated notes outweigh the live ones, and this.
WASTE_BYTES = 256 << 10
FULL = (
    "--max-bytes ({}) is filled by dead letters, and by all that was stored since the oldest event "
    "that waits or is being replayed. The watch is paused, and catches up when there is room. "
    "Mend the function, or see kubecourier status, skip, dead drop and replay --cancel"
)


class _Cut(NamedTuple):
    seq: int  # the first record to keep
    offset: int  # bytes ever appended before it
    freed: int  # of those that count against the limit
    events: bool  # whether any goes


class Trimmer:
    def __init__(
        self, settings: Settings, catalog: Catalog, writer: LogWriter, *, delivered: bool
    ) -> None:
        """With `delivered`, stored counts as delivered."""
        self.writing = asyncio.Lock()  # held by whoever appends, from reading the index on
        self.full = Problem(Reason.BACKLOG_FULL.value, FULL.format(format_size(settings.max_bytes)))
        self._catalog = catalog
        self._retention = settings.retention
        self._writer = writer
        self._log = writer.log
        self._uid = writer.log.info.trigger.uid
        self._delivered = delivered
        self._limit = settings.max_bytes
        self._trimming = asyncio.Lock()
        self._trimmed = 0  # bytes that the log has lost at its beginning
        self._letters = 0
        self._report: Report | None = None  # as of when the dead letters were measured
        self._fruitless = (0, 0)  # the floor and the log's end, when a trim was last not worth it

    async def start(self, series: Series) -> None:
        series.of(LOG_BYTES).set_function(lambda: self.usage)
        first = (await self._log.state()).first_seq
        if first > 1:
            async with aclosing(self._log.scan(first, self._writer.index.end.seq)) as records:
                record = await anext(records)
            inline = record.size if isinstance(record, Stored) and not record.parts else 0
            self._trimmed = record.offset - inline
        await self._measure_letters()

    @property
    def usage(self) -> int:
        return self._history + self._letters

    @property
    def may_be_full(self) -> bool:
        """Whether `make_room` must come before the next record."""
        report = self._catalog.reports.get(self._uid)
        return self.usage >= self._limit or report is not self._report

    async def make_room(self) -> bool:
        """Return False if there is none for a while."""
        await self._measure_letters()
        if self.usage >= self._limit:
            deadline = time.monotonic() + PATIENCE
            while not await self._has_room():
                if time.monotonic() > deadline:
                    return False
                await asyncio.sleep(POLL)
        return True

    async def await_room(self) -> None:
        while not await self._has_room():  # noqa: ASYNC110
            await asyncio.sleep(POLL_WHEN_FULL)

    async def _has_room(self) -> bool:
        await self._measure_letters()
        async with self._trimming:
            floor = await self._floor()
            state = floor, self._writer.index.end.seq
            if self.usage > RESUME_AT * self._limit and state != self._fruitless:
                cut = await self._choose(floor, self.usage - int(TRIM_TO * self._limit), horizon=0)
                # A trim writes notes itself, so to trim for the sake of a few would never end.
                if cut and (cut.events or cut.freed >= LEAST_GAIN * self._limit):
                    await self._trim(cut)
                else:
                    self._fruitless = state
        return self.usage <= RESUME_AT * self._limit

    async def run(self) -> None:
        """Remove what is older than the retention."""
        retention, index = self._retention, self._writer.index
        while True:
            await asyncio.sleep(min(max(retention / 10, 1), 3600) * random.uniform(0.5, 1))
            async with self._trimming:
                horizon, oldest = time.time() - retention, await self._log.first_event(1)
                if oldest is None:
                    if self._history > max(WASTE_BYTES, index.noted):
                        floor = await self._floor()
                        await self._trim(await self._choose(floor, self._history, horizon))
                elif oldest.time < horizon and oldest.seq < (floor := await self._floor()):
                    await self._trim(await self._choose(floor, 0, horizon))

    @property
    def _history(self) -> int:
        index = self._writer.index
        return max(0, index.offset - self._trimmed - index.noted - index.snapshot_bytes)

    async def _measure_letters(self) -> None:
        self._report = self._catalog.reports.get(self._uid)
        self._letters = (await Letters(self._catalog.broker, self._uid).state()).bytes

    async def _end(self) -> Position:
        async with self.writing:
            await self._writer.flush()
            return self._writer.index.end

    async def _floor(self) -> int:
        """Return the first sequence that the relay may still need."""
        end = await self._end()
        floors = [end.seq + 1]
        tables = self._catalog.tables
        progress, _ = await tables.progress.get(self._uid)
        control, _ = await tables.controls.get(self._uid)
        live = live_cursor(self._log, progress)
        # An idle relay does not commit that it has read past notes, so go by events.
        if not self._delivered and (live.holes or live.position.events != end.events):
            needed = await self._log.first_event(live.floor)
            floors.append(needed.seq if needed else live.floor)
        for job in (control or Control()).jobs:
            if job.log == self._log.id and job.source != "letters":
                cursor = progress.jobs.get(job.id) if progress else None
                floors.append(max(job.first, cursor.floor if cursor else 0))
        return min(floors)

    async def _trim(self, cut: _Cut | None) -> None:
        if cut is None:
            return
        await self._carry(cut.seq)
        async with self.writing:
            if self._writer.index.snapshot_start < cut.seq:
                await self._writer.snapshot()
            await self._writer.flush()
        await self._log.state()  # a purge names only the stream, which may hold another log by now
        await self._log.stream.remove_before(cut.seq)
        self._trimmed = cut.offset

    async def _choose(self, floor: int, excess: int, horizon: float) -> _Cut | None:
        """Return where to cut so that `excess` bytes go, and all that is older than `horizon`."""
        index, cut, freed, kept, events = self._writer.index, None, 0, 0, False
        follows_cut = False
        async with aclosing(self._log.scan(1, (await self._end()).seq)) as records:
            async for record in records:
                if cut and follows_cut:  # readers take a log's first record for one that counts
                    cut, follows_cut = cut._replace(seq=record.seq), False
                if record.seq >= floor or (freed >= excess and record.time >= horizon):
                    break
                if type(record) is Part:
                    continue  # parts stay with the record that follows them
                entry = index.objects.get(record.key) if isinstance(record, State) else None
                if entry and entry.seq == record.seq:
                    kept += entry.noted
                    continue
                if type(record) is Snapshot and record.parts.first == index.snapshot_start:
                    kept += record.size
                freed = record.offset - self._trimmed - kept
                events = events or type(record) is Change
                cut, follows_cut = _Cut(record.seq + 1, record.offset, freed, events), True
        return cut

    async def _carry(self, cut: int) -> None:
        objects = self._writer.index.objects
        if not any(entry.seq < cut for entry in objects.values()):
            return
        async with aclosing(self._log.read(1, cut - 1)) as batches:
            async for batch in batches:
                async with self.writing:
                    for record, data in batch:
                        if not isinstance(record, Stored):
                            continue
                        entry = objects.get(record.key)
                        if entry and entry.seq == record.seq:
                            await self._note(record, data, entry)
        # A consumer's replica can lack records. None may go on its word alone.
        for key in [key for key, entry in objects.items() if entry.seq < cut]:
            async with self.writing:
                entry = objects.get(key)
                if entry and entry.seq < cut and (found := await self._log.body(entry.seq)):
                    await self._note(*found, entry)

    async def _note(self, record: Stored, data: bytes, entry: Entry) -> None:
        if event := await self._log.event(record, data):
            body = deltas.apply(event.body, entry.delta)
            note = State(
                key=record.key,
                kind=record.kind,
                uid=record.uid,
                version=entry.version,
                checksum=zlib.crc32(body) if entry.checksum else 0,
                last_event=entry.last_event,
            )
            await self._writer.append(note, body)
