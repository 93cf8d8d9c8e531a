"""Puts Fission's real router in the stand-in's place. `make interop` runs this folder.

No file here is named test_*.py, so that `make test` leaves them out.
"""

import os
import shutil

import pytest

from tests.harness.courier import Courier
from tests.interop.fission import KINDS, FissionKube, RealRouter, crd


@pytest.fixture(scope="session", autouse=True)
def bundle():
    given = os.environ.get("KUBECOURIER_FISSION_BUNDLE", "")
    if not (found := shutil.which(given)):
        pytest.exit(
            f"FISSION_BUNDLE must be the path of Fission's program, and is {given!r}. "
            "Run: make interop FISSION_BUNDLE=/path/to/fission-bundle",
            returncode=pytest.ExitCode.USAGE_ERROR,
        )
    return found


@pytest.fixture(scope="session")
async def kube(kube, control_plane):
    for kind in KINDS:
        await kube.install_crd(crd(kind))
    async with FissionKube.connect(control_plane.kubeconfig) as client:
        yield client


@pytest.fixture(scope="module")
async def shared_courier(bundle, control_plane, nats, kube):
    kube.router = RealRouter(bundle, control_plane.kubeconfig)
    async with Courier(control_plane, nats, proxy=False, router=kube.router) as courier:
        courier.kube = kube
        await courier.start()
        yield courier
