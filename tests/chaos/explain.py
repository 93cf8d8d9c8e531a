"""Searches for a lawful way from one object's writes to the events that one trigger sent.

A bridge walks through the writes one by one. Only across a gap may it jump, and then exactly to
the state that a list showed. Each step or jump makes events due. Each of those must be the next
that the function accepted, unless the trigger's options let the relay skip it. Where no walk
explains the events, the one with the fewest faults says what was lost and what was invented.
"""

import heapq
import itertools
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.chaos.history import DELETED, MODIFIED, Call, Event, Write

BEFORE_ALL = Write(0, None, 0)


class Gap(NamedTuple):
    """No watch could show the changes after one version, up to that of a list."""

    after: int
    until: int


class Sent(NamedTuple):
    """One event, with all of its attempts."""

    first: Call
    accepted: float | None  # when the function first accepted it
    heard: float  # by when the relay knew how the last attempt had ended


class Due(NamedTuple):
    event: Event
    write: int  # the place of the write that made it due
    listed: bool  # only a list can have found it
    since: int  # the place of the first write that it stands for; before `write` after a merge


@dataclass
class Explanation:
    lost: list[Due] = field(default_factory=list)
    invented: list[Sent] = field(default_factory=list)
    skipped: list[Due] = field(default_factory=list)
    matched: list[tuple[Due, Sent]] = field(default_factory=list)
    merged: int = 0


class _Point(NamedTuple):
    write: int = 0  # how far the bridge has come
    due: tuple[Due, ...] = ()  # what its last move still owes
    sent: int = 0  # how many of the sent events are accounted for
    superseded: bool = False  # a MODIFIED was skipped, so a MODIFIED must be due next


def explain(trigger, writes, sent, gaps, forbidden):
    """`writes` begins with BEFORE_ALL, and `sent` is in order of sequence."""
    return _Search(trigger, writes, sent, gaps, forbidden).run()


def find_jumps(writes, gaps):
    """For the place of a write, the places to which a list can have taken a bridge from there."""
    versions = [write.version for write in writes]
    jumps = {}
    for gap in gaps:
        first, last = (bisect_right(versions, version) - 1 for version in gap)
        for start in range(first, last - 1):
            jumps.setdefault(start, set()).add(last)
    return jumps


class _Search:
    def __init__(self, trigger, writes, sent, gaps, forbidden):
        self.trigger, self.writes, self.sent = trigger, writes, sent
        self.forbidden = forbidden
        self.steps = [trigger.events(a.state, b.state) for a, b in itertools.pairwise(writes)]
        self.jumps = find_jumps(writes, gaps)

    def run(self):
        """Dijkstra's search, for the fewest faults and then the fewest merges."""
        goal = _Point(len(self.writes) - 1, (), len(self.sent))
        order = itertools.count()
        queue, seen = [(0, 0, next(order), _Point(), None)], set()
        while True:
            faults, merged, _, point, trail = heapq.heappop(queue)
            if point == goal:
                return self._explanation(trail, merged)
            if point in seen:
                continue
            seen.add(point)
            for target, kind, what in self._moves(point):
                cost = faults + (kind in ("lost", "invented"))
                merges = merged + (what if kind == "merged" else 0)
                heapq.heappush(queue, (cost, merges, next(order), target, (trail, kind, what)))

    def _moves(self, point):
        sent = self.sent[point.sent] if point.sent < len(self.sent) else None
        if sent:
            yield point._replace(sent=point.sent + 1), "invented", sent
        yield from self._settle(point, sent) if point.due else self._advance(point)

    def _advance(self, point):
        start = point.write
        if start < len(self.steps):
            due = tuple(Due(event, start + 1, False, start + 1) for event in self.steps[start])
            yield point._replace(write=start + 1, due=due), "merged", 0
        for end in self.jumps.get(start, ()):
            net = self.trigger.events(self.writes[start].state, self.writes[end].state)
            since = next((step + 1 for step in range(start, end) if self.steps[step]), end)
            due = tuple(Due(event, end, True, since) for event in net)
            merged = max(0, sum(map(len, self.steps[start:end])) - len(net))
            yield point._replace(write=end, due=due), "merged", merged

    def _settle(self, point, sent):
        due, trigger = point.due[0], self.trigger
        if point.superseded and due.event.type != MODIFIED:
            return
        tried = sent is not None and self._matches(due, sent.first)
        after = _Point(point.write, point.due[1:], point.sent + tried)
        if tried and sent.accepted is not None:
            yield after, "matched", (due, sent)
            return
        yield after, "lost", due
        if (trigger.latest_only or trigger.debounce) and due.event.type == MODIFIED:
            yield after._replace(superseded=True), "skipped", due
        if trigger.cooldown and point.sent and not tried:
            cool_until = self.sent[point.sent - 1].heard + trigger.cooldown
            if self.writes[due.write].began < cool_until:
                yield after, "skipped", due

    def _matches(self, due, call):
        if call.event != due.event or (due.listed and not call.listed):
            return False
        if due.event.type != DELETED:
            return not call.unselected
        # A bridge that may not look the object up takes it for deleted.
        written = self.writes[due.since].began
        if not call.unselected and any(written < time < call.arrived for time in self.forbidden):
            return True
        # The bridge asks whether the object exists some time after the change, so an object that
        # left the selector and was deleted later may be marked either way.
        uid = due.event.state.uid
        state = self.writes[due.write if call.unselected else -1].state
        return call.unselected == (state is not None and state.uid == uid)

    @staticmethod
    def _explanation(trail, merged):
        explanation = Explanation(merged=merged)
        moves = []
        while trail:
            trail, kind, what = trail
            moves.append((kind, what))
        for kind, what in reversed(moves):
            if kind != "merged":
                getattr(explanation, kind).append(what)
        return explanation
