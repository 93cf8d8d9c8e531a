"""Keeps tenants' expressions and formats, which block the process, from holding up others."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from weakref import WeakValueDictionary

CHEAP_SECONDS = 0.002
# Costly work is followed by a rest of up to this many times its length.
LONGEST_REST = 9
# How much of its costliest work a trigger is still known for after each further piece.
MEMORY = 0.75

_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


class CpuBudget:
    """One trigger's. A namespace's costly triggers take turns, and so share a tenth of the time."""

    def __init__(self, namespace: str) -> None:
        self._own = asyncio.Lock()
        self._turn = _turns.setdefault(namespace, asyncio.Lock())
        self._cost = 0.0

    @asynccontextmanager
    async def spend(self) -> AsyncIterator[None]:
        async with self._own, self._turn if self._cost > CHEAP_SECONDS else nullcontext():
            began = time.monotonic()
            yield
            spent = time.monotonic() - began
            self._cost = max(spent, MEMORY * self._cost)
            if spent > CHEAP_SECONDS:
                await asyncio.sleep(spent * min(spent / CHEAP_SECONDS - 1, LONGEST_REST))
