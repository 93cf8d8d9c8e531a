"""How much of NATS' store the triggers take."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from kubecourier.broker.client import Broker
from kubecourier.broker.errors import BrokerError, StreamMissing
from kubecourier.broker.letters import Letters
from kubecourier.broker.stream import Stream
from kubecourier.service.tasks import ExpiringSemaphore


def turns() -> ExpiringSemaphore:
    """Limit how many triggers are asked about at once.

    A stream without a leader may not answer for seconds, and must not hold up the others.
    """
    return ExpiringSemaphore(32, lapse=0.5)


async def measure(broker: Broker, uids: Iterable[str]) -> dict[str, int | None]:
    """Return by uid the bytes of one copy of the log and the dead letters, if NATS tells them."""
    sizes: dict[str, int | None] = dict.fromkeys(uids)
    limit = turns()

    async def measure_one(uid: str) -> None:
        async with limit.take():
            with suppress(BrokerError):
                letters = await Letters(broker, uid).state()
                sizes[uid] = letters.bytes + await _log_bytes(broker, uid)

    await asyncio.gather(*map(measure_one, sizes))
    return sizes


async def _log_bytes(broker: Broker, uid: str) -> int:
    try:
        return (await Stream(broker, broker.names.log_stream(uid)).info()).state.bytes
    except StreamMissing:
        return 0
