"""`make upgrade`: this checkout beside the first release, as in a rolling upgrade.

It is not part of `make test`, since that release's code comes from the repository's history.
"""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

from kubecourier.broker.progress import SPLIT_AT
from tests.support import eventually

FIRST_RELEASE = "c0cba01"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    command = ["git", "-C", Path(__file__).parents[2], "archive", FIRST_RELEASE]
    archive = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
    return folder


async def test_each_service_can_be_upgraded_and_rolled_back_by_itself(
    released, own_courier, start_service, objects
):
    courier = await own_courier(bridge_checkout=released, relay_checkout=released)
    trigger = await courier.watch(objects, selector={"app": "web"}, behaviour=503)
    for name in ("kept", "deleted"):
        await objects.create(name, app="web")
    await trigger.has_waiting(2)

    await courier.bridge.stop()
    new_bridge = await start_service(courier.new_bridge(checkout=None))
    await objects.edit("kept", times=2)
    await objects.delete("deleted")
    trigger.behave(200)
    await trigger.got_everything()

    await courier.relay.stop()
    await start_service(courier.new_relay(checkout=None))
    await objects.edit("kept")
    await trigger.got_everything()

    await new_bridge.stop()
    await courier.bridge.start()
    await objects.delete("kept")
    await trigger.got_everything()
    assert len(courier.api.received(objects.is_list)) == 1


async def test_a_split_progress_is_refused_and_can_be_rolled_back_once_it_is_small(
    released, own_courier, start_service, objects
):
    courier = await own_courier("--retention", "2s", bridge_checkout=released)
    trigger = await courier.watch(objects, behaviour=503)
    await objects.create_many(SPLIT_AT)

    async def failing():
        return (await trigger.progress()).failing == SPLIT_AT

    await eventually(failing)
    # The released bridge meets the record when it wants to trim, and leaves the log as it is.
    await trigger.shows("NewerFormat")
    floor = (await trigger.progress()).live.floor
    assert (await (await trigger.log()).state()).first_seq <= floor

    await courier.relay.stop()
    old_relay = await start_service(courier.new_relay(checkout=released))
    await trigger.shows("NewerFormat", "Delivering")
    await old_relay.stop()

    trigger.behave(200)
    await courier.relay.start()
    await trigger.has_waiting(0)
    await courier.relay.stop()
    await old_relay.start()
    await objects.edit("object-0000")
    await trigger.got_everything()


async def test_the_released_services_refuse_deltas_and_lose_nothing(
    released, own_courier, start_service, objects
):
    courier = await own_courier(relay_checkout=released)
    when = "type != 'MODIFIED'"
    trigger = await courier.watch(objects, kind="WatchTrigger", when=when)
    await objects.create("a", 5000)
    await trigger.called("a")
    last = await objects.edit("a")
    await trigger.shows("NewerFormat", "Delivering")

    await courier.bridge.stop()
    old_bridge = await start_service(courier.new_bridge(checkout=released))
    await trigger.shows("NewerFormat")
    await old_bridge.stop()
    await courier.relay.stop()
    await start_service(courier.new_relay(checkout=None))
    await courier.bridge.start()
    await trigger.mark()
    async with courier.gap(objects):
        await objects.delete("a")
    assert (await trigger.called("a", 2))[-1].json == last
