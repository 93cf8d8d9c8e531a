"""The real API server restarts, goes back in time, or loses the triggers' CRD."""

from kubecourier.sandbox import manifests
from kubecourier.sandbox.kube import KubeError
from tests.harness.calls import Gate, types
from tests.harness.cli import Cli
from tests.harness.courier import GONE
from tests.harness.health import says
from tests.harness.manifests import config_map, watch_trigger_crd
from tests.harness.objects import Objects
from tests.support import eventually


async def test_an_api_server_that_restarts_or_goes_back_in_time_brings_only_differences(
    own_courier, own_control_plane, own_kube, namespace
):
    await own_kube.create_namespace(namespace)
    objects = Objects(own_kube, namespace)
    courier = await own_courier(control_plane=own_control_plane)
    trigger = await courier.watch(objects)
    before = {name: await objects.create(name) for name in ("same", "edited", "deleted")}
    await trigger.news()
    await own_kube.create(config_map(namespace, "moves-the-version-on"))
    courier.bridge.freeze()  # so that the snapshot holds the trigger without its conditions
    await own_kube.patch_status(trigger.manifest, {"conditions": None})
    snapshot = await own_control_plane.snapshot_etcd()
    courier.bridge.thaw()

    await own_control_plane.stop_apiserver()
    await says(courier.bridge, "API server")
    await own_control_plane.start_apiserver()
    assert await trigger.news() == []
    assert len(courier.api.received(objects.is_list)) > 1  # so the 410 was real

    await objects.edit("edited", times=100)  # further than the restored etcd will soon come
    await objects.delete("deleted")
    await objects.create("new")
    await trigger.news()
    await own_control_plane.restore_etcd(snapshot)
    news = await trigger.news()
    assert types(news) == {"edited": ["MODIFIED"], "deleted": ["ADDED"], "new": ["DELETED"]}
    assert trigger.calls("edited")[-1].json == before["edited"]
    await trigger.shows("Subscribed")

    # The watch on triggers has come back to the present too, and survives their CRD.
    await courier.watch(objects, "meanwhile")
    await own_kube.delete(manifests.fission_crd())
    await eventually(lambda: "was deleted" in courier.bridge.log_text())

    async def crd_gone():
        return not await own_kube.list("apiextensions.k8s.io/v1", "CustomResourceDefinition")

    await eventually(crd_gone)
    await own_kube.install_crd(manifests.fission_crd())
    later = await courier.watch(objects, "later")
    assert types(await later.news()) == {name: ["ADDED"] for name in before}


async def test_a_status_that_a_restore_took_back_unseen_is_written_again(
    own_courier, own_control_plane, own_kube, namespace
):
    await own_kube.install_crd(watch_trigger_crd())
    await own_kube.create_namespace(namespace)
    objects = Objects(own_kube, namespace)
    courier = await own_courier(control_plane=own_control_plane)
    cli = Cli(KUBECOURIER_NATS_URL=courier.nats.url, KUBECOURIER_PREFIX=courier.prefix)
    trigger = await courier.watch(objects, kind="WatchTrigger")

    async def shows(reason, backlog):
        try:
            status = (await own_kube.get(trigger.manifest))["status"]
        except KubeError:  # an API server that has just started may not serve the CRD yet
            return False
        reasons = {each["type"]: each["reason"] for each in status["conditions"]}
        assert (reasons["Delivering"], status["backlog"]) == (reason, backlog)
        return True

    def watches_triggers(request):
        return request.is_watch and request.path.endswith("/watchtriggers")

    await cli("pause", f"{namespace}/watch")
    await trigger.shows("Paused", "Delivering")
    await objects.create("waits")
    await eventually(lambda: shows("Paused", 1))
    snapshot = await own_control_plane.snapshot_etcd()

    # The bridge sees neither of its next writes come back, before the restore undoes them.
    gate = Gate(GONE)
    courier.api.inject(watches_triggers, gate)
    courier.api.cut(watches_triggers)
    await gate.reached()
    await cli("resume", f"{namespace}/watch")
    await eventually(lambda: shows("Delivering", 0))
    courier.bridge.freeze()  # so that the outage itself gives it nothing new to write
    await own_control_plane.restore_etcd(snapshot)
    await eventually(lambda: shows("Paused", 1))
    courier.bridge.thaw()
    gate.open()

    await eventually(lambda: shows("Delivering", 0))
