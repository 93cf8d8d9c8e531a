"""What the pending timers of a `while` trigger cost while nothing happens."""

import asyncio

from bench import pods as shapes
from bench.cluster import Pods
from bench.lab import Lab
from bench.results import Result
from bench.scenarios.triggers import IDLE, IDLE_SECONDS
from bench.sides import Product
from bench.usage import Meter, peak_mib
from kubecourier.operations.crd import watch_trigger_crd
from kubecourier.sandbox import manifests
from kubecourier.sandbox.manifests import Manifest

PODS = 50_000
KIND = ("kubecourier.io/v1", "WatchTrigger")
MEMORY = "bridge's peak MiB"


async def run(lab: Lab) -> Result:
    """50,000 pending timers, beside the same trigger with none."""
    cluster, pods = await lab.cluster(), await lab.pods(lab.count(PODS), shapes.small)
    await cluster.kube.install_crd(watch_trigger_crd())
    result = Result(f"A `while` trigger on {pods.count:,} pods that do not change")
    phases = {"no timers": "Failed", f"{pods.count:,} timers": "Pending"}
    for _ in range(lab.runs):
        for row, phase in phases.items():
            async with await lab.product(pods) as product:
                trigger = await cluster.kube.create(_trigger(pods, phase))
                await _wait_ready(product, trigger)
                await product.wait_idle()
                meter = Meter(*product.programs, product.nats)
                await asyncio.sleep(lab.seconds(IDLE_SECONDS))
                figures = {IDLE: 100 * meter.share(), MEMORY: peak_mib(product.bridge)}
                await product.function.wait_for(0)
                if phase == "Pending":
                    # If the timers are really there, a shorter `for` makes each of them fire.
                    await cluster.kube.patch(trigger, {"spec": {"while": {"for": "1s"}}})
                    await product.function.wait_for(pods.count)
                lab.record(result, row, figures)
                await cluster.kube.delete_all(*KIND, pods.namespace)
    without, pending = phases
    added = result.median(pending, IDLE) - result.median(without, IDLE)
    result.expect("% of a core that the timers add", added, "under", 1)
    return result


def _trigger(pods: Pods, phase: str) -> Manifest:
    """Every pod is Pending, since nothing schedules them."""
    spec = {
        "resource": "pods",
        "while": {"condition": f"object.status.phase == '{phase}'", "for": "1h"},
        "target": {"function": {"name": "pods"}},
    }
    return manifests.manifest(*KIND, pods.namespace, "pods") | {"spec": spec}


async def _wait_ready(product: Product, trigger: Manifest) -> None:
    """A trigger is Ready once its first list is stored."""

    async def is_ready() -> bool:
        status = (await product.cluster.kube.get(trigger)).get("status", {})
        conditions = status.get("conditions", [])
        return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

    await product.bridge.wait_until(is_ready, 180)
