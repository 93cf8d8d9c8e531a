"""Starts a reflector when a follower needs one, and ends it when its last follower leaves."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from kubecourier.kube.discovery import Resource
from kubecourier.kube.follower import Follower
from kubecourier.kube.reflector import Gathering, Reflector, State, Watching
from kubecourier.kube.source import Source
from kubecourier.schemas.triggers import Scope
from kubecourier.service.tasks import ExpiringSemaphore, cancel

# Each list holds two pages in memory, so only a few run at once. A list that takes long gives up
# its place among all, since it may be hanging. It never gives up its place among its resource's.
LISTS_AT_ONCE, LONG_LIST, LISTS_OF_ONE_RESOURCE = 8, 5.0, 4


class Reflectors:
    def __init__(self, group: asyncio.TaskGroup, window: float) -> None:
        self.window = window  # how long a watch lasts
        self.lists = ExpiringSemaphore(LISTS_AT_ONCE, LONG_LIST)
        self.lists_of: defaultdict[Resource, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(LISTS_OF_ONE_RESOURCE)
        )
        self.reflector_of: dict[Follower, Reflector] = {}
        self._group = group
        self._running: dict[Source, list[Reflector]] = {}
        self._expected: Counter[Scope] = Counter()

    @contextmanager
    def follow(self, source: Source, version: str = "") -> Iterator[Follower]:
        """Follow the changes after a version, or without one begin with a list."""
        follower = Follower(version)
        self.move([follower], self.serving(source, version))
        try:
            yield follower
        finally:
            self._detach(follower)

    @contextmanager
    def expect(self, scope: Scope) -> Iterator[None]:
        """Have lists of this scope wait for a follower that is on its way."""
        self._expected[scope] += 1
        try:
            yield
        finally:
            self._expected -= Counter([scope])

    def expects(self, source: Source) -> bool:
        wanted = source.resource.plural, source.labels, source.fields
        return any(
            (scope.resource, scope.labels, scope.fields) == wanted
            and (scope.namespace == source.namespace or not source.resource.namespaced)
            for scope in self._expected
        )

    def count_watches(self) -> int:
        return sum(each.opened is not None for each in set(self.reflector_of.values()))

    def senior(self, source: Source) -> Reflector | None:
        """Return the reflector whose watch has been open the longest."""
        watching = [each for each in self._running.get(source, ()) if each.opened]
        return min(watching, key=lambda each: each.opened or 0, default=None)

    def find(self, source: Source, version: str) -> Reflector | None:
        return next((each for each in self._running.get(source, ()) if each.serves(version)), None)

    def serving(self, source: Source, version: str) -> Reflector:
        state = Watching(version) if version else Gathering()
        return self.find(source, version) or self.start(source, state)

    def start(self, source: Source, state: State) -> Reflector:
        reflector = Reflector(self, source, state)
        reflector.task = self._group.create_task(reflector.run())
        self._running.setdefault(source, []).append(reflector)
        return reflector

    def move(self, followers: Collection[Follower], reflector: Reflector) -> None:
        for follower in list(followers):
            self._detach(follower)
            self.reflector_of[follower], follower.took = reflector, reflector.room
            reflector.followers.add(follower)
            reflector.room.set()
            if reflector.news:
                follower.offer(reflector.news)

    def _detach(self, follower: Follower) -> None:
        if (reflector := self.reflector_of.pop(follower, None)) is None:
            return
        reflector.followers.remove(follower)
        reflector.room.set()
        if not reflector.followers:
            cancel(reflector.task)
            self._running[reflector.source].remove(reflector)
            if not self._running[reflector.source]:
                del self._running[reflector.source]
