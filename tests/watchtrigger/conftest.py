"""One bridge and one relay for each module. Tests stay apart by namespace."""

import secrets
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from kubecourier.sandbox.kube import Kube
from kubecourier.sandbox.router import Router
from kubecourier.sandbox.services import Bridge, Relay
from tests.conftest import SERVICES
from tests.support import condition
from tests.watchtrigger.helpers import path_of, unique


@dataclass
class Courier:
    kube: Kube
    bridge: Bridge
    relay: Relay
    router: Router
    receiver: Router  # stands for every endpoint
    endpoints_file: Path
    prefix: str
    trusted: str  # the namespace whose triggers may look beyond it

    async def start(self, trigger):
        """Creates a trigger, and returns it once no change can be missed."""
        created = await self.kube.create(trigger)
        await condition(self.kube, created)
        return created

    async def calls(self, trigger, wanted=1):
        """Waits for so many requests to the trigger's function, or for one that a test picks."""
        await self.router.wait_for(wanted, path=path_of(trigger))
        return self.router.received(path=path_of(trigger))

    def write_endpoints(self, content):
        if isinstance(content, dict):
            content = yaml.safe_dump({"endpoints": content}).encode()
        draft = self.endpoints_file.with_suffix(".new")
        draft.write_bytes(content)
        draft.replace(self.endpoints_file)


@pytest.fixture(scope="module")
async def shared_courier(control_plane, nats, kube, tmp_path_factory):
    trusted, prefix = unique("trusted"), f"t{secrets.token_hex(4)}"
    await kube.create_namespace(trusted)
    endpoints = tmp_path_factory.mktemp("relay") / "endpoints.yaml"
    endpoints.write_text("endpoints: {}")
    common = {"nats_url": nats.url, "prefix": prefix}
    async with AsyncExitStack() as stack:
        router = await stack.enter_async_context(Router())
        receiver = await stack.enter_async_context(Router(secret=""))
        bridge = await stack.enter_async_context(
            Bridge("--trusted-namespace", trusted, kubeconfig=control_plane.kubeconfig, **common)
        )
        relay = await stack.enter_async_context(
            Relay("--endpoints", endpoints, router_url=router.url, secret=router.secret, **common)
        )
        await bridge.wait_ready()
        await relay.wait_ready()
        yield Courier(kube, bridge, relay, router, receiver, endpoints, prefix, trusted)


@pytest.fixture
async def courier(shared_courier, kube, request):
    request.node.stash[SERVICES] = [shared_courier.bridge, shared_courier.relay]
    yield shared_courier
    await kube.delete_all("kubecourier.io/v1", "WatchTrigger", shared_courier.trusted)
