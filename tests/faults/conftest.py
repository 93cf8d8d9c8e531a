"""A module's tests either share `courier`, or each make an `own_courier`.

The shared bridge reads every namespace, so no other may run beside it. It takes its flags from
the module's BRIDGE_FLAGS.
"""

from contextlib import AsyncExitStack

import pytest

pytest.register_assert_rewrite("tests.faults.helpers")

from tests.conftest import SERVICES  # noqa: E402
from tests.faults.helpers import Courier, Objects  # noqa: E402


def assert_unshaken(courier):
    """Whatever the fault, a service names it: none may look like a bug."""
    for service in (courier.bridge, courier.relay):
        for sign in ("Traceback", "unexpected error", "a library complains"):
            lines = [line for line in service.log_text().splitlines() if sign in line]
            assert not lines, service.log_text()[-4000:]


@pytest.fixture
def objects(kube, namespace):
    return Objects(kube, namespace)


@pytest.fixture(scope="module")
async def shared_courier(control_plane, nats, kube, request):
    flags = getattr(request.module, "BRIDGE_FLAGS", ())
    async with Courier.create(control_plane, nats, *flags) as courier:
        yield courier


@pytest.fixture
async def courier(shared_courier, request):
    services = request.node.stash[SERVICES] = [shared_courier.bridge, shared_courier.relay]
    await shared_courier.start()
    yield shared_courier
    try:
        assert_unshaken(shared_courier)
    finally:
        for service in services[:2]:
            service.log_path.write_text("")


@pytest.fixture
async def own_courier(control_plane, nats, namespace, request):
    """Starts services for this test alone, on the shared servers unless others are given."""
    couriers = []
    async with AsyncExitStack() as stack:

        async def create(*flags, control_plane=control_plane, nats=nats, start=True):
            flags = ("--namespace", namespace, *flags)
            courier = await stack.enter_async_context(Courier.create(control_plane, nats, *flags))
            request.node.stash.setdefault(SERVICES, []).extend([courier.bridge, courier.relay])
            couriers.append(courier)
            if start:
                await courier.start()
            return courier

        yield create
        for courier in couriers:
            assert_unshaken(courier)
