"""A large backlog, built while the function is unavailable, and then drained."""

from bench import pods as shapes
from bench.lab import Lab
from bench.results import STEADY_RATE, Result
from bench.sides import PRODUCT
from bench.usage import peak_mib
from kubecourier.sandbox import manifests

# Making the changes is the slow part, so each is an event of several triggers.
TRIGGERS = 5
PODS = 4_000
STATES = 10


async def run(lab: Lab) -> Result:
    """A backlog of 200,000 events of 1 KB: that all arrive, and in how much memory."""
    cluster = await lab.cluster()
    pods = await lab.pods(lab.count(PODS), shapes.small)
    events = TRIGGERS * pods.count * STATES
    result = Result(
        f"A backlog of {events:,} events of {pods.size / 1000:.1f} KB, over {TRIGGERS} triggers"
    )
    for _ in range(lab.runs):
        async with await lab.product(pods) as product:
            await product.function.become_unavailable()
            for index in range(TRIGGERS):
                await cluster.kube.create(manifests.fission_trigger(pods.namespace, f"t{index}"))
            await product.wait_stored(TRIGGERS * pods.count)
            await cluster.churn(pods, [*range(pods.count)] * (STATES - 1))
            await product.wait_stored(events)
            lab.say(f"{events:,} events are waiting")

            await product.function.heal()
            tally = await product.function.wait_for(events)
            figures = {
                STEADY_RATE: (events - 1) / (tally.last - tally.first),
                "out of order": tally.reordered,
                "repeated": tally.repeats,
                "bridge's peak MiB": peak_mib(product.bridge),
                "relay's peak MiB": peak_mib(product.relay),
                "NATS' peak MiB": peak_mib(product.nats),
            }
            lab.record(result, PRODUCT, figures)
    result.expect_always(PRODUCT, "out of order", "exactly", 0)
    result.expect_always(PRODUCT, "bridge's peak MiB", "under", 150)
    result.expect_always(PRODUCT, "relay's peak MiB", "under", 150)
    return result
