"""A minute without the API server, NATS or the router. Each outage has servers of its own."""

import asyncio
import time

from bench.cluster import Cluster
from bench.lab import Lab
from bench.results import Result
from bench.sides import Product
from bench.usage import Meter

PODS = 20
DOWN_SECONDS = 60
API_SERVER, NATS, ROUTER = "API server", "NATS", "router"
# The services that have something to say about each outage.
TROUBLED = {API_SERVER: ["bridge"], NATS: ["bridge", "relay"], ROUTER: ["relay"]}
RECOVERY = "s to recover"


async def run(lab: Lab) -> Result:
    """The API server, NATS and the router each down for a minute: CPU, log lines, recovery."""
    seconds = lab.seconds(DOWN_SECONDS)
    result = Result(f"Each server down for {seconds:g} s")
    for _ in range(lab.runs):
        # So that no outage is measured while another's servers are starting.
        all_running = asyncio.Barrier(len(TROUBLED))
        async with asyncio.TaskGroup() as tasks:
            outages = {
                victim: tasks.create_task(_outage(victim, seconds, all_running))
                for victim in TROUBLED
            }
        for victim, outage in outages.items():
            lab.record(result, f"{victim} down", outage.result())
    for victim, troubled in TROUBLED.items():
        row = f"{victim} down"
        for service in troubled:
            result.expect_always(row, f"{service}'s % of a core", "under", 5)
            result.expect_always(row, f"{service}'s log lines", "at least", 1)
            result.expect_always(row, f"{service}'s log lines", "at most", 20)
        result.expect_always(row, RECOVERY, "at most", 30)
    return result


async def _outage(victim: str, seconds: float, all_running: asyncio.Barrier) -> dict[str, float]:
    async with Cluster() as cluster:
        pods = await cluster.seed(PODS)
        async with Product(cluster, pods) as product:
            await product.begin()
            await product.function.wait_for(pods.count)
            await all_running.wait()

            servers = {API_SERVER: cluster.apiserver, NATS: product.nats, ROUTER: product.function}
            server = servers[victim]
            services = (product.bridge, product.relay)
            meters = {service: Meter(service) for service in services}
            logged = {service: service.log_text().count("\n") for service in services}
            await server.kill()
            # Through etcd, so that there is work waiting even without an API server.
            await cluster.churn(pods, range(1, pods.count))
            await asyncio.sleep(seconds)
            figures = {}
            for service in services:
                lines = service.log_text().count("\n") - logged[service]
                figures[f"{service.name}'s % of a core"] = 100 * meters[service].share()
                figures[f"{service.name}'s log lines"] = lines

            await (cluster.start_apiserver() if victim == API_SERVER else server.start())
            back = time.monotonic()
            await cluster.change(pods, 0)
            # Each pod has changed once. A router that was killed remembers nothing earlier.
            tally = await product.function.wait_for(pods.count * (1 if victim == ROUTER else 2))
            return figures | {RECOVERY: tally.last - back}
