"""What the peers share: their task, the signed request, and the wait for the starting signal."""

import asyncio
import gc
import os
import signal
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, Self

import aiohttp
import msgspec
import uvloop

from bench.signature import sign

VARIABLE = "BENCH_TASK"
WAITING = "waiting for SIGUSR1"


class Task(msgspec.Struct):
    server: str
    ca_file: str
    token: str
    namespace: str
    router: str
    path: str
    concurrency: int


class Poster:
    """Sends the request that Fission's router needs. The relay's has more headers."""

    def __init__(self, task: Task, session: aiohttp.ClientSession) -> None:
        self._path = task.path
        self._session = session

    @classmethod
    @asynccontextmanager
    async def open(cls, task: Task) -> AsyncIterator[Self]:
        async with aiohttp.ClientSession(
            task.router,
            connector=aiohttp.TCPConnector(limit=task.concurrency),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            raise_for_status=True,
        ) as session:
            yield cls(task, session)

    async def post(self, type: str, body: bytes) -> None:
        signed = headers(self._path, type, body)
        async with self._session.post(self._path, data=body, headers=signed) as response:
            await response.read()


def headers(path: str, type: str, body: bytes) -> dict[str, str]:
    now = int(time.time())
    return {
        "Content-Type": "application/json",
        "X-Kubernetes-Event-Type": type,
        "X-Kubernetes-Object-Type": "Pod",
        "X-Fission-Auth-Timestamp": str(now),
        "X-Fission-Auth-Signature": sign(path, body, now),
    }


async def wait_for_start() -> None:
    """All that comes before this is start-up, and is not measured."""
    # The bridge and the relay tune the garbage collector, so the peers do too.
    gc.freeze()
    gc.set_threshold(20_000)
    started = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, started.set)
    print(WAITING, flush=True)
    await started.wait()


def run(peer: Callable[[Task], Coroutine[Any, Any, None]]) -> None:
    uvloop.run(peer(msgspec.json.decode(os.environ[VARIABLE], type=Task)))
