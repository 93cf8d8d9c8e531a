"""The benchmark's handle on the function."""

import asyncio
import sys
import time
from collections.abc import Collection

import aiohttp
import msgspec

from bench.function_server import Tally
from bench.results import BenchError
from kubecourier.sandbox.ports import HOST
from kubecourier.sandbox.process import Process

# Twice the relay's longest backoff.
PATIENCE_SECONDS = 60
POLL_SECONDS = 0.1


class Function(Process):
    """It forgets what it has received when it stops."""

    def __init__(self, delay: float = 0) -> None:
        super().__init__("function")
        port = self._reserve_port()
        self.url = f"http://{HOST}:{port}"
        self.command = [sys.executable, "-m", "bench.function_server", str(port), str(delay)]

    async def start(self) -> None:
        async def answers() -> bool:
            return bool(await self._ask("tally"))

        await super().start()
        await self.wait_until(answers)

    async def fail(self, name: str) -> None:
        """Answers 500 to that object's events, or with `*` to all."""
        await self._ask(f"fail/{name}")

    async def become_unavailable(self) -> None:
        """Answers 503 to all."""
        await self._ask("unavailable")

    async def heal(self) -> None:
        await self._ask("heal")

    async def tally(self) -> Tally:
        tally = msgspec.json.decode(await self._ask("tally"), type=Tally)
        if tally.bad_signatures:
            raise BenchError(f"{tally.bad_signatures} of the checked signatures were wrong")
        return tally

    async def wait_for(self, events: int, patience: float = PATIENCE_SECONDS) -> Tally:
        """Waits for exactly so many distinct events in all, for as long as more keep coming."""
        tally = await self.wait_for_up_to(events, patience)
        if tally.events < events:
            raise BenchError(f"only {tally.events:,} of {events:,} events arrived")
        return tally

    async def wait_for_up_to(self, events: int, patience: float = PATIENCE_SECONDS) -> Tally:
        """The same, for a caller that counts missing events itself."""
        began = time.monotonic()
        while (tally := await self.tally()).events < events:
            if time.monotonic() - max(began, tally.last) > patience:
                break
            await asyncio.sleep(POLL_SECONDS)
        if tally.events > events:
            raise BenchError(f"{tally.events:,} events arrived, but only {events:,} happened")
        return tally

    async def arrived(self, since: float) -> dict[int, float]:
        """When the event of each resource version came, for those that have.

        If several triggers send a version, its latest arrival counts.
        """
        return msgspec.json.decode(await self._ask(f"arrivals/{since}"), type=dict[int, float])

    async def arrivals(self, versions: Collection[int], since: float) -> dict[int, float]:
        """Waits for the events of these resource versions, and returns when each came."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            got = await self.arrived(since)
            if not (missing := set(versions) - got.keys()):
                return {version: got[version] for version in versions}
            if time.monotonic() > deadline:
                raise BenchError(f"{len(missing):,} of {len(versions):,} changes never arrived")
            await asyncio.sleep(POLL_SECONDS)

    async def _ask(self, question: str) -> bytes:
        async with aiohttp.request("GET", f"{self.url}/{question}") as response:
            return await response.read()
