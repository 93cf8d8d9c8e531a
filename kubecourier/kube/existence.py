"""Tells a deleted object from one that has only left a selector, which look alike to a watch.

The answer decides only a header. So changes wait for it a short while, and never for good.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Iterator

from kubecourier.kube.api import ApiError
from kubecourier.kube.observations import Found, Seen
from kubecourier.kube.source import Source
from kubecourier.schemas.backoff import Backoff
from kubecourier.service.logs import logger
from kubecourier.service.tasks import alongside

# How long to go without an answer. It outlasts every idle connection, should those have died.
PATIENCE = 20.0
# Once that has run out, lookups get only one short try for this long.
IMPATIENT_FOR, SHORT_TRY = 60.0, 1.0
AT_ONCE = 8
# After a list, more missing objects than this are cheaper to find in one list of names.
FEW = 20
MANY = 500  # the same for timers, which can come due in this way again and again


class Existence:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._lock = asyncio.Lock()
        self._impatient_until = 0.0

    async def mark_unselected(self, changes: list[Seen]) -> None:
        if deletions := [seen for seen in changes if seen.type == "DELETED"]:
            # By name: a list of names for each burst would cost the square of a mass deletion.
            found = await self.look_up({}, {seen.key for seen in deletions}, by_name=True)
            for seen in deletions:
                seen.unselected = found.get(seen.key) == seen.uid

    async def look_up(
        self, found: dict[str, str | None], keys: Collection[str], *, by_name: bool = False
    ) -> Found:
        """Add to `found` what the API server will say about these objects, and return it."""
        if not (self._source.labels or self._source.fields):
            return dict.fromkeys(keys)
        async with self._lock:
            patience = SHORT_TRY if time.monotonic() < self._impatient_until else PATIENCE
            requests = _requests([key for key in keys if key not in found], by_name)
            try:
                async with asyncio.timeout(patience) as deadline, alongside() as group:
                    for _ in range(min(AT_ONCE, len(keys))):
                        group.create_task(self._ask(requests, found, deadline))
            except TimeoutError:
                self._impatient_until = time.monotonic() + IMPATIENT_FOR
                self._warn("the API server does not answer")
            except ApiError as error:
                if error.status == 404:  # the resource itself has gone
                    return dict.fromkeys(keys)
                self._warn(str(error))
        return found

    async def _ask(
        self,
        requests: Iterator[tuple[str, str, list[str]]],
        found: dict[str, str | None],
        deadline: asyncio.Timeout,
    ) -> None:
        for namespace, name, keys in requests:
            backoff = Backoff(longest=2)
            while True:
                try:
                    living = await self._source.identities(namespace, name)
                    break
                except ApiError as error:
                    if error.status in (400, 403, 404):
                        raise
                    await asyncio.sleep(max(backoff.next(), error.retry_after))
            found |= {key: living[key].uid if key in living else None for key in keys}
            if not deadline.expired():
                deadline.reschedule(asyncio.get_running_loop().time() + PATIENCE)

    def _warn(self, cause: str) -> None:
        where = self._source.resource.path(self._source.namespace)
        logger.warning("objects that left a selector count as deleted", path=where, cause=cause)


async def present_versions(source: Source, keys: list[str]) -> dict[str, str]:
    """Return the resourceVersion of each of these objects that exists, or raise ApiError."""
    versions: dict[str, str] = {}
    requests = _requests(keys, by_name=len(keys) <= MANY)

    async def ask() -> None:
        for namespace, name, within in requests:
            living = await source.identities(namespace, name)
            versions.update({key: living[key].version for key in within if key in living})

    async with alongside() as group:
        for _ in range(min(AT_ONCE, len(keys))):
            group.create_task(ask())
    return versions


def _requests(keys: list[str], by_name: bool) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each request's namespace, its name if it has one, and the keys that it settles."""
    by_namespace: defaultdict[str, list[str]] = defaultdict(list)
    for key in keys:
        by_namespace[key.rpartition("/")[0]].append(key)
    for namespace, within in by_namespace.items():
        if by_name or len(within) <= FEW:
            yield from ((namespace, key.rpartition("/")[2], [key]) for key in within)
        else:
            yield namespace, "", within
