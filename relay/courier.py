"""Sees one send through: reads the event, makes the request, and tells the lane what came of it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from kubecourier.broker.errors import BrokerError, LogChanged
from kubecourier.broker.letters import Letters
from kubecourier.broker.log import Log
from kubecourier.cel.budget import CpuBudget
from kubecourier.cel.expressions import ExpressionError
from kubecourier.relay import clock
from kubecourier.relay.config import DeliveryConfig
from kubecourier.relay.context import Context
from kubecourier.relay.metrics import Meters
from kubecourier.relay.progress.committer import Committer
from kubecourier.relay.scheduling.cooldowns import LEAD, Cooldowns
from kubecourier.relay.scheduling.lanes import Send
from kubecourier.relay.scheduling.outcomes import Answer, Outcome
from kubecourier.relay.targets.sender import Sender
from kubecourier.relay.tracks import Track
from kubecourier.schemas.backoff import Backoff
from kubecourier.schemas.events import Event
from kubecourier.schemas.state import Letter
from kubecourier.service.logs import logger

T = TypeVar("T")


class Courier:
    def __init__(
        self, context: Context, log: Log, committer: Committer, cooldowns: Cooldowns, meters: Meters
    ) -> None:
        self.under_way: set[object] = set()  # the tasks whose request has gone out
        self.buried = 0  # dead letters made or removed, so that others can tell a change
        self._context = context
        self._log = log
        self._trigger = str(log.info.trigger)
        self._committer = committer
        self._cooldowns = cooldowns
        self._meters = meters
        self._cpu_budget = CpuBudget(log.info.trigger.namespace)

    async def carry(self, orders: DeliveryConfig, track: Track, send: Send) -> Answer | None:
        """Return the answer, if there was a request."""
        lanes, function = track.lanes, track.function
        sender = orders.sender(function)
        old = orders.spec.sends_old_object
        event = await self._insist(lambda: track.event(send.seq, old=old))
        if event is None or sender is None:
            logger.warning(
                "an event has been removed from NATS", trigger=self._trigger, seq=send.seq
            )
            lanes.finish(send)
            return None
        if send.doomed:
            await self._bury(event, send, send.doomed, function)
            lanes.finish(send)
            return None
        cooling = (
            await self._cooldown_key(orders, event) if orders.cooldown and not track.job else ""
        )
        body, headers = await sender.render(event, track.job.id if track.job else "")
        headers["X-Courier-Attempt"] = str(send.attempt)
        if cooling and not await self._claim(cooling, send, orders.cooldown):
            if send.retrying:  # it had the key once, and must end as delivered or a dead letter
                lanes.postpone(send, self._cooldowns.ends(cooling), clock.now())
            else:
                lanes.skipped += 1
                lanes.finish(send)
            return None
        if send.replaces and not cooling:
            await self._committer.barrier()
        while not self._committer.leased:
            await self._committer.barrier()

        self.under_way.add(task := asyncio.current_task())
        try:
            answer = await self._post(sender, event, body, headers)
            self._meters.attempts[answer.outcome].inc()
            if cooling:
                self._cooldowns.claim(cooling, send.seq, 0, orders.cooldown, clock.now())
            if answer.outcome is Outcome.DELIVERED:
                await self._delivered(track, send, event)
            elif lanes.exhausted(send, answer, clock.now()):
                await self._bury(event, send, answer, function)
                lanes.finish(send, failing=answer.outcome is Outcome.FAILED)
            else:
                lanes.retry(send, answer, clock.now())
        finally:
            self.under_way.discard(task)
        return answer

    async def _post(
        self, sender: Sender, event: Event, body: bytes, headers: dict[str, str]
    ) -> Answer:
        tracer = self._context.tracer
        if tracer is None:
            return await sender.post(event, body, headers)
        attributes = {
            "kubecourier.trigger": self._trigger,
            "kubecourier.object": event.key,
            "kubecourier.event.id": event.id,
        }
        with tracer.span(f"deliver {event.type}", attributes, event.traceparent) as span:
            answer = await sender.post(event, body, headers | {"traceparent": span.traceparent})
            span.error = answer.problem.message if answer.problem else ""
        return answer

    async def _delivered(self, track: Track, send: Send, event: Event) -> None:
        if track.job:
            await self._insist(lambda: track.delivered(send.seq))
            self.buried += track.job.source == "letters"
        else:
            self._meters.latency.observe(max(0, time.time() - event.timestamp))
        self._meters.delivered.inc()
        track.lanes.finish(send)

    async def _cooldown_key(self, orders: DeliveryConfig, event: Event) -> str:
        key = f"object {event.key}"
        if orders.cooldown_key:
            async with self._cpu_budget.spend():
                with suppress(ExpressionError):
                    key = f"key {orders.cooldown_key.text(event.type, event.body, event.old_body)}"
        return key

    async def _claim(self, key: str, send: Send, period: float) -> bool:
        """Commit a claim that lasts a whole period from a request that starts now."""
        while self._cooldowns.claim(
            key, send.seq, send.replaces, period + LEAD, now := clock.now()
        ):
            await self._committer.barrier()
            if clock.now() < now + LEAD and self._committer.leased:
                return True
        return False

    async def _bury(self, event: Event, send: Send, answer: Answer, function: str) -> None:
        error = answer.problem.message if answer.problem else "it was never sent"
        letter = Letter(
            event=event,
            buried=time.time(),
            attempts=send.attempt,
            status=answer.status,
            error=f"skipped by an operator; {error}" if send.doomed else error,
            answer=answer.text,
            function=function,
        )
        letters = Letters(self._context.broker, self._log.info.trigger.uid)
        await self._insist(lambda: letters.store(letter, self._log.replicas))
        self.buried += 1
        logger.warning("dead letter", trigger=self._trigger, id=letter.id, cause=letter.error)

    async def _insist(self, operation: Callable[[], Awaitable[T]]) -> T:
        backoff = Backoff(longest=4)
        while True:
            try:
                return await operation()
            except LogChanged:
                raise
            except BrokerError as error:
                if backoff.failures == 3:
                    logger.warning(
                        "an event waits for NATS", trigger=self._trigger, cause=str(error)
                    )
                await self._context.broker.pause(backoff.next())
