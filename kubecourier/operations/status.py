"""What `status` shows. These types are its JSON, so a field may be added but never changed."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from kubecourier.broker.backlog import Backlog, live_cursor, measure
from kubecourier.broker.errors import LogChanged
from kubecourier.broker.members import owner
from kubecourier.operations import diagnosis
from kubecourier.operations.diagnosis import Finding
from kubecourier.operations.errors import UnknownTrigger
from kubecourier.operations.store import Store, Trigger
from kubecourier.schemas.conditions import Reason
from kubecourier.schemas.state import Control, Cursor, Member, Progress, Report

AT_ONCE = 32  # triggers


class _Shown(Struct, frozen=True, rename="camel"):
    pass


class Replica(_Shown, frozen=True):
    role: str
    name: str
    release: str
    ready: bool
    trouble: str
    triggers: int  # how many of those shown it owns


class Owners(_Shown, frozen=True):
    bridge: str | None
    relay: str | None


class HeldObject(_Shown, frozen=True):
    object: str
    sequence: int
    waiting: int
    attempts: int
    failing_seconds: float | None
    reason: str
    error: str


class Replay(_Shown, frozen=True):
    id: str
    source: str
    finished: int
    total: int
    function: str | None


class TriggerStatus(_Shown, frozen=True):
    trigger: str
    kind: str
    resource: str | None
    target: str | None
    state: str  # the first finding's reason, else Delivering or NoTarget
    paused: bool
    backlog: int
    backlog_age_seconds: float | None
    held_objects: int
    held: list[HeldObject]  # the oldest few
    dead_letters: int
    replays: list[Replay]
    owners: Owners
    findings: list[Finding]


class Status(_Shown, frozen=True):
    replicas: list[Replica]
    findings: list[Finding]
    triggers: list[TriggerStatus]


async def gather(store: Store, triggers: Sequence[Trigger]) -> Status:
    members = await store.members()
    shown: list[TriggerStatus] = []
    for start in range(0, len(triggers), AT_ONCE):
        batch = triggers[start : start + AT_ONCE]
        shown += await asyncio.gather(*(_describe(store, each, members) for each in batch))
    replicas = [
        Replica(
            role=member.role,
            name=member.name,
            release=member.release,
            ready=member.taking and not member.trouble,
            trouble=member.trouble,
            triggers=sum(getattr(each.owners, member.role) == member.name for each in shown),
        )
        for member in members
    ]
    return Status(replicas, diagnosis.of_services(members), shown)


async def _describe(store: Store, trigger: Trigger, members: Sequence[Member]) -> TriggerStatus:
    record, uid, catalog = trigger.record, trigger.ref.uid, store.catalog
    target = record.target
    control = catalog.controls.get(uid) or Control()
    letters = await trigger.letters.count()
    progress, cursor, backlog = await trigger.progress(), Cursor(), Backlog()
    if progress is None or progress.log != record.log:
        progress = Progress(log=record.log)
    if target:
        with suppress(UnknownTrigger, LogChanged):  # it has no log, and its findings say why
            log = await trigger.log()
            cursor = live_cursor(log, progress)
            backlog = await measure(log, cursor)
    findings = diagnosis.of_trigger(
        record,
        members,
        report=catalog.reports.get(uid) or Report(),
        paused=control.paused,
        held=progress.held,
        jobs=control.jobs,
        letters=letters,
        refusal=catalog.refused.get(uid),
    )
    healthy = Reason.DELIVERING if target else Reason.NO_TARGET
    since = {hole.seq: hole.failing_since for hole in cursor.holes}
    return TriggerStatus(
        trigger=str(trigger),
        kind=trigger.ref.kind,
        resource=record.spec.scope.qualified if record.spec else None,
        target=str(target) if target else None,
        state=findings[0].reason if findings else healthy.value,
        paused=control.paused,
        backlog=backlog.events,
        backlog_age_seconds=_age(backlog.oldest),
        held_objects=progress.failing,
        held=[
            HeldObject(
                object=held.key,
                sequence=held.seq,
                waiting=held.waiting,
                attempts=held.attempts,
                failing_seconds=_age(since.get(held.seq)),
                reason=held.problem.reason,
                error=held.problem.message,
            )
            for held in progress.held
        ],
        dead_letters=letters,
        replays=[
            Replay(
                id=job.id,
                source=job.source,
                finished=progress.jobs.get(job.id, Cursor()).finished,
                total=job.total,
                function=job.function or None,
            )
            for job in control.jobs
        ],
        owners=_owners(trigger, progress, members),
        findings=findings,
    )


def _owners(trigger: Trigger, progress: Progress, members: Sequence[Member]) -> Owners:
    if trigger.record.deleted is not None:
        return Owners(None, None)
    bridge = owner(members, "bridge", trigger.ref)
    # During a handover the relay that holds the lease is not yet the one that should.
    holder = next((member for member in members if member.id == progress.owner), None)
    relay = holder or owner(members, "relay", trigger.ref, trigger.record.target)
    return Owners(bridge.name if bridge else None, relay.name if relay else None)


def _age(timestamp: float | None) -> float | None:
    return None if timestamp is None else round(max(0, time.time() - timestamp), 3)
