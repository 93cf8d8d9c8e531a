"""Ten times the objects under one trigger, and a bridge that restarts over them."""

import time

from bench import pods as shapes
from bench.lab import Lab
from bench.results import CPU, RATE, Result
from bench.scenarios import drain
from bench.sides import PRODUCT, Product
from bench.usage import peak_mib

PODS = 150_000
CONFIG_MAPS = 1_000_000
# A bridge may read for a long time before it has anything to send.
PATIENCE_SECONDS = 180
GRACE_SECONDS = 30  # what Kubernetes allows a pod after SIGTERM
BRIDGE, RELAY, NATS = "bridge's peak MiB", "relay's peak MiB", "NATS' peak MiB"
FURTHER = "bridge's MiB for each further 100,000"
WATCHING, RESENT = "s until watching", "events sent again"
STOPPED, KILLED = "restart after SIGTERM", "restart after SIGKILL"


async def pods(lab: Lab) -> Result:
    """150,000 pods beside 15,000: time, memory, and a restart of the bridge."""
    return await _compare(lab, lab.count(PODS // 10), shapes.typical, most_mib=200, most_seconds=5)


async def config_maps(lab: Lab) -> Result:
    """1,000,000 ConfigMaps beside 100,000: the same figures."""
    tenth = lab.count(CONFIG_MAPS // 10)
    return await _compare(lab, tenth, shapes.config_map, most_mib=1024, most_seconds=10)


async def _compare(
    lab: Lab, tenth: int, shape: shapes.Shape, *, most_mib: int, most_seconds: int
) -> Result:
    """`most_mib` bounds the bridge's memory, and `most_seconds` its restart."""
    few = await lab.pods(tenth, shape)
    small, large = f"{tenth:,} {few.kind}s", f"{10 * tenth:,} {few.kind}s"
    result = Result(f"{large} of {few.size / 1000:.1f} KB, and a restart of the bridge")
    for _ in range(lab.runs):
        async with await lab.product(few) as product:
            lab.record(result, small, await _drain(product))
    many = await lab.pods(10 * tenth, shape)  # only now, since they slow the API server
    for _ in range(lab.runs):
        async with await lab.product(many) as product:
            lab.record(result, large, await _drain(product))
            lab.record(result, STOPPED, await _restart(product, kill=False))
            lab.record(result, KILLED, await _restart(product, kill=True))
    peak = max(result.median(row, BRIDGE) for row in (large, STOPPED, KILLED))
    more = peak - result.median(small, BRIDGE)
    lab.record(result, large, {FURTHER: more / (many.count - few.count) * 100_000})
    longer = result.median(large, "s") / result.median(small, "s")
    result.expect("time, as a multiple of that for a tenth of the objects", longer, "at most", 12)
    result.expect_always(large, FURTHER, "under", 100)
    for row in (large, STOPPED, KILLED):
        result.expect_always(row, BRIDGE, "under", most_mib)
    result.expect_always(large, RELAY, "under", 200)
    for restart in (STOPPED, KILLED):
        result.expect_always(restart, WATCHING, "at most", most_seconds)
        result.expect_always(restart, RESENT, "exactly", 0)
    return result


async def _drain(product: Product) -> dict[str, float]:
    drained = (await drain.measure(PRODUCT, product, PATIENCE_SECONDS))[PRODUCT]
    figures = {
        "s": product.watched.count / drained[RATE],
        CPU: drained[CPU],
        drain.SERVERS_CPU: drained[drain.SERVERS_CPU],
    }
    await product.wait_idle()  # what the bridge writes after a list counts for memory and the store
    return figures | {
        BRIDGE: peak_mib(product.bridge),
        RELAY: peak_mib(product.relay),
        NATS: peak_mib(product.nats),
        "store's MiB": (await product.nats.monitor("jsz"))["bytes"] / 2**20,
    }


async def _restart(product: Product, *, kill: bool) -> dict[str, float]:
    """Times the new process from its launch until a change comes through its watch."""
    function, markers = product.function, 2
    before = await function.tally()
    await (product.bridge.kill() if kill else product.bridge.stop(GRACE_SECONDS))
    began = time.monotonic()
    await product.bridge.start()
    # A list could find the first change. The second is later than any such list.
    for marker in range(1, markers + 1):
        await product.cluster.change(product.watched, 0)
        arrived = (await function.wait_for(before.events + marker, PATIENCE_SECONDS)).last
    await product.wait_idle()
    after = await function.tally()
    stored = (await product.bridge.metrics()).value("kubecourier_events_stored_total")
    sent = after.events + after.repeats - before.events - before.repeats
    return {
        BRIDGE: peak_mib(product.bridge),
        WATCHING: arrived - began,
        RESENT: max(stored, sent) - markers,
    }
