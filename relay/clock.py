"""Unix time that never jumps: it can be stored, and backoffs can rely on it."""

import time

_OFFSET = time.time() - time.monotonic()


def now() -> float:
    return time.monotonic() + _OFFSET
