import pytest

from tests.conftest import SERVICES
from tests.delivery.courier import running


@pytest.fixture(scope="module")
async def shared_courier(control_plane, nats, kube):
    async with running(control_plane, nats, kube) as courier:
        yield courier


@pytest.fixture
def courier(shared_courier, request):
    request.node.stash[SERVICES] = [shared_courier.bridge, shared_courier.relay]
    return shared_courier
