import pytest

from tests.harness.manifests import unique


@pytest.fixture(scope="module")
async def trusted_namespace(kube):
    name = unique("trusted")
    await kube.create_namespace(name)
    return name


@pytest.fixture
async def trusted(trusted_namespace, kube):
    """The namespace whose triggers may look beyond it. They are deleted after the test."""
    yield trusted_namespace
    await kube.delete_all("kubecourier.io/v1", "WatchTrigger", trusted_namespace)


@pytest.fixture(scope="module")
def courier_options(trusted_namespace):
    flags = ["--trusted-namespace", trusted_namespace]
    return {"bridge_flags": flags, "endpoints": {}, "proxy": False}
