"""Writes a trigger's conditions, and a Warning Event when one turns bad."""

import asyncio
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from kubecourier.bridge.api import ApiError
from kubecourier.bridge.context import Context
from kubecourier.broker.errors import BrokerError
from kubecourier.schemas.backoff import Backoff
from kubecourier.schemas.conditions import Problem, Reason
from kubecourier.schemas.kinds import KINDS
from kubecourier.schemas.triggers import Ref
from kubecourier.service.logs import logger
from kubecourier.service.tasks import wait

TYPES = ("Subscribed", "Ready", "Delivering")
# Between two writes. It also lets the first come back through the watch on triggers.
REST = 0.5
# A relay that is only being restarted is not worth a write to every trigger.
RELAY_GRACE = 5.0
WARN_AGAIN_AFTER = 600.0


class Verdict(NamedTuple):
    """What the worker knows of a generation of its trigger."""

    generation: int
    problem: Problem | None  # None: from now on no change is missed
    warning: str = ""
    targeted: bool = True


class Condition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str
    generation: int


class Conditions:
    def __init__(self, context: Context, ref: Ref, verdict: Callable[[], Verdict | None]) -> None:
        self.stale = asyncio.Event()
        self._context = context
        self._ref = ref
        self._verdict = verdict
        self._written: list[Condition] | None = None
        self._pruned = False  # an older CRD has no room for conditions
        self._relay_missed: float | None = None
        self._warned: dict[str, float] = {}

    async def run(self) -> None:
        backoff = Backoff(longest=15)
        while True:
            await wait(self.stale, self._grace_left() or None)
            try:
                if await self._write():
                    await asyncio.sleep(REST)
                backoff.reset()
            except ApiError as error:
                if error.status >= 400 and not backoff.failures:
                    logger.warning(
                        "cannot write conditions", trigger=str(self._ref), cause=str(error)
                    )
                await asyncio.sleep(max(backoff.next(), error.retry_after))
                self.stale.set()

    async def _write(self) -> bool:
        trigger, verdict = self._context.roster.triggers.get(self._ref.uid), self._verdict()
        if trigger is None or verdict is None:
            return False
        shown = {str(found.get("type")): found for found in trigger.conditions}
        current = [_read(shown[type]) for type in TYPES if type in shown]
        before = self._written or current
        wanted = self._derive(verdict, before)
        # A replica that is cut off from NATS says so once, and lets another overrule it.
        overwritten = wanted != current and not self._pruned and not self._broker_trouble()
        if wanted == before and not overwritten:
            return False
        written = [_render(condition, shown.get(condition.type, {})) for condition in wanted]
        others = [found for type, found in shown.items() if type not in TYPES]
        patch = {"metadata": {"uid": self._ref.uid}, "status": {"conditions": written + others}}
        path = KINDS[self._ref.kind].path(self._ref.namespace, self._ref.name)
        try:
            answer = await self._context.api.json("PATCH", f"{path}/status", patch)
        except ApiError as error:
            if error.status not in (404, 409):  # the trigger has gone, or has no status
                raise
            answer = {}
        self._written, self._pruned = wanted, not answer.get("status", {}).get("conditions")
        for condition in wanted[1:]:
            if condition.status == "False" and condition not in before:
                await self._warn(condition)
        return True

    def _derive(self, verdict: Verdict, before: list[Condition]) -> list[Condition]:
        if verdict.problem:
            ready = ("False", verdict.problem.reason, verdict.problem.message)
        else:
            warning = f", but {verdict.warning}" if verdict.warning else ""
            ready = ("True", Reason.SUBSCRIBED.value, f"every change is being stored{warning}")
        delivering = self._delivering(verdict)
        if delivering[1] != Reason.NO_RELAY:
            self._relay_missed = None
        elif self._relay_missed is None:
            self._relay_missed = time.monotonic()
        if self._grace_left() and before and before[-1].type == "Delivering":
            delivering = before[-1][1:4]
        states = zip(TYPES, (ready, ready, delivering), strict=True)
        return [Condition(type, *state, verdict.generation) for type, state in states]

    def _delivering(self, verdict: Verdict) -> tuple[str, str, str]:
        catalog, uid = self._context.catalog, self._ref.uid
        record, control = catalog.triggers.get(uid), catalog.controls.get(uid)
        report = catalog.reports.get(uid)
        if trouble := self._broker_trouble():
            return "Unknown", Reason.BROKER_UNAVAILABLE.value, trouble
        if verdict.problem and not (record and record.log):
            return "Unknown", verdict.problem.reason, "nothing has been stored to deliver"
        stopped = None
        if verdict.problem and verdict.problem.reason != Reason.BACKLOG_FULL:
            stopped = "Unknown", verdict.problem.reason, "nothing new is being stored to deliver"
        if not verdict.targeted:
            return stopped or (
                "True",
                Reason.NO_TARGET.value,
                "without a target, stored is done",
            )
        if control and control.paused:
            return "False", Reason.PAUSED.value, f"events wait for: kubecourier resume {self._ref}"
        if not (relay := self._context.members.owner("relay", self._ref)):
            cure = "start one with the bridge's --nats-url and --prefix"
            return "False", Reason.NO_RELAY.value, f"no relay is running, so events wait: {cure}"
        if relay.stalled:
            return "False", Reason.BROKER_UNAVAILABLE.value, relay.stalled
        letters = ""
        if report and report.dead_letters:
            letters = f". There are dead letters: kubecourier dead list {self._ref}"
        if report and report.problem:
            where = f"in the replay {report.replay}: " if report.replay else ""
            return "False", report.problem.reason, where + report.problem.message + letters
        return stopped or ("True", Reason.DELIVERING.value, f"events are being delivered{letters}")

    def _grace_left(self) -> float:
        if self._relay_missed is None:
            return 0
        return max(0, self._relay_missed + RELAY_GRACE - time.monotonic())

    def _broker_trouble(self) -> str:
        try:
            connection = self._context.broker.connection
        except BrokerError as error:
            return str(error)
        return str(connection.error()) if connection.lost.is_set() else ""

    async def _warn(self, condition: Condition) -> None:
        ref, now = self._ref, time.monotonic()
        recent = now - self._warned.get(condition.reason, -math.inf) < WARN_AGAIN_AFTER
        if recent or condition.reason in (Reason.PAUSED, Reason.STARTING):
            return
        self._warned[condition.reason] = now
        event = {
            "metadata": {"generateName": f"{ref.name[:200].rstrip('.-')}-"},
            "involvedObject": {
                "apiVersion": KINDS[ref.kind].api_version,
                "kind": ref.kind,
                "namespace": ref.namespace,
                "name": ref.name,
                "uid": ref.uid,
            },
            "type": "Warning",
            "reason": condition.reason,
            "message": condition.message[:1000],
            "source": {"component": "kubecourier"},
            "count": 1,
            "firstTimestamp": _now(),
            "lastTimestamp": _now(),
        }
        await self._context.api.json("POST", f"/api/v1/namespaces/{ref.namespace}/events", event)


def _read(found: dict[str, Any]) -> Condition:
    texts = (str(found.get(name, "")) for name in ("type", "status", "reason", "message"))
    return Condition._make((*texts, found.get("observedGeneration", 0)))


def _render(condition: Condition, shown: dict[str, Any]) -> dict[str, Any]:
    since = shown.get("lastTransitionTime") if shown.get("status") == condition.status else None
    return {
        "type": condition.type,
        "status": condition.status,
        "reason": condition.reason,
        "message": condition.message,
        "observedGeneration": condition.generation,
        "lastTransitionTime": since or _now(),
    }


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
