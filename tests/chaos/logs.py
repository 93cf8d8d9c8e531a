"""Finds the lines of a service's log that no fault should cause."""

import json

# The services log this as a warning, for whatever a library logs.
LIBRARY_COMPLAINT = "a library complains"


def unexpected_lines(text):
    """A fault may cause warnings. Errors, and output that bypassed the logger, are bugs."""
    return [line for line in text.splitlines() if _is_unexpected(line)]


def _is_unexpected(line):
    try:
        entry = json.loads(line)
    except ValueError:
        return True
    if not isinstance(entry, dict):
        return True
    return (
        entry.get("level") not in ("debug", "info", "warning")
        or entry.get("event") == LIBRARY_COMPLAINT
        or "exception" in entry
    )
