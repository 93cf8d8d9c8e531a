"""Limits the time that a trigger spends on expressions and formatting.

All triggers share the process that evaluates expressions, and formatting blocks the event loop.
So one tenant's expensive trigger would delay all the others. Cost is measured in CPU time, so
that a busy machine does not make cheap work look expensive.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TypeVar
from weakref import WeakValueDictionary

from kubecourier.cel.child import Child
from kubecourier.cel.evaluator import Reply, Request
from kubecourier.cel.expressions import CHILD

T = TypeVar("T")

# Work that takes no longer than this is not limited.
CHEAP_SECONDS = 0.002
# After more expensive work, the trigger sleeps for up to this many times as long as the work took.
LONGEST_REST = 9
# A trigger's estimated cost is that of its most expensive work, multiplied by this factor after
# each further piece of work. One cheap event therefore does not make the trigger count as cheap.
COST_DECAY = 0.75
# Expressions that cost more than this go to a process of their own, where no cheap one waits.
SLOW_SECONDS = 0.01

_slow_child = Child()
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

    async def evaluate(self, request: Request) -> Reply:
        async with self._trigger_lock, self._shared_lock_if_expensive():
            reply = await (_slow_child if self._cost > SLOW_SECONDS else CHILD).ask_soon(request)
            await self._charge(reply.seconds)
        return reply

    async def run(self, work: Callable[[], T]) -> T:
        async with self._trigger_lock, self._shared_lock_if_expensive():
            began = time.thread_time()
            result = work()
            await self._charge(time.thread_time() - began)
        return result

    def _shared_lock_if_expensive(self) -> AbstractAsyncContextManager[None]:
        return self._namespace_lock if self._cost > CHEAP_SECONDS else nullcontext()

    async def _charge(self, spent: float) -> None:
        self._cost = max(spent, COST_DECAY * self._cost)
        if spent > CHEAP_SECONDS:
            await asyncio.sleep(spent * min(spent / CHEAP_SECONDS - 1, LONGEST_REST))
