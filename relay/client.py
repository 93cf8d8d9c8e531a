"""POSTs over HTTP. Its errors hold no URL, since an endpoint's is a secret."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, Self

import aiohttp
from yarl import URL

from kubecourier import __version__

CONNECT_TIMEOUT = 10.0
KEPT_BYTES = 4096  # of an answer's body
BODY_TIMEOUT = 1.0


class NoConnection(Exception):
    """The request was not sent."""


class Broken(Exception):
    """The request may have arrived, but no answer did."""


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]  # with lower-case names
    body: bytes


class Client:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    @classmethod
    @asynccontextmanager
    async def open(cls) -> AsyncIterator[Self]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"kubecourier/{__version__}"},
            skip_auto_headers=["Accept-Encoding"],
            auto_decompress=False,
        ) as session:
            yield cls(session)

    async def post(
        self, url: URL, headers: dict[str, str], body: bytes, timeout: float
    ) -> Response:
        """Raise NoConnection, Broken or TimeoutError. Redirects are not followed."""
        limits = aiohttp.ClientTimeout(total=timeout, connect=min(CONNECT_TIMEOUT, timeout * 0.9))
        try:
            async with self._session.post(
                url, data=body, headers=headers, timeout=limits, allow_redirects=False
            ) as response:
                start = b""
                with suppress(TimeoutError, aiohttp.ClientError):
                    async with asyncio.timeout(BODY_TIMEOUT):
                        start = await response.content.read(KEPT_BYTES)
                names = {name.lower(): value for name, value in response.headers.items()}
                return Response(response.status, names, start)
        except aiohttp.ConnectionTimeoutError:
            raise NoConnection("no answer") from None
        except aiohttp.ClientConnectorError as error:
            raise NoConnection(os.strerror(error.errno or 0).lower()) from None
        except aiohttp.ClientError:
            raise Broken from None
