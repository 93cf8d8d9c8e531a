"""Small tools for owning tasks."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from kubecourier.schemas.conditions import Problem, Reason, TriggerError
from kubecourier.service.logs import log


@asynccontextmanager
async def alongside(*loops: Coroutine[Any, Any, object]) -> AsyncIterator[asyncio.TaskGroup]:
    """Run endless loops for as long as the block does. The first error of any ends them all."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(loop) for loop in loops]
            yield group
            for task in tasks:
                task.cancel()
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


def problem_of(error: Exception, trigger: object) -> Problem:
    """Say what stopped a trigger. Even a bug must stop only that one."""
    if isinstance(error, TriggerError):
        return error.problem
    log.error("unexpected error", trigger=str(trigger), exc_info=error)
    return Problem(
        Reason.INTERNAL_ERROR.value,
        f"a bug in kubecourier ({type(error).__name__}): please report it, with the log",
    )
