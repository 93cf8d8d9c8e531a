"""One bridge and one relay, which log all that they can and send traces to `collector`."""

import pytest

from kubecourier.sandbox.router import Router
from tests.conftest import SERVICES
from tests.delivery.courier import running


@pytest.fixture(scope="module")
async def collector():
    async with Router(secret="") as server:
        yield server


@pytest.fixture(scope="module")
async def shared_courier(control_plane, nats, kube, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "100"}
    async with running(control_plane, nats, kube, "--log-level", "debug", env=env) as courier:
        yield courier


@pytest.fixture
def courier(shared_courier, request):
    request.node.stash[SERVICES] = [shared_courier.bridge, shared_courier.relay]
    return shared_courier
