"""Follows a trigger's scope from the index's resume point, and has each observation recorded.

When a scope or a condition is edited, or a sync is asked for, a list follows. The changes until
that list still belong to the old scope. They are recorded first, unless it can no longer be read.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from kubecourier.bridge import metrics
from kubecourier.bridge.diff import Diff
from kubecourier.bridge.membership import Timers
from kubecourier.bridge.namespaces import Selection
from kubecourier.bridge.recorder import Recorder
from kubecourier.bridge.scopes import Scopes
from kubecourier.bridge.status import Status
from kubecourier.broker.errors import BrokerError
from kubecourier.kube.api import ApiError
from kubecourier.kube.discovery import Resource
from kubecourier.kube.existence import Existence, present_versions
from kubecourier.kube.follower import Follower
from kubecourier.kube.observations import (
    BOOKMARK,
    Failed,
    ListBegan,
    Listed,
    ListEnded,
    Observation,
    Subscribed,
    Watched,
    Woken,
    at_or_before,
)
from kubecourier.kube.reflectors import Reflectors
from kubecourier.kube.source import Source
from kubecourier.schemas.conditions import Reason, TriggerError
from kubecourier.schemas.triggers import Scope, Spec, While
from kubecourier.service.logs import logger
from kubecourier.service.tasks import alongside

_FOR_GOOD = (Reason.CROSS_NAMESPACE, Reason.FORBIDDEN, Reason.UNKNOWN_RESOURCE, Reason.INVALID_SPEC)
# After any other error the old scope gets this many tries, during which the new one waits.
OLD_SCOPE_TRIES = 4


class _Reading(NamedTuple):
    source: Source
    diff: Diff


class Intake:
    def __init__(
        self,
        scopes: Scopes,
        reflectors: Reflectors,
        recorder: Recorder,
        status: Status,
        new_diff: Callable[[Spec, Resource], Diff],
    ) -> None:
        self._scopes = scopes
        self._reflectors = reflectors
        self._recorder = recorder
        self._index = recorder.index
        self._status = status
        self._new_diff = new_diff
        self._old_scope_failures = 0
        self._follower: Follower | None = None
        self._relists = status.series.of(metrics.RELISTS)

    async def run(self, spec: Spec) -> None:
        """Return only by an error. After one that is not the broker's, it can be run again."""
        await self._recorder.catch_up()
        reading = await self._resolve(spec)
        selection, loops = None, [self._hear_requests()]
        if labels := spec.scope.namespace_labels:
            selection = Selection(reading.source, labels, self._recorder, reading.diff)
            loops.append(selection.follow(self._reflectors, self._wake))
        async with alongside(*loops):
            if selection:
                await selection.known()
            while True:
                await self._follow(spec, reading, selection)

    async def _follow(self, spec: Spec, reading: _Reading, selection: Selection | None) -> None:
        """Return when a new list is needed."""
        source, diff = reading
        diff.sync_request = self._status.sync_request
        old = None
        if self._index.scope and diff.edited and self._index.settled:
            if selection and self._index.scope == spec.scope:
                await selection.remove_leavers()
            with self._unless_unreadable():
                old = await self._resume_old_scope(self._as_indexed(spec, self._index.scope))
        version = "" if diff.edited else self._index.resume
        problem, watching = None, False
        with self._reflectors.follow(source, version) as self._follower:
            self._wake()
            while True:
                observation = await self._next(self._follower, source, diff)
                if isinstance(observation, ListBegan):
                    if old:
                        with self._unless_unreadable():
                            await self._finish_old_scope(old, source, observation.version)
                            self._old_scope_failures = 0
                        old = None
                    if selection and selection.is_ahead_of(observation.version):
                        return
                    if selection and self._index.settled and self._index.scope == spec.scope:
                        await selection.remove_leavers()
                await self._record(diff, observation, selection)
                match observation:
                    case Failed(error) if error.reason == Reason.UNKNOWN_RESOURCE:
                        raise error  # it may be served at another version now
                    case Failed(error):
                        problem, watching = error.problem, False
                    case Subscribed() | Watched():
                        problem, watching = None, True
                    case ListBegan():
                        watching = False
                if problem or watching:
                    self._status.show(problem or (selection.problem if selection else None))
                between_lists = self._index.resume and not diff.edited
                if between_lists and isinstance(observation, Woken | ListEnded):
                    if spec.sync and self._status.sync_request not in ("", diff.sync_request):
                        await self._recorder.catch_up()
                        return
                    if selection:
                        await selection.remove_leavers()
                        await selection.add_entrants()

    def _wake(self) -> None:
        if self._follower:
            self._follower.offer(Woken())

    async def _hear_requests(self) -> None:
        while True:
            await self._status.next_sync_request()
            self._wake()

    async def _next(self, follower: Follower, source: Source, diff: Diff) -> Observation:
        """Return the next observation, and fire timers until it comes. None fires within a list."""
        timers = diff.drafter.timers
        while timers and (due := timers.next_at) and self._index.resume and not diff.edited:
            if due <= time.time():
                await self._fire(timers, source, diff)
                due = timers.next_at or 0
            with suppress(TimeoutError):
                async with asyncio.timeout(due - time.time()):
                    return await follower.next()
        return await follower.next()

    async def _fire(self, timers: Timers, source: Source, diff: Diff) -> None:
        await self._recorder.catch_up()
        keys, versions = timers.take_due(time.time()), {}
        try:
            versions = await present_versions(source, timers.to_look_up(keys))
        except ApiError as error:
            if error.reason != Reason.API_UNAVAILABLE:  # which the reflector reports
                self._status.warn(f"spec.while has timers that wait, since {error}")
        await self._recorder.record(diff, diff.fired(timers.confirm(keys, versions, time.time())))
        await self._recorder.flush()

    async def _resolve(self, spec: Spec) -> _Reading:
        source = await self._scopes.resolve(self._status.ref, spec.scope)
        return _Reading(source, self._new_diff(spec, source.resource))

    async def _record(
        self, diff: Diff, observation: Observation, selection: Selection | None = None
    ) -> None:
        recorder = self._recorder
        match observation:
            case ListBegan():
                await recorder.catch_up()
                namespaces = set(selection.names) if selection else None
                await recorder.record(diff, diff.begin_list(time.time(), namespaces))
                if self._index.settled:
                    self._relists.inc()
            case Listed(objects):
                await recorder.record(diff, diff.listed(objects))
            case ListEnded(version, look_up):
                await recorder.record(diff, diff.end_list(version, await look_up(diff.missing())))
                await recorder.flush(snapshot=True)
            case Watched(changes):
                await recorder.record(diff, diff.watched(changes))
                await recorder.flush()

    def _as_indexed(self, spec: Spec, scope: Scope) -> Spec:
        """Return the spec with the scope, condition and sync that the index was made for."""
        rule = None
        if condition := self._index.condition:
            rule = replace(spec.filter.membership or While(""), condition=condition)
        filter = replace(spec.filter, membership=rule)
        return replace(spec, scope=scope, filter=filter, sync=bool(self._index.sync))

    async def _resume_old_scope(self, spec: Spec) -> _Reading:
        """Make sure of a resume point in the old scope, by a list if need be."""
        old = await self._resolve(spec)
        with self._reflectors.follow(old.source, self._index.resume) as follower:
            while not isinstance(observation := await follower.next(), Subscribed):
                if isinstance(observation, Failed):
                    raise observation.error
                await self._record(old.diff, observation)
        return old

    async def _finish_old_scope(self, old: _Reading, new: Source, until: str) -> None:
        if old.source.resource.plural != new.resource.plural:
            until = await old.source.present_version()  # their versions cannot be compared
        existence = Existence(old.source)
        # Only a short watch that brings nothing shows that a quiet scope has been read to its end.
        reached = self._index.resume  # which changes in unselected namespaces would not move
        while reached != until:
            before = reached
            async with aclosing(old.source.watch(before, 1, trusted=True)) as batches:
                async for batch in batches:
                    changes = [seen for seen in batch if seen.type != BOOKMARK]
                    due = [seen for seen in changes if at_or_before(seen.version, until)]
                    await existence.mark_unselected(due)
                    await self._record(old.diff, Watched(due))
                    await self._recorder.catch_up()
                    if len(due) < len(changes):
                        return
                    reached = due[-1].resume if due else reached
            if reached == before:
                return

    @contextmanager
    def _unless_unreadable(self) -> Iterator[None]:
        try:
            yield
        except BrokerError:
            raise
        except TriggerError as error:
            self._old_scope_failures += 1
            if error.reason not in _FOR_GOOD and self._old_scope_failures < OLD_SCOPE_TRIES:
                raise TriggerError(error.reason, f"for its previous scope, {error}") from None
            name = str(self._status.ref)
            logger.warning("giving up the previous scope", trigger=name, cause=str(error))
