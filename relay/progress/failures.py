"""The triggers whose progress NATS does not take. They cannot send, nor store a report of that."""

from collections import Counter
from collections.abc import Callable

# Fewer failures in a row than this are an election, or a lost connection.
PERSISTENT = 3


class CommitFailures:
    def __init__(self, report: Callable[[str], None]) -> None:
        self.cause = ""
        self._report = report
        self._failures: Counter[str] = Counter()

    def failed(self, uid: str, error: Exception) -> None:
        self._failures[uid] += 1
        if self._failures[uid] >= PERSISTENT:
            self.cause = f"events wait, since progress cannot be stored: {error}"
            self._report(self.cause)

    def clear(self, uid: str) -> None:
        del self._failures[uid]
        if self.cause and max(self._failures.values(), default=0) < PERSISTENT:
            self.cause = ""
            self._report("")
