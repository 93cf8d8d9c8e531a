"""Small tools for owning tasks."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import ExitStack, asynccontextmanager
from typing import Any, Generic, TypeVar

from kubecourier.schemas.conditions import Reason, TriggerError
from kubecourier.service.logs import logger

W = TypeVar("W")

# How many seconds a cancelled task may keep running before it is cancelled again.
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
    """Run endless loops in the background, and cancel them when the `with` block ends.

    If one fails, the others and the block are cancelled, and its error is raised on its own rather
    than in an exception group.
    """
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
    """Wait until `event` is set or `timeout` has passed, and then clear the event.

    The timeout works by setting the event, so no other task may be waiting for it.
    """
    if not event.is_set():
        loop = asyncio.get_running_loop()
        timer = None if timeout is None else loop.call_later(max(timeout, 0.001), event.set)
        try:
            await event.wait()
        finally:
            if timer:
                timer.cancel()
    event.clear()


class ExpiringSemaphore:
    """A semaphore whose slots are released automatically after `lapse` seconds.

    A task that takes longer keeps running, but no longer makes the others wait.
    """

    def __init__(self, count: int, lapse: float) -> None:
        self._free = asyncio.Semaphore(count)
        self._lapse = lapse

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        await self._free.acquire()
        turn = ExitStack()
        turn.callback(self._free.release)
        timer = asyncio.get_running_loop().call_later(self._lapse, turn.close)
        turn.callback(timer.cancel)
        with turn:
            yield


class WorkerGroup(Generic[W]):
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
        if uid in self._tasks and uid not in self._cancelled:
            self._cancelled.add(uid)
            cancel(self._tasks[uid])

    async def end(self, patience: float = 0) -> None:
        """Give the workers `patience` seconds to finish, and then cancel those that have not."""
        if self._tasks and patience:
            await asyncio.wait(self._tasks.values(), timeout=patience)
        for uid in self._tasks:
            self.cancel(uid)
        if self._tasks:  # one that outlived the connection to NATS would report that as trouble
            await asyncio.wait(self._tasks.values(), timeout=2 * CANCEL_AGAIN)


class WorkQueue:
    """The uids of the triggers to check again, without duplicates, for one consumer."""

    def __init__(self) -> None:
        self._uids: set[str] = set()
        self._everything = False
        self._wake = asyncio.Event()

    def add(self, *uids: str) -> None:
        self._uids.update(uids)
        self._wake.set()

    def add_everything(self) -> None:
        self._everything = True
        self._wake.set()

    async def take(self, timeout: float | None = None) -> tuple[set[str], bool]:
        """Return the uids, and whether every trigger is to be checked."""
        await wait(self._wake, timeout)
        taken = self._uids, self._everything
        self._uids, self._everything = set(), False
        return taken


def as_trigger_error(error: Exception, about: object) -> TriggerError:
    """Return the error that a trigger's conditions show.

    An unexpected error is logged and reported too, so that a bug stops only what it is `about`.
    """
    if isinstance(error, TriggerError):
        return error
    logger.error("unexpected error", trigger=str(about), exc_info=error)
    return TriggerError(
        Reason.INTERNAL_ERROR,
        f"a bug in kubecourier ({type(error).__name__}): please report it, with the log",
    )
