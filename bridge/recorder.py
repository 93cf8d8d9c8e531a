"""Compares what is seen with the index, and appends each difference: as an event if the
trigger's filters admit it, and else as a note."""

from collections.abc import Callable

import msgspec

from kubecourier.bridge import metrics
from kubecourier.bridge.context import Context
from kubecourier.bridge.discovery import Resource
from kubecourier.bridge.filters import Filters
from kubecourier.bridge.source import Seen
from kubecourier.bridge.trimmer import Trimmer
from kubecourier.broker.writer import LogWriter
from kubecourier.cel.expressions import ExpressionError
from kubecourier.schemas.events import EventType
from kubecourier.schemas.index import Entry
from kubecourier.schemas.records import Change, Forgotten, Record, State
from kubecourier.schemas.triggers import Spec
from kubecourier.service.cpu_budget import CpuBudget
from kubecourier.service.metrics import Series

# Recovery reads a snapshot and then at most this many records, or a quarter as many as objects.
SNAPSHOT_EVERY = 2000


class Recorder:
    def __init__(
        self,
        context: Context,
        spec: Spec,
        writer: LogWriter,
        trimmer: Trimmer,
        series: Series,
        warn: Callable[[str], None],
    ) -> None:
        self.index = writer.index
        self._context = context
        self._writer = writer
        self._trimmer = trimmer
        self._warn = warn
        self._filters = Filters(spec.filter)
        self._cpu_budget = CpuBudget(writer.log.info.trigger.namespace)
        self._untargeted = spec.target is None
        self._copies_old = spec.sends_old_object
        self._needs_old = self._copies_old or self._filters.needs_old
        self._stored = {type: series.of(metrics.STORED, type) for type in EventType}
        self._when_errors = series.of(metrics.WHEN_ERRORS) if spec.filter.when else None

    async def present(
        self, resource: Resource, seen: Seen, *, resume: str = "", silent: bool = False
    ) -> None:
        """Record that an object is in the scope. With `silent`, its ADDED is only noted."""
        entry = self.index.objects.get(seen.key)
        if entry and entry.uid != seen.uid:
            await self.missing(resource, seen.key)
            entry = None
        if entry is None:
            await self._record(EventType.ADDED, resource, seen, resume, silent=silent)
        elif entry.version != seen.version:
            await self._record(EventType.MODIFIED, resource, seen, resume)

    async def deleted(self, resource: Resource, seen: Seen, *, unselected: bool) -> None:
        """Record that a watch saw an object go."""
        entry = self.index.objects.get(seen.key)
        if entry and entry.uid == seen.uid:  # or else it is a repeat
            await self._record(
                EventType.DELETED, resource, seen, seen.resume, unselected=unselected
            )

    async def missing(self, resource: Resource, key: str, *, unselected: bool = False) -> None:
        """Record that an object went unseen. Its last known state stands for it."""
        async with self._trimmer.writing:
            entry = self.index.objects[key]
            body = await self._last_state(entry) or _tombstone(resource, key, entry)
        seen = Seen("", key, entry.uid, entry.version, "", body)
        await self._record(EventType.DELETED, resource, seen, "", unselected=unselected)

    async def note(self, record: Record) -> None:
        if self._trimmer.suspect:
            await self._trimmer.make_room()
        async with self._trimmer.writing:
            await self._writer.append(record)

    async def flush(self, *, snapshot: bool = False) -> None:
        """Return once all that was recorded counts."""
        index = self.index
        async with self._trimmer.writing:
            since = index.end.seq - index.snapshot_start
            if snapshot or since > max(SNAPSHOT_EVERY, len(index.objects) // 4):
                await self._writer.snapshot()
            await self._writer.flush()

    async def _record(
        self,
        type: EventType,
        resource: Resource,
        seen: Seen,
        resume: str,
        *,
        silent: bool = False,
        unselected: bool = False,
    ) -> None:
        if self._trimmer.suspect:
            await self._trimmer.make_room()
        body = self._filters.omit(seen.body)
        async with self._trimmer.writing:
            entry = self.index.objects.get(seen.key)
            old = await self._last_state(entry) if entry and self._needs_old else None
            if not silent and await self._admits(type, body, old):
                change = Change(
                    key=seen.key,
                    kind=resource.kind,
                    uid=seen.uid,
                    version=seen.version,
                    resume=resume,
                    type=type,
                    unselected=unselected,
                    untargeted=self._untargeted,
                    previous=entry.seq if entry else 0,
                    cluster=self._context.settings.cluster_name,
                )
                await self._append_event(change, body, old)
            elif type is EventType.DELETED:
                await self._writer.append(Forgotten(seen.key, resume))
            else:
                state = State(
                    key=seen.key,
                    kind=resource.kind,
                    uid=seen.uid,
                    version=seen.version,
                    resume=resume,
                    last_event=entry.last_event if entry else 0,
                )
                await self._writer.append(state, body)
        if self._needs_old and type is not EventType.DELETED:
            self._context.bodies.put((self._writer.log.id, seen.uid, seen.version), body, len(body))

    async def _append_event(self, change: Change, body: bytes, old: bytes | None) -> None:
        if old and self._copies_old:
            change.before = await self._writer.append_parts(self._filters.omit(old))
        if tracer := self._context.tracer:
            trigger = str(self._writer.log.info.trigger)
            attributes = {"kubecourier.trigger": trigger, "kubecourier.object": change.key}
            with tracer.span(f"store {change.type}", attributes) as span:
                change.traceparent = span.traceparent
                await self._writer.append(change, body)
        else:
            await self._writer.append(change, body)
        self._stored[change.type].inc()

    async def _admits(self, type: EventType, body: bytes, old: bytes | None) -> bool:
        if self._when_errors is None:
            return self._filters.admits(type, body, old)
        async with self._cpu_budget.spend():
            try:
                return self._filters.admits(type, body, old)
            except ExpressionError as error:
                self._when_errors.inc()
                self._warn(f"spec.when {error}. Such a change does not match")
                return False

    async def _last_state(self, entry: Entry) -> bytes | None:
        log = self._writer.log
        if body := self._context.bodies.take((log.id, entry.uid, entry.version)):
            return body
        await self._writer.flush()
        found = await log.body(entry.seq)
        return found[1] if found else None


def _tombstone(resource: Resource, key: str, entry: Entry) -> bytes:
    """All that is known of an object whose record someone has removed from the log."""
    namespace, _, name = key.rpartition("/")
    metadata = {"name": name, "uid": entry.uid, "resourceVersion": entry.version}
    metadata |= {"namespace": namespace} if namespace else {}
    return msgspec.json.encode(
        {"kind": resource.kind, "apiVersion": resource.api_version, "metadata": metadata}
    )
