"""Small records by trigger uid, written with compare-and-set.

A bucket is a stream that keeps one message per subject. It is not a NATS key-value bucket only
because those have their subjects outside our prefix.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from kubecourier.broker.client import Broker
from kubecourier.broker.errors import BrokerError, Conflict, StreamMissing
from kubecourier.broker.stream import Stream, StreamInfo
from kubecourier.schemas import versions
from kubecourier.schemas.state import Control, Progress, Report, TriggerRecord
from kubecourier.schemas.subjects import token

T = TypeVar("T")

# Every service mirrors the first. The second changes with every delivery, so none does.
CATALOG, PROGRESS = "catalog", "progress"


class Bucket(Stream):
    def __init__(self, broker: Broker, name: str) -> None:
        super().__init__(broker, broker.names.bucket_stream(name))
        self.subject = broker.names.bucket(name)

    async def create(self, replicas: int) -> None:
        config = {"subjects": [f"{self.subject}.>"], "max_msgs_per_subject": 1}
        info = await self.ensure(versions.encode("bucket"), replicas, **config)
        self._check(info)
        await self.scale(info, replicas)

    async def check(self) -> None:
        """Raise unless the bucket exists, in a format that this release reads."""
        self._check(await self.info())

    def _check(self, info: StreamInfo) -> None:
        try:
            versions.decode(info.description, str, f"the stream {self.name}")
        except versions.Damaged:
            raise BrokerError(
                f"the stream {self.name} is not kubecourier's: use another --prefix"
            ) from None


@dataclass(frozen=True)
class Table(Generic[T]):
    """The records of one type."""

    bucket: Bucket
    name: str
    type: type[T]

    def decode(self, uid: str, data: bytes) -> T | None:
        """A removed record is empty. A damaged one is as good as none, and can be written over."""
        try:
            return versions.decode(data, self.type, f"the {self.name} record of trigger {uid}")
        except versions.Damaged:
            return None

    async def get(self, uid: str) -> tuple[T | None, int]:
        """Return the record, and the revision to write over."""
        message = await self.bucket.get(last_by_subj=self._subject(uid))
        return (self.decode(uid, message.data), message.seq) if message else (None, 0)

    async def put(self, uid: str, value: T | None, revision: int) -> int:
        """Return the new revision, or raise Conflict if the record is no longer at `revision`."""
        data = b"" if value is None else versions.encode(value)
        headers = {"Nats-Expected-Last-Subject-Sequence": str(revision)}
        return await self.bucket.broker.store(self._subject(uid), data, headers)

    async def update(self, uid: str, change: Callable[[T | None], T | None]) -> T | None:
        """Apply `change` to the record as it stands, whoever else is writing it."""
        for _ in range(20):
            old, revision = await self.get(uid)
            new = change(old)
            try:
                if new != old:
                    await self.put(uid, new, revision)
            except Conflict:
                continue
            return new
        raise Conflict(f"the {self.name} record of trigger {uid} keeps changing")

    async def erase(self, uid: str) -> None:
        """Remove every trace. Mirrors do not hear of it: put None first."""
        await self.bucket.remove_subjects(self._subject(uid))

    def _subject(self, uid: str) -> str:
        return f"{self.bucket.subject}.{self.name}.{token(uid)}"


class Tables:
    def __init__(self, broker: Broker) -> None:
        self.catalog = Bucket(broker, CATALOG)
        self.triggers = Table(self.catalog, "trigger", TriggerRecord)
        self.controls = Table(self.catalog, "control", Control)
        self.reports = Table(self.catalog, "report", Report)
        self.progress = Table(Bucket(broker, PROGRESS), "progress", Progress)

    async def create(self, replicas: int) -> None:
        with suppress(StreamMissing):
            await self.catalog.check()  # beside a newer release's catalog, change nothing
        # The catalog last: whoever finds it may rely on the other.
        await self.progress.bucket.create(replicas)
        await self.catalog.create(replicas)
