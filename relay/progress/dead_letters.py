"""Stores the events that are given up, and knows how many there are and why none can be stored."""

import time

from kubecourier.broker.errors import BrokerError
from kubecourier.broker.letters import Letters
from kubecourier.broker.log import Log
from kubecourier.relay.scheduling.lanes import Send
from kubecourier.relay.scheduling.outcomes import Answer
from kubecourier.schemas.backoff import Backoff
from kubecourier.schemas.conditions import Problem
from kubecourier.schemas.events import Event
from kubecourier.schemas.state import Letter
from kubecourier.service.logs import logger

RECOUNT = 10.0  # operators drop dead letters without telling the relay


class DeadLetters:
    def __init__(self, log: Log) -> None:
        self.stale = True  # whether some have been made or removed since the last count
        self._log = log
        self._letters = Letters(log.stream.broker, log.info.trigger.uid)
        self._count, self._counted = 0, 0.0
        self._failures: dict[str, Problem] = {}  # by letter

    @property
    def problem(self) -> Problem | None:
        return next(iter(self._failures.values()), None)

    async def count(self) -> int:
        if self.stale or (self._count and time.monotonic() - self._counted > RECOUNT):
            self.stale = False
            try:
                self._count, self._counted = await self._letters.count(), time.monotonic()
            except BrokerError:
                self.stale = True
                raise
        return self._count

    async def add(self, event: Event, send: Send, answer: Answer, function: str) -> None:
        """Return once the letter is stored. Its object waits until then, and no other does."""
        error = answer.problem.message if answer.problem else "it was never sent"
        letter = Letter(
            event=event,
            buried=time.time(),
            attempts=send.attempt,
            status=answer.status,
            error=f"skipped by an operator; {error}" if send.doomed else error,
            answer=answer.text,
            function=function,
        )
        backoff = Backoff(longest=15)
        try:
            while True:
                try:
                    await self._letters.store(letter, self._log.replicas)
                    break
                except BrokerError as failure:
                    message = f"for {event.key}, a dead letter cannot be stored: {failure}"
                    self._failures[letter.id] = Problem(failure.problem.reason, message)
                    await self._log.stream.broker.pause(backoff.next())
        finally:
            self._failures.pop(letter.id, None)
        self.stale = True
        logger.warning("dead letter", trigger=event.trigger, id=letter.id, cause=letter.error)
