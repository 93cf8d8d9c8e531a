"""The tracks that send stored events again."""

from contextlib import aclosing

from msgspec.structs import replace

from kubecourier.broker.letters import Letters
from kubecourier.relay import clock
from kubecourier.relay.scheduling.lanes import Item
from kubecourier.relay.tracks import Track
from kubecourier.schemas.events import Event, EventType
from kubecourier.schemas.records import Change, Forgotten, Position, Record, Stored
from kubecourier.schemas.state import Held, Job, Letter


class Replay(Track):
    """The events of a range of the log."""

    job: Job

    def _wants(self, record: Record) -> bool:
        return type(record) is Change and self._matches(record)

    def _matches(self, record: Stored) -> bool:
        job = self.job
        return job.key in ("", record.key) and (not job.types or self._type(record) in job.types)

    async def _read(self) -> None:
        self.warm = True
        # A log that NATS has lost, in whole or in part, has no more to give.
        last = min(self.job.last, (await self._log.state()).last_seq)
        if self.job.log == self._log.id:
            position = self.lanes.position
            await self._admit(self._log.read(position if position.seq else self.job.first, last))


class Current(Replay):
    """Each live object's last state in a range of the log, as ADDED."""

    _last: dict[str, int]

    async def event(self, seq: int, *, old: bool) -> Event | None:
        event = await super().event(seq, old=False)
        return event and replace(event, type=EventType.ADDED, origin="list")

    def _wants(self, record: Record) -> bool:
        return isinstance(record, Stored) and self._last.get(record.key) == record.seq

    def _type(self, record: Stored) -> EventType:
        return EventType.ADDED

    async def _recover(self) -> None:
        self.lanes.recover({}, clock.now())  # an object has only one event here

    async def _read(self) -> None:
        self._last = {}
        first = max(self.job.first, self.lanes.position.seq)
        last = min(self.job.last, (await self._log.state()).last_seq)
        async with aclosing(self._log.scan(first, last)) as records:
            async for record in records:
                match record:
                    case Change(type=EventType.DELETED) | Forgotten():
                        self._last.pop(record.key, None)
                    case Stored() if self._matches(record):
                        self._last[record.key] = record.seq
        await super()._read()


class Exhumation(Track):
    """Dead letters. One that is delivered is removed, so the rest are all there is to remember."""

    job: Job

    _found: list[Letter] | None = None

    async def restore(self, held: tuple[Held, ...] = ()) -> None:
        self.lanes.position = Position()

    async def event(self, seq: int, *, old: bool) -> Event | None:
        return await self._letters.event(self._letter(seq))

    async def delivered(self, seq: int) -> None:
        await self._letters.drop(self._letter(seq).id)

    def _letter(self, seq: int) -> Letter:
        return (self._found or [])[seq - 1]

    @property
    def _letters(self) -> Letters:
        return Letters(self._log.stream.broker, self._log.info.trigger.uid)

    async def _read(self) -> None:
        async with aclosing(self._letters.scan()) as letters:
            self._found = [
                letter
                async for letter in letters
                if any(first <= letter.number <= last for first, last in self.job.letters)
            ]
        # Letters outlive a lost log, and those are older than any of this one.
        self._found.sort(key=lambda it: (it.event.log == self._log.id, it.event.sequence))
        for seq, letter in enumerate(self._found, 1):
            event = letter.event
            if not self.lanes.accepts(event.key, seq):
                await self._await_room(event.key, seq)
            self.lanes.admit(event.key, Item(seq, event.type), event.timestamp, clock.now())


TRACKS: dict[str, type[Track]] = {"events": Replay, "current": Current, "letters": Exhumation}
