"""What twenty triggers cost when their filters drop nearly all that one scope brings."""

import asyncio

from bench import pods as shapes
from bench.lab import Lab
from bench.results import Result
from bench.scenarios import latency
from bench.sides import Product
from bench.usage import Meter

PODS, CHANGES, TRIGGERS = 500, 1_000, 20
KILOBYTES, CPU = "KB through NATS a change", "CPU ms a change"
# Dropped changes are stored up to a second late, and that is part of their cost.
SETTLE_SECONDS = 1.5


async def run(lab: Lab) -> Result:
    """Twenty filtered triggers of one scope, of which one matches, beside that one alone."""
    pods = await lab.pods(lab.count(PODS), shapes.padded)
    changes, rate = lab.count(CHANGES), latency.PER_SECOND
    result = Result(f"Filtered triggers of one scope, with {rate} changes of 5 KB a second")
    rows = {"the one that matches": 1, f"{TRIGGERS} triggers": TRIGGERS}
    for _ in range(lab.runs):
        for row, count in rows.items():
            async with await lab.product(pods) as product:
                await _create(product, count)
                await product.function.wait_for(pods.count)
                await product.wait_idle()
                meter, before = Meter(*product.programs, product.nats), await _moved(product)
                delays = await latency.measure(product, pods, range(pods.count), changes)
                await asyncio.sleep(SETTLE_SECONDS)
                made = changes + latency.WARM_UP
                moved = (await _moved(product) - before) / made / 1000
                lab.record(
                    result, row, {KILOBYTES: moved, CPU: meter.seconds() / made * 1000} | delays
                )
    alone, together = rows
    for column in (KILOBYTES, CPU):
        multiple = result.median(together, column) / result.median(alone, column)
        result.expect(f"{column}, as a multiple of the one's", multiple, "at most", 3)
    return result


async def _create(product: Product, count: int) -> None:
    for number in range(count):
        name = f"other-{number}" if number else "pods"
        when = f"object.metadata.namespace == '{name if number else product.namespace}'"
        await product.add_trigger(name, {"when": when})


async def _moved(product: Product) -> int:
    """The bytes that NATS has taken in and sent out, by its own count."""
    counts = await product.nats.monitor("varz")
    return int(counts["in_bytes"] + counts["out_bytes"])
