"""The triggers that the API server holds. One that cannot be seen for a while stays on it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from itertools import product
from typing import Any

import msgspec
from msgspec import Struct

from kubecourier.bridge.api import Api, ApiError, Gone
from kubecourier.bridge.discovery import Resource
from kubecourier.bridge.settings import Settings
from kubecourier.bridge.source import BOOKMARK, Seen, Source, named
from kubecourier.schemas.backoff import Backoff
from kubecourier.schemas.fission import ANNOTATION
from kubecourier.schemas.kinds import KINDS
from kubecourier.schemas.triggers import Kind, Manifest, Ref
from kubecourier.service.health import Health
from kubecourier.service.logs import logger

AWAIT_CRD = 2.0


class Trigger(Struct, frozen=True):
    ref: Ref
    created: str
    version: str
    generation: int
    manifest: Manifest  # only what a kind's parser reads
    conditions: list[dict[str, Any]]

    def same_spec(self, other: "Trigger") -> bool:
        return (self.generation, self.manifest) == (other.generation, other.manifest)


class Roster:
    def __init__(self, api: Api, settings: Settings, changed: Callable[[str], None]) -> None:
        self.triggers: dict[str, Trigger] = {}  # by uid
        self._api = api
        self._window = settings.watch_timeout
        self._changed = changed
        self._places = set(product(settings.kinds or KINDS, settings.namespaces or [""]))
        self._by_name: dict[tuple[str, str, str], Trigger] = {}
        self._departed: deque[str] = deque(maxlen=10_000)
        self._listed: set[tuple[str, str]] = set()
        self._answers: dict[tuple[str, str], bool] = {}  # whether each place can be read

    @property
    def surveyed(self) -> bool:
        """Whether every kind has been asked for, so that a trigger's rival would be known."""
        return len(self._answers) == len(self._places)

    @property
    def reachable(self) -> bool:
        return self.surveyed and any(self._answers.values())

    def lacks(self, ref: Ref) -> bool:
        """Whether a trigger is missing from a place that has been listed whole."""
        places = {(ref.kind, ""), (ref.kind, ref.namespace)}
        return ref.uid not in self.triggers and bool(places & self._listed)

    def namesakes(self, ref: Ref) -> list[Trigger]:
        """Return the triggers of other kinds that have this one's name."""
        keys = ((kind, ref.namespace, ref.name) for kind in KINDS if kind != ref.kind)
        return [self._by_name[key] for key in keys if key in self._by_name]

    async def fetch(self, ref: Ref) -> Trigger | None:
        """Ask the API server itself, since a watch may be far behind without knowing it."""
        page = await self._source(KINDS[ref.kind], ref.namespace, named(ref.name)).page()
        return next((_read(ref.kind, seen) for seen in page.objects if seen.uid == ref.uid), None)

    async def is_deleted(self, ref: Ref) -> bool:
        """Ask the API server about a trigger that the roster `lacks`."""
        try:
            return await self.fetch(ref) is None
        except ApiError as error:
            if error.status == 404 and ref.uid in self._departed:
                return True  # along with its CRD
            raise

    def drop(self, uid: str) -> None:
        if gone := self.triggers.pop(uid, None):
            if self._by_name.get(_name(gone.ref)) is gone:
                del self._by_name[_name(gone.ref)]
            self._departed.append(uid)
            self._announce(gone.ref)

    def loops(self, health: Health) -> list[Coroutine[Any, Any, None]]:
        return [
            self._follow(KINDS[kind], namespace, health.check(f"{kind} {namespace}"))
            for kind, namespace in sorted(self._places)
        ]

    async def _follow(self, kind: Kind, namespace: str, tell: Callable[[str], None]) -> None:
        def report(trouble: str) -> None:
            self._answers[kind.name, namespace] = not trouble
            tell(trouble)

        source, backoff, version, missing = self._source(kind, namespace), Backoff(), "", False
        while True:
            began, resuming = time.monotonic(), bool(version)
            try:
                if resuming:
                    await source.check_resumable(version)
                else:
                    version, missing = await self._list(source), False
                async with aclosing(source.watch(version, self._window)) as batches:
                    async for batch in batches:
                        report("")
                        for seen in batch:
                            self._see(kind.name, seen)
                            version = seen.version
                backoff.reset()
                pause = began + 1 - time.monotonic()  # in case a proxy ends every watch at once
            except Gone:
                version, pause = "", 0 if resuming else backoff.next()
            except ApiError as error:
                if error.status == 404:
                    if not missing:
                        logger.info("this kind's CRD is not installed yet", kind=kind.name)
                    version, missing, pause = "", True, AWAIT_CRD
                    report("")
                else:
                    if time.monotonic() - began > self._window and version:
                        backoff.reset()
                    if backoff.failures or not version:  # one broken watch is no trouble
                        report(
                            f"cannot read {kind.plural}: {error}" if error.status else str(error)
                        )
                    pause = max(backoff.next(), error.retry_after)
            await asyncio.sleep(max(pause, 0))

    async def _list(self, source: Source) -> str:
        kind, page = source.resource.kind, None
        absent = {
            uid
            for uid, trigger in self.triggers.items()
            if trigger.ref.kind == kind and source.namespace in ("", trigger.ref.namespace)
        }
        while page is None or page.token:
            page = await source.page(page)
            for seen in page.objects:
                absent.discard(seen.uid)
                self._see(kind, seen)
        for uid in absent:
            self.drop(uid)
        self._listed.add((kind, source.namespace))
        self._changed("")
        return page.version

    def _see(self, kind: str, seen: Seen) -> None:
        if seen.type == "DELETED":
            self.drop(seen.uid)
        elif seen.type != BOOKMARK:
            trigger = _read(kind, seen)
            self.triggers[seen.uid] = self._by_name[_name(trigger.ref)] = trigger
            self._announce(trigger.ref)

    def _announce(self, ref: Ref) -> None:
        for uid in (ref.uid, *(other.ref.uid for other in self.namesakes(ref))):
            self._changed(uid)

    def _source(self, kind: Kind, namespace: str, fields: str = "") -> Source:
        resource = Resource(kind.api_version, kind.plural, kind.name, namespaced=True)
        return Source(self._api, resource, namespace, fields=fields)


def _name(ref: Ref) -> tuple[str, str, str]:
    return ref.kind, ref.namespace, ref.name


class _Metadata(Struct):
    name: str
    namespace: str
    generation: int = 0
    annotations: dict[str, str] | None = None


class _Status(Struct):
    conditions: list[dict[str, Any]] | None = None


class _Manifest(Struct):
    metadata: _Metadata
    # An older CRD lets anything into these two.
    spec: msgspec.Raw = msgspec.Raw(b"null")
    status: msgspec.Raw = msgspec.Raw(b"null")


def _read(kind: str, seen: Seen) -> Trigger:
    decoded = msgspec.json.decode(seen.body, type=_Manifest)
    meta = decoded.metadata
    ours = {k: v for k, v in (meta.annotations or {}).items() if k.startswith(ANNOTATION)}
    return Trigger(
        ref=Ref(kind, meta.namespace, meta.name, seen.uid),
        created=seen.created,
        version=seen.version,
        generation=meta.generation,
        manifest={
            "metadata": {"name": meta.name, "namespace": meta.namespace, "annotations": ours},
            "spec": _lenient(decoded.spec, dict),
        },
        conditions=(_lenient(decoded.status, _Status) or _Status()).conditions or [],
    )


def _lenient(raw: msgspec.Raw, type: type) -> Any:
    try:
        return msgspec.json.decode(raw, type=type)
    except (msgspec.DecodeError, RecursionError):
        return None
