"""The demo's way to a cluster, with the files and variables that users have."""

import json
import socket

import pytest

from kubecourier.sandbox import manifests
from kubecourier.sandbox.errors import SandboxError
from kubecourier.sandbox.kube import Kube


def with_authority(data):
    cluster = {"server": "https://127.0.0.1:1", "certificate-authority-data": data}
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
    }
    return json.dumps(config).encode()


BAD_KUBECONFIGS = {
    "shape of a kubeconfig": b"hello",
    "it is not YAML": b"\xff\x00",
    "not YAML": b"token: hunter2: x",
    "base64": with_authority("a"),
    "no certificate": with_authority("aGVsbG8="),
}


@pytest.mark.parametrize(("cause", "content"), BAD_KUBECONFIGS.items(), ids=BAD_KUBECONFIGS)
async def test_a_bad_kubeconfig_is_explained(tmp_path, cause, content):
    (tmp_path / "config").write_bytes(content)
    with pytest.raises(SandboxError, match=cause) as refused:
        async with Kube.connect(tmp_path / "config"):
            pass
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("content", [None, "hello", "a: b: c", "kind: Pod"])
def test_a_bad_choice_of_crd_is_explained(tmp_path, monkeypatch, content):
    if content:
        (tmp_path / "crd.yaml").write_text(content)
    monkeypatch.setenv("KUBECOURIER_FISSION_CRD", str(tmp_path / "crd.yaml"))
    with pytest.raises(SandboxError, match="KUBECOURIER_FISSION_CRD"):
        manifests.fission_crd()


async def test_a_local_cluster_is_not_sought_through_a_proxy(control_plane, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        async with Kube.connect(control_plane.kubeconfig) as kube:
            assert await kube.list("v1", "Namespace")
