"""Stores a trigger's progress, in groups: at once if anything waits for it, and else soon."""

import asyncio
from collections.abc import Callable

from kubecourier.broker.client import Broker
from kubecourier.broker.errors import BrokerError
from kubecourier.relay.progress.lease import TERM, Lease, Lost
from kubecourier.schemas.backoff import Backoff
from kubecourier.schemas.state import Progress

# After a crash, the deliveries of at most this long are repeated.
GROUP = 0.05


class Committer:
    def __init__(
        self,
        broker: Broker,
        lease: Lease,
        propose: Callable[[], Progress],
        committed: Callable[[], None],
    ) -> None:
        self._broker = broker
        self._lease = lease
        self._propose = propose
        self._committed = committed
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._next = asyncio.Event()  # set once a commit that has not begun yet has succeeded

    def soon(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(GROUP, self._due.set)

    def at_once(self) -> None:
        self._due.set()

    async def barrier(self) -> None:
        """Return once all that has been decided so far is stored."""
        self._due.set()
        await self._next.wait()

    @property
    def leased(self) -> bool:
        """Whether a request may start now. Asking renews a lease that is running out."""
        left = self._lease.left
        if left < TERM / 2:
            self._due.set()
        return left > 0

    async def run(self) -> None:
        while True:
            await self._due.wait()
            waiting, self._next = self._next, asyncio.Event()
            await self._commit()
            waiting.set()
            self._committed()

    async def _commit(self) -> None:
        backoff = Backoff(longest=2)
        while True:
            if self._timer:
                self._timer.cancel()
            self._timer = None
            if not backoff.failures:
                self._due.clear()
            try:
                return await self._lease.commit(self._propose())
            except Lost:
                raise
            except BrokerError:
                await self._broker.pause(backoff.next())
