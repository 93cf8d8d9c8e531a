"""What the pending timers of a `while` trigger cost, and how late others fire beside them."""

import asyncio
import statistics
import time

from bench import pods as shapes
from bench.cluster import Pods
from bench.lab import Lab
from bench.results import BenchError, Result
from bench.scenarios.triggers import IDLE, IDLE_SECONDS
from bench.sides import Product
from bench.usage import Meter, peak_mib
from kubecourier.operations.crd import watch_trigger_crd
from kubecourier.sandbox import manifests
from kubecourier.sandbox.manifests import Manifest

PODS = 50_000
KIND = ("kubecourier.io/v1", "WatchTrigger")
MEMORY = "bridge's peak MiB"
LATE_P50, LATE_WORST = "timer lateness, p50 ms", "timer lateness, worst ms"
TIMED_PODS = 36
TIMED_FOR_SECONDS = 2
TIMED_PER_SECOND = 10


async def run(lab: Lab) -> Result:
    """50,000 pending timers, beside none: their cost, and how late a timer fires."""
    cluster, pods = await lab.cluster(), await lab.pods(lab.count(PODS), shapes.small)
    await cluster.kube.install_crd(watch_trigger_crd())
    result = Result(f"A `while` trigger on {pods.count:,} pods that do not change")
    phases = {"no timers": "Failed", f"{pods.count:,} timers": "Pending"}
    for _ in range(lab.runs):
        for row, phase in phases.items():
            async with await lab.product(pods) as product:
                # Every pod is Pending, since nothing schedules them.
                condition = f"object.status.phase == '{phase}'"
                trigger = await cluster.kube.create(_trigger(product, pods, condition, "1h"))
                await _wait_ready(product, trigger)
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
                await cluster.kube.delete_all(*KIND, pods.namespace)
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
    trigger = await cluster.kube.create(
        _trigger(product, pods, is_changed, f"{TIMED_FOR_SECONDS}s")
    )
    await _wait_ready(product, trigger)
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


def _trigger(product: Product, pods: Pods, condition: str, hold_for: str) -> Manifest:
    """It is named after the namespace that it watches, and stands where the bridge reads it."""
    spec = {
        "resource": "pods",
        "namespace": pods.namespace,
        "while": {"condition": condition, "for": hold_for},
        "target": {"function": {"name": "pods"}},
    }
    return manifests.manifest(*KIND, product.namespace, pods.namespace) | {"spec": spec}


async def _wait_ready(product: Product, trigger: Manifest) -> None:
    """A trigger is Ready once its first list is stored."""

    async def is_ready() -> bool:
        status = (await product.cluster.kube.get(trigger)).get("status", {})
        conditions = status.get("conditions", [])
        return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

    await product.bridge.wait_until(is_ready, 180)
