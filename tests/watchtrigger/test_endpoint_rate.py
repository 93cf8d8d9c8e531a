"""Events that wait for their turn at an endpoint still obey their trigger and its operators."""

import time

import pytest

from tests.support import condition, eventually

ONE_AND_NO_MORE = 0.001


@pytest.fixture
def set_rate(courier, namespace):
    """The endpoint is named after the test's namespace, because its pace outlasts the test."""

    def set_rate(rate):
        url = f"{courier.receiver.url}/{namespace}"
        endpoint = {"url": url, "namespaces": [namespace], "ratePerSecond": rate}
        courier.write_endpoints({namespace: endpoint})

    return set_rate


@pytest.fixture
async def trigger(courier, objects, namespace, set_rate):
    """A trigger that has sent one event, has two in line, and one more behind those."""
    set_rate(ONE_AND_NO_MORE)
    await objects.create_many(4)
    trigger = await courier.watch(
        objects, kind="WatchTrigger", target={"endpoint": namespace}, delivery={"concurrency": 2}
    )
    await eventually(lambda: at_the_endpoint(trigger))
    await trigger.has_waiting(3)
    return trigger


def at_the_endpoint(trigger):
    requests = trigger.courier.receiver.received(path=f"/{trigger.objects.namespace}")
    return [each for each in requests if each.headers["X-Courier-Trigger"] == name_of(trigger)]


def name_of(trigger):
    return f"{trigger.objects.namespace}/{trigger.name}"


@pytest.fixture
def let_the_line_move(courier, objects, namespace, set_rate):
    """Raises the rate, and waits until all that were in line have had their turn."""

    async def let_the_line_move():
        target = {"endpoint": namespace}
        last = await courier.watch(objects, "last", kind="WatchTrigger", target=target)
        # Once the relay serves this trigger, it has heard of every earlier edit too.
        await eventually(last.progress)
        set_rate(1000)
        await eventually(lambda: len(at_the_endpoint(last)) == 4)

    return let_the_line_move


async def test_suspend_holds_them(courier, trigger, let_the_line_move):
    await trigger.patch(suspend=True)
    await condition(courier.kube, trigger.manifest, "Delivering", "False", "Suspended")
    await let_the_line_move()
    assert len(at_the_endpoint(trigger)) == 1

    await trigger.patch(suspend=False)
    await trigger.has_waiting(0)
    assert [each.headers["X-Courier-Attempt"] for each in at_the_endpoint(trigger)] == ["1"] * 4


async def test_skip_discards_them(trigger, cli, let_the_line_move):
    await cli("skip", name_of(trigger), "--all", "--yes")
    await let_the_line_move()
    await trigger.has_waiting(0)
    assert len(at_the_endpoint(trigger)) == 1


async def test_they_go_to_a_new_target_without_waiting_for_their_turn(trigger):
    await trigger.patch(target={"endpoint": None, "function": {"name": trigger.name}})
    await trigger.has_waiting(0)
    assert (len(at_the_endpoint(trigger)), len(trigger.calls())) == (1, 3)


async def test_they_obey_a_new_rate_of_their_trigger(trigger):
    target = {"endpoint": None, "function": {"name": trigger.name}}
    edited = time.monotonic()
    await trigger.patch(target=target, delivery={"ratePerSecond": 2})
    await trigger.has_waiting(0)
    assert trigger.calls()[2].time - edited > 0.9


async def test_one_that_replaces_a_failing_event_keeps_its_cooldown(
    courier, objects, namespace, set_rate, let_the_line_move
):
    set_rate(ONE_AND_NO_MORE)
    answers = [503]
    courier.receiver.behave(lambda _: answers.pop() if answers else 200, path=f"/{namespace}")
    [name, *_] = await objects.create_many(4)
    trigger = await courier.watch(
        objects,
        kind="WatchTrigger",
        target={"endpoint": namespace},
        events=["MODIFIED"],
        delivery={"latestOnly": True, "cooldown": {"for": "1h"}},
    )
    await objects.edit(name)
    await eventually(lambda: at_the_endpoint(trigger))
    await objects.edit(name, state="newest")

    async def is_replaced():
        live = (await trigger.progress()).live
        return (live.position.events, live.waiting) == (2, 1)

    async def has_read_both():
        return (await trigger.progress()).live.position.events == 2

    await eventually(has_read_both)
    # One edit makes the newer event take the failing one's place, and the next withdraws it.
    await trigger.patch(delivery={"timeout": "50s"})
    await eventually(is_replaced)
    await trigger.patch(delivery={"timeout": "40s"})
    await let_the_line_move()
    await trigger.has_waiting(0)
    assert at_the_endpoint(trigger)[-1].json["metadata"]["labels"]["state"] == "newest"
