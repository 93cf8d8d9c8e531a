"""A track is a trigger's live events, or those of one job, with lanes of their own. No I/O."""

from collections import deque

from msgspec import Struct

from kubecourier.relay.scheduling.lanes import Item, Lanes, Policy
from kubecourier.schemas.conditions import Problem, Reason
from kubecourier.schemas.records import Position, Stored
from kubecourier.schemas.state import Cursor, Hole, Job
from kubecourier.service.cache import Cache

# Further back in its lane an event is not cached, so that one failing object cannot fill the cache.
CACHED_DEPTH = 64
EARLIER = Problem(Reason.FAILING.value, "it failed before this relay took over")

Payload = tuple[Stored, bytes]
# What has been read and will soon be sent, by track and sequence. All triggers share one.
Unsent = Cache[tuple[object, int], Payload]


class Arrival(Struct, gc=False):
    """An event that has been read."""

    key: str
    item: Item
    stored: float
    position: Position | None = None
    payload: Payload | None = None


class Chunk(Struct):
    """A stretch of what a track has to send."""

    arrivals: list[Arrival]
    end: Position | None = None  # how far the log has been read
    commit: bool = False  # whether to store that even if nothing is sent
    catching_up: bool = False  # later chunks may supersede these events
    last: bool = False


class Track:
    def __init__(self, job: Job | None, cursor: Cursor, policy: Policy, unsent: Unsent) -> None:
        self.job = job
        self.function = job.function if job else ""  # in place of the trigger's target
        self.lanes = Lanes(cursor, policy)
        self.may_send = False
        self.chunk: Chunk | None = None  # of which some events have yet to be admitted
        self._waiting: deque[Arrival] = deque()
        self._read_out = False
        self._unsent = unsent
        self._name = object()  # the cache must not keep the track itself alive

    @property
    def done(self) -> bool:
        return self._read_out and not self.lanes

    def reopen(self, hole: Hole, first: Arrival, problem: Problem | None, now: float) -> None:
        self.lanes.reopen(hole, first.key, first.item.type, problem or EARLIER)
        self.lanes.recall(first.key, first.item.type, first.stored, now)

    def recover(self, later: list[Arrival], now: float) -> None:
        found: dict[str, list[Item]] = {}
        for arrival in later:
            found.setdefault(arrival.key, []).append(arrival.item)
            self.lanes.recall(arrival.key, arrival.item.type, arrival.stored, now)
        self.lanes.recover(found, now)

    def offer(self, chunk: Chunk) -> None:
        self.chunk, self._waiting = chunk, deque(chunk.arrivals)
        chunk.arrivals = []

    def admit(self, now: float) -> bool:
        """Admit what the lanes accept, and return whether that has ended a chunk."""
        lanes, waiting, chunk = self.lanes, self._waiting, self.chunk
        if chunk is None:
            return False
        while waiting and lanes.accepts(waiting[0].key, waiting[0].item.seq):
            arrival = waiting.popleft()
            depth = lanes.admit(arrival.key, arrival.item, arrival.stored, now)
            if arrival.payload and 0 < depth <= CACHED_DEPTH:
                size = len(arrival.payload[1])
                self._unsent.put((self._name, arrival.item.seq), arrival.payload, size)
            lanes.position = arrival.position or lanes.position
        self.may_send = self.may_send or bool(waiting) or not chunk.catching_up
        if waiting:
            return False
        lanes.position = chunk.end or lanes.position
        lanes.changed = lanes.changed or chunk.commit
        self.chunk, self._read_out = None, chunk.last
        return True

    def take_cached(self, seq: int) -> Payload | None:
        return self._unsent.take((self._name, seq))
