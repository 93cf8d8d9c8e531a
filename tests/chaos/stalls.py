"""Finds the times in which a trigger had something to deliver, and delivered nothing."""

import itertools
from typing import NamedTuple

# Guarantee 6: trouble clears within this many seconds of its cause.
STALL_LIMIT = 30


class Delivery(NamedTuple):
    due: float  # when the earliest write that it stands for was made
    accepted: float  # when the function first accepted it


class Stall(NamedTuple):
    seconds: float
    began: float
    trigger: str
    after: str | None  # the fault from whose end it is counted


def find_stalls(trigger, deliveries, history):
    """Yields the wait before each of one trigger's deliveries.

    A wait during a fault is counted from that fault's end. Later faults do not restart the clock,
    since in a run that is never without a fault they would excuse everything.
    """
    deliveries = sorted(deliveries, key=lambda delivery: delivery.accepted)
    # For each delivery, since when it or any later one has been due.
    oldest_due = list(itertools.accumulate((each.due for each in reversed(deliveries)), min))
    previous = history.ready
    for delivery, due in zip(deliveries, reversed(oldest_due), strict=True):
        began, ended = max(previous, due), delivery.accepted
        previous = ended
        faults = [fault for fault in history.faults if fault.began < ended and fault.ended > began]
        if not faults:
            yield Stall(ended - began, began, trigger, None)
            continue
        first_began = min(fault.began for fault in faults)
        if first_began > began:
            yield Stall(first_began - began, began, trigger, None)
        first_over = min(faults, key=lambda fault: fault.ended)
        if first_over.ended < ended:
            yield Stall(ended - first_over.ended, first_over.ended, trigger, first_over.name)
