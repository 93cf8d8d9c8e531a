"""Shared watches: triggers of one scope follow one feed.

A feed goes at the pace of its fastest follower. One that falls too far behind is dropped, and
follows again from its own resume point. That starts a junior feed, which hands its followers to
the senior one once it has caught up.
"""

import asyncio
import random
import time
from collections import deque
from collections.abc import Iterator
from contextlib import aclosing, contextmanager

from kubecourier.bridge.api import Gone
from kubecourier.bridge.metrics import WATCHES
from kubecourier.bridge.source import Seen, Source, at_or_before
from kubecourier.service.tasks import cancel

# Followers share what they queue, so these bound a feed, however many follow it.
READ_AHEAD_BYTES = 256 << 10
LAG_BYTES = 4 << 20
# The API server sends a bookmark shortly before a watch ends, and on a quiet scope only that can
# show that a junior has caught up. So a junior's watches are short at first.
JUNIOR_WINDOW = 3.0


class Dropped(Exception):
    """Nothing is wrong with the scope. Follow it again."""


class Follower:
    def __init__(self, feed: "_Feed", version: str) -> None:
        self.feed = feed
        self.resume = version  # it has been offered all up to here
        self.joined = version  # a feed that is further back repeats what it had by then
        self.queued_bytes = 0
        self._queue: deque[list[Seen]] = deque()
        self._end: Exception | None = None
        self._wake = asyncio.Event()

    async def next(self) -> list[Seen]:
        """Return nothing once the watch is open, and then each burst of changes and bookmarks."""
        while not self._queue:
            if self._end:
                raise self._end
            self._wake.clear()
            await self._wake.wait()
        batch = self._queue.popleft()
        self.queued_bytes -= _size(batch)
        self.feed.room.set()
        return batch

    @property
    def ended(self) -> bool:
        return self._end is not None

    def offer(self, batch: list[Seen]) -> None:
        if batch and at_or_before(batch[0].version, self.joined):
            batch = [seen for seen in batch if not at_or_before(seen.version, self.joined)]
            if not batch:
                return
        if batch:
            self.resume = batch[-1].resume
        self._queue.append(batch)
        self.queued_bytes += _size(batch)
        self._wake.set()

    def end(self, error: Exception) -> None:
        self._end = error
        self._wake.set()


class _Feed:
    task: asyncio.Task[None]

    def __init__(self, source: Source, version: str) -> None:
        self.source = source
        self.resume = version
        self.head = version  # nothing later has been spread
        self.open = False
        self.followers: set[Follower] = set()
        self.room = asyncio.Event()

    def adopt(self, follower: Follower) -> None:
        follower.feed, follower.joined = self, follower.resume
        self.followers.add(follower)
        self.room.set()
        if self.open:
            follower.offer([])

    async def spread(self, batch: list[Seen]) -> None:
        for follower in list(self.followers):
            if follower.queued_bytes > LAG_BYTES:
                self.followers.remove(follower)
                follower.end(Dropped())
            elif batch or not self.open:
                follower.offer(batch)
        self.open = True
        if batch:
            self.resume, self.head = batch[-1].resume, batch[-1].version
        while all(follower.queued_bytes > READ_AHEAD_BYTES for follower in self.followers):
            self.room.clear()
            await self.room.wait()


class Feeds:
    def __init__(self, group: asyncio.TaskGroup, window: float) -> None:
        self._group = group
        self._window = window
        self._feeds: dict[Source, list[_Feed]] = {}  # the senior first

    @contextmanager
    def follow(self, source: Source, version: str) -> Iterator[Follower]:
        """Follow from a version, which must not lie in the future."""
        feeds = self._feeds.setdefault(source, [])
        feed = next((feed for feed in feeds if at_or_before(feed.head, version)), None)
        if feed is None:
            feed = _Feed(source, version)
            feed.task = self._group.create_task(self._run(feed))
            feeds.append(feed)
        follower = Follower(feed, version)
        feed.adopt(follower)
        try:
            yield follower
        finally:
            feed = follower.feed
            feed.followers.discard(follower)
            feed.room.set()
            if not feed.followers:
                self._retire(feed)
                cancel(feed.task)

    async def _run(self, feed: _Feed) -> None:
        try:
            with WATCHES.track_inprogress():
                await self._watch(feed)
        except Exception as error:
            for follower in feed.followers:
                # History that has gone at the feed's resume point may be there at a follower's.
                ahead = isinstance(error, Gone) and follower.resume != feed.resume
                follower.end(Dropped() if ahead else error)
        finally:
            self._retire(feed)

    async def _watch(self, feed: _Feed) -> None:
        junior_window = JUNIOR_WINDOW
        while True:
            began = time.monotonic()
            # Jittered, so that watches which began together do not end together for ever.
            window = self._window * random.uniform(0.9, 1)
            if self._feeds[feed.source][0] is not feed:
                window, junior_window = min(window, junior_window), min(window, 2 * junior_window)
            async with aclosing(feed.source.watch(feed.resume, window)) as batches:
                async for batch in batches:
                    await feed.spread(batch)
                    if self._merge(feed):
                        return
            # In case a proxy ends every watch at once.
            await asyncio.sleep(max(0, began + 1 - time.monotonic()))
            await feed.source.check_resumable(feed.resume)

    def _merge(self, feed: _Feed) -> bool:
        senior = self._feeds[feed.source][0]
        if senior is feed or not at_or_before(senior.head, feed.resume):
            return False
        while feed.followers:
            senior.adopt(feed.followers.pop())
        return True

    def _retire(self, feed: _Feed) -> None:
        if feed in (feeds := self._feeds.get(feed.source, [])):
            feeds.remove(feed)
            if not feeds:
                del self._feeds[feed.source]


def _size(batch: list[Seen]) -> int:
    return sum(len(seen.body) for seen in batch)
