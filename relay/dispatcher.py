"""Delivers one log's events while this relay holds its lease.

It joins the pure parts to the world. Whenever anything has happened, `_dispatch` asks the pace
and the lanes what may be sent now, starts a courier for each, and asks for a commit if one is due.
"""

import asyncio
import heapq
import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from kubecourier.broker.errors import BrokerError
from kubecourier.broker.log import Log
from kubecourier.relay import clock
from kubecourier.relay.config import DeliveryConfig
from kubecourier.relay.context import Context
from kubecourier.relay.courier import Courier
from kubecourier.relay.jobs import TRACKS
from kubecourier.relay.metrics import Meters
from kubecourier.relay.progress.committer import Committer
from kubecourier.relay.progress.lease import Lease
from kubecourier.relay.scheduling.cooldowns import Cooldowns
from kubecourier.relay.scheduling.lanes import Lane, Send, Stage
from kubecourier.relay.scheduling.outcomes import Outcome
from kubecourier.relay.scheduling.throttle import Throttle
from kubecourier.relay.tracks import Track
from kubecourier.schemas.backoff import Backoff
from kubecourier.schemas.state import Control, Cursor, Held, Job, Progress
from kubecourier.service.tasks import alongside, cancel, wait

HELD_SHOWN = 20
LAST_COMMIT_TIMEOUT = 3.0


@dataclass
class _Way:
    """The requests to one target, whatever their tracks."""

    pace: Throttle = field(default_factory=Throttle)
    sending: dict[str, asyncio.Task[None]] = field(default_factory=dict)  # by object


class Dispatcher:
    def __init__(
        self,
        context: Context,
        log: Log,
        lease: Lease,
        progress: Progress,
        orders: DeliveryConfig,
        meters: Meters,
    ) -> None:
        self.orders = orders
        self.active = asyncio.Event()  # set whenever anything happens
        self.live = Track(log, None, progress.live, orders.policy, context.unsent, self._dispatch)
        self._tracks = {"": self.live}  # the jobs' by their ids. Live events come first
        self._context = context
        self._log = log
        self._lease = lease
        self._stored = progress
        self._meters = meters
        # By function, so that a replay to another one holds up no live event.
        self._ways: defaultdict[str, _Way] = defaultdict(_Way)
        self._cooldowns = Cooldowns(progress.cooldowns)
        self._committer = Committer(context.broker, lease, self._propose, self._committed)
        self.courier = Courier(context, log, self._committer, self._cooldowns, meters)
        self._group: asyncio.TaskGroup | None = None  # None while nothing may start
        self._dispatch_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._jobs_changed = asyncio.Event()

    async def run(self, stop: asyncio.Event) -> None:
        """Deliver until `stop`. Then finish the requests under way, commit, and let go."""
        await self.live.restore(self._stored.held)
        try:
            async with alongside(self._committer.run(), self.live.run(), self._jobs()) as group:
                self._group = group
                self.obey(self.orders)
                await stop.wait()
                self._group = None
                await self._drain()
        finally:
            self._group = None
            self._arm(math.inf)
        with suppress(BrokerError, TimeoutError):
            async with asyncio.timeout(LAST_COMMIT_TIMEOUT):
                await self._lease.commit(self._propose(), release=True)

    def obey(self, orders: DeliveryConfig) -> None:
        before, self.orders, now = self.orders, orders, clock.now()
        control = orders.control
        ours = control if control.log == self._log.id else Control()
        self.live.lanes.configure(orders.policy, ours.discard, frozenset(ours.bury), now)
        afresh = before.spec != orders.spec or before.control.paused != control.paused
        if afresh:
            for way in self._ways.values():
                way.pace.reset()
            self._cooldowns.current(orders.cooldown, now)
        for track in self._tracks.values():
            if track.job:
                track.lanes.configure(orders.replay_policy, 0, (), now)
            if afresh:
                track.lanes.hasten(now)
        self._meters.paused.set(control.paused)
        self._jobs_changed.set()
        self._dispatch()

    def failing(self) -> dict[str, list[Lane]]:
        return {id: list(track.lanes.failing()) for id, track in self._tracks.items()}

    @property
    def busy(self) -> bool:
        return any(track.lanes for track in self._tracks.values())

    def _dispatch(self) -> None:
        self._dispatch_due = False
        if self._group is None:
            return
        now, wake_at = clock.now(), math.inf
        for track in self._tracks.values():
            lanes = track.lanes
            lanes.wake(now)
            wake_at = min(wake_at, lanes.wake_at, self._send_from(track, self._group, now))
            if lanes.blocked:
                self._committer.at_once()
            elif lanes.changed:
                self._committer.soon()
            if lanes.skipped:
                self._meters.skipped.inc(lanes.skipped)
                lanes.skipped = 0
            if track.read_out and not lanes:
                self._jobs_changed.set()
            track.room.set()
        self.active.set()
        if wake_at < self._timer_at:
            self._arm(wake_at)

    def _send_from(self, track: Track, group: asyncio.TaskGroup, now: float) -> float:
        """Start what may start now, and return when more may."""
        function = track.function
        lanes, way = track.lanes, self._ways["" if self.orders.is_own(function) else function]
        pace, sending = way.pace, way.sending
        pace.concurrency, pace.rate = self.orders.policy.concurrency, self.orders.spec.delivery.rate
        while send := lanes.take(Stage.DOOMED, sending):
            sending[send.key] = group.create_task(self._carry(track, way, send))
        sender = self.orders.sender(function)
        if self.orders.control.paused or not track.warm or sender is None or sender.obstacle:
            return math.inf
        while (untried := lanes.has(Stage.FRESH)) or lanes.has(Stage.RETRY):
            if (free_at := pace.free_at()) > now:
                return free_at
            retry_at = pace.retry_at(untried=untried) if lanes.has(Stage.RETRY) else math.inf
            send = lanes.take(Stage.RETRY, sending) if retry_at <= now else None
            send = send or lanes.take(Stage.FRESH, sending)
            if send is None:
                return retry_at if retry_at > now else math.inf
            pace.begin(now, retrying=send.retrying)
            sending[send.key] = group.create_task(self._carry(track, way, send))
        return math.inf

    async def _carry(self, track: Track, way: _Way, send: Send) -> None:
        began = clock.now()
        answer = await self.courier.carry(self.orders, track, send)
        del way.sending[send.key]
        if not send.doomed:
            way.pace.end(retrying=send.retrying, sent=answer is not None)
        if answer:
            now = clock.now()
            way.pace.answered(send.key, answer, began, now, retry=send.retrying)
            if send.retrying and answer.outcome is Outcome.DELIVERED:
                track.lanes.hasten(now, only=Outcome.UNAVAILABLE)  # the target seems to be back
        if not self._dispatch_due:  # once for all the answers that came together
            self._dispatch_due = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _arm(self, wake_at: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = None, wake_at
        if wake_at < math.inf:
            delay = max(wake_at - clock.now(), 0.001)
            self._timer = asyncio.get_running_loop().call_later(delay, self._ring)

    def _ring(self) -> None:
        self._timer, self._timer_at = None, math.inf
        self._dispatch()

    def _propose(self) -> Progress:
        jobs = {job.id for job in self.orders.control.jobs}
        cursors = {id: cursor for id, cursor in self._stored.jobs.items() if id in jobs}
        cursors |= {id: track.lanes.propose() for id, track in self._tracks.items()}
        live = list(self.live.lanes.failing())
        self._stored = Progress(
            log=self._log.id,
            live=cursors.pop(""),
            jobs=cursors,
            cooldowns=self._cooldowns.current(self.orders.cooldown, clock.now()),
            held=tuple(
                Held(lane.key, lane.items[0].seq, len(lane.items), lane.attempts, problem)
                for lane in heapq.nsmallest(HELD_SHOWN, live, lambda lane: lane.items[0].seq)
                if lane.answer and (problem := lane.answer.problem)
            ),
            failing=len(live),
        )
        return self._stored

    def _committed(self) -> None:
        now = clock.now()
        for track in self._tracks.values():
            track.lanes.committed(now)
        self._dispatch()

    async def _drain(self) -> None:
        tasks = [task for way in self._ways.values() for task in way.sending.values()]
        for task in tasks:
            if task not in self.courier.under_way:
                cancel(task)
        if tasks:
            _, late = await asyncio.wait(tasks, timeout=self._context.settings.drain_timeout)
            for task in late:
                cancel(task)

    async def _jobs(self) -> None:
        """Keep a track for each job that operators have asked for, and strike off those done."""
        running: dict[str, asyncio.Task[None]] = {}
        backoff = Backoff(longest=4)
        async with alongside() as group:
            while True:
                await wait(self._jobs_changed, None)
                asked = {job.id: job for job in self.orders.control.jobs}
                for id in running.keys() - asked.keys():
                    cancel(running.pop(id))
                    self._end(id)
                try:
                    for id, job in asked.items():
                        if id not in running:
                            running[id] = group.create_task((await self._begin(job)).run())
                        elif self._tracks[id].read_out and not self._tracks[id].lanes:
                            await self._strike_off(job)
                    backoff.reset()
                except BrokerError:
                    await self._context.broker.pause(backoff.next())
                    self._jobs_changed.set()

    async def _begin(self, job: Job) -> Track:
        cursor, policy = self._stored.jobs.get(job.id, Cursor()), self.orders.replay_policy
        unsent = self._context.unsent
        track = TRACKS[job.source](self._log, job, cursor, policy, unsent, self._dispatch)
        await track.restore()
        self._tracks[job.id] = track
        return track

    def _end(self, id: str) -> None:
        function = self._tracks.pop(id).function
        if all(track.function != function for track in self._tracks.values()):
            self._ways.pop(function, None)
        self._committer.soon()

    async def _strike_off(self, job: Job) -> None:
        def without(control: Control | None) -> Control | None:
            jobs = tuple(other for other in (control.jobs if control else ()) if other.id != job.id)
            return control and replace(control, jobs=jobs)

        await self._context.catalog.tables.controls.update(self._log.info.trigger.uid, without)
