"""The function that every side calls: `python -m bench.function_server PORT DELAY`.

It shares the cores with what is measured, so it speaks only as much HTTP as the sides do, and
finds an object's name and version without decoding it. A GET is a question from the benchmark.
"""

import asyncio
import gc
import re
import sys
import time
from collections import defaultdict
from typing import cast

import msgspec
import uvloop

from bench.signature import sign

CHECK_EVERY = 50
# Arrivals are kept in one table for so many versions. A single large one would pause to grow.
VERSIONS_A_TABLE = 4096
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
FAILED = b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\n\r\n"
UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"

_LENGTH = re.compile(rb"\n[Cc]ontent-[Ll]ength: *(\d+)")
_IDENTITY = re.compile(rb'"name": ?"([^"]*)".*?"resourceVersion": ?"(\d+)"', re.DOTALL)
_HEADER = re.compile(r"\n([^:]+): *([^\r]*)")


class Tally(msgspec.Struct):
    """Times are `time.monotonic()`, which all processes of a machine share."""

    events: int = 0  # distinct: by path, object and version
    repeats: int = 0
    reordered: int = 0
    refused: int = 0
    bad_signatures: int = 0
    most_at_once: int = 0  # known only for a function that takes time
    first: float = 0
    last: float = 0


class State:
    def __init__(self, delay: float) -> None:
        self.delay = delay
        self.tally = Tally()
        self.at_once = 0
        self.failing = b""  # an object's name, or * for all
        self.unavailable = False
        self._arrivals: dict[int, dict[tuple[bytes, bytes, int], float]] = defaultdict(dict)
        self._newest: dict[tuple[bytes, bytes], int] = {}

    def take(self, head: bytes, body: bytes) -> bytes:
        tally, now = self.tally, time.monotonic()
        path = head[5 : head.index(b" ", 5)]
        identity = _IDENTITY.search(body)
        if identity is None:
            raise ValueError("a request's body is not an object's JSON")
        name, version = identity[1], int(identity[2])
        if self.unavailable or self.failing in (name, b"*"):
            tally.refused += 1
            return UNAVAILABLE if self.unavailable else FAILED
        if tally.events % CHECK_EVERY == 0 and not _well_signed(path, head, body):
            tally.bad_signatures += 1
        if version < self._newest.get((path, name), 0):
            tally.reordered += 1
        self._newest[path, name] = version
        arrivals = self._arrivals[version // VERSIONS_A_TABLE]
        if (path, name, version) in arrivals:
            tally.repeats += 1
        else:
            arrivals[path, name, version] = tally.last = now
            tally.first = tally.first or now
            tally.events += 1
        return OK

    def answer(self, target: bytes) -> bytes:
        question, _, argument = target[1:].partition(b"/")
        answer: object = self.tally
        if question == b"arrivals":
            since = float(argument)
            answer = {
                version: when
                for arrivals in self._arrivals.values()
                for (_, _, version), when in arrivals.items()
                if when >= since
            }
        elif question == b"fail":
            self.failing = argument
        elif question == b"unavailable":
            self.unavailable = True
        elif question == b"heal":
            self.failing, self.unavailable = b"", False
        body = msgspec.json.encode(answer)
        return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


class Connection(asyncio.Protocol):
    def __init__(self, state: State) -> None:
        self._state = state
        self._unread = b""
        self._later = asyncio.get_running_loop().call_later

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        data = self._unread + data
        while (start := data.find(b"\r\n\r\n") + 4) >= 4:
            length = _LENGTH.search(data, 0, start)
            end = start + (int(length[1]) if length else 0)
            if len(data) < end:
                break
            self._serve(data[:start], data[start:end])
            data = data[end:]
        self._unread = data

    def _serve(self, head: bytes, body: bytes) -> None:
        state = self._state
        if head.startswith(b"GET"):
            self._transport.write(state.answer(head.split()[1]))
        elif state.delay:
            state.at_once += 1
            state.tally.most_at_once = max(state.tally.most_at_once, state.at_once)
            self._later(state.delay, self._finish, state.take(head, body))
        else:
            self._transport.write(state.take(head, body))

    def _finish(self, answer: bytes) -> None:
        self._state.at_once -= 1
        if not self._transport.is_closing():
            self._transport.write(answer)


def _well_signed(path: bytes, head: bytes, body: bytes) -> bool:
    headers = {name.lower(): value for name, value in _HEADER.findall(head.decode())}
    timestamp = int(headers.get("x-fission-auth-timestamp", 0))
    fresh = abs(time.time() - timestamp) <= 60
    return fresh and headers.get("x-fission-auth-signature") == sign(path.decode(), body, timestamp)


async def serve(port: int, delay: float) -> None:
    state, loop = State(delay), asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(state), "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    gc.disable()  # nothing here makes cycles, and a pause would count as a side's latency
    uvloop.run(serve(int(sys.argv[1]), float(sys.argv[2])))
