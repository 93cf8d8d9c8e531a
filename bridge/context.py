"""What all of a bridge's workers share."""

from dataclasses import dataclass, field

from kubecourier.bridge.api import Api
from kubecourier.bridge.discovery import Discovery
from kubecourier.bridge.feeds import Feeds
from kubecourier.bridge.roster import Roster
from kubecourier.bridge.settings import Settings
from kubecourier.broker.catalog import Catalog
from kubecourier.broker.client import Broker
from kubecourier.broker.members import Members
from kubecourier.service.cache import Cache
from kubecourier.service.tasks import Turns
from kubecourier.service.tracing import Tracer


@dataclass(frozen=True, kw_only=True)
class Context:
    settings: Settings
    api: Api
    discovery: Discovery
    roster: Roster
    feeds: Feeds
    broker: Broker
    catalog: Catalog
    members: Members
    tracer: Tracer | None
    # Last states by log, object uid and resourceVersion, for triggers that always need them.
    bodies: Cache[tuple[str, str, str], bytes] = field(default_factory=lambda: Cache(16 << 20))
    # A list holds two pages in memory, and NATS creates streams one at a time.
    lists: Turns = field(default_factory=lambda: Turns(4, lapse=5))
    openings: Turns = field(default_factory=lambda: Turns(8, lapse=2))
