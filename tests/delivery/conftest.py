import pytest


@pytest.fixture(scope="module")
def courier_options():
    return {"bridge_flags": ["--cluster-name", "test-cluster"], "proxy": False}
