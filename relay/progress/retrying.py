"""Waits out trouble with NATS, in which a relay forgets nothing."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from kubecourier.broker.client import Broker
from kubecourier.broker.errors import BrokerError, LogChanged
from kubecourier.schemas.backoff import Backoff

T = TypeVar("T")


async def retrying(broker: Broker, operation: Callable[[], Awaitable[T]]) -> T:
    """Try until it succeeds, unless the log is no longer the same."""
    backoff = Backoff(longest=4)
    while True:
        try:
            return await operation()
        except LogChanged:
            raise
        except BrokerError:
            await broker.pause(backoff.next())
