"""Decides what a trigger stores. No I/O: the index and observations in, records out.

It works in stages, between which the caller fetches what the next one needs.

1. `begin_list`, `listed`, `end_list` and `watched` compare with the index, and yield steps: a note
   to append, or a `Difference`.
2. `filter` makes a `Candidate` of a difference. It may need the object's last state.
3. `draft` makes a record of a candidate. It may need the answer to an expression.

The caller applies each record to the index before it takes the next step. The index is the only
memory that outlasts a crash, so it is safe to stop after any record.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Struct

from kubecourier.bridge.filters import Filters
from kubecourier.cel import expressions
from kubecourier.cel.evaluator import Reply, Request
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


class Candidate(Struct, gc=False):
    """A difference after `omit`, and after the filters that need no expression."""

    difference: Difference
    body: bytes
    old: bytes | None = None
    dropped_by: str | None = None
    warnings: tuple[str, ...] = ()
    question: Request | None = None  # for the caller to answer
    answer: Reply | None = None


class Draft(Struct, gc=False):
    """A record that is ready to be appended."""

    record: Change | State | Forgotten
    body: bytes = b""
    old_body: bytes | None = None  # to be stored beside an event
    dropped_by: str | None = None  # the field that made a note of it
    warnings: tuple[str, ...] = ()
    when_failed: bool = False
    can_wait: bool = False  # a dropped change, which the watch would show again after a crash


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
        self._reads_old = self._copies_old or self._filters.needs_old
        drops_changes = spec.filter.when or EventType.MODIFIED not in spec.filter.events
        self.revisits_states = self._reads_old or bool(drops_changes)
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

    def needs_last_state(self, difference: Difference) -> bool:
        known = difference.seen.key in self._index.objects
        return known and (self._reads_old or not difference.seen.body)

    def filter(self, difference: Difference, last_state: bytes | None) -> Candidate:
        seen, type, when = difference.seen, difference.type, self._spec.filter.when
        try:
            body = self._filters.omit(seen.body or last_state or self._identity(seen))
            # The last state may have been stored before `omit` grew, which is no change.
            old = self._filters.omit(last_state) if last_state and self._reads_old else None
            dropped_by = "existing" if difference.existing else self._filters.drops(type, body, old)
        except (RecursionError, msgspec.DecodeError, TooManyFields) as error:
            return self._unfiltered(difference, error)
        warning = self._filters.take_warning()
        candidate = Candidate(difference, body, old, dropped_by, (warning,) if warning else ())
        if when and not dropped_by:
            candidate.question = expressions.request("bool", when, type, body, old)
        return candidate

    def draft(self, candidate: Candidate) -> Draft:
        difference, answer = candidate.difference, candidate.answer
        dropped_by = "when" if answer and answer.value is not True else candidate.dropped_by
        record = self._note(difference) if dropped_by else self._event(difference)
        draft = Draft(record, candidate.body, None, dropped_by, candidate.warnings)
        if answer and answer.error:
            draft.when_failed = True
            draft.warnings += (f"spec.when {answer.error}. Such a change does not match",)
        match record:
            case Change():
                draft.old_body = candidate.old if self._copies_old else None
            case State():
                draft.can_wait = difference.type is EventType.MODIFIED and bool(difference.resume)
            case Forgotten():
                draft.body = b""
        return draft

    def _unfiltered(self, difference: Difference, error: Exception) -> Candidate:
        """Whatever `omit` names must not get out, and the change must not be lost."""
        seen = difference.seen
        dropped_by = None if difference.type in self._spec.filter.events else "events"
        warning = f"{seen.key[:300]} could not be filtered, and was sent without its contents"
        if isinstance(error, TooManyFields):
            warning += ": spec.omit leads through too many of its fields; use fewer wildcards"
        dropped_by = "existing" if difference.existing else dropped_by
        return Candidate(difference, self._identity(seen), None, dropped_by, (warning,))

    def _note(self, difference: Difference) -> State | Forgotten:
        seen, entry = difference.seen, self._index.objects.get(difference.seen.key)
        if difference.type is EventType.DELETED:
            return Forgotten(seen.key, difference.resume)
        return State(
            key=seen.key,
            kind=self._resource.kind,
            uid=seen.uid,
            version=seen.version,
            resume=difference.resume,
            last_event=entry.last_event if entry else 0,
        )

    def _event(self, difference: Difference) -> Change:
        seen, entry = difference.seen, self._index.objects.get(difference.seen.key)
        return Change(
            key=seen.key,
            kind=self._resource.kind,
            uid=seen.uid,
            version=seen.version,
            resume=difference.resume,
            type=difference.type,
            unselected=seen.unselected,
            untargeted=self._spec.target is None,
            previous=entry.seq if entry else 0,
            previous_delta=entry.delta if entry else b"",
            cluster=self._cluster,
        )

    def _present(self, seen: Seen, resume: str, *, existing: bool = False) -> Iterator[Step]:
        entry = self._index.objects.get(seen.key)
        if entry and entry.uid != seen.uid:
            yield _vanished(seen.key, entry, unselected=False)
            entry = None
        if entry is None:
            yield Difference(EventType.ADDED, seen, resume, existing)
        elif entry.version != seen.version and not (
            resume and at_or_before(seen.version, entry.version)
        ):
            # A watch can repeat older changes, if a crash came between postponed states and their
            # resume point. A list can show an older state only after etcd has been restored.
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
