"""Ten minutes of steady changes, while the bridge trims the log behind them."""

import asyncio
import os
import statistics
import time
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bench import pods as shapes
from bench.flow import Flow
from bench.lab import Lab
from bench.results import P50, P99, BenchError, Result
from bench.sides import Product
from bench.usage import Meter, resident_mib
from kubecourier.sandbox.process import Process

PODS = 1_000
PER_SECOND = 1_000
SECONDS = 600
# A busy trigger reaches --max-bytes long before its retention. This one does so within a minute.
MAX_MIB = 256
ETCD_NICENESS = 10
PARTS = ("first fifth", "second fifth", "third fifth", "fourth fifth", "last fifth")
SAMPLES_A_PART = 12
WHOLE = "the whole run"
CHANGES = "changes a second"
BRIDGE, RELAY, NATS, STORE = "bridge's MiB", "relay's MiB", "NATS' MiB", "store's MiB"
BACKLOG, TRIMMED = "median backlog", "records trimmed"
LARGEST_BACKLOG = "largest backlog"
LOST, REORDERED = "lost", "out of order"


class Sample(NamedTuple):
    time: float
    trimmed: int  # so far
    sizes: dict[str, float]  # by column


class Change(NamedTuple):
    sent: float
    delay_ms: float
    backlog: int  # the earlier changes that had not arrived when this one was sent


async def run(lab: Lab) -> Result:
    """1,000 changes a second for ten minutes, with trims: latency, backlog and memory."""
    pods = await lab.pods(PODS, shapes.padded)
    seconds, max_bytes = lab.seconds(SECONDS), f"--max-bytes={lab.count(MAX_MIB)}Mi"
    result = Result(f"{seconds:g} s of {pods.size / 1000:.1f} KB changes, with `{max_bytes}`")
    for _ in range(lab.runs):
        async with await lab.product(pods, bridge_flags=[max_bytes]) as product:
            await product.begin()
            await product.function.wait_for(pods.count)
            await product.cluster.settle()
            _lower_priority(product.cluster.etcd)
            await _measure(lab, result, product, Flow(product.cluster, pods, PER_SECOND), seconds)
    # At a much lower rate, the other checks would be easy to meet.
    result.expect_always(WHOLE, CHANGES, "at least", 0.95 * PER_SECOND)
    result.expect_always(WHOLE, LOST, "exactly", 0)
    result.expect_always(WHOLE, REORDERED, "exactly", 0)
    result.expect_always(WHOLE, LARGEST_BACKLOG, "under", PER_SECOND)
    for part in (WHOLE, *PARTS):
        result.expect_always(part, P99, "under", 250)
    # The first fifth is left out of these, since the store and the caches fill during it.
    for part in PARTS[1:]:
        result.expect_always(part, TRIMMED, "at least", 1)
    early, late = PARTS[1], PARTS[-1]
    # NATS' memory rises and falls with its garbage collector.
    for column, bound in {BRIDGE: 1.1, RELAY: 1.1, NATS: 1.25, STORE: 1.25}.items():
        growth = result.median(late, column) / result.median(early, column)
        result.expect(f"{column}, as a multiple of the {early}'s", growth, "at most", bound)
    more = result.median(late, BACKLOG) - result.median(early, BACKLOG)
    result.expect(f"{BACKLOG}, over the {early}'s", more, "under", PER_SECOND / 20)
    return result


def _lower_priority(etcd: Process) -> None:
    """When the cores are full, the writes then slow down, and no queue forms behind etcd."""
    for thread in Path(f"/proc/{etcd.pid}/task").iterdir():
        os.setpriority(os.PRIO_PROCESS, int(thread.name), ETCD_NICENESS)


async def _measure(lab: Lab, result: Result, product: Product, flow: Flow, seconds: float) -> None:
    programs = {
        "bridge": product.bridge,
        "relay": product.relay,
        "NATS": product.nats,
        "API server": product.cluster.apiserver,
        "etcd": product.cluster.etcd,
        "function": product.function,
    }
    meters = {name: Meter(program) for name, program in programs.items()}
    own_cpu = time.process_time()
    samples, count = [await _sample(product)], len(PARTS) * SAMPLES_A_PART
    async with flow.running():
        for number in range(1, count + 1):
            await asyncio.sleep(flow.began + seconds * number / count - time.monotonic())
            samples.append(await _sample(product))
            if number % SAMPLES_A_PART == 0:
                lab.say(f"{flow.count:,} changes are written")
    shares = {name: meter.share() for name, meter in meters.items()}
    own_cpu = time.process_time() - own_cpu
    shares["the writer of the changes"] = own_cpu / (time.monotonic() - flow.began)

    tally = await product.function.wait_for_up_to(PODS + flow.count)
    changes = _changes(flow.journeys(await product.function.arrived(since=flow.began)))
    faults = {LOST: flow.count - len(changes), REORDERED: tally.reordered}
    lab.record(result, WHOLE, _figures(changes, samples) | faults)
    for number, part in enumerate(PARTS):
        first = number * SAMPLES_A_PART
        lab.record(result, part, _figures(changes, samples[first : first + SAMPLES_A_PART + 1]))
    for name, share in shares.items():
        lab.record(result, name, {"% of a core": 100 * share})


async def _sample(product: Product) -> Sample:
    """Asks nothing of the bridge or the relay, so that no change waits."""
    programs = {BRIDGE: product.bridge, RELAY: product.relay, NATS: product.nats}
    sizes = {name: resident_mib(program) for name, program in programs.items()}
    store = await product.nats.monitor("jsz?streams=true")
    streams = store["account_details"][0]["stream_detail"]
    log = max((stream["state"] for stream in streams), key=lambda state: state["last_seq"])
    return Sample(time.monotonic(), log["first_seq"] - 1, sizes | {STORE: store["bytes"] / 2**20})


def _changes(journeys: Sequence[tuple[float, float]]) -> list[Change]:
    arrivals = sorted(arrived for _, arrived in journeys)
    return [
        Change(sent, 1000 * (arrived - sent), earlier - bisect_left(arrivals, sent))
        for earlier, (sent, arrived) in enumerate(journeys)
    ]


def _figures(changes: Sequence[Change], samples: Sequence[Sample]) -> dict[str, float]:
    """Of the span from the first sample to the last. A size is the median of its samples."""
    first, last = samples[0], samples[-1]
    within = [change for change in changes if first.time <= change.sent < last.time]
    if len(within) < 2:
        raise BenchError(f"only {len(within)} changes of {last.time - first.time:.0f} s arrived")
    delays = [change.delay_ms for change in within]
    backlogs = [change.backlog for change in within]
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    return {
        CHANGES: len(within) / (last.time - first.time),
        P50: percentiles[49],
        P99: percentiles[98],
        BACKLOG: statistics.median(backlogs),
        LARGEST_BACKLOG: max(backlogs),
        **{name: statistics.median(one.sizes[name] for one in samples[1:]) for name in last.sizes},
        TRIMMED: last.trimmed - first.trimmed,
    }
