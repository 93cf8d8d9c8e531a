"""A thousand triggers: how soon they are Ready, what they cost when idle, and their watches."""

import asyncio
import time
from collections.abc import Mapping

import msgspec

from bench.cluster import Cluster, each
from bench.lab import Lab
from bench.results import MEMORY, BenchError, Result
from bench.sides import Product
from bench.usage import Meter, peak_mib
from kubecourier.sandbox import manifests
from kubecourier.sandbox.manifests import Manifest
from kubecourier.sandbox.process import Process

TRIGGERS = 1_000
SHARING = 100
GIVE_UP_SECONDS = 180
# Statuses go on changing for a moment after the last trigger is Ready.
SETTLE_SECONDS = 5
# The API server sends each watch a bookmark once a minute, and that is part of being idle.
IDLE_SECONDS = 60
READY, IDLE = "s until all are Ready", "idle, % of a core"


async def run(lab: Lab) -> Result:
    """1,000 triggers: time until Ready, memory, idle CPU, and shared watches."""
    cluster, pods = await lab.cluster(), await lab.pods(1)
    sharing = lab.count(SHARING)
    triggers = define(pods.namespace, sharing, lab.count(TRIGGERS - SHARING))
    everyone, one_scope = f"{len(triggers):,} triggers", f"{sharing} of one scope"
    result = Result(f"{everyone}, of which {sharing} share a scope and the others have their own")
    for _ in range(lab.runs):
        async with await lab.product(pods) as product:
            await cluster.settle()
            watches_before = await _pod_watches(cluster)
            lab.record(result, everyone, {READY: await create(product, triggers)})
            await product.function.wait_for(sharing)
            await asyncio.sleep(SETTLE_SECONDS)

            programs = {"bridge": product.bridge, "relay": product.relay, "NATS": product.nats}
            for name, figures in (await idle(programs, lab.seconds(IDLE_SECONDS))).items():
                lab.record(result, name, figures)

            watches = await _pod_watches(cluster) - watches_before
            # However few the watches, a change has to reach each trigger.
            await cluster.change(pods, 0)
            await product.function.wait_for(2 * sharing)
            lab.record(result, one_scope, {"watches held": watches})
    result.expect_always(everyone, READY, "at most", 60)
    for service in ("bridge", "relay"):
        result.expect_always(service, MEMORY, "under", 300)
        result.expect_always(service, IDLE, "under", 5)
    result.expect_always(one_scope, "watches held", "exactly", 1)
    return result


def define(namespace: str, sharing: int, others: int) -> list[Manifest]:
    """One scope of pods for some, and a scope of jobs of its own for each of the others."""
    return [manifests.fission_trigger(namespace, f"pods-{n}") for n in range(sharing)] + [
        manifests.fission_trigger(namespace, f"jobs-{n}", type="Job", selector={"n": str(n)})
        for n in range(others)
    ]


async def idle(programs: Mapping[str, Process], seconds: float) -> dict[str, dict[str, float]]:
    """Returns a row for each program, after so long a rest."""
    meters = {name: Meter(program) for name, program in programs.items()}
    await asyncio.sleep(seconds)
    return {
        name: {IDLE: 100 * meters[name].share(), MEMORY: peak_mib(program)}
        for name, program in programs.items()
    }


async def create(product: Product, triggers: list[Manifest]) -> float:
    """Returns the seconds from the first creation until all are Ready at once."""
    cluster = product.cluster
    path = f"/apis/fission.io/v1/namespaces/{product.namespace}/kuberneteswatchtriggers"
    version = (await cluster.kube.request("GET", path))["metadata"]["resourceVersion"]
    ready: set[str] = set()
    began = time.monotonic()
    try:
        async with (
            asyncio.timeout(GIVE_UP_SECONDS),
            asyncio.TaskGroup() as tasks,
            cluster.session() as session,
            session.get(path, params={"watch": "true", "resourceVersion": version}) as watch,
        ):
            tasks.create_task(each(triggers, cluster.kube.create, at_once=8))
            async for line in watch.content:
                trigger = msgspec.json.decode(line)["object"]
                conditions = trigger.get("status", {}).get("conditions", [])
                is_ready = any((c["type"], c["status"]) == ("Ready", "True") for c in conditions)
                (ready.add if is_ready else ready.discard)(trigger["metadata"]["name"])
                if len(ready) == len(triggers):
                    return time.monotonic() - began
    except TimeoutError:
        pass
    waited = time.monotonic() - began
    raise BenchError(f"only {len(ready):,} triggers were Ready after {waited:.0f} s")


async def _pod_watches(cluster: Cluster) -> float:
    name = "apiserver_longrunning_requests"
    return (await cluster.metrics(name)).value(name, verb="WATCH", resource="pods")
