"""What each side loses when it is killed, and when the function fails."""

import asyncio
import time

from bench import pods as shapes
from bench.flow import Flow
from bench.lab import Lab
from bench.results import Result
from bench.sides import FISSION, PRODUCT, Side

PODS = 10
PER_SECOND = 30
CALM_SECONDS, FAULT_SECONDS = 3, 3
# The relay's backoff has reached a few seconds by then, and its lease must run out once.
GRACE_SECONDS = 30
LOST = "lost"


async def run(lab: Lab) -> Result:
    """A 3 s kill and 3 s of 500s: the events that are lost, beside Fission's watcher."""
    pods = await lab.pods(PODS, shapes.padded)
    result = Result(f"A kill for {FAULT_SECONDS} s, and then {FAULT_SECONDS} s of 500s")
    for _ in range(lab.runs):
        for name in lab.available(PRODUCT, FISSION):
            async with await lab.side(name, pods) as side:
                await side.begin()
                await side.function.wait_for(pods.count)
                lab.record(result, name, await _measure(side))
    result.expect_always(PRODUCT, LOST, "exactly", 0)
    return result


async def _measure(side: Side) -> dict[str, float]:
    flow = Flow(side.cluster, side.watched, PER_SECOND)
    async with flow.running():
        await _strike(side)
    deadline = time.monotonic() + GRACE_SECONDS
    while True:
        lost = flow.count - len(flow.journeys(await side.function.arrived(since=flow.began)))
        if not lost or time.monotonic() > deadline:
            break
        await asyncio.sleep(0.5)
    repeated = (await side.function.tally()).repeats
    return {"changes": flow.count, LOST: lost, "repeated": repeated}


async def _strike(side: Side) -> None:
    await asyncio.sleep(CALM_SECONDS)
    for program in side.programs:
        await program.kill()
    await asyncio.sleep(FAULT_SECONDS)
    restarted = time.monotonic()
    for program in side.programs:
        await program.start()
    # Or else the 500s could be over before the side has made a request.
    await side.function.wait_until(lambda: _called_since(side, restarted))
    await asyncio.sleep(CALM_SECONDS)
    await side.function.fail("*")
    await asyncio.sleep(FAULT_SECONDS)
    await side.function.heal()
    await asyncio.sleep(CALM_SECONDS)


async def _called_since(side: Side, moment: float) -> bool:
    return (await side.function.tally()).last > moment
