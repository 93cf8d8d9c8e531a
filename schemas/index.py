"""What a log says about its objects: a pure fold over its counting records."""

from msgspec import Struct, field

from kubecourier.schemas.events import EventType
from kubecourier.schemas.records import (
    NOTE_OVERHEAD,
    Change,
    Forgotten,
    Listing,
    Position,
    Record,
    Resume,
    Snapshot,
    State,
)
from kubecourier.schemas.triggers import Scope


class Entry(Struct, array_like=True, gc=False):
    """A live object. Its JSON stays in the log."""

    uid: str
    version: str
    seq: int  # the record that holds its last state
    last_event: int  # the sequence of its newest event; 0 if it never had one
    noted: int  # the bytes that its last state takes as a note; 0 if that is an event


class Index(Struct):
    objects: dict[str, Entry] = field(default_factory=dict)
    scope: Scope | None = None
    resume: str = ""  # empty: the scope must be listed
    settled: bool = False  # whether a list of this scope has ever ended
    end: Position = Position()
    offset: int = 0  # bytes ever appended
    noted: int = 0  # bytes in notes that are live objects' last states
    snapshot_start: int = 0  # the first record that the newest snapshot needs
    snapshot_bytes: int = 0

    def apply(self, record: Record) -> None:
        match record:
            case Change(type=EventType.DELETED) | Forgotten():
                self._replace(record.key, None, record.resume)
            case Change():
                entry = Entry(record.uid, record.version, record.seq, record.seq, 0)
                self._replace(record.key, entry, record.resume)
            case State():
                noted = record.size + NOTE_OVERHEAD
                entry = Entry(record.uid, record.version, record.seq, record.last_event, noted)
                self._replace(record.key, entry, record.resume)
            case Resume():
                self.resume, self.settled = record.version, True
            case Listing():
                self._begin_list(record.scope)
            case Snapshot():
                self.snapshot_start, self.snapshot_bytes = record.parts.first, record.size
        self.end, self.offset = Position.of(record), record.offset

    def _replace(self, key: str, entry: Entry | None, resume: str) -> None:
        if old := self.objects.pop(key, None):
            self.noted -= old.noted
        if entry:
            self.objects[key] = entry
            self.noted += entry.noted
        if resume:
            self.resume = resume

    def _begin_list(self, scope: Scope) -> None:
        if self.scope and self.scope.qualified != scope.qualified:
            # A Service is not a new state of the Pod of the same name.
            self.objects, self.noted = {}, 0
        self.settled = self.settled and scope == self.scope
        self.scope, self.resume = scope, ""
