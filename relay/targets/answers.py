"""What an answer to a request means for its event."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from kubecourier.relay.scheduling.outcomes import TAKEN, Answer, Outcome
from kubecourier.schemas.conditions import Problem, Reason

# A mistaken or hostile Retry-After must not silence a trigger for days.
LONGEST_RETRY_AFTER = 3600.0


def judge(
    target: str, status: int, headers: Mapping[str, str], text: str, *, router: bool, path: str
) -> Answer:
    """`headers` has lower-case names."""
    if 200 <= status < (400 if router else 300):
        return TAKEN
    outcome, reason, message = Outcome.REFUSED, Reason.FAILING, f"{target} answered {status}"
    if status == 401:
        outcome, reason = Outcome.UNAVAILABLE, Reason.UNAUTHORIZED
        message = (
            f"the router answered 401 for {target}: give the relay the router's "
            "FISSION_INTERNAL_AUTH_SECRET, and check their clocks"
            if router
            else f"{message}: check its credentials in the relay's --endpoints file"
        )
    elif status == 404 and router and "x-fission-route-miss" in headers:
        outcome, reason = Outcome.UNAVAILABLE, Reason.FUNCTION_NOT_FOUND
        message = f"the router has no {target}: create it, or correct the trigger"
    elif status == 429:
        outcome, reason = Outcome.UNAVAILABLE, Reason.THROTTLED
        message += ": lower the trigger's concurrency or rate, or let the target take more"
    elif status == 503:
        outcome, reason = Outcome.UNAVAILABLE, Reason.UNREACHABLE
        message += ": check that it runs"
    elif status in (403, 404, 408) or 500 <= status < 600:
        outcome = Outcome.FAILED
        message += ": check that it exists" if status == 404 else ": see its log"
    wait = _seconds(headers.get("retry-after", ""))
    return Answer(outcome, Problem(reason.value, message), status, wait, text)


def unreachable(message: str) -> Answer:
    return Answer(Outcome.UNAVAILABLE, Problem(Reason.UNREACHABLE.value, message))


def unanswered(message: str) -> Answer:
    return Answer(Outcome.FAILED, Problem(Reason.FAILING.value, message))


def _seconds(retry_after: str) -> float:
    try:
        if retry_after.isdecimal():
            seconds = float(retry_after)
        else:
            seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), LONGEST_RETRY_AFTER)
