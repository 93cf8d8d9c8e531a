"""`make upgrade`: this checkout beside the first release, as in a rolling upgrade.

It is not part of `make test`, since that release's code comes from the repository's history.
"""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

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
