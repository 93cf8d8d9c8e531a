"""Serves one trigger, for as long as this relay owns it.

While NATS is away a worker waits, and forgets nothing. It starts over only if its log or its
lease is no longer the same.
"""

import asyncio
import time
from contextlib import suppress

from msgspec.structs import replace

from kubecourier.broker.errors import BrokerError, LogChanged
from kubecourier.broker.log import Log
from kubecourier.relay import reporter
from kubecourier.relay.config import DeliveryConfig
from kubecourier.relay.context import Context
from kubecourier.relay.dispatcher import Dispatcher
from kubecourier.relay.metrics import Meters
from kubecourier.relay.progress.lease import Lease
from kubecourier.relay.reporter import Reporter
from kubecourier.schemas.backoff import Backoff
from kubecourier.schemas.conditions import TriggerError
from kubecourier.schemas.records import Position
from kubecourier.schemas.state import Control, Cursor, Progress, Report
from kubecourier.schemas.triggers import Ref, Spec
from kubecourier.service.logs import logger
from kubecourier.service.tasks import alongside, as_trigger_error, wait

# Beyond the drain itself, for the last owner's commit.
HANDOVER_GRACE = 5.0
# Earlier failures are forgotten once deliveries have gone on for this long.
STEADY = 10.0


class Worker:
    def __init__(self, context: Context, trigger: Ref, log_id: str, spec: Spec) -> None:
        self.log_id = log_id
        self.stop = asyncio.Event()  # set it to finish what is under way, and hand over
        self._context = context
        self._trigger = trigger
        self._spec = spec
        self._noticed = asyncio.Event()
        self._backoff = Backoff()

    def notice(self, spec: Spec) -> None:
        """Hear that the spec, the operators' requests or the endpoints may have changed."""
        self._spec = spec
        self._noticed.set()

    async def run(self) -> None:
        meters = Meters(self._trigger)
        try:
            while not self.stop.is_set():
                began = time.monotonic()
                try:
                    await self._serve(meters)
                except Exception as error:
                    if time.monotonic() - began > STEADY:
                        self._backoff.reset()
                    await self._recover_from(error)
        finally:
            meters.remove()
            self._context.stalls.clear(self._trigger.uid)

    async def _serve(self, meters: Meters) -> None:
        context = self._context
        opened = await Log.open(context.broker, self._trigger.uid)
        if opened.id != self.log_id:
            raise LogChanged("the trigger's record names another log")
        orders = self._orders()
        lease = Lease(context.catalog.tables.progress, opened, context.me, context.stalls)
        patience = context.settings.drain_timeout + HANDOVER_GRACE
        progress = await lease.acquire(context.members, patience, self.stop)
        if progress is None:
            return
        dispatcher = Dispatcher(
            context, opened, lease, await self._rewind(opened, progress), orders, meters
        )
        async with alongside(
            self._pass_orders(dispatcher), Reporter(context, opened, dispatcher, meters).run()
        ):
            await dispatcher.run(self.stop)

    async def _rewind(self, log: Log, progress: Progress) -> Progress:
        """If NATS has lost the log's end, what was said of those sequences no longer holds."""
        live = await _rewound(log, progress.live)
        if live is not progress.live:

            def capped(control: Control | None) -> Control | None:
                return control and replace(
                    control,
                    bury=tuple(seq for seq in control.bury if seq <= live.position.seq),
                    discard=min(control.discard, live.position.seq),
                )

            if capped(self._control()) != self._control():
                await self._context.catalog.tables.controls.update(self._trigger.uid, capped)
                raise LogChanged("NATS has lost the events that were to be skipped")
        jobs = {id: await _rewound(log, cursor) for id, cursor in progress.jobs.items()}
        return replace(progress, live=live, jobs=jobs)

    async def _pass_orders(self, dispatcher: Dispatcher) -> None:
        while True:
            orders = dispatcher.orders
            if (orders.spec, orders.control) != (self._spec, self._control()):
                orders = self._orders()
            dispatcher.obey(orders)
            await wait(self._noticed, None)

    def _orders(self) -> DeliveryConfig:
        return DeliveryConfig(self._context, self._trigger, self._spec, self._control())

    def _control(self) -> Control:
        return self._context.catalog.controls.get(self._trigger.uid, Control())

    async def _recover_from(self, error: Exception) -> None:
        problem = as_trigger_error(error, self._trigger).problem
        logger.debug("starting over", trigger=str(self._trigger), cause=problem.message)
        if self._backoff.failures > 2 or not isinstance(error, BrokerError):
            known = self._context.catalog.reports.get(self._trigger.uid, Report())
            with suppress(TriggerError):
                await reporter.publish(
                    self._context, self._trigger, replace(known, problem=problem, replay="")
                )
        with suppress(TimeoutError):
            await asyncio.wait_for(self.stop.wait(), self._backoff.next())


async def _rewound(log: Log, cursor: Cursor) -> Cursor:
    """Read on from the first record that replaced the lost ones, if any were lost."""
    lost = cursor.position
    if await log.holds(lost):
        return cursor
    seq = await log.seek(lambda record: record.time > lost.time)
    last = await log.get(seq - 1) if seq > 1 else None
    position = Position.of(last[0]) if last else Position(seq - 1)
    return Cursor(position=position, holes=tuple(hole for hole in cursor.holes if hole.seq < seq))
