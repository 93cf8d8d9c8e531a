"""The five parts of the path, started, with the ledger listening to the log and the function."""

from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from kubecourier.broker.client import Broker
from kubecourier.broker.driver import Message
from kubecourier.broker.options import NatsOptions
from kubecourier.demo import cluster as clusters
from kubecourier.demo.cluster import TRIGGER, Cluster
from kubecourier.demo.ledger import Arrival, Key, Ledger
from kubecourier.demo.screen import Part, Screen, State
from kubecourier.sandbox.nats import NatsServer
from kubecourier.sandbox.router import Router
from kubecourier.sandbox.server import Server
from kubecourier.sandbox.services import Bridge, Relay
from kubecourier.sandbox.web import Request
from kubecourier.schemas.triggers import Ref

S = TypeVar("S", bound=Server)
# `python -m` would otherwise import from whatever folder the user is in.
ENV = {"PYTHONSAFEPATH": "1"}


@dataclass(frozen=True)
class Stage:
    cluster: Cluster
    bridge: Bridge
    nats: NatsServer
    relay: Relay
    function: Router


async def build(
    cleanup: AsyncExitStack,
    screen: Screen,
    kubeconfig: Path | None,
    context: str | None,
    endpoints: Path | None,
) -> Stage:
    async def start(server: S) -> S:
        cleanup.push_async_callback(server.close)
        await server.start()
        return server

    function = await start(Router(record=False))
    screen.set(Part.FUNCTION, State.UP)
    nats = await start(NatsServer())
    screen.set(Part.LOG, State.UP)
    flags = [f"--endpoints={endpoints.absolute()}"] if endpoints else []
    relay = await start(
        Relay(*flags, nats_url=nats.url, router_url=function.url, secret=function.secret, env=ENV)
    )
    if context is None:
        cluster, scope = await clusters.local(cleanup), ["--trusted-namespace", clusters.EXAMPLES]
    else:
        cluster = await clusters.borrowed(cleanup, kubeconfig, context, screen.warn)
        scope = ["--context", context, "--namespace", cluster.namespace]
    scope += ["--trusted-namespace", cluster.namespace]
    screen.set(Part.API_SERVER, State.UP)
    bridge = await start(Bridge(*scope, kubeconfig=cluster.kubeconfig, nats_url=nats.url, env=ENV))
    for part, service in ((Part.RELAY, relay), (Part.BRIDGE, bridge)):
        await service.wait_ready()
        screen.set(part, State.UP)

    stage = Stage(cluster, bridge, nats, relay, function)
    await _listen(cleanup, stage, screen.ledger)
    return stage


async def _listen(cleanup: AsyncExitStack, stage: Stage, ledger: Ledger) -> None:
    def stored(message: Message) -> None:
        with suppress(msgspec.DecodeError):  # a very large object shows here without its body
            type = message.header("X-Kubernetes-Event-Type") or ""
            ledger.stored.add(Key.of(type, msgspec.json.decode(message.data)))

    def called(request: Request) -> None:
        ledger.arrivals.append(Arrival(Key.of(request.type or "", request.json), request.time))

    stage.function.behave(called)
    broker = await cleanup.enter_async_context(Broker.connect(NatsOptions(url=stage.nats.url)))
    subjects = broker.names.events(Ref("", stage.cluster.namespace, TRIGGER, ""))
    await broker.connection.subscribe(f"{subjects}.>", stored)
