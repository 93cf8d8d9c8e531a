"""Appends what the diff decides to a trigger's log, and reads the last states that it needs."""

from collections.abc import Iterable
from typing import TypeAlias

from kubecourier.bridge import metrics
from kubecourier.bridge.diff import Diff, Difference, Draft, Step
from kubecourier.bridge.status import Status
from kubecourier.bridge.trimmer import Trimmer
from kubecourier.broker.writer import LogWriter
from kubecourier.cel.budget import CpuBudget
from kubecourier.schemas.events import EventType
from kubecourier.schemas.index import Entry
from kubecourier.schemas.records import Change, Stored
from kubecourier.schemas.triggers import Spec
from kubecourier.service.cache import Cache
from kubecourier.service.tracing import Tracer

# Recovery reads a snapshot and then at most this many records, or a quarter as many as objects.
SNAPSHOT_EVERY = 2000

# By log, object uid and resourceVersion. One serves all triggers, so that it has one bound.
LastStates: TypeAlias = Cache[tuple[str, str, str], bytes]


class Recorder:
    def __init__(
        self,
        spec: Spec,
        writer: LogWriter,
        trimmer: Trimmer,
        status: Status,
        last_states: LastStates,
        tracer: Tracer | None,
    ) -> None:
        self.index = writer.index
        self._writer = writer
        self._trimmer = trimmer
        self._status = status
        self._last_states = last_states
        self._tracer = tracer
        self._cpu_budget = CpuBudget(writer.log.info.trigger.namespace)
        self._stored = {type: status.series.of(metrics.STORED, type) for type in EventType}
        self._when_errors = status.series.of(metrics.WHEN_ERRORS) if spec.filter.when else None

    async def record(self, diff: Diff, steps: Iterable[Step]) -> None:
        for step in steps:
            if self._trimmer.may_be_full and not await self._trimmer.make_room():
                with self._status.showing(self._trimmer.full):
                    await self._trimmer.await_room()
            async with self._trimmer.writing:
                if isinstance(step, Difference):
                    await self._append(await self._draft(diff, step), keep=diff.reads_old)
                else:
                    await self._writer.append(step)

    async def flush(self, *, snapshot: bool = False) -> None:
        """Return once NATS has confirmed all that was recorded."""
        index = self.index
        async with self._trimmer.writing:
            since = index.end.seq - index.snapshot_start
            if snapshot or since > max(SNAPSHOT_EVERY, len(index.objects) // 4):
                await self._writer.snapshot()
            await self._writer.flush()

    async def _draft(self, diff: Diff, difference: Difference) -> Draft:
        entry = diff.needs_last_state(difference)
        last_state = await self._last_state(entry) if entry else None
        if self._when_errors is None:
            return diff.draft(difference, last_state)
        async with self._cpu_budget.spend():
            draft = diff.draft(difference, last_state)
        if draft.when_failed:
            self._when_errors.inc()
        return draft

    async def _append(self, draft: Draft, *, keep: bool) -> None:
        record = draft.record
        for warning in draft.warnings:
            self._status.warn(warning)
        if isinstance(record, Change):
            await self._append_event(record, draft)
        else:
            await self._writer.append(record, draft.body)
        if keep and isinstance(record, Stored) and record.key in self.index.objects:
            key = self._writer.log.id, record.uid, record.version
            self._last_states.put(key, draft.body, len(draft.body))

    async def _append_event(self, event: Change, draft: Draft) -> None:
        if draft.old_body:
            event.before = await self._writer.append_parts(draft.old_body)
        if self._tracer:
            trigger = str(self._writer.log.info.trigger)
            attributes = {"kubecourier.trigger": trigger, "kubecourier.object": event.key}
            with self._tracer.span(f"store {event.type}", attributes) as span:
                event.traceparent = span.traceparent
                await self._writer.append(event, draft.body)
        else:
            await self._writer.append(event, draft.body)
        self._stored[event.type].inc()

    async def _last_state(self, entry: Entry) -> bytes | None:
        log = self._writer.log
        if body := self._last_states.take((log.id, entry.uid, entry.version)):
            return body
        await self._writer.flush()
        found = await log.body(entry.seq)
        return found[1] if found else None
