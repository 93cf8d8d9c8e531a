"""One bridge and one relay for each module that needs them. Tests stay apart by namespace."""

from contextlib import AsyncExitStack
from dataclasses import dataclass

import pytest

from kubecourier.broker.options import NatsOptions
from kubecourier.sandbox.router import Router
from kubecourier.sandbox.services import Bridge, Relay
from tests.conftest import SERVICES
from tests.operator.helpers import KINDS, Cli, Watched, trigger_manifest, unique

# Small, so that a test can make the bridge trim a log with a few large pods.
MAX_BYTES = "1Mi"


@dataclass
class Courier:
    bridge: Bridge
    relay: Relay
    router: Router
    nats: NatsOptions


@pytest.fixture(scope="module")
async def shared_courier(control_plane, nats, kube):
    common = {"nats_url": nats.url, "prefix": unique("t")}
    async with AsyncExitStack() as stack:
        router = await stack.enter_async_context(Router())
        flags = ("--replica-name", "bridge-0", "--max-bytes", MAX_BYTES)
        bridge = Bridge(*flags, kubeconfig=control_plane.kubeconfig, **common)
        relay = Relay(
            "--replica-name", "relay-0", router_url=router.url, secret=router.secret, **common
        )
        for service in (bridge, relay):
            await stack.enter_async_context(service)
        for service in (bridge, relay):
            await service.wait_ready()
        yield Courier(bridge, relay, router, NatsOptions(url=nats.url, prefix=common["prefix"]))


@pytest.fixture
def courier(shared_courier, request):
    request.node.stash[SERVICES] = [shared_courier.bridge, shared_courier.relay]
    return shared_courier


@pytest.fixture
def cli(courier):
    return Cli(KUBECOURIER_NATS_URL=courier.nats.url, KUBECOURIER_PREFIX=courier.nats.prefix)


@pytest.fixture
def admin(control_plane):
    """The command with a kubeconfig, and without NATS."""
    return Cli(KUBECONFIG=control_plane.kubeconfig)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def watch(courier, kube, namespace):
    """Creates a trigger. Keywords are fields of a WatchTrigger's spec."""

    async def create(kind="WatchTrigger", name="podwatch", **spec):
        manifest = trigger_manifest(kind, namespace, name, **spec)
        return await Watched.create(kube, courier.router, manifest)

    return create
