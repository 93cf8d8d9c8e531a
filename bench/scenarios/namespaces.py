"""One trigger that follows many namespaces by their label."""

import asyncio
import time

from bench import pods as shapes
from bench.cluster import Objects
from bench.function import PATIENCE_SECONDS
from bench.lab import Lab
from bench.results import Result
from bench.sides import Product
from bench.usage import peak_mib

NAMESPACES, PODS_IN_EACH, PODS_IN_THE_LARGE = 2000, 50, 5000
ENTERS, LEAVES = "ms to enter", "ms to leave"


async def run(lab: Lab) -> Result:
    """100,000 pods in 2,000 namespaces, and what relabelling one more costs."""
    cluster, count = await lab.cluster(), lab.count(NAMESPACES)
    small = await lab.pods(PODS_IN_EACH, shapes.small)
    large = await lab.pods(PODS_IN_EACH + lab.count(PODS_IN_THE_LARGE - PODS_IN_EACH), shapes.small)
    lab.say(f"seeding {count:,} namespaces")
    await cluster.copy(small, count, labels={"team": "a"})
    result = Result(f"One trigger on {count:,} namespaces with {count * small.count:,} pods")
    for _ in range(lab.runs):
        async with await lab.product(small) as product:
            await product.add_trigger("pods", {"namespaceSelector": {"matchLabels": {"team": "a"}}})
            await product.function.wait_for(sent := count * small.count)
            await product.wait_idle()
            for pods in (small, large):
                figures = {}
                for name, team in ((ENTERS, "a"), (LEAVES, None)):
                    sent += pods.count
                    figures[name] = await _relabel(product, pods, team, sent)
                lab.record(result, f"a namespace of {pods.count:,}", figures)
            for name, service in (("bridge", product.bridge), ("relay", product.relay)):
                lab.record(result, name, {"peak MiB": peak_mib(service)})
    for name in ("bridge", "relay"):
        result.expect(f"{name}: peak MiB", result.median(name, "peak MiB"), "under", 250)
    return result


async def _relabel(product: Product, pods: Objects, team: str | None, sent: int) -> float:
    """Returns the milliseconds until the function has had `sent` requests in all."""
    began = time.monotonic()
    patch = {"metadata": {"labels": {"team": team}}}
    await product.cluster.kube.patch(("v1", "Namespace", "", pods.namespace), patch)
    async with asyncio.timeout(PATIENCE_SECONDS):
        # A pod's DELETED has the version of its ADDED, so the function takes it for a repeat.
        while (tally := await product.function.tally()).events + tally.repeats < sent:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return 1000 * (time.monotonic() - began)
