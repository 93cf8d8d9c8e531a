"""Seeded writers of headless Services.

Both kinds of trigger can watch those, and the answer to a deletion tells its exact version. No
fault touches the writers' own connection, so the history holds no write of unknown outcome.
"""

import asyncio
import random
import time
from contextlib import asynccontextmanager

from kubecourier.sandbox import manifests
from kubecourier.sandbox.kube import KubeError
from tests.chaos.history import SELECTOR, STEP, State, Write
from tests.chaos.triggers import NAMESPACE

SERVICES = f"/api/v1/namespaces/{NAMESPACE}/services"
WRITERS, NAMES_EACH, LONGEST_BURST = 4, 30, 12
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
        for _ in range(WRITERS):
            await self._turns.acquire()
        try:
            yield
        finally:
            for _ in range(WRITERS):
                self._turns.release()

    async def put(self, name, *, port=80, selected=True):
        """Creates or changes an object, and returns how many events that makes due."""
        step = len(self._writes.get(name, ())) + 1
        service = manifests.manifest(
            "v1",
            "Service",
            NAMESPACE,
            name,
            labels=SELECTOR if selected else dict.fromkeys(SELECTOR, "no"),
            annotations={STEP: str(step)},
            managedFields=[{}],  # ends their tracking, which is much of a write's cost
        )
        service["spec"] = {"clusterIP": "None", "ports": [{"port": port}]}
        if name not in self._objects:
            return await self._request(name, "POST", SERVICES, service)
        service["metadata"]["resourceVersion"] = str(self._writes[name][-1].version)
        return await self._request(name, "PUT", f"{SERVICES}/{name}", service)

    async def delete(self, name):
        return await self._request(name, "DELETE", f"{SERVICES}/{name}")

    async def _write(self, chance, names, rate, done):
        # A few objects are hot, so that their lanes are never empty; others rest through a gap.
        weights = [1 / (rank + 2) for rank in range(len(names))]
        while not done():
            began, due = time.monotonic(), 0
            for _ in range(chance.randint(1, LONGEST_BURST)):
                due += await self._change(chance, chance.choices(names, weights)[0])
            await asyncio.sleep(began + due / rate - time.monotonic())

    async def _change(self, chance, name):
        change = chance.choices(list(CHANGES), list(CHANGES.values()))[0]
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
        async with self._turns:
            began = time.monotonic()
            answer = await self._insist(method, path, body)
            old = self._objects.pop(name, None)
            if method != "DELETE":
                self._objects[name] = State.of(answer)
            write = Write(
                int(answer["metadata"]["resourceVersion"]), self._objects.get(name), began
            )
            self._writes.setdefault(name, []).append(write)
        due = sum(len(trigger.events(old, write.state)) for trigger in self._strict)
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
    return [f"w{writer}-{number}" for number in range(NAMES_EACH)]
