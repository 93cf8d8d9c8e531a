"""The way to a server closes: it falls silent, is down, or stops taking a credential."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from kubecourier.sandbox import manifests
from tests.harness.api_proxy import status_answer
from tests.harness.health import FEW_LINES, says
from tests.harness.proxy import TcpProxy
from tests.support import eventually


@pytest.mark.parametrize("source", ["token_file", "exec"])
async def test_a_credential_that_stops_working_is_read_again(
    own_courier, objects, kube, control_plane, tmp_path, source
):
    def issue(user):
        token = control_plane.tokens[user]
        answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
        text = json.dumps(answer | {"status": {"token": token}}) if source == "exec" else token
        file.write_text(text + "\n")

    rbac, file = "rbac.authorization.k8s.io", tmp_path / "credential"
    await kube.create(
        manifests.manifest(f"{rbac}/v1", "RoleBinding", objects.namespace, "bridge")
        | {"roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"}}
        | {"subjects": [{"apiGroup": rbac, "kind": "User", "name": "alice"}]}
    )
    issue("admin")
    courier = await own_courier(start=False)
    credential = {source: ["cat", file] if source == "exec" else file}
    kubeconfig = control_plane.kubeconfig_for(server=courier.api.url, **credential)
    courier.bridge.command += ["--kubeconfig", kubeconfig]
    await courier.start()
    trigger = await courier.watch(objects)

    issue("alice")
    old = control_plane.tokens["admin"]
    revoked = courier.api.inject(
        lambda request: old in request.headers["Authorization"], status_answer(401), times=None
    )
    courier.api.cut()
    await eventually(lambda: revoked.hits)
    await objects.create("a")
    await trigger.got_everything()
    for token in control_plane.tokens.values():
        assert token not in courier.bridge.log_text()


async def test_connections_that_fall_silent_are_replaced(own_courier, objects, control_plane, nats):
    async with TcpProxy(control_plane.url) as to_api, TcpProxy(nats.url) as to_nats:
        kubeconfig = control_plane.kubeconfig_for(server=to_api.url)
        courier = await own_courier("--watch-timeout=2s", "--kubeconfig", kubeconfig, start=False)
        # Only the relay's: a bridge that loses NATS opens its watches anew for that reason.
        courier.relay.command += ["--nats-url", to_nats.url]
        await courier.start()
        old = await courier.watch(objects, "old")
        to_api.silence()
        to_nats.silence()
        await objects.create("a")
        new = await courier.watch(objects, "new")
        await old.got_everything()
        await new.got_everything()


async def test_services_wait_quietly_for_the_api_server_and_the_router(own_courier, objects):
    courier = await own_courier()
    trigger = await courier.watch(objects, behaviour=503, concurrency="16", retry_for="1ms")
    await objects.create_many(50)
    await trigger.has_waiting(50)
    down = courier.api.inject(lambda request: True, 503, times=None)
    courier.api.cut()
    async with outage(courier, lambda: down.hits + len(trigger.calls())):
        await says(courier.bridge, "503")
    await courier.router.stop()
    down.remove()
    await trigger.shows("TargetUnreachable", "Delivering")
    trigger.behave(200)
    await courier.start()
    await trigger.got_everything()


async def test_services_that_start_before_nats_wait_quietly(own_courier, own_nats, objects):
    async with TcpProxy(own_nats.url) as proxy:
        courier = await own_courier(nats=proxy, start=False)
        await own_nats.kill()
        for service in (courier.bridge, courier.relay):
            await service.start()
        await objects.create("a")
        trigger = await courier.watch(objects, shows="BrokerUnavailable")
        async with outage(courier, lambda: proxy.accepted):
            await says(courier.bridge, "cannot reach NATS")
            await says(courier.relay, "cannot reach NATS")
        await own_nats.start()
        await trigger.got_everything()


@asynccontextmanager
async def outage(courier, attempts):
    """Lasts a few seconds, in which a service that spins would make thousands of attempts."""
    clock, before = asyncio.get_running_loop().time, attempts()
    began = clock()
    yield
    await asyncio.sleep(began + 3 - clock())
    assert attempts() - before < 40 * (clock() - began)
    for service in (courier.bridge, courier.relay):
        assert (await service.get("/healthz"))[0] == 200
        assert len(service.log_text().splitlines()) <= FEW_LINES
