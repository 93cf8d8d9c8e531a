"""Decides what a trigger stores of a change: `omit`, then `events`, `onChange` and `when`."""

import msgspec

from kubecourier.cel.expressions import Expression
from kubecourier.schemas import paths
from kubecourier.schemas.changes import same
from kubecourier.schemas.events import EventType
from kubecourier.schemas.triggers import Filter

_DELETION = ("metadata", "deletionTimestamp")


class Filters:
    def __init__(self, filter: Filter) -> None:
        self._omit = [paths.parse(text) for text in filter.omit]
        self._events = frozenset(filter.events)
        self._on_change = [paths.parse(text) for text in filter.on_change]
        self._when = Expression(filter.when) if filter.when else None
        when_needs_old = self._when is not None and self._when.reads_old_object
        self.needs_old = when_needs_old or bool(
            self._on_change and EventType.MODIFIED in self._events
        )
        """Whether `drops` looks at the previous state."""

    def omit(self, body: bytes) -> bytes:
        """Return the object's JSON as it is to be stored."""
        return paths.remove(body, self._omit) if self._omit else body

    def drops(self, type: EventType, body: bytes, old: bytes | None) -> str | None:
        """Return the field that drops a change, if any. Raise ExpressionError if `when` fails."""
        if type not in self._events:
            return "events"
        # Without a previous state, nothing shows that the change is of no interest.
        if type == EventType.MODIFIED and old is not None and not self._changed(old, body):
            return "onChange"
        return None if self._when is None or self._when.test(type, body, old) else "when"

    def _changed(self, old: bytes, new: bytes) -> bool:
        if not self._on_change:
            return True
        if any(_differ(paths.get(old, path), paths.get(new, path)) for path in self._on_change):
            return True
        return _is_terminating(new) and not _is_terminating(old)


def _differ(old: bytes | None, new: bytes | None) -> bool:
    if old == new or old is None or new is None:
        return old != new
    # The same value can be spelt in two ways, as after an upgrade of the API server.
    try:
        return not same(msgspec.json.decode(old), msgspec.json.decode(new))
    except RecursionError:
        return True


def _is_terminating(body: bytes) -> bool:
    return b'"deletionTimestamp"' in body and paths.get(body, _DELETION) not in (None, b"null")
