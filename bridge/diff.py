"""Compares what a reflector has seen with a trigger's index. No I/O.

Each method yields steps: a note to append, or a `Difference`, of which `drafter` makes a record.
The caller applies each record to the index before it takes the next step. The index is the only
memory that outlasts a crash, so it is safe to stop after any record.
"""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple, TypeAlias

from kubecourier.bridge.drafts import ADDED, DELETED, MODIFIED, Difference, Drafter
from kubecourier.kube.discovery import Resource
from kubecourier.kube.observations import BOOKMARK, Found, Seen, at_or_before
from kubecourier.schemas.events import EventType
from kubecourier.schemas.index import Entry, Index
from kubecourier.schemas.records import Forgotten, Listing, Resume
from kubecourier.schemas.triggers import Spec

Step: TypeAlias = Difference | Listing | Resume | Forgotten


class Birth(NamedTuple):
    """When a trigger was created, and a resourceVersion of it."""

    created: str
    version: str


class Diff:
    def __init__(
        self, index: Index, spec: Spec, resource: Resource, birth: Birth, cluster: str = ""
    ) -> None:
        self.drafter = Drafter(index, spec, resource, cluster)
        self._index = index
        self._spec = spec
        self._rule = spec.filter.membership
        self._resource = resource
        self._birth = birth
        self._unlisted: set[str] = set()
        condition = self._rule.condition if self._rule else ""
        self._listing = Listing(spec.scope, condition, resource.kind if condition else "")

    @property
    def edited(self) -> bool:
        """Whether the index was made for another scope or condition, so that a list is needed."""
        index, listing = self._index, self._listing
        return (index.scope, index.condition) != (listing.scope, listing.condition)

    def begin_list(self) -> Iterator[Step]:
        index = self._index
        if index.condition and index.scope and index.scope.qualified != self._spec.scope.qualified:
            # The index is about to forget the old resource, and what has fired must resolve.
            for key, entry in list(index.objects.items()):
                yield _unseen(DELETED, key, entry, unselected=True, kind=index.kind)
        if index.resume or self.edited:
            yield copy(self._listing)
        self._unlisted = set(index.objects)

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
            if key in missing and (gone or self._index.settled):
                yield _unseen(DELETED, key, entry, unselected=found.get(key) == entry.uid)
            elif entry.standing:  # what has fired must resolve
                yield _unseen(DELETED, key, entry, unselected=True)
            else:  # after an edit of the scope, it is the scope that has left the object
                yield Forgotten(key)
        self._unlisted = set()
        yield Resume(version)
        if self.drafter.timers:
            self.drafter.timers.rebuild()

    def watched(self, changes: list[Seen]) -> Iterator[Step]:
        for seen in changes:
            if seen.type == BOOKMARK:
                if not at_or_before(seen.version, self._index.resume):
                    yield Resume(seen.version)
            elif seen.type != "DELETED":
                yield from self._present(seen, seen.resume)
            elif (entry := self._index.objects.get(seen.key)) and entry.uid == seen.uid:
                yield Difference(DELETED, seen, seen.resume)

    def fired(self, keys: list[str]) -> Iterator[Step]:
        """Let these objects' timers take effect."""
        for key in keys:
            entry = self._index.objects[key]
            difference = _unseen(
                DELETED if entry.member else ADDED, key, entry, unselected=entry.member
            )
            difference.resume = self._index.resume
            yield difference

    def _present(self, seen: Seen, resume: str, *, existing: bool = False) -> Iterator[Step]:
        entry = self._index.objects.get(seen.key)
        if entry and entry.uid != seen.uid:
            yield _unseen(DELETED, seen.key, entry)
            entry = None
        if entry is None or not (entry.member or self._rule):
            yield Difference(ADDED, seen, resume, existing)
        elif resume:
            # A watch repeats older changes if a crash came between postponed states and their
            # resume point.
            if not at_or_before(seen.version, entry.version):
                yield Difference(MODIFIED, seen, resume)
        elif entry.version != seen.version or self._rule:  # whose condition may have been edited
            yield Difference(MODIFIED, seen)

    def _predates_trigger(self, seen: Seen) -> bool:
        if seen.created == self._birth.created:  # these count whole seconds
            return at_or_before(seen.version, self._birth.version)
        return seen.created < self._birth.created


def _unseen(
    type: EventType, key: str, entry: Entry, *, unselected: bool = False, kind: str = ""
) -> Difference:
    """Return a difference for which the object's last state stands."""
    return Difference(
        type, Seen(type, key, entry.uid, entry.version, "", b"", unselected), kind=kind
    )
