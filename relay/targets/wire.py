"""One HTTP/1.1 connection, which carries one request at a time. llhttp parses the answers."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple, cast

import httptools

KEPT_BYTES = 4096  # of an answer's body
# The status decides an event's fate, so a body is waited for only this long, and read this far.
BODY_TIMEOUT, LONGEST_ANSWER = 1.0, 1 << 20


class Broken(Exception):
    """The request may have arrived, but no answer did."""


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]  # with lower-case names
    body: bytes  # its start


class Wire(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self) -> None:
        self.usable = True  # whether any last exchange ended whole, and both ends may go on
        self._loop = asyncio.get_running_loop()
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        # What browsers forgive too. An answer that cannot be read has its event sent for a day.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._answer: asyncio.Future[Response] | None = None
        self._status = 0
        self._headers: dict[str, str] = {}
        self._body = b""
        self._received = 0

    async def exchange(self, head: bytes, body: bytes, timeout: float) -> Response:
        """Raise Broken or TimeoutError."""
        self.usable, self._received = False, 0
        self._answer = self._loop.create_future()
        timer = self._loop.call_later(timeout, self._give_up, self._answer, TimeoutError)
        try:
            self._transport.write(head + body)
            response = await self._answer
        except BaseException:
            self.close()
            raise
        finally:
            timer.cancel()
        if not self.usable:
            self.close()
        return response

    def close(self) -> None:
        self.usable = False
        self._transport.abort()

    def _give_up(self, answer: asyncio.Future[Response] | None, error: type[Exception]) -> None:
        if answer is None or answer.done():
            return
        if self._status >= 200:
            answer.set_result(Response(self._status, self._headers, self._body))
        else:
            answer.set_exception(error)

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        answer = self._answer
        if answer is None or answer.done() or self._parser is None:
            self.close()  # nobody asked, and it must not pass for the next answer
            return
        self._received += len(data)
        had_status = self._status >= 200
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()
        if self._received > LONGEST_ANSWER:
            self.close()
        elif self._status >= 200 and not had_status:
            self._loop.call_later(BODY_TIMEOUT, self._give_up, answer, TimeoutError)

    def eof_received(self) -> None:
        self.usable = False

    def connection_lost(self, error: Exception | None) -> None:
        self.usable, self._parser = False, None  # it and this object hold each other
        self._give_up(self._answer, Broken)

    # What the parser calls.

    def on_message_begin(self) -> None:
        self.usable = False  # if this is a second answer to one request

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code() if self._parser else 0

    def on_body(self, data: bytes) -> None:
        self._body += data[: KEPT_BYTES - len(self._body)]

    def on_message_complete(self) -> None:
        answer, parser = self._answer, self._parser
        if self._status >= 200 and parser and answer and not answer.done():
            answer.set_result(Response(self._status, self._headers, self._body))
            # A server may answer before it has read the request.
            sent = not self._transport.get_write_buffer_size()
            self.usable = sent and parser.should_keep_alive()
        self._status, self._headers, self._body = 0, {}, b""
