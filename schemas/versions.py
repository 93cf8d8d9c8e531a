"""The version that every stored format carries."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from kubecourier.schemas.conditions import Reason, TriggerError

# The newest format that this release reads. Raise it when an older release would misread what a
# newer one writes. A new field with a default needs no new format, since readers ignore the fields
# that they do not know. Each record is written in the oldest format that can hold it, so that a
# trigger which uses nothing new can be rolled back.
FORMAT = 2
FIRST_FORMAT = 1

T = TypeVar("T")


class NewerFormat(TriggerError):
    def __init__(self, what: str, found: int) -> None:
        super().__init__(
            Reason.NEWER_FORMAT,
            f"{what} is stored in format {found}, and this release reads up to format {FORMAT}. "
            "Nothing was changed: upgrade kubecourier",
        )


class Damaged(Exception):
    """Stored data cannot be decoded: it is corrupt, or kubecourier did not write it."""


class _Envelope(Struct):
    format: int
    value: msgspec.Raw = msgspec.Raw(b"null")


def encode(value: object, format: int = FIRST_FORMAT) -> bytes:
    return msgspec.json.encode({"format": format, "value": value})


def decode(data: bytes | str, type: type[T], what: str) -> T:
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
        if envelope.format > FORMAT:
            raise NewerFormat(what, envelope.format)
        return msgspec.json.decode(envelope.value, type=type)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Damaged(f"{what} is damaged: {error}") from None
