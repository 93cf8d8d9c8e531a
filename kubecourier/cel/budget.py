"""Limits the time that a trigger spends on expressions and formatting.

That work blocks the event loop, so one tenant's expensive trigger would delay all the others.
It is measured in CPU time, so that a busy machine does not make cheap work look expensive.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from weakref import WeakValueDictionary

from kubecourier.cel.expressions import cpu_time

# Work that takes no longer than this is not limited.
CHEAP_SECONDS = 0.002
# After more expensive work, the trigger sleeps for up to this many times as long as the work took.
LONGEST_REST = 9
# A trigger's estimated cost is that of its most expensive work, multiplied by this factor after
# each further piece of work. One cheap event therefore does not make the trigger count as cheap.
COST_DECAY = 0.75

_namespace_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


class CpuBudget:
    """The CPU budget of one trigger.

    The expensive triggers of a namespace share a lock, which they also hold while they sleep. The
    most expensive ones thus get about a tenth of the time together, however many there are.
    """

    def __init__(self, namespace: str) -> None:
        self._trigger_lock = asyncio.Lock()
        self._namespace_lock = _namespace_locks.setdefault(namespace, asyncio.Lock())
        self._cost = 0.0

    def _shared_lock_if_expensive(self) -> AbstractAsyncContextManager[None]:
        return self._namespace_lock if self._cost > CHEAP_SECONDS else nullcontext()

    @asynccontextmanager
    async def spend(self) -> AsyncIterator[None]:
        async with self._trigger_lock, self._shared_lock_if_expensive():
            began = cpu_time()
            yield
            spent = cpu_time() - began
            self._cost = max(spent, COST_DECAY * self._cost)
            if spent > CHEAP_SECONDS:
                await asyncio.sleep(spent * min(spent / CHEAP_SECONDS - 1, LONGEST_REST))
