"""Decides what a trigger stores of a change: `omit`, then `events` and `onChange`."""

from contextlib import suppress

import msgspec

from kubecourier.cel.expressions import reads_old_object
from kubecourier.schemas import paths
from kubecourier.schemas.changes import same
from kubecourier.schemas.events import EventType
from kubecourier.schemas.fields import MAX_VISITS, Search, TooManyFields
from kubecourier.schemas.paths import Keys, Path
from kubecourier.schemas.triggers import Filter

_KIND = paths.parse("/kind")
_DATA = paths.parse("/data")
_DELETION = paths.parse("/metadata/deletionTimestamp")
_LAST_APPLIED = paths.parse(
    "metadata.annotations['kubectl.kubernetes.io/last-applied-configuration']"
)


class Filters:
    def __init__(self, filter: Filter) -> None:
        self._omit = [paths.parse(text) for text in filter.omit]
        self._events = frozenset(filter.events)
        self._on_change = [paths.parse(text) for text in filter.on_change]
        self._warning: str | None = None
        self.needs_old = reads_old_object(filter.when) or bool(
            self._on_change and EventType.MODIFIED in self._events
        )
        """Whether a filter looks at the previous state."""

    def omit(self, body: bytes) -> bytes:
        """Return the object's JSON as it is to be stored. May raise TooManyFields."""
        if not self._omit:
            return body
        search = Search(self._omit)
        kept = search.remove(body)
        if search.misfit:
            self._warn(f"spec.omit has {search.misfit}. What it misses is stored and sent")
        if kept is not body and _keeps_copy_of_secret(body, kept):
            self._warn(
                "spec.omit leaves the copy of a Secret's values that kubectl apply makes: "
                f"also omit {_LAST_APPLIED.text}"
            )
        return kept

    def drops(self, type: EventType, body: bytes, old: bytes | None) -> str | None:
        """Return the field that drops a change, if any. `when` is left to the caller."""
        if type not in self._events:
            return "events"
        if type == EventType.ADDED and self._on_change:
            # Look now, so that a wrong path shows before it has dropped a change.
            with suppress(TooManyFields, RecursionError):
                self._watched_fields(body)
        # Without a previous state, nothing shows that the change is of no interest.
        if type == EventType.MODIFIED and old is not None and not self._changed(old, body):
            return "onChange"
        return None

    def take_warning(self) -> str | None:
        """Return the first trouble that a path has had since the last call."""
        warning, self._warning = self._warning, None
        return warning

    def _warn(self, warning: str) -> None:
        self._warning = self._warning or warning

    def _changed(self, old: bytes, new: bytes) -> bool:
        if not self._on_change:
            return True
        try:
            before, after = self._watched_fields(old), self._watched_fields(new)
        except TooManyFields:
            self._warn(
                f"spec.onChange leads through over {MAX_VISITS:,} fields of an object, so all its "
                "changes are kept: use fewer wildcards"
            )
            return True
        if before.keys() != after.keys() or any(_differ(before[at], after[at]) for at in before):
            return True
        return _is_terminating(new) and not _is_terminating(old)

    def _watched_fields(self, body: bytes) -> dict[Keys, bytes]:
        search = Search(self._on_change)
        found = search.find(body)
        if search.misfit:
            self._warn(f"spec.onChange has {search.misfit}. Changes that it misses are dropped")
        return found


def _differ(old: bytes, new: bytes) -> bool:
    if old == new:
        return False
    # The same value can be spelt in two ways, as after an upgrade of the API server.
    try:
        return not same(msgspec.json.decode(old), msgspec.json.decode(new))
    except RecursionError:
        return True


def _get(body: bytes, path: Path) -> bytes | None:
    return next(iter(Search([path]).find(body).values()), None)


def _is_terminating(body: bytes) -> bool:
    return b'"deletionTimestamp"' in body and _get(body, _DELETION) not in (None, b"null")


def _keeps_copy_of_secret(body: bytes, kept: bytes) -> bool:
    """Whether a Secret has lost values from `data`, but not the annotation that repeats them."""
    return (
        b"last-applied-configuration" in kept
        and _get(kept, _KIND) == b'"Secret"'
        and _get(kept, _LAST_APPLIED) is not None
        and _get(kept, _DATA) != _get(body, _DATA)
    )
