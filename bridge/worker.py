"""Serves one trigger, for as long as this bridge owns it.

A worker is crash-only. It can be cancelled anywhere, and after any trouble with NATS it does what
a new process would: it reads the log again and opens a new epoch.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from msgspec.structs import replace

from kubecourier.bridge import metrics
from kubecourier.bridge.api import ApiError
from kubecourier.bridge.conditions import Conditions, Verdict
from kubecourier.bridge.context import Context
from kubecourier.bridge.recorder import Recorder
from kubecourier.bridge.roster import Trigger
from kubecourier.bridge.trimmer import Full, Trimmer
from kubecourier.bridge.watcher import Watcher
from kubecourier.broker.errors import BrokerError, Conflict, StreamMissing
from kubecourier.broker.log import Log
from kubecourier.broker.writer import LogWriter
from kubecourier.cel.specs import read_spec
from kubecourier.schemas.backoff import Backoff
from kubecourier.schemas.conditions import Problem, Reason, TriggerError
from kubecourier.schemas.kinds import KINDS
from kubecourier.schemas.state import TriggerRecord
from kubecourier.schemas.triggers import Spec
from kubecourier.service.logs import logger
from kubecourier.service.metrics import Series
from kubecourier.service.tasks import alongside, problem_of, wait

STARTING = Problem(Reason.STARTING.value, "the first list of its scope has not ended")
# A watch that breaks once is opened again, and nobody need hear of it.
PASSING = (Reason.API_UNAVAILABLE, Reason.BROKER_UNAVAILABLE)
# Earlier failures are forgotten once a watch has lasted this long.
STEADY = 3.0
AWAIT_ROOM = 1.0
WARNING_LIFE = 3600.0


class Worker:
    def __init__(self, context: Context, trigger: Trigger) -> None:
        self._context = context
        self._trigger = trigger
        self._ref = trigger.ref
        self._rivals = self._rival_uids()
        self._series = Series(trigger.ref)
        self._verdict: Verdict | None = None  # None until something is known
        self._conditions = Conditions(context, trigger.ref, lambda: self._verdict)
        self._claimed: TriggerRecord | None = None
        self._targeted = True
        self._warning, self._warned = "", 0.0
        self._backoff = Backoff()
        self._subscribed_since: float | None = None
        self._outdated = asyncio.Event()
        self._record_stale = asyncio.Event()

    async def run(self) -> None:
        try:
            async with alongside(self._conditions.run(), self._keep_record()):
                while True:
                    self._outdated.clear()
                    async with alongside(self._persist()):
                        await self._outdated.wait()
                    self._backoff.reset()
        finally:
            self._series.remove()

    def notice(self, trigger: Trigger) -> None:
        """Hear that something about the trigger may have changed, in Kubernetes or in NATS."""
        rivals = self._rival_uids()
        if not trigger.same_spec(self._trigger) or rivals != self._rivals:
            self._trigger, self._rivals, self._warning = trigger, rivals, ""
            self._outdated.set()
        self._conditions.stale.set()
        self._record_stale.set()

    async def _persist(self) -> None:
        while True:
            try:
                async with self._open() as (spec, writer):
                    await self._serve(spec, writer)
            except Exception as error:
                await self._recover_from(error)

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[tuple[Spec, LogWriter]]:
        """Take over the trigger's record and log.

        Both are read before the trigger is, and written on condition that they have not changed
        since. So a replica that was frozen cannot bring an old spec back.
        """
        context, uid = self._context, self._ref.uid
        tables, self._claimed = context.catalog.tables, None
        async with AsyncExitStack() as stack:
            async with context.openings.take():
                try:
                    await tables.catalog.check()
                except StreamMissing:  # NATS has only just come up, or come back empty
                    await tables.create(context.settings.stream_replicas)
                if refusal := context.catalog.refused.get(uid):
                    raise TriggerError(Reason.NEWER_FORMAT, refusal.message)
                found, revision = await tables.triggers.get(uid)
                try:
                    opened = await Log.open(context.broker, uid)
                    end = (await opened.state()).last_seq
                except StreamMissing:
                    end = 0
                await self._refresh()

                async def claim(**changes: object) -> None:
                    nonlocal found, revision
                    known = found or TriggerRecord(ref=self._ref, problem=STARTING)
                    record = replace(known, deleted=None, **changes)
                    if record != found:
                        found, revision = record, await tables.triggers.put(uid, record, revision)

                try:
                    spec = self._parse()
                except TriggerError as error:
                    await claim(problem=error.problem)
                    self._claimed = found
                    raise
                await claim(spec=spec)  # before the log, so that no log is ever without a record
                opened = await Log.ensure(
                    context.broker, self._ref, context.settings.stream_replicas
                )
                index = await opened.index(end)
                await claim(log=opened.id)
                writer = await stack.enter_async_context(LogWriter.open(opened, index, end))
                self._claimed = found
            yield spec, writer

    async def _refresh(self) -> None:
        trigger = await self._context.roster.fetch(self._ref)
        if trigger is None:
            self._context.roster.drop(self._ref.uid)
            await asyncio.Future()  # for the cancellation that follows
        else:
            self._trigger = trigger

    def _parse(self) -> Spec:
        def seniority(trigger: Trigger) -> tuple[str, bool, int, str]:
            # Creation times count whole seconds. Within one, whoever began first goes on.
            record = self._context.catalog.triggers.get(trigger.ref.uid)
            version = trigger.version
            return trigger.created, not (record and record.log), len(version), version

        for rival in self._context.roster.namesakes(self._ref):
            if seniority(rival) < seniority(self._trigger):
                raise TriggerError(
                    Reason.NAME_CONFLICT,
                    f"an older {rival.ref.kind} has this name: delete one of them",
                )
        spec = read_spec(KINDS[self._ref.kind], self._trigger.manifest)
        self._targeted = spec.target is not None
        return spec

    async def _serve(self, spec: Spec, writer: LogWriter) -> None:
        async def guard() -> None:
            await writer.failed.wait()
            await writer.flush()  # raises the cause

        context, series = self._context, self._series
        trimmer = Trimmer(context, writer, series, delivered=spec.target is None)
        await trimmer.start()
        recorder = Recorder(context, spec, writer, trimmer, series, self._warn)
        watcher = Watcher(context, self._trigger, spec, recorder, series.of(metrics.RELISTS))
        async with alongside(guard(), trimmer.run()):
            while True:
                try:
                    await watcher.run(self._subscribed)
                except BrokerError:
                    raise
                except Full as full:
                    self._show(full.problem)
                    while not await trimmer.has_room():  # noqa: ASYNC110
                        await asyncio.sleep(AWAIT_ROOM)
                except TriggerError as error:
                    await self._recover_from(error)

    async def _recover_from(self, error: Exception) -> None:
        since, self._subscribed_since = self._subscribed_since, None
        if since and time.monotonic() - since > STEADY:
            self._backoff.reset()
        problem = problem_of(error, self._ref)
        tolerated = 2 if isinstance(error, Conflict) else problem.reason in PASSING
        if self._backoff.failures >= tolerated:
            self._show(problem)
        pause = self._backoff.next()
        if isinstance(error, BrokerError) and self._backoff.failures > tolerated:
            await self._context.broker.pause(pause)
        elif problem.reason == Reason.INVALID_SPEC and not isinstance(error, ApiError):
            await asyncio.sleep(3 * pause)  # a change of the spec ends this wait
        else:
            await asyncio.sleep(max(pause, error.retry_after if isinstance(error, ApiError) else 0))

    def _subscribed(self) -> None:
        now = time.monotonic()
        self._subscribed_since = self._subscribed_since or now
        if now - self._warned > WARNING_LIFE:
            self._warning = ""
        self._show(None)

    def _warn(self, warning: str) -> None:
        self._warning, self._warned = self._warning or warning, time.monotonic()

    def _show(self, problem: Problem | None) -> None:
        before = self._verdict
        self._verdict = Verdict(self._trigger.generation, problem, self._warning, self._targeted)
        if self._verdict == before:
            return
        if problem is None and (before is None or before.problem):
            logger.info("watching", trigger=str(self._ref))
        elif problem and not (
            before and before.problem and before.problem.reason == problem.reason
        ):
            logger.warning(
                "not watching", trigger=str(self._ref), reason=problem.reason, cause=problem.message
            )
        if (
            problem is None or problem.reason != Reason.NAME_CONFLICT
        ):  # else the series is another's
            self._series.of(metrics.TRIGGER_READY).set(problem is None)
        self._conditions.stale.set()
        self._record_stale.set()

    async def _keep_record(self) -> None:
        """Keep the verdict in the trigger's record, and start anew if the rest of it is lost."""
        catalog, uid, backoff = self._context.catalog, self._ref.uid, Backoff()

        def lost(record: TriggerRecord | None) -> bool:
            ours = self._claimed
            return ours is not None and (
                record is None
                or replace(record, problem=ours.problem, warning=ours.warning) != ours
            )

        def judged(record: TriggerRecord | None) -> TriggerRecord | None:
            if record is None or self._verdict is None or lost(record):
                return record
            return replace(record, problem=self._verdict.problem, warning=self._verdict.warning)

        while True:
            await wait(self._record_stale, None)
            mirrored = catalog.triggers.get(uid)
            if judged(mirrored) == mirrored and not lost(mirrored):
                continue
            try:
                if lost(await catalog.tables.triggers.update(uid, judged)):
                    self._outdated.set()
                    await asyncio.sleep(backoff.next())  # another replica may be insisting
                else:
                    backoff.reset()
                    await asyncio.sleep(0.1)
            except TriggerError:
                await self._context.broker.pause(backoff.next())
                self._record_stale.set()

    def _rival_uids(self) -> list[str]:
        return [rival.ref.uid for rival in self._context.roster.namesakes(self._ref)]
