"""Tells operators how a trigger's deliveries go: in its report, its gauges and the log."""

import asyncio
import itertools
import time
from contextlib import suppress

from kubecourier.broker import backlog
from kubecourier.broker.errors import BrokerError
from kubecourier.broker.letters import Letters
from kubecourier.broker.log import Log
from kubecourier.relay.context import Context
from kubecourier.relay.dispatcher import Dispatcher
from kubecourier.relay.metrics import Meters
from kubecourier.relay.scheduling.lanes import Lane
from kubecourier.relay.scheduling.outcomes import Outcome
from kubecourier.schemas.conditions import Problem
from kubecourier.schemas.state import Report
from kubecourier.schemas.triggers import Ref
from kubecourier.service.logs import logger
from kubecourier.service.tasks import wait

# Trouble that is over within this time is not reported.
INTERVAL = 1.0
# A backlog takes requests to measure, so one that lasts is measured only every so many rounds.
MEASURE_EVERY = 5
# Operators drop dead letters without telling the relay.
RECOUNT_LETTERS = 10.0


async def publish(context: Context, trigger: Ref, report: Report) -> None:
    before = context.catalog.reports.get(trigger.uid, Report())
    if report == before:
        return
    await context.catalog.tables.reports.update(trigger.uid, lambda _: report)
    if not report.problem:
        if before.problem:
            logger.info("delivering again", trigger=str(trigger))
    elif not before.problem or before.problem.reason != report.problem.reason:
        reason, cause = report.problem.reason, report.problem.message
        logger.warning("not delivering", trigger=str(trigger), reason=reason, cause=cause)


class Reporter:
    def __init__(self, context: Context, log: Log, dispatcher: Dispatcher, meters: Meters) -> None:
        self._context = context
        self._log = log
        self._dispatcher = dispatcher
        self._meters = meters
        self._letters = Letters(context.broker, log.info.trigger.uid)
        self._dead_letters = 0
        self._counted = (-1, 0.0)  # the courier's tally and the time, at the last count
        self._oldest: float | None = None
        meters.backlog_age.set_function(lambda: max(0, time.time() - (self._oldest or 1e18)))

    async def run(self) -> None:
        """An idle trigger costs nothing here."""
        dispatcher = self._dispatcher
        while True:
            for round in itertools.count():
                await asyncio.sleep(INTERVAL)
                dispatcher.active.clear()
                with suppress(BrokerError):
                    await self._report()
                    if round % MEASURE_EVERY == 0 or not dispatcher.busy:
                        await self._measure()
                    if not dispatcher.busy:
                        break
            await wait(dispatcher.active, RECOUNT_LETTERS if self._dead_letters else None)

    async def _report(self) -> None:
        tally, now = self._dispatcher.courier.buried, time.monotonic()
        overdue = self._dead_letters and now - self._counted[1] > RECOUNT_LETTERS
        if tally != self._counted[0] or overdue:
            self._dead_letters, self._counted = await self._letters.count(), (tally, now)
            self._meters.dead_letters.set(self._dead_letters)
        problem, replay = self._problem()
        report = Report(problem=problem, replay=replay, dead_letters=self._dead_letters)
        await publish(self._context, self._log.info.trigger, report)

    def _problem(self) -> tuple[Problem | None, str]:
        """Return the live events' problem, or else a replay's, with its id."""
        failing = self._dispatcher.failing()
        self._meters.held.set(sum(map(len, failing.values())))
        sender = self._dispatcher.orders.sender()
        if sender and sender.obstacle:
            return sender.obstacle, ""
        shown = self._context.catalog.reports.get(self._log.info.trigger.uid, Report()).problem
        for replay, lanes in failing.items():
            if problems := [_blame(lane) for lane in sorted(lanes, key=lambda it: -it.answered)]:
                # The newest, unless the one shown still holds: conditions should not flicker.
                return shown if shown in problems[:20] else problems[0], replay
        return None, ""

    async def _measure(self) -> None:
        lanes = self._dispatcher.live.lanes
        found = await backlog.measure(self._log, lanes.cursor()) if lanes else backlog.Backlog()
        self._meters.backlog.set(found.events)
        self._oldest = found.oldest


def _blame(lane: Lane) -> Problem | None:
    """Name the object, if the answer says anything about it."""
    answer = lane.answer
    if answer and answer.problem and answer.outcome is Outcome.FAILED:
        return Problem(answer.problem.reason, f"for {lane.key}, {answer.problem.message}")
    return answer.problem if answer else None
