"""Judges what a mirror was sent, and what it holds. It shares no code with the product."""

from typing import NamedTuple


class Taken(NamedTuple):
    """A request as it reached the mirror."""

    type: str
    key: str  # empty for SYNCED
    sync: int
    sequence: int
    accepted: bool = True
    replay: bool = False
    objects: int = 0  # as SYNCED counts them


def early_syncs(requests):
    """Yields a line for each SYNCED that overtook a state. `requests` are in order of arrival."""
    for place, end in enumerate(requests):
        if end.type != "SYNCED":
            continue
        written = {
            each.key
            for each in requests[:place]
            if each.key and each.accepted and each.sync >= end.sync
        }
        # The count alone would let an object that was created later stand in for a missing one.
        overtaken = {
            each.key
            for each in requests
            if (each.type, each.sync, each.replay) == ("ADDED", end.sync, False)
            and each.sequence < end.sequence
        } - written
        if overtaken:
            yield f"SYNCED {end.sync} came before the state of {', '.join(sorted(overtaken))}"
        elif len(written) < end.objects:
            yield f"SYNCED {end.sync} came after only {len(written)} of {end.objects} objects"


def differences(table, listed):
    """Yields a line for each wrong row. Both arguments give a resourceVersion by key."""
    for key in sorted(table.keys() | listed.keys()):
        if key not in listed:
            yield f"{key} is in the table, and not in the list"
        elif key not in table:
            yield f"{key} is in the list, and not in the table"
        elif table[key] != listed[key]:
            yield f"{key} has version {table[key]} in the table, and {listed[key]} in the list"
