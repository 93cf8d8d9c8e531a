"""The scenarios, in the order in which they run."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from bench.lab import Lab
from bench.results import Result
from bench.scenarios import (
    backlog,
    churn,
    deletions,
    drain,
    filtered,
    held,
    latency,
    loss,
    namespaces,
    outage,
    scale,
    statuses,
    timers,
    triggers,
)


class Scenario(NamedTuple):
    run: Callable[[Lab], Awaitable[Result]]
    runs: int  # by default


SCENARIOS = {
    "drain": Scenario(drain.fast, 5),
    "slow": Scenario(drain.slow, 5),
    "latency": Scenario(latency.run, 3),
    "loss": Scenario(loss.run, 1),
    "held": Scenario(held.run, 1),
    "backlog": Scenario(backlog.run, 1),
    "triggers": Scenario(triggers.run, 1),
    "statuses": Scenario(statuses.run, 1),
    "filtered": Scenario(filtered.run, 3),
    "churn": Scenario(churn.run, 1),
    "deletions": Scenario(deletions.run, 1),
    "outage": Scenario(outage.run, 1),
    # These three are last, since their pods slow the API server for whatever comes after.
    "timers": Scenario(timers.run, 1),
    "scale": Scenario(scale.run, 3),
    "namespaces": Scenario(namespaces.run, 1),
}
