"""What it costs the API server when objects that a selector matches are deleted in bulk."""

import time

from bench.cluster import Cluster
from bench.lab import Lab
from bench.results import Result
from kubecourier.sandbox import manifests

FEW, MANY = 2_000, 8_000
REQUESTS, KILOBYTES = "list requests", "KB answered"


async def run(lab: Lab) -> Result:
    """Deleting 2,000 and 8,000 selected pods: the bridge's requests, and their size."""
    cluster, result = await lab.cluster(), Result("Deleting pods that a selector matches")
    rows = []
    for count in (lab.count(FEW), lab.count(MANY)):
        rows.append(row := f"{count:,} pods")
        for _ in range(lab.runs):
            pods = await cluster.seed(count)
            async with await lab.product(pods) as product:
                selector = {"app": "checkout"}
                await cluster.kube.create(
                    manifests.fission_trigger(pods.namespace, "pods", selector=selector)
                )
                await product.function.wait_for(count)
                before, began = await _lists(cluster), time.monotonic()
                await cluster.delete(pods)
                await product.wait_stored(2 * count)
                seconds, after = time.monotonic() - began, await _lists(cluster)
            costs = {column: after[column] - before[column] for column in after}
            lab.record(result, row, costs | {"s until stored": seconds})
    for column in (REQUESTS, KILOBYTES):
        growth = result.median(rows[1], column) / result.median(rows[0], column)
        result.expect(f"{column}, as a multiple for four times the pods", growth, "at most", 4.2)
    return result


async def _lists(cluster: Cluster) -> dict[str, float]:
    name = "apiserver_response_sizes"
    metrics = await cluster.metrics(name)
    return {
        REQUESTS: metrics.value(f"{name}_count", verb="LIST", resource="pods"),
        KILOBYTES: metrics.value(f"{name}_sum", verb="LIST", resource="pods") / 1000,
    }
