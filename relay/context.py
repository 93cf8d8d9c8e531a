"""What all of a relay's workers share."""

from dataclasses import dataclass, field

from kubecourier.broker.catalog import Catalog
from kubecourier.broker.client import Broker
from kubecourier.broker.members import Members
from kubecourier.relay.progress.failures import CommitFailures
from kubecourier.relay.settings import Settings
from kubecourier.relay.targets.sender import Outlets
from kubecourier.relay.tracks import Unsent
from kubecourier.service.cache import Cache
from kubecourier.service.tracing import Tracer


@dataclass(frozen=True, kw_only=True)
class Context:
    settings: Settings
    me: str  # this process's id as a member
    broker: Broker
    catalog: Catalog
    members: Members
    outlets: Outlets
    stalls: CommitFailures
    tracer: Tracer | None
    unsent: Unsent = field(default_factory=lambda: Cache(16 << 20))
