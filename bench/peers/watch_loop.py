"""A plain loop over kubernetes_asyncio's `Watch.stream`. It keeps no order and stores nothing."""

import asyncio

import msgspec
from kubernetes_asyncio.client import ApiClient, Configuration, CoreV1Api
from kubernetes_asyncio.watch import Watch

from bench.peers.common import Poster, Task, run, wait_for_start


async def main(task: Task) -> None:
    configuration = Configuration(host=task.server, ssl_ca_cert=task.ca_file)
    slots = asyncio.Semaphore(task.concurrency)
    async with (
        ApiClient(configuration, "Authorization", f"Bearer {task.token}") as client,
        Poster.open(task) as poster,
        # Plain dictionaries: building the client's models would cost more than all the rest.
        Watch(return_type="object") as watch,
        asyncio.TaskGroup() as posts,
    ):
        await wait_for_start()
        async for event in watch.stream(CoreV1Api(client).list_namespaced_pod, task.namespace):
            await slots.acquire()
            post = poster.post(event["type"], msgspec.json.encode(event["raw_object"]))
            posts.create_task(post).add_done_callback(lambda _: slots.release())


if __name__ == "__main__":
    run(main)
