"""The operations on a JetStream stream that logs, buckets and dead letters share."""

from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

from msgspec import Struct, field

from kubecourier.broker.client import Broker, Reply
from kubecourier.broker.consumer import Consumer
from kubecourier.broker.driver import Message
from kubecourier.broker.errors import Conflict, ConsumerLost, MessageMissing, StreamMissing


class StreamState(Struct, frozen=True):
    messages: int = 0
    bytes: int = 0
    first_seq: int = 0
    last_seq: int = 0


class StreamInfo(Reply):
    config: dict[str, Any] = field(default_factory=dict)
    state: StreamState = StreamState()

    @property
    def description(self) -> str:
        return str(self.config.get("description", ""))

    @property
    def replicas(self) -> int:
        return int(self.config.get("num_replicas", 1))


class _Stored(Struct):
    seq: int
    subject: str
    hdrs: bytes = b""
    data: bytes = b""


class _Got(Reply):
    message: _Stored | None = None


class Stream:
    def __init__(self, broker: Broker, name: str) -> None:
        self.broker = broker
        self.name = name

    async def info(self) -> StreamInfo:
        return await self.broker.api(f"STREAM.INFO.{self.name}", None, StreamInfo)

    async def ensure(self, description: bytes, replicas: int, **config: object) -> StreamInfo:
        """Create the stream unless it exists. NATS limits nothing in it: we trim it ourselves."""
        with suppress(StreamMissing):
            return await self.info()
        config |= {
            "name": self.name,
            "description": description.decode(),
            "storage": "file",
            "retention": "limits",
            "num_replicas": replicas,
            "deny_delete": True,
        }
        try:
            return await self.broker.api(f"STREAM.CREATE.{self.name}", config, StreamInfo)
        except Conflict:
            return await self.info()

    async def scale(self, info: StreamInfo, replicas: int) -> None:
        """Add replicas. None is ever removed: a forgotten flag must not cost durability."""
        if info.replicas < replicas:
            config = info.config | {"num_replicas": replicas}
            await self.broker.api(f"STREAM.UPDATE.{self.name}", config, Reply)

    async def delete(self) -> None:
        with suppress(StreamMissing):
            await self.broker.api(f"STREAM.DELETE.{self.name}", None, Reply)

    async def purge(self, **which: object) -> None:
        """Remove what is before `seq`, or on the subjects of `filter`."""
        await self.broker.api(f"STREAM.PURGE.{self.name}", which, Reply)

    async def get(self, **which: object) -> Message | None:
        """Return one message, by `seq`, `last_by_subj` or `next_by_subj`, as the leader has it."""
        try:
            stored = (await self.broker.api(f"STREAM.MSG.GET.{self.name}", which, _Got)).message
        except MessageMissing:
            return None
        if stored is None:
            return None
        return Message(stored.subject, stored.hdrs, stored.data, seq=stored.seq)

    def consumer(
        self, start: int = 1, subject: str = "", *, bodies: bool = True
    ) -> AbstractAsyncContextManager[Consumer]:
        return Consumer.open(self.broker, self.name, start, subject, bodies=bodies)

    async def scan(self, subject: str = "") -> AsyncGenerator[Message, None]:
        """Yield the messages that are there now."""
        seq = 1
        while True:
            start = seq
            try:
                async with self.consumer(start, subject) as consumer:
                    while not consumer.drained:
                        for message in await consumer.next():
                            seq = message.seq + 1
                            yield message
                return
            except ConsumerLost:  # a slow reader outlasts its consumer
                if seq == start:
                    raise
