"""The parts of a fault test: the objects that it changes, the services, and what a function got."""

import asyncio
import itertools
import secrets
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

from kubecourier.broker import backlog
from kubecourier.broker.buckets import Tables
from kubecourier.broker.client import Broker
from kubecourier.broker.errors import BrokerError
from kubecourier.broker.letters import Letters
from kubecourier.broker.log import Log
from kubecourier.broker.options import NatsOptions
from kubecourier.sandbox import manifests
from kubecourier.sandbox.router import Router, function_path
from kubecourier.sandbox.services import Bridge, Relay
from tests.harness.api_proxy import ApiProxy, status_answer
from tests.support import condition, eventually

# Of Fission's four kinds the plainest: each write is one event, and a deletion is no more.
KIND = "ReplicationController"
MARKER = "marker-"
FEW_LINES = 15  # in a service's log, for its start and one outage
GONE = status_answer(410, "too old resource version")


class Objects:
    """Changes a namespace's objects, and remembers each change as (type, step)."""

    def __init__(self, kube, namespace):
        self.kube = kube
        self.namespace = namespace
        self.path = f"/api/v1/namespaces/{namespace}/replicationcontrollers"
        self.history = defaultdict(list)
        self._steps = itertools.count()

    def manifest(self, name, size=0, **labels):
        manifest = manifests.replication_controller(self.namespace, name, labels=labels)
        manifest["spec"]["template"]["spec"] = manifests.pod("", name, size=size)["spec"]
        return manifest

    async def create(self, name, size=0, **labels):
        step = str(next(self._steps))
        created = await self.kube.create(self.manifest(name, size, step=step, **labels))
        self.history[name].append(("ADDED", step))
        return created

    async def create_many(self, count, prefix="object"):
        names = [f"{prefix}-{number:04}" for number in range(count)]
        for start in range(0, count, 20):
            await asyncio.gather(*map(self.create, names[start : start + 20]))
        return names

    async def edit(self, name, times=1, **labels):
        for _ in range(times):
            step = str(next(self._steps))
            patch = {"metadata": {"labels": {"step": step, **labels}}}
            edited = await self.kube.patch(self.manifest(name), patch)
            self.history[name].append(("MODIFIED", step))
        return edited

    async def delete(self, name):
        await self.kube.delete(self.manifest(name))
        self.history[name].append(("DELETED", self.history[name][-1][1]))

    def is_watch(self, request):
        return request.path == self.path and request.is_watch

    def is_page(self, request):
        """Whether the bridge asks for whole objects, and not only for names or a version."""
        names_only = "PartialObjectMetadata" in request.headers.get("Accept", "")
        return request.path == self.path and not request.is_watch and not names_only

    def is_later_page(self, request):
        return self.is_page(request) and "continue" in request.query

    def is_list(self, request):
        return self.is_page(request) and "continue" not in request.query


def step_of(request):
    return request.json["metadata"]["labels"]["step"]


def types(calls):
    """The types of each object's events."""
    found = defaultdict(list)
    for call in calls:
        found[call.name].append(call.type)
    return dict(found)


def failing(*names, status=500):
    """A function that fails for these objects."""
    return lambda request: status if request.name in names else 200


async def says(service, words):
    """Waits until a service is not ready, for that reason."""

    async def check():
        if await service.ready():
            return False
        with suppress(OSError):  # it may not listen yet
            assert words in (await service.get("/readyz"))[1]
            return True

    await eventually(check)


class Gate:
    """A behaviour that holds requests until it is opened, and then gives `answer`."""

    def __init__(self, answer=None, when=lambda request: True):
        self.held = []
        self._answer = answer
        self._when = when
        self._open = asyncio.Event()

    async def __call__(self, request):
        if self._when(request):
            self.held.append(request)
            await self._open.wait()
        return self._answer

    async def reached(self, count=1):
        await eventually(lambda: len(self.held) >= count)

    def open(self):
        self._open.set()


@dataclass
class Courier:
    """A bridge behind a proxy to the API server, a relay and a router."""

    api: ApiProxy
    router: Router
    bridge: Bridge
    relay: Relay
    broker: Broker  # for looking into the store

    @classmethod
    @asynccontextmanager
    async def create(cls, control_plane, nats, *bridge_flags):
        """Flags given here win, so that a test can send the bridge another way."""
        options = NatsOptions(url=nats.url, prefix=f"t{secrets.token_hex(4)}")
        common = {"nats_url": options.url, "prefix": options.prefix}
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            api = await enter(ApiProxy(control_plane.url, control_plane.ssl_context()))
            router = await enter(Router())
            kubeconfig = control_plane.kubeconfig_for(server=api.url)
            bridge = Bridge(*bridge_flags, kubeconfig=kubeconfig, **common)
            relay = Relay(router_url=router.url, secret=router.secret, **common)
            stack.push_async_callback(bridge.close)
            stack.push_async_callback(relay.close)
            yield cls(api, router, bridge, relay, await enter(Broker.connect(options)))

    async def start(self):
        """Starts whatever is not running, and ends what faults an earlier test has left."""
        self.api.clear()
        for server in (self.api, self.router, self.bridge, self.relay):
            await server.start()
        for service in (self.bridge, self.relay):
            service.thaw()
            await service.wait_ready()

    async def watch(
        self,
        objects,
        name="watch",
        *,
        behaviour=None,
        selector=None,
        shows="Subscribed",
        **annotations,
    ):
        """Creates a trigger, and waits for its condition. `retry_for="1s"` annotates it."""
        annotations = {f"kubecourier.io/{k.replace('_', '-')}": v for k, v in annotations.items()}
        self.router.behave(behaviour, path=function_path(objects.namespace, name))
        manifest = manifests.fission_trigger(
            objects.namespace, name, type=KIND, selector=selector, annotations=annotations
        )
        trigger = Trigger(self, objects, await objects.kube.create(manifest))
        await trigger.shows(shows)
        return trigger

    @asynccontextmanager
    async def gap(self, objects, answer=GONE):
        """The bridge sees nothing of what the block does, and its next watch gets `answer`."""
        gate = Gate(answer)
        self.api.inject(objects.is_watch, gate)
        self.api.cut(objects.is_watch)
        await gate.reached()
        yield
        gate.open()


@dataclass
class Trigger:
    """A trigger, and its function of the same name."""

    courier: Courier
    objects: Objects
    manifest: dict
    _told: set = field(default_factory=set)

    def __post_init__(self):
        self.name, self.uid = self.manifest["metadata"]["name"], self.manifest["metadata"]["uid"]
        self.path = function_path(self.objects.namespace, self.name)
        self.letters = Letters(self.courier.broker, self.uid)

    def behave(self, behaviour):
        self.courier.router.behave(behaviour, path=self.path)

    async def patch(self, **spec):
        self.manifest = await self.objects.kube.patch(self.manifest, {"spec": spec})

    async def shows(self, reason, type="Ready"):
        status = str(reason in ("Subscribed", "Delivering"))
        return await condition(self.objects.kube, self.manifest, type, status, reason)

    async def log(self):
        return await Log.open(self.courier.broker, self.uid)

    async def progress(self):
        return (await Tables(self.courier.broker).progress.get(self.uid))[0]

    async def waiting(self):
        """How many stored events the relay has not committed as finished; None if NATS is away."""
        try:
            log = await self.log()
            cursor = backlog.live_cursor(log, await self.progress())
            return (await backlog.measure(log, cursor)).events
        except BrokerError:
            return None

    async def has_waiting(self, count):
        async def check():
            assert await self.waiting() == count
            return True

        await eventually(check)

    def calls(self, name=None, status=None):
        """Every request so far, but for the markers'."""
        calls = self.courier.router.received(path=self.path, status=status)
        return [c for c in calls if name in (None, c.name) and not c.name.startswith(MARKER)]

    async def called(self, name, count=1, status=None):
        return await self.courier.router.wait_for(
            lambda call: call.name == name, count=count, path=self.path, status=status, timeout=60
        )

    async def mark(self):
        """Returns once all that has happened so far is stored: a later change came by a watch."""
        selector = self.manifest["spec"].get("labelselector") or {}
        while True:
            name = MARKER + secrets.token_hex(4)
            await self.objects.kube.create(self.objects.manifest(name, **selector))
            [call, *_] = await self.called(name)
            if call.headers["X-Courier-Origin"] == "watch":
                return

    async def news(self):
        """Waits until nothing more will come; returns what was delivered since the last time."""
        await self.mark()
        await self.has_waiting(0)
        fresh = [call for call in self.calls(status=200) if call not in self._told]
        self._told.update(fresh)
        return fresh

    async def got_everything(self, *, repeats=False):
        """Asserts that each change was delivered, in order and once.

        With `repeats` an event may directly follow itself, as it can after a crash.
        """
        await self.news()
        got, last_ids = defaultdict(list), {}
        for call in self.calls(status=200):
            id = call.headers["X-Courier-Event-Id"]
            if not repeats or id != last_ids.get(call.name):
                got[call.name].append((call.type, step_of(call)))
            last_ids[call.name] = id
        assert got == self.objects.history
