"""Real servers for the tests.

A worker's tests share one control plane and one NATS, and stay apart by namespace and prefix.
A test that breaks a server takes `own_control_plane` or `own_nats`, or goes through a proxy.
"""

import asyncio
import os
import secrets
from contextlib import AsyncExitStack, suppress
from importlib import resources

import pytest
import yaml

from kubecourier.sandbox import manifests
from kubecourier.sandbox.binaries import describe_nats
from kubecourier.sandbox.control_plane import ControlPlane
from kubecourier.sandbox.errors import SandboxError
from kubecourier.sandbox.kube import Kube, KubeError
from kubecourier.sandbox.nats import NatsServer
from kubecourier.sandbox.router import Router
from kubecourier.sandbox.services import Bridge, Relay
from tests.harness.api_proxy import ApiProxy
from tests.harness.containers import ContainerControlPlane, ContainerNats

SHARED_SERVERS = {
    "processes": (ControlPlane, NatsServer),
    "containers": (ContainerControlPlane, ContainerNats),
}
TRIGGER_KINDS = [("fission.io/v1", "KubernetesWatchTrigger"), ("kubecourier.io/v1", "WatchTrigger")]
SERVICES = pytest.StashKey[list]()
LOG_LINES_SHOWN = 80


def sandbox_kind():
    return os.environ.get("KUBECOURIER_SANDBOX") or "processes"


def pytest_configure():
    if sandbox_kind() not in SHARED_SERVERS:
        raise pytest.UsageError(f"KUBECOURIER_SANDBOX must be {' or '.join(SHARED_SERVERS)}.")


def pytest_report_header():
    """Names the NATS under test. That installs it too, before any test's time limit runs."""
    try:
        return f"servers: {sandbox_kind()}, {asyncio.run(describe_nats())}"
    except SandboxError as error:  # the tests that need it will fail, and the others can run
        return f"servers: {error}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when != "teardown":  # by then the logs are gone
        for number, service in enumerate(item.stash.get(SERVICES, []), 1):
            tail = "\n".join(service.log_text().splitlines()[-LOG_LINES_SHOWN:])
            report.sections.append((f"Log of service {number}, a {service.name}", tail))
    return report


@pytest.fixture(scope="session")
async def control_plane():
    server, _ = SHARED_SERVERS[sandbox_kind()]
    async with server() as running:
        yield running


@pytest.fixture(scope="session")
async def nats():
    _, server = SHARED_SERVERS[sandbox_kind()]
    async with server() as running:
        yield running


@pytest.fixture(scope="session")
async def kube(control_plane):
    async with Kube.connect(control_plane.kubeconfig) as client:
        await client.install_crd(manifests.fission_crd())
        crd = resources.files("kubecourier.schemas") / "crd.yaml"
        await client.install_crd(yaml.safe_load(crd.read_text()))
        yield client


@pytest.fixture
async def namespace(kube):
    name = f"test-{secrets.token_hex(4)}"
    await kube.create_namespace(name)
    yield name
    # No controller empties a namespace, and a later bridge that reads all must not meet these.
    for api_version, kind in TRIGGER_KINDS:
        with suppress(KubeError):
            await kube.delete_all(api_version, kind, name)


@pytest.fixture
def prefix():
    return f"t{secrets.token_hex(4)}"


@pytest.fixture
async def router():
    async with Router() as running:
        yield running


@pytest.fixture
async def api_proxy(control_plane):
    async with ApiProxy(control_plane.url, control_plane.ssl_context()) as running:
        yield running


@pytest.fixture
async def own_control_plane():
    """A control plane to break, with no CRD installed."""
    async with ControlPlane() as running:
        yield running


@pytest.fixture
async def own_kube(own_control_plane):
    """A client of `own_control_plane`, with Fission's CRD installed there."""
    async with Kube.connect(own_control_plane.kubeconfig) as client:
        await client.install_crd(manifests.fission_crd())
        yield client


@pytest.fixture
async def own_nats():
    async with NatsServer() as running:
        yield running


@pytest.fixture
async def start_service(request):
    """Starts a service, ends it with the test, and shows its log if the test fails."""
    async with AsyncExitStack() as stack:

        async def start(service, *, wait=True):
            await stack.enter_async_context(service)
            request.node.stash.setdefault(SERVICES, []).append(service)
            if wait:
                await service.wait_ready()
            return service

        yield start


@pytest.fixture
def start_bridge(control_plane, nats, namespace, prefix, start_service):
    """Starts a bridge that reads `namespaces` (empty: all). Other keywords are `Bridge`'s."""
    defaults = {"kubeconfig": control_plane.kubeconfig, "nats_url": nats.url, "prefix": prefix}

    async def start(*args, namespaces=(namespace,), wait=True, **options):
        scope = [word for name in namespaces for word in ("--namespace", name)]
        return await start_service(Bridge(*scope, *args, **defaults | options), wait=wait)

    return start


@pytest.fixture
def start_relay(nats, router, prefix, start_service):
    """Starts a relay that signs for `router`. Other keywords are `Relay`'s."""
    defaults = {"nats_url": nats.url, "prefix": prefix, "router_url": router.url}

    async def start(*args, wait=True, **options):
        relay = Relay(*args, **defaults | {"secret": router.secret} | options)
        return await start_service(relay, wait=wait)

    return start
