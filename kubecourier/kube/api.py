"""Requests to the API server, as bytes: no object is decoded that need not be."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeAlias

import aiohttp
import msgspec
from msgspec import Struct

from kubecourier import __version__
from kubecourier.kube import credentials
from kubecourier.kube.credentials import BadKubeconfig, Credentials
from kubecourier.schemas.conditions import Reason, TriggerError
from kubecourier.schemas.nesting import decode_any_depth
from kubecourier.service.tasks import ExpiringSemaphore

Params: TypeAlias = Mapping[str, str | int]

CONNECT_TIMEOUT = 10.0
REQUEST_TIMEOUT = 65.0  # the server gives up after 60 s
CREDENTIALS_LIFE = 300.0
LONGEST_RETRY_AFTER = 30.0
# A thousand triggers that start together should not open a thousand connections at once.
CONCURRENT_REQUESTS = 16

_decode_dict = msgspec.json.Decoder(dict[str, Any]).decode


class Status(Struct):
    code: int = 0
    message: str = ""


class ApiError(TriggerError):
    """A request failed. `status` is 0 if there was no answer."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        self.status, self.retry_after, self.detail = status, retry_after, message
        reason, text = {
            0: (Reason.API_UNAVAILABLE, "{}"),
            400: (Reason.INVALID_SPEC, "the API server refuses the request: {}"),
            401: (Reason.API_UNAVAILABLE, "the API server refuses the credentials: renew them"),
            403: (Reason.FORBIDDEN, "{}: grant that right"),
            404: (Reason.UNKNOWN_RESOURCE, "{}"),
        }.get(status, (Reason.API_UNAVAILABLE, f"the API server answered {status}: {{}}"))
        super().__init__(reason, text.format(message))


class Gone(ApiError):
    """The API server no longer has the history that was asked for."""


def api_error(status: int, body: bytes, retry_after: str = "") -> ApiError:
    try:
        message = msgspec.json.decode(body, type=Status).message
    except msgspec.DecodeError:  # a proxy's answer
        message = body[:200].decode(errors="replace")
    wait = min(float(retry_after), LONGEST_RETRY_AFTER) if retry_after.isdecimal() else 0
    return (Gone if status == 410 else ApiError)(status, " ".join(message.split())[:600], wait)


class Api:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        source: tuple[Path | None, str | None],
        loaded: Credentials,
        timeout: float,
    ) -> None:
        self.credentials = loaded
        self._session = session
        self._source = source
        self._timeout = timeout
        self._loaded_at = time.monotonic()
        self._loading = asyncio.Lock()
        self._turns = ExpiringSemaphore(CONCURRENT_REQUESTS, lapse=2)

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, kubeconfig: Path | None, context: str | None, timeout: float = REQUEST_TIMEOUT
    ) -> AsyncIterator[Self]:
        """Raise BadKubeconfig if it cannot be read. The server need not be up."""
        loaded = await credentials.load(kubeconfig, context)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # each watch holds a connection
            # Within a cluster, compression costs both ends more than it saves.
            headers={"User-Agent": f"kubecourier/{__version__}", "Accept-Encoding": "identity"},
            read_bufsize=1 << 18,
        ) as session:
            yield cls(session, (kubeconfig, context), loaded, timeout)

    async def get(self, path: str, params: Params | None = None, accept: str = "") -> bytes:
        async with self.open("GET", path, params, headers={"Accept": accept}) as response:
            return await response.read()

    async def json(
        self, method: str, path: str, body: object = None, params: Params | None = None
    ) -> dict[str, Any]:
        """A PATCH is a JSON merge patch."""
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else msgspec.json.encode(body)
        async with self.open(method, path, params, data, {"Content-Type": content}) as response:
            return decode_any_depth(_decode_dict, await response.read())

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        data: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        silence: float | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield a successful response. Every failure, within the block too, is an ApiError."""
        timeout = aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT, sock_read=silence or self._timeout)
        await self._renew(older_than=CREDENTIALS_LIFE)
        try:
            while True:
                used = self.credentials
                given = {"Authorization": used.authorization, **(headers or {})}
                async with self._turns.take():
                    response = await self._session.request(
                        method,
                        used.server + path,
                        params={name: value for name, value in (params or {}).items() if value},
                        data=data,
                        headers={name: value for name, value in given.items() if value},
                        timeout=timeout,
                        allow_redirects=False,
                        ssl=used.tls,
                        server_hostname=used.tls_name,
                        proxy=used.proxy,
                    )
                async with response:
                    if response.status < 300:
                        yield response
                        return
                    retry_after = response.headers.get("Retry-After", "")
                    error = api_error(response.status, await response.read(), retry_after)
                if error.status == 401:
                    await self._renew(older_than=1)
                if error.status != 401 or self.credentials.authorization == used.authorization:
                    raise error
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as failure:
            raise ApiError(
                0, f"cannot reach the API server at {used.server}: {_explain(failure)}"
            ) from None

    async def _renew(self, older_than: float) -> None:
        async with self._loading:
            if time.monotonic() - self._loaded_at > older_than:
                with suppress(BadKubeconfig):  # perhaps half written; the old ones may still work
                    self.credentials = await credentials.load(*self._source)
                self._loaded_at = time.monotonic()


def _explain(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer"
    if isinstance(error, aiohttp.ClientSSLError):
        return f"TLS failed: {error}"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name does not resolve"
    if isinstance(error, aiohttp.ClientConnectorError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, msgspec.DecodeError):
        return "what answers there is not one"
    return "the connection broke"
