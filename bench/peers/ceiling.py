"""The ceiling: signed POSTs of pods that are in memory before the clock starts."""

import asyncio
import ssl

import aiohttp
import msgspec

from bench.peers.common import Poster, Task, run, wait_for_start


class PodList(msgspec.Struct):
    items: list[msgspec.Raw]


async def load(task: Task) -> list[bytes]:
    url = f"{task.server}/api/v1/namespaces/{task.namespace}/pods?resourceVersion=0"
    tls = ssl.create_default_context(cafile=task.ca_file)
    async with (
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {task.token}"}) as session,
        session.get(url, ssl=tls, raise_for_status=True) as response,
    ):
        return [
            bytes(pod) for pod in msgspec.json.decode(await response.read(), type=PodList).items
        ]


async def main(task: Task) -> None:
    bodies = iter(await load(task))

    async def send(poster: Poster) -> None:
        for body in bodies:
            await poster.post("ADDED", body)

    async with Poster.open(task) as poster:
        await wait_for_start()
        await asyncio.gather(*(send(poster) for _ in range(task.concurrency)))
        await asyncio.Event().wait()  # only a living process can be measured


if __name__ == "__main__":
    run(main)
