"""POSTs over pooled connections. Its errors hold no URL, since an endpoint's is a secret.

A request through aiohttp costs as much as all else that the relay does for an event, and the
relay needs none of what that pays for: redirects, cookies, compression, streamed bodies.
"""

import asyncio
import os
import socket
import ssl
import time
from base64 import b64encode
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from typing import NamedTuple, Self

from aiohappyeyeballs import start_connection
from yarl import URL

from kubecourier import __version__
from kubecourier.relay.targets.resolver import Resolver
from kubecourier.relay.targets.wire import Response, Wire
from kubecourier.schemas.events import header_lines
from kubecourier.service.tasks import alongside

CONNECT_TIMEOUT = 10.0
# A connection is closed before a server or a NAT on the way is likely to forget it.
IDLE_LIFE = 15.0


class NoConnection(Exception):
    """The request was not sent."""


class _Origin(NamedTuple):
    host: str
    port: int
    tls: bool


class Route(NamedTuple):
    """All that the requests to one URL have in common."""

    origin: _Origin
    uri: str
    head: str


def route(url: URL, headers: Mapping[str, str]) -> Route:
    """`headers` replace the usual ones of their names."""
    usual = {"Host": url.host_port_subcomponent, "User-Agent": f"kubecourier/{__version__}"}
    if url.raw_user or url.raw_password:
        login = f"{url.user or ''}:{url.password or ''}".encode()
        usual["Authorization"] = f"Basic {b64encode(login).decode()}"
    given = {name.lower() for name in headers}
    kept = {name: str(value) for name, value in usual.items() if name.lower() not in given}
    origin = _Origin(url.raw_host or "", url.port or 0, url.scheme == "https")
    uri = url.raw_path_qs
    return Route(origin, uri, f"POST {uri} HTTP/1.1\r\n{header_lines(kept | dict(headers))}")


class Client:
    def __init__(self) -> None:
        self._resolver = Resolver()
        # Each with the time when it fell idle, the longest idle first.
        self._idle: defaultdict[_Origin, deque[tuple[Wire, float]]] = defaultdict(deque)

    @classmethod
    @asynccontextmanager
    async def open(cls) -> AsyncIterator[Self]:
        self = cls()
        try:
            async with alongside(self._sweep()):
                yield self
        finally:
            self.close_idle()

    async def post(
        self, route: Route, headers: Mapping[str, str], body: bytes, timeout: float
    ) -> Response:
        """Raise NoConnection, Broken or TimeoutError. Redirects are not followed."""
        head = f"{route.head}{header_lines(headers)}Content-Length: {len(body)}\r\n\r\n".encode()
        idle = self._idle[route.origin]
        while idle:
            wire, _ = idle.pop()
            if wire.usable:
                break
        else:
            began = time.monotonic()
            wire = await self._connect(route.origin, min(CONNECT_TIMEOUT, timeout * 0.9))
            timeout -= time.monotonic() - began
        response = await wire.exchange(head, body, timeout)
        if wire.usable:
            idle.append((wire, time.monotonic()))
        return response

    def close_idle(self, seconds: float = 0) -> None:
        """Close the connections that have been idle for so long."""
        for idle in self._idle.values():
            while idle and time.monotonic() - idle[0][1] >= seconds:
                idle.popleft()[0].close()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(IDLE_LIFE / 5)
            self.close_idle(IDLE_LIFE)

    async def _connect(self, origin: _Origin, timeout: float) -> Wire:
        try:
            async with asyncio.timeout(timeout):
                addresses = await self._resolver.addresses(origin.host, origin.port)
                _, wire = await asyncio.get_running_loop().create_connection(
                    Wire,
                    sock=await start_connection(addresses, happy_eyeballs_delay=0.25),
                    ssl=_tls() if origin.tls else None,
                    server_hostname=origin.host.rstrip(".") if origin.tls else None,
                )
        except (OSError, UnicodeError) as error:
            raise NoConnection(_explain(error)) from None
        if not wire.usable:
            raise NoConnection("it hung up at once")
        return wire


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _explain(error: Exception) -> str:
    match error:
        case TimeoutError():
            return "no answer"
        case ssl.SSLCertVerificationError():
            return "its certificate is not trusted for that name; SSL_CERT_FILE names authorities"
        case ssl.SSLError():
            return "it does not speak TLS as expected"
        case socket.gaierror() | UnicodeError():
            return "its name does not resolve"
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
    return "the connection failed"
