"""Finds the `onChange` paths that no object has, which are most often typing mistakes."""

from collections.abc import Iterable

from kubecourier.schemas import paths
from kubecourier.schemas.fields import Search, TooManyFields


class MissingPaths:
    def __init__(self, on_change: Iterable[str]) -> None:
        self._missing = [paths.parse(text) for text in on_change]
        self._has_seen_an_object = False

    def look_in(self, body: bytes) -> None:
        self._has_seen_an_object = True
        self._missing = [path for path in self._missing if _lacks(body, path)]

    def take_warnings(self) -> list[str]:
        """Return a warning for each path that no object has had so far, but only once."""
        if not self._has_seen_an_object:
            return []
        missing, self._missing = self._missing, []
        return [
            f"spec.onChange has {path.text!r}, but no object so far has that field. "
            "Unless it is set later, check its spelling, and that spec.omit does not remove it"
            for path in missing
        ]


def _lacks(body: bytes, path: paths.Path) -> bool:
    """A path that does not fit the object does not count, since the filter warns of that."""
    search = Search([path])
    try:
        return not search.find(body) and not search.misfit
    except (TooManyFields, RecursionError):
        return False
