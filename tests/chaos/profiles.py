"""A profile says which faults a run has, how its servers differ, and how much may be merged.

To add one, add an entry to PROFILES: `--profile` and its help are made from that.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    description: str
    most_merged: float  # as a share of the events that were delivered or merged
    without: frozenset[str] = frozenset()  # faults, named as in faults.log
    bridge_flags: tuple[str, ...] = ()
    nats_config: str = ""


# A restored CRD gets a new watch cache, so it too answers an older version with 410.
TAKE_HISTORY_AWAY = frozenset(
    {"API server: restart", "API server: expired history", "API server: CRD removed"}
)

PROFILES = {
    "default": Profile("has every fault", most_merged=0.05),
    "no-410": Profile(
        "keeps the API server's history, so nothing may be merged",
        most_merged=0,
        without=TAKE_HISTORY_AWAY,
    ),
}
