"""Times how triggers move between replicas. On a quiet machine: python -m tests.deploy.handover"""

import asyncio
import sys
import time
from collections import defaultdict
from statistics import median

from kubecourier.sandbox import manifests
from kubecourier.sandbox.control_plane import ControlPlane
from kubecourier.sandbox.kube import Kube
from tests.deploy.fleet import PATIENCE, count_of, running_fleet

AFTER_A_DEATH, AFTER_A_START = 15, 3


async def seconds_until_delivered(fleet, began):
    """Until the slowest trigger has delivered the last change."""
    await fleet.arrived()
    requests = fleet.router.received(lambda request: count_of(request) == fleet.count)
    return max(request.time for request in requests) - began


async def lose(fleet, victim, end):
    replicas = fleet.replicas[victim.name]
    await fleet.shares(replicas)
    began = time.monotonic()
    await end()
    await fleet.change()
    seconds = await seconds_until_delivered(fleet, began)
    await fleet.shares([each for each in replicas if each is not victim])
    await victim.start()
    await victim.wait_ready()
    await fleet.shares(replicas)
    await fleet.assert_exact_history()
    return seconds


async def restart_the_last(fleet, relay):
    await fleet.shares([relay])
    await relay.stop(PATIENCE)
    await fleet.change()
    began = time.monotonic()
    await relay.start()
    return await seconds_until_delivered(fleet, began)


async def main():
    times = defaultdict(list)
    async with ControlPlane() as control_plane, Kube.connect(control_plane.kubeconfig) as kube:
        await kube.install_crd(manifests.fission_crd())
        async with running_fleet(control_plane, kube) as fleet:
            for role, replicas in fleet.replicas.items():
                print(f"triggers of each {role}:", *map(len, await fleet.shares(replicas)))
                for each in replicas:
                    for how, end in {"SIGKILL": each.kill, "SIGTERM": each.stop}.items():
                        seconds = await lose(fleet, each, end)
                        times[f"{how} of a {role}", AFTER_A_DEATH].append(seconds)
            last, *others = fleet.replicas["relay"]
            for relay in others:
                await relay.stop(PATIENCE)
            for _ in range(3):
                seconds = await restart_the_last(fleet, last)
                times["start of the only relay", AFTER_A_START].append(seconds)
            await fleet.assert_exact_history()
    for (what, limit), runs in times.items():
        print(f"{what}: {median(runs):.1f} s ({min(runs):.1f} to {max(runs):.1f}); limit {limit} s")
    return any(max(runs) > limit for (_, limit), runs in times.items())


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
