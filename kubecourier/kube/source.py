"""The requests that read one scope. Only metadata is decoded: an object stays the JSON it was."""

import asyncio
import math
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct

from kubecourier.kube.api import Api, ApiError, Gone, Params, Status, api_error
from kubecourier.kube.discovery import Resource
from kubecourier.kube.observations import Seen, at_or_before
from kubecourier.schemas.nesting import decode_any_depth
from kubecourier.service.logs import logger

# A page aims at this size, whatever the size of the objects. The first is a small sample, and
# they grow from there, so that deliveries begin at once.
PAGE_BYTES, FIRST_PAGE, GROWTH, LARGEST_PAGE = 4 << 20, 32, 3, 2000
# How long past its timeout a watch may stay silent before its connection counts as dead.
WATCH_GRACE = 3.0
# A watch can open well and then report an error. This long without one, it counts as open.
PROBATION = 0.25
# A name travels in a header, and NATS takes 64 KiB of those. Most kinds allow 253 characters.
LONGEST_NAME = 8192
METADATA_TIMEOUT = 4.0  # these requests are small, and changes may be waiting for them
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


class Continuation(NamedTuple):
    """How to ask for a list's next page."""

    token: str
    limit: int


class Identity(NamedTuple):
    uid: str
    version: str


class Page(NamedTuple):
    objects: list[Seen]
    version: str
    next: Continuation | None


class _Metadata(Struct, rename="camel", gc=False):
    name: Annotated[str, Meta(max_length=LONGEST_NAME)] = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None


class _Object(Struct, gc=False):
    metadata: _Metadata
    kind: str = ""


class _ListMetadata(Struct):
    version: str = msgspec.field(name="resourceVersion", default="")
    token: str = msgspec.field(name="continue", default="")


class _List(Struct):
    metadata: _ListMetadata
    items: list[Raw] | None = None


class _WatchEvent(Struct, gc=False):
    type: str
    object: Raw


_decode_object = msgspec.json.Decoder(_Object).decode
_decode_list = msgspec.json.Decoder(_List).decode
_decode_events = msgspec.json.Decoder(_WatchEvent).decode_lines


@dataclass(frozen=True)
class Source:
    """Equal sources show the same objects, and so can share a reflector."""

    api: Api
    resource: Resource
    namespace: str  # empty: all, or cluster-scoped
    labels: str = ""
    fields: str = ""

    async def page(self, after: Continuation | None = None) -> Page:
        """Return a page of a consistent list. Raise Gone if the list has grown too old."""
        token, limit = after or ("", FIRST_PAGE)
        params = {**self._selectors, "limit": limit, "continue": token}
        async with self.api.open("GET", self.resource.path(self.namespace), params) as response:
            data = await response.read()
            listed = decode_any_depth(_decode_list, data)
        objects = self._read(("", item) for item in listed.items or ())
        if objects:
            fitting = PAGE_BYTES * len(objects) // len(data)
            limit = max(1, min(fitting, GROWTH * limit, LARGEST_PAGE))
        token = listed.metadata.token
        return Page(objects, listed.metadata.version, Continuation(token, limit) if token else None)

    async def watch(
        self, version: str, seconds: float, *, trusted: bool = False
    ) -> AsyncGenerator[list[Seen], None]:
        """Yield each burst of changes and bookmarks, and an empty one if it opens without any.

        A version is `trusted` if the API server has only just given it.
        """
        timeout = math.ceil(seconds)
        params: Params = {
            **self._selectors,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": timeout,
        }
        path = self.resource.path(self.namespace)
        async with self.api.open("GET", path, params, silence=timeout + WATCH_GRACE) as response:
            try:
                async with asyncio.timeout(0 if trusted else PROBATION):
                    chunk = await response.content.readany()
                if not chunk:
                    raise ApiError(502, "it ended a watch at once: let any proxy stream answers")
            except TimeoutError:
                if not trusted:
                    await self._check_not_future(version)
                yield []
                chunk = await response.content.readany()
            unfinished = bytearray()  # the start of a line
            while chunk:
                if end := chunk.rfind(b"\n") + 1:
                    events = decode_any_depth(_decode_events, bytes(unfinished) + chunk[:end])
                    unfinished.clear()
                    if changes := self._read(
                        (e.type, e.object) for e in events if e.type != "ERROR"
                    ):
                        yield changes
                    if error := next((e.object for e in events if e.type == "ERROR"), None):
                        raise api_error(msgspec.json.decode(error, type=Status).code, bytes(error))
                unfinished += chunk[end:]
                chunk = await response.content.readany()

    async def present_version(self) -> str:
        # A Role with resourceNames allows only requests that name the object.
        names = [term for term in self.fields.split(",") if term.startswith("metadata.name=")]
        params: Params = {"limit": 1, "fieldSelector": ",".join(names)}
        return (await self._metadata(self.namespace, params)).metadata.version

    async def identities(self, namespace: str, name: str = "") -> dict[str, Identity]:
        """Return those of a namespace's objects, or of one, whatever the selectors say."""
        found: dict[str, Identity] = {}
        # A list and not a get, so that the bridge needs no third right.
        params: Params = {"limit": 500, "fieldSelector": named(name) if name else ""}
        while True:
            listed = await self._metadata(namespace, params)
            for seen in self._read(("", item) for item in listed.items or ()):
                found[seen.key] = Identity(seen.uid, seen.version)
            if not listed.metadata.token:
                return found
            params = {**params, "continue": listed.metadata.token}

    async def _check_not_future(self, version: str) -> None:
        """After etcd has been restored, a watch from a later version shows nothing at all."""
        present = await self.present_version()
        if present != version and at_or_before(present, version):
            raise Gone(410, "the cluster has gone back in time")

    async def _metadata(self, namespace: str, params: Params) -> _List:
        path, headers = self.resource.path(namespace), {"Accept": METADATA_ONLY}
        request = self.api.open("GET", path, params, headers=headers, silence=METADATA_TIMEOUT)
        async with request as response:
            return decode_any_depth(_decode_list, await response.read())

    @property
    def _selectors(self) -> Params:
        return {"labelSelector": self.labels, "fieldSelector": self.fields}

    def _read(self, objects: Iterable[tuple[str, Raw]]) -> list[Seen]:
        found = []
        for type, raw in objects:
            try:
                found.append(self._seen(type, raw))
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                where = self.resource.path(self.namespace)
                logger.warning("skipped an unreadable object", path=where, cause=str(error))
        return found

    def _seen(self, type: str, raw: Raw) -> Seen:
        decoded = _decode_object(raw)
        meta = decoded.metadata
        if decoded.kind:
            body = bytes(raw)
        else:  # the items of a built-in list lack these two fields
            resource = self.resource
            head = f'{{"kind":"{resource.kind}","apiVersion":"{resource.api_version}",'
            body = head.encode() + memoryview(raw)[1:]
        key = f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name
        return Seen(type, key, meta.uid, meta.resource_version, meta.creation_timestamp or "", body)


def named(name: str) -> str:
    """Return the field selector for one object."""
    return "metadata.name=" + "".join(f"\\{c}" if c in "\\,=" else c for c in name)
