"""Marks deleted triggers, which stops their deliveries, and removes what they stored once
`--retention` has passed."""

import asyncio
import time

from msgspec.structs import replace

from kubecourier.bridge.roster import Roster
from kubecourier.bridge.settings import Settings
from kubecourier.broker.catalog import Catalog
from kubecourier.broker.errors import NoRoom
from kubecourier.broker.letters import Letters
from kubecourier.broker.stream import Stream
from kubecourier.schemas.backoff import Backoff
from kubecourier.schemas.conditions import TriggerError
from kubecourier.schemas.state import TriggerRecord
from kubecourier.schemas.triggers import Ref
from kubecourier.service.logs import logger
from kubecourier.service.tasks import WorkQueue

AT_ONCE = 16


class Janitor:
    def __init__(self, settings: Settings, catalog: Catalog, roster: Roster) -> None:
        self.pending = WorkQueue()
        self._settings = settings
        self._catalog = catalog
        self._roster = roster
        self._expiries: dict[str, float] = {}

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            soonest = min(self._expiries.values(), default=None)
            uids, _ = await self.pending.take(None if soonest is None else soonest - time.time())
            uids |= {uid for uid, expiry in self._expiries.items() if expiry <= time.time()}
            orphans = [record for uid in uids if (record := self._orphan(uid))]
            failed: list[str] = []
            for start in range(0, len(orphans), AT_ONCE):
                async with asyncio.TaskGroup() as group:
                    for record in orphans[start : start + AT_ONCE]:
                        group.create_task(self._tend(record, failed))
            if failed:
                await asyncio.sleep(backoff.next())
                self.pending.add(*failed)
            else:
                backoff.reset()

    def _orphan(self, uid: str) -> TriggerRecord | None:
        self._expiries.pop(uid, None)
        record = self._catalog.triggers.get(uid)
        if record is None or uid in self._catalog.refused:
            return None
        # A trigger that is known to be deleted needs no list: its CRD may have gone with it.
        roster = self._roster
        gone = roster.lacks(record.ref) or (record.deleted and uid not in roster.triggers)
        namespaces = self._settings.namespaces
        return record if gone and (not namespaces or record.ref.namespace in namespaces) else None

    async def _tend(self, record: TriggerRecord, failed: list[str]) -> None:
        try:
            if record.deleted is None:
                await self._mark(record.ref)
            elif (expiry := record.deleted + self._settings.retention) > time.time():
                self._expiries[record.ref.uid] = expiry
            else:
                await self._remove(record)
        except TriggerError:
            failed.append(record.ref.uid)

    async def _mark(self, ref: Ref) -> None:
        triggers = self._catalog.tables.triggers
        record, revision = await triggers.get(ref.uid)
        # Another replica may have met a trigger that this one's watch has yet to show.
        if record and not record.deleted and await self._roster.is_deleted(ref):
            try:
                await triggers.put(ref.uid, replace(record, deleted=time.time()), revision)
            except NoRoom:
                # Trimming writes before it frees, so this is an operator's only way to make room.
                await self._delete_events(ref.uid)
                raise
            logger.info("the trigger was deleted", trigger=str(ref))

    async def _remove(self, record: TriggerRecord) -> None:
        tables, uid = self._catalog.tables, record.ref.uid
        if (await tables.triggers.get(uid))[0] not in (record, None):
            return
        await self._delete_events(uid)
        await tables.progress.erase(uid)
        # The trigger's record last: while it is there, a crash here is made good.
        for table in (tables.controls, tables.reports, tables.triggers):
            await table.update(uid, lambda _: None)
            await table.erase(uid)
        logger.info("removed a deleted trigger's log", trigger=str(record.ref))

    async def _delete_events(self, uid: str) -> None:
        broker = self._catalog.broker
        await Stream(broker, broker.names.log_stream(uid)).delete()
        await Letters(broker, uid).stream.delete()
