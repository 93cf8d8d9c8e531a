"""Runs the files in examples/, with only their namespace and hosts replaced."""

import asyncio
import importlib.util
import json
import re
import shlex
import shutil
from pathlib import Path

import flask
import pytest
import yaml
from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from standardwebhooks.webhooks import Webhook

from kubecourier.sandbox import manifests
from tests.harness.calls import events
from tests.harness.checkout import COMMAND
from tests.harness.manifests import deployment, kube_service, path_of
from tests.support import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def read(courier, namespace):
    def text(name):
        content = re.sub(r"\bshop\b(?!\.)", namespace, (EXAMPLES / name).read_text())
        return re.sub(r"https://\w+\.example\.com", courier.receiver.url, content)

    return text


@pytest.fixture
def load(read):
    return lambda name: list(yaml.safe_load_all(read(name)))


async def test_crash_loops_reach_the_chat_once_per_app(courier, kube, namespace, read, load):
    courier.write_endpoints(read("crash-loop-to-chat/endpoints.yaml").encode())
    await courier.add(*load("crash-loop-to-chat/trigger.yaml"))

    async def waits(name, reason, **labels):
        pod = await kube.create(manifests.pod(namespace, name, labels=labels))
        status = {"name": "main", "restartCount": 4, "state": {"waiting": {"reason": reason}}}
        await kube.patch_status(pod, {"containerStatuses": [status]})

    await waits("web-1", "CrashLoopBackOff", app="web")
    await courier.receiver.wait_for(path="/hooks/replace-me")
    await waits("web-2", "CrashLoopBackOff", app="web")
    await waits("starting", "ContainerCreating")
    await waits("bare", "CrashLoopBackOff")
    requests = await courier.receiver.wait_for(2, path="/hooks/replace-me")
    assert [request.json["text"] for request in requests] == [
        f"{namespace}/{name} is crash-looping: main restarted 4 times" for name in ("web-1", "bare")
    ]


async def test_cloudevents(courier, kube, namespace, read, load):
    courier.write_endpoints(read("cloudevents/endpoints.yaml").encode())
    secret = load("cloudevents/endpoints.yaml")[0]["endpoints"]["event-bus"]["signingSecret"]
    await courier.add(*load("cloudevents/trigger.yaml"))
    web = await kube.create(deployment(namespace, "web"))
    await kube.patch_status(web, {"replicas": 1})
    await kube.patch(web, {"spec": {"replicas": 3}})
    seen = []
    for request in await courier.receiver.wait_for(2, path="/ingest"):
        Webhook(secret).verify(request.body, dict(request.headers))
        event = from_http_event(HTTPMessage(dict(request.headers), request.body))
        seen.append((event.get_type(), event.get_data()["spec"]["replicas"]))
    assert seen == [("io.kubecourier.object.added", 1), ("io.kubecourier.object.modified", 3)]


async def test_the_pods_of_one_owner(courier, kube, namespace, load):
    trigger = await courier.add(*load("one-owner/trigger.yaml"))
    await kube.create(manifests.pod(namespace, "ownerless"))
    for kind, name in [
        ("StatefulSet", "carts"),
        ("ReplicaSet", "orders"),
        ("StatefulSet", "orders"),
    ]:
        owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1"}
        pod = manifests.pod(namespace, f"{kind.lower()}-{name}", ownerReferences=[owner])
        await kube.create(pod)
    assert events(await courier.calls(trigger)) == [("ADDED", "statefulset-orders")]


@pytest.fixture
async def provisioner(control_plane, kube, namespace, load, tmp_path):
    """The example's function, with the rights that the example gives it and no others."""
    for manifest in load("database/rbac.yaml"):
        await kube.create(manifest)
    account = f"/api/v1/namespaces/{namespace}/serviceaccounts/provision-database"
    token = await kube.request("POST", f"{account}/token", {"spec": {}})
    (tmp_path / "token").write_text(token["status"]["token"])
    shutil.copy(control_plane.ca_file, tmp_path / "ca.crt")

    spec = importlib.util.spec_from_file_location("function", EXAMPLES / "database/function.py")
    function = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(function)
    function.API_SERVER, function.CREDENTIALS = control_plane.url, tmp_path
    app = flask.Flask("function")
    app.post("/")(function.main)

    async def answer(request):
        post = app.test_client().post
        sent = {"data": request.body, "headers": dict(request.headers)}
        return (await asyncio.to_thread(post, "/", **sent)).status_code

    return answer


async def test_a_database_is_provisioned_and_cleaned_up(
    courier, kube, namespace, load, provisioner
):
    await kube.install_crd(*load("database/crd.yaml"))
    [trigger] = load("database/trigger.yaml")
    courier.router.behave(provisioner, path=path_of(trigger))
    await courier.add(trigger)

    async def after(calls):
        await courier.router.wait_for(calls, path=path_of(trigger), status=200)
        return [item["data"] for item in await kube.list("v1", "ConfigMap", namespace)]

    database = await kube.create(*load("database/database.yaml"))
    assert await after(1) == [{"size": "10Gi"}]
    await kube.patch(database, {"spec": {"size": "20Gi"}})
    assert await after(2) == [{"size": "20Gi"}]
    assert (await kube.get(database))["status"] == {"observedGeneration": 2}
    assert (await kube.delete(database))["metadata"]["finalizers"]
    assert await after(3) == []
    assert await kube.list(database["apiVersion"], "Database", namespace) == []


async def test_one_tail_of_three_resources(courier, kube, nats, namespace, read, load):
    for trigger in load("tail/triggers.yaml"):
        await courier.add(trigger)
    for make in (deployment, kube_service, manifests.pod):
        await kube.create(make(namespace, "web"))
    words = shlex.split(re.search(r"#\s+kubecourier (tail .*)", read("tail/triggers.yaml"))[1])
    words += ["--no-follow", "-o", "json", "--nats-url", nats.url, "--prefix", courier.prefix]

    async def tailed():
        process = await asyncio.create_subprocess_exec(
            *COMMAND, *words, stdout=asyncio.subprocess.PIPE
        )
        output, _ = await process.communicate()
        kinds = sorted(json.loads(line)["object"]["kind"] for line in output.splitlines())
        assert (process.returncode, kinds) == (0, ["Deployment", "Pod", "Service"])
        return True

    await eventually(tailed)
