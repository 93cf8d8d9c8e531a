"""A running bridge and relay with the router that they deliver to, for a module's tests."""

import secrets
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from kubecourier.broker.buckets import Tables
from kubecourier.broker.client import Broker
from kubecourier.broker.options import NatsOptions
from kubecourier.sandbox import manifests
from kubecourier.sandbox.kube import Kube
from kubecourier.sandbox.router import Router, function_path
from kubecourier.sandbox.services import Bridge, Relay
from tests.support import condition, eventually

CLUSTER_NAME = "test-cluster"


@dataclass
class Courier:
    kube: Kube
    bridge: Bridge
    relay: Relay
    router: Router
    prefix: str
    broker: Broker

    async def trigger(self, namespace, name, **fields):
        """Creates one of Fission's kind, and returns it once no change can be missed."""
        created = await self.kube.create(manifests.fission_trigger(namespace, name, **fields))
        await condition(self.kube, created)
        return created

    def sent(self, trigger):
        return self.router.received(of(trigger))

    async def calls(self, trigger, count):
        return await self.router.wait_for(of(trigger), count=count)

    async def until(self, trigger, type, name):
        """Waits for that event and all before it, and returns the trigger's requests."""

        async def caught_up():  # other objects' older events can come later
            progress, _ = await Tables(self.broker).progress.get(trigger["metadata"]["uid"])
            held = sum(each.waiting for each in progress.held)
            return progress.live.position.seq >= sequence and progress.live.waiting == held

        [request, *_] = await self.router.wait_for(
            lambda r: of(trigger)(r) and (r.type, r.name) == (type, name)
        )
        sequence = int(request.headers["X-Courier-Sequence"])
        await eventually(caught_up)
        return self.sent(trigger)


@asynccontextmanager
async def running(control_plane, nats, kube, *args, env=None):
    """`args` and `env` go to both services. The bridge reads every namespace."""
    prefix = f"t{secrets.token_hex(4)}"
    common = {"nats_url": nats.url, "prefix": prefix, "env": env}
    async with AsyncExitStack() as stack:
        start = stack.enter_async_context
        router = await start(Router())
        flags = "--cluster-name", CLUSTER_NAME, *args
        bridge = await start(Bridge(*flags, kubeconfig=control_plane.kubeconfig, **common))
        relay = await start(Relay(*args, router_url=router.url, secret=router.secret, **common))
        await bridge.wait_ready()
        await relay.wait_ready()
        broker = await start(Broker.connect(NatsOptions(url=nats.url, prefix=prefix)))
        yield Courier(kube, bridge, relay, router, prefix, broker)


def of(trigger):
    name = "{namespace}/{name}".format(**trigger["metadata"])
    return lambda request: request.headers["X-Courier-Trigger"] == name


def path_of(trigger):
    return function_path(trigger["metadata"]["namespace"], trigger["spec"]["functionref"]["name"])


def series_of(trigger):
    return {"namespace": trigger["metadata"]["namespace"], "trigger": trigger["metadata"]["name"]}


def settings(**values):
    """The annotations for settings such as `retry_for="1h"`."""
    return {f"kubecourier.io/{name.replace('_', '-')}": value for name, value in values.items()}


def labelled(**labels):
    return {"metadata": {"labels": labels}}


def events(requests):
    return [(request.type, request.name) for request in requests]
