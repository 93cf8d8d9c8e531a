"""Lists and watches one scope. Only an object's metadata is decoded; its JSON stays as it came."""

import math
from collections.abc import AsyncGenerator, Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from kubecourier.bridge.api import Api, ApiError, Gone, Params, Status, api_error
from kubecourier.bridge.discovery import Resource

BOOKMARK = "BOOKMARK"

# A page aims at this size, whatever the size of the objects. The first is a sample, and they
# grow from there, so that deliveries begin at once and do not then wait for a large page.
PAGE_BYTES, FIRST_PAGE, GROWTH, LARGEST_PAGE = 4 << 20, 32, 3, 2000
# How long past its timeout a watch may stay silent before its connection counts as dead.
WATCH_GRACE = 3.0
# Up to this many objects are looked up one by one; for more, one list of names is cheaper.
FEW = 20
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


class Metadata(Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None


class Seen(Struct, gc=False):
    """An object's state, as a list or a watch showed it."""

    type: str  # a watch event's; empty in a list
    key: str
    uid: str
    version: str
    created: str
    body: bytes

    @property
    def resume(self) -> str:
        """The version up to which a watch has shown all, once it has shown this.

        Objects that expire together, as Events do, are deleted at one version. So after a
        deletion more of its version may follow, and a new watch repeats it.
        """
        if self.type == "DELETED" and self.version.isdecimal():
            return str(int(self.version) - 1)
        return self.version


class Page(NamedTuple):
    objects: list[Seen]
    version: str
    token: str  # for the next page; empty on the last
    limit: int  # likewise


class _Object(Struct, gc=False):
    metadata: Metadata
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
_decode_events = msgspec.json.Decoder(_WatchEvent).decode_lines


def at_or_before(version: str, other: str) -> bool:
    """Whether one resourceVersion is known to be no later than another of the same resource."""
    if version.isdecimal() and other.isdecimal():
        return int(version) <= int(other)
    return version == other


@dataclass(frozen=True)
class Source:
    """Equal sources show the same objects, and can share a watch."""

    api: Api
    resource: Resource
    namespace: str  # empty: all, or cluster-scoped
    labels: str = ""
    fields: str = ""

    @property
    def selective(self) -> bool:
        return bool(self.labels or self.fields)

    async def page(self, after: Page | None = None) -> Page:
        """Return a page of a consistent list. Raise Gone if the list has grown too old."""
        limit = after.limit if after else FIRST_PAGE
        params = self._params(limit=limit, **{"continue": after.token if after else ""})
        async with self.api.open("GET", self._path, params) as response:
            data = await response.read()
            listed = msgspec.json.decode(data, type=_List)
            objects = [self._seen("", item) for item in listed.items or ()]
        if objects:
            fitting = PAGE_BYTES * len(objects) // len(data)
            limit = max(1, min(fitting, GROWTH * limit, LARGEST_PAGE))
        return Page(objects, listed.metadata.version, listed.metadata.token, limit)

    async def watch(self, version: str, seconds: float) -> AsyncGenerator[list[Seen], None]:
        """Yield nothing once the watch is open, and then each burst of changes and bookmarks."""
        params = self._params(
            watch="true",
            resourceVersion=version,
            allowWatchBookmarks="true",
            timeoutSeconds=math.ceil(seconds),
        )
        silence = math.ceil(seconds) + WATCH_GRACE
        async with self.api.open("GET", self._path, params, silence=silence) as response:
            yield []
            partial = bytearray()
            while chunk := await response.content.readany():
                end = chunk.rfind(b"\n") + 1
                if not end:
                    partial += chunk
                    continue
                events = _decode_events(bytes(partial) + chunk[:end])
                partial[:] = chunk[end:]
                last = events.pop() if events and events[-1].type == "ERROR" else None
                if events:
                    yield [self._seen(event.type, event.object) for event in events]
                if last:
                    code = msgspec.json.decode(last.object, type=Status).code
                    raise api_error(code, bytes(last.object))

    async def present(self) -> str:
        """Return the resourceVersion as of now."""
        return (await self._names(self.namespace, {"limit": 1})).metadata.version

    async def check_resumable(self, version: str) -> None:
        """Raise Gone if `version` lies in the future, as it does after etcd has been restored.

        A watch from there would report no error, and nothing else either.
        """
        present = await self.present()
        if present != version and at_or_before(present, version):
            raise Gone(410, "the cluster has gone back in time")

    async def living(self, keys: Collection[str]) -> dict[str, str]:
        """Return the uid of each of these objects that exists, whatever the selectors say."""
        by_namespace: dict[str, set[str]] = {}
        for key in keys:
            namespace, _, name = key.rpartition("/")
            by_namespace.setdefault(namespace, set()).add(name)
        uids: dict[str, str] = {}
        for namespace, names in by_namespace.items():
            # A list and not a get, so that the bridge needs no third right.
            for fields in map(named, names) if len(names) <= FEW else [""]:
                token = None
                while token != "":
                    params: Params = {"fieldSelector": fields, "continue": token or ""}
                    listed = await self._names(namespace, {"limit": 500, **params})
                    token = listed.metadata.token
                    uids |= {s.key: s.uid for s in self._all(listed.items) if s.key in keys}
        return uids

    async def _names(self, namespace: str, params: Params) -> _List:
        path, headers = self.resource.path(namespace), {"Accept": METADATA_ONLY}
        async with self.api.open("GET", path, params, headers=headers) as response:
            return msgspec.json.decode(await response.read(), type=_List)

    @property
    def _path(self) -> str:
        return self.resource.path(self.namespace)

    def _params(self, **params: str | int) -> Params:
        return {"labelSelector": self.labels, "fieldSelector": self.fields, **params}

    def _all(self, items: list[Raw] | None) -> Iterable[Seen]:
        return (self._seen("", item) for item in items or ())

    def _seen(self, type: str, raw: Raw) -> Seen:
        if type == "ERROR":
            raise ApiError(500, "a watch went on after an error")
        decoded = _decode_object(raw)
        meta = decoded.metadata
        if decoded.kind:
            body = bytes(raw)
        else:  # the items of a built-in list lack these two
            resource = self.resource
            head = f'{{"kind":"{resource.kind}","apiVersion":"{resource.api_version}",'
            body = head.encode() + memoryview(raw)[1:]
        key = f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name
        return Seen(type, key, meta.uid, meta.resource_version, meta.creation_timestamp or "", body)


def named(name: str) -> str:
    """Return the field selector for one object."""
    return "metadata.name=" + "".join(f"\\{c}" if c in "\\,=" else c for c in name)
