"""Looks up names, so that a slow one holds up no other."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

from aiohappyeyeballs import AddrInfoType

# How long an answer is used, and a failure too: each waiting object would ask again.
ANSWER_LIFE, FAILURE_LIFE = 10.0, 1.0
# A name takes one thread at most. The event loop's own pool runs only two lookups at once.
THREADS = 32


class Resolver:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(THREADS, "resolver")
        self._lookups: dict[tuple[str, int], asyncio.Future[list[AddrInfoType]]] = {}

    async def addresses(self, host: str, port: int) -> list[AddrInfoType]:
        if (lookup := self._lookups.get((host, port))) is None:
            loop = asyncio.get_running_loop()
            lookup = loop.run_in_executor(self._threads, _look_up, host, port)
            self._lookups[host, port] = lookup
            lookup.add_done_callback(
                lambda done: loop.call_later(
                    FAILURE_LIFE if done.exception() else ANSWER_LIFE,
                    self._lookups.pop,
                    (host, port),
                )
            )
        return await asyncio.shield(lookup)


def _look_up(host: str, port: int) -> list[AddrInfoType]:
    return list(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
