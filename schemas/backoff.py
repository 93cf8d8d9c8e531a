"""How long to wait before trying again."""

import random

FIRST = 0.5
# Work must resume within 30 s after a fault is fixed. The wait takes at most half of that, because
# the next attempt takes time too.
LONGEST = 15.0


def delay(failures: int, jitter: float, longest: float = LONGEST) -> float:
    """Return the wait after that many failures in a row. `jitter` is random, from 0 to 1."""
    return min(longest, FIRST * 2.0 ** min(failures - 1, 16)) * (1 + jitter) / 2


class Backoff:
    """Counts the failures of one loop."""

    def __init__(self, longest: float = 8.0) -> None:
        self._longest = longest
        self.failures = 0

    def next(self) -> float:
        self.failures += 1
        return delay(self.failures, random.random(), self._longest)

    def reset(self) -> None:
        self.failures = 0
