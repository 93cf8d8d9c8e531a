"""Small tools for owning tasks."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import ExitStack, asynccontextmanager
from typing import Any, Generic, TypeVar

from kubecourier.schemas.conditions import Problem, Reason, TriggerError
from kubecourier.service.logs import logger

W = TypeVar("W")

CANCEL_AGAIN = 1.5


def cancel(task: asyncio.Task[Any]) -> None:
    """Cancel a task until it has ended.

    One cancellation can be lost: an error that comes at the same moment takes its place, and a
    loop that retries after errors then goes on.
    """
    if task.cancel():
        task.get_loop().call_later(CANCEL_AGAIN, cancel, task)


@asynccontextmanager
async def alongside(*loops: Coroutine[Any, Any, object]) -> AsyncIterator[asyncio.TaskGroup]:
    """Run endless loops for as long as the block does. The first error of any ends them all."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(loop) for loop in loops]
            try:
                yield group
            finally:
                for task in tasks:
                    cancel(task)
    except BaseExceptionGroup as errors:
        first: BaseException = errors
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        raise first from first.__cause__


async def wait(event: asyncio.Event, timeout: float | None) -> None:
    """Wait for an event that only this task waits for, at most `timeout`, and clear it."""
    if not event.is_set():
        loop = asyncio.get_running_loop()
        timer = None if timeout is None else loop.call_later(max(timeout, 0.001), event.set)
        try:
            await event.wait()
        finally:
            if timer:
                timer.cancel()
    event.clear()


class Turns:
    """Lets a few tasks do something at a time. A turn lapses, so that a stuck one holds nobody."""

    def __init__(self, count: int, lapse: float) -> None:
        self._free = asyncio.Semaphore(count)
        self._lapse = lapse

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        await self._free.acquire()
        turn = ExitStack()
        turn.callback(self._free.release)
        turn.callback(asyncio.get_running_loop().call_later(self._lapse, turn.close).cancel)
        with turn:
            yield


class Crew(Generic[W]):
    """The workers that run in a task group, at most one for each trigger's uid."""

    def __init__(self, group: asyncio.TaskGroup, ended: Callable[[str], None]) -> None:
        self.workers: dict[str, W] = {}
        self._group = group
        self._ended = ended
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._cancelled: set[str] = set()

    def start(self, uid: str, worker: W, work: Coroutine[Any, Any, None]) -> None:
        def end(_: object) -> None:
            del self.workers[uid], self._tasks[uid]
            self._cancelled.discard(uid)
            self._ended(uid)

        self.workers[uid], self._tasks[uid] = worker, self._group.create_task(work)
        self._tasks[uid].add_done_callback(end)

    def cancel(self, uid: str) -> None:
        if uid not in self._cancelled:
            self._cancelled.add(uid)
            cancel(self._tasks[uid])

    async def end(self, patience: float = 0) -> None:
        """Cancel the workers that have not ended within `patience`."""
        if self._tasks and patience:
            await asyncio.wait(self._tasks.values(), timeout=patience)
        for uid in self._tasks:
            self.cancel(uid)


class Pending:
    """A set of things to look at again, for one task to wait on."""

    def __init__(self) -> None:
        self._items: set[str] = set()
        self._wake = asyncio.Event()

    def add(self, *items: str) -> None:
        self._items.update(items)
        self._wake.set()

    async def take(self, timeout: float | None = None) -> set[str]:
        await wait(self._wake, timeout)
        items, self._items = self._items, set()
        return items


def problem_of(error: Exception, trigger: object) -> Problem:
    """Say what stopped a trigger. Even a bug must stop only that one."""
    if isinstance(error, TriggerError):
        return error.problem
    logger.error("unexpected error", trigger=str(trigger), exc_info=error)
    return Problem(
        Reason.INTERNAL_ERROR.value,
        f"a bug in kubecourier ({type(error).__name__}): please report it, with the log",
    )
