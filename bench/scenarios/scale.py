"""Ten times the objects, and a bridge that restarts over them."""

import time

from bench.cluster import Pods
from bench.lab import Lab
from bench.results import CPU, MEMORY, RATE, Result
from bench.scenarios import drain
from bench.sides import PRODUCT, Product
from bench.usage import peak_mib

BRIDGE, RELAY = "bridge's peak MiB", "relay's peak MiB"
WATCHING, RESENT = "s until watching", "events sent again"
STOPPED, KILLED = "restart after SIGTERM", "restart after SIGKILL"


async def run(lab: Lab) -> Result:
    """100,000 pods beside 10,000: time, memory, and a restart of the bridge."""
    few = await lab.pods(lab.count(drain.PODS))
    small, large = f"{few.count:,} pods", f"{10 * few.count:,} pods"
    result = Result(f"{large}, and a restart of the bridge")
    for _ in range(lab.runs):
        async with await lab.product(few) as product:
            lab.record(result, small, await _drain(product, few))
    many = await lab.pods(10 * few.count)  # only now, since they slow the API server
    for _ in range(lab.runs):
        async with await lab.product(many) as product:
            lab.record(result, large, await _drain(product, many))
            lab.record(result, STOPPED, await _restart(product, many, kill=False))
            lab.record(result, KILLED, await _restart(product, many, kill=True))
    longer = result.median(large, "s") / result.median(small, "s")
    result.expect("time, as a multiple of that for a tenth of the pods", longer, "at most", 12)
    result.expect_always(large, BRIDGE, "under", 200)
    result.expect_always(large, RELAY, "under", 200)
    for restart in (STOPPED, KILLED):
        result.expect_always(restart, BRIDGE, "under", 200)
        result.expect_always(restart, WATCHING, "at most", 5)
        result.expect_always(restart, RESENT, "exactly", 0)
    return result


async def _drain(product: Product, pods: Pods) -> dict[str, float]:
    rows = await drain.measure(PRODUCT, product, pods)
    return {
        "s": pods.count / rows[PRODUCT][RATE],
        CPU: rows[PRODUCT][CPU],
        BRIDGE: rows["its bridge"][MEMORY],
        RELAY: rows["its relay"][MEMORY],
    }


async def _restart(product: Product, pods: Pods, *, kill: bool) -> dict[str, float]:
    """Times the new process from its launch until a change comes through its watch."""
    function, markers = product.function, 2
    before = await function.tally()
    await (product.bridge.kill() if kill else product.bridge.stop())
    began = time.monotonic()
    await product.bridge.start()
    # A list could find the first change. The second is later than any such list.
    for _ in range(markers):
        version = await product.cluster.change(pods, 0)
        arrived = (await function.arrivals([version], since=began))[version]
    after = await function.tally()
    stored = (await product.bridge.metrics()).value("kubecourier_events_stored_total")
    sent = after.events + after.repeats - before.events - before.repeats
    return {
        BRIDGE: peak_mib(product.bridge),
        WATCHING: arrived - began,
        RESENT: max(stored, sent) - markers,
    }
