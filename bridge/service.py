"""The bridge's process: it runs a worker for each trigger that it owns."""

import asyncio
import secrets

from kubecourier import __version__
from kubecourier.bridge import metrics
from kubecourier.bridge.api import REQUEST_TIMEOUT, Api
from kubecourier.bridge.context import Context
from kubecourier.bridge.credentials import BadKubeconfig
from kubecourier.bridge.discovery import Discovery
from kubecourier.bridge.feeds import Feeds
from kubecourier.bridge.janitor import Janitor
from kubecourier.bridge.roster import Roster
from kubecourier.bridge.settings import Settings
from kubecourier.bridge.source import WATCH_GRACE
from kubecourier.bridge.worker import Worker
from kubecourier.broker.catalog import Catalog
from kubecourier.broker.client import Broker
from kubecourier.broker.members import Members
from kubecourier.broker.writer import SOUND_REPLICAS
from kubecourier.schemas.state import Member
from kubecourier.schemas.triggers import Ref
from kubecourier.service import tracing
from kubecourier.service.health import Health
from kubecourier.service.logs import logger
from kubecourier.service.runtime import CannotStart, serving
from kubecourier.service.tasks import Crew, Pending, alongside

EVERY_TRIGGER = ""
OLD_CLUSTER = (
    "a NATS cluster of this release can lose events after a node has been frozen: "
    f"upgrade to {'.'.join(map(str, SOUND_REPLICAS))} or later"
)


async def serve(settings: Settings) -> None:
    metrics.LOG_LIMIT.set(settings.max_bytes)
    # What silences a watch silences the idle connections beside it too.
    patience = min(max(settings.watch_timeout + WATCH_GRACE, 10), REQUEST_TIMEOUT)
    health = Health()
    try:
        async with (
            Api.connect(settings.kubeconfig, settings.context, patience) as api,
            serving(settings.listen, health) as stop,
            asyncio.TaskGroup() as group,
        ):
            await Bridge(settings, api, health, group).run(stop)
    except BadKubeconfig as error:
        raise CannotStart(str(error)) from None


class Bridge:
    def __init__(
        self, settings: Settings, api: Api, health: Health, group: asyncio.TaskGroup
    ) -> None:
        broker = Broker(settings.nats, f"kubecourier bridge {settings.replica_name}")
        me = Member(
            id=secrets.token_hex(6),
            name=settings.replica_name,
            role="bridge",
            release=__version__,
            taking=False,
            namespaces=settings.namespaces,
        )
        self._health = health
        self._pending = Pending()
        self._crew: Crew[Worker] = Crew(group, self._pending.add)
        self._context = Context(
            settings=settings,
            api=api,
            discovery=Discovery(api),
            roster=Roster(api, settings, self._pending.add),
            feeds=Feeds(group, settings.watch_timeout),
            broker=broker,
            catalog=Catalog(broker, self._pending.add),
            members=Members(broker, me, self._review_all),
            tracer=tracing.from_environment("kubecourier-bridge"),
        )
        self._janitor = Janitor(self._context)
        health.changed = self._review_all

    async def run(self, stop: asyncio.Event) -> None:
        context, health = self._context, self._health
        report = health.check("nats")

        def connected(trouble: str) -> None:
            report(trouble)
            replicated = context.settings.stream_replicas > 1
            if not trouble and replicated and context.broker.connection.version < SOUND_REPLICAS:
                logger.warning(OLD_CLUSTER)

        async with alongside(context.broker.run(connected)):
            async with alongside(
                context.catalog.run(health.check("catalog"), context.settings.stream_replicas),
                context.members.run(),
                *context.roster.loops(health),
                self._janitor.run(),
                self._assign(),
            ):
                await stop.wait()
            await self._crew.end()
            await context.members.leave()

    def _review_all(self) -> None:
        self._pending.add(EVERY_TRIGGER)

    async def _assign(self) -> None:
        context = self._context
        while True:
            uids = await self._pending.take()
            if EVERY_TRIGGER in uids:
                taking = context.roster.reachable and self._health.passes("catalog")
                context.members.describe(taking=taking, trouble=self._health.trouble)
                uids.update(context.roster.triggers, context.catalog.triggers, self._crew.workers)
            self._janitor.pending.add(*uids)
            for uid in uids:
                trigger, worker = context.roster.triggers.get(uid), self._crew.workers.get(uid)
                if trigger is None or not self._serves(trigger.ref, already=bool(worker)):
                    if worker:
                        self._crew.cancel(uid)
                elif worker:
                    worker.notice(trigger)
                else:
                    worker = Worker(context, trigger)
                    self._crew.start(uid, worker, worker.run())

    def _serves(self, trigger: Ref, *, already: bool) -> bool:
        members = self._context.members
        if members.known and members.owner("bridge", trigger):
            return members.mine(trigger)
        # No replica can do the work. It is still somebody's job to say why.
        troubled = self._health.fails("nats") or self._health.fails("catalog")
        return already or (troubled and self._context.roster.surveyed)
