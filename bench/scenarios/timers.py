"""What the pending timers of a `while` trigger cost, and how late others fire beside them."""

import asyncio
import statistics
import time

from bench import pods as shapes
from bench.cluster import Objects
from bench.lab import Lab
from bench.results import BenchError, Result
from bench.scenarios.triggers import IDLE, IDLE_SECONDS
from bench.sides import Product
from bench.usage import Meter, peak_mib
from kubecourier.sandbox.manifests import Manifest

PODS = 50_000
MEMORY = "bridge's peak MiB"
LATE_P50, LATE_WORST = "timer lateness, p50 ms", "timer lateness, worst ms"
TIMED_PODS = 36
TIMED_FOR_SECONDS = 2
TIMED_PER_SECOND = 10


async def run(lab: Lab) -> Result:
    """50,000 pending timers, beside none: their cost, and how late a timer fires."""
    cluster, pods = await lab.cluster(), await lab.pods(lab.count(PODS), shapes.small)
    result = Result(f"A `while` trigger on {pods.count:,} pods that do not change")
    phases = {"no timers": "Failed", f"{pods.count:,} timers": "Pending"}
    for _ in range(lab.runs):
        for row, phase in phases.items():
            async with await lab.product(pods) as product:
                # Every pod is Pending, since nothing schedules them.
                condition = f"object.status.phase == '{phase}'"
                trigger = await _add_trigger(product, pods, condition, "1h")
                await product.wait_idle()
                meter = Meter(*product.programs, product.nats)
                await asyncio.sleep(lab.seconds(IDLE_SECONDS))
                figures = {IDLE: 100 * meter.share(), MEMORY: peak_mib(product.bridge)}
                await product.function.wait_for(0)
                figures |= await _measure_lateness(product)
                await product.function.wait_for(TIMED_PODS)
                if phase == "Pending":
                    # If the timers are really there, a shorter `for` makes each of them fire.
                    await cluster.kube.patch(trigger, {"spec": {"while": {"for": "1s"}}})
                    await product.function.wait_for(TIMED_PODS + pods.count)
                lab.record(result, row, figures)
    without, pending = phases
    added = result.median(pending, IDLE) - result.median(without, IDLE)
    result.expect("% of a core that the timers add", added, "under", 1)
    result.expect_always(pending, LATE_WORST, "under", 1000)
    return result


async def _measure_lateness(product: Product) -> dict[str, float]:
    """Time a few pods from the end of their `for` until their POSTs arrive.

    A trigger has only one `for`, so these pods have a trigger of their own on the same bridge.
    Their `for` is counted from when the write was sent, so the write's own time counts as lateness.
    """
    cluster = product.cluster
    pods = await cluster.seed(TIMED_PODS, shapes.small)
    is_changed = "has(object.metadata.annotations) && 'change' in object.metadata.annotations"
    await _add_trigger(product, pods, is_changed, f"{TIMED_FOR_SECONDS}s")
    await cluster.settle()
    began, due = time.monotonic(), {}
    for index in range(pods.count):
        sent = time.monotonic()
        version = await cluster.change(pods, index)
        due[version] = sent + TIMED_FOR_SECONDS
        await asyncio.sleep(1 / TIMED_PER_SECOND)
    arrived = await product.function.arrivals(due, since=began)
    delays = [1000 * (arrived[version] - due[version]) for version in due]
    if min(delays) < 0:
        raise BenchError(f"a timer fired {-min(delays):.0f} ms before its `for` had run out")
    return {LATE_P50: statistics.median(delays), LATE_WORST: max(delays)}


async def _add_trigger(product: Product, pods: Objects, condition: str, hold_for: str) -> Manifest:
    """Returns the trigger once it is Ready, which is when its first list is stored."""
    spec = {"namespace": pods.namespace, "while": {"condition": condition, "for": hold_for}}
    trigger = await product.add_trigger(pods.namespace, spec)

    async def is_ready() -> bool:
        status = (await product.cluster.kube.get(trigger)).get("status", {})
        conditions = status.get("conditions", [])
        return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

    await product.bridge.wait_until(is_ready, 180)
    return trigger
