"""Seeded writers of headless Services, and of Widgets, a custom kind of the same shape.

Both kinds of trigger can watch Services, and the answer to a deletion tells its exact version. The
answer for a Widget does not, so Widgets are deleted only with their CRD. No fault touches the
writers' own connection, so the history holds no write of unknown outcome.
"""

import asyncio
import random
import time
from contextlib import asynccontextmanager

from kubecourier.sandbox import manifests
from kubecourier.sandbox.kube import KubeError
from tests.chaos.cluster import KINDS, NAMESPACE, PATHS, WIDGET_PREFIX, WIDGETS, resource_of
from tests.chaos.history import SELECTOR, STEP, State, Write

WRITERS, NAMES_EACH, LONGEST_BURST = 4, 30, 12
WIDGET_EVERY = 4  # of a writer's names
CHANGES = {"touch": 30, "reconfigure": 42, "relabel": 14, "delete": 14}


class Writers:
    def __init__(self, kube, history, triggers):
        self.due = 0  # events, not counting those of triggers that may skip some
        self.version = 0  # of the newest write
        self._kube = kube
        self._writes = history.writes
        self._strict = [trigger for trigger in triggers if not trigger.skips]
        self._objects = {}
        self._turns = asyncio.Semaphore(WRITERS)

    async def populate(self):
        """Makes some objects that are older than the triggers."""
        for writer in range(WRITERS):
            for name in _names(writer)[:3]:
                await self.put(name)

    async def run(self, seed, rate, done):
        """Makes `rate` events due each second, in bursts, until `done()`."""
        async with asyncio.TaskGroup() as group:
            for writer in range(WRITERS):
                chance = random.Random(f"{seed} writer {writer}")
                group.create_task(self._write(chance, _names(writer), rate / WRITERS, done))

    @asynccontextmanager
    async def paused(self):
        """Holds `run` back. The other methods still write."""
        for _ in range(WRITERS):
            await self._turns.acquire()
        try:
            yield
        finally:
            for _ in range(WRITERS):
                self._turns.release()

    async def burst(self, chance, count):
        """Makes that many random changes, to any writer's objects."""
        names = [name for writer in range(WRITERS) for name in _names(writer)[:WIDGET_EVERY]]
        for _ in range(count):
            await self._change(chance, chance.choice(names))

    async def put(self, name, *, port=80, selected=True):
        """Creates or changes an object, and returns how many events that makes due."""
        step = len(self._writes.get(name, ())) + 1
        path = PATHS[resource_of(name)]
        body = manifests.manifest(
            *KINDS[resource_of(name)],
            NAMESPACE,
            name,
            labels=SELECTOR if selected else dict.fromkeys(SELECTOR, "no"),
            annotations={STEP: str(step)},
            managedFields=[{}],  # ends their tracking, which is much of a write's cost
        )
        body["spec"] = {"clusterIP": "None", "ports": [{"port": port}]}
        if name not in self._objects:
            return await self._request(name, "POST", path, body)
        body["metadata"]["resourceVersion"] = str(self._writes[name][-1].version)
        return await self._request(name, "PUT", f"{path}/{name}", body)

    async def delete(self, name):
        return await self._request(name, "DELETE", f"{PATHS[resource_of(name)]}/{name}")

    def widgets_were_deleted(self, version, began):
        """Notes that the removal of their CRD deleted all Widgets, at or before that version."""
        for name in list(self._objects):
            if resource_of(name) == WIDGETS:
                self._record(name, Write(version, None, began))

    async def _write(self, chance, names, rate, done):
        # A few objects are hot, so that their lanes are never empty; others rest through a gap.
        weights = [1 / (rank + 2) for rank in range(len(names))]
        while not done():
            began, due = time.monotonic(), 0
            for _ in range(chance.randint(1, LONGEST_BURST)):
                async with self._turns:
                    due += await self._change(chance, chance.choices(names, weights)[0])
            await asyncio.sleep(began + due / rate - time.monotonic())

    async def _change(self, chance, name):
        change = chance.choices(list(CHANGES), list(CHANGES.values()))[0]
        if change == "delete" and resource_of(name) == WIDGETS:
            change = "relabel"
        port = chance.randint(1, 9999)
        match self._objects.get(name), change:
            case None, _:
                return await self.put(name, port=port, selected=chance.random() < 0.6)
            case state, "touch":
                return await self.put(name, port=state.port, selected=state.selected)
            case state, "reconfigure":
                return await self.put(name, port=port, selected=state.selected)
            case state, "relabel":
                return await self.put(name, port=state.port, selected=not state.selected)
            case _:
                return await self.delete(name)

    async def _request(self, name, method, path, body=None):
        began = time.monotonic()
        answer = await self._insist(method, path, body)
        state = None if method == "DELETE" else State.of(answer)
        version = int(answer["metadata"]["resourceVersion"])
        return self._record(name, Write(version, state, began, time.monotonic()))

    def _record(self, name, write):
        old = self._objects.pop(name, None)
        if write.state:
            self._objects[name] = write.state
        self._writes.setdefault(name, []).append(write)
        watching = [trigger for trigger in self._strict if trigger.watches(name)]
        due = sum(len(trigger.events(old, write.state)) for trigger in watching)
        self.due += due
        self.version = max(self.version, write.version)
        return due

    async def _insist(self, method, path, body):
        for _ in range(100):
            try:
                return await self._kube.request(method, path, body)
            except KubeError as error:
                if error.status != 429:  # a server that has just started; nothing was written
                    raise
            await asyncio.sleep(0.3)
        return await self._kube.request(method, path, body)


def _names(writer):
    names = []
    for number in range(NAMES_EACH):
        prefix = WIDGET_PREFIX if number % WIDGET_EVERY == 1 else "service-"
        names.append(f"{prefix}{writer}-{number}")
    return names
