"""Kubernetes (k3s) and NATS in Docker, for machines without server builds. Untried.

They offer only an address: tests that break a server need the child processes. Unlike the local
control plane, k3s has a kubelet and controllers, which change objects too.
"""

import asyncio
from abc import abstractmethod
from pathlib import Path
from typing import Any

import yaml

from kubecourier.sandbox.binaries import PINS
from kubecourier.sandbox.errors import SandboxError
from kubecourier.sandbox.server import Server


class _Container(Server):
    url: str
    _container: Any = None

    async def start(self) -> None:
        try:
            await asyncio.to_thread(self._run)
        except ImportError as error:
            raise SandboxError(
                "Containers need testcontainers. Install kubecourier with its `containers` extra."
            ) from error
        except Exception as error:  # Docker's and testcontainers' errors share no base class
            raise SandboxError(
                f"Could not start a container: {error}\n"
                "Check that `docker run` works, or unset KUBECOURIER_SANDBOX."
            ) from error

    async def stop(self) -> None:
        """Removes the container, and its data with it."""
        container, self._container = self._container, None
        if container is not None:
            await asyncio.to_thread(container.stop)

    @abstractmethod
    def _run(self) -> None: ...


class ContainerControlPlane(_Container):
    kubeconfig: Path

    def _run(self) -> None:
        from testcontainers.community.k3s import K3SContainer

        self._container = K3SContainer(f"rancher/k3s:v{PINS['kube-apiserver'].version}-k3s1")
        self._container.start()
        config = self._container.config_yaml()
        self.url = yaml.safe_load(config)["clusters"][0]["cluster"]["server"]
        self.kubeconfig = self.directory / "kubeconfig"
        self.kubeconfig.write_text(config)


class ContainerNats(_Container):
    def _run(self) -> None:
        from testcontainers.community.nats import NatsContainer

        self._container = NatsContainer(f"nats:{PINS['nats-server'].version}", jetstream=True)
        self._container.start()
        self.url = self._container.nats_uri()
