"""NATS with JetStream on loopback: one server, or a cluster of three."""

import asyncio
import json
import shutil
from collections.abc import Sequence
from typing import Any

import aiohttp

from kubecourier.sandbox.binaries import ensure
from kubecourier.sandbox.ports import HOST
from kubecourier.sandbox.process import Process
from kubecourier.sandbox.server import Server

PROBE_TIMEOUT = aiohttp.ClientTimeout(total=5)


class NatsServer(Process):
    """The options are attributes too, and a change takes effect at the next start.

    Sizes are in bytes. `config` is more of nats-server's configuration. `url` holds no credentials.
    With `old` it is NATS 2.9, the oldest that is supported.
    """

    def __init__(
        self,
        *,
        name: str = "nats",
        old: bool = False,
        max_file_store: int | None = None,
        max_payload: int | None = None,
        user: str | None = None,
        password: str | None = None,
        token: str | None = None,
        config: str = "",
    ) -> None:
        super().__init__(name)
        self.old = old
        self.max_file_store = max_file_store
        self.max_payload = max_payload
        self.user = user
        self.password = password
        self.token = token
        self.config = config
        self.port = self._reserve_port()
        self.url = f"nats://{HOST}:{self.port}"
        self._monitor_address = f"{HOST}:{self._reserve_port()}"
        self.store = self.directory / "store"

    async def start(self, *, wait: bool = True) -> None:
        config_file = self.directory / "nats.conf"
        config_file.write_text(self._render_config())
        program = "old-nats-server" if self.old else "nats-server"
        self.command = [(await ensure(program))[program], "--config", config_file]
        await super().start()
        if wait:
            await self.wait_until(self.ready)

    async def wipe(self) -> None:
        """Kills the server and starts it again with an empty store."""
        await self.kill()
        await asyncio.to_thread(shutil.rmtree, self.store)
        await self.start()

    async def ready(self) -> bool:
        """Whether JetStream has recovered its streams and, in a cluster, follows a leader."""
        return (await self.monitor("healthz")).get("status") == "ok"

    async def monitor(self, page: str) -> dict[str, Any]:
        """A page of the monitoring endpoint, such as `varz` or `jsz?streams=true`."""
        url = f"http://{self._monitor_address}/{page}"
        async with aiohttp.request("GET", url, timeout=PROBE_TIMEOUT) as response:
            answer: dict[str, Any] = await response.json(content_type=None)
            return answer

    def _render_config(self) -> str:
        settings = _given(
            server_name=self.name,
            listen=f"{HOST}:{self.port}",
            http=self._monitor_address,
            max_payload=self.max_payload,
            jetstream=_given(store_dir=str(self.store), max_file_store=self.max_file_store),
            authorization=_given(user=self.user, password=self.password, token=self.token) or None,
        )
        lines = [
            f"{key}: {json.dumps(value, indent=2, ensure_ascii=False)}"
            for key, value in settings.items()
        ]
        return "\n".join([*lines, self.config, ""])


class NatsCluster(Server):
    """Three servers, each with the given options of `NatsServer`."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.nodes: Sequence[NatsServer] = [
            NatsServer(name=f"nats-{index}", **options) for index in range(3)
        ]
        self.url = ",".join(node.url for node in self.nodes)
        addresses = [f"{HOST}:{self._reserve_port()}" for _ in self.nodes]
        routes = json.dumps([f"nats://{address}" for address in addresses])
        for node, address in zip(self.nodes, addresses, strict=True):
            node.config += f'\ncluster: {{name: sandbox, listen: "{address}", routes: {routes}}}'
            self._cleanup.push_async_callback(node.close)

    async def start(self) -> None:
        """Starts the nodes that are not running, and waits until all follow a leader."""
        for node in self.nodes:
            await node.start(wait=False)  # none is ready without a quorum
        for node in self.nodes:
            await node.wait_until(node.ready)
        await self.nodes[0].wait_until(self._formed)

    async def stop(self) -> None:
        for node in self.nodes:
            await node.stop()

    async def _formed(self) -> bool:
        """Whether the leader has heard from all, without which it places no stream on three."""
        for node in self.nodes:
            meta = (await node.monitor("jsz")).get("meta_cluster", {})
            if meta.get("leader") == node.name:
                current = [peer for peer in meta.get("replicas", []) if peer["current"]]
                return len(current) == len(self.nodes) - 1
        return False


def _given(**settings: object) -> dict[str, object]:
    return {key: value for key, value in settings.items() if value is not None}
