"""Many events held behind one failing object."""

import itertools
import time

from bench import pods as shapes
from bench.lab import Lab
from bench.results import P99, BenchError, Result
from bench.scenarios import latency
from bench.usage import peak_mib

HELD = 20_000
CHANGES = 500
BEFORE, FAILING, HEALED = "none failing", "other objects, while one fails", "the held events"


async def run(lab: Lab) -> Result:
    """20,000 events behind one failing object: the others' latency, then order."""
    pods = await lab.pods(latency.PODS, shapes.padded)
    held, changes = lab.count(HELD), lab.count(CHANGES)
    others, written = range(1, pods.count), latency.WARM_UP + changes
    result = Result(f"{held:,} events held behind one failing object")
    for _ in range(lab.runs):
        async with await lab.product(pods) as product:
            function = product.function
            await product.begin()
            await function.wait_for(pods.count)
            lab.record(result, BEFORE, await latency.measure(product, pods, others, changes))

            await function.fail(shapes.name(0))
            await product.cluster.churn(pods, itertools.repeat(0, held))
            await product.wait_stored(pods.count + written + held)
            lab.record(result, FAILING, await latency.measure(product, pods, others, changes))
            delivered = pods.count + 2 * written
            if not (await function.wait_for(delivered)).refused:
                raise BenchError("the failing object was never tried")

            await function.heal()
            healed = time.monotonic()
            tally = await function.wait_for(delivered + held)
            figures = {
                "s until all arrived": tally.last - healed,
                "out of order": tally.reordered,
                "repeated": tally.repeats,
                "relay's peak MiB": peak_mib(product.relay),
            }
            lab.record(result, HEALED, figures)
    result.expect_always(FAILING, P99, "under", 250)
    result.expect_always(HEALED, "out of order", "exactly", 0)
    return result
