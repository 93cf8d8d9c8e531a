"""Judges what a `while` trigger sent for one object. It shares no code with the product.

A timer counts from when the bridge sees a change, so the writes do not decide exactly which events
are due. They do decide these rules:

- ADDED and DELETED take turns, and each change between the two is a MODIFIED.
- An ADDED needs a condition that held for `for`. A DELETED needs one that was false for `keepFor`,
  unless the object was deleted or left the selector.
- In the end, the members are exactly the objects whose condition holds.

A step is a write's place in the object's history. Across a gap the bridge may jump over steps, and
the states that it jumps over do not count.
"""

import math
from typing import NamedTuple

from tests.chaos.explain import find_jumps
from tests.chaos.history import ADDED, CLOCK_SLACK, DELETED, MODIFIED, Event


class Finding(NamedTuple):
    kind: str
    event: Event
    text: str


class Membership:
    def __init__(self, trigger, writes, gaps, forbidden):
        """`writes` begins with BEFORE_ALL."""
        self._trigger, self._writes, self._gaps = trigger, writes, gaps
        self._forbidden = forbidden
        self._jumps = find_jumps(writes, gaps)

    def judge(self, sent):
        """Yields each finding. `sent` is in order of sequence."""
        member = None  # the last state that was sent, until a DELETED ends the membership
        for each in sent:
            call, event = each.first, each.first.event
            if each.accepted is None:
                yield Finding("lost", event, "was never accepted")
            if not self._was_written(event.state):
                yield Finding("invented", event, "has a state that was never written")
                continue
            if event.type == ADDED:
                yield from self._judge_added(call, member)
            elif member is None or member.uid != event.state.uid:
                yield Finding("unpaired", event, "came without an ADDED before it")
            elif event.type == MODIFIED:
                yield from self._judge_modified(event, member)
            else:
                yield from self._judge_deleted(call, member)
            member = None if event.type == DELETED else event.state
        yield from self._judge_end(member)
        if not self._trigger.hold_for:
            yield from self._find_unsent({each.first.event.state for each in sent})

    def _judge_added(self, call, member):
        event = call.event
        if member:
            yield Finding("unpaired", event, f"came with no DELETED since {member}")
        elif not self._holds(event.state.step):
            yield Finding("invented", event, "came while the condition was false")
        elif self._is_early(call, event.state.step, self._trigger.hold_for):
            yield Finding("early", event, "came before the condition had held for `for`")

    def _judge_modified(self, event, member):
        step = event.state.step
        if step <= member.step or not self._in_view(step, member.uid):
            yield Finding("invented", event, f"is no change to the member since {member}")
        elif not (self._holds(step) or self._trigger.keep_for):
            yield Finding("invented", event, "came while the condition was false")
        elif step not in self._next_steps(member.step):
            yield Finding("lost", event, f"skipped a change since {member}")

    def _judge_deleted(self, call, member):
        event = call.event
        # It may show the last state that was sent, or the one that ended the membership.
        steps = [member.step, *self._next_steps(member.step)]
        if event.state.step not in steps:
            yield Finding("lost", event, f"skipped a change since {member}")
            return
        steps = [step for step in steps if self._writes[step].began < call.arrived]
        if not call.unselected and not self._may_seem_deleted(call, member):
            yield Finding("invented", event, "is not marked unselected, but the object exists")
        if any(not self._in_view(step, member.uid) for step in steps):
            return  # a deletion, or leaving the selector, ends a membership at once
        false = [step for step in steps if not self._holds(step)]
        if not false:
            yield Finding("invented", event, "came while the condition held")
        elif all(self._is_early(call, step, self._trigger.keep_for) for step in false):
            yield Finding("early", event, "came before the condition had been false for `keepFor`")

    def _judge_end(self, member):
        last = len(self._writes) - 1
        state = self._writes[last].state
        if member and not (self._holds(last) and member.uid == state.uid):
            yield Finding("lost", Event(DELETED, member), "never came, so an ADDED is left open")
        elif self._holds(last) and member != state:
            type = MODIFIED if member else ADDED
            yield Finding("lost", Event(type, state), "never came, though the condition holds")

    def _find_unsent(self, states):
        """Without `for`, each state in which the condition holds is due, unless a gap hid it."""
        for step, write in enumerate(self._writes):
            hidden = any(gap.after < write.version <= gap.until for gap in self._gaps)
            if self._holds(step) and not hidden and write.state not in states:
                yield Finding("lost", Event(ADDED, write.state), "never came, nor as a MODIFIED")

    def _is_early(self, call, step, seconds):
        """Whether the condition had been as it is at that step for less than so many seconds.

        The time ends with the call, or with the write that turned the condition again. So a blip
        is found even if its event was held up on its way.
        """
        began = self._writes[self._first_alike(step)].began
        later = range(step + 1, len(self._writes))
        turns = (self._writes[other].ended for other in later if not self._alike(step, other))
        return min(call.arrived, next(turns, math.inf)) - began < seconds - CLOCK_SLACK

    def _first_alike(self, step):
        """The earliest step from which a bridge can have come here, and seen no turn on its way."""
        reached = {step}
        for earlier in range(step - 1, 0, -1):
            if self._alike(step, earlier) and reached & self._next_steps(earlier):
                reached.add(earlier)
        return min(reached)

    def _alike(self, step, other):
        uid = self._writes[step].state.uid
        return self._in_view(other, uid) and self._holds(other) == self._holds(step)

    def _may_seem_deleted(self, call, member):
        """A bridge that may not look an object up takes it for deleted."""
        later = [write for write in self._writes[member.step :] if write.began < call.arrived]
        since = self._writes[member.step].began
        refused = any(since < time < call.arrived for time in self._forbidden)
        unselected = any(not self._trigger.view(write.state) for write in later)
        return any(write.state is None for write in later) or (refused and unselected)

    def _next_steps(self, step):
        if step + 1 == len(self._writes):
            return set()
        return {step + 1, *self._jumps.get(step, ())}

    def _was_written(self, state):
        return state.step < len(self._writes) and self._writes[state.step].state == state

    def _in_view(self, step, uid):
        state = self._trigger.view(self._writes[step].state)
        return state is not None and state.uid == uid

    def _holds(self, step):
        state = self._trigger.view(self._writes[step].state)
        return state is not None and self._trigger.holds(state)
