"""What a tenant can see and do with kubectl alone: `suspend`, the counts and the Events."""

import pytest

from tests.support import condition


@pytest.fixture(scope="module")
def courier_options():
    return {}


def name_of(trigger):
    return f"{trigger.objects.namespace}/{trigger.name}"


async def is_suspended(courier, trigger):
    return await condition(courier.kube, trigger.manifest, "Delivering", "False", "Suspended")


async def test_suspend_holds_events_and_replays_whatever_the_pause(courier, objects, cli):
    trigger = await courier.watch(objects, kind="WatchTrigger", sync=True)
    await objects.create("before")
    await trigger.called("before")
    await trigger.has_waiting(0)
    lists, calls = len(courier.api.received(objects.is_list)), len(trigger.calls())

    await trigger.patch(suspend=True)
    cure = """--type merge -p '{"spec":{"suspend":false}}'"""
    assert cure in (await is_suspended(courier, trigger))["message"]
    await objects.create("during")
    await trigger.has_waiting(1)
    await cli("replay", name_of(trigger), "--since", "1h", "--yes")
    await cli("resume", name_of(trigger))
    assert cure in await cli.out("status", name_of(trigger), code=None)
    assert len(trigger.calls()) == calls

    await trigger.patch(suspend=False)
    await trigger.called("during")
    await trigger.called("before", 2)
    assert len(courier.api.received(objects.is_list)) == lists


async def test_suspend_holds_beside_an_invalid_edit(courier, objects):
    trigger = await courier.watch(objects, kind="WatchTrigger")
    await trigger.patch(suspend=True, when="object.(")
    await trigger.shows("InvalidSpec")
    await is_suspended(courier, trigger)
