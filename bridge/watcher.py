"""Brings a log up to date with its trigger's scope, and keeps it so.

The index says where to begin. With a resume point, watch from there. Without one, or if the API
server has forgotten it, list the scope and record only the differences.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

from prometheus_client import Counter

from kubecourier.bridge.api import ApiError, Gone
from kubecourier.bridge.context import Context
from kubecourier.bridge.feeds import Dropped
from kubecourier.bridge.recorder import Recorder
from kubecourier.bridge.roster import Trigger
from kubecourier.bridge.source import BOOKMARK, Page, Seen, Source, at_or_before
from kubecourier.schemas.conditions import Reason, TriggerError
from kubecourier.schemas.records import Forgotten, Listing, Resume
from kubecourier.schemas.triggers import Ref, Scope, Spec
from kubecourier.service.logs import logger

# A watch can open well and then report an error. After a failure, one must last this long.
PROBATION = 0.25

_FOR_GOOD = (Reason.CROSS_NAMESPACE, Reason.FORBIDDEN, Reason.UNKNOWN_RESOURCE, Reason.INVALID_SPEC)


async def resolve(context: Context, trigger: Ref, scope: Scope) -> Source:
    """Return the source of a scope, unless the trigger may not see it."""
    trusted = trigger.namespace in context.settings.trusted
    cure = f"which needs the bridge's --trusted-namespace {trigger.namespace}: ask an operator"
    if scope.namespace != trigger.namespace and not trusted:
        raise TriggerError(Reason.CROSS_NAMESPACE, f"spec.namespace is not its own, {cure}")
    resource = await context.discovery.resolve(scope)
    if not resource.namespaced and not trusted:
        raise TriggerError(Reason.CROSS_NAMESPACE, f"{scope.qualified} is cluster-scoped, {cure}")
    namespace = scope.namespace if resource.namespaced else ""
    return Source(context.api, resource, namespace, scope.labels, scope.fields)


class Watcher:
    def __init__(
        self, context: Context, trigger: Trigger, spec: Spec, recorder: Recorder, relists: Counter
    ) -> None:
        self._context = context
        self._trigger = trigger
        self._spec = spec
        self._recorder = recorder
        self._index = recorder.index
        self._relists = relists
        self._runs = 0

    async def run(self, subscribed: Callable[[], None]) -> None:
        """Return only by an error. After one that is not the broker's, it can be run again."""
        self._runs += 1
        scope = self._spec.scope
        source = await resolve(self._context, self._trigger.ref, scope)
        if self._index.scope == scope and self._index.resume:
            try:
                await source.check_resumable(self._index.resume)
                await self._follow(source, subscribed)
            except Gone as gone:
                logger.info("listing again", trigger=str(self._trigger.ref), cause=gone.detail)
        async with self._context.lists.take():
            await self._list(scope, source, await self._leave_old_scope(source))
        await self._follow(source, subscribed)

    async def _follow(self, source: Source, subscribed: Callable[[], None]) -> None:
        while True:
            with suppress(Dropped), self._context.feeds.follow(source, self._index.resume) as feed:
                while True:
                    await self._record(source, batch := await feed.next())
                    if self._runs > 1 and not batch:
                        await asyncio.sleep(PROBATION)
                    if batch or not feed.ended:
                        subscribed()
            await source.check_resumable(self._index.resume)

    async def _record(self, source: Source, batch: list[Seen]) -> None:
        # To a watch, an object that leaves a selector looks like one that is deleted.
        left = {seen.key for seen in batch if seen.type == "DELETED"} if source.selective else ()
        living = await source.living(left) if left else {}
        for seen in batch:
            if seen.type == "DELETED":
                unselected = living.get(seen.key) == seen.uid
                await self._recorder.deleted(source.resource, seen, unselected=unselected)
            elif seen.type != BOOKMARK:
                await self._recorder.present(source.resource, seen, resume=seen.resume)
            elif not at_or_before(seen.version, self._index.resume):
                await self._recorder.note(Resume(seen.version))
        await self._recorder.flush()

    async def _list(self, scope: Scope, source: Source, first: Page) -> None:
        index, recorder = self._index, self._recorder
        if index.resume or index.scope != scope:
            await recorder.note(Listing(scope))
        if index.settled:
            self._relists.inc()
        skipping = self._spec.filter.skip_existing and not index.settled
        unseen = set(index.objects)
        async with aclosing(_pages(source, first)) as pages:
            async for page in pages:
                for seen in page.objects:
                    unseen.discard(seen.key)
                    silent = skipping and self._is_older(seen)
                    await recorder.present(source.resource, seen, silent=silent)
                page.objects.clear()
        await self._remove(source, sorted(unseen))
        await recorder.note(Resume(first.version))
        await recorder.flush(snapshot=True)

    async def _remove(self, source: Source, keys: list[str]) -> None:
        """Account for objects that a complete list did not hold."""
        settled, within = self._index.settled, f"{source.namespace}/" if source.namespace else ""
        near = {key for key in keys if key.startswith(within)}
        living = await source.living(near) if near and source.selective else {}
        for key in keys:
            exists = living.get(key) == self._index.objects[key].uid
            if key not in near or (exists and not settled):
                await self._recorder.note(Forgotten(key))  # it is the scope that has moved
            else:
                await self._recorder.missing(source.resource, key, unselected=exists)

    async def _leave_old_scope(self, source: Source) -> Page:
        """Return a new list's first page, having recorded all before it under the old scope."""
        scope = self._index.scope
        if scope is None or scope == self._spec.scope or not self._index.settled:
            return await source.page()
        try:
            old = await resolve(self._context, self._trigger.ref, scope)
            if self._index.resume:
                with suppress(Gone):
                    await old.check_resumable(self._index.resume)
                    return await self._catch_up(old, source)
            await self._list(scope, old, await old.page())
            return await self._catch_up(old, source)
        except TriggerError as error:
            if error.reason not in _FOR_GOOD:
                raise
        return await source.page()

    async def _catch_up(self, old: Source, new: Source) -> Page:
        page = await new.page()
        same = old.resource.plural == new.resource.plural
        until = page.version if same else await old.present()
        # Nothing says when a quiet watch has passed `until`, but that one brought nothing.
        reached = ""
        while reached != (reached := self._index.resume) and reached != until:
            async with aclosing(old.watch(reached, 1)) as batches:
                async for batch in batches:
                    changes = [seen for seen in batch if seen.type != BOOKMARK]
                    due = [seen for seen in changes if at_or_before(seen.version, until)]
                    await self._record(old, due)
                    if len(due) < len(changes):
                        return page
        return page

    def _is_older(self, seen: Seen) -> bool:
        trigger = self._trigger
        if seen.created == trigger.created:  # these count whole seconds
            return at_or_before(seen.version, trigger.version)
        return seen.created < trigger.created


async def _pages(source: Source, page: Page) -> AsyncGenerator[Page, None]:
    """Yield a list's pages, each while the next is on its way."""
    while page.token:
        following = asyncio.create_task(source.page(page))
        try:
            yield page
            page = await following
        finally:
            following.cancel()
            with suppress(ApiError, asyncio.CancelledError):
                if following.done():
                    following.result()  # or asyncio would log that nobody looked
    yield page
