"""Decides what a trigger stores. No I/O: the index and observations in, records out.

There are two stages, since the second may need an object's last state, which is in the log.
`begin_list`, `listed`, `end_list` and `watched` compare with the index, and yield steps: a note
to append, or a `Difference`. `draft` then turns a difference into its record.

The caller applies each record to the index before it takes the next step. The index is the only
memory that outlasts a crash, so it is safe to stop after any record.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Struct

from kubecourier.bridge.filters import Filters
from kubecourier.cel.expressions import ExpressionError
from kubecourier.kube.discovery import Resource
from kubecourier.kube.observations import BOOKMARK, Found, Seen, at_or_before
from kubecourier.schemas.events import EventType
from kubecourier.schemas.fields import TooManyFields
from kubecourier.schemas.index import Entry, Index
from kubecourier.schemas.records import Change, Forgotten, Listing, Resume, State
from kubecourier.schemas.triggers import Spec


class Difference(Struct, gc=False):
    type: EventType
    seen: Seen  # without a body if the object went unseen: its last state then stands for it
    resume: str = ""
    existing: bool = False  # an ADDED that `existing: skip` drops


Step: TypeAlias = Difference | Listing | Resume | Forgotten


class Draft(Struct, gc=False):
    """A record that is ready to be appended."""

    record: Change | State | Forgotten
    body: bytes = b""
    old_body: bytes | None = None  # to be stored beside an event
    dropped_by: str | None = None  # the field that made a note of it
    warnings: tuple[str, ...] = ()
    when_failed: bool = False


class Birth(NamedTuple):
    """When a trigger was created, and a resourceVersion of it."""

    created: str
    version: str


class Diff:
    def __init__(
        self, index: Index, spec: Spec, resource: Resource, birth: Birth, cluster: str = ""
    ) -> None:
        self._index = index
        self._spec = spec
        self._resource = resource
        self._birth = birth
        self._cluster = cluster
        self._filters = Filters(spec.filter)
        self._copies_old = spec.sends_old_object
        self.reads_old = self._copies_old or self._filters.needs_old
        self._unlisted: set[str] = set()

    def begin_list(self) -> Iterator[Step]:
        if self._index.resume or self._index.scope != self._spec.scope:
            yield Listing(self._spec.scope)
        self._unlisted = set(self._index.objects)

    def listed(self, objects: list[Seen]) -> Iterator[Step]:
        skipping = self._spec.filter.skip_existing and not self._index.settled
        for seen in objects:
            self._unlisted.discard(seen.key)
            yield from self._present(seen, "", existing=skipping and self._predates_trigger(seen))

    def missing(self) -> set[str]:
        """Return the objects that the list should have held, and did not."""
        namespace = self._spec.scope.namespace if self._resource.namespaced else ""
        return {key for key in self._unlisted if not namespace or key.startswith(f"{namespace}/")}

    def end_list(self, version: str, found: Found) -> Iterator[Step]:
        """`found` says which of the `missing` objects still exist."""
        missing = self.missing()
        for key in sorted(self._unlisted):
            entry = self._index.objects[key]
            gone = key in found and found[key] != entry.uid
            # After an edit of the scope, it is the scope that has left the object.
            if key not in missing or not (gone or self._index.settled):
                yield Forgotten(key)
            else:
                yield _vanished(key, entry, unselected=found.get(key) == entry.uid)
        self._unlisted = set()
        yield Resume(version)

    def watched(self, changes: list[Seen]) -> Iterator[Step]:
        for seen in changes:
            if seen.type == BOOKMARK:
                if not at_or_before(seen.version, self._index.resume):
                    yield Resume(seen.version)
            elif seen.type != "DELETED":
                yield from self._present(seen, seen.resume)
            elif (entry := self._index.objects.get(seen.key)) and entry.uid == seen.uid:
                yield Difference(EventType.DELETED, seen, seen.resume)

    def needs_last_state(self, difference: Difference) -> Entry | None:
        """Return the entry whose state `draft` must be given, if there is one."""
        if self.reads_old or not difference.seen.body:
            return self._index.objects.get(difference.seen.key)
        return None

    def draft(self, difference: Difference, last_state: bytes | None) -> Draft:
        seen, type, warning = difference.seen, difference.type, None
        entry = self._index.objects.get(seen.key)
        try:
            body = self._filters.omit(seen.body or last_state or self._identity(seen))
            # The last state may have been stored before `omit` grew, which is no change.
            old = self._filters.omit(last_state) if last_state and self.reads_old else None
            dropped_by = "existing" if difference.existing else self._filters.drops(type, body, old)
        except ExpressionError as error:
            dropped_by, warning = "when", f"spec.when {error}. Such a change does not match"
        except (RecursionError, msgspec.DecodeError, TooManyFields) as error:
            # Whatever `omit` names must not get out, and the change must not be lost.
            body, old = self._identity(seen), None
            dropped_by = None if type in self._spec.filter.events else "events"
            if difference.existing:
                dropped_by = "existing"
            warning = f"{seen.key[:300]} could not be filtered, and was sent without its contents"
            if isinstance(error, TooManyFields):
                warning += ": spec.omit leads through too many of its fields; use fewer wildcards"
        warnings = tuple(filter(None, (self._filters.take_warning(), warning)))
        when_failed = bool(warning) and dropped_by == "when"
        if dropped_by and type is EventType.DELETED:
            return Draft(
                Forgotten(seen.key, difference.resume), b"", None, dropped_by, warnings, when_failed
            )
        if dropped_by:
            note = State(
                key=seen.key,
                kind=self._resource.kind,
                uid=seen.uid,
                version=seen.version,
                resume=difference.resume,
                last_event=entry.last_event if entry else 0,
            )
            return Draft(note, body, None, dropped_by, warnings, when_failed)
        event = Change(
            key=seen.key,
            kind=self._resource.kind,
            uid=seen.uid,
            version=seen.version,
            resume=difference.resume,
            type=type,
            unselected=seen.unselected,
            untargeted=self._spec.target is None,
            previous=entry.seq if entry else 0,
            cluster=self._cluster,
        )
        return Draft(event, body, old if self._copies_old else None, None, warnings)

    def _present(self, seen: Seen, resume: str, *, existing: bool = False) -> Iterator[Step]:
        entry = self._index.objects.get(seen.key)
        if entry and entry.uid != seen.uid:
            yield _vanished(seen.key, entry, unselected=False)
            entry = None
        if entry is None:
            yield Difference(EventType.ADDED, seen, resume, existing)
        elif entry.version != seen.version:
            yield Difference(EventType.MODIFIED, seen, resume)

    def _predates_trigger(self, seen: Seen) -> bool:
        if seen.created == self._birth.created:  # these count whole seconds
            return at_or_before(seen.version, self._birth.version)
        return seen.created < self._birth.created

    def _identity(self, seen: Seen) -> bytes:
        """Return an object with nothing but what says which one it is."""
        namespace, _, name = seen.key.rpartition("/")
        metadata = {"name": name, "uid": seen.uid, "resourceVersion": seen.version}
        if namespace:
            metadata["namespace"] = namespace
        kind, api_version = self._resource.kind, self._resource.api_version
        return msgspec.json.encode({"kind": kind, "apiVersion": api_version, "metadata": metadata})


def _vanished(key: str, entry: Entry, *, unselected: bool) -> Difference:
    seen = Seen("DELETED", key, entry.uid, entry.version, "", b"", unselected)
    return Difference(EventType.DELETED, seen)
