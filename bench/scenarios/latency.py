"""The time from a write to the API server until its POST arrives."""

import asyncio
import statistics
import time
from collections.abc import Sequence

from bench import pods as shapes
from bench.cluster import Objects
from bench.lab import Lab
from bench.results import P50, P99, Result
from bench.sides import FISSION, KOPF, PRODUCT, WATCH_LOOP, Side

PODS = 100
PER_SECOND = 100
CHANGES = 1_000
WARM_UP = 50


async def run(lab: Lab) -> Result:
    """100 changes a second: write-to-POST latency beside Fission's watcher and others."""
    pods, changes = await lab.pods(PODS, shapes.padded), lab.count(CHANGES)
    result = Result(f"From write to POST, over {changes:,} changes at {PER_SECOND} a second")
    for _ in range(lab.runs):
        for name in lab.available(PRODUCT, FISSION, KOPF, WATCH_LOOP):
            async with await lab.side(name, pods) as side:
                await side.begin()
                await side.function.wait_for(pods.count)
                lab.record(result, name, await measure(side, pods, range(pods.count), changes))
    later = result.median(PRODUCT, P50) - result.median(KOPF, P50)
    tail = result.median(PRODUCT, P99) / result.median(KOPF, P99)
    result.expect("median, ms over kopf's", later, "at most", 2)
    result.expect("99th percentile, as a multiple of kopf's", tail, "at most", 2)
    return result


async def measure(
    side: Side, pods: Objects, indexes: Sequence[int], changes: int
) -> dict[str, float]:
    """Writes keep their schedule however long earlier ones take, so that no stall is hidden."""

    async def write(number: int) -> tuple[int, float]:
        sent = time.monotonic()
        return await side.cluster.change(pods, indexes[number % len(indexes)]), sent

    await side.cluster.settle()
    began, writes = time.monotonic(), []
    async with asyncio.TaskGroup() as tasks:
        for number in range(WARM_UP + changes):
            await asyncio.sleep(began + number / PER_SECOND - time.monotonic())
            writes.append(tasks.create_task(write(number)))
    sent = dict(task.result() for task in writes[WARM_UP:])
    arrived = await side.function.arrivals(sent, since=began)
    delays = [1000 * (arrived[version] - sent[version]) for version in sent]
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    return {P50: percentiles[49], P99: percentiles[98]}
