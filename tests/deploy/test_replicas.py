"""Three bridges and three relays share 100 triggers, all on one pod whose label counts up."""

import asyncio
import secrets
from contextlib import AsyncExitStack
from itertools import groupby

import pytest

from kubecourier.broker.members import owner
from kubecourier.broker.options import NatsOptions
from kubecourier.operations.status import gather
from kubecourier.operations.store import Store
from kubecourier.sandbox import manifests
from kubecourier.sandbox.nats import NatsServer
from kubecourier.sandbox.router import Router
from kubecourier.sandbox.services import Bridge, Relay
from kubecourier.schemas.state import Member
from kubecourier.schemas.triggers import Ref
from tests.support import eventually

# Fixed, like the replicas' names, because the spread is a hash of both.
NAMESPACE = "fleet"
KIND = "KubernetesWatchTrigger"
TRIGGERS = {f"trigger-{number}" for number in range(100)}
# A replica has a series of this metric for each trigger that it serves.
SERVED = {"bridge": "kubecourier_trigger_ready", "relay": "kubecourier_backlog_events"}
PATIENCE = 120

pytestmark = pytest.mark.parametrize("role", SERVED)


class Fleet:
    def __init__(self, kube, nats, router, replicas):
        self.nats = nats
        self.router = router
        self.replicas = replicas
        self._kube = kube
        self._pod = manifests.pod(NAMESPACE, f"counter-{secrets.token_hex(4)}")
        self.count = 0

    async def change(self):
        self.count += 1
        self._pod["metadata"]["labels"] = {"count": str(self.count)}
        await self._kube.apply(self._pod)

    async def shares(self, replicas):
        """Waits until each of these serves what the hash gives it, and returns those triggers."""
        members = [
            Member(id=str(each.port), name=name_of(each), role=each.name, release="")
            for each in replicas
        ]
        owners = {
            name: owner(members, replicas[0].name, Ref(KIND, NAMESPACE, name, ""))
            for name in TRIGGERS
        }
        due = [{name for name in TRIGGERS if owners[name] is member} for member in members]

        async def settled():
            assert [await served_by(replica) for replica in replicas] == due
            return due

        return await eventually(settled, PATIENCE, interval=0.25)

    async def arrived(self):
        """Waits until every trigger has sent the last change."""

        def everywhere():
            last = self.router.received(lambda request: count_of(request) == self.count)
            assert {trigger_of(request) for request in last} == TRIGGERS
            return True

        await eventually(everywhere, PATIENCE, interval=0.1)

    async def assert_exact_history(self):
        """After one more change, each trigger has sent each once, or again at once with its id."""
        await self.change()
        await self.arrived()
        histories = {name: [] for name in TRIGGERS}
        for request in self.router.requests:
            event = request.headers["X-Courier-Event-Id"], count_of(request)
            histories[trigger_of(request)].append(event)
        for name, history in histories.items():
            counts = [count for (_, count), _ in groupby(history)]
            assert counts == list(range(1, self.count + 1)), name


def name_of(replica):
    return replica.command[replica.command.index("--replica-name") + 1]


def count_of(request):
    return int(request.json["metadata"]["labels"]["count"])


def trigger_of(request):
    return request.path.rpartition("/")[2]


async def served_by(replica):
    samples = (await replica.metrics()).samples
    return {sample.labels["trigger"] for sample in samples if sample.name == SERVED[replica.name]}


@pytest.fixture(scope="module")
async def running(control_plane, kube):
    async with AsyncExitStack() as stack:
        await kube.create_namespace(NAMESPACE)
        stack.push_async_callback(kube.delete_all, "fission.io/v1", KIND, NAMESPACE)
        nats = await stack.enter_async_context(NatsServer())
        router = await stack.enter_async_context(Router())
        replicas = {"bridge": [], "relay": []}
        for number in range(3):
            flags = "--replica-name", f"bridge-{number}", "--namespace", NAMESPACE
            bridge = Bridge(*flags, kubeconfig=control_plane.kubeconfig, nats_url=nats.url)
            flags = "--replica-name", f"relay-{number}", "--drain-timeout", f"{PATIENCE}s"
            relay = Relay(*flags, nats_url=nats.url, router_url=router.url, secret=router.secret)
            for replica in (bridge, relay):
                replicas[replica.name].append(await stack.enter_async_context(replica))
        for replica in replicas["bridge"] + replicas["relay"]:
            await replica.wait_ready()
        for name in TRIGGERS:
            await kube.create(manifests.fission_trigger(NAMESPACE, name))
        fleet = Fleet(kube, nats, router, replicas)
        await fleet.change()
        await fleet.arrived()
        yield fleet


@pytest.fixture
async def fleet(running, role):
    """Whole again after each test. The history goes on from test to test."""
    yield running
    running.router.behave(200)
    for replica in running.replicas[role]:
        replica.thaw()
        await replica.start()
        await replica.wait_ready()


async def test_each_replica_serves_about_a_third_and_status_says_which(fleet, role):
    replicas = fleet.replicas[role]
    shares = await fleet.shares(replicas)
    assert all(20 <= len(share) <= 47 for share in shares)

    async def status_agrees():
        async with Store.open(NatsOptions(url=fleet.nats.url)) as store:
            status = await gather(store, list(store.triggers().values()))
        assert {each.trigger: getattr(each.owners, role) for each in status.triggers} == {
            f"{NAMESPACE}/{name}": name_of(replica)
            for replica, share in zip(replicas, shares, strict=True)
            for name in share
        }
        return True

    await eventually(status_agrees, PATIENCE)


async def test_only_a_killed_replicas_triggers_move_and_they_come_back(fleet, role):
    victim, *others = fleet.replicas[role]
    before = await fleet.shares([victim, *others])
    await fleet.change()
    await victim.kill()
    await fleet.change()
    after = await fleet.shares(others)
    assert all(old < new for old, new in zip(before[1:], after, strict=True))
    await fleet.arrived()

    await victim.start()
    await victim.wait_ready()
    await fleet.shares([victim, *others])
    await fleet.assert_exact_history()


async def test_a_stopped_replica_hands_over_and_nothing_comes_twice(fleet, role):
    leaver, *others = fleet.replicas[role]
    await fleet.shares([leaver, *others])
    start = len(fleet.router.requests)
    answer = asyncio.Event()
    fleet.router.behave(lambda _: wait_and_accept(answer))
    await fleet.change()
    await fleet.arrived()  # and every request is in flight

    stopping = asyncio.create_task(leaver.stop(PATIENCE))
    await eventually(lambda: '"stopping"' in leaver.log_text())
    await fleet.change()
    answer.set()
    await stopping
    assert leaver.returncode == 0
    await fleet.assert_exact_history()
    assert len(fleet.router.requests) - start == 3 * len(TRIGGERS)


async def test_a_frozen_replica_that_wakes_does_no_harm(fleet, role):
    sleeper, *others = fleet.replicas[role]
    await fleet.shares([sleeper, *others])
    answer = asyncio.Event()
    fleet.router.behave(lambda _: wait_and_accept(answer))
    await fleet.change()
    await fleet.arrived()
    # It wakes to stale work: a bridge to changes in its watches, a relay to the answers that it
    # was waiting for, with the next event already read.
    await fleet.change()
    await eventually(lambda: all_wait(fleet.replicas["relay"], 2), PATIENCE, interval=0.25)
    sleeper.freeze()
    answer.set()
    await fleet.change()
    await fleet.change()
    await fleet.shares(others)
    await fleet.arrived()

    sleeper.thaw()
    await fleet.change()
    await fleet.shares([sleeper, *others])
    await fleet.assert_exact_history()


async def wait_and_accept(answer):
    await answer.wait()
    return 200


async def all_wait(relays, events):
    backlogs = [(await relay.metrics()).value("kubecourier_backlog_events") for relay in relays]
    return sum(backlogs) == events * len(TRIGGERS)
