"""One run: set the stage, write under faults, let the product catch up, and judge."""

import asyncio
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tests.chaos import evidence, faults
from tests.chaos.checker import FAULTS, Verdict, check
from tests.chaos.scenarios import SCENARIOS
from tests.chaos.stage import Stage
from tests.chaos.triggers import TRIGGERS

# The writers spread the events over this long for each fault.
SECONDS_PER_FAULT = 1.2
# Once all is healed: twice the 30 s within which the product must be back at work.
LONGEST_SILENCE = 60
LONGEST_CATCH_UP = 900
MARKER = "the-last"


@dataclass(frozen=True)
class Options:
    seed: int
    events: int = 50_000
    faults: int = 200
    bridges: int = 1
    relays: int = 1
    nats_nodes: int = 1
    scenario: str | None = None  # a directed schedule, in place of the random one
    broken: str | None = None
    keep: bool = False


class Run:
    def __init__(self, options):
        self.options = options
        self.stage = Stage(options, list(TRIGGERS.values()))
        self.history = self.stage.history
        self.phase = "starting"
        self.struck = 0
        self.verdict = Verdict()
        self.folder = None  # of the logs, if they were kept

    @property
    def passed(self):
        return self.phase == "done" and not self.verdict.violations and not self.history.mishaps

    async def perform(self):
        stage = self.stage
        async with stage.stack:
            try:
                await stage.set_up()
                self.phase = "striking"
                scenario = self.options.scenario
                await (SCENARIOS[scenario](stage) if scenario else self._strike_at_random())
                self.phase = "catching up"
                await self._catch_up()
                self._look_for_crashes()
                self.verdict = check(self.history, stage.triggers)
                self.phase = "done"
            finally:
                if self.options.keep or not self.passed:
                    self.folder = Path(tempfile.mkdtemp(prefix="kubecourier-chaos-"))
                    stage.keep_logs(self.folder)
                    (self.folder / "history.json").write_bytes(msgspec.json.encode(self.history))

    def report(self):
        verdict, counts = self.verdict, self.verdict.counts
        writes = sum(map(len, self.history.writes.values()))
        under = self.options.scenario or f"{self.struck} faults"
        lines = [
            f"{writes:,} writes under {under}, seed {self.options.seed}: "
            f"{counts['delivered']:,} events delivered in {len(self.history.calls):,} requests",
            ", ".join(f"{verdict.count(kind):,} {kind}" for kind in FAULTS),
            f"{counts['repeats']:,} repeats, {counts['late']:,} late from a frozen relay, "
            f"{counts['merged']:,} merged in a gap, "
            f"{counts['skipped']:,} skipped by latestOnly, debounce or cooldown",
            *evidence.smallest(verdict, self.stage.began),
            *self.history.mishaps[:10],
        ]
        if self.folder:
            lines.append(f"The logs, the faults and the history are in {self.folder}")
        return "\n".join(lines)

    async def _strike_at_random(self):
        options, writers = self.options, self.stage.writers

        def struck():
            self.struck += 1

        def done():
            return self.struck == options.faults and writers.due >= options.events

        rate = options.events / (SECONDS_PER_FAULT * max(options.faults, 1))
        async with asyncio.TaskGroup() as group:
            group.create_task(writers.run(options.seed, rate, done))
            for target, strikes in faults.schedule(self.stage).items():
                group.create_task(faults.strike(self.stage, target, strikes, struck))

    async def _catch_up(self):
        """Waits until nothing is missing, or until nothing more will come."""
        stage = self.stage
        stage.note("all is healed")
        await stage.writers.put(MARKER)
        healed, judged = time.monotonic(), 0
        while True:
            await asyncio.sleep(0.2)
            now = time.monotonic()
            silence = now - max(healed, stage.function.last_call)
            if silence > LONGEST_SILENCE or now - healed > LONGEST_CATCH_UP:
                behind = ", ".join(self._without_marker()) or "none"
                self.history.mishaps.append(
                    f"Not caught up {now - healed:.0f} s after the last fault, and "
                    f"{silence:.0f} s after the last request. Triggers still behind: {behind}"
                )
                return
            if silence < 1 or stage.function.running or self._without_marker():
                continue
            if judged != len(self.history.calls):
                judged = len(self.history.calls)
                if not check(self.history, stage.triggers).count("lost"):
                    return
            if silence > 5 and await self._relays_have_nothing_left():
                return

    def _without_marker(self):
        calls = self.history.calls
        marked = {call.trigger for call in calls if call.name == MARKER and call.accepted}
        return [name for name in TRIGGERS if name not in marked]

    async def _relays_have_nothing_left(self):
        backlogs = []
        for relay in self.stage.relays:
            if relay.process.alive:
                samples = (await relay.process.metrics()).samples
                backlogs += [s.value for s in samples if s.name == "kubecourier_backlog_events"]
        return len(backlogs) == len(TRIGGERS) and not any(backlogs)

    def _look_for_crashes(self):
        for replica in self.stage.replicas:
            replica.check_alive()
            if "Traceback (most recent call last)" in replica.process.log_text():
                self.history.mishaps.append(f"{replica.name} logged a traceback")
