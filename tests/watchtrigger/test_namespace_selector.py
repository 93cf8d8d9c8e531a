"""`namespaceSelector`: a namespace's objects come and go with its labels."""

import pytest

from tests.harness.manifests import config_map, unique, watch_trigger
from tests.harness.trigger import Trigger
from tests.support import condition, eventually


class Team:
    def __init__(self, courier, kube, trusted):
        self.courier, self.kube, self.trusted, self.name = courier, kube, trusted, unique("team")

    async def watch(self, **spec):
        selector = {"matchLabels": {"team": self.name}}
        manifest = watch_trigger(self.trusted, self.name, namespaceSelector=selector, **spec)
        self.trigger = await self.courier.add(manifest)

    async def namespace(self, *objects, member):
        labels = {"team": self.name} if member else {}
        created = await self.kube.create_namespace(unique("ns"), labels=labels)
        name = created["metadata"]["name"]
        return created, [await self.kube.create(config_map(name, each)) for each in objects]

    async def label(self, namespace, member):
        labels = {"team": self.name if member else None}
        await self.kube.patch(namespace, {"metadata": {"labels": labels}})

    async def has(self, **wanted):
        def stories():
            found = {}
            for call in self.courier.sent(self.trigger):
                left = "X-Courier-Unselected" in call.headers
                found.setdefault(call.name or "sync", []).append("left" if left else call.type)
            return {name: " ".join(types) for name, types in found.items()}

        await eventually(lambda: sum(map(len, stories().values())) >= len("".join(wanted.values())))
        assert stories() == wanted


@pytest.fixture
def team(courier, kube, trusted):
    return Team(courier, kube, trusted)


async def test_objects_enter_and_leave_with_their_namespace(team, kube, courier):
    first, [a] = await team.namespace("a", member=True)
    second, [b] = await team.namespace("b", member=False)
    await team.namespace("foreign", member=False)
    await team.watch()
    await kube.patch(b, {"data": {"step": "unseen"}})
    await kube.patch(a, {"data": {"step": "1"}})
    await team.has(a="ADDED MODIFIED")

    await team.label(second, member=True)
    await team.label(first, member=False)
    await team.has(a="ADDED MODIFIED left", b="ADDED")
    await kube.patch(a, {"data": {"step": "unseen"}})
    await kube.patch(b, {"data": {"step": "1"}})
    await kube.delete(b)
    await team.has(a="ADDED MODIFIED left", b="ADDED MODIFIED DELETED")

    log = await Trigger(courier, None, team.trigger).log()
    keys = [getattr(each, "key", "") async for each in log.scan(1, (await log.state()).last_seq)]
    assert {key.rpartition("/")[2] for key in keys if key} == {"a", "b"}


async def test_labels_that_changed_while_no_bridge_ran(team, kube, courier):
    leaves, [_, deleted] = await team.namespace("a", "deleted", member=True)
    enters, [b] = await team.namespace("b", member=False)
    _, [c] = await team.namespace("c", member=True)
    await team.watch(sync=True)
    await team.has(a="ADDED", deleted="ADDED", c="ADDED", sync="SYNCED")

    await courier.bridge.kill()
    await kube.delete(deleted)
    await team.label(leaves, member=False)
    await kube.create(config_map(leaves["metadata"]["name"], "foreign"))
    await team.label(enters, member=True)
    for step in "12":
        await kube.patch(b, {"data": {"step": step}})
        await kube.patch(c, {"data": {"step": step}})
    await courier.bridge.start()
    await team.has(
        a="ADDED left",
        deleted="ADDED DELETED",
        b="ADDED",
        c="ADDED MODIFIED MODIFIED",
        sync="SYNCED",
    )


async def test_a_cluster_scoped_resource_is_refused(kube, courier, trusted):
    selector = {"matchLabels": {"team": "a"}}
    manifest = watch_trigger(trusted, unique("nodes"), resource="nodes", namespaceSelector=selector)
    ready = await condition(kube, await kube.create(manifest), status="False", reason="InvalidSpec")
    assert "remove spec.namespaceSelector" in ready["message"]
