"""Feeds a trial from the API server, through the bridge's reflector. It only reads."""

import asyncio
from collections.abc import Callable

from kubecourier.bridge.diff import Diff
from kubecourier.bridge.namespaces import Selection
from kubecourier.kube.existence import present_versions
from kubecourier.kube.follower import Follower
from kubecourier.kube.observations import (
    Failed,
    ListBegan,
    Listed,
    ListEnded,
    Observation,
    Watched,
    Woken,
)
from kubecourier.kube.reflectors import Reflectors
from kubecourier.kube.source import Source
from kubecourier.service.tasks import alongside
from kubecourier.trial.recorder import MemoryRecorder

WATCH_SECONDS = 60.0


async def watch(
    source: Source, recorder: MemoryRecorder, warn: Callable[[str], None], *, follow: bool
) -> None:
    """Without `follow`, return after the first list."""
    diff, selection = recorder.new_diff(source.resource), None
    async with alongside() as group:
        reflectors = Reflectors(group, WATCH_SECONDS)
        with reflectors.follow(source) as follower:
            loops = []
            if labels := recorder.spec.scope.namespace_labels:
                selection = Selection(source, labels, recorder, diff)
                loops.append(selection.follow(reflectors, lambda: follower.offer(Woken())))
            async with alongside(*loops):
                if selection:
                    await selection.known()
                while follow or not recorder.index.settled:
                    observation = await _next(follower, source, recorder, diff)
                    if isinstance(observation, Failed):
                        if not recorder.index.settled:
                            raise observation.error
                        warn(str(observation.error))
                    await _record(observation, recorder, diff, selection)


async def _record(
    observation: Observation, recorder: MemoryRecorder, diff: Diff, selection: Selection | None
) -> None:
    match observation:
        case ListBegan():
            if selection and recorder.index.settled:
                await selection.remove_leavers()
            namespaces = set(selection.names) if selection else None
            await recorder.record(diff, diff.begin_list(recorder.now(), namespaces))
        case Listed(objects):
            await recorder.record(diff, diff.listed(objects))
        case ListEnded(version, look_up):
            await recorder.record(diff, diff.end_list(version, await look_up(diff.missing())))
        case Watched(changes):
            await recorder.record(diff, diff.watched(changes))
    if selection and recorder.index.resume and isinstance(observation, Woken | ListEnded):
        await selection.remove_leavers()
        await selection.add_entrants()


async def _next(
    follower: Follower, source: Source, recorder: MemoryRecorder, diff: Diff
) -> Observation:
    """Return the next observation, and fire timers until it comes. None fires within a list."""
    timers = diff.drafter.timers
    while timers and (due := timers.next_at) and recorder.index.resume:
        try:
            async with asyncio.timeout(due - recorder.now()):
                return await follower.next()
        except TimeoutError:
            keys = timers.take_due(recorder.now())
            versions = await present_versions(source, timers.to_look_up(keys))
            await recorder.record(diff, diff.fired(timers.confirm(keys, versions, recorder.now())))
    return await follower.next()
