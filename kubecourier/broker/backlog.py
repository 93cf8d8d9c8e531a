"""How much of a log still waits for delivery."""

from msgspec import Struct

from kubecourier.broker.log import Log
from kubecourier.schemas.state import Cursor, Progress


class Backlog(Struct, frozen=True):
    events: int = 0
    oldest: float | None = None  # when the oldest of them was stored


def live_cursor(log: Log, progress: Progress | None) -> Cursor:
    """Progress in a log that NATS has lost says nothing about its successor."""
    return progress.live if progress and progress.log == log.id else Cursor()


async def measure(log: Log, cursor: Cursor) -> Backlog:
    """Count without reading: each record says how many events the log has had.

    Void records cannot be told from others here, so just after a duel the count can be off.
    """
    unread = await log.first_event(cursor.position.seq + 1)
    last = await log.last_record() if unread else None
    events = cursor.waiting + (max(0, last.events - unread.events + 1) if last and unread else 0)
    oldest = await log.first_event(cursor.floor) if cursor.holes else unread
    return Backlog(events, oldest.time if oldest and events else None)
