"""How often the bridge writes the statuses of triggers whose backlogs keep changing."""

import asyncio
import time
from functools import partial

from bench.cluster import Cluster, each
from bench.lab import Lab
from bench.results import BenchError, Result
from bench.sides import WATCH_TRIGGER
from kubecourier.sandbox.manifests import Manifest

TRIGGERS, STATED_RATE = 1000, 10
SECONDS, CHANGE_EVERY, GIVE_UP_SECONDS = 30, 5, 180
RATE = "status writes a second"


async def run(lab: Lab) -> Result:
    """1,000 triggers whose backlogs grow, and then rest: the rate of status writes."""
    cluster, pods, count = await lab.cluster(), await lab.pods(1), lab.count(TRIGGERS)
    names = [f"t{number}" for number in range(count)]

    async def wait_for_all(field: str, wanted: object) -> None:
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while time.monotonic() < deadline:
            found = await cluster.kube.list(*WATCH_TRIGGER, pods.namespace)
            if all(_summary(trigger)[field] == wanted for trigger in found):
                return
            await asyncio.sleep(2)
        raise BenchError(f"not every trigger came to show {field} {wanted}")

    async def measure(row: str, *, busy: bool) -> None:
        began, before = time.monotonic(), await _writes(cluster)
        for _ in range(SECONDS // CHANGE_EVERY):
            if busy:
                await cluster.change(pods, 0)
            await asyncio.sleep(lab.seconds(CHANGE_EVERY))
        rate = (await _writes(cluster) - before) / (time.monotonic() - began)
        lab.record(result, row, {RATE: rate})

    result = Result(f"{count:,} suspended triggers on one pod")
    for _ in range(lab.runs):
        async with await lab.product(pods) as product:
            await each(names, partial(product.add_trigger, spec={"suspend": True}), at_once=8)
            await wait_for_all("reason", "Suspended")
            await measure("busy", busy=True)
            await wait_for_all("backlog", 1 + SECONDS // CHANGE_EVERY)
            await measure("idle", busy=False)
    result.expect_always("busy", RATE, "at most", STATED_RATE)
    result.expect_always("idle", RATE, "exactly", 0)
    return result


def _summary(trigger: Manifest) -> dict[str, object]:
    status = trigger.get("status", {})
    reasons = {each["type"]: each["reason"] for each in status.get("conditions", [])}
    reason = reasons.get("Delivering") if reasons.get("Ready") == "Subscribed" else None
    return {"reason": reason, "backlog": status.get("backlog")}


async def _writes(cluster: Cluster) -> float:
    name = "apiserver_request_total"
    return (await cluster.metrics(name)).value(name, resource="watchtriggers", subresource="status")
