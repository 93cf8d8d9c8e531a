"""Changes that flow on a fixed schedule, while a scenario does something else."""

import asyncio
import itertools
import time
from array import array
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager

from bench.cluster import Cluster, Objects, each

AT_ONCE = 8


class Flow:
    """The pods take turns to change, straight in etcd.

    A write is timed from when it is sent. So if etcd cannot keep up, the rate falls, and the wait
    for a free writer counts as nobody's latency.
    """

    def __init__(self, cluster: Cluster, pods: Objects, per_second: float) -> None:
        self._cluster = cluster
        self._pods = pods
        self._per_second = per_second
        self._stopped = False
        # Arrays, since the garbage collector would pause to walk through long lists.
        self._versions, self._sent = array("q"), array("d")
        self.began = 0.0

    @property
    def count(self) -> int:
        return len(self._sent)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Its end waits for the writes under way, so that every change is counted."""
        self.began = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(each(self._numbers(), self._write, AT_ONCE))
            yield
            self._stopped = True

    def journeys(self, arrived: Mapping[int, float]) -> list[tuple[float, float]]:
        """When each change that arrived was sent and when it came, in the order of sending."""
        writes = zip(self._versions, self._sent, strict=True)
        return sorted((sent, arrived[version]) for version, sent in writes if version in arrived)

    def _numbers(self) -> Iterator[int]:
        return itertools.takewhile(lambda _: not self._stopped, itertools.count())

    async def _write(self, number: int) -> None:
        await asyncio.sleep(self.began + number / self._per_second - time.monotonic())
        sent = time.monotonic()
        self._versions.append(await self._cluster.rewrite(self._pods, number % self._pods.count))
        self._sent.append(sent)
