"""kopf's `on.event`, its fastest kind of handler, which stores nothing."""

import logging
from typing import Any

import kopf
import msgspec

from bench.peers.common import Poster, Task, run, wait_for_start


def best_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    # As fast as one whole list, in less memory. A limit on its workers would save more memory, but
    # cost speed, so the poster is what limits the requests.
    settings.watching.chunk_size = 500
    return settings


async def main(task: Task) -> None:
    logging.disable(logging.WARNING)
    async with Poster.open(task) as poster:

        async def start(**_: Any) -> None:
            await wait_for_start()

        async def login(**_: Any) -> kopf.ConnectionInfo:
            return kopf.ConnectionInfo(server=task.server, ca_path=task.ca_file, token=task.token)

        async def deliver(event: kopf.RawEvent, **_: Any) -> None:
            await poster.post(event["type"] or "ADDED", msgspec.json.encode(event["object"]))

        # A registry of its own has no login handlers that would look for the user's cluster.
        registry = kopf.OperatorRegistry()
        kopf.on.startup(registry=registry)(start)
        kopf.on.login(registry=registry)(login)
        kopf.on.event("v1", "pods", registry=registry)(deliver)
        await kopf.operator(
            registry=registry,
            settings=best_settings(),
            standalone=True,
            namespaces=[task.namespace],
        )


if __name__ == "__main__":
    run(main)
