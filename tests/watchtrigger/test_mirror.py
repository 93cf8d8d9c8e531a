"""Runs examples/mirror as a process of its own, with only its namespace and port replaced."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from kubecourier.sandbox.ports import HOST
from kubecourier.sandbox.process import Process
from tests.harness.manifests import deployment, labelled, unique
from tests.support import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "mirror"


class Mirror(Process):
    def __init__(self):
        super().__init__("mirror")
        self.port = self._reserve_port()
        self.file = self.directory / "mirror.db"
        self.command = [sys.executable, EXAMPLE / "mirror.py", self.file, HOST, str(self.port)]

    def replicas(self):
        with closing(sqlite3.connect(self.file)) as db:
            if not db.execute("SELECT name FROM sqlite_master").fetchall():
                return None
            rows = db.execute("SELECT name, object FROM deployments").fetchall()
        return {name: json.loads(text)["spec"]["replicas"] for name, text in rows}

    async def holds(self, **replicas):
        def check():
            assert self.replicas() == replicas
            return True

        await eventually(check)


@pytest.fixture
async def mirror(courier, kube, trusted, namespace):
    """The example at work, with the test's namespace in the team and two Deployments in that."""

    def read(name):
        return (EXAMPLE / name).read_text().replace("shop", trusted)

    team = await kube.patch(namespace_named(namespace), labelled(team="payments"))
    for name in ("web", "cart"):
        await kube.create(deployment(namespace, name))
    async with Mirror() as running:
        await running.start()
        await running.holds()
        courier.write_endpoints(read("endpoints.yaml").replace("8000", str(running.port)).encode())
        await courier.add(yaml.safe_load(read("trigger.yaml")))
        await running.holds(web=1, cart=1)
        yield running
    await kube.patch(team, labelled(team=None))


def namespace_named(name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


async def test_the_table_follows_the_deployments_of_a_team(mirror, kube, namespace):
    other = await kube.create_namespace(unique("other"))
    await kube.create(deployment(other["metadata"]["name"], "ledger"))
    await kube.patch(deployment(namespace, "web"), {"spec": {"replicas": 3}})
    await kube.delete(deployment(namespace, "cart"))
    await mirror.holds(web=3)
    await kube.patch(other, labelled(team="payments"))
    await mirror.holds(web=3, ledger=1)
    await kube.patch(other, labelled(team="search"))
    await mirror.holds(web=3)


async def test_a_sync_mends_a_table_that_was_restored_from_a_backup(
    mirror, kube, cli, trusted, namespace, tmp_path
):
    await mirror.stop()
    backup = shutil.copy(mirror.file, tmp_path)
    await mirror.start()
    await kube.patch(deployment(namespace, "web"), {"spec": {"replicas": 3}})
    await kube.delete(deployment(namespace, "cart"))
    await kube.create(deployment(namespace, "search"))
    await mirror.holds(web=3, search=1)
    await cli.status(f"{trusted}/mirror", backlog=0)

    await mirror.stop()
    shutil.copy(backup, mirror.file)
    await mirror.start()
    assert mirror.replicas() == {"web": 1, "cart": 1}

    await cli("sync", f"{trusted}/mirror", "--yes", "--wait")
    assert mirror.replicas() == {"web": 3, "search": 1}
