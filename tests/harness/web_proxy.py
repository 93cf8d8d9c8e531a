"""A forward proxy for HTTP and CONNECT. It reaches only loopback."""

import asyncio
from base64 import b64encode
from contextlib import suppress

from yarl import URL

LOGIN = "user:S3CRETproxy"


class WebProxy:
    def __init__(self):
        self.seen = []  # the method and port of each connection's first request

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://{LOGIN}@127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _serve(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            if b64encode(LOGIN.encode()) in head:
                await self._forward(head, reader, writer)
            else:
                writer.write(b"HTTP/1.1 407 Who\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async def _forward(self, head, reader, writer):
        method, target, _ = head.decode().split(" ", 2)
        port = URL(f"//{target}" if method == "CONNECT" else target).port
        self.seen.append((method, port))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            far_writer.write(head)
        await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()
